"""Plans a mesh for each frame of a shot: a rigid correction, followed by a smooth flow correction."""

from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from itertools import compress, groupby

import cv2
import numpy as np

from vstab.config import StabilizerConfig
from vstab.devices import limit_blas_threads
from vstab.geometry import Similarity, get_mesh_vertices
from vstab.motion.analysis import InterframeMotion
from vstab.path.smoothing import MovingAverage, StreamingSmoother
from vstab.path.zoom import MIN_LOOKAHEAD_FRAMES, ZoomPlanner

COARSE_TIME_CONSTANT_S = 0.36
FINE_TIME_CONSTANT_S = 0.11
MAX_SHIFT = 0.12
"""Fraction of the width or height."""
MAX_ROTATION_RAD = 0.1
MAX_FINE_CORRECTION = 0.025
"""Fraction of the long side."""
TRIPOD_LIMIT_FACTOR = 2.5
TRIPOD_MAX_SCALE = 1.1
MIN_STATIC_S = 0.5
STATIC_TRANSITION_S = 0.5
"""Time that the path needs to converge to zero correction before a static segment."""
_TREND_FRAMES = 15


class Planner:
    """Plans the meshes of one shot whose frames have size `extent`, a few frames at a time."""

    def __init__(self, config: StabilizerConfig, extent: complex) -> None:
        self._config = config
        self._vertices = get_mesh_vertices(extent)
        is_cropping = config.margins == "crop" and config.strength
        self._zoom = ZoomPlanner(extent, config.max_zoom) if is_cropping else None
        sides = np.array([extent.real, extent.imag])
        shift, angle_rad, fine_px = MAX_SHIFT, MAX_ROTATION_RAD, MAX_FINE_CORRECTION * sides.max()
        if self._zoom:
            # The fractions sum to more than 1, because their peaks rarely coincide.
            margin = (1 - 1 / config.max_zoom) / 2
            shift, angle_rad = 0.7 * margin, 0.8 * margin * sides.min() / sides.max()
            fine_px = min(fine_px, 0.3 * margin * sides.min())
        elif config.tripod:
            shift, angle_rad = TRIPOD_LIMIT_FACTOR * shift, TRIPOD_LIMIT_FACTOR * angle_rad
        self._limits = np.array([*(shift * sides), angle_rad])
        smoother = MovingAverage if config.method == "paper" else StreamingSmoother
        self._coarse = [smoother(1, limit) for limit in self._limits]
        self._fine = smoother(2 * self._vertices.size, fine_px)
        self._last_correction = Similarity()
        self._recent_poses: deque[tuple[float, float, float]] = deque(maxlen=_TREND_FRAMES)
        self._last_mesh = 0 * self._vertices
        self._static_detector, self._was_duplicate = StaticSegmentDetector(), False
        self._is_aligned = config.tripod and not self._zoom
        self.aligned_frame_count = 0
        """Number of frames, from the start of the shot, whose output is aligned with the first frame."""

    @limit_blas_threads()
    def plan_meshes(
        self, motions: Sequence[InterframeMotion], stride: int, frame_rate: float, *, is_final: bool
    ) -> list[np.ndarray]:
        """Return meshes for the next `stride` frames, given the `motions` into them and the look-ahead.

        `is_final` is True if the shot ends with `motions`.
        """
        # A duplicate frame is not a sample of the path: it reuses the previous mesh.
        is_new = np.array([motion.model != "still" or self._config.tripod for motion in motions])
        pinned = np.zeros_like(is_new)
        if not self._config.tripod:
            static, pinned = self._static_detector.find_segments(motions, stride, frame_rate)
            is_new |= static
            if static[0] and self._was_duplicate:
                # The segment was first classified as duplicates, so the output is already static.
                for smoother in (*self._coarse, self._fine):
                    smoother.reset_velocity()
            self._was_duplicate = not is_new[stride - 1]
            motions = [_remove_static_noise(motion) for motion in motions]
        new_motions, new_count = list(compress(motions, is_new)), int(is_new[:stride].sum())
        meshes = [self._last_mesh]
        if new_count:
            indices = np.flatnonzero(pinned[is_new]).tolist()
            planned, corrections = self._compute_meshes(new_motions, new_count, frame_rate, is_final, indices)
            if self._zoom:
                has_short_lookahead = not is_final and len(motions) - stride < MIN_LOOKAHEAD_FRAMES
                planned = self._zoom.zoom_meshes(planned, corrections, new_count, has_short_lookahead)
            meshes += planned[:new_count]
        self._last_mesh = meshes[-1]
        return [meshes[index] for index in is_new[:stride].cumsum()]

    def _compute_meshes(
        self,
        motions: list[InterframeMotion],
        stride: int,
        frame_rate: float,
        is_final: bool,
        pinned: list[int],
    ) -> tuple[list[np.ndarray], list[Similarity]]:
        motions = self._interpolate_missing_motion(motions)
        strength = self._config.strength
        if self._config.tripod and strength:
            corrections = self._cancel_motion(motions, stride)
        else:
            coarse_frames = COARSE_TIME_CONSTANT_S * (strength * frame_rate)
            velocities = np.array([motion.rigid.pose for motion in motions])
            axes = [
                smoother.compute_corrections(
                    velocities[:, [axis]], stride, coarse_frames, is_final=is_final, pinned=pinned
                )
                for axis, smoother in enumerate(self._coarse)
            ]
            corrections = [Similarity.from_pose(*pose) for pose in np.hstack(axes).tolist()]
        # Non-rigid distortion grows with the time constant, so `strength` increases this one slowly.
        fine_frames = FINE_TIME_CONSTANT_S * frame_rate * min(strength, strength**0.25)
        fields = self._smooth_residuals(motions, corrections, stride, fine_frames, is_final, pinned)
        meshes = [
            correction.inverse(self._vertices - field) - self._vertices
            for correction, field in zip(corrections, fields, strict=False)
        ]
        self._last_correction = corrections[stride - 1]
        self._recent_poses.extend(motion.rigid.pose for motion in motions[:stride])
        return meshes, corrections

    def _interpolate_missing_motion(self, motions: list[InterframeMotion]) -> list[InterframeMotion]:
        """Replace unknown motion with the local mean, so that the correction has no discontinuity."""
        if all(motion.is_known for motion in motions):
            return motions
        known = dict(enumerate(self._recent_poses, -len(self._recent_poses)))
        known |= {index: motion.rigid.pose for index, motion in enumerate(motions) if motion.is_known}
        if not known or self._config.tripod:
            return motions
        poses = np.array([*known.values()], float)
        trends = cv2.blur(poses, (1, _TREND_FRAMES), borderType=cv2.BORDER_REFLECT)
        poses = np.transpose([np.interp(range(len(motions)), list(known), trend) for trend in trends.T])
        return [
            motion if motion.is_known else replace(motion, rigid=Similarity.from_pose(*pose))
            for motion, pose in zip(motions, poses, strict=True)
        ]

    def _cancel_motion(self, motions: list[InterframeMotion], stride: int) -> list[Similarity]:
        """Return corrections that cancel all motion. Motion beyond the limits moves the reference view."""
        corrections, correction = [], self._last_correction
        for index, motion in enumerate(motions):
            requested = correction.compose_after((motion.keyframe_rigid or motion.rigid).inverse)
            rigid = Similarity.from_pose(*np.clip(requested.pose, -self._limits, self._limits))
            scale = min(max(requested.scale, 1 / TRIPOD_MAX_SCALE), TRIPOD_MAX_SCALE)
            correction = replace(rigid, factor=rigid.factor * scale)
            is_clamped = not np.isclose(correction(self._vertices[0, 0]), requested(self._vertices[0, 0]))
            if index < stride:
                self._is_aligned &= not is_clamped and motion.model != "none"
                self.aligned_frame_count += self._is_aligned
            corrections.append(correction)
        return corrections

    def _smooth_residuals(
        self,
        motions: list[InterframeMotion],
        corrections: list[Similarity],
        stride: int,
        fine_frames: float,
        is_final: bool,
        pinned: list[int],
    ) -> np.ndarray:
        """Return fields that smooth the motion that remains at each vertex after the rigid `corrections`."""
        window_size = min(len(motions), stride + round(StreamingSmoother.HORIZON * fine_frames) + 1)
        triples = zip([self._last_correction, *corrections], motions[:window_size], corrections, strict=False)
        positions = np.array(
            [after(motion.map_points(before.inverse(self._vertices))) for before, motion, after in triples]
        )
        velocities = (positions - self._vertices).reshape(window_size, -1).view(np.float64)
        is_final = is_final and window_size == len(motions)
        fields = self._fine.compute_corrections(
            velocities, stride, fine_frames, is_final=is_final, pinned=pinned
        )
        return np.ascontiguousarray(fields).view(np.complex128).reshape(positions.shape)


