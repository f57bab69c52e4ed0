"""Stabilize thousands of 3-frame clips, 1% of them invalid, and rerun the same command.

python -m benchmarks.cluster.scale --clips 1000 10000
"""

import json
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import pyarrow.parquet as pq
import tyro

from benchmarks.cluster.inputs import write_clips
from benchmarks.processes import read_peak_memory_mb
from benchmarks.tables import Cell, print_table

_INVALID_PERIOD, _FRAME_COUNT = 100, 3


@dataclass(frozen=True, kw_only=True)
class Options:
    clips: tuple[int, ...] = (1000, 10000)
    cpus: int = 2


def time_job(source: Path, output: Path, cpu_count: int) -> tuple[float, float]:
    """Stabilize `source`; return the seconds excluding Ray's start-up, and the driver's peak memory in MB."""
    command = [sys.executable, "-m", "jobs.cli", "stabilize", f"--input={source}", f"--output={output}"]
    command += ["--ray-address=local", f"--cpus={cpu_count}", "--encoder-preset=ultrafast", "--networks"]
    start_s, peak_mb, log = time.perf_counter(), 0.0, output.with_suffix(".log")
    with log.open("w") as stream, subprocess.Popen(command, stdout=stream, stderr=stream) as driver:
        while driver.poll() is None:
            peak_mb = max(peak_mb, read_peak_memory_mb(driver.pid))
            time.sleep(0.05)
    elapsed_s = time.perf_counter() - start_s
    if "Results are in" not in log.read_text():
        raise SystemExit(log.read_text()[-3000:])
    return elapsed_s - json.loads((output / "run.json").read_text())["timings"]["startup_s"], peak_mb


def measure_corpus(clip_count: int, cpu_count: int) -> list[Cell]:
    with tempfile.TemporaryDirectory() as directory:
        source, output = Path(directory, "clips"), Path(directory, "stabilized")
        write_clips(source, clip_count, frame_count=_FRAME_COUNT, invalid_period=_INVALID_PERIOD)
        first_s, first_mb = time_job(source, output, cpu_count)
        retry_s, retry_mb = time_job(source, output, cpu_count)

        rows = pq.read_table(output / "tables/clips").to_pylist()
        ok, failed = ([row for row in rows if (row["status"] == "ok") == is_ok] for is_ok in (True, False))
        assert [source / row["source"] for row in rows] == sorted(source.rglob("*.mp4"))
        assert [output / row["output"] for row in ok] == sorted(output.glob("videos/*/*"))
        assert pq.read_table(output / "tables/frames").num_rows == _FRAME_COUNT * len(ok)
        assert len(failed) == clip_count // _INVALID_PERIOD

        for row in failed:
            (source / row["source"]).unlink()
        time_job(source, output, cpu_count)
        noop_s, _ = time_job(source, output, cpu_count)
    peak_mb = max(first_mb, retry_mb)
    return [clip_count, len(ok), len(failed), first_s, 1e3 * first_s / clip_count, peak_mb, retry_s, noop_s]


def main(options: Options) -> None:
    reruns = ["rerun that retries failures, s", "no-op rerun, s"]
    header = ["clips", "ok", "failed", "run, s", "ms per clip", "driver's peak MB", *reruns]
    rows = (measure_corpus(clip_count, options.cpus) for clip_count in options.clips)
    print_table(f"3-frame clips on {options.cpus} CPUs, excluding Ray's start-up", header, rows, decimals=1)


if __name__ == "__main__":
    main(tyro.cli(Options))
