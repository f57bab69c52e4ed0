"""The CPU sampler: a bicubic warp of one plane through a mesh.

Each output row takes two passes with no rounding between them: every source column is interpolated vertically
where the row crosses it, then that line is interpolated horizontally. That is 8 taps per pixel instead of 16.
A stabilizing warp is close to the identity, so 16 consecutive pixels nearly always have one of two integer
offsets, and are read as contiguous rows. Separable sampling loses detail as the rotation grows, and is
undefined at 90 degrees, so rows where the mesh is steep are sampled pixel by pixel with all 16 taps.
"""

from typing import Any

import numpy as np
from numba import types

from vstab import simd
from vstab.geometry import interpolate_field
from vstab.simd import LANES, broadcast, inlined, kernel, load, maximum, minimum, select_positive, store

SHARPNESS = 0.75
"""Minus the cubic's slope at its first zero, as in OpenCV and torch. Catmull-Rom's 0.5 softens detail."""

PLANE_TYPES = [
    (types.Array(dtype, 2, "A", readonly=True), types.Array(dtype, 2, "A"))
    for dtype in (types.uint8, types.uint16)
]
"""(source, destination) for each bit depth. Explicit types avoid a compilation for every memory layout."""
MESH_TYPE = types.complex128[:, ::1]

_PAD = 2 * LANES
_MAX_OFFSET_PX = 2.0**13
_MAX_SEPARABLE_SLOPE = 0.4
"""The limit of separable sampling on either offset's slope along a row: a rotation of 24 degrees."""

# Rows of a table of offsets along one axis: x by output pixel, or y by source column.
_OFFSETS, _MINIMA, _NEXT = 0, 2, 4
"""The offsets on the mesh row above; their minimum over the 16 pixels from each; those on the row below."""
_DELTA = 1
"""Add to `_OFFSETS` or `_MINIMA` for the row of its difference between the mesh rows below and above."""


@inlined
def interpolate_cubic(taps: tuple, fraction: Any) -> Any:
    """Return the cubic interpolation at `fraction` between the middle two of four `taps`."""
    p0, p1, p2, p3 = taps
    slope = p2 - p1
    start_term, end_term = (p2 - p0) * SHARPNESS - slope, (p3 - p1) * SHARPNESS - slope
    curvature = start_term - fraction * (start_term + end_term)
    return p1 + fraction * (slope + (1 - fraction) * curvature)


@inlined
def _interpolate_row(plane: np.ndarray, y: int, columns: tuple, fraction: float) -> float:
    row = np.uintp(min(max(y, 0), len(plane) - 1))
    taps = (
        np.float32(plane[row, columns[0]]),
        np.float32(plane[row, columns[1]]),
        np.float32(plane[row, columns[2]]),
        np.float32(plane[row, columns[3]]),
    )
    return interpolate_cubic(taps, fraction)


@inlined
def sample_point(plane: np.ndarray, x: float, y: float) -> float:
    """Return the bicubic value of `plane` at any (x, y). Pixel centres are integers. Edges are replicated."""
    last_column = plane.shape[1] - 1
    x, y = min(max(x, -1.0), last_column + 1.0), min(max(y, -1.0), len(plane) + 0.0)
    left, top = int(np.floor(x)), int(np.floor(y))
    columns = (
        np.uintp(min(max(left - 1, 0), last_column)),
        np.uintp(min(max(left, 0), last_column)),
        np.uintp(min(max(left + 1, 0), last_column)),
        np.uintp(min(max(left + 2, 0), last_column)),
    )
    rows = (
        _interpolate_row(plane, top - 1, columns, x - left),
        _interpolate_row(plane, top, columns, x - left),
        _interpolate_row(plane, top + 1, columns, x - left),
        _interpolate_row(plane, top + 2, columns, x - left),
    )
    return interpolate_cubic(rows, y - top)


@inlined
def _interpolate_five_taps(taps: tuple, fractions: Any) -> Any:
    """Interpolate at `fractions` (0 to 2) past the second tap. Selecting by lane is faster than branching."""
    a, b, c, d, e = taps
    excess = fractions - 1
    p0, p1 = select_positive(excess, b, a), select_positive(excess, c, b)
    p2, p3 = select_positive(excess, d, c), select_positive(excess, e, d)
    return interpolate_cubic((p0, p1, p2, p3), select_positive(excess, excess, fractions))


