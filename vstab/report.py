"""Per-frame and per-clip reports. All values derive from the stabilizer's own motion estimates."""

from dataclasses import dataclass
from typing import Literal

MotionModel = Literal["smooth_flow", "rigid", "still", "none", "start", "cut"]
"""How the motion into a frame was estimated: by both stages, by the coarse stage only, as negligible (a
duplicate frame, a tripod), not at all, or not applicable because the clip or a shot starts here."""


@dataclass(frozen=True, kw_only=True, slots=True)
class FrameReport:
    """One frame. Distances are in stored pixels; rotations are clockwise about the frame's centre."""

    frame: int
    """Zero-based index."""
    time_s: float
    motion_model: MotionModel
    motion_x_px: float
    """With the next three fields, the image motion from the previous frame."""
    motion_y_px: float
    motion_angle_deg: float
    motion_scale: float
    correction_x_px: float
    """With the next three fields, the rigid part of the correction applied to this frame."""
    correction_y_px: float
    correction_angle_deg: float
    correction_scale: float
    filled_share: float
    """Fraction of the output pixels that lie outside this source frame."""
    invented_share: float
    """The part of `filled_share` that no neighbouring frame covers either, and that was inpainted."""


@dataclass(frozen=True, kw_only=True)
class ClipReport:
    """One clip."""

    frames: list[FrameReport]
    width_px: int
    height_px: int
    duration_s: float
    estimated_shake_before_px: float | None
    """Mean image acceleration, in pixels per frame squared at 640 px on the long side. None if no three
    consecutive frames were tracked."""
    estimated_shake_after_px: float | None
    estimated_cropping_ratio: float
    estimated_distortion: float
    notes: tuple[str, ...]
    """Warnings for the user, such as that a stream was dropped or the video was deinterlaced."""
