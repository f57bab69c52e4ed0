"""Renders a batch of output frames on a torch device."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from vstab.frame import Frame
from vstab.motion.analysis import MotionFrame
from vstab.render.batched.frame_cache import DeviceFrameCache
from vstab.render.batched.margins import fill_margins, upload_neighbours
from vstab.render.batched.sampler import compute_source_points, normalize_meshes, warp_planes
from vstab.render.renderer import FillPlan, RenderResult, allocate_output_frame

_IDENTITY_TOLERANCE_PX = 1e-6


class TorchRenderer:
    """A `Renderer` for one shot's frames, in order. Each is uploaded once, and cached while it is used."""

    def __init__(self, template: Frame, device: str) -> None:
        """Render on torch's `device`. `template` is a frame of the shot, without its letterbox."""
        self._cache = DeviceFrameCache(template, device)

    def __call__(
        self, sources: Sequence[MotionFrame], meshes: Sequence[np.ndarray], plans: Sequence[FillPlan]
    ) -> Iterator[RenderResult]:
        groups, counts_px = self._render_batch(sources, meshes, plans)
        for index, (source, mesh) in enumerate(zip(sources, meshes, strict=True)):
            planes = [plane for group in groups for plane in group[index]]
            # float32 does not hit pixel centres precisely enough for 16 bits.
            if abs(mesh).max() < _IDENTITY_TOLERANCE_PX:
                planes = list(source.active_area.planes)
            # Copied, so that a caller who keeps a frame does not keep a batch of pinned memory.
            frame = allocate_output_frame(source)
            for out, plane in zip(source.letterbox.crop_frame(frame).planes, planes, strict=True):
                out[...] = plane
            yield RenderResult(frame, *(counts_px[:, index] / frame.planes[0].size).tolist())

    @torch.inference_mode()
    def _render_batch(
        self, sources: Sequence[MotionFrame], meshes: Sequence[np.ndarray], plans: Sequence[FillPlan]
    ) -> tuple[list[np.ndarray], np.ndarray]:
        cache, template, extent = self._cache, sources[0].active_area, sources[0].motion.extent
        neighbours = [frame.active_area for plan in plans for frame in plan.neighbours.frames]
        cache.retain_frames([*(source.active_area for source in sources), *neighbours])
        batch = upload_neighbours(plans, template, extent, cache)
        slots = cache.upload_array(np.array([cache.slots[source.active_area] for source in sources]))
        offsets = cache.upload_array(normalize_meshes(np.array(meshes), extent))

        groups, counts_px = [], []
        for images, planes in zip(cache.groups, cache.plane_groups, strict=True):
            points = compute_source_points(offsets, *images.shape[2:])
            out = warp_planes(images[slots], points).clamp_(0, 2**template.bit_depth - 1)
            group_batch = batch._replace(gains=batch.gains[..., planes[0] : planes[-1] + 1])
            counts_px.append(fill_margins(out, points, images, group_batch, extent))
            groups.append(_quantize_planes(out, template.bit_depth).to("cpu", non_blocking=True))
        luma_counts_px = counts_px[0].cpu()  # This also waits for the planes, which were queued before it.
        return [group.numpy() for group in groups], luma_counts_px.numpy()


def _quantize_planes(planes: Tensor, bit_depth: int) -> Tensor:
    return planes.add_(0.5).clamp_(0, 2**bit_depth - 1).to(torch.uint8 if bit_depth == 8 else torch.uint16)
