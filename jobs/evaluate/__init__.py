"""The `evaluate-tracker` job: listing its items, the task for each, and aggregating the scores."""
