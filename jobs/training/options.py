"""The options of every training job. Imports nothing heavy, so that `--help` is quick."""

from dataclasses import dataclass
from typing import Annotated

from tyro.conf import arg

from jobs.command.options import JobOptions


@dataclass(frozen=True, kw_only=True)
class TrainingRunOptions(JobOptions):
    """The training data, the output and the workers."""

    input: Annotated[tuple[str, ...], arg(metavar="PATH [PATH ...]")]
    """Paths or URIs of the training data: clips for the stabilizer, and data sets or `clean` outputs for
    the tracker."""
    workers: Annotated[int, arg(metavar="N")] = 1
    """Number of processes that each batch is sharded over. A run may resume with a different number."""
    gpus: bool = False
    """Assign a GPU to each worker."""
    cpus_per_worker: Annotated[int | None, arg(metavar="N")] = None
    """CPUs for each worker's threads and loaders. By default the local CPUs are divided equally, and on a
    cluster it is 1 + --loaders."""
    restarts: Annotated[int, arg(metavar="N")] = 3
    """Maximum number of restarts from the last checkpoint after a worker fails."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_minimum(1, "workers", "cpus_per_worker")
        self._check_minimum(0, "restarts")


@dataclass(frozen=True, kw_only=True)
class HoldoutOptions:
    """The validation split."""

    validation_share: float = 0.1
    """Fraction of the videos held out for validation: at least one if there are several, and none with 0."""

    def __post_init__(self) -> None:
        if not 0 <= self.validation_share < 1:
            raise ValueError(f"validation_share must be in [0, 1), not {self.validation_share}")
