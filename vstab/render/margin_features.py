"""Margin-Net's input: features of one frame's margins, sampled from the frame and from its neighbours.

The image is divided into cells. Only the strips along edges that have a margin are used. Each is rotated so
that its edge is on top, and they are concatenated.
"""

from functools import lru_cache

import numpy as np

from vstab import simd
from vstab.geometry import interpolate_bilinear, interpolate_field
from vstab.render.neighbours import (
    FULL_ALIGNMENT_DISTANCE,
    NEIGHBOUR_SLOTS,
    Neighbours,
    get_direction_mask,
    interpolate_offsets,
)
from vstab.simd import (
    HALF_LANES,
    LANES,
    broadcast,
    inlined,
    kernel,
    load,
    load_halves,
    maximum,
    minimum,
    reduce_sum,
    store,
)

CELL_PX = HALF_LANES
_BAND_CELLS = 2
"""Strips extend this far into the frame's own pixels, where the neighbours can be compared with them."""
_MAX_DISTANCE_RATIO = 3
"""The search in one direction stops at this multiple of the frame distance found in the other."""

EARLIER, LATER, OWN = range(3)
MARGIN_CHANNEL_COUNT, MASK_CHANNEL, PRIOR_LOGIT_CHANNEL = 15, 0, 1
_LOG_DISTANCES = np.log(np.arange(NEIGHBOUR_SLOTS).clip(1))
_ONE_SIDED_LOGIT = 1.7
"""The prior for a cell that one direction did not cover. It may still supply a part, or a distant frame."""


class MarginFeatures:
    """The features of the output frame that `mesh` samples from `luma`, with its aligned `neighbours`."""

    def __init__(self, luma: np.ndarray, mesh: np.ndarray, neighbours: Neighbours) -> None:
        self._grid_shape = _compute_cell_corners(luma.shape).shape[:2]
        self.cells = _find_strip_cells(luma.shape, mesh)
        """(depth, length) indices into the flattened grid of cells."""
        self.corners = _compute_cell_corners(luma.shape).reshape(-1, 2).take(self.cells.ravel(), 0)
        self.blocks = np.zeros((3, self.cells.size, CELL_PX**2), np.float32)
        """Each cell's pixels from the nearest EARLIER and LATER frames that cover it, and from its OWN."""
        self.distances = np.zeros((3, self.cells.size), np.int32)
        """The frame distance of each block: 0 where no frame covers the cell, and 1 for its OWN frame."""
        sample_cells(luma, mesh, self.corners, self.blocks[OWN], self.distances[OWN])
        slots = neighbours.addresses[-1], neighbours.offsets, neighbours.gains
        _sample_neighbour_cells(luma, *slots, self.corners, self.blocks, self.distances)
        self.blend_radii = tuple(self.distances[:OWN].max(1, initial=0).tolist())
        """The maximum distance of the earlier blocks, and of the later ones."""
        channels = _compute_channels(self.blocks, self.distances)
        self.channels = channels.reshape(*self.cells.shape, MARGIN_CHANNEL_COUNT)

    def scatter_to_grid(self, values: np.ndarray) -> np.ndarray:
        """Return a grid of all the image's cells, with `values` in the strips' cells and 0.5 elsewhere."""
        grid = np.full(self._grid_shape, 0.5, np.float32)
        grid.put(self.cells, values)
        return grid


@lru_cache(maxsize=16)
def _compute_cell_corners(shape: tuple[int, int]) -> np.ndarray:
    """Return (rows, columns, 2) cell corners as (top, left), evenly spaced from edge to edge."""
    tops, lefts = (np.linspace(0, size - CELL_PX, round(size / CELL_PX)).round() for size in shape)
    return np.stack(np.meshgrid(tops, lefts, indexing="ij"), -1).astype(np.intp)


def _find_strip_cells(shape: tuple[int, int], mesh: np.ndarray) -> np.ndarray:
    rows, columns, _ = _compute_cell_corners(shape).shape
    widths_px = -mesh[0].imag.min(), mesh[:, -1].real.max(), mesh[-1].imag.max(), -mesh[:, 0].real.min()
    depth = min(int(max(*widths_px, 0) / CELL_PX) + 1 + _BAND_CELLS, rows, columns)
    return _build_strip_cells(rows, columns, depth, tuple(width_px > 0.25 for width_px in widths_px))


@lru_cache(maxsize=256)
def _build_strip_cells(rows: int, columns: int, depth: int, has_margins: tuple[bool, ...]) -> np.ndarray:
    grid = np.arange(rows * columns).reshape(rows, columns)
    strips = [np.rot90(grid, edge)[:depth] for edge, has_margin in enumerate(has_margins) if has_margin]
    return np.hstack([grid[:depth, :0], *strips])


@inlined
def _copy_cell(luma: np.ndarray, x: float, y: float, gain: float, blocks: np.ndarray, cell: int) -> None:
    """Copy the cell with its top left pixel at (x, y) into `blocks[cell]`. It must lie wholly in `luma`."""
    left, top = min(max(int(x), 0), luma.shape[1] - CELL_PX - 1), min(max(int(y), 0), len(luma) - CELL_PX - 1)
    for row in range(0, CELL_PX, 2):
        first = top + row
        corners = (
            load_halves(luma, first, first + 1, left),
            load_halves(luma, first, first + 1, left + 1),
            load_halves(luma, first + 1, first + 2, left),
            load_halves(luma, first + 1, first + 2, left + 1),
        )
        store(blocks, cell, row * CELL_PX, interpolate_bilinear(corners, x - left, y - top)[0] * gain)


