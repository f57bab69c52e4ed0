"""The nightly evaluation: a suite of cases, their measurement, the history and the regression check."""
