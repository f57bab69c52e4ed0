"""Training data and losses for the stabilizer's networks."""
