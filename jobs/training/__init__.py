"""Shared by the training jobs: options, output directory, driver and worker function."""
