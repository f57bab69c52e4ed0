"""Fills a plane's margin, the pixels that its source frame does not cover, and inpaints what remains.

Only blocks that touch the margin are processed. There are two layers, for earlier and for later frames. In
each, a pixel comes from the nearest frame that covers it, with narrow seams. The layers are then blended.
"""

from typing import Any

import numpy as np
from numba import types

from vstab import simd
from vstab.geometry import get_cell_corners, interpolate_bilinear, interpolate_field, locate_cell
from vstab.render import blocks
from vstab.render.blocks import BLOCK_PX, ROW_PAIR_COUNT, evaluate_axis, get_lane_columns, get_lane_rows
from vstab.render.neighbours import NEIGHBOUR_SLOTS, get_direction_mask, interpolate_offsets
from vstab.render.sampler import MESH_TYPE, PLANE_TYPES
from vstab.simd import LANES, broadcast, inlined, kernel, load, maximum, minimum, select_positive, store

SEAM_PX = 3.0
"""Width of every blend, in analysis pixels."""
MIN_LAYER_WEIGHT = 0.002
"""The minimum blend weight of a layer, so that it fills the pixels that the other does not cover."""

# Rows of a block's buffer: the blend alpha (1 where neighbours replace the pixel); one slot's weight and its
# samples; each layer's weighted sum, and its weight (1 when it is complete); and every slot's affine map.
_ALPHA, _SLOT_WEIGHT, _SAMPLES, _SUMS, _WEIGHTS, _MAPS = 0, 1, 2, 3, 5, 7


@inlined
def _compute_alpha(position: Any, offset: Any, size_px: int, seam_px: float) -> Any:
    """Return the blend alpha along one axis: 1 beyond the source's edge, falling to 0 across the seam.

    The seam is never wider than the margin, so a frame that has not moved keeps all its own pixels.
    """
    inset_px = minimum(position + offset, size_px - position - offset)
    ramp_px = minimum(maximum(minimum(position, size_px - position) - inset_px, 1e-3), seam_px)
    return minimum(maximum(1 - inset_px / ramp_px, 0), 1)


@inlined
def _scale_axis(axis: tuple, scale: float, shape: tuple, mesh_shape: tuple) -> tuple:
    """Convert `bilinear`'s result for one axis of a mesh into that axis of a block's affine map."""
    per_column, per_row = scale * (mesh_shape[1] - 1) / shape[1], scale * (mesh_shape[0] - 1) / shape[0]
    return axis[0] * scale, axis[1] * per_column, axis[2] * per_row


@inlined
def _initialize_block(
    shape: tuple, block: tuple, mesh: np.ndarray, scales: tuple, seam_px: float, buffer: np.ndarray
) -> tuple[bool, int]:
    """Reset `buffer` for a block. Return whether any alpha is above 0, and the count of margin pixels.

    `block` is (top, left, first owned row, first owned column), since the last blocks overlap earlier ones.
    """
    (height, width), (top, left, first_y, first_x) = shape, block
    u, v = (left + BLOCK_PX / 2) / width, (top + BLOCK_PX / 2) / height
    row, column, x_fraction, y_fraction = locate_cell(mesh.shape, u, v)
    value, x_slope, y_slope = interpolate_bilinear(
        get_cell_corners(mesh, row, column), x_fraction, y_fraction
    )
    xs = _scale_axis((value.real, x_slope.real, y_slope.real), scales[0], shape, mesh.shape)
    ys = _scale_axis((value.imag, x_slope.imag, y_slope.imag), scales[1], shape, mesh.shape)
    max_alpha, margin_counts = broadcast(0), broadcast(0)
    for pair in range(ROW_PAIR_COUNT):
        x, y, lane = get_lane_columns(left), get_lane_rows(top, pair), pair * LANES
        x_alpha = _compute_alpha(x + 0.5, evaluate_axis(xs, pair), width, seam_px)
        y_alpha = _compute_alpha(y + 0.5, evaluate_axis(ys, pair), height, seam_px)
        is_owned = minimum(minimum(x - first_x, y - first_y) + 1, minimum(width - x, height - y))
        alpha = select_positive(is_owned, maximum(x_alpha, y_alpha), 0)
        store(buffer, _ALPHA, lane, alpha)
        for layer in range(2):
            store(buffer, _SUMS + layer, lane, broadcast(0))
            store(buffer, _WEIGHTS + layer, lane, select_positive(alpha, 0, 1))
        max_alpha, margin_counts = maximum(max_alpha, alpha), margin_counts + select_positive(1 - alpha, 0, 1)
    return simd.mask_positive(max_alpha) != 0, int(simd.reduce_sum(margin_counts))