@inlined
def _load_vertical_taps(plane: np.ndarray, row: int, column: int) -> tuple:
    last = len(plane) - 1
    if 1 <= row <= last - 3:
        a, b, c, d, e = row - 1, row, row + 1, row + 2, row + 3
    else:
        a, b, c = min(max(row - 1, 0), last), min(max(row, 0), last), min(max(row + 1, 0), last)
        d, e = min(max(row + 2, 0), last), min(max(row + 3, 0), last)
    upper_taps = load(plane, a, column), load(plane, b, column), load(plane, c, column)
    return (*upper_taps, load(plane, d, column), load(plane, e, column))


@inlined
def _load_horizontal_taps(line: np.ndarray, x: int) -> tuple:
    x = min(max(_PAD + x - 1, 0), line.shape[1] - _PAD)
    return load(line, 0, x), load(line, 0, x + 1), load(line, 0, x + 2), load(line, 0, x + 3)


@inlined
def _split_offsets(table: np.ndarray, x: int, row_fraction: float) -> tuple[int, Any]:
    """Return an integer offset for the 16 pixels from `x`, and each pixel's offset relative to it."""
    index = np.uintp(x)
    base = np.floor(table[_MINIMA, index] + table[_MINIMA + _DELTA, index] * row_fraction)
    return int(base), load(table, _OFFSETS, x) + load(table, _OFFSETS + _DELTA, x) * row_fraction - base


@inlined
def _interpolate_columns(plane: np.ndarray, y: int, table: np.ndarray, t: float, line: np.ndarray) -> None:
    width = plane.shape[1]
    for start in range(0, width, LANES):
        x = min(start, width - LANES)
        base, fractions = _split_offsets(table, x, t)
        simd.prefetch(plane, y + base + 6, x)
        values = _interpolate_five_taps(_load_vertical_taps(plane, y + base, x), fractions)
        while simd.mask_positive(fractions - 2):
            base, fractions = base + 2, fractions - 2
            next_values = _interpolate_five_taps(_load_vertical_taps(plane, y + base, x), fractions)
            values = select_positive(fractions, next_values, values)
        store(line, 0, _PAD + x, values)
    for pad in range(0, _PAD, LANES):
        store(line, 0, pad, broadcast(line[0, _PAD]))
        store(line, 0, _PAD + width + pad, broadcast(line[0, np.uintp(_PAD + width - 1)]))


@inlined
def _interpolate_line(
    line: np.ndarray, table: np.ndarray, t: float, max_value: int, out: np.ndarray, y: int
) -> None:
    width = out.shape[1]
    for start in range(0, width, LANES):
        x = min(start, width - LANES)
        base, fractions = _split_offsets(table, x, t)
        values = interpolate_cubic(_load_horizontal_taps(line, x + base), fractions)
        while simd.mask_positive(fractions - 1):
            base, fractions = base + 1, fractions - 1
            next_values = interpolate_cubic(_load_horizontal_taps(line, x + base), fractions)
            values = select_positive(fractions, next_values, values)
        store(out, y, x, minimum(maximum(values + 0.5, 0), max_value))


@inlined
def _advance_table(table: np.ndarray, knots_px: np.ndarray, values: np.ndarray, width_px: int) -> None:
    """Advance `table` to the next mesh row: linear in `values` at `knots_px`, extrapolated at the ends."""
    start = 0
    for cell in range(len(values) - 1):
        end = width_px if cell == len(values) - 2 else min(int(knots_px[cell + 1] + 0.5), width_px)
        slope = (values[cell + 1] - values[cell]) / max(knots_px[cell + 1] - knots_px[cell], 1e-3)
        for x in range(start, end, LANES):
            offsets = (simd.iota() + (x + 0.5 - knots_px[cell])) * slope + values[cell]
            store(table, _NEXT, x, minimum(maximum(offsets, -_MAX_OFFSET_PX), _MAX_OFFSET_PX))
        start = max(start, end)
    for x in range(0, width_px, LANES):
        last = load(table, _OFFSETS, x) + load(table, _OFFSETS + _DELTA, x)
        store(table, _OFFSETS, x, last)
        store(table, _OFFSETS + _DELTA, x, load(table, _NEXT, x) - last)
    for start in range(0, width_px, LANES):
        x = min(start, width_px - LANES)
        table[_MINIMA, x] += table[_MINIMA + _DELTA, x]
        table[_MINIMA + _DELTA, x] = simd.reduce_min(load(table, _NEXT, x)) - table[_MINIMA, x]


