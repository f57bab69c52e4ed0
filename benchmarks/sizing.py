"""Measure CPU time per frame, for sizing a cluster (see docs/guides/cluster.md).

Everything runs on one thread in one process, after a warm-up run. CPU time is less sensitive to other load
than wall time. Each value is the median of the rounds, averaged over the clips.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import fmean, median
from unittest.mock import patch

import cv2
import torch
import tyro
from threadpoolctl import threadpool_limits

from benchmarks import clean_speed
from benchmarks.clips import ClipOptions, count_frames
from benchmarks.convert import Converter, reencode_clip, stabilize_clip
from benchmarks.processes import measure_cpu_s
from benchmarks.tables import Cell, print_table
from vstab.config import StabilizerConfig
from vstab.motion.analysis import MotionFrame
from vstab.render.renderer import RenderResult
from vstab.video.config import EncoderConfig


@dataclass(frozen=True, kw_only=True)
class Options(ClipOptions):
    tracking: Path | None = None
    """A directory of NAME.mp4 and NAME.txt pairs to clean. Default: one synthetic sequence."""
    names: tuple[str, ...] = ()
    """Clean only the clips with these names."""
    rounds: int = 3


def measure_row(
    name: str, workloads: Sequence[tuple[Callable[[], object], int]], round_count: int
) -> list[Cell]:
    """Return `name` and the mean, min and max CPU ms per frame of (function, frame count) `workloads`."""
    workloads[0][0]()  # Warm up.
    costs_ms = [
        1000 * median(measure_cpu_s(workload) for _ in range(round_count)) / frame_count
        for workload, frame_count in workloads
    ]
    return [name, fmean(costs_ms), min(costs_ms), max(costs_ms)]


def stabilize_without_networks(source: Path, destination: Path, encoder: EncoderConfig) -> None:
    stabilize_clip(source, destination, encoder, StabilizerConfig(networks=()))


def stabilize_without_rendering(source: Path, destination: Path, encoder: EncoderConfig) -> None:
    """Run only the codecs, optical flow and path planning, and encode the frames of `source` unchanged."""

    def pass_frames_through(frames: Sequence[MotionFrame], *_: object) -> Iterator[RenderResult]:
        return (RenderResult(item.frame, 0, 0) for item in frames)

    with patch("vstab.stabilizer.render_frames_on_cpu", pass_frames_through):
        stabilize_without_networks(source, destination, encoder)


def measure_stabilization_rows(options: Options) -> Iterator[list[Cell]]:
    clips = [options.prepare_clip(source, "1080p") for source in options.list_sources()]
    converters: dict[str, Converter] = {
        "stabilize": stabilize_clip,
        "stabilize, no networks": stabilize_without_networks,
        "CPU stages of a GPU run": stabilize_without_rendering,
        "decode and encode only": reencode_clip,
    }

    def convert_clip(converter: Converter, clip: Path) -> None:
        (destination := options.make_clip_path("sizing", "result")).unlink(missing_ok=True)
        converter(clip, destination, EncoderConfig())

    for name, converter in converters.items():
        workloads = [(partial(convert_clip, converter, clip), count_frames(clip)) for clip in clips]
        yield measure_row(f"{name}, 1920x1080", workloads, options.rounds)


def measure_cleaning_rows(options: Options) -> Iterator[list[Cell]]:
    clean_options = clean_speed.Options(clips=options.tracking, names=options.names, work=options.work)
    for width_px, height_px in ((1280, 720), (1920, 1080)):
        workloads = [
            (clean_speed.build_cleaning_workload(paths, track), len(paths))
            for _, paths, track in clean_speed.load_sequences(clean_options, (width_px, height_px))
        ]
        yield measure_row(f"clean, {width_px}x{height_px}", workloads, options.rounds)


def main(options: Options) -> None:
    cv2.setNumThreads(1)
    torch.set_num_threads(1)
    with threadpool_limits(1):
        rows = [*measure_stabilization_rows(options), *measure_cleaning_rows(options)]
    print_table("CPU time, in ms per frame", ["workload", "mean", "min", "max"], rows, decimals=1)


if __name__ == "__main__":
    main(tyro.cli(Options, description=__doc__))
