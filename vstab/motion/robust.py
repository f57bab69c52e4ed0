"""Robust estimation of the cell weights for the fits in `vstab.motion.fit`."""

from functools import lru_cache

import numpy as np

from vstab.geometry import Similarity
from vstab.motion.fit import fit_similarity
from vstab.motion.flow import Flow, get_cell_centres
from vstab.simd import kernel

# Tolerances are multiples of the weighted `_SCALE_QUANTILE` quantile of the errors.
COARSE_TOLERANCE = 3.0
FINE_TOLERANCE = 4.5
_SCALE_QUANTILE = 0.3
_MIN_TOLERANCE_PX = 0.08

_MIN_CORRELATION = 0.6
_HALF_QUALITY_ERROR_PX = 1.5
_RANSAC_SCALE_PX = 0.7
_HYPOTHESIS_COUNT = 48
BASE_WEIGHT = 0.15
"""Weight of a cell with an inlier history of 0. A history of 1 adds 1."""


def compute_cell_quality(flow: Flow) -> np.ndarray:
    """Return the precision of each cell's match in `flow`, from 0 to 1.

    It saturates, so that a few high-contrast cells (a caption, a logo) cannot dominate a fit.
    """
    xx, xy, yy = flow.structure
    min_eigenvalue = np.maximum(xx * yy - xy * xy, 0) / (xx + yy + 1e-6)
    precision = min_eigenvalue * _HALF_QUALITY_ERROR_PX**2
    return precision / (precision + flow.residual_variance + 0.3) * (flow.correlation > _MIN_CORRELATION)


def compute_background_weights(
    flow: Flow, quality: np.ndarray, history: np.ndarray | float = 1.0
) -> np.ndarray:
    """Return heuristic cell weights for the coarse stage. `history` is the mean of recent inlier weights."""
    return quality * _compute_border_prior(flow.extent) * (BASE_WEIGHT + history)


def fit_robust_similarity(flow: Flow, weights: np.ndarray) -> Similarity:
    """Fit a similarity to `flow` with prior cell `weights`, by RANSAC and two reweighting iterations."""
    motion = Similarity(*_fit_ransac(flow.points.ravel(), flow.offsets.ravel(), weights.ravel()))
    for _ in range(2):
        inlier_weights = weights * compute_inlier_weights(
            flow.compute_errors(motion), weights, COARSE_TOLERANCE
        )
        motion = Similarity(*map(complex, fit_similarity(flow.points, flow.offsets, inlier_weights)))
    return motion


@lru_cache(maxsize=16)
def _compute_border_prior(extent: complex) -> np.ndarray:
    """Return weights that increase towards the corners, because subjects are usually centred."""
    points = get_cell_centres(extent)
    return 0.1 + 1.8 * ((points.real / extent.real) ** 2 + (points.imag / extent.imag) ** 2)


@kernel
def _fit_ransac(points: np.ndarray, offsets: np.ndarray, weights: np.ndarray) -> tuple[complex, complex]:
    """Return (factor, shift) of the similarity through a pair of cells that has the most weighted support."""
    # Systematic sampling in proportion to `weights`: each sample counts once, and no seed is needed.
    cumulative, sample_count = np.cumsum(weights), 4 * _HYPOTHESIS_COUNT
    indices = np.searchsorted(cumulative, (np.arange(sample_count) + 0.5) * cumulative[-1] / sample_count)
    points, offsets = points[indices], offsets[indices]
    best, max_support = (1 + 0j, 0j), 0.0
    for hypothesis in range(_HYPOTHESIS_COUNT):
        first = 4 * hypothesis
        second = (first + sample_count // 6 + 37 * hypothesis % (2 * sample_count // 3)) % sample_count
        span = points[first] - points[second]
        slope = (offsets[first] - offsets[second]) / span if span != 0 else 0j
        shift = offsets[first] - slope * points[first]
        support = 0.0
        for index in range(sample_count):
            error = offsets[index] - slope * points[index] - shift
            support += 1 / (1 + (error.real**2 + error.imag**2) / _RANSAC_SCALE_PX**2)
        if support > max_support:
            best, max_support = (1 + slope, shift), support
    return best


@kernel
def compute_inlier_weights(errors: np.ndarray, weights: np.ndarray, tolerance: float) -> np.ndarray:
    """Return Geman-McClure weights, which fall from 1 to 0 as `errors` exceed `tolerance`."""
    squares = errors.real**2 + errors.imag**2
    # Weighted quantile by bisection on a log scale, which is much faster than sorting.
    low, high, target = 1e-4, 1e4, _SCALE_QUANTILE * weights.sum()
    flat_squares, flat_weights = squares.ravel(), weights.ravel()
    for _ in range(10):
        middle, weight_below = np.sqrt(low * high), 0.0
        for cell in range(flat_squares.size):
            weight_below += flat_weights[cell] * (flat_squares[cell] < middle)
        low, high = (middle, high) if weight_below < target else (low, middle)
    return 1 / (1 + squares / (tolerance**2 * high + _MIN_TOLERANCE_PX**2)) ** 2
