"""The grid of cleaning configurations. Imports nothing heavy, so that `--help` is quick."""

from dataclasses import dataclass
from itertools import product
from typing import Annotated, Any, get_args

from tyro.conf import arg

from trackclean.config import CleanConfig, Smoother


@dataclass(frozen=True)
class Cell:
    """One set of training labels."""

    config: CleanConfig | None
    """None for the source labels."""

    @property
    def columns(self) -> dict[str, Any]:
        """The table columns that identify this cell."""
        if not (config := self.config) or config.method != "paper":
            method = config.method if config else "baseline"
            return {"cell": method, "method": method}
        return {
            "cell": f"{config.smoother}-{config.window_frames}-{config.threshold_px:.15g}px",
            "method": config.smoother,
            "window_frames": config.window_frames,
            "threshold_px": config.threshold_px,
        }

    @property
    def name(self) -> str:
        return self.columns["cell"]


BASELINE = Cell(None)


@dataclass(frozen=True, kw_only=True)
class Grid:
    """The cells and seeds: by default, the annotation paper's. A rerun may extend them."""

    smoothers: Annotated[tuple[Smoother, ...], arg(metavar="NAME [NAME ...]")] = get_args(Smoother)
    """Smoothers for the paper's method: moving_average, gaussian, savitzky_golay, lowess."""
    windows_frames: tuple[int, ...] = (11,)
    """Window lengths of the smoothers. Each must be odd."""
    thresholds_px: tuple[float, ...] = (30.0, 20.0, 10.0, 5.0)
    """Thresholds on the distance from the smoothed centre, above which a box centre is replaced."""
    default_method: bool = True
    """Add a cell for the default method of `steadytrack clean`."""
    seeds: int = 10
    """Number of runs per cell, with consecutive seeds from --seed."""

    def __post_init__(self) -> None:
        if self.seeds < 1:
            raise ValueError(f"seeds must be at least 1, not {self.seeds}")
        if self.cells == [BASELINE]:
            raise ValueError(
                "the grid has only the baseline; add a smoother, window and threshold, or --default-method"
            )

    @property
    def cells(self) -> list[Cell]:
        """The distinct cells, baseline first."""
        configs = [
            CleanConfig(method="paper", smoother=smoother, window_frames=window, threshold_px=threshold)
            for smoother, window, threshold in product(
                self.smoothers, self.windows_frames, self.thresholds_px
            )
        ]
        return [BASELINE, *map(Cell, dict.fromkeys([*configs, *[CleanConfig()] * self.default_method]))]
