#!/usr/bin/env python3
"""Run and score trackers, or score their result files. The manual is docs/guides/evaluate.md."""

import sys
from collections.abc import Sequence
from pathlib import Path

if __name__ == "__main__" and not __package__:  # Run as a script: import from the checkout, not from jobs/.
    sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from jobs.command.main import run_command
from jobs.evaluate.options import EvaluateOptions


def run_job(options: EvaluateOptions) -> int:
    from jobs.evaluate.driver import run_evaluation  # Imported lazily, to keep `--help` fast.

    return run_evaluation(options)


def main(arguments: Sequence[str] | None = None, program: str | None = None) -> int:
    return run_command(EvaluateOptions, run_job, arguments, program)


if __name__ == "__main__":
    sys.exit(main())
