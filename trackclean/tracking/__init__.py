"""Runs single-object trackers and scores them by each benchmark's protocol."""

ALGORITHM_VERSION = 2
"""Increment when a built-in tracker's boxes or a score change, to invalidate stored results."""
