"""The GPU renderer: batches of frames, in torch.

Points and offsets are (x, y) in `grid_sample`'s units, where the image spans -1 to 1 between its edges.
One mesh therefore serves every plane.
"""
