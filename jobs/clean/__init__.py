"""The `clean` job: its options, per-video task, motion cache, review decisions and tables."""
