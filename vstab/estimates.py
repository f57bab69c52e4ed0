"""Quality estimates computed at negligible cost from the stabilizer's own motion and meshes."""

import math

import numpy as np

from vstab.frame import ANALYSIS_LONG_SIDE_PX
from vstab.geometry import Similarity, get_mesh_vertices, sample_field, scale_to_plane
from vstab.motion.analysis import MotionFrame
from vstab.render.renderer import RenderResult
from vstab.report import ClipReport, FrameReport


class ClipStatistics:
    """Builds the report of each frame of a clip in order, and accumulates the report of the clip."""

    def __init__(self) -> None:
        self._frame_count = 0
        self._last_mesh = np.empty(0)
        self._last_velocities: np.ndarray | None = None
        self._shake_sums_px, self._shake_count = np.zeros(2), 0
        self._cropping_sum, self._distortion = 0.0, 1.0
        self._size_px = (0, 0)

    def add_frame(self, source: MotionFrame, mesh: np.ndarray, rendered: RenderResult) -> FrameReport:
        """Accumulate the statistics of `source`, which `mesh` warped to `rendered`, and return its report."""
        motion, luma = source.motion, source.active_area.planes[0]
        vertices = get_mesh_vertices(motion.extent)
        # The grid is symmetric, so each term of the affine map x -> a x + b y + c is fitted on its own.
        dx, dy = (np.vdot(axis, mesh) / np.vdot(axis, axis) for axis in (vertices.real, vertices.imag))
        factor, skew = 1 + (dx - 1j * dy) / 2, abs(dx + 1j * dy) / 2
        correction = Similarity(complex(factor), complex(mesh.mean())).inverse
        self._distortion = min(self._distortion, (abs(factor) - skew) / (abs(factor) + skew))
        self._cropping_sum += min(1, abs(factor))
        self._add_shake(source, mesh)
        self._size_px = source.frame.width_px, source.frame.height_px
        self._frame_count += 1
        motion_px = scale_to_plane(complex(motion.rigid.shift), motion.extent, luma)
        correction_px = scale_to_plane(complex(correction.shift), motion.extent, luma)
        return FrameReport(
            frame=self._frame_count - 1,
            time_s=source.frame.time_s,
            motion_model=motion.model,
            motion_x_px=motion_px.real,
            motion_y_px=motion_px.imag,
            motion_angle_deg=math.degrees(motion.rigid.angle_rad),
            motion_scale=float(motion.rigid.scale),
            correction_x_px=correction_px.real,
            correction_y_px=correction_px.imag,
            correction_angle_deg=math.degrees(correction.angle_rad),
            correction_scale=correction.scale,
            filled_share=rendered.filled_share,
            invented_share=rendered.invented_share,
        )

    def build_report(self, frames: list[FrameReport], notes: tuple[str, ...]) -> ClipReport:
        """Return the clip's report, given the `frames` reports from `add_frame` and the warning `notes`."""
        shake_count = self._shake_count
        before, after = (self._shake_sums_px / shake_count).tolist() if shake_count else (None, None)
        span_s = frames[-1].time_s - frames[0].time_s
        return ClipReport(
            frames=frames,
            width_px=self._size_px[0],
            height_px=self._size_px[1],
            duration_s=span_s * len(frames) / max(len(frames) - 1, 1),
            estimated_shake_before_px=before,
            estimated_shake_after_px=after,
            estimated_cropping_ratio=float(self._cropping_sum / self._frame_count),
            estimated_distortion=float(self._distortion),
            notes=notes,
        )

    def _add_shake(self, source: MotionFrame, mesh: np.ndarray) -> None:
        motion, last_mesh, self._last_mesh = source.motion, self._last_mesh, mesh
        if not motion.is_known:
            self._last_velocities = None
            return
        grid = np.s_[1::4, 1::4]
        points = get_mesh_vertices(motion.extent)[grid]
        moved = motion.map_points(points + last_mesh[grid])
        output_points = moved - sample_field(mesh, moved - mesh[grid], motion.extent)
        velocities = np.array([motion.map_points(points) - points, output_points - points])
        if self._last_velocities is not None:
            scale = ANALYSIS_LONG_SIDE_PX / max(motion.extent.real, motion.extent.imag)
            self._shake_sums_px += scale * abs(velocities - self._last_velocities).mean(axis=(1, 2))
            self._shake_count += 1
        self._last_velocities = velocities