@inlined
def _is_separable(x_offsets: np.ndarray, y_offsets: np.ndarray, width_px: int) -> bool:
    """Return whether a mesh row with these offsets, in pixels, stays within `_MAX_SEPARABLE_SLOPE`."""
    max_delta_px = _MAX_SEPARABLE_SLOPE * width_px / (len(x_offsets) - 1)
    for cell in range(len(x_offsets) - 1):
        x_delta, y_delta = x_offsets[cell + 1] - x_offsets[cell], y_offsets[cell + 1] - y_offsets[cell]
        if max(abs(x_delta), abs(y_delta)) > max_delta_px:
            return False
    return True


@inlined
def _sample_row(
    plane: np.ndarray, width_px: int, mesh: np.ndarray, scales: tuple, max_value: int, out: np.ndarray, y: int
) -> None:
    for x in range(width_px):
        offset = interpolate_field(mesh, (x + 0.5) / width_px, (y + 0.5) / len(plane))
        value = sample_point(plane, x + offset.real * scales[0], y + offset.imag * scales[1])
        out[y, x] = min(max(int(value + 0.5), 0), max_value)


def warp_plane(plane: np.ndarray, mesh: np.ndarray, extent: complex, max_value: int, out: np.ndarray) -> None:
    """Warp `plane` through `mesh` into `out`, of the same shape, with values from 0 to `max_value`.

    `extent` is the image size in the mesh's analysis pixels. Beyond an edge, the edge is replicated.
    """
    width = plane.shape[1]
    if width >= LANES:
        _warp_padded_plane(plane, width, mesh, extent, max_value, out)
        return
    padded = np.pad(plane, ((0, 0), (0, LANES - width)), "edge")
    padded_out = np.empty(padded.shape, out.dtype)
    _warp_padded_plane(padded, width, mesh, extent, max_value, padded_out)
    out[:] = padded_out[:, :width]


@kernel([(source, types.intp, MESH_TYPE, types.complex128, types.intp, out) for source, out in PLANE_TYPES])
def _warp_padded_plane(
    plane: np.ndarray, image_width_px: int, mesh: np.ndarray, extent: complex, max_value: int, out: np.ndarray
) -> None:
    height, width = plane.shape
    knots_px = np.linspace(0, image_width_px, mesh.shape[1])
    x_table, y_table = np.zeros((2, 5, width + LANES), np.float32)
    line, stop = np.empty((1, width + 2 * _PAD), np.float32), 0
    scales, is_row_separable = (image_width_px / extent.real, height / extent.imag), True
    for row in range(len(mesh)):
        x_offsets, y_offsets = mesh[row].real * scales[0], mesh[row].imag * scales[1]
        _advance_table(x_table, knots_px, x_offsets, width)
        _advance_table(y_table, knots_px + x_offsets, y_offsets, width)
        is_previous_row_separable = is_row_separable
        is_row_separable = _is_separable(x_offsets, y_offsets, image_width_px)
        start, stop = stop, int(row * height / (len(mesh) - 1) + 0.5)
        for y in range(start, stop):
            if not (is_previous_row_separable and is_row_separable):
                _sample_row(plane, image_width_px, mesh, scales, max_value, out, y)
                continue
            row_fraction = np.float32((y + 0.5) / height * (len(mesh) - 1) - row + 1)
            _interpolate_columns(plane, y, y_table, row_fraction, line)
            _interpolate_line(line, x_table, row_fraction, max_value, out, y)
