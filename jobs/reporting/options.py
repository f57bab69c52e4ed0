"""The options of `steadytrack report`. Imports nothing heavy, so that `--help` is fast."""

from dataclasses import dataclass
from typing import Annotated

from tyro.conf import arg


@dataclass(frozen=True, kw_only=True)
class ReportOptions:
    """Generate a static HTML report of a stabilization, cleaning, training, evaluation or sweep run.

    Exit status: 0 done, 2 the run cannot be read or the report cannot be written.
    """

    input: Annotated[str, arg(metavar="RUN_OUTPUT")]
    """The run's output directory: a path or a URI."""
    output: Annotated[str, arg(metavar="DIRECTORY")]
    """The path or URI that receives index.html and pages/. Only an earlier report is overwritten."""
    config: Annotated[str | None, arg(metavar="FILE.toml")] = None
    """Options as `name = value` lines. The command line overrides them."""
    source: Annotated[str | None, arg(metavar="DIRECTORY")] = None
    """The current location of the run's input, if it has moved or is in another object store."""
    worst: Annotated[int, arg(metavar="N")] = 10
    """The number of worst clips that get a player, or of worst sequences that get a trajectory plot."""
    preview_s: float = 10
    """Seconds from the start of a clip that its player and slit-scans show, at most 600."""
    review_boxes: Annotated[int, arg(metavar="N")] = 200
    """The maximum number of boxes in the review queue."""

    def __post_init__(self) -> None:
        if not self.input or not self.output:
            raise ValueError("input and output must not be empty")
        if min(self.worst, self.review_boxes) < 0:
            raise ValueError(
                f"worst ({self.worst}) and review_boxes ({self.review_boxes}) must be at least 0"
            )
        if not 0 < self.preview_s <= 600:
            raise ValueError(f"preview_s must be above 0 and at most 600, not {self.preview_s}")
