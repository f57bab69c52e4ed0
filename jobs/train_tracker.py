#!/usr/bin/env python3
"""Train a SiamFC tracker on original or cleaned labels. The manual is docs/guides/train.md."""

import sys
from collections.abc import Sequence
from pathlib import Path

if __name__ == "__main__" and not __package__:  # Run as a script: import from the checkout, not from jobs/.
    sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from jobs.command.main import run_command
from jobs.command.options import flatten_options
from jobs.training.tracker.options import TrainTrackerOptions


def train_tracker(options: TrainTrackerOptions) -> int:
    # Imported here so that `--help` does not load torch or Ray.
    from jobs.training.driver import run_training
    from jobs.training.tracker.spec import build_spec

    return run_training(build_spec(options), options.run, flatten_options(options))


def main(arguments: Sequence[str] | None = None, program: str | None = None) -> int:
    return run_command(TrainTrackerOptions, train_tracker, arguments, program)


if __name__ == "__main__":
    sys.exit(main())
