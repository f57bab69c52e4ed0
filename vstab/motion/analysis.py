"""The first pipeline stage: flow into each frame, an initial robust fit, and shot boundaries."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Self

import numpy as np

from vstab.frame import Frame, downscale_luma
from vstab.geometry import Similarity, get_mesh_vertices, sample_field
from vstab.motion.cuts import CutDetector, find_tracked_cells
from vstab.motion.flow import Flow, Pyramid, build_pyramid, measure_flow
from vstab.motion.letterbox import Letterbox
from vstab.motion.robust import (
    FINE_TOLERANCE,
    compute_background_weights,
    compute_cell_quality,
    compute_inlier_weights,
    fit_robust_similarity,
)
from vstab.report import MotionModel

_DECAY = 0.8
"""Fraction of a cell's inlier history that is retained in each frame."""
_MIN_SMOOTH_FLOW_FRACTION = 0.04
"""With a smaller fraction of tracked cells, the smooth flow is underdetermined."""


@dataclass(frozen=True, kw_only=True, eq=False)
class InterframeMotion:
    """Maps a point of the previous frame to `rigid(point) + residual(point)` in this frame."""

    model: MotionModel
    extent: complex
    rigid: Similarity
    residual: np.ndarray
    """A field, as defined in `vstab.geometry`."""
    content_residual: np.ndarray
    """An alternative to `residual` that includes the motion of the foreground."""
    gain: float = 1.0
    """Brightness of the tracked cells in this frame, relative to the previous frame."""
    keyframe_rigid: Similarity | None = None
    """In tripod mode, `rigid` measured against a keyframe: noisier, but its errors do not accumulate."""

    @classmethod
    def from_identity(cls, model: MotionModel, extent: complex) -> Self:
        zeros = 0 * get_mesh_vertices(extent)
        return cls(model=model, extent=extent, rigid=Similarity(), residual=zeros, content_residual=zeros)

    @property
    def is_known(self) -> bool:
        return self.model in ("smooth_flow", "rigid", "still")

    def map_points(self, points: np.ndarray) -> np.ndarray:
        """Map a 2-D array of `points` from the previous frame to this frame."""
        return self.rigid(points) + sample_field(self.residual, points, self.extent)


@dataclass(frozen=True, kw_only=True, eq=False)
class InitialFit:
    """Flow, and the similarity fitted to it by robust least squares."""

    flow: Flow
    quality: np.ndarray
    history: np.ndarray
    """Moving average of each cell's inlier weight over the previous frames, from 0 to 1."""
    weights: np.ndarray
    similarity: Similarity

    @cached_property
    def errors(self) -> np.ndarray:
        """Each cell's error from `similarity`."""
        return self.flow.compute_errors(self.similarity)

    @classmethod
    def from_flow(cls, flow: Flow, history: np.ndarray | None = None) -> Self:
        """Fit a similarity to `flow`. `history` is 0.5 for every cell by default."""
        quality = compute_cell_quality(flow)
        history = np.full(quality.shape, 0.5) if history is None else history
        weights = compute_background_weights(flow, quality, history)
        rough = fit_robust_similarity(flow, weights)
        return cls(flow=flow, quality=quality, history=history, weights=weights, similarity=rough)

    def compute_next_history(self, decay: float = _DECAY) -> np.ndarray:
        """Return `history` updated with this frame's inlier weights, retaining the fraction `decay`."""
        inlier_weights = compute_inlier_weights(self.errors, self.weights, FINE_TOLERANCE)
        return self.update_average(self.history, inlier_weights, decay)

    def update_average(self, average: np.ndarray, values: np.ndarray, decay: float = _DECAY) -> np.ndarray:
        """Return the exponential moving `average` updated with `values`, at the matched cells only."""
        return average + (1 - decay) * (values - average) * (self.quality > 0)


