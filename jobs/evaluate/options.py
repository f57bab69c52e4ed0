"""The options of `steadytrack evaluate-tracker`. Imports nothing heavy, to keep `--help` fast."""

from dataclasses import dataclass, field
from typing import Annotated, Literal

from tyro.conf import arg

from jobs.command.options import RunOptions, check_gpu_fraction


@dataclass(frozen=True, kw_only=True)
class TrackerSourceOptions:
    """The trackers and result directories to score. Each is compared with every earlier one."""

    tracker: Annotated[tuple[str, ...], arg(metavar="NAME [NAME ...]")] = ()
    """Trackers to run: static (a fixed box), OpenCV's csrt and kcf, siamfc, or your own as module:Class."""
    weights: Annotated[tuple[str, ...], arg(metavar="FILE [FILE ...]")] = ()
    """Paths or URIs of weights from `steadytrack train-tracker`. siamfc is run once with each."""
    results: Annotated[tuple[str, ...], arg(metavar="DIRECTORY [DIRECTORY ...]")] = ()
    """Directories of result files to score, one per tracker. Scoring them needs no frames."""
    names: Annotated[tuple[str, ...], arg(metavar="NAME [NAME ...]")] = ()
    """Names in tables and plots: the trackers in order, then the results. By default, derived from each."""

    def __post_init__(self) -> None:
        if not (self.tracker or self.results):
            raise ValueError("--tracker or --results is required")
        if ("siamfc" in self.tracker) != bool(self.weights):
            raise ValueError("--tracker siamfc and --weights require each other")


@dataclass(frozen=True, kw_only=True)
class SelectionOptions:
    """The sequences to evaluate."""

    split: Literal["auto", "test", "benchmark", "val", "train", "all"] = "auto"
    """The split to evaluate. `auto` is the first of test, benchmark and val that exists, or else all."""
    sequences: Annotated[str | None, arg(metavar="LIST.txt")] = None
    """A file of sequence names, one per line. Evaluate only those, from any split unless --split is set."""


@dataclass(frozen=True, kw_only=True)
class EvaluateOptions:
    """Run trackers once on each sequence, or read their result files, and score by the data set's protocol.

    Exit status: 0 success, 1 some sequences failed, 2 startup error.
    """

    run: RunOptions
    trackers: TrackerSourceOptions
    selection: SelectionOptions = field(default_factory=SelectionOptions)
    gpus_per_task: Annotated[float | None, arg(metavar="FRACTION")] = None
    """Run trackers with this fraction of a GPU per sequence, from 0.01 to 1: 0.25 runs four per GPU."""

    def __post_init__(self) -> None:
        check_gpu_fraction(self.gpus_per_task)
