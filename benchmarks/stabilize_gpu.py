"""Measure milliseconds per frame, without the codecs, for concurrent processes on one device.

Each process stabilizes a synthetic 4:2:0 clip from memory, forwards and backwards, on one thread.
"""

import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from itertools import cycle, islice
from threading import Barrier

import cv2
import tyro

from benchmarks.clips import SIZES_PX, Size
from benchmarks.processes import use_one_thread
from benchmarks.tables import Cell, print_table
from vstab import DeviceError, Frame, StabilizerConfig, stabilize_frames
from vstab.devices import resolve_torch_device
from vstab.synthetic import generate_shaky_path, render_frames

_DISTINCT_FRAME_COUNT = 48
_ALL_NETWORKS = StabilizerConfig(networks=("coarse", "fine", "margin"))


@dataclass(frozen=True, kw_only=True)
class Options:
    device: str = "cuda"
    """cuda, cuda:N, cpu, or torch-cpu to run the GPU code on the CPU."""
    processes: tuple[int, ...] = (1, 4, 8, 16)
    """Process counts, one per table row."""
    frames: int = 600
    """Number of frames per process."""
    size: Size = "1080p"
    stabilizer: StabilizerConfig = _ALL_NETWORKS


def generate_frames(frame_count: int, size: Size) -> list[Frame]:
    width, height = SIZES_PX[size]
    frames = []
    for image in render_frames(generate_shaky_path(frame_count), *SIZES_PX["360p"]):
        luma, *chroma = cv2.split(cv2.cvtColor(image, cv2.COLOR_RGB2YUV))
        subsampled = (cv2.resize(plane, (width // 2, height // 2)) for plane in chroma)
        frames.append(Frame(planes=(cv2.resize(luma, (width, height)), *subsampled), time_s=0))
    return frames


def time_worker(options: Options, barrier: Barrier) -> tuple[float, float]:
    """Return the timed pass's start and end, in seconds. A warm-up compiles kernels and starts the device."""
    try:
        distinct_frames = generate_frames(min(options.frames, _DISTINCT_FRAME_COUNT), options.size)

        def run_pass(frame_count: int) -> None:
            looped = islice(cycle(distinct_frames + distinct_frames[-2:0:-1]), frame_count)
            frames = (replace(frame, time_s=index / 30) for index, frame in enumerate(looped))
            for _ in stabilize_frames(frames, options.stabilizer, device=options.device):
                pass

        run_pass(len(distinct_frames))
    finally:
        barrier.wait()  # Also after an error, or the other workers would deadlock.
    start_s = time.monotonic()
    run_pass(options.frames)
    return start_s, time.monotonic()


def measure_row(options: Options, process_count: int) -> list[Cell]:
    context = multiprocessing.get_context("spawn")
    with context.Manager() as manager, ProcessPoolExecutor(process_count, context) as pool:
        barriers = [manager.Barrier(process_count)] * process_count
        starts_s, ends_s = zip(*pool.map(time_worker, [options] * process_count, barriers), strict=True)
    per_process_ms = 1000 * (max(ends_s) - min(starts_s)) / options.frames
    return [process_count, per_process_ms / process_count, per_process_ms]


def main(options: Options) -> None:
    try:
        resolve_torch_device(options.device)
    except DeviceError as error:
        raise SystemExit(str(error)) from None
    use_one_thread()
    header = ["processes", "ms per frame, aggregate", "ms per frame, per process"]
    rows = (measure_row(options, process_count) for process_count in options.processes)
    print_table(f"{options.size} on {options.device}, without the codecs", header, rows, decimals=2)


if __name__ == "__main__":
    main(tyro.cli(Options, description=__doc__, config=(tyro.conf.OmitArgPrefixes,)))
