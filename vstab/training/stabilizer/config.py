"""Options for the stabilizer's training data. Imports nothing heavy."""

from dataclasses import dataclass
from pathlib import Path

TASK_VERSION = 1
"""Increment when the samples or losses change by more than rounding, so that no run mixes two versions."""


@dataclass(frozen=True, kw_only=True)
class StabilizerDataConfig:
    """The initial weights, and how the training clips are sampled."""

    start_from: Path | None = None
    """A weights file to initialize the networks from. By default they start from random weights."""
    frames_per_clip: int = 900
    """Training samples come from this many frames at the start of each clip. More take longer to decode."""
    reuse: int = 3
    """The mean number of times that each generated sample is used. Increase it if a GPU waits for data."""

    def __post_init__(self) -> None:
        for name in ("frames_per_clip", "reuse"):
            if getattr(self, name) < 1:
                raise ValueError(f"{name} must be at least 1, not {getattr(self, name)}")
