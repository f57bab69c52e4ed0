"""Measure the time per frame that stabilization adds to a plain transcode, for steadytrack and vid.stab.

Every run is a new process on one thread, pinned to the same core, encoding with x264 ultrafast. Each
stabilizer's baseline is a plain transcode through its own FFmpeg libraries. Start-up is the time for a stub
of five frames, and is subtracted from the per-frame values. Times are medians of interleaved rounds.
"""

import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from statistics import fmean, median
from typing import NamedTuple

import tyro

from benchmarks.clips import ClipOptions, Size, count_frames
from benchmarks.convert import Converter
from benchmarks.ffmpeg import find_vidstabs
from benchmarks.processes import Action, pin_to_core, run_job, run_library, use_one_thread
from benchmarks.tables import Cell, print_table
from vstab.video.config import EncoderConfig

ENCODER = EncoderConfig(codec="h264", encoder_preset="ultrafast", crf=20)
STUB_FRAME_COUNT = 5
"""vid.stab's L1 path optimizer needs at least 4."""
STEADYTRACK = "steadytrack"


@dataclass(frozen=True, kw_only=True)
class Options(ClipOptions):
    sizes: tuple[Size, ...] = ("360p", "1080p")
    """Resolutions that the clips are scaled to, with grain added above 360p."""
    rounds: int = 5
    """Number of runs per stabilizer and clip."""
    core: int | None = None
    """The CPU core to run on. Default: the last one."""
    job: bool = False
    """Time the whole `steadytrack stabilize` job. Ray's start-up time varies, so use long clips."""


class Timing(NamedTuple):
    startup_s: float
    processing_s: float
    """The time for the clip's frames after the first `STUB_FRAME_COUNT`."""


type Timer = Callable[[Path, Path, Path], Timing]
"""Takes (stub, clip, destination), and converts the stub and then the clip that it was trimmed from."""


class Cost(NamedTuple):
    startup_s: float
    end_to_end_s: float
    baseline_ms: float
    stabilizer_ms: float
    added_ms: float


def time_program(converter: Converter, stub: Path, clip: Path, destination: Path) -> Timing:
    start_s = time.perf_counter()
    converter(stub, destination, ENCODER)
    stub_s = time.perf_counter() - start_s
    converter(clip, destination, ENCODER)
    clip_s = time.perf_counter() - start_s - stub_s
    return Timing(stub_s, clip_s - stub_s)


def time_library(action: Action, stub: Path, clip: Path, destination: Path) -> Timing:
    # Python's start-up time varies by more than a short clip takes, so both are timed in one process.
    start_s = time.perf_counter()
    _, warm_stub_s, clip_s = run_library(action, [stub, stub, clip], destination, ENCODER)
    return Timing(time.perf_counter() - start_s - clip_s - warm_stub_s, clip_s - warm_stub_s)


def build_timers(use_job: bool) -> dict[str, tuple[Timer, Timer]]:
    """Return the (baseline, stabilizer) timers by stabilizer name. `use_job` times steadytrack as a job."""
    timer = partial(time_program, run_job) if use_job else partial(time_library, "stabilize")
    timers: dict[str, tuple[Timer, Timer]] = {STEADYTRACK: (partial(time_library, "transcode"), timer)}
    for peer in find_vidstabs():
        timers[peer.name] = (
            partial(time_program, peer.transcode_clip),
            partial(time_program, peer.stabilize_clip),
        )
    return timers


def measure_costs(
    options: Options, timers: dict[str, tuple[Timer, Timer]], stub: Path, clip: Path
) -> dict[str, Cost]:
    if (frame_count := count_frames(clip)) <= STUB_FRAME_COUNT:
        raise SystemExit(f"{clip} has {frame_count} frames; timing needs more than {STUB_FRAME_COUNT}")
    samples = defaultdict(list)
    for round_index in range(options.rounds):
        for name, (time_baseline, time_stabilizer) in list(timers.items())[:: -1 if round_index % 2 else 1]:
            baseline = time_baseline(stub, clip, options.make_clip_path("speed", "baseline"))
            timing = time_stabilizer(stub, clip, options.make_clip_path(f"speed/{name}", clip.stem))
            base_ms, total_ms = (
                1000 * t.processing_s / (frame_count - STUB_FRAME_COUNT) for t in (baseline, timing)
            )
            samples[name].append(Cost(timing.startup_s, sum(timing), base_ms, total_ms, total_ms - base_ms))
    return {name: average_costs(median, costs) for name, costs in samples.items()}


def average_costs(average: Callable[[tuple[float, ...]], float], costs: list[Cost]) -> Cost:
    return Cost(*map(average, zip(*costs, strict=True)))


def build_added_cost_row(label: str, costs: dict[str, Cost]) -> list[Cell]:
    min_peer_ms = min((cost.added_ms for name, cost in costs.items() if name != STEADYTRACK), default=0)
    ratio = costs[STEADYTRACK].added_ms / min_peer_ms if min_peer_ms > 0 else None
    return [label, *(cost.added_ms for cost in costs.values()), ratio]


def print_costs(size: Size, costs_by_clip: dict[str, dict[str, Cost]]) -> None:
    names = list(next(iter(costs_by_clip.values())))
    means = {name: average_costs(fmean, [costs[name] for costs in costs_by_clip.values()]) for name in names}
    header = ["clip", *names, f"{STEADYTRACK} / the faster vid.stab"]
    rows = [build_added_cost_row(*item) for item in (*costs_by_clip.items(), ("**mean**", means))]
    print_table(f"Added cost at {size}, in ms per frame", header, rows, decimals=2)
    header = ["", "start-up, s", "end to end, s", "transcode, ms/frame", "stabilize, ms/frame", "added"]
    rows = [[name, *cost] for name, cost in means.items()]
    print_table(f"Times at {size}, mean over clips", header, rows, decimals=2)


def main(options: Options) -> None:
    if options.rounds < 1:
        raise SystemExit(f"--rounds must be at least 1; got {options.rounds}")
    sources, timers = options.list_sources(), build_timers(options.job)
    stub_options = replace(options, frames=STUB_FRAME_COUNT)
    inputs = {
        size: {
            path.name: (stub_options.prepare_clip(path, size), options.prepare_clip(path, size))
            for path in sources
        }
        for size in options.sizes
    }
    use_one_thread()
    core = pin_to_core(options.core)
    print(f"The {'job' if options.job else 'library'}, on core {core}, {options.rounds} rounds.")
    print(f"Inputs are in {options.work}/inputs, and outputs in {options.work}/speed.")
    for size, clips in inputs.items():
        # Warm up: the first run after an install compiles kernels.
        stub, _ = next(iter(clips.values()))
        run_library("stabilize", [stub], options.make_clip_path("speed", "baseline"), ENCODER)
        print_costs(size, {name: measure_costs(options, timers, *pair) for name, pair in clips.items()})


if __name__ == "__main__":
    main(tyro.cli(Options, description=__doc__))
