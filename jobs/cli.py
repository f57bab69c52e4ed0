"""The `steadytrack` command."""

import argparse
import sys
from collections.abc import Sequence
from importlib import import_module

from cluster.errors import redact_argument

VERBS = {
    "stabilize": ("jobs.stabilize_corpus", "stabilize a file, directory, glob or manifest of clips"),
    "clean": ("jobs.clean_annotations", "audit and repair a tracking data set's labels"),
    "train-stabilizer": ("jobs.train_stabilizer", "train the stabilizer's networks on unlabelled video"),
    "train-tracker": ("jobs.train_tracker", "train a SiamFC tracker on original or cleaned labels"),
    "sweep": ("jobs.sweep_thresholds", "measure how cleaning affects a tracker, over a grid of thresholds"),
    "evaluate-tracker": ("jobs.evaluate_tracker", "run and score trackers, or score their result files"),
    "nightly": ("jobs.nightly_eval", "measure a fixed suite, and fail on a regression"),
    "report": ("jobs.report", "build a static site to inspect a run's results and review its boxes"),
}
"""Each subcommand's module, which is imported lazily, and its help text."""


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the subcommand in `arguments` (by default, the command line) and return its exit status."""
    arguments = sys.argv[1:] if arguments is None else arguments
    parser = argparse.ArgumentParser("steadytrack", epilog="`steadytrack VERB --help` lists its options.")
    subparsers = parser.add_subparsers(dest="verb", metavar="VERB", required=True)
    for verb, (_, summary) in VERBS.items():
        subparsers.add_parser(verb, help=summary)
    verb = parser.parse_args(list(map(redact_argument, arguments[:1]))).verb
    return import_module(VERBS[verb][0]).main(arguments[1:], f"steadytrack {verb}")


if __name__ == "__main__":
    sys.exit(main())
