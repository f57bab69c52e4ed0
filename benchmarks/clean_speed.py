"""Measure the cost of cleaning per frame at 1280x720, against a full-size decode of the same JPEGs.

Everything runs in one process, on one thread pinned to one core, on labels with mixed noise. CPU times
include each method's own decoding, and are medians of interleaved rounds after one warm-up round.
"""

import os
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from statistics import median
from typing import get_args

import cv2
import numpy as np
import tyro

from benchmarks.labelled import cache_jpegs, find_clips, get_cache_key, read_images, read_track
from benchmarks.processes import measure_cpu_s, pin_to_core, use_one_thread
from benchmarks.tables import Cell, print_table
from trackclean import clean_track
from trackclean.config import CleanConfig, Method
from trackclean.faults import corrupt_labels
from trackclean.frames import ImageFrames
from trackclean.synthetic import SequenceConfig, SyntheticSequence
from trackclean.track import Track

SIZE_PX = (1280, 720)
METHODS: tuple[Method, ...] = get_args(Method)


@dataclass(frozen=True, kw_only=True)
class Options:
    clips: Path | None = None
    """A directory of NAME.mp4 and NAME.txt pairs, resized to 1280x720. Default: one synthetic sequence."""
    names: tuple[str, ...] = ()
    """Use only the clips with these names."""
    frames: int = 300
    """Maximum number of frames per sequence."""
    rounds: int = 5
    core: int | None = None
    """The CPU core to run on. Default: the last one."""
    work: Path = Path("build/benchmarks")
    """Directory that caches the frames as JPEGs between runs."""


def load_sequences(
    options: Options, size_px: tuple[int, int] = SIZE_PX
) -> Iterator[tuple[str, list[Path], Track]]:
    """Yield the name, JPEG paths and true track of each sequence, at `size_px` (width, height)."""
    if options.clips is None:
        config = SequenceConfig(frames=options.frames, size_px=size_px, target_px=(160, 120), speed_px=8)
        sequence = SyntheticSequence(config)
        yield "generated", cache_jpegs(sequence, len(sequence), options.work, config), sequence.track
        return
    for clip in find_clips(options.clips, options.names):
        track = read_track(clip, options.frames)
        scales = np.divide(size_px, next(read_images(clip, 1)).shape[1::-1])
        images = read_images(clip, len(track))
        resized = (cv2.resize(image, size_px, interpolation=cv2.INTER_CUBIC) for image in images)
        paths = cache_jpegs(resized, len(track), options.work, (get_cache_key(clip), size_px))
        yield clip.stem, paths, replace(track, boxes=track.boxes * np.tile(scales, 2))


def decode_images(paths: list[Path]) -> None:
    for path in paths:
        cv2.imread(str(path))


def build_cleaning_workload(paths: list[Path], true_track: Track) -> Callable[..., object]:
    """Return `clean_track` bound to the frames at `paths` and to `true_track` with mixed noise."""
    boxes = corrupt_labels(true_track.boxes, "mixed").boxes
    return partial(clean_track, ImageFrames(paths), boxes, true_track.visible)


def measure_costs_ms(paths: list[Path], true_track: Track, round_count: int) -> list[float]:
    """Return the CPU ms per frame of the plain decode, then of each of `METHODS`."""
    clean = build_cleaning_workload(paths, true_track)
    workloads: list[Callable[[], object]] = [partial(decode_images, paths)]
    workloads += [partial(clean, CleanConfig(method=method)) for method in METHODS]
    times_s: dict[Callable[[], object], list[float]] = {workload: [] for workload in workloads}
    for round_index in range(round_count + 1):
        for workload in workloads[:: -1 if round_index % 2 else 1]:
            times_s[workload].append(measure_cpu_s(workload))
    return [1000 * median(samples_s[1:]) / len(paths) for samples_s in times_s.values()]


def measure_rows(options: Options) -> Iterator[list[Cell]]:
    def build_row(label: str, costs_ms: list[float]) -> list[Cell]:
        return [label, *costs_ms, *(cost_ms / costs_ms[0] for cost_ms in costs_ms[1:])]

    measured_ms, frame_counts = [], []
    for name, paths, true_track in load_sequences(options):
        measured_ms.append(measure_costs_ms(paths, true_track, options.rounds))
        frame_counts.append(len(paths))
        yield build_row(name, measured_ms[-1])
    yield build_row("**all frames**", np.average(measured_ms, 0, frame_counts).tolist())


def main(options: Options) -> None:
    if min(options.rounds, options.frames) < 1:
        raise SystemExit(f"--rounds ({options.rounds}) and --frames ({options.frames}) must be at least 1")
    core = pin_to_core(options.core)
    # Until it has freed a large block, glibc can return each decoded frame's memory to the kernel. That
    # doubles the cost of the plain decode, and would bias the ratios towards the methods.
    np.empty(30 << 20, np.uint8)
    title = f"Cleaning at 1280x720, in CPU ms per frame, on core {core}, {options.rounds} rounds"
    header = ["sequence", "plain decode", *METHODS, *(f"{method} / decode" for method in METHODS)]
    print_table(title, header, measure_rows(options), decimals=2)


if __name__ == "__main__":
    environment = dict(os.environ)
    use_one_thread()
    if environment != dict(os.environ):  # Restart, because BLAS sizes its thread pool on import.
        os.execv(sys.executable, sys.orig_argv)
    main(tyro.cli(Options, description=__doc__))