@inlined
def _find_overlapping_slots(
    shape: tuple, top: int, left: int, offsets: np.ndarray, scales: tuple, buffer: np.ndarray
) -> int:
    """Store each slot's affine map in `buffer`. Return a bit mask of those that may overlap the block."""
    (height, width), slot_mask = shape, 0
    x, y = left + BLOCK_PX / 2, top + BLOCK_PX / 2
    u, v = x / width, y / height
    for start in range(0, NEIGHBOUR_SLOTS, LANES):
        xs = _scale_axis(interpolate_offsets(offsets, u, v, start), scales[0], shape, offsets.shape)
        y_offsets = interpolate_offsets(offsets, u, v, NEIGHBOUR_SLOTS + start)
        ys = _scale_axis(y_offsets, scales[1], shape, offsets.shape)
        for term in range(3):
            store(buffer, _MAPS + term, start, xs[term])
            store(buffer, _MAPS + 3 + term, start, ys[term])
        x_overlap_px = _compute_overlap_px(xs[0] + x, xs[1] + 1, xs[2], width)
        y_overlap_px = _compute_overlap_px(ys[0] + y, ys[1], ys[2] + 1, height)
        slot_mask |= simd.mask_positive(minimum(x_overlap_px, y_overlap_px)) << start
    return slot_mask


@inlined
def _compute_overlap_px(centre: Any, per_column: Any, per_row: Any, size_px: int) -> Any:
    """Return how far a rotated or scaled block overlaps the range 0 to `size_px` along one source axis."""
    radius_px = (maximum(per_column, 0 - per_column) + maximum(per_row, 0 - per_row)) * (BLOCK_PX / 2)
    return minimum(centre, size_px - centre) + radius_px


@inlined
def _allocate_weight(
    shape: tuple, block: tuple, xs: tuple, ys: tuple, seam_px: float, layers: tuple, buffer: np.ndarray
) -> tuple[bool, bool]:
    """Give a slot the remaining weight of the pixels it covers. Return (has weight, is incomplete).

    `layers` is the slot's layer, then the layer whose weight also limits it: the other if it only fills gaps.
    """
    (top, left), (layer, other_layer) = block[:2], layers
    max_weight, max_remaining = broadcast(0), broadcast(0)
    for pair in range(ROW_PAIR_COUNT):
        lane = pair * LANES
        x = get_lane_columns(left) + evaluate_axis(xs, pair) + 0.5
        y = get_lane_rows(top, pair) + evaluate_axis(ys, pair) + 0.5
        inset_px = minimum(minimum(x, shape[1] - x), minimum(y, shape[0] - y))
        weight = load(buffer, _WEIGHTS + layer, lane)
        remaining = 1 - maximum(weight, load(buffer, _WEIGHTS + other_layer, lane))
        slot_weight = maximum(minimum(remaining, inset_px * (1 / seam_px)), 0)
        store(buffer, _SLOT_WEIGHT, lane, slot_weight)
        store(buffer, _WEIGHTS + layer, lane, weight + slot_weight)
        max_weight = maximum(max_weight, slot_weight)
        max_remaining = maximum(max_remaining, remaining - slot_weight)
    return simd.mask_positive(max_weight) != 0, simd.mask_positive(max_remaining - 1e-3) != 0


@inlined
def _interpolate_weight(blend_weights: np.ndarray, shape: tuple, x: int, y: int) -> float:
    rows, columns = blend_weights.shape
    u, v = (x / shape[1] * columns - 0.5) / (columns - 1), (y / shape[0] * rows - 0.5) / (rows - 1)
    return min(max(interpolate_field(blend_weights, u, v), MIN_LAYER_WEIGHT), 1 - MIN_LAYER_WEIGHT)


