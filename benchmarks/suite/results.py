"""Result rows and their Markdown tables."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from benchmarks.suite.case import Case, Comparison, PythonCommand, Workload
from benchmarks.suite.timing import Timing
from benchmarks.tables import Cell, print_table

_WORST_ROW_COUNT = 10
_MIN_EXCESS_S = 0.1
"""For a case's whole input. Below this, a large ratio only means that the baseline's time is near zero."""
_HEADER = ("case", "input", "steadytrack", "baseline", "baseline time", "ratio")


@dataclass(frozen=True, kw_only=True)
class Row:
    """One object of --json: `ours` is the subject and `rival` the baseline.

    Times are per unit. Wall times are set only if the subject is a subprocess.
    """

    group: str
    case: str
    input: str
    units: int = 0
    unit: str = ""
    ours_cpu_s: float | None = None
    ours_wall_s: float | None = None
    rival: str = ""
    is_peer: bool = False
    rival_cpu_s: float | None = None
    rival_wall_s: float | None = None
    ratio: float | None = None
    """The subject's CPU time divided by the baseline's."""
    problem: str | None = None
    """The error message of a workload that failed."""


def build_rows(
    group: str, case: Case, comparison: Comparison, timings: dict[Workload, Timing | str]
) -> Iterator[Row]:
    """Yield one row per baseline of `comparison`, from the `timings` that `time_comparison` returned."""
    subject, baselines, unit_count, unit = comparison

    def compute_unit_timing(workload: Workload, overhead: Workload | None) -> Timing | str:
        total, excluded = timings[workload], timings[overhead] if overhead else Timing(0, 0)
        if isinstance(total, str) or isinstance(excluded, str):
            return total if isinstance(total, str) else excluded
        return Timing(*((a - b) / unit_count for a, b in zip(total, excluded, strict=True)))

    has_wall_time = isinstance(subject, PythonCommand)
    case_row = Row(group=group, case=case.name, input=case.input_name, units=unit_count, unit=unit)
    for name, workload, is_peer, overheads in baselines:
        row = replace(case_row, rival=name, is_peer=is_peer)
        timing, reference = map(compute_unit_timing, (subject, workload), overheads or (None, None))
        if isinstance(timing, Timing):
            row = replace(row, ours_cpu_s=timing.cpu_s, ours_wall_s=timing.wall_s if has_wall_time else None)
        if isinstance(timing, str) or isinstance(reference, str):
            yield replace(row, problem=str(timing if isinstance(timing, str) else reference))
        else:
            wall_s = reference.wall_s if has_wall_time else None
            ratio = timing.cpu_s / reference.cpu_s if reference.cpu_s > 0 else None
            yield replace(row, rival_cpu_s=reference.cpu_s, rival_wall_s=wall_s, ratio=ratio)


def print_rows(title: str, rows: Iterable[Row]) -> None:
    print_table(title, _HEADER, map(_format_cells, rows), decimals=2)


def print_worst_ratios(rows: list[Row]) -> None:
    """Print the `rows` with the highest ratios. Lower bounds are unattainable, so they are listed apart."""
    slower = [r for r in rows if ((r.ours_cpu_s or 0) - (r.rival_cpu_s or 0)) * r.units >= _MIN_EXCESS_S]
    for title, is_peer in (("Worst ratios to a peer", True), ("Worst ratios to a lower bound", False)):
        if selected := [row for row in slower if row.ratio and row.is_peer == is_peer]:
            print_rows(title, sorted(selected, key=lambda row: -(row.ratio or 0))[:_WORST_ROW_COUNT])


def _format_cells(row: Row) -> list[Cell]:
    baseline = f"{row.rival} ({'peer' if row.is_peer else 'lower bound'})" if row.rival else None
    timing = _format_timing(row.ours_cpu_s, row.ours_wall_s, row.unit)
    error = row.problem and f"not timed: {row.problem}"
    reference = error or _format_timing(row.rival_cpu_s, row.rival_wall_s)
    return [row.case, row.input, timing, baseline, reference, row.ratio]


def _format_timing(cpu_s: float | None, wall_s: float | None, unit: str = "run") -> str | None:
    if cpu_s is None:
        return None
    text = _format_duration(cpu_s) + ("" if unit == "run" else f" per {unit}")
    return text if wall_s is None else f"{text} (wall {_format_duration(wall_s)})"


def _format_duration(seconds: float) -> str:
    scale, unit = (1, "s") if seconds >= 0.9995 else (1e3, "ms") if seconds >= 0.9995e-3 else (1e6, "µs")
    return f"{seconds * scale:.3g} {unit}"
