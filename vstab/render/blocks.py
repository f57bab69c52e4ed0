"""Bicubic sampling of blocks of 8 by 8 pixels, each through its own affine map.

A block is four SIMD vectors of two rows each. Its map has an x axis and a y axis, each a tuple of (offset at
the block's centre, change per column, change per row) in the plane's pixels.
"""

from typing import Any

import numpy as np

from vstab import simd
from vstab.render.sampler import interpolate_cubic, sample_point
from vstab.simd import HALF_LANES, LANES, broadcast, inlined, load, load_halves, select_positive, store

BLOCK_PX = HALF_LANES
ROW_PAIR_COUNT = BLOCK_PX // 2
_CENTRE = (BLOCK_PX - 1) / 2
_EXTRAPOLATION_PX = 0.1
"""A cubic is extrapolated at most this far past its interval before the next four taps are read too."""
_MAX_X_SLOPES = 0.6
"""Limit of separable sampling on the sum of the x slopes. It keeps a block's taps within `LANES` columns."""
_MAX_Y_SLOPES = 1.0
"""The same for the y slopes. Each integer offset that they span costs one more pass over the block."""
_MAX_ROW_TILT = 0.4
"""Limit of separable sampling on the source rows that an output row crosses per source column."""
PATCH_SHAPE = BLOCK_PX, 3 * LANES


@inlined
def get_lane_columns(left: int) -> Any:
    return simd.get_half_columns() + left


@inlined
def get_lane_rows(top: int, pair: int) -> Any:
    return simd.get_half_rows() + (top + 2 * pair)


@inlined
def evaluate_axis(axis: tuple, pair: int) -> Any:
    """Return the offsets of one `axis` of a map at each pixel of the row pair with index `pair`."""
    x, y = simd.get_half_columns() - _CENTRE, simd.get_half_rows() - _CENTRE
    return x * axis[1] + y * axis[2] + axis[0] + broadcast(axis[2]) * (2 * pair)


@inlined
def _compute_integer_range(axis: tuple, half_width_px: float) -> tuple[int, int]:
    """Return the lowest integer offset of `axis` within a block, and the number of such offsets."""
    radius_px = max(abs(axis[1]) * half_width_px + abs(axis[2]) * _CENTRE - _EXTRAPOLATION_PX, 0)
    first = int(np.floor(axis[0] - radius_px))
    return first, int(np.floor(axis[0] + radius_px)) - first + 1


@inlined
def _load_row(plane: np.ndarray, y: int, x: int) -> Any:
    return load(plane, min(max(y, 0), len(plane) - 1), x)


@inlined
def sample_block(
    plane: np.ndarray, top: int, left: int, xs: tuple, ys: tuple, patch: np.ndarray, out: np.ndarray, row: int
) -> None:
    """Sample the block at (`left`, `top`) through any map (`xs`, `ys`) into `out[row]`.

    `plane` must be at least 16 pixels wide.
    """
    if (
        abs(xs[1]) + abs(xs[2]) < _MAX_X_SLOPES
        and abs(ys[1]) + abs(ys[2]) < _MAX_Y_SLOPES
        and abs(ys[1]) < _MAX_ROW_TILT * (1 + xs[1])
    ):
        _sample_block_separable(plane, top, left, xs, ys, patch, out, row)
        return
    for pixel in range(BLOCK_PX**2):
        line, column = divmod(pixel, BLOCK_PX)
        x = left + column + xs[0] + (column - _CENTRE) * xs[1] + (line - _CENTRE) * xs[2]
        y = top + line + ys[0] + (column - _CENTRE) * ys[1] + (line - _CENTRE) * ys[2]
        out[row, pixel] = sample_point(plane, x, y)


@inlined
def _sample_block_separable(
    plane: np.ndarray, top: int, left: int, xs: tuple, ys: tuple, patch: np.ndarray, out: np.ndarray, row: int
) -> None:
    """Sample a block in the two passes of `vstab.render.sampler`, with `patch` as the intermediate buffer.

    The vertical pass needs the y offset as a function of the source column, so it inverts the map's x axis.
    Its integer offsets must also span the taps beside the block, or their cubics would be extrapolated.
    """
    inverse_x_scale = 1 / (1 + xs[1])
    x_start, x_count = _compute_integer_range(xs, _CENTRE)
    y_start, y_count = _compute_integer_range(ys, _CENTRE + 1.5 * inverse_x_scale)
    y_per_column = ys[1] * inverse_x_scale
    y_per_line = ys[2] - y_per_column * xs[2]
    tap_x = left + x_start - 1
    x = min(max(tap_x, 0), plane.shape[1] - LANES)
    y_deltas = (simd.iota() + (x - left - _CENTRE - xs[0])) * y_per_column
    for index in range(y_count):
        y, fractions = top + y_start + index, y_deltas + (ys[0] - _CENTRE * y_per_line - y_start - index)
        p0, p1, p2 = _load_row(plane, y - 1, x), _load_row(plane, y, x), _load_row(plane, y + 1, x)
        for line in range(BLOCK_PX):
            p3 = _load_row(plane, y + line + 2, x)
            values = interpolate_cubic((p0, p1, p2, p3), fractions)
            if index:
                values = select_positive(fractions, values, load(patch, line, LANES))
            store(patch, line, LANES, values)
            p0, p1, p2, fractions = p1, p2, p3, fractions + y_per_line
    if x != tap_x:
        edge, pad = (LANES, 0) if tap_x < 0 else (2 * LANES - 1, 2 * LANES)
        for line in range(BLOCK_PX):
            store(patch, line, pad, broadcast(patch[line, edge]))
    for index in range(x_count):
        start = min(max(LANES + tap_x - x + index, 0), 2 * LANES)
        for pair in range(ROW_PAIR_COUNT):
            upper, fractions = 2 * pair, evaluate_axis(xs, pair) - (x_start + index)
            taps = (
                load_halves(patch, upper, upper + 1, start),
                load_halves(patch, upper, upper + 1, start + 1),
                load_halves(patch, upper, upper + 1, start + 2),
                load_halves(patch, upper, upper + 1, start + 3),
            )
            values, lane = interpolate_cubic(taps, fractions), pair * LANES
            if index:
                values = select_positive(fractions, values, load(out, row, lane))
            store(out, row, lane, values)
