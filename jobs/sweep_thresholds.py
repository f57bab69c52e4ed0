#!/usr/bin/env python3
"""Measure whether cleaning improves a tracker (the paper's Table I). The manual is docs/guides/sweep.md."""

import sys
from collections.abc import Sequence
from pathlib import Path

if __name__ == "__main__" and not __package__:  # Run as a script: import from the checkout, not from jobs/.
    sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from jobs.command.main import run_command
from jobs.sweep.options import SweepOptions


def sweep_thresholds(options: SweepOptions) -> int:
    # Imported here so that `--help` does not load torch or Ray.
    from jobs.sweep.driver import run_sweep

    return run_sweep(options)


def main(arguments: Sequence[str] | None = None, program: str | None = None) -> int:
    return run_command(SweepOptions, sweep_thresholds, arguments, program)


if __name__ == "__main__":
    sys.exit(main())
