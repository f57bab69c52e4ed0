"""Computations on a track or a camera path alone, without frames."""

from collections.abc import Iterator
from functools import partial
from typing import get_args

import numpy as np
from scipy.ndimage import gaussian_filter1d

from benchmarks.suite.case import Baseline, Case, Comparison, Workload
from benchmarks.suite.inputs import Inputs
from trackclean import CleanConfig, clean_track
from trackclean.config import Smoother
from trackclean.paper.alignment import Alignment, LinkType
from trackclean.paper.rule import apply, distances_px
from trackclean.paper.smoothers import smooth_path
from trackclean.paper.success import success_curve
from trackclean.track import Track
from vstab.path.smoothing import MovingAverage, StreamingSmoother
from vstab.synthetic import generate_shaky_path

_WINDOW_FRAMES = CleanConfig().window_frames
_STRIDE_FRAMES, _LOOKAHEAD_FRAMES, _TIME_CONSTANT_FRAMES, _MAX_CORRECTION_PX = 15, 45, 11.0, 40.0


def list_cases() -> Iterator[Case]:
    for frame_count in (100, 10_000):
        label = f"{frame_count:,} frames"
        for smoother in get_args(Smoother):
            yield Case(f"smooth, {smoother}", label, _prepare_smooth_path, frame_count, smoother)
        yield Case("apply, distances_px, success_curve", label, _prepare_paper_rule, frame_count)
        yield Case("clean_track, labels only", label, _prepare_labels_only, frame_count)
        for cls in (StreamingSmoother, MovingAverage):
            yield Case(f"the camera path's {cls.__name__}", label, _prepare_camera_path, frame_count, cls)


def _compare_with_gaussian(subject: Workload, values: np.ndarray) -> Comparison:
    workload = partial(gaussian_filter1d, values, _WINDOW_FRAMES / 5, axis=0)
    return Comparison(subject, [Baseline("SciPy's Gaussian filter", workload)])


def _prepare_smooth_path(inputs: Inputs, frame_count: int, smoother: Smoother) -> Comparison:
    path = inputs.generate_boxes(frame_count)[:, :2]
    return _compare_with_gaussian(partial(smooth_path, path, smoother, _WINDOW_FRAMES), path)


def _prepare_paper_rule(inputs: Inputs, frame_count: int) -> Comparison:
    track = Track(boxes=inputs.generate_boxes(frame_count), visible=np.ones(frame_count, bool))
    homographies = np.tile(np.eye(3), (frame_count, 1, 1))
    homographies[1:, :2, 2] = np.diff(generate_shaky_path(frame_count, seed=inputs.seed)[:, :2], axis=0)
    alignment: Alignment = {
        "homographies": homographies,
        "links": np.r_[LinkType.NONE, np.full(frame_count - 1, LinkType.KEYPOINTS)].astype(np.uint8),
        "sizes_px": np.tile((1280, 720), (frame_count, 1)),
    }
    config = CleanConfig(method="paper")
    return _compare_with_gaussian(
        lambda: success_curve(distances_px(track, apply(track, alignment, config))), track.boxes
    )


def _prepare_labels_only(inputs: Inputs, frame_count: int) -> Comparison:
    boxes = inputs.generate_boxes(frame_count)
    return _compare_with_gaussian(partial(clean_track, None, boxes), boxes)


def _prepare_camera_path(inputs: Inputs, frame_count: int, smoother_class: type) -> Comparison:
    path = generate_shaky_path(frame_count, pan_px=1, seed=inputs.seed)[:, :1]
    velocities = np.diff(path, axis=0, prepend=path[:1])

    def smooth_camera_path() -> None:
        smoother: StreamingSmoother | MovingAverage = smoother_class(1, _MAX_CORRECTION_PX)
        for start in range(0, frame_count, _STRIDE_FRAMES):
            window = velocities[start : start + _LOOKAHEAD_FRAMES]
            output_count, is_final = min(_STRIDE_FRAMES, len(window)), start + len(window) == frame_count
            smoother.compute_corrections(window, output_count, _TIME_CONSTANT_FRAMES, is_final=is_final)

    return _compare_with_gaussian(smooth_camera_path, path)
