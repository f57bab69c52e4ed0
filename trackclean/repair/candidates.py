"""Candidate segments of wrong labels, each given as the pair of rows that enclose it."""

import numpy as np

from trackclean.boxes import compute_iou, compute_norm
from trackclean.repair.track_state import TrackState

MIN_DISCONTINUITY = 0.15
_MIN_DISCONTINUITY_RATIO = 3.0
"""A residual is a discontinuity above this multiple of the local scale, and above `MIN_DISCONTINUITY`."""
_CONVERGED_IOU, _FIRST_STEP_IOU = 0.6, 0.8
_LOST_SCORE, _LOST_FRAMES = 0.15, 3
_MIN_FRAMES_BEFORE_ABORT, _MAX_SIZE_DIVERGENCE = 8, 0.7
"""After this many frames, tracking stops once the log ratio of its size to the labels' has changed by this
much. It would rarely converge again, and ten steps cost as much as decoding a frame."""
_MAX_UNTRACKED_FRAMES, _MAX_OPEN_FRAMES = 14, 10
_LARGE_RESIDUAL, _MAX_REMAINDER = 0.6, 0.5
_MIN_DRIFT, _DRIFT_FRAMES = 0.15, 20


def is_discontinuity(state: TrackState, row: int) -> bool:
    if not compute_norm(residual := state.residuals[row]) > MIN_DISCONTINUITY:
        return False
    return bool(compute_norm(residual / state.estimate_scale(row - 1, row)) > _MIN_DISCONTINUITY_RATIO)


def find_segments_starting_at(state: TrackState, row: int, max_frames: int) -> set[tuple[int, int]]:
    """Return the segments of up to `max_frames` that may start at the discontinuity into `row`."""
    last_rows = {_find_convergence_row(state, row - 1, 1, max_frames), _find_open_end(state, row, 1)}
    # If the tracker lost the target, the segment may end at a discontinuity that cancels this one.
    later = np.array(state.list_usable_rows(row, 1, max_frames)[1:], int)
    magnitude = compute_norm(state.residuals[row])
    remainders = compute_norm(state.residuals[later] + state.residuals[row]) / magnitude
    order = np.argsort(remainders)
    nearby = later[order][later[order] - row < _MAX_UNTRACKED_FRAMES][:2]
    last_rows.update(int(last) for last in nearby if is_discontinuity(state, last))
    if magnitude > _LARGE_RESIDUAL and len(later) and remainders.min() < _MAX_REMAINDER:
        last_rows.add(int(later[order[0]]))
    return {(row - 1, last) for last in last_rows if last is not None and last > row}


def find_segments_ending_at(state: TrackState, row: int, max_frames: int) -> set[tuple[int, int]]:
    """Return the segments of up to `max_frames` with a gradual start and a discontinuity into `row`."""
    first_rows = {_find_convergence_row(state, row, -1, max_frames), _find_open_end(state, row - 1, -1)}
    held = state.list_usable_rows(row - 1, -1, max_frames)
    first_rows.add(held[np.argmin(np.append((state.boxes[held] == state.boxes[row - 1]).all(1), False)) - 1])
    return {(first, row) for first in first_rows if first is not None and first < row - 1}


def find_drift_segments(state: TrackState, row: int, max_frames: int) -> set[tuple[int, int]]:
    """Return the segment, if any, that drifts off the target after `row` and back without a discontinuity."""
    rows = state.list_usable_rows(row, 1, _DRIFT_FRAMES)
    drift = np.cumsum(state.residuals[rows[1:], :2], 0)[len(rows) // 2 :]
    # The median ignores short errors, which have their own discontinuities.
    threshold = max(_MIN_DRIFT, 3 * compute_norm(state.estimate_scale(row, row)[:2]))
    if not len(drift) or compute_norm(np.median(drift, 0)) < threshold:
        return set()
    last = _find_convergence_row(state, row, 1, max_frames, diverge_within=2 * _DRIFT_FRAMES)
    return set() if last is None else {(row, last)}


def _find_open_end(state: TrackState, row: int, direction: int) -> int | None:
    """Return the row past a nearby absence or track end, if the other side of `row` is over twice as long."""
    rows = state.list_usable_rows(row, direction, _MAX_OPEN_FRAMES)
    opposite_rows = state.list_usable_rows(row - direction, -direction, 2 * len(rows))
    is_open = not state.has_neighbour(rows[-1], direction) and len(opposite_rows) > 2 * len(rows)
    return rows[-1] + direction if is_open else None


def _find_convergence_row(
    state: TrackState, anchor: int, direction: int, max_frames: int, *, diverge_within: int = 0
) -> int | None:
    """Track from `anchor`, and return the row where the IoU with the labels peaks after converging. If
    `diverge_within` is nonzero, they must first diverge within that many frames."""
    best_row, best_iou, lost_count = None, _CONVERGED_IOU, 0
    size_ratios = []
    for step_count in range(1, max_frames):
        row = anchor + direction * step_count
        if not state.has_neighbour(row - direction, direction) or lost_count == _LOST_FRAMES:
            break
        box, score = state.track_target(anchor, row)[-1]
        box_iou = float(compute_iou(box, state.boxes[row])) if state.usable[row] else 0
        lost_count = lost_count + 1 if score < _LOST_SCORE else 0
        if state.usable[row]:
            size_ratios.append(np.log(box[2:] / state.boxes[row, 2:]))
            has_diverged = step_count > _MIN_FRAMES_BEFORE_ABORT and box_iou < _CONVERGED_IOU
            if has_diverged and abs(size_ratios[-1] - size_ratios[0]).max() > _MAX_SIZE_DIVERGENCE:
                break
        if diverge_within:
            if step_count == diverge_within:
                break
            diverge_within *= box_iou >= _CONVERGED_IOU
            continue
        if step_count == 1 and box_iou < _FIRST_STEP_IOU:
            continue
        if box_iou > best_iou:
            best_row, best_iou = row, box_iou + 0.01
        elif best_row is not None:
            break
    return best_row
