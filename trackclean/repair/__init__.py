"""The default method: track the target in the frames, and change only the labels that disagree."""
