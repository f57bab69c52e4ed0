"""An output directory: its layout, the commit protocol, and the tables derived from commits."""
