"""Replacement boxes for a segment of labels, from tracking, and the log odds that they are correct."""

from typing import NamedTuple

import numpy as np

from trackclean.boxes import apply_deltas, compute_iou, compute_norm, encode_deltas
from trackclean.repair.features import compute_descriptor
from trackclean.repair.fusion import compute_endpoint_weights
from trackclean.repair.track_state import TrackState

CLOSE_IOU = 0.76
"""If all labels have at least this IoU with the tracked boxes, nothing is proposed."""
_CONTEXT_LABEL_COUNT = 4
"""Number of labels beyond each end of a segment that estimate the target's position and appearance."""
_HIGH_GAIN, _LOW_GAIN = 0.25, 0.1
_FLAG_ONLY_LOG_ODDS = -1.0
_MAX_DISTANCE, _MAX_SHIFT = 20.0, 0.5
"""Larger distances add no evidence, since a lost tracker is also far from the labels."""
_SMALL_SHIFT, _MEDIUM_SHIFT, _LARGE_SHIFT = 0.15, 0.3, 0.7
_TRACKED_ERROR, _LOST_ERROR = 0.3, 0.8
_SHORT_FRAMES = 8
"""The smoothness prior interpolates a segment this short, even if a tracker is lost."""
_MAX_ANCHOR_RESIDUAL = 3.0
"""From an anchor with a larger residual, a tracker can lock on to the background for a long segment."""
_OPEN_END_ERROR = 6.0
"""End error assumed for a tracker that has no label at its last frame."""


class ProposalFeatures(NamedTuple):
    """Inputs of the logistic model. Distances are in local residual scales, to tolerate noisy tracks."""

    similarity_gain: float
    """Similarity to the target of the new boxes, minus that of the labels."""
    distance: float
    """Mean distance between the labels and the new boxes."""
    end_error: float
    """Error of the better tracker at the label that ends the segment."""
    outer_residual: float
    """The larger residual just outside the segment. A label with a large residual is a poor anchor."""
    held_fraction: float
    """Fraction of the labels that repeat the previous one."""
    shift: float
    """Maximum centre distance from a label to its new box, in box sizes. Centres vary less than outlines."""
    end_shift: float
    """The smaller of the centre distances at the segment's first and last rows."""
    max_end_error: float
    """End error of the worse tracker, in box sizes. Infinite for a segment with an open end."""
    row_count: int

    @property
    def log_odds(self) -> float:
        """Approximate log odds that the labels are wrong and the new boxes are correct."""
        logit = 10 * self.similarity_gain + 2 * self.held_fraction + 2 * min(self.shift, _MAX_SHIFT) - 6.1
        logit += 2.7 * np.log1p(min(self.distance, _MAX_DISTANCE))
        logit -= 0.8 * np.log1p(self.end_error) + 1.7 * np.log1p(self.outer_residual)
        if self.end_shift > _LARGE_SHIFT and self.max_end_error < _TRACKED_ERROR:
            # The labels jumped off a target that was never lost, possibly to an identical distractor.
            return float(logit + 10 * _HIGH_GAIN)
        # A false repair costs more in a long segment, and a change of outline alone is often deliberate.
        logit -= np.log(max(self.row_count / _SHORT_FRAMES, 1)) * self.end_error / 4
        logit -= (self.row_count > _SHORT_FRAMES) * max(self.outer_residual - _MAX_ANCHOR_RESIDUAL, 0)
        logit -= max(1 - self.shift / _SMALL_SHIFT, 0)
        is_closed = self.max_end_error < (np.inf if self.row_count <= _SHORT_FRAMES else _LOST_ERROR)
        min_gain = _LOW_GAIN if self.end_shift > _MEDIUM_SHIFT else _HIGH_GAIN
        can_repair = is_closed and self.similarity_gain > min_gain
        return float(logit if can_repair else min(logit, _FLAG_ONLY_LOG_ODDS))


