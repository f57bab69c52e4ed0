"""The options of `steadytrack train-stabilizer`. Imports nothing heavy, so that `--help` is quick."""

from dataclasses import dataclass, field
from typing import Annotated

from tyro.conf import arg

from jobs.training.options import HoldoutOptions, TrainingRunOptions
from vstab.training.config import TrainingConfig
from vstab.training.stabilizer.config import StabilizerDataConfig


@dataclass(frozen=True, kw_only=True)
class StabilizerTaskOptions(StabilizerDataConfig):
    """The initial weights, and the sampling of each clip."""

    # A str, because Path would collapse the double slash of a URI.
    start_from: Annotated[str | None, arg(metavar="FILE")] = None  # type: ignore[assignment]
    """Path or URI of the initial weights. By default the networks are initialized randomly."""


@dataclass(frozen=True, kw_only=True)
class TrainStabilizerOptions:
    """Train the stabilizer's networks on videos or frame directories. No labels are needed.

    Exit status: 0 trained, 1 aborted, 2 could not start.
    """

    run: TrainingRunOptions
    training: TrainingConfig = field(default_factory=TrainingConfig)
    task: StabilizerTaskOptions = field(default_factory=StabilizerTaskOptions)
    holdout: HoldoutOptions = field(default_factory=HoldoutOptions)
