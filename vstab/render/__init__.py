"""Rendering of output frames: the mesh warp, and the margin fill from neighbouring frames."""