@kernel
def sample_cells(
    luma: np.ndarray, mesh: np.ndarray, corners: np.ndarray, blocks: np.ndarray, distances: np.ndarray
) -> None:
    """Copy the cells that lie wholly in `luma` into `blocks`, each at one offset, and set distance 1."""
    height, width = luma.shape
    for cell in range(len(corners)):
        top, left = corners[cell, 0], corners[cell, 1]
        offset = interpolate_field(mesh, (left + CELL_PX / 2) / width, (top + CELL_PX / 2) / height)
        x, y = left + offset.real, top + offset.imag
        if 0 <= x < width - CELL_PX and 0 <= y < height - CELL_PX:
            _copy_cell(luma, x, y, 1.0, blocks, cell)
            distances[cell] = 1


@kernel
def _sample_neighbour_cells(
    luma: np.ndarray,
    addresses: np.ndarray,
    offsets: np.ndarray,
    gains: np.ndarray,
    corners: np.ndarray,
    blocks: np.ndarray,
    distances: np.ndarray,
) -> None:
    """Copy each cell from the nearest frame in each direction that covers all of it."""
    (height, width), coordinates = luma.shape, np.empty((2, NEIGHBOUR_SLOTS), np.float32)
    for cell in range(len(corners)):
        top, left, slot_mask = corners[cell, 0], corners[cell, 1], 0
        u, v = (left + CELL_PX / 2) / width, (top + CELL_PX / 2) / height
        for start in range(0, LANES if distances[OWN, cell] else NEIGHBOUR_SLOTS, LANES):
            x = interpolate_offsets(offsets, u, v, start)[0] + left
            y = interpolate_offsets(offsets, u, v, NEIGHBOUR_SLOTS + start)[0] + top
            store(coordinates, 0, start, x)
            store(coordinates, 1, start, y)
            inside = minimum(minimum(x, y), minimum(width - CELL_PX - x, height - CELL_PX - y))
            slot_mask |= simd.mask_positive(inside) << start
        max_distance = FULL_ALIGNMENT_DISTANCE if distances[OWN, cell] else NEIGHBOUR_SLOTS
        while slot_mask and simd.find_lowest_bit(slot_mask) // 2 < max_distance:
            slot = simd.find_lowest_bit(slot_mask)
            direction, distance = slot & 1, slot // 2 + 1
            plane = simd.view_address(addresses[slot, 0], addresses[slot, 1], luma)
            cell_x, cell_y = coordinates[0, slot], coordinates[1, slot]
            _copy_cell(plane, cell_x, cell_y, gains[slot], blocks[direction], cell)
            distances[direction, cell] = distance
            max_distance = min(max_distance, _MAX_DISTANCE_RATIO * distance + 1)
            slot_mask &= ~get_direction_mask(direction)


@inlined
def _compute_log_difference(first: np.ndarray, second: np.ndarray, cell: int, shift: int) -> float:
    sums = broadcast(0)
    for start in range(0, CELL_PX**2 - shift, LANES):
        # The last vector may overlap the previous one. The overlapping lanes are masked out.
        column = min(start, CELL_PX**2 - shift - LANES)
        difference = load(first, cell, column) - load(second, cell, column + shift)
        is_new = simd.iota() + (column - start + 1)
        sums += simd.select_positive(is_new, maximum(difference, 0 - difference), 0)
    return np.log(np.float32(1 + reduce_sum(sums) / CELL_PX**2)) / 2


@kernel
def _compute_channels(blocks: np.ndarray, distances: np.ndarray) -> np.ndarray:
    """Return each source's mask, brightness, detail and difference from the next, and the distances."""
    channels = np.zeros((distances.shape[1], MARGIN_CHANNEL_COUNT), np.float32)
    for cell in range(len(channels)):
        out, earlier, later = channels[cell], distances[EARLIER, cell], distances[LATER, cell]
        out[MASK_CHANNEL] = 1
        if earlier and later:
            out[PRIOR_LOGIT_CHANNEL] = _LOG_DISTANCES[later] - _LOG_DISTANCES[earlier]
        else:
            out[PRIOR_LOGIT_CHANNEL] = _ONE_SIDED_LOGIT * np.sign(earlier - later)
        out[2] = _LOG_DISTANCES[max(earlier, later) + 1]
        for source in range(3):
            if distances[source, cell]:
                out[3 + source] = 1
                sums = broadcast(0)
                for start in range(0, CELL_PX**2, LANES):
                    sums += load(blocks[source], cell, start)
                out[6 + source] = reduce_sum(sums) / CELL_PX**2 / 128 - 1
                out[9 + source] = _compute_log_difference(blocks[source], blocks[source], cell, CELL_PX)
                other = (source + 1) % 3
                if distances[other, cell]:
                    out[12 + source] = _compute_log_difference(blocks[source], blocks[other], cell, 0)
    return channels
