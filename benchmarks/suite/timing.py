"""Timing and profiling of workloads."""

import cProfile
import pstats
import resource
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from typing import NamedTuple

import psutil

from benchmarks.suite.case import Comparison, PythonCommand, Workload

_POLL_INTERVAL_S = 0.2
_MIN_SINGLE_ROUND_S = 2
"""A shorter first round may be dominated by imports, so a second round always follows it."""
_PROFILE_LINE_COUNT = 35


class Timing(NamedTuple):
    cpu_s: float
    wall_s: float


def time_comparison(comparison: Comparison, min_duration_s: float) -> dict[Workload, Timing | str]:
    """Return each workload's minimum times, or its error message. The subject's errors are raised.

    Workloads run round-robin until each has run for `min_duration_s` in total.
    """
    rounds: dict[Workload, list[Timing]] = {comparison.subject: []}
    for baseline in comparison.baselines:
        rounds |= {workload: [] for workload in (baseline.workload, *(baseline.overheads or ()))}
    errors: dict[Workload, Timing | str] = {}

    def is_pending(workload: Workload) -> bool:
        total_s = sum(timing.wall_s for timing in rounds[workload])
        return total_s < min_duration_s or (len(rounds[workload]) < 2 and total_s < _MIN_SINGLE_ROUND_S)

    if not isinstance(comparison.subject, PythonCommand):
        comparison.subject()  # Untimed warm-up, which may compile kernels.
    while pending := list(filter(is_pending, rounds)):
        for workload in pending:
            measure_time = _time_process_tree if isinstance(workload, PythonCommand) else _time_call
            try:
                rounds[workload].append(measure_time(workload))
            except (Exception, SystemExit) as error:
                if workload is comparison.subject:
                    raise
                errors[workload] = format_error(error)
                del rounds[workload]
    return {key: Timing(*map(min, zip(*timings, strict=True))) for key, timings in rounds.items()} | errors


def format_error(error: BaseException) -> str:
    return (str(error).strip() or type(error).__name__).splitlines()[-1]


def print_profile(workload: Workload) -> None:
    """Profile `workload`. For a job this covers the driver; the library cases cover the workers' code."""
    with tempfile.NamedTemporaryFile() as profile_file:
        if isinstance(workload, PythonCommand):
            workload("-m", "cProfile", "-o", profile_file.name)
        else:
            workload()
            with cProfile.Profile() as profile:
                workload()
            profile.dump_stats(profile_file.name)
        stats = pstats.Stats(profile_file.name).strip_dirs()
    for sort_key in ("cumulative", "tottime"):
        stats.sort_stats(sort_key).print_stats(_PROFILE_LINE_COUNT)


def _time_call(workload: Workload, *, include_self: bool = True) -> Timing:
    def read_clocks() -> Timing:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        cpu_s = usage.ru_utime + usage.ru_stime + include_self * time.process_time()
        return Timing(cpu_s, time.perf_counter())

    start = read_clocks()
    workload()
    end = read_clocks()
    return Timing(end.cpu_s - start.cpu_s, end.wall_s - start.wall_s)


def _time_process_tree(workload: Workload) -> Timing:
    """Time `workload` by polling descendant processes: Ray never reaps workers, so rusage omits them."""
    cpu_s_by_pid: dict[int, float] = {}
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(_time_call, workload, include_self=False)
        while wait([future], _POLL_INTERVAL_S).not_done:
            for process in psutil.Process().children(recursive=True):
                with suppress(psutil.Error):
                    cpu_s_by_pid[process.pid] = sum(process.cpu_times()[:2])
    timing = future.result()
    return Timing(max(timing.cpu_s, sum(cpu_s_by_pid.values())), timing.wall_s)
