"""Estimation of the boxes between two labels, from target motion, camera motion and a smoothness prior."""

from typing import NamedTuple

import numpy as np

from trackclean.boxes import build_boxes, compute_norm, encode_deltas, get_centres
from trackclean.repair.correlation import TrackedBox

LOST_SCORE = 0.25
"""Correlation peak score at which a tracker's confidence is 0.5."""
SMOOTHNESS = np.array([0.03, 0.03, 0.5, 0.5])
"""Weight of acceleration in x, y, width and height, relative to 1 for a measured step."""
_VELOCITY_PENALTY = np.array([0.003, 0.003, 0.15, 0.15])
_END_ERROR_SCALE = 0.25
"""End error, as a fraction of the box, at which a tracker's weight is halved."""


class FusedTrack(NamedTuple):
    boxes: np.ndarray
    """Including both end rows."""
    end_errors: np.ndarray
    """(2, 4): the deltas from the label at each tracker's last frame to its tracked box."""
    confidence: np.ndarray
    """For each box, the confidence of the better tracker, from 0 to 1."""


def fuse_bidirectional_tracks(
    forward: list[TrackedBox], backward: list[TrackedBox], camera_shifts: np.ndarray
) -> FusedTrack:
    """Fuse two tracks of the same frames, each in its tracking order. `camera_shifts` is (frames - 1, 2)."""
    step_count = len(forward) - 1
    boxes = np.array([[box for box, _ in track] for track in (forward, backward)])
    paths = np.concatenate([get_centres(boxes), np.log(boxes[..., 2:])], -1)
    end_errors = encode_deltas(boxes[:, -1], boxes[::-1, 0])
    step_weights, reliabilities = [], []
    for track, end_error in zip((forward, backward), compute_norm(end_errors), strict=True):
        scores = np.array([score for _, score in track[1:]]).clip(0)
        confidence = scores**4 / (scores**4 + LOST_SCORE**4)
        proximity = 1 - (np.arange(step_count) + 0.5) / step_count
        # A lost tracker may regain a high score on another object, hence the running minimum.
        penalty = 1 + (end_error / _END_ERROR_SCALE) ** 2 * (1 - proximity)
        reliability = np.minimum.accumulate(confidence) ** 0.5 / penalty
        step_weights.append(confidence * reliability * proximity)
        reliabilities.append(np.append(1, reliability))
    weights = step_weights[0] + step_weights[1][::-1]
    moves = np.array(step_weights)[..., None] * np.diff(paths, axis=1)
    weighted_steps = moves[0] - moves[1][::-1]

    camera = np.pad(camera_shifts, ((0, 0), (0, 2)))
    difference = np.diff(np.eye(step_count), axis=0)
    prior = SMOOTHNESS[:, None, None] * (difference.T @ difference)
    normal = (weights + _VELOCITY_PENALTY[:, None, None]) * np.eye(step_count) + prior
    rhs = np.stack([(weighted_steps - weights[:, None] * camera).T, np.ones((4, step_count))], -1)
    target_steps, variances = np.linalg.solve(normal, rhs).T
    # Distribute the remaining error at the last label over the steps, in proportion to their variance.
    remainder = paths[1][0] - paths[0][0] - (camera + target_steps).sum(0)
    corrected_steps = camera + target_steps + variances * remainder / variances.sum(0)
    path = paths[0][0] + np.cumsum(np.vstack([np.zeros(4), corrected_steps]), 0)
    confidence = np.maximum(reliabilities[0], reliabilities[1][::-1])
    return FusedTrack(build_boxes(path[:, :2], np.exp(path[:, 2:])), end_errors, confidence)


def compute_endpoint_weights(rows: range) -> np.ndarray:
    """Return (rows, 2): the linear interpolation weights of the labels before and after `rows`."""
    return np.linspace((1, 0), (0, 1), len(rows) + 2)[1:-1]
