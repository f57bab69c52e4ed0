"""Optical flow on a grid of cells, by coarse-to-fine patch alignment.

Each cell is initialized from the best offset of its parents and neighbours, which handles fast pans and
vibration. Its structure tensor tells how well its texture constrains the offset in each direction.
"""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import cv2
import numpy as np

from vstab.geometry import Similarity, get_extent
from vstab.simd import HALF_LANES, LANES, broadcast, inlined, kernel, load, load_halves, reduce_sum, store

CELL_PX = 16
COARSE_CELL_PX = 8
_MIN_LEVEL_SIDE_PX = 20
"""Minimum short side of a pyramid level."""
_BORDER_PX = 2
"""Distance of cells from the edge: gradients need it, and edge rows often hold no image content."""
_MAX_ITERATIONS = 6
_DAMPING = 0.02
"""In squared grey levels per pixel. Keeps a textureless cell at its initial offset."""

_BLUR_KERNEL = np.array([0.25, 0.5, 0.25])
_GRAD_X, _GRAD_Y, _VALUE = range(0, 3 * LANES, LANES)
"""Columns of the template buffer, which holds a cell's gradients and pixels during alignment."""

type Pyramid = list[np.ndarray]


@dataclass(frozen=True, kw_only=True, eq=False)
class Flow:
    """Offset of each cell from one image to another. Arrays have shape (rows, columns) of cells."""

    extent: complex
    similarity: float
    """Normalized correlation of the two smallest pyramid levels, at their best shift."""
    points: np.ndarray
    """Cell centres in the first image."""
    offsets: np.ndarray
    structure: np.ndarray
    """(3, rows, columns): the means of gx gx, gx gy and gy gy over the cell, in grey levels per pixel."""
    contrast: np.ndarray
    """Variance of the cell's grey levels."""
    residual_variance: np.ndarray
    """Variance of the difference between the cell and its match."""
    correlation: np.ndarray
    """Of the cell with its match; 0 if the match is outside the image."""
    brightness: np.ndarray
    """(2, rows, columns): mean grey level of the cell and of its match."""

    def compute_errors(self, motion: Similarity) -> np.ndarray:
        """Return each cell's measured position minus the position that `motion` predicts."""
        return self.points + self.offsets - motion(self.points)


def build_pyramid(luma: np.ndarray) -> Pyramid:
    """Return the float32 Gaussian pyramid of `luma`, largest level first."""
    # The blur reduces the bias of bilinear sampling towards integer offsets.
    levels = [cv2.sepFilter2D(luma, cv2.CV_32F, _BLUR_KERNEL, _BLUR_KERNEL)]
    while min(levels[-1].shape) >= 2 * _MIN_LEVEL_SIDE_PX:
        levels.append(cv2.pyrDown(levels[-1]))
    return levels


def measure_flow(first: Pyramid, second: Pyramid, predicted_shift: complex = 0) -> Flow:
    """Return the flow from `first` to `second`. `predicted_shift` is an additional initial offset."""
    shift, similarity = _estimate_global_shift(first, second)
    seeds = np.array([0, predicted_shift, shift], np.complex64)
    offsets = np.zeros((1, 1), np.complex64)
    for level in reversed(range(len(first))):
        cell_px = _get_cell_px(level, min(first[level].shape))
        tops, lefts = (_get_cell_starts(side, cell_px) for side in first[level].shape)
        tolerance_px = 0.1 if level else 0.03
        offsets, stats = _align_cells(
            first[level], second[level], tops, lefts, cell_px, 2 * offsets, seeds / 2**level, tolerance_px
        )
    extent = get_extent(first[0])
    return Flow(
        extent=extent,
        similarity=similarity,
        points=get_cell_centres(extent),
        offsets=offsets.astype(np.complex128),
        structure=stats[:3],
        contrast=stats[3],
        residual_variance=stats[4],
        correlation=stats[5],
        brightness=stats[6:],
    )


@lru_cache(maxsize=16)
def get_cell_centres(extent: complex) -> np.ndarray:
    """Return the (rows, columns) points at which flow is measured in an image of size `extent`."""
    sides = int(extent.real), int(extent.imag)
    cell_px = _get_cell_px(0, min(sides))
    xs, ys = (_get_cell_starts(side, cell_px) + (cell_px - side) / 2 for side in sides)
    return xs + 1j * ys[:, None]


def _get_cell_px(level: int, short_side_px: int) -> int:
    return CELL_PX if level <= 1 and short_side_px > 8 * CELL_PX else COARSE_CELL_PX


