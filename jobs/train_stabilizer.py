#!/usr/bin/env python3
"""Train the stabilizer's networks on unlabelled video. The manual is docs/guides/train.md."""

import sys
from collections.abc import Sequence
from pathlib import Path

if __name__ == "__main__" and not __package__:  # Run as a script: import from the checkout, not from jobs/.
    sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from jobs.command.main import run_command
from jobs.command.options import flatten_options
from jobs.training.stabilizer.options import TrainStabilizerOptions


def train_stabilizer(options: TrainStabilizerOptions) -> int:
    # Imported here so that `--help` does not load torch or Ray.
    from jobs.training.driver import run_training
    from jobs.training.stabilizer.spec import build_spec

    return run_training(build_spec(options), options.run, flatten_options(options))


def main(arguments: Sequence[str] | None = None, program: str | None = None) -> int:
    return run_command(TrainStabilizerOptions, train_stabilizer, arguments, program)


if __name__ == "__main__":
    sys.exit(main())
