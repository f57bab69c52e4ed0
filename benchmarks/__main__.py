"""Time every job and public library call against a peer or a lower bound, on one thread of one core.

Times are CPU time, child processes included, and the minimum over interleaved rounds. A ratio is
steadytrack's time divided by the baseline's. Exit status: 1 if steadytrack's side of a case failed.
"""

import json
import os
import sys
import tempfile
import traceback
from dataclasses import asdict, dataclass
from importlib import import_module
from itertools import groupby, tee
from pathlib import Path

import cv2
import tyro
from threadpoolctl import threadpool_limits

from benchmarks.processes import use_one_thread
from benchmarks.suite import GROUPS
from benchmarks.suite.case import Case
from benchmarks.suite.inputs import InputOptions, Inputs
from benchmarks.suite.results import Row, build_rows, print_rows, print_worst_ratios
from benchmarks.suite.timing import format_error, print_profile, time_comparison


@dataclass(frozen=True, kw_only=True)
class Options(InputOptions):
    groups: tuple[str, ...] = GROUPS
    """Run only these groups of cases."""
    cases: tuple[str, ...] = ()
    """Run only the cases whose line in --list contains one of these substrings."""
    list: bool = False
    """List the cases without running them."""
    profile: bool = False
    """Print a cProfile report of steadytrack's side of each case, instead of timing it."""
    seconds: float = 0.5
    """Repeat each workload until it has run for this long. Higher values reduce noise."""
    json: Path | None = None
    """Also write the rows to this JSON file."""


def format_label(group: str, case: Case) -> str:
    return f"{group}: {case.name}, {case.input_name}"


def select_cases(options: Options) -> list[tuple[str, Case]]:
    """Return the (group, case) pairs that match `options.groups` and `options.cases`."""
    if unknown := set(options.groups) - set(GROUPS):
        raise SystemExit(f"--groups has unknown {', '.join(sorted(unknown))}; allowed: {', '.join(GROUPS)}")
    selected = [
        (group, case)
        for group in options.groups
        for case in import_module(f"benchmarks.suite.{group}").list_cases()
        if any(substring in format_label(group, case) for substring in options.cases or [""])
    ]
    if not selected:
        raise SystemExit(f"no case matches --cases {list(options.cases)}; --list prints the cases")
    return selected


def time_case(group: str, case: Case, inputs: Inputs, min_duration_s: float) -> list[Row]:
    """Return one row per baseline of `case`, or one row with the error if the case fails."""
    try:
        comparison = case.prepare(inputs, *case.arguments)
        return list(build_rows(group, case, comparison, time_comparison(comparison, min_duration_s)))
    except (Exception, SystemExit) as error:
        traceback.print_exc()
        return [Row(group=group, case=case.name, input=case.input_name, problem=format_error(error))]


def time_cases(selected: list[tuple[str, Case]], inputs: Inputs, min_duration_s: float) -> list[Row]:
    """Return the rows of the `selected` cases, printing each row as soon as it is measured."""
    rows: list[Row] = []
    for group, pairs in groupby(selected, lambda pair: pair[0]):
        printed, stored = tee(row for pair in pairs for row in time_case(*pair, inputs, min_duration_s))
        print_rows(group, printed)
        rows += stored
    print_worst_ratios(rows)
    return rows


def main(options: Options) -> int:
    use_one_thread()
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    selected = select_cases(options)
    if options.list:
        print(*(format_label(*pair) for pair in selected), sep="\n")
        return 0
    cv2.setNumThreads(1)
    options.work.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=options.work) as scratch, threadpool_limits(1):
        inputs = Inputs(options, Path(scratch).resolve())
        if options.profile:
            for group, case in selected:
                print(f"\n### {format_label(group, case)}\n")
                print_profile(case.prepare(inputs, *case.arguments).subject)
            return 0
        rows = time_cases(selected, inputs, options.seconds)
    if options.json:
        options.json.parent.mkdir(parents=True, exist_ok=True)
        options.json.write_text(json.dumps([asdict(row) for row in rows], indent=1))
    return int(any(not row.rival for row in rows))


if __name__ == "__main__":
    sys.exit(main(tyro.cli(Options, prog="python -m benchmarks", description=__doc__)))
