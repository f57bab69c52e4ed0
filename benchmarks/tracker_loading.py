"""Measure the cost of loading a tracker's training batch, against the cost of an optimizer step.

Frames are JPEGs, and costs are CPU time on one thread. The last columns are the fraction of wall time that
the training loop waits for data, with no frame cache, so they need idle cores.
"""

import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch
import tyro

from benchmarks import clean_speed
from benchmarks.labelled import find_clips, load_clip
from benchmarks.tables import Cell, print_table
from trackclean.frames import DecodedFrame, ImageFrames, Reduction
from trackclean.siamfc.config import SiamConfig, Size
from trackclean.siamfc.dataset import LabelledVideo
from trackclean.siamfc.task import SiamFCTask
from trackclean.track import Track
from vstab.training.config import TrainingConfig
from vstab.training.loop import train
from vstab.training.trainer import DistributedContext, Trainer

_BATCH_SIZE = 8
_STEP_COUNTS: dict[Size, int] = {"small": 60, "full": 4}


@dataclass(frozen=True, kw_only=True)
class Options:
    clips: Path
    """A directory of NAME.mp4 and NAME.txt pairs."""
    frames: int = 30
    """Number of frames from the start of each clip."""
    loaders: tuple[int, ...] = (0, 1)
    work: Path = Path("build/benchmarks")


class FullSizeFrames(ImageFrames):
    def read_frame(
        self, index: int, reduction: Reduction = 1, *, colour: bool = False
    ) -> DecodedFrame | None:
        return super().read_frame(index, colour=colour)


def measure_step_ms(run_step: Callable[[int], object], step_count: int) -> float:
    """Return the mean CPU ms of `run_step` over `step_count` steps, after a warm-up pass over them."""
    for _ in range(2):
        start_s = time.process_time()
        for step in range(step_count):
            run_step(step)
    return 1000 * (time.process_time() - start_s) / step_count


def measure_wait_fraction(task: SiamFCTask, step_count: int, loader_count: int) -> str:
    """Return the data wait in the third interval of `step_count` steps, once prefetched batches are used."""
    config = TrainingConfig(
        steps=3 * step_count, batch_size=_BATCH_SIZE, log_steps=step_count, loaders=loader_count
    )
    with tempfile.TemporaryDirectory() as directory:
        metrics = {record.name: record.value for record in train(task, config, directory)}
    return f"{metrics['data_wait_s'] / (metrics['data_wait_s'] + metrics['update_s']):.0%}"


def measure_costs(videos: list[tuple[list[Path], Track]], size: Size, options: Options) -> Iterator[Cell]:
    def build_task(frames_class: type[ImageFrames], cache_mb: int) -> SiamFCTask:
        openers = [partial(LabelledVideo, frames_class(paths), [track]) for paths, track in videos]
        return SiamFCTask(training=openers, config=SiamConfig(size=size, frame_cache_mb=cache_mb))

    task, step_count = build_task(ImageFrames, 0), _STEP_COUNTS[size]
    trainer = Trainer(task, TrainingConfig(batch_size=_BATCH_SIZE), DistributedContext(), torch.device("cpu"))
    load_batch = partial(SiamFCTask.batch, slots=range(_BATCH_SIZE), batch_size=_BATCH_SIZE)
    yield measure_step_ms(partial(trainer.run_step, batch=load_batch(task, 0)), step_count)
    for variant in (build_task(FullSizeFrames, 0), task, build_task(ImageFrames, 4000)):
        yield measure_step_ms(partial(load_batch, variant), _STEP_COUNTS["small"])
    yield from (measure_wait_fraction(task, step_count, loader_count) for loader_count in options.loaders)


def main(options: Options) -> None:
    torch.set_num_threads(1)
    resize_options = clean_speed.Options(clips=options.clips, frames=options.frames, work=options.work)
    inputs = {
        "original": [load_clip(clip, options.frames, options.work) for clip in find_clips(options.clips)],
        "1280x720": [(paths, track) for _, paths, track in clean_speed.load_sequences(resize_options)],
    }
    header = ["frames", "network", "update", "loading: full size", "reduced", "cached"]
    header += [f"waiting, --loaders {loader_count}" for loader_count in options.loaders]
    rows = (
        [name, size, *measure_costs(inputs[name], size, options)] for name in inputs for size in _STEP_COUNTS
    )
    print_table(f"A batch of {_BATCH_SIZE} pairs, in ms of CPU time", header, rows, decimals=1)


if __name__ == "__main__":
    main(tyro.cli(Options, description=__doc__))
