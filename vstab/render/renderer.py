"""Fill plans: which neighbours fill each frame's margins, and with what blend weights."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from vstab.frame import Frame
from vstab.motion.analysis import MotionFrame
from vstab.motion.letterbox import Letterbox
from vstab.networks.inference import InferenceBackend
from vstab.render.margin_features import MarginFeatures
from vstab.render.margins import fill_margins, inpaint_holes
from vstab.render.neighbours import NEIGHBOUR_SLOTS, Neighbours, align_neighbours
from vstab.render.sampler import warp_plane


class FillPlan(NamedTuple):
    neighbours: Neighbours
    blend_weights: np.ndarray = np.full((2, 2), 0.5, np.float32)
    """On a grid of cells, the weight of the earlier frames where a later frame covers the pixel too."""
    blend_radii: tuple[int, int] = (0, 0)
    """The (earlier, later) distances beyond which a frame only fills gaps. 0 copies the nearest frame."""


def plan_fills(
    frames: Sequence[MotionFrame],
    first_index: int,
    meshes: Sequence[np.ndarray],
    radius: int,
    backend: InferenceBackend | None,
) -> list[FillPlan]:
    """Return the fill plans of consecutive output frames.

    Args:
        frames: Consecutive frames of one shot, including those that only serve as neighbours.
        first_index: The index in `frames` of the first output frame's source.
        meshes: One mesh per output frame.
        radius: The maximum frame distance of a neighbour.
        backend: Runs Margin-Net. If None, each margin pixel is copied from the nearest frame.
    """
    aligned = list(align_neighbours(frames, first_index, meshes, radius))
    if not backend:
        return [FillPlan(neighbours) for neighbours in aligned]
    batch = list(map(MarginFeatures, (frame.luma for frame in frames[first_index:]), meshes, aligned))
    return [
        FillPlan(neighbours, features.scatter_to_grid(weights), features.blend_radii)
        for neighbours, features, weights in zip(aligned, batch, backend.predict_margin(batch), strict=True)
    ]


# The CPU renderer: warps each plane of a frame, then fills its margins.

_UNIT_GAINS = np.ones(NEIGHBOUR_SLOTS, np.float32)


class RenderResult(NamedTuple):
    """An output frame, with the `FrameReport` columns for the fractions of margin and inpainted pixels."""

    frame: Frame
    filled_share: float
    invented_share: float


Renderer = Callable[[Sequence[MotionFrame], Sequence[np.ndarray], Sequence[FillPlan]], Iterator[RenderResult]]
"""Renders consecutive frames of one shot from their sources, meshes and fill plans."""


def allocate_output_frame(source: MotionFrame) -> Frame:
    """Return a new frame with the letterbox of `source`. The pixels inside it are unspecified."""
    allocate = np.empty_like if source.letterbox == Letterbox() else np.copy
    return replace(source.frame, planes=tuple(allocate(plane, order="C") for plane in source.frame.planes))


def render_frames_on_cpu(
    sources: Sequence[MotionFrame], meshes: Sequence[np.ndarray], plans: Sequence[FillPlan]
) -> Iterator[RenderResult]:
    """Render one frame per source on the CPU, each only when it is requested. This is a `Renderer`."""
    return map(render_frame, sources, meshes, plans)


def render_frame(source: MotionFrame, mesh: np.ndarray, plan: FillPlan) -> RenderResult:
    """Warp `source` through `mesh` and fill its margins by `plan`. Pixels are counted in luma."""
    frame = allocate_output_frame(source)
    extent, max_value = source.motion.extent, 2**frame.bit_depth - 1
    neighbours, counts_px = plan.neighbours, []
    planes = zip(
        source.active_area.planes,
        source.letterbox.crop_frame(frame).planes,
        neighbours.addresses,
        strict=False,
    )
    for index, (plane, out, addresses) in enumerate(planes):
        warp_plane(plane, mesh, extent, max_value, out)
        gains = neighbours.gains if index == 0 or frame.is_rgb else _UNIT_GAINS
        plan_arguments = addresses, neighbours.offsets, gains, plan.blend_weights, plan.blend_radii
        margin_px, holes = fill_margins(out, max_value, mesh, extent, *plan_arguments)
        counts_px.append((margin_px, inpaint_holes(out, mesh, extent, holes) if len(holes) else 0))
    return RenderResult(frame, *(count_px / frame.planes[0].size for count_px in counts_px[0]))
