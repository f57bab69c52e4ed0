"""The margin fill and inpainting of `vstab.render.margins`, for all margin pixels of a batch at once."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from vstab.frame import Frame
from vstab.render.batched.frame_cache import DeviceFrameCache
from vstab.render.batched.sampler import compute_pixel_centres, interpolate_fields, sample_points
from vstab.render.margins import MIN_LAYER_WEIGHT, SEAM_PX
from vstab.render.neighbours import EMPTY_SLOT_PX, NEIGHBOUR_SLOTS
from vstab.render.renderer import FillPlan


class NeighbourBatch(NamedTuple):
    offsets: Tensor
    """(frames, 2 * slots, rows, columns): every slot's x, then every slot's y."""
    cache_slots: Tensor
    """(slots, frames): each neighbour's index in the `DeviceFrameCache`."""
    gains: Tensor
    """(slots, frames, planes)."""
    is_blended: Tensor
    """(slots, frames): 1 for a neighbour within the blend radius, 0 for one that only fills gaps."""
    blend_weights: Tensor
    """(frames, 1, rows, columns)."""


def upload_neighbours(
    plans: Sequence[FillPlan], template: Frame, extent: complex, cache: DeviceFrameCache
) -> NeighbourBatch:
    """Return `plans` as tensors. `cache` must hold the neighbours, and the blend weights be of one shape."""
    batch = [plan.neighbours for plan in plans]
    is_used = np.any([item.offsets[0, 0, :NEIGHBOUR_SLOTS] != EMPTY_SLOT_PX for item in batch], 0)
    slots = np.arange(np.flatnonzero(is_used).max(initial=0) // 2 * 2 + 2)
    offsets = np.array([item.offsets for item in batch])[..., np.r_[slots, NEIGHBOUR_SLOTS + slots]]
    offsets *= np.repeat([2 / extent.real, 2 / extent.imag], len(slots)).astype(np.float32)
    gains = np.ones((len(slots), len(batch), len(template.planes)), np.float32)
    exposure_planes = slice(None if template.is_rgb else 1)
    gains[..., exposure_planes] = np.array([item.gains[slots] for item in batch]).T[..., None]
    arrays: list[np.ndarray] = [
        np.ascontiguousarray(offsets.transpose(0, 3, 1, 2)),
        np.array([[cache.slots[item.frames[slot].active_area] for item in batch] for slot in slots]),
        gains,
        np.array([[slot // 2 < plan.blend_radii[slot % 2] for plan in plans] for slot in slots], np.float32),
        np.array([plan.blend_weights for plan in plans], np.float32)[:, None],
    ]
    return NeighbourBatch(*map(cache.upload_array, arrays))


# The CPU inpaints outwards line by line, averaging three pixels 2 px apart. That would take several kernels
# per line here, so the accumulated blur is applied in one step. The results are similar but not equal.

_VARIANCE_PER_LINE_PX2 = 8 / 3
_TAP_COUNT = 9
_MAX_CHUNK_WEIGHTS = 2**25
"""The limit on pixels times slots in one chunk, which bounds memory when margins are wide."""


def inpaint_holes(out: Tensor, indices: Tensor, ys: Tensor, xs: Tensor, is_horizontal: Tensor) -> None:
    """Fill pixels (`indices`, `ys`, `xs`) of `out` (frames, planes, height, width) along rows or columns."""
    _inpaint_rows(out.transpose(2, 3), indices, xs, ys, ~is_horizontal)
    _inpaint_rows(out, indices, ys, xs, is_horizontal)


def _inpaint_rows(out: Tensor, indices: Tensor, ys: Tensor, xs: Tensor, is_selected: Tensor) -> None:
    frame_count, _, height, width = out.shape
    is_right = xs >= width // 2
    depths_px = torch.where(is_right, width - 1 - xs, xs)
    first_rows = (2 * indices + is_right) * height
    hole_depths_px = xs.new_zeros(2 * frame_count * height)
    hole_depths_px.scatter_reduce_(0, first_rows + ys, (depths_px + 1) * is_selected, "amax")

    sigma_px = ((hole_depths_px[first_rows + ys] - depths_px).clamp(min=0) * _VARIANCE_PER_LINE_PX2).sqrt()
    quantiles = torch.special.ndtri((torch.arange(_TAP_COUNT, device=out.device) + 0.5) / _TAP_COUNT)
    rows = (ys + (quantiles[:, None] * sigma_px).round().long()).clamp(0, height - 1)
    tap_depths_px = torch.maximum(hole_depths_px[first_rows + rows], depths_px + 1).clamp(max=width - 1)
    columns = torch.where(is_right, width - 1 - tap_depths_px, tap_depths_px)
    blurred = out[indices, :, rows, columns].mean(0)
    out[indices, :, ys, xs] = torch.where(is_selected[:, None], blurred, out[indices, :, ys, xs])


def fill_margins(
    out: Tensor, points: Tensor, images: Tensor, batch: NeighbourBatch, extent: complex
) -> Tensor:
    """Fill the margins of warped planes `out` (frames, planes, height, width), sampled at `points`.

    Return (2, frames) pixel counts: of the margin, and of the holes that no frame covers.
    """
    frame_count, _, height, width = out.shape
    seam_px = max(1.0, SEAM_PX * height / extent.imag)
    x_limit, y_limit = 1 - 2 * seam_px / width, 1 - 2 * seam_px / height
    is_near_edge = (points[..., 0].abs() > x_limit) | (points[..., 1].abs() > y_limit)
    indices, ys, xs = is_near_edge.nonzero(as_tuple=True)
    centres = compute_pixel_centres(height, width, out.device)[ys, xs]
    inset_px = _compute_inset_px(points[indices, ys, xs], height, width)
    # The seam is never wider than the margin, so a frame that has not moved keeps all its own pixels.
    ramp_px = (_compute_inset_px(centres, height, width) - inset_px).clamp(1e-3, seam_px)
    alpha = (1 - inset_px / ramp_px).amax(0).clamp(0, 1)

    chunk_size = _MAX_CHUNK_WEIGHTS // len(batch.cache_slots)
    chunks = zip(indices.split(chunk_size), centres.split(chunk_size), alpha.split(chunk_size), strict=True)
    parts = [_sample_neighbours(images, batch, *pixels, seam_px) for pixels in chunks]
    weighted_sum, weight = (torch.cat(part) for part in zip(*parts, strict=True))
    original = out[indices, :, ys, xs]
    delta = (weighted_sum - original * weight[:, None]) / weight.clamp(min=1e-20)[:, None]
    out[indices, :, ys, xs] = original + alpha[:, None] * delta

    is_margin = alpha == 1
    is_hole = is_margin & (weight == 0)
    holes = is_hole.nonzero()[:, 0]
    if len(holes):
        inpaint_holes(out, indices[holes], ys[holes], xs[holes], inset_px[0, holes] < inset_px[1, holes])
    counts = torch.zeros((2, frame_count), dtype=torch.int32, device=out.device)
    return counts.index_add_(1, indices, torch.stack([is_margin, is_hole]).int())


def _compute_inset_px(points: Tensor, height_px: int, width_px: int) -> Tensor:
    """Return the (2, N) distances of `points` inside the nearer edge, along x and along y."""
    x, y = (1 - points.abs()).unbind(-1)
    return torch.stack([x * (width_px / 2), y * (height_px / 2)])


def _sample_neighbours(
    images: Tensor, batch: NeighbourBatch, indices: Tensor, centres: Tensor, alpha: Tensor, seam_px: float
) -> tuple[Tensor, Tensor]:
    """Return the weighted sum (N, planes) of the neighbours' samples at each pixel, and its weight."""
    _, plane_count, height, width = images.shape
    x, y = interpolate_fields(batch.offsets, indices, centres).unflatten(0, (2, -1)).add_(centres.T[:, None])
    x_scale, y_scale = width / (2 * seam_px), height / (2 * seam_px)
    weights = torch.minimum((1 - x.abs()).mul_(x_scale), (1 - y.abs()).mul_(y_scale)).clamp_(min=0)
    _clamp_weights(weights, batch.is_blended[:, indices], alpha)
    earlier_weight = _interpolate_weights(batch.blend_weights, indices, centres)
    weights[0::2] *= earlier_weight
    weights[1::2] *= 1 - earlier_weight

    # Only two or three of a pixel's forty neighbours have any weight, and only those are sampled.
    slots, pixels = weights.nonzero(as_tuple=True)
    owners = slots, indices[pixels]
    x_px, y_px = (x[slots, pixels] + 1) * (width / 2), (y[slots, pixels] + 1) * (height / 2)
    samples = sample_points(images, batch.cache_slots[owners], x_px, y_px) * batch.gains[owners]
    # `index_add_` is not used, because its order on a GPU, and so its rounding, is nondeterministic.
    weighted_sum = weights.new_zeros((*weights.shape, plane_count))
    weighted_sum[slots, pixels] = samples * weights[slots, pixels, None]
    return weighted_sum.sum(0), weights.sum(0)


def _clamp_weights(weights: Tensor, is_blended: Tensor, alpha: Tensor) -> None:
    """Clamp `weights` in place, nearest neighbour first, so that each layer sums to at most 1 per pixel.

    Slots where `is_blended` is 0 fill only what both layers leave uncovered.
    """
    remainders = (alpha > 0).float().repeat(2, 1).unbind()
    for slot, (weight, slack) in enumerate(zip(weights, is_blended, strict=True)):
        remaining, other_remaining = remainders[slot % 2], remainders[1 - slot % 2]
        remaining.sub_(weight.clamp_(max=torch.minimum(remaining, other_remaining + slack)))


def _interpolate_weights(weights: Tensor, frame_indices: Tensor, centres: Tensor) -> Tensor:
    # Weights are at cell centres, so the outermost ones lie half a cell inside the edges.
    rows, columns = weights.shape[2:]
    points = torch.stack([centres[:, 0] * (columns / (columns - 1)), centres[:, 1] * (rows / (rows - 1))], -1)
    return interpolate_fields(weights, frame_indices, points)[0].clamp(MIN_LAYER_WEIGHT, 1 - MIN_LAYER_WEIGHT)
