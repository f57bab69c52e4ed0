"""Benchmark cases: a steadytrack workload and the baselines that it is compared with."""

import shutil
import sys
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.processes import run_command

type Workload = Callable[[], object]
type ComparisonFactory = Callable[..., Comparison]


class Baseline(NamedTuple):
    name: str
    workload: Workload
    is_peer: bool = False
    """A peer does the same job. Any other baseline is a lower bound: it does only the unavoidable part."""
    overheads: tuple[Workload, Workload] | None = None
    """Workloads whose times are subtracted from the subject's and the baseline's, respectively."""


class Comparison(NamedTuple):
    """A steadytrack workload and its baselines. Reported times are divided by `unit_count`."""

    subject: Workload
    baselines: list[Baseline]
    unit_count: int = 1
    unit: str = "run"


class Case:
    """A named benchmark. `prepare(inputs, *arguments)` builds its comparison and is not timed.

    `name` contains the timed subcommand or calls; a test uses it to check that each one has a case.
    """

    def __init__(self, name: str, input_name: str, prepare: ComparisonFactory, *arguments: object) -> None:
        self.name, self.input_name, self.prepare, self.arguments = name, input_name, prepare, arguments


@dataclass(frozen=True)
class PythonCommand:
    """A workload in a new interpreter. Its time includes start-up, and its wall time is reported too."""

    arguments: tuple[object, ...]
    output_directory: Path | None = None
    """Removed before each run, so that no job resumes."""

    def __call__(self, *interpreter_options: object) -> None:
        if self.output_directory and self.output_directory.exists():
            shutil.rmtree(self.output_directory)
        run_command(sys.executable, *interpreter_options, *self.arguments)


def build_loop(function: Callable[[Any], object], items: Iterable[Any]) -> Workload:
    """Return a workload that calls `function` on each of `items` and discards the results."""
    item_list = list(items)
    return lambda: consume_items(map(function, item_list))


def consume_items(items: Iterable[object]) -> None:
    deque(items, maxlen=0)