def _remove_static_noise(motion: InterframeMotion) -> InterframeMotion:
    is_static = motion.model == "still"
    return replace(motion, rigid=Similarity(), residual=0 * motion.residual) if is_static else motion


class StaticSegmentDetector:
    """Finds the static segments of a shot. They differ from duplicate frames only by their duration."""

    def __init__(self) -> None:
        self._static_count = 0
        """Number of consecutive static frames immediately before the window."""
        self._pinned: np.ndarray | None = None

    def find_segments(
        self, motions: Sequence[InterframeMotion], stride: int, frame_rate: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return masks of the frames in static segments, and of those whose correction must be zero.

        A segment that is detected too late is not pinned, which would be discontinuous: the path converges
        during it instead. The window then advances by `stride` frames.
        """
        static, start = np.zeros(len(motions), bool), 0
        for is_static, group in groupby(motion.model == "still" for motion in motions):
            stop = start + len(list(group))
            if is_static and stop - start + (0 if start else self._static_count) >= MIN_STATIC_S * frame_rate:
                static[max(start - 1, 0) : stop] = True
            start = stop
        pinned = static.copy()
        if self._pinned is not None:
            pinned[: round(STATIC_TRANSITION_S * frame_rate)] = False
            pinned[: len(self._pinned)] |= self._pinned
        self._pinned = pinned[stride:]
        for motion in motions[:stride]:
            self._static_count = self._static_count + 1 if motion.model == "still" else 0
        return static, pinned
