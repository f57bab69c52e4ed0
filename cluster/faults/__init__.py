"""Handling of worker, disk and storage failures, and of termination signals."""