def _estimate_global_shift(first: Pyramid, second: Pyramid) -> tuple[complex, float]:
    """Return the best shift of the smallest level, up to a quarter of its size, and its correlation."""
    top, left = (side // 4 for side in first[-1].shape)
    scores = cv2.matchTemplate(second[-1], first[-1][top:-top, left:-left], cv2.TM_CCOEFF_NORMED)
    _, similarity, _, (x, y) = cv2.minMaxLoc(scores)
    return complex(x - left, y - top) * 2 ** (len(first) - 1), similarity


@lru_cache(maxsize=64)
def _get_cell_starts(side_px: int, cell_px: int) -> np.ndarray:
    last = side_px - cell_px - _BORDER_PX
    return np.linspace(_BORDER_PX, last, max(2, side_px // cell_px)).round().astype(np.int64)


@inlined
def _load_rows(image: np.ndarray, y: int, x: int, size: int) -> Any:
    """Load eight pixels of row `y` in a cell's upper half, and the corresponding ones in its lower half."""
    return load_halves(image, y, y + size // 2, x)


@inlined
def _compute_cost(
    first: np.ndarray, second: np.ndarray, top: int, left: int, size: int, offset: complex
) -> float:
    """Return the variance of the difference at the rounded `offset`, over the part inside the image."""
    dx, dy = int(np.floor(offset.real + 0.5)), int(np.floor(offset.imag + 0.5))
    x, y = min(max(left + dx, 0), second.shape[1] - size), min(max(top + dy, 0), second.shape[0] - size)
    if not (0 <= x - dx <= first.shape[1] - size and 0 <= y - dy <= first.shape[0] - size):
        return 1e30
    sums, squares, half_size = broadcast(0), broadcast(0), size // 2
    for row in range(y, y + half_size, size // HALF_LANES):
        for column in range(x, x + size, HALF_LANES):
            difference = _load_rows(second, row, column, size)
            difference -= _load_rows(first, row - dy, column - dx, size)
            sums += difference
            squares += difference * difference
    return reduce_sum(squares) - reduce_sum(sums) ** 2 / (size * HALF_LANES)


@inlined
def _select_seed(
    first: np.ndarray, second: np.ndarray, top: int, left: int, size: int, candidates: np.ndarray
) -> complex:
    best, rejected, min_cost = candidates[0], candidates[0], -1.0
    for index in range(1, len(candidates)):
        candidate = candidates[index]
        if _is_near(candidate, best) or _is_near(candidate, rejected):
            continue
        if min_cost < 0:
            min_cost = max(_compute_cost(first, second, top, left, size, best), 0)
        cost = _compute_cost(first, second, top, left, size, candidate)
        if cost < 0.8 * min_cost:  # The margin keeps cells from drifting along edges.
            best, min_cost = candidate, max(cost, 0)
        else:
            rejected = candidate
    return complex(best)


@inlined
def _is_near(first: complex, second: complex) -> bool:
    return (first - second).real ** 2 + (first - second).imag ** 2 < 0.5


@inlined
def _compute_edge_shift(start_px: int, offset_px: float, size: int, side_px: int) -> int:
    """Return the shift of a cell, in pixels, that keeps its match inside the image.

    Margins are filled from these cells, so flow at a position a few pixels away is better than none.
    """
    last_px, match_px = side_px - size - _BORDER_PX, start_px + offset_px
    shift_px = int(min(max(match_px, _BORDER_PX), last_px) - match_px)
    return shift_px if abs(shift_px) <= size // 2 and _BORDER_PX <= start_px + shift_px <= last_px else 0


@inlined
def _refine_offset(
    first: np.ndarray,
    second: np.ndarray,
    top: int,
    left: int,
    size: int,
    offset: complex,
    tolerance_px: float,
    template: np.ndarray,
) -> tuple:
    """Refine one cell's `offset` by inverse compositional Lucas-Kanade, invariant to a brightness offset."""
    scale = 1 / (size * size)
    bias = first[top, left]  # Subtracted from all sums to preserve float32 precision.
    sum_x = sum_y = sum_xx = sum_xy = sum_yy = sum_v = sum_vv = broadcast(0)
    for column in range(0, size, HALF_LANES):
        x = left + column
        before, middle = _load_rows(first, top - 1, x, size), _load_rows(first, top, x, size)
        for row in range(size // 2):
            y, slot = top + row, column + row
            after = _load_rows(first, y + 1, x, size)
            gx = (_load_rows(first, y, x + 1, size) - _load_rows(first, y, x - 1, size)) * 0.5
            gy, value = (after - before) * 0.5, middle - bias
            before, middle = middle, after
            store(template, slot, _GRAD_X, gx)
            store(template, slot, _GRAD_Y, gy)
            store(template, slot, _VALUE, value)
            sum_x, sum_y, sum_v, sum_vv = sum_x + gx, sum_y + gy, sum_v + value, sum_vv + value * value
            sum_xx, sum_xy, sum_yy = sum_xx + gx * gx, sum_xy + gx * gy, sum_yy + gy * gy
    mean_x, mean_y, mean = reduce_sum(sum_x) * scale, reduce_sum(sum_y) * scale, reduce_sum(sum_v) * scale
    xx, yy = reduce_sum(sum_xx) * scale - mean_x**2, reduce_sum(sum_yy) * scale - mean_y**2
    xy, contrast = reduce_sum(sum_xy) * scale - mean_x * mean_y, reduce_sum(sum_vv) * scale - mean**2
    damping = _DAMPING + 0.01 * (xx + yy)
    determinant = (xx + damping) * (yy + damping) - xy * xy

    variance, covariance, mean_d, is_inside = 0.0, 0.0, 0.0, False
    for _ in range(_MAX_ITERATIONS):
        x, y = int(np.floor(left + offset.real)), int(np.floor(top + offset.imag))
        is_inside = 0 <= x < second.shape[1] - size and 0 <= y < second.shape[0] - size
        if not is_inside:
            break
        frac_x, frac_y = broadcast(left + offset.real - x), broadcast(top + offset.imag - y)
        sum_d = sum_dd = sum_dx = sum_dy = sum_dv = broadcast(0)
        for column in range(0, size, HALF_LANES):
            above = _load_rows(second, y, x + column, size)
            above += frac_x * (_load_rows(second, y, x + column + 1, size) - above) - bias
            for row in range(size // 2):
                below = _load_rows(second, y + row + 1, x + column, size)
                below += frac_x * (_load_rows(second, y + row + 1, x + column + 1, size) - below) - bias
                value = load(template, column + row, _VALUE)
                difference = above + frac_y * (below - above) - value
                above = below
                sum_d, sum_dd = sum_d + difference, sum_dd + difference * difference
                sum_dx += difference * load(template, column + row, _GRAD_X)
                sum_dy += difference * load(template, column + row, _GRAD_Y)
                sum_dv += difference * value
        mean_d = reduce_sum(sum_d) * scale
        variance, covariance = (
            reduce_sum(sum_dd) * scale - mean_d**2,
            reduce_sum(sum_dv) * scale - mean_d * mean,
        )
        rhs_x, rhs_y = (
            reduce_sum(sum_dx) * scale - mean_d * mean_x,
            reduce_sum(sum_dy) * scale - mean_d * mean_y,
        )
        step_x = ((yy + damping) * rhs_x - xy * rhs_y) / determinant
        step_y = ((xx + damping) * rhs_y - xy * rhs_x) / determinant
        length = np.sqrt(step_x**2 + step_y**2)
        offset -= complex(step_x, step_y) * (1 / max(1.0, length / 2))
        if length < tolerance_px:
            break
    norm = np.sqrt(max(contrast * (contrast + 2 * covariance + variance), 1e-6))
    correlation = (contrast + covariance) / norm if is_inside else 0.0
    return offset, (xx, xy, yy, contrast, max(variance, 0.0), correlation, bias + mean, bias + mean + mean_d)


@kernel
def _align_cells(
    first: np.ndarray,
    second: np.ndarray,
    tops: np.ndarray,
    lefts: np.ndarray,
    size: int,
    parents: np.ndarray,
    seeds: np.ndarray,
    tolerance_px: float,
) -> tuple[np.ndarray, np.ndarray]:
    row_count, column_count = len(tops), len(lefts)
    offsets = np.empty((row_count, column_count), np.complex64)
    stats = np.empty((8, row_count, column_count))
    template = np.empty((CELL_PX, 3 * LANES), np.float32)
    candidates = np.empty(6 + len(seeds), np.complex64)
    candidates[6:] = seeds
    last_row, last_column = parents.shape[0] - 1, parents.shape[1] - 1
    for row in range(row_count):
        y = (2 * row + 1) * parents.shape[0] // (2 * row_count)
        for column in range(column_count):
            x = (2 * column + 1) * parents.shape[1] // (2 * column_count)
            top, left = tops[row], lefts[column]
            candidates[0] = parents[y, x]
            candidates[1] = offsets[row, column - 1] if column else candidates[0]
            candidates[2] = offsets[row - 1, column] if row else candidates[0]
            candidates[3] = parents[y, min(x + 1, last_column)]
            candidates[4] = parents[min(y + 1, last_row), x]
            candidates[5] = parents[max(y - 1, 0), max(x - 1, 0)]
            best = _select_seed(first, second, top, left, size, candidates)
            top += _compute_edge_shift(top, best.imag, size, first.shape[0])
            left += _compute_edge_shift(left, best.real, size, first.shape[1])
            offset, cell_stats = _refine_offset(first, second, top, left, size, best, tolerance_px, template)
            offsets[row, column] = offset
            for index in range(8):
                stats[index, row, column] = cell_stats[index]
    return offsets, stats
