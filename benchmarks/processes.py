"""Limit and measure processes, and run the library or the job in a subprocess."""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Literal

from vstab.video.config import EncoderConfig

type Action = Literal["stabilize", "transcode"]


def use_one_thread() -> None:
    """Limit future subprocesses to one thread. No option controls vid.stab's and BLAS's thread pools."""
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", OPENCV_FOR_THREADS_NUM="1")


def pin_to_core(core: int | None) -> int:
    """Pin this process to `core`, or to the last available core if it is None, and return the core."""
    core = max(os.sched_getaffinity(0)) if core is None else core
    os.sched_setaffinity(0, {core})
    return core


def measure_cpu_s(workload: Callable[[], object]) -> float:
    start_s = time.process_time()
    workload()
    return time.process_time() - start_s


def run_library(
    action: Action, sources: list[Path], destination: Path, encoder: EncoderConfig
) -> list[float]:
    """Convert `sources` sequentially in one subprocess, and return each one's wall time in seconds."""
    arguments = action, json.dumps(asdict(encoder)), destination, *sources
    output = run_command(sys.executable, "-m", "benchmarks.convert", *arguments)
    return [float(line) for line in output.split()]


def run_job(source: Path, destination: Path, encoder: EncoderConfig) -> None:
    """Run `steadytrack stabilize` on a local one-CPU Ray, with a new output directory to prevent resuming."""
    with tempfile.TemporaryDirectory(dir=destination.parent) as output:
        options = ["--input", source, "--output", output, "--encoder-preset", encoder.encoder_preset]
        if encoder.crf is not None:
            options += ["--crf", encoder.crf]
        run_command(Path(sys.executable).with_name("steadytrack"), "stabilize", "--cpus", 1, *options)
        (video,) = Path(output, "videos").iterdir()
        shutil.move(video, destination)


def read_peak_memory_mb(pid: int) -> float:
    """Return the peak resident memory of process `pid`, which psutil lacks, or 0 if it has exited."""
    with suppress(OSError):
        if match := re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text()):
            return int(match[1]) * 1024 / 1e6
    return 0


def run_command(*command: object) -> str:
    """Run `command` and return its stdout. If it fails, raise `SystemExit` with its output."""
    argv = list(map(str, command))
    # CPU pinning and memory measurement would not apply to workers on a remote cluster.
    environment = {name: value for name, value in os.environ.items() if name != "RAY_ADDRESS"}
    result = subprocess.run(argv, capture_output=True, text=True, env=environment)
    if result.returncode:
        raise SystemExit(f"{' '.join(argv)} failed:\n{result.stdout}{result.stderr}")
    return result.stdout