@inlined
def _blend_layers(
    out: np.ndarray, top: int, left: int, max_value: int, weights: np.ndarray, buffer: np.ndarray
) -> int:
    """Blend the two layers into `out`. Return a bit mask of the holes: pixels that no frame covers."""
    bottom, right, holes = top + BLOCK_PX, left + BLOCK_PX, 0
    corners = (
        broadcast(_interpolate_weight(weights, out.shape, left, top)),
        broadcast(_interpolate_weight(weights, out.shape, right, top)),
        broadcast(_interpolate_weight(weights, out.shape, left, bottom)),
        broadcast(_interpolate_weight(weights, out.shape, right, bottom)),
    )
    for pair in range(ROW_PAIR_COUNT):
        lane, y = pair * LANES, top + 2 * pair
        u, v = (get_lane_columns(0) + 0.5) / BLOCK_PX, (get_lane_rows(0, pair) + 0.5) / BLOCK_PX
        mix = interpolate_bilinear(corners, u, v)[0]
        alpha, original = load(buffer, _ALPHA, lane), simd.load_halves(out, y, y + 1, left)
        weighted_sum = mix * load(buffer, _SUMS, lane) + (1 - mix) * load(buffer, _SUMS + 1, lane)
        weight = mix * load(buffer, _WEIGHTS, lane) + (1 - mix) * load(buffer, _WEIGHTS + 1, lane)
        delta = (weighted_sum - original * weight) / maximum(weight, 1e-20)
        simd.store_halves(out, y, y + 1, left, minimum(maximum(original + alpha * delta + 0.5, 0), max_value))
        holes |= simd.mask_positive(select_positive(maximum(weight, 1 - alpha), 0, 1)) << lane
    return holes


_GRID, _PAIR = types.float32[:, ::1], types.UniTuple(types.intp, 2)
_NEIGHBOURS = types.intp[:, ::1], types.float32[:, :, ::1], types.float32[::1]


