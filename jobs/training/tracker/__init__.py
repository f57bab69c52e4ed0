"""The options and `TrainSpec` of `steadytrack train-tracker`."""
