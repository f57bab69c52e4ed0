"""The threshold sweep: clean with each configuration, train on each, and score on the original labels."""
