"""Time the stabilize job against a plain process pool: medians of interleaved runs, excluding start-up.

python -m benchmarks.cluster.overhead --clips DIRECTORY

Start-up is the time that the same command takes for one 12-frame clip per worker.
"""

import shutil
import sys
import tempfile
import time
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import tyro

from benchmarks.clips import ClipOptions
from benchmarks.cluster.inputs import write_clips
from benchmarks.processes import run_command, use_one_thread
from benchmarks.tables import Cell, print_table
from vstab.config import StabilizerConfig


@dataclass(frozen=True, kw_only=True)
class Options:
    clips: tuple[Path, ...] = ()
    """Video files, or directories of them. Default: generated clips."""
    copies: int = 3
    workers: tuple[int, ...] = (1, 2)
    repeats: int = 3
    encoder_preset: str = "veryfast"
    networks: tuple[str, ...] = StabilizerConfig().networks


def time_runner(runner: str, source: Path, worker_count: int, options: Options) -> float:
    """Return the wall seconds that `runner`, "pool" or "job", takes to stabilize `source`."""
    with tempfile.TemporaryDirectory() as output:
        if runner == "pool":
            command = ["benchmarks.cluster.bare_pool", source, output, worker_count, options.encoder_preset]
        else:
            command = ["jobs.cli", "stabilize", "--input", source, "--output", output, "--cpus", worker_count]
            command += ["--cpus-per-task=1", "--encoder-preset", options.encoder_preset, "--networks"]
        start_s = time.perf_counter()
        run_command(sys.executable, "-m", *command, *options.networks)
        return time.perf_counter() - start_s


def compare_runners(corpus: Path, worker_count: int, options: Options) -> list[Cell]:
    stubs = write_clips(corpus.with_name(f"stubs-{worker_count}"), worker_count, frame_count=12)
    time_runner("pool", stubs, worker_count, options)  # Populates the cache of compiled kernels.
    stubs_s, runs_s = defaultdict(list), defaultdict(list)
    for repeat in range(options.repeats):
        for runner in ("job", "pool") if repeat % 2 else ("pool", "job"):
            stubs_s[runner].append(time_runner(runner, stubs, worker_count, options))
            runs_s[runner].append(time_runner(runner, corpus, worker_count, options))
    pool_s, job_s = (median(runs_s[runner]) - median(stubs_s[runner]) for runner in ("pool", "job"))
    return [worker_count, pool_s, job_s, job_s / pool_s, median(stubs_s["pool"]), median(stubs_s["job"])]


def main(options: Options) -> None:
    use_one_thread()
    with tempfile.TemporaryDirectory() as directory:
        (corpus := Path(directory, "clips")).mkdir()
        clips = ClipOptions(clips=options.clips).list_sources() * options.copies
        for index, clip in enumerate(clips):
            shutil.copyfile(clip, corpus / f"{index}-{clip.name}")
        header = ["workers", "pool, s", "job, s", "job / pool", "pool's start-up, s", "job's start-up, s"]
        rows = (compare_runners(corpus, worker_count, options) for worker_count in options.workers)
        print_table(f"{len(clips)} clips", header, rows, decimals=2)


if __name__ == "__main__":
    main(tyro.cli(Options))
