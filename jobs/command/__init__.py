"""Code that all jobs share: option parsing, config files, running a batch, tables and plots."""
