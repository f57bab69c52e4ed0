"""The options of `steadytrack clean`. Imports nothing heavy, to keep `--help` fast."""

from dataclasses import dataclass, field
from typing import Annotated, Literal

from tyro.conf import arg

from jobs.command.options import RunOptions
from trackclean.config import CleanConfig

FramesMode = Literal["auto", "link", "copy", "none"]


@dataclass(frozen=True, kw_only=True)
class ResultOptions:
    """Options that determine the new data set. All results in an output directory use the same values."""

    cleaner: CleanConfig = field(default_factory=CleanConfig)
    change_evaluation_splits: bool = False
    """Also repair val and test splits and published benchmarks. Their scores are then not comparable."""
    frames: FramesMode = "auto"
    """How frames are added to the new data set; `auto` is `copy`. `link` saves disk space and needs local
    paths, but editing or deleting a linked frame modifies the source."""


@dataclass(frozen=True, kw_only=True)
class CleanOptions:
    """Audit and repair a tracking data set. Writes a copy with the same layout, and tables of the issues.

    Reads LaSOT, GOT-10k, OTB, VOT, TrackingNet, UAV123, MOTChallenge, and videos with sibling box files.
    Exit status: 0 all done, 1 some sequences failed, 2 could not start.
    """

    run: RunOptions
    result: ResultOptions = field(default_factory=ResultOptions)
    decisions: Annotated[str | None, arg(metavar="FILE.json")] = None
    """Apply the review decisions saved from `steadytrack report`, reprocessing only the affected videos.
    Later runs with this output also apply them."""
    motion_from: Annotated[str | None, arg(metavar="EARLIER_OUTPUT")] = None
    """Reuse the motion that an earlier run measured, so that a new threshold or smoother decodes no frame."""
    check_frames: bool = False
    """Has no effect: every image's size and modification time are always checked."""