class Proposal(NamedTuple):
    rows: range
    boxes: np.ndarray
    log_odds: float


def propose_repair(state: TrackState, first: int, last: int) -> Proposal | None:
    """Propose boxes for the rows between `first` and `last`. Return None if they are close to the labels.

    One of the two rows may be unusable or out of range: the segment then has an open end.
    """
    rows, scale = range(first + 1, last), state.estimate_scale(first, last)
    ends = [(row, sign) for row, sign in ((first, -1), (last, 1)) if state.is_anchor(row, -sign)]
    if len(ends) == 2:
        tracked, end_errors, _ = state.fuse_tracks(first, last)
        end_error, max_end_error = compute_norm(end_errors / scale).min(), compute_norm(end_errors).max()
        tracked, weights = tracked[1:-1], compute_endpoint_weights(rows)
    else:
        ((row, sign),) = ends
        tracked = np.array([box for box, _ in state.track_target(row, row - sign * len(rows))[1:]])[::-sign]
        end_error, max_end_error, weights = _OPEN_END_ERROR, np.inf, np.ones((len(rows), 1))
    contexts = [state.list_usable_rows(row, sign, _CONTEXT_LABEL_COUNT) for row, sign in ends]
    tracked = apply_deltas(tracked, weights @ [_estimate_bias(state, context, scale) for context in contexts])

    labelled = np.flatnonzero(state.usable[rows])
    labelled_rows = rows.start + labelled
    labels = state.boxes[labelled_rows]
    differs = compute_iou(labels, tracked[labelled]) < CLOSE_IOU
    if not differs.any():
        return None
    templates = np.array([_average_descriptors(state, context) for context in contexts])
    gains = []
    for index in labelled[differs]:
        descriptor = compute_descriptor(state.get_pyramid(rows[index]), tracked[index])
        gains.append(weights[index] @ templates @ (descriptor - state.get_descriptor(rows[index])))
    deltas = encode_deltas(labels, tracked[labelled])
    outer_rows = [max(context[:2]) for context in contexts if len(context) > 1]
    is_held = (labels == state.boxes[np.maximum(labelled_rows - 1, 0)]).all(1) & (labelled_rows > 0)
    features = ProposalFeatures(
        similarity_gain=float(np.mean(gains)),
        distance=compute_norm(deltas / scale).mean(),
        end_error=end_error,
        shift=compute_norm(deltas[:, :2]).max(),
        end_shift=compute_norm(deltas[[0, -1], :2]).min(),
        max_end_error=max_end_error,
        row_count=len(rows),
        outer_residual=compute_norm(state.residuals[outer_rows] / scale).max(initial=0),
        held_fraction=is_held.sum() / len(labels),
    )
    # Labels with a constant offset still show changes of outline, which tracking cannot measure.
    variation = deltas - deltas.mean(0)
    spread = np.sqrt((compute_norm(variation / scale) ** 2).mean())
    tracked[labelled] = apply_deltas(tracked[labelled], variation / (1 + (spread / 2.5) ** 4))
    return Proposal(rows, tracked, features.log_odds)


def _estimate_bias(state: TrackState, context: list[int], scale: np.ndarray) -> np.ndarray:
    """Return the deltas from the first label of `context` to the robust mean of all, tracked to its row."""
    rows = np.array(context)
    residuals = state.residuals[np.maximum(rows[1:], rows[:-1])] * np.diff(rows)[:, None]
    deltas = np.vstack([np.zeros(4), np.cumsum(residuals, 0)])
    weights = 0.6 ** np.arange(len(rows)) / (1 + (compute_norm(deltas / scale) / 4) ** 2) ** 2
    return weights @ deltas / weights.sum()


def _average_descriptors(state: TrackState, context: list[int]) -> np.ndarray:
    mean = 0.8 ** np.arange(len(context)) @ np.array([state.get_descriptor(row) for row in context])
    return mean / (np.linalg.norm(mean) + 1e-9)
