"""The options of `steadytrack sweep`. Imports nothing heavy, so that `--help` is quick."""

from dataclasses import dataclass, field
from typing import Annotated

from tyro.conf import arg

from jobs.command.options import RunOptions, check_gpu_fraction
from jobs.sweep.grid import Grid
from jobs.training.tracker.options import DEFAULT_TRAINING
from trackclean.siamfc.config import SiamConfig
from vstab.training.config import TrainingConfig


@dataclass(frozen=True, kw_only=True)
class SweepOptions:
    """Measure whether cleaning helps: train a tracker on each label set, and score it on original labels.

    Exit status: 0 all done, 1 some videos or runs failed, 2 could not start.
    """

    run: RunOptions
    test: Annotated[str | None, arg(metavar="PATH")] = None
    """The data set to score on. By default, the input's test split."""
    grid: Grid = field(default_factory=Grid)
    training: TrainingConfig = DEFAULT_TRAINING
    siam: SiamConfig = field(default_factory=SiamConfig)
    gpus_per_task: Annotated[float | None, arg(metavar="FRACTION")] = None
    """Train and track on GPUs, with this fraction of one per run: with 0.25, four runs use one GPU."""
    motion_from: Annotated[str | None, arg(metavar="EARLIER_OUTPUT")] = None
    """Reuse the motion measured in this `steadytrack clean` output, or in another sweep's cleaning/."""

    def __post_init__(self) -> None:
        check_gpu_fraction(self.gpus_per_task)

    @property
    def seeds(self) -> range:
        return range(self.training.seed, self.training.seed + self.grid.seeds)
