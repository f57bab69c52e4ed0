"""The torch sampler. `grid_sample` uses the same cubic and edge replication as the CPU sampler."""

from functools import lru_cache

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import grid_sample

from vstab.render.batched.frame_cache import convert_to_float


def normalize_meshes(meshes: np.ndarray, extent: complex) -> np.ndarray:
    """Convert complex `meshes` (..., rows, columns) to normalized offsets (..., 2, rows, columns)."""
    parts = meshes.real * (2 / extent.real), meshes.imag * (2 / extent.imag)
    return np.stack(parts, -3, dtype=np.float32)


@lru_cache(maxsize=4)
def compute_pixel_centres(height_px: int, width_px: int, device: torch.device) -> Tensor:
    """Return the (height, width, 2) normalized coordinates of the pixel centres."""
    xs, ys = ((2 * torch.arange(size, device=device) + 1) / size - 1 for size in (width_px, height_px))
    return torch.stack(torch.meshgrid(xs, ys, indexing="xy"), -1)


def compute_source_points(offsets: Tensor, height_px: int, width_px: int) -> Tensor:
    """Return each pixel's source point, (frames, height, width, 2), from (frames, 2, rows, columns)."""
    centres = compute_pixel_centres(height_px, width_px, offsets.device).expand(len(offsets), -1, -1, -1)
    return centres + _sample_bilinear(offsets, centres).permute(0, 2, 3, 1)


def interpolate_fields(fields: Tensor, frame_indices: Tensor, points: Tensor) -> Tensor:
    """Return (channels, N) values of `fields` (frames, channels, rows, columns) at N points and frames."""
    frame_count, channel_count, row_count, _ = fields.shape
    # The fields are stacked vertically, so that frames can have different numbers of points.
    stacked = fields.transpose(0, 1).reshape(1, channel_count, frame_count * row_count, -1)
    row = frame_indices * row_count + (points[:, 1].clamp(-1, 1) + 1) * ((row_count - 1) / 2)
    grid = torch.stack([points[:, 0], row * (2 / (frame_count * row_count - 1)) - 1], -1)
    return _sample_bilinear(stacked, grid[None, None])[0, :, 0]


def warp_planes(planes: Tensor, points: Tensor) -> Tensor:
    """Sample cached `planes` (frames, planes, height, width) at (frames, rows, columns, 2), unrounded."""
    return grid_sample(convert_to_float(planes), points, "bicubic", "border", align_corners=False)


def sample_points(images: Tensor, slots: Tensor, x_px: Tensor, y_px: Tensor) -> Tensor:
    """Return (N, planes) values of cached `images` at N slots and points, from the top left corner."""
    height, width = images.shape[2:]
    points = torch.stack([x_px, y_px], -1) - 0.5
    base = points.floor()
    taps = base.long()[..., None] + torch.arange(-1, 3, device=points.device)
    rows, columns = taps[:, 1, :, None].clamp(0, height - 1), taps[:, 0, None].clamp(0, width - 1)
    # Only the 4 x 4 samples around each point are converted to float.
    patches = images[slots[:, None, None], :, rows, columns].permute(0, 3, 1, 2)
    return warp_planes(patches, (points - base)[:, None, None] / 2 - 0.25)[..., 0, 0]


def _sample_bilinear(fields: Tensor, points: Tensor) -> Tensor:
    return grid_sample(fields, points, "bilinear", "border", align_corners=True)