@kernel(
    [(out, types.intp, MESH_TYPE, types.complex128, *_NEIGHBOURS, _GRID, _PAIR) for _, out in PLANE_TYPES]
)
def fill_margins(
    out: np.ndarray,
    max_value: int,
    mesh: np.ndarray,
    extent: complex,
    addresses: np.ndarray,
    offsets: np.ndarray,
    gains: np.ndarray,
    blend_weights: np.ndarray,
    blend_radii: tuple[int, int],
) -> tuple[int, np.ndarray]:
    """Fill the margin of `out`, a plane warped through `mesh`. The last five arguments are its `FillPlan`.

    Returns:
        The number of margin pixels, and the blocks with holes as rows of (top, left, bit mask of pixels).
        A plane too small for a block keeps its replicated edge.
    """
    height, width = shape = out.shape
    scales = width / extent.real, height / extent.imag
    seam_px = max(1.0, SEAM_PX * scales[1])
    safe_xs = seam_px - mesh.real.min() * scales[0], width - seam_px - mesh.real.max() * scales[0] - BLOCK_PX
    safe_ys = seam_px - mesh.imag.min() * scales[1], height - seam_px - mesh.imag.max() * scales[1] - BLOCK_PX
    buffer, patch = np.empty((_MAPS + 6, BLOCK_PX**2), np.float32), np.zeros(blocks.PATCH_SHAPE, np.float32)
    holes = np.empty(((height // BLOCK_PX + 1) * (width // BLOCK_PX + 1), 3), np.intp)
    hole_count = margin_px = 0
    for first_y in range(0, height, BLOCK_PX):
        top = max(min(first_y, height - BLOCK_PX), 0)
        for first_x in range(0, width, BLOCK_PX):
            left = max(min(first_x, width - BLOCK_PX), 0)
            if safe_ys[0] <= top <= safe_ys[1] and safe_xs[0] <= left <= safe_xs[1]:
                continue
            block = top, left, first_y, first_x
            has_margin, block_margin_px = _initialize_block(shape, block, mesh, scales, seam_px, buffer)
            margin_px += block_margin_px
            if not has_margin or height < BLOCK_PX or width < LANES:
                continue
            slot_mask = _find_overlapping_slots(shape, top, left, offsets, scales, buffer)
            while slot_mask:
                slot = simd.find_lowest_bit(slot_mask)
                slot_mask, layer = slot_mask & (slot_mask - 1), slot & 1
                xs = buffer[_MAPS, slot], buffer[_MAPS + 1, slot], buffer[_MAPS + 2, slot]
                ys = buffer[_MAPS + 3, slot], buffer[_MAPS + 4, slot], buffer[_MAPS + 5, slot]
                layers = layer, layer if slot // 2 < blend_radii[layer] else 1 - layer
                has_weight, is_incomplete = _allocate_weight(shape, block, xs, ys, seam_px, layers, buffer)
                if not is_incomplete:
                    slot_mask &= ~get_direction_mask(layer)
                if has_weight:
                    plane = simd.view_address(addresses[slot, 0], addresses[slot, 1], out)
                    blocks.sample_block(plane, top, left, xs, ys, patch, buffer, _SAMPLES)
                    for lane in range(0, BLOCK_PX**2, LANES):
                        term = load(buffer, _SLOT_WEIGHT, lane) * gains[slot] * load(buffer, _SAMPLES, lane)
                        store(buffer, _SUMS + layer, lane, load(buffer, _SUMS + layer, lane) + term)
            holes[hole_count] = top, left, _blend_layers(out, top, left, max_value, blend_weights, buffer)
            hole_count += holes[hole_count, 2] != 0
    return margin_px, holes[:hole_count]


_VERTICAL_HOLE, _HORIZONTAL_HOLE = 1, 2


@inlined
def _inpaint_rows(
    out: np.ndarray, labels: np.ndarray, tops: np.ndarray, lefts: np.ndarray, max_label: int
) -> None:
    """Fill holes with labels up to `max_label`, row by row. Blocks are sorted from the centre outwards."""
    (height, width), start = out.shape, 0
    while start < len(tops):
        top, stop = tops[start], start
        while stop < len(tops) and tops[stop] == top:
            stop += 1
        inward = 1 if 2 * top + BLOCK_PX < height else -1
        for line in range(BLOCK_PX):
            y = top + (BLOCK_PX - 1 - line if inward > 0 else line)
            inner_y = min(max(y + inward, 0), height - 1)
            for left in lefts[start:stop]:
                for x in range(left, left + BLOCK_PX):
                    is_selected = 0 < labels[y, x] <= max_label
                    if is_selected and (max_label == _HORIZONTAL_HOLE or not labels[inner_y, x]):
                        tap_sum = out[inner_y, x] + 1
                        for tap_x in (max(x - 2, 0), min(x + 2, width - 1)):
                            tap_sum += out[inner_y, x if labels[inner_y, tap_x] else tap_x]
                        out[y, x], labels[y, x] = tap_sum // 3, 0
        start = stop


@kernel([(out, MESH_TYPE, types.complex128, types.intp[:, ::1]) for _, out in PLANE_TYPES])
def inpaint_holes(out: np.ndarray, mesh: np.ndarray, extent: complex, holes: np.ndarray) -> int:
    """Fill each pixel of `holes` with the mean of three further in, a growing blur. Return their count."""
    (height, width), labels, hole_count = out.shape, np.zeros(out.shape, np.uint8), 0
    for top, left, bits in holes:
        u, v = (left + BLOCK_PX / 2) / width, (top + BLOCK_PX / 2) / height
        offset = interpolate_field(mesh, u, v)
        beyond_x = abs((u - 0.5) * extent.real + offset.real) - extent.real / 2
        beyond_y = abs((v - 0.5) * extent.imag + offset.imag) - extent.imag / 2
        label = _HORIZONTAL_HOLE if beyond_x > beyond_y else _VERTICAL_HOLE
        for pixel in range(BLOCK_PX**2):
            if bits >> pixel & 1:
                y, x = top + pixel // BLOCK_PX, left + pixel % BLOCK_PX
                labels[y, x], hole_count = label, hole_count + 1
    order = np.argsort(np.abs(4 * holes[:, 0] + 2 * (BLOCK_PX - height) + 1))
    _inpaint_rows(out, labels, holes[order, 0], holes[order, 1], _VERTICAL_HOLE)
    order = np.argsort(np.abs(4 * holes[:, 1] + 2 * (BLOCK_PX - width) + 1))
    _inpaint_rows(out.T, labels.T, holes[order, 1], holes[order, 0], _HORIZONTAL_HOLE)
    return hole_count
