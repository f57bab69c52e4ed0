"""The tracker's training options. Imports nothing heavy, so that `--help` is fast."""

from dataclasses import dataclass
from typing import Literal, get_args

SIAMFC_VERSION = 1
"""Increment when the same data and options give other weights, or the same weights other boxes."""

Size = Literal["small", "full"]


@dataclass(frozen=True, kw_only=True)
class SiamConfig:
    """The network size and the sampling of training pairs."""

    size: Size = "small"
    """`small` trains in a minute or two on one core. `full` is SiamFC's AlexNet, for GPUs, and needs a
    lower learning rate, such as 0.0002."""
    max_gap_frames: int = 100
    """The maximum distance between the two frames of a training pair."""
    frame_cache_mb: int = 1000
    """The decoded-frame cache of each loader process. Speeds up a small data set, and changes no result."""

    def __post_init__(self) -> None:
        if self.size not in get_args(Size):
            raise ValueError(f"size must be one of {', '.join(get_args(Size))}, not {self.size!r}")
        for name, minimum in (("max_gap_frames", 1), ("frame_cache_mb", 0)):
            if getattr(self, name) < minimum:
                raise ValueError(f"{name} must be at least {minimum}, not {getattr(self, name)}")

    @property
    def identity(self) -> dict[str, object]:
        """The settings that affect the trained weights."""
        return {"size": self.size, "max_gap_frames": self.max_gap_frames, "siamfc_version": SIAMFC_VERSION}
