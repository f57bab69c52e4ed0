"""Cleaning options. Imports nothing heavy, so that `--help` is fast."""

from dataclasses import dataclass
from typing import Literal, get_args

ALGORITHM_VERSION = 3
"""Incremented whenever the same labels, frames and options would give a different result."""

Method = Literal["default", "paper"]
Smoother = Literal["moving_average", "gaussian", "savitzky_golay", "lowess"]


@dataclass(frozen=True, kw_only=True)
class CleanConfig:
    """Options that select the boxes to change and their replacements."""

    method: Method = "default"
    """`default` tracks the target in the frames. `paper` smooths centres after removing camera motion."""
    labels_only: bool = False
    """Audit the labels without reading a frame. Nothing is changed."""
    flag_only: bool = False
    """Flag and suggest, but change nothing."""
    fill_missing: bool = False
    """Interpolate boxes for unlabelled visible frames between labelled ones, never across an absence."""
    min_iou: float = 0.72
    """Default method: a box with at least this IoU with the suggested box is not changed."""
    smoother: Smoother = "savitzky_golay"
    """Paper's method: the filter that smooths the path."""
    window_frames: int = 11
    """Paper's method: the smoother's window, an odd number."""
    threshold_px: float = 10.0
    """Paper's method: a centre further than this from the smoothed one is replaced."""
    replace_share: float | None = None
    """Paper's method: instead of a threshold, replace this fraction of each track's boxes, furthest first."""

    def __post_init__(self) -> None:
        for name, choices in (("method", get_args(Method)), ("smoother", get_args(Smoother))):
            if getattr(self, name) not in choices:
                raise ValueError(f"{name} must be one of {', '.join(choices)}, not {getattr(self, name)!r}")
        for name in ("min_iou", "replace_share"):
            if (value := getattr(self, name)) is not None and not 0 <= value <= 1:
                raise ValueError(f"{name} must be from 0 to 1, not {value}")
        if self.window_frames < 3 or self.window_frames % 2 == 0:
            raise ValueError(f"window_frames must be odd and at least 3, not {self.window_frames}")
        if not self.threshold_px >= 0:
            raise ValueError(f"threshold_px must be at least 0, not {self.threshold_px}")
        if self.labels_only and self.fill_missing:
            raise ValueError("fill_missing needs frames, so it cannot be used with labels_only")
