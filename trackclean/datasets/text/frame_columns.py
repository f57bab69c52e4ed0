"""Detects rows that start with a frame number or a track id, which must never be read as coordinates."""

import numpy as np

from trackclean.datasets.text.parser import NumberFile
from trackclean.datasets.types import LabelError

_HEADER_HINT = "add a header that names the columns, such as frame,id,x,y,w,h or x,y,w,h"

_CONFIDENCE_COLUMN = 6
_MIN_COUNTER_ROWS = 20
"""In fewer rows, a coordinate can increase by one on every row by chance."""
_MAX_STEP_VARIATION = 0.1
_MAX_SKEW = 0.1
"""The distance between the midpoints of a parallelogram's diagonals, as a fraction of the longer one."""


def has_index_columns(file: NumberFile) -> bool:
    """Return whether rows of six or more values start with frame numbers, timestamps or ids, not a vertex."""
    values = file.values[(file.field_counts >= 6) & ~file.is_mask]
    values = values[~np.isnan(values[:, :6]).any(1)] if len(values) else values
    if not len(values) or "x3" in file.header or _has_parallelograms(values):
        return False
    first, second = values[:, :2].T
    has_integers = bool((values[:, :2] % 1 == 0).all())
    if has_integers and len(values) >= 3 and (values[:, 2:] % 1 > 0).any(1).mean() > 0.5:
        return True
    if len(values) < 3:
        return has_integers and first.min() in (0, 1) and second.min() != 0
    # A polygon's x coordinates move together, and a box's width is uncorrelated with the frame number.
    is_exact_counter = np.ptp(second) == 0 and (np.diff(first) == 1).all()
    tolerance_px = 1e-6 if is_exact_counter else first.std() / 2
    if first.min() > 1 and (np.std(values[:, [2, 4]] - first[:, None], 0) <= tolerance_px).all():
        return False
    # Quadrilaterals are the usual polygons, and no MOT format has 8 columns.
    if first.min() > 1 and values.shape[1] == 8 and (values[:, _CONFIDENCE_COLUMN] > 1).all():
        return False
    if _is_uniformly_spaced(first):
        return True
    if not has_integers:
        return False
    pair_count = len(np.unique(values[:, :2], axis=0))
    if (second == -1).all() and np.ptp(first) > 0:  # Detections, which have no ids.
        return True
    # A vertex that visits a new pixel on every row also visits many different y coordinates.
    return pair_count > 0.95 * len(values) and (
        _has_continuous_tracks(first, second) or _has_continuous_tracks(second, first)
    )


def validate_box_columns(file: NumberFile, is_polygon: np.ndarray) -> None:
    """Raise `LabelError` if the first column of `file`, whose header names no box, is not a coordinate."""
    first = file.values[:, 0]
    is_counter = len(file) >= _MIN_COUNTER_ROWS and first[0] in (0, 1) and (np.diff(first) == 1).all()
    if has_index_columns(file) if is_polygon.any() else is_counter:
        raise LabelError(f"{file.name}: its rows start with a frame number, timestamp or id; {_HEADER_HINT}")


def validate_mot_columns(file: NumberFile) -> None:
    """Raise `LabelError` unless the values fit frame, id, left, top, width, height, in that order."""
    frames, ids = file.values[:, :2].T
    # In frame, left, top, width, height, score the "id" changes on most rows, or the "height" is at most 1.
    is_single_target = len(np.unique(frames)) == len(file)
    has_unstable_ids = is_single_target and np.count_nonzero(np.diff(ids)) > max(2, len(file) // 10)
    has_no_heights = (file.values[:, 5] <= 1).mean() > 0.9
    # Boxes of one id in consecutive frames are closer than those of different ids in one frame.
    is_swapped = _compute_median_step(file, ids, frames) > 2 * _compute_median_step(file, frames, ids) > 0
    has_one_frame = len(file) > 2 and np.ptp(frames) == 0
    has_large_confidence = (np.abs(file.values[:, _CONFIDENCE_COLUMN : _CONFIDENCE_COLUMN + 1]) > 1).any()
    if has_unstable_ids or has_no_heights or has_large_confidence or is_swapped or has_one_frame:
        raise LabelError(
            f"{file.name}: its rows start with a frame number, timestamp or id, but do not fit MOT's "
            f"frame, id, left, top, width, height; {_HEADER_HINT}"
        )


def _has_parallelograms(values: np.ndarray) -> bool:
    if values.shape[1] != 8:
        return False
    a, b, c, d = values.reshape(-1, 4, 2).swapaxes(0, 1)
    skew, *diagonals = np.linalg.norm([(a + c - b - d) / 2, a - c, b - d], axis=-1)
    return bool((skew <= _MAX_SKEW * np.max(diagonals, 0)).mean() > 0.9)


def _is_uniformly_spaced(column: np.ndarray) -> bool:
    steps = np.diff(column)
    return bool(steps.std() < _MAX_STEP_VARIATION * abs(steps.mean()))


def _has_continuous_tracks(frames: np.ndarray, ids: np.ndarray) -> bool:
    """Return whether most rows have a successor with the same id, in an ordered or evenly sampled file."""
    order = np.lexsort((frames, ids))
    steps = np.diff(frames[order])[np.diff(ids[order]) == 0]
    is_ordered = (np.diff(frames) >= 0).all() or (np.diff(order) == 1).all()
    even_step_count = np.unique(steps, return_counts=True)[1].max(initial=0)
    return bool(2 * len(steps) >= len(frames) if is_ordered else even_step_count > 0.8 * len(frames))


def _compute_median_step(file: NumberFile, groups: np.ndarray, positions: np.ndarray) -> float:
    """Return the median distance between boxes at consecutive `positions` of a group, or 0 without any."""
    order = np.lexsort((positions, groups))
    distances = np.linalg.norm(np.diff(file.values[order, 2:6], axis=0), axis=1)
    distances = distances[(np.diff(groups[order]) == 0) & ~np.isnan(distances)]
    return float(np.median(distances)) if len(distances) else 0.0
