"""The stabilization pipeline: estimate motion, plan the path with a look-ahead, and render."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from copy import deepcopy
from itertools import pairwise
from statistics import median
from typing import NamedTuple

import numpy as np

from vstab.config import StabilizerConfig
from vstab.devices import CPU, resolve_torch_device
from vstab.estimates import ClipStatistics
from vstab.frame import Frame, downscale_luma
from vstab.geometry import get_extent
from vstab.motion.analysis import AnalysisFrame, FlowResult, MotionFrame, analyze_frames
from vstab.motion.estimator import MotionEstimator
from vstab.motion.letterbox import Letterbox
from vstab.networks.inference import InferenceBackend, get_inference_backend
from vstab.path.planner import Planner
from vstab.render.neighbours import NEIGHBOUR_RADIUS, PAPER_NEIGHBOUR_RADIUS, add_reference_frame
from vstab.render.renderer import FillPlan, Renderer, plan_fills, render_frames_on_cpu
from vstab.report import FrameReport
from vstab.warp import Warp

MIN_FRAME_RATE, MAX_FRAME_RATE = 10, 240
"""Slower clips, such as time-lapses, and faster ones are smoothed as if they had these rates."""
LOOKAHEAD_BYTES_PER_PX_S = 70
"""Bounds memory by shortening the look-ahead at high frame rates or bit depths: 46 fps for 8-bit 4:2:0."""
LARGE_FRAME_BYTES = 4_000_000
"""Fewer frames are buffered above this, which keeps a 10-bit 1080p worker with x265 within 1 GB."""
_LARGE_LOOKAHEAD_BYTES_PER_PX_S, _LARGE_PAST_FRAMES = 60, 7
_PLANS_PER_LOOKAHEAD = 6
_MAX_BATCH_FRAMES = 8


class StabilizedFrame(NamedTuple):
    frame: Frame
    report: FrameReport


def stabilize_frames(
    frames: Iterable[Frame],
    config: StabilizerConfig | None = None,
    *,
    device: str = CPU,
    estimates: ClipStatistics | None = None,
    on_warp: Callable[[Warp], object] | None = None,
) -> Iterator[StabilizedFrame]:
    """Yield one stabilized frame per input frame, in order, at most `config.lookahead_s` behind the input.

    Args:
        frames: Any number, in bounded memory. They are buffered without copying: do not reuse their planes.
        config: The defaults if None.
        device: "cpu", or "cuda" or "cuda:N" for the networks, the warp and the fill. Flow stays on the CPU.
        estimates: Accumulates the statistics of the whole clip.
        on_warp: Called with each frame's warp, just before the frame is yielded.

    Raises:
        DeviceError: `device` is unavailable.
    """
    config, estimates = config or StabilizerConfig(), estimates or ClipStatistics()
    resolve_torch_device(device)  # A missing device is reported before any frame is read.
    shot, backend = None, get_inference_backend(config, device)
    for source, flow_result in analyze_frames(frames):
        if shot is None or flow_result.is_shot_start:
            if shot:
                yield from shot.flush_frames()
            renderer = _create_renderer(source.active_area, device)
            shot = _Shot(config, get_extent(source.luma), backend, renderer, estimates, on_warp)
        yield from shot.add_frame(source, flow_result)
    if shot:
        yield from shot.flush_frames()


def _create_renderer(frame: Frame, device: str) -> Renderer:
    if device == CPU:
        return render_frames_on_cpu
    from vstab.render.batched.renderer import TorchRenderer

    return TorchRenderer(frame, resolve_torch_device(device))


class _FrameBuffer:
    """The frames of a shot that await rendering, and the rendered ones that can still fill margins."""

    def __init__(self, estimator: MotionEstimator, max_past_count: int) -> None:
        self._estimator, self.max_past_count = estimator, max_past_count
        self._batch: list[tuple[AnalysisFrame, FlowResult]] = []
        """Frames without motion yet. Deferring them until the next plan batches inference at no latency."""
        self.frames: list[MotionFrame] = []
        self.past_count = 0
        """Number of rendered frames at the start of `frames`."""

    @property
    def pending_count(self) -> int:
        return len(self.frames) - self.past_count + len(self._batch)

    def add_frame(self, source: AnalysisFrame, result: FlowResult) -> None:
        self._batch.append((source, result))
        if len(self._batch) == _MAX_BATCH_FRAMES:
            self.flush_batch()

    def flush_batch(self) -> None:
        self.frames += self._estimator.estimate_motion(self._batch)
        self._batch = []

    def evict_past_frames(self) -> None:
        del self.frames[: max(self.past_count - self.max_past_count, 0)]
        self.past_count = min(self.past_count, self.max_past_count)


class _Shot:
    """Stabilizes the frames between two cuts. Smoothing and margin filling use no other frames."""

    def __init__(
        self,
        config: StabilizerConfig,
        extent: complex,
        backend: InferenceBackend | None,
        renderer: Renderer,
        estimates: ClipStatistics,
        on_warp: Callable[[Warp], object] | None,
    ) -> None:
        self._config, self._renderer, self._estimates, self._on_warp = config, renderer, estimates, on_warp
        self._planner = Planner(config, extent)
        self._margin_backend = backend if "margin" in config.networks else None
        self._radius = PAPER_NEIGHBOUR_RADIUS if config.method == "paper" else NEIGHBOUR_RADIUS
        self._buffer = _FrameBuffer(MotionEstimator(config, backend), self._radius)
        self._rendered_count = 0
        self._times_s: deque[float] = deque(maxlen=32)
        self._reference: AnalysisFrame | None = None
        """In tripod mode, the first output frame. It fills the margins that no neighbour covers."""

    def add_frame(self, source: AnalysisFrame, flow_result: FlowResult) -> Iterator[StabilizedFrame]:
        self._times_s.append(source.frame.time_s)
        self._buffer.add_frame(source, flow_result)
        planes = source.frame.planes
        frame_bytes, byte_limit = sum(plane.nbytes for plane in planes), LOOKAHEAD_BYTES_PER_PX_S
        if frame_bytes > LARGE_FRAME_BYTES:
            byte_limit = _LARGE_LOOKAHEAD_BYTES_PER_PX_S
            self._buffer.max_past_count = min(self._buffer.max_past_count, _LARGE_PAST_FRAMES)
        max_frame_rate = byte_limit * planes[0].size / frame_bytes
        lookahead = round(self._config.lookahead_s * min(self._estimate_frame_rate(), max_frame_rate))
        while self._buffer.pending_count > lookahead:
            yield from self._emit_frames(max(1, lookahead // _PLANS_PER_LOOKAHEAD), is_final=False)

    def flush_frames(self) -> Iterator[StabilizedFrame]:
        if self._buffer.pending_count:
            yield from self._emit_frames(self._buffer.pending_count, is_final=True)

    def _estimate_frame_rate(self) -> float:
        # Use the median interval: phone timestamps jitter more than the actual capture times.
        interval_s = median([after - before for before, after in pairwise(self._times_s)] or [1 / 30])
        return 1 / min(max(interval_s, 1 / MAX_FRAME_RATE), 1 / MIN_FRAME_RATE)

    def _emit_frames(self, frame_count: int, *, is_final: bool) -> Iterator[StabilizedFrame]:
        self._buffer.flush_batch()
        motions = [frame.motion for frame in self._buffer.frames[self._buffer.past_count :]]
        meshes = self._planner.plan_meshes(
            motions, frame_count, self._estimate_frame_rate(), is_final=is_final
        )
        for start in range(0, frame_count, _MAX_BATCH_FRAMES):
            yield from self._render_batch(meshes[start : start + _MAX_BATCH_FRAMES])
            self._buffer.evict_past_frames()

    def _render_batch(self, meshes: list[np.ndarray]) -> Iterator[StabilizedFrame]:
        frames, start = self._buffer.frames, self._buffer.past_count
        fills = plan_fills(frames, start, meshes, self._radius, self._margin_backend)
        if not self._reference and self._rendered_count < self._planner.aligned_frame_count:
            # The other frames use this frame's output as their reference.
            yield from self._render_frames(meshes[:1], fills[:1])
            meshes, fills = meshes[1:], fills[1:]
        if meshes:
            yield from self._render_frames(meshes, fills)

    def _render_frames(self, meshes: list[np.ndarray], fills: list[FillPlan]) -> Iterator[StabilizedFrame]:
        sources = self._buffer.frames[self._buffer.past_count :][: len(meshes)]
        aligned_indices = range(min(len(meshes), self._planner.aligned_frame_count - self._rendered_count))
        if self._reference:
            for index in aligned_indices:
                add_reference_frame(fills[index].neighbours, self._reference, sources[index], meshes[index])
        results = self._renderer(sources, meshes, fills)
        for source, mesh, rendered in zip(sources, meshes, results, strict=True):
            if not self._reference and aligned_indices:
                reference = deepcopy(source.letterbox.crop_frame(rendered.frame))
                self._reference = AnalysisFrame(reference, Letterbox(), reference, downscale_luma(reference))
            self._rendered_count += 1
            self._buffer.past_count += 1
            if self._on_warp:
                self._on_warp(Warp.from_mesh(source, mesh))
            yield StabilizedFrame(rendered.frame, self._estimates.add_frame(source, mesh, rendered))
