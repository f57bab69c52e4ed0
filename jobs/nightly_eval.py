#!/usr/bin/env python3
"""Evaluate a fixed suite, and fail on a regression. See docs/guides/nightly.md."""

import sys
from collections.abc import Sequence
from pathlib import Path

if __name__ == "__main__" and not __package__:  # Run as a script: import from the checkout, not from jobs/.
    sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from jobs.command.main import run_command
from jobs.nightly.options import NightlyOptions


def _run_job(options: NightlyOptions) -> int:
    from jobs.nightly.driver import run_nightly  # Deferred, so that `--help` imports nothing heavy.

    return run_nightly(options)


def main(arguments: Sequence[str] | None = None, program: str | None = None) -> int:
    return run_command(NightlyOptions, _run_job, arguments, program)


if __name__ == "__main__":
    sys.exit(main())
