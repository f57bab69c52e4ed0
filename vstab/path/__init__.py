"""Camera path planning: from estimated motion to one mesh per frame."""
