"""Stabilizer options. Imports nothing heavy, so that `--help` is fast."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal, get_args

ALGORITHM_VERSION = 3
"""Incremented whenever the same source and options would give different pixels."""

SHIPPED_WEIGHTS = Path(__file__).parent / "networks" / "stabilizer.safetensors"

NetworkName = Literal["coarse", "fine", "margin"]


@dataclass(frozen=True, kw_only=True)
class StabilizerConfig:
    """Smoothing strength, margin handling and estimation method of the stabilizer."""

    strength: float = 1.0
    """Scales the time constant of camera path smoothing. Higher values are smoother and need wider margins; 0
    leaves the frames unchanged."""
    lookahead_s: float = 1.5
    """Maximum look-ahead. Higher values anticipate pans and fill margins better, and increase memory and
    latency; 0 is for live use."""
    tripod: bool = False
    """Align each shot with its first frame instead of smoothing the camera path."""
    margins: Literal["fill", "crop"] = "fill"
    """Fill the margins that a correction exposes from neighbouring frames, or crop them by zooming in."""
    max_zoom: float = 1.2
    """Maximum zoom in crop mode. Corrections that would need more are scaled down."""
    method: Literal["default", "paper"] = "default"
    """`paper` uses the networks' direct outputs, a moving average and two neighbours on each side."""
    networks: tuple[NetworkName, ...] = get_args(NetworkName)
    """The networks to use. Least squares and copying replace the others."""
    weights: Path | None = None
    """Weights file written by `steadytrack train-stabilizer`. Defaults to the bundled weights."""

    def __post_init__(self) -> None:
        limits = {"strength": (0, 10), "lookahead_s": (0, 10), "max_zoom": (1, 2)}
        for name, (low, high) in limits.items():
            if not low <= getattr(self, name) <= high:
                raise ValueError(f"{name} must be from {low} to {high}, not {getattr(self, name)}")
        if self.margins not in ("fill", "crop"):
            raise ValueError(f"margins must be 'fill' or 'crop', not {self.margins!r}")
        if self.method not in ("default", "paper"):
            raise ValueError(f"method must be 'default' or 'paper', not {self.method!r}")
        if not set(self.networks) <= set(names := get_args(NetworkName)):
            raise ValueError(f"networks must be among {', '.join(names)}, not {self.networks}")
