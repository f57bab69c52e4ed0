"""Stabilizing a tracking data set with its labels. See docs/guides/stabilize-dataset.md."""
