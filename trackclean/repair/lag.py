"""Detection of labels that have the target's motion, but lag or lead their frames."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
from scipy.ndimage import uniform_filter1d

from trackclean.boxes import get_centres
from vstab.simd import kernel

MAX_LAG_FRAMES = 8
_SEARCH_RADIUS = 12
"""Drift along the target's path fits ever longer lags, whereas a true lag fits better than longer ones."""
_LAGS = np.arange(-_SEARCH_RADIUS, _SEARCH_RADIUS + 1)
_MIN_FRAMES = 24
_SPAN_FRAMES = 3
"""Motion is compared over this many frames, so that it exceeds the labels' jitter."""
_ERROR_FLOOR = 0.03
"""As a fraction of the box."""
_SWITCH_COST, _LAG_COST = 5.0, 0.15
"""Costs of a change of lag, and of each frame with a nonzero lag, in units of log error."""
_MIN_GAIN = 0.3
_MIN_STANDARD_ERRORS = 3.7
"""With this many lags and segments, a short segment often fits one lag by chance."""
_MAX_ERROR = 0.2
"""As a fraction of the box. A larger error after retiming means that the motion measurement failed."""
_TREND_FRAMES = 11


def find_lagged_segments(boxes: np.ndarray, residuals: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield the rows of each lagged segment, and for each the row with its correct label, or -1 if none."""
    edges = np.flatnonzero(np.diff(~np.isnan(residuals[:, 0]), prepend=False, append=False))
    for start, stop in edges.reshape(-1, 2).tolist():
        if stop - start < _MIN_FRAMES:
            continue
        first = start - 1
        costs = _compute_lag_costs(boxes[first:stop], residuals[start:stop])
        lags = _find_min_cost_path(costs.mean(0) + _LAG_COST * (_LAGS != 0))
        for begin, end in pairwise([0, *np.flatnonzero(np.diff(lags)) + 1, len(lags)]):
            if abs(lag := _LAGS[lags[begin]]) > MAX_LAG_FRAMES:
                continue
            gains = costs[:, begin:end, _SEARCH_RADIUS] - costs[:, begin:end, lags[begin]]
            fits = np.median(costs[0, begin:end, lags[begin]]) < np.log(_MAX_ERROR)
            is_reliable = gains.mean() * np.sqrt(end - begin) > _MIN_STANDARD_ERRORS * gains.std(1).mean()
            if end - begin >= _MIN_FRAMES and fits and is_reliable and np.median(gains, 1).min() > _MIN_GAIN:
                rows = first + np.arange(begin, end)
                sources = rows + lag
                yield rows, np.where((first <= sources) & (sources < stop), sources, -1)


def _compute_lag_costs(boxes: np.ndarray, residuals: np.ndarray) -> np.ndarray:
    """Return (2, rows, lags): the log error between measured and lagged label motion, raw and detrended."""
    labelled, sizes = get_centres(boxes), boxes[:, 2:]
    residuals_px = residuals[:, :2] * np.sqrt(sizes[1:] * sizes[:-1])
    measured = labelled - np.cumsum(np.vstack([(0, 0), residuals_px]), 0)
    starts = np.clip(np.arange(len(boxes)) - _SPAN_FRAMES // 2, 0, len(boxes) - 1 - _SPAN_FRAMES)
    lagged = np.clip(starts[:, None] + _LAGS, 0, starts[-1])
    moves = measured[starts + _SPAN_FRAMES] - measured[starts]
    errors = (labelled[lagged + _SPAN_FRAMES] - labelled[lagged] - moves[:, None]) / sizes[:, None]
    # Background in the box biases the measured motion smoothly, like a lag. Detrending removes that.
    detrended = errors - uniform_filter1d(errors, _TREND_FRAMES, axis=0)
    return np.log(np.linalg.norm([errors, detrended], axis=-1) + _ERROR_FLOOR)


@kernel
def _find_min_cost_path(costs: np.ndarray) -> np.ndarray:
    """Return the cheapest column for each row of `costs`, with a constant switching cost (Viterbi)."""
    totals = costs.copy()
    for row in range(1, len(costs)):
        totals[row] += np.minimum(totals[row - 1], totals[row - 1].min() + _SWITCH_COST)
    path = np.full(len(costs), totals[-1].argmin())
    for row in range(len(costs) - 2, -1, -1):
        keeps_column = totals[row, path[row + 1]] <= totals[row].min() + _SWITCH_COST
        path[row] = path[row + 1] if keeps_column else totals[row].argmin()
    return path
