"""Measure a worker's peak resident memory at default settings, for a clip and for one ten times as long.

The long clip loops the short one forwards and backwards, so that no scene cut flushes the buffers.
The short one must exceed the stabilizer's and the encoder's look-ahead: about 150 frames or more.
Memory is read from /proc, so this needs Linux.
"""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import psutil
import tyro

from benchmarks.clips import ClipOptions, Size, count_frames
from benchmarks.processes import read_peak_memory_mb, run_job, run_library, use_one_thread
from benchmarks.tables import Cell, print_table
from vstab.video.config import EncoderConfig

LOOP_COUNT = 5
POLL_INTERVAL_S = 0.1
ENCODER = EncoderConfig()


@dataclass(frozen=True, kw_only=True)
class Options(ClipOptions):
    size: Size = "1080p"
    """Resolution that the clips are scaled to."""
    job: bool = False
    """Measure the Ray worker of a `steadytrack stabilize` job instead of a library process."""


def poll_peak_mb(workload: Callable[[], object], pattern: str) -> float:
    """Run `workload`, and return the peak memory of the descendants with `pattern` in their command line."""
    peak_mb = 0.0
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(workload)
        while wait([future], POLL_INTERVAL_S).not_done:
            for process in psutil.Process().children(recursive=True):
                with suppress(psutil.Error):  # The process has exited.
                    if pattern in " ".join(process.cmdline()):
                        peak_mb = max(peak_mb, read_peak_memory_mb(process.pid))
    future.result()
    if not peak_mb:
        raise SystemExit(f"/proc reported no peak memory for a process that matches {pattern!r}")
    return peak_mb


def measure_peak_mb(options: Options, clip: Path) -> float:
    output = options.make_clip_path("memory", clip.stem)
    if options.job:
        return poll_peak_mb(partial(run_job, clip, output, ENCODER), "ray::")
    return poll_peak_mb(partial(run_library, "stabilize", [clip], output, ENCODER), "benchmarks.convert")


def measure_rows(options: Options) -> Iterator[list[Cell]]:
    for index, source in enumerate(options.list_sources()):
        short_clip = options.prepare_clip(source, options.size)
        cycle = options.prepare_clip(source, options.size, append_reversed=True)
        long_clip = options.derive_clip(
            cycle, "looped", "-stream_loop", LOOP_COUNT - 1, "-i", cycle, "-c", "copy"
        )
        if index == 0:  # The first run after an install compiles kernels, which takes extra memory.
            run_library("stabilize", [short_clip], options.make_clip_path("memory", short_clip.stem), ENCODER)
        short_mb, long_mb = measure_peak_mb(options, short_clip), measure_peak_mb(options, long_clip)
        growth = f"{long_mb / short_mb - 1:+.1%}"
        yield [source.name, count_frames(short_clip), short_mb, count_frames(long_clip), long_mb, growth]


def main(options: Options) -> None:
    use_one_thread()
    title = f"Peak memory of {'a Ray worker' if options.job else 'the library'} at {options.size}"
    print_table(title, ["clip", "frames", "MB", "frames", "MB", "growth"], measure_rows(options), decimals=0)


if __name__ == "__main__":
    main(tyro.cli(Options, description=__doc__))
