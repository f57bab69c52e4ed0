"""Detection of label errors from the labels alone, without changing any box."""

from collections.abc import Iterator

import numpy as np
from numpy.linalg import norm
from scipy.ndimage import median_filter, percentile_filter

from trackclean.boxes import build_boxes, compute_iou, get_centres
from trackclean.track import CleanedTrack, Issue, Track

MISSING_SEVERITY = 0.5
"""Lower than the severity of a clearly wrong box, so that sparse labels do not outrank those."""

_VELOCITY_STEPS = 5
_BASELINE_STEPS = 31
_JUMP_RATIO = 5.0
"""Minimum ratio of a jump's residual to the upper quartile of the nearby residuals."""
_JUMP_IOU = 0.7
"""A step with at least this IoU with the previous box is never a jump."""
_JUMP_PX = 4.0
"""Minimum size of a jump. Rounding alone moves a tiny box by a large fraction of its size."""
_EXCURSION_ROWS = 50
_EDGE_ROWS = 3


def audit_track(track: Track) -> CleanedTrack:
    """Flag the unusable boxes and the jumps in `track`."""
    cleaned = flag_unusable_rows(track)
    for rows in find_visible_segments(track):
        # Extreme coordinates overflow, and their steps are then ignored.
        with np.errstate(over="ignore", invalid="ignore"):
            for outliers, severity in _find_jumps(rows, track.boxes[rows]):
                cleaned.flag_rows(rows[outliers], Issue.JUMP, severity)
    return cleaned


def flag_unusable_rows(track: Track) -> CleanedTrack:
    """Flag only the visible rows of `track` that have no valid box."""
    cleaned = CleanedTrack.from_track(track)
    if (unusable := track.visible & ~track.usable).any():
        cleaned.flag_rows(unusable, Issue.IMPOSSIBLE, 1.0)
        cleaned.flag_rows(track.missing, Issue.MISSING, MISSING_SEVERITY)
    return cleaned


def find_visible_segments(track: Track) -> list[np.ndarray]:
    """Return the indices of the usable rows of `track`, split wherever the target is not visible."""
    rows = np.flatnonzero(track.usable)
    absences = np.cumsum(~track.visible)[rows]
    return np.split(rows, np.flatnonzero(np.diff(absences)) + 1) if len(rows) else []


def _find_jumps(times: np.ndarray, boxes: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
    """Yield the outlier rows of one segment, whose row indices are `times`, and their severities."""
    # Labels are often held for a few frames, so repeated boxes are excluded from the step statistics.
    ends = np.flatnonzero((boxes[1:] != boxes[:-1]).any(1)) + 1
    previous, current = boxes.take(ends - 1, 0), boxes.take(ends, 0)
    # IoU dominates the cost, so skip the boxes whose edges barely move: their IoU is high.
    is_large = (np.abs(current - previous) / previous[:, (2, 3, 2, 3)]) @ (2, 2, 1, 1) > 1 - _JUMP_IOU
    is_large[is_large] = compute_iou(previous[is_large], current[is_large]) < _JUMP_IOU
    if not is_large.any():
        return
    states = np.concatenate([get_centres(boxes), boxes[:, 2:]], 1)
    spans = times[ends] - times[ends - 1]
    steps_px = np.diff(states, axis=0).take(ends - 1, 0)
    medians_px = [median_filter(column / spans, _VELOCITY_STEPS, mode="mirror") for column in steps_px.T]
    velocities_px = np.stack(medians_px, 1)
    residuals_px = steps_px - velocities_px * spans[:, None]
    sides_px = np.tile((previous + current)[:, 2:] / 2, 2)
    residuals = norm(residuals_px / sides_px, axis=1) / spans
    baselines = percentile_filter(residuals, 75, _BASELINE_STEPS, mode="mirror")
    # The steps into and out of an excursion differ in size, so a weaker step may complete a pair.
    is_elevated = residuals > _JUMP_RATIO / 2 * baselines
    severities = np.zeros(len(ends))
    severities[is_elevated] = _compute_severity(states[ends[is_elevated]], residuals_px[is_elevated])
    candidates = np.flatnonzero(severities > (1 - _JUMP_IOU) / 2)
    is_jump = is_large & (residuals > _JUMP_RATIO * baselines) & (severities > 1 - _JUMP_IOU)
    is_jump[is_jump] = np.abs(residuals_px[is_jump]).max(1) > _JUMP_PX

    last_paired_step = -1
    for index, step in enumerate(candidates.tolist() if is_jump.any() else []):
        if step <= last_paired_step:
            continue
        next_steps = candidates[index : index + _EXCURSION_ROWS]
        next_steps = next_steps[ends[next_steps] <= ends[step] + _EXCURSION_ROWS]
        offsets_px = np.cumsum(residuals_px[next_steps], 0)
        distances = norm(offsets_px / sides_px[step], axis=1)
        returns = np.flatnonzero(distances < np.maximum.accumulate(distances) / 2)
        end = ends[step]
        excursion = next_steps[: returns[0] + 1] if len(returns) else next_steps[:0]
        if is_jump[excursion].any() and (is_jump[step] or len(excursion) == 2):
            last_paired_step = excursion[-1]
            rows = slice(end, ends[last_paired_step])
            errors_px = np.repeat(offsets_px[: returns[0]], np.diff(ends[excursion]), 0)
            yield rows, _compute_severity(states[rows], errors_px)
        elif is_jump[step]:
            held = np.arange(1, end - (ends[step - 1] if step else 0))
            lags_px = np.outer(held, velocities_px[step])
            if len(held) and norm(residuals_px[step] - lags_px[-1]) < norm(lags_px[-1]):
                # The step catches up with the target, so the held boxes are the outliers.
                rows = slice(end - len(held), end)
                yield rows, _compute_severity(states[rows], -lags_px)
            else:
                is_at_start = end <= _EDGE_ROWS and 2 * end < len(boxes)
                yield slice(0, end) if is_at_start else slice(end, end + 1), severities[step]


def _compute_severity(states: np.ndarray, errors_px: np.ndarray) -> np.ndarray:
    """Return the IoU loss that `errors_px` cause in `states`. Both are (centre x, y, width, height)."""
    return 1 - compute_iou(
        *(build_boxes(state[:, :2], state[:, 2:]) for state in (states, states - errors_px))
    )
