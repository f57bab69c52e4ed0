"""The application layer: one script per job, and the code that connects the libraries to the cluster."""
