"""The options of `steadytrack nightly`. Imports nothing heavy, so that `--help` is fast."""

from dataclasses import dataclass
from typing import Annotated

from tyro.conf import Suppress, arg

from jobs.command.options import JobOptions

DEFAULT_SUITE = "default"
LATEST_RUN = "latest"


@dataclass(frozen=True, kw_only=True)
class NightlyOptions(JobOptions):
    """Measure the stabilizer, the cleaner and trackers on a fixed suite, and compare with a baseline.

    Exit status: 0 passed; 1 a metric regressed, a part failed or has no baseline, or the run timed out;
    2 could not start.
    """

    input: Annotated[str, arg(metavar="SUITE.toml")] = DEFAULT_SUITE
    """Path or URI of the suite file. `default` is a small built-in suite with synthetic input."""
    output: Annotated[str, arg(metavar="DIRECTORY")]
    """Path or URI for the history, the baseline and the trend page. Use the same one for every run."""
    overwrite: Suppress[bool] = False
    accept: Annotated[str | None, arg(metavar="RUN")] = None
    """Make this run of the history the baseline, without measuring. `latest` selects the most recent run."""
    webhook_file: Annotated[str | None, arg(metavar="FILE")] = None
    """Local file that contains a webhook URL. A failed run posts its errors and regressions to it."""
