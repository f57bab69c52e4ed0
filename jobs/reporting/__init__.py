"""The static HTML site that `steadytrack report` generates from a run's output."""
