"""The `stabilize` job: its options, input detection, per-clip task and tables."""
