"""Box conventions and box arithmetic.

A box is (left, top, width, height) in pixels of the full-size frame, along the last axis of a float array.
The frame's top left corner is (0, 0), so the first pixel's centre is (0.5, 0.5) and a box covers exactly
width x height. Readers subtract their data set's origin, and writers add it. NaN means no box.
"""

import numpy as np


def has_area(boxes: np.ndarray) -> np.ndarray:
    """Return which `boxes` are finite and have a positive width and height."""
    return np.isfinite(boxes).all(-1) & (boxes[..., 2:] > 0).all(-1)


def get_centres(boxes: np.ndarray) -> np.ndarray:
    """Return the (x, y) centres of `boxes`."""
    return boxes[..., :2] + boxes[..., 2:] / 2


def build_boxes(points: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Return the boxes with the centres `points` and the (width, height) `sizes`."""
    return np.concatenate([points - sizes / 2, sizes], -1)


def compute_iou(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the intersection over union of two broadcastable box arrays: 0 where either has no area."""
    with np.errstate(invalid="ignore", divide="ignore", over="ignore"):
        max_corner = np.minimum(first[..., :2] + first[..., 2:], second[..., :2] + second[..., 2:])
        overlap = np.maximum(max_corner - np.maximum(first[..., :2], second[..., :2]), 0).prod(-1)
        ratio = overlap / (first[..., 2:].prod(-1) + second[..., 2:].prod(-1) - overlap)
    return np.where(has_area(first) & has_area(second), ratio, 0.0)


def encode_deltas(boxes: np.ndarray, references: np.ndarray) -> np.ndarray:
    """Return the scale-invariant deltas from `references` to `boxes`.

    They are the centre's x and y shifts as fractions of the box size, and the log ratios of width and height.
    """
    shift = (get_centres(boxes) - get_centres(references)) / np.sqrt(boxes[..., 2:] * references[..., 2:])
    return np.concatenate([shift, np.log(boxes[..., 2:] / references[..., 2:])], -1)


def apply_deltas(references: np.ndarray, deltas: np.ndarray) -> np.ndarray:
    """Return the boxes at `deltas` from `references`: the inverse of `encode_deltas`."""
    sizes = references[..., 2:] * np.exp(deltas[..., 2:])
    return build_boxes(
        get_centres(references) + deltas[..., :2] * np.sqrt(sizes * references[..., 2:]), sizes
    )


def compute_norm(deltas: np.ndarray) -> np.ndarray:
    return np.sqrt((deltas**2).sum(-1))
