"""The options of `steadytrack train-tracker`. Imports nothing heavy, so that `--help` is quick."""

from dataclasses import dataclass, field

from jobs.training.options import HoldoutOptions, TrainingRunOptions
from trackclean.siamfc.config import SiamConfig
from vstab.training.config import TrainingConfig

DEFAULT_TRAINING = TrainingConfig(steps=2000, batch_size=8, learning_rate=3e-3)
"""Suitable for the small network."""


@dataclass(frozen=True, kw_only=True)
class TrainTrackerOptions:
    """Train a SiamFC tracker on tracking data sets, original or cleaned. Evaluation splits are excluded.

    Exit status: 0 trained, 1 aborted, 2 could not start.
    """

    run: TrainingRunOptions
    training: TrainingConfig = DEFAULT_TRAINING
    siam: SiamConfig = field(default_factory=SiamConfig)
    holdout: HoldoutOptions = field(default_factory=HoldoutOptions)
