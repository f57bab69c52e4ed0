#!/usr/bin/env python3
"""Generate an HTML report of a run, with a review queue for its boxes. See docs/guides/report.md."""

import sys
from collections.abc import Sequence
from pathlib import Path

if __name__ == "__main__" and not __package__:  # Run as a script: import from the checkout, not from jobs/.
    sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from jobs.command.main import run_command
from jobs.reporting.options import ReportOptions


def run_report(options: ReportOptions) -> int:
    from jobs.reporting.driver import generate_report  # Deferred, so that `--help` is fast.

    return generate_report(options)


def main(arguments: Sequence[str] | None = None, program: str | None = None) -> int:
    return run_command(ReportOptions, run_report, arguments, program)


if __name__ == "__main__":
    sys.exit(main())
