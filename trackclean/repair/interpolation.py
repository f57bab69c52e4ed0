"""Interpolation of boxes for visible frames that have none."""

from typing import NamedTuple

import numpy as np

from trackclean.boxes import apply_deltas, encode_deltas
from trackclean.repair.fusion import compute_endpoint_weights
from trackclean.repair.track_state import TrackState
from trackclean.repair.tracker import measure_box_flow

DIRECT_WEIGHT = np.array([0.6, 0.6, 0.35, 0.35])
"""Weight, relative to tracking, of matching each frame directly to the two labels, which cannot drift."""
LINEAR_WEIGHT = np.array([0, 0, 0.45, 0.45])
"""Weight of linear interpolation. An outline changes in ways that the flow inside it does not show."""
BIAS_CORRECTION_GAIN = 0.75
_MAX_END_ERROR = 0.3
_BIAS_RAMP_FRAMES = 2.0


class Gap(NamedTuple):
    rows: range
    boxes: np.ndarray
    confidence: np.ndarray
    end_errors: np.ndarray
    """(2, 4): the trackers' deltas from the label after the gap, and from the label before it."""


def interpolate_gap(state: TrackState, row: int, *, fill_missing: bool) -> Gap | None:
    """Interpolate the rows without a box that end at the label in `row`. None if they cannot be tracked."""
    first = row - 1
    if not state.is_anchor(row, -1) or state.usable[first]:
        return None
    while not state.usable[first]:
        if not state.has_neighbour(first, -1):
            return None
        first -= 1
    if not fill_missing and np.isnan(state.boxes[first + 1 : row]).any(1).all():
        return None
    rows, (tracked, end_errors, confidence) = range(first + 1, row), state.fuse_tracks(first, row)
    boxes, end_weights = tracked[1:-1], compute_endpoint_weights(rows)
    anchors = [(state.get_pyramid(end), state.boxes[end]) for end in (first, row)]
    direct = [
        weights @ [measure_box_flow(*anchor, state.get_pyramid(gap_row), box) for anchor in anchors]
        for gap_row, box, weights in zip(rows, boxes, end_weights, strict=True)
    ]
    linear = encode_deltas(end_weights @ state.boxes[[first, row]], boxes)
    boxes = apply_deltas(boxes, DIRECT_WEIGHT * direct + LINEAR_WEIGHT * linear)
    return Gap(rows, boxes, confidence[1:-1], end_errors)


def correct_keyframe_bias(gaps: list[Gap]) -> list[Gap]:
    """Return `gaps` without the error of each isolated label between two of them. That error is the common
    part of the end errors of the trackers from both sides, whose own drift cancels."""
    forward = {gap.rows.stop: gap.end_errors[0] for gap in gaps}
    backward = {gap.rows.start - 1: gap.end_errors[1] for gap in gaps}
    pairs = {row: (forward[row], error) for row, error in backward.items() if row in forward}
    if not pairs:
        return gaps
    end_errors = np.clip(list(pairs.values()), -_MAX_END_ERROR, _MAX_END_ERROR)
    means = end_errors.mean(1)
    correlation = np.clip(end_errors.prod(1).sum(0) / ((means**2).sum(0) + 1e-6), 0, 1)
    gain = correlation * len(pairs) / (len(pairs) + 5)
    biases = dict(zip(pairs, BIAS_CORRECTION_GAIN * gain * means, strict=True))
    result = []
    for gap in gaps:
        end_weights = compute_endpoint_weights(gap.rows)
        weights = end_weights * (1 - np.exp((end_weights - 1) * (len(gap.rows) + 1) / _BIAS_RAMP_FRAMES))
        ends = [biases.get(row, np.zeros(4)) for row in (gap.rows.start - 1, gap.rows.stop)]
        result.append(gap._replace(boxes=apply_deltas(gap.boxes, weights @ ends)))
    return result