@dataclass(frozen=True, eq=False)
class FlowResult:
    model: MotionModel
    """The most detailed model that the image supports."""
    initial_fit: InitialFit | None = None
    """None if the motion cannot be estimated."""
    gain: float = 1.0

    @property
    def is_shot_start(self) -> bool:
        return self.model in ("start", "cut")


class FlowAnalyzer:
    """Analyzes the `downscale_luma` images of consecutive frames, which must have equal size."""

    def __init__(self) -> None:
        self._pyramid: Pyramid = []
        self._cut_detector = CutDetector()
        self._history: np.ndarray | None = None
        self._predicted_shift = 0j

    def analyze_luma(self, luma: np.ndarray) -> FlowResult:
        previous, self._pyramid = self._pyramid, build_pyramid(luma)
        if not previous:
            return FlowResult("start")
        flow = measure_flow(previous, self._pyramid, self._predicted_shift)
        fit = InitialFit.from_flow(flow, self._history)
        tracked = find_tracked_cells(flow, fit.errors)
        if cut_model := self._cut_detector.classify_flow(flow, tracked.sum(), previous, self._pyramid):
            self._history, self._predicted_shift = None, 0j
            return FlowResult(cut_model)
        self._history, self._predicted_shift = fit.compute_next_history(), fit.similarity.shift
        before, after = (flow.brightness * tracked).sum(axis=(1, 2))
        model: MotionModel = "smooth_flow" if tracked.mean() >= _MIN_SMOOTH_FLOW_FRACTION else "rigid"
        return FlowResult(model, fit, float(after / before))


@dataclass(frozen=True, eq=False)
class AnalysisFrame:
    """A frame with its letterbox, active area and downscaled luma."""

    frame: Frame
    letterbox: Letterbox
    active_area: Frame
    """The frame without its letterbox. Motion and meshes refer to this."""
    luma: np.ndarray
    """`downscale_luma` of the active area."""

    @cached_property
    def plane_addresses(self) -> np.ndarray:
        """(address, row stride) of each plane of the active area, then of `luma`."""
        planes = (*self.active_area.planes, self.luma)
        return np.array([(plane.ctypes.data, plane.strides[0]) for plane in planes])

    def __getstate__(self) -> dict[str, object]:
        # Omit the cached addresses, which are invalid for a copy.
        return {field.name: getattr(self, field.name) for field in fields(self)}


@dataclass(frozen=True, eq=False)
class MotionFrame(AnalysisFrame):
    motion: InterframeMotion


def analyze_frames(frames: Iterable[Frame]) -> Iterator[tuple[AnalysisFrame, FlowResult]]:
    """Yield each frame with its flow. A change of pixel layout or letterbox starts a new shot, like a cut."""
    analyzer, letterbox, previous_layout = FlowAnalyzer(), Letterbox(), None
    for frame in frames:
        layout = [plane.shape for plane in frame.planes], frame.bit_depth, frame.pixel_aspect
        if layout != previous_layout or not letterbox.matches_frame(frame):
            analyzer, letterbox = FlowAnalyzer(), Letterbox.from_frame(frame)
        elif not letterbox.is_centred and (found := Letterbox.from_frame(frame)).is_centred:
            # In a shot that starts dark, such as a fade-in, the letterbox is detected late.
            analyzer, letterbox = FlowAnalyzer(), found
        result = analyzer.analyze_luma(luma := downscale_luma(letterbox.crop_frame(frame)))
        if result.model in ("cut", "none") and (found := Letterbox.from_frame(frame)) not in (
            letterbox,
            Letterbox(),
        ):
            analyzer, letterbox = FlowAnalyzer(), found
            result = analyzer.analyze_luma(luma := downscale_luma(letterbox.crop_frame(frame)))
        if result.model == "start" and previous_layout is not None:
            result = replace(result, model="cut")
        previous_layout = layout
        yield AnalysisFrame(frame, letterbox, letterbox.crop_frame(frame), luma), result
