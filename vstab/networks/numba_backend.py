"""The networks' layers as numba kernels, which save a CPU worker torch's 1 s of start-up and 250 MB.

A feature map is (rows, columns, channels), with no batch axis. Output channels are zero-padded to a multiple
of `LANES`.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from vstab import simd
from vstab.geometry import interpolate_bilinear
from vstab.simd import (
    HALF_LANES,
    LANES,
    broadcast,
    inlined,
    kernel,
    load,
    maximum,
    minimum,
    select_positive,
    store,
)

_TILE_CELLS = 6
"""The number of cells that are convolved together. With AVX2, their sums just fit in the registers."""


@kernel
def _convolve_channels(
    x: np.ndarray, weights: np.ndarray, bias: np.ndarray, dilation: int, min_value: float
) -> np.ndarray:
    """Convolve zero-padded `x` with `weights` (size, size, inputs, outputs), and clamp to `min_value`."""
    (rows, columns, stride), (size, _, in_count, out_count) = x.shape, weights.shape
    # In the flattened padded array, each tap is at a fixed offset from its cell.
    radius = size // 2
    length = columns + radius * dilation
    cell_count = (rows + 2 * radius) * length + 2 * radius * dilation + _TILE_CELLS
    cells = np.zeros(cell_count * stride, np.float32)
    for row in range(rows):
        start, line = ((row + radius) * length + radius * dilation) * stride, x[row].ravel()
        for index in range(np.uintp(len(line))):
            cells[np.uintp(start) + index] = line[index]
    out = np.empty((rows * columns + 1, out_count), np.float32)
    out_indices = np.full(rows * length + _TILE_CELLS, rows * columns)
    for row in range(rows):
        for column in range(columns):
            out_indices[row * length + column] = row * columns + column
    taps, step = weights.reshape(-1, out_count), np.uintp(stride)
    for first in range(0, rows * length, _TILE_CELLS):
        for lane in range(0, out_count, LANES):
            a = b = c = d = e = f = load(bias, 0, lane)
            for dy in range(size):
                for dx in range(size):
                    start = (first + dy * length + dx * dilation) * stride
                    tap = (dy * size + dx) * in_count
                    for channel in range(in_count):
                        weight, i = load(taps, tap + channel, lane), np.uintp(start + channel)
                        a, b = a + weight * cells[i], b + weight * cells[i + step]
                        i += step + step
                        c, d = c + weight * cells[i], d + weight * cells[i + step]
                        i += step + step
                        e, f = e + weight * cells[i], f + weight * cells[i + step]
            for index, values in enumerate((a, b, c, d, e, f)):
                store(out, out_indices[first + index], lane, maximum(values, min_value))
    return out[:-1].reshape(rows, columns, out_count)


@inlined
def _load_corners(x: np.ndarray, row: int, column: int, lane: int) -> tuple:
    """Return the 2 by 2 cells from (`row`, `column`), for 16 channels from `lane`. Edges are replicated."""
    above, below, right = x[row], x[min(row + 1, len(x) - 1)], min(column + 1, x.shape[1] - 1)
    top = load(above, column, lane), load(above, right, lane)
    return (*top, load(below, column, lane), load(below, right, lane))


@kernel
def _pool_cells(x: np.ndarray, is_max: bool) -> np.ndarray:
    out = np.empty(((x.shape[0] + 1) // 2, (x.shape[1] + 1) // 2, x.shape[2]), np.float32)
    for row, column in np.ndindex(out.shape[:2]):
        for lane in range(0, x.shape[2], LANES):
            a, b, c, d = _load_corners(x, 2 * row, 2 * column, lane)
            values = maximum(maximum(a, b), maximum(c, d)) if is_max else (a + b + c + d) * 0.25
            store(out[row], column, lane, values)
    return out


@kernel
def _upsample_add(x: np.ndarray, smaller: np.ndarray) -> np.ndarray:
    out = np.empty_like(x)
    for row, column in np.ndindex(x.shape[:2]):
        y_source = max((row + 0.5) * (smaller.shape[0] / x.shape[0]) - 0.5, 0)
        x_source = max((column + 0.5) * (smaller.shape[1] / x.shape[1]) - 0.5, 0)
        for lane in range(0, x.shape[2], LANES):
            corners = _load_corners(smaller, int(y_source), int(x_source), lane)
            upsampled = interpolate_bilinear(corners, x_source - int(x_source), y_source - int(y_source))[0]
            store(out[row], column, lane, maximum(load(x[row], column, lane) + upsampled, 0))
    return out


@inlined
def _compute_decay(x: Any) -> Any:
    """Return exp(-|x|), accurate to five decimal digits."""
    reduced, value = maximum(minimum(x, 0 - x), -16) * (1 / 16), broadcast(1)
    for term in range(7, 0, -1):
        value = 1 + value * reduced * (1 / term)
    for _ in range(4):
        value *= value
    return value


@kernel
def _apply_gate(x: np.ndarray) -> np.ndarray:
    """Apply `Layers.apply_gate` to `x`, which must have 16 channels."""
    cells = x.reshape(-1, LANES)
    out = np.empty((len(cells), HALF_LANES), np.float32)
    for cell in range(0, len(cells), 2):
        other = min(cell + 1, len(cells) - 1)
        values, gates = (
            simd.load_halves(cells, cell, other, 0),
            simd.load_halves(cells, cell, other, HALF_LANES),
        )
        decay = _compute_decay(gates)
        sigmoid = select_positive(gates, 1, decay) / (1 + decay)
        elu = select_positive(values, values, _compute_decay(values) - 1)
        simd.store_halves(out, cell, other, 0, elu * sigmoid)
    return out.reshape(x.shape[0], x.shape[1], HALF_LANES)


class NumbaLayers:
    """The `Layers` of the network whose tensor names start with `prefix`."""

    def __init__(self, arrays: Mapping[str, np.ndarray], prefix: str) -> None:
        self._convolutions = {}
        for name, weights in arrays.items():
            if name.startswith(prefix) and weights.ndim == 4:
                name, padding = name.removesuffix(".weight"), -len(weights) % LANES
                self._convolutions[name.removeprefix(prefix)] = [
                    np.pad(array, [(0, 0)] * (array.ndim - 1) + [(0, padding)]).astype(np.float32, order="C")
                    for array in (weights.transpose(2, 3, 1, 0), arrays[f"{name}.bias"][None])
                ]

    def apply_convolution(
        self, name: str, x: np.ndarray, *, dilation: int = 1, relu: bool = False
    ) -> np.ndarray:
        return _convolve_channels(x, *self._convolutions[name], dilation, 0.0 if relu else -1e30)

    def pool_local(self, x: np.ndarray, *, is_max: bool) -> np.ndarray:
        return _pool_cells(x, is_max)

    def pool_global(self, x: np.ndarray) -> np.ndarray:
        return x.sum((0, 1), keepdims=True) / (x.shape[0] * x.shape[1])

    upsample_add, apply_gate = staticmethod(_upsample_add), staticmethod(_apply_gate)
