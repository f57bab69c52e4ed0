"""The training loop with data loading, against optimizer steps on one cached batch."""

import tempfile
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch

from benchmarks.clips import Size
from benchmarks.suite.case import Baseline, Case, Comparison, build_loop
from benchmarks.suite.inputs import SEQUENCE_SIZES_PX, Inputs, SequenceSize
from trackclean.frames import ImageFrames
from trackclean.siamfc.config import SiamConfig
from trackclean.siamfc.config import Size as NetworkSize
from trackclean.siamfc.dataset import LabelledVideo
from trackclean.siamfc.task import SiamFCTask
from vstab.training.config import TrainingConfig
from vstab.training.loop import train
from vstab.training.stabilizer.task import StabilizerTask
from vstab.training.trainer import DistributedContext, Trainer

BATCH_SIZES = {SiamFCTask: 8, StabilizerTask: 4}

type _Task = SiamFCTask | StabilizerTask


def list_cases() -> Iterator[Case]:
    for size in SEQUENCE_SIZES_PX:
        yield Case("train, small SiamFC, 40 steps", f"{size}, JPEG", _prepare_tracker, size, "small", 40)
    yield Case("train, full SiamFC, 2 steps", "720p, JPEG", _prepare_tracker, "720p", "full", 2)
    for clip_size in ("360p", "1080p"):
        yield Case("train, the stabilizer, 10 steps", clip_size, _prepare_stabilizer, clip_size, 10)


def build_tracker_task(inputs: Inputs, size: SequenceSize, network: NetworkSize = "small") -> SiamFCTask:
    sequences = inputs.get_sequences(size)
    videos = [partial(LabelledVideo, ImageFrames(jpegs), [track]) for _, jpegs, track in sequences]
    return SiamFCTask(training=videos, config=SiamConfig(size=network), seed=inputs.seed)


def build_stabilizer_task(inputs: Inputs, size: Size) -> StabilizerTask:
    return StabilizerTask(training=[partial(Path, clip) for clip in inputs.get_clips(size)], seed=inputs.seed)


def build_cached_steps(task: _Task, step_count: int) -> Baseline:
    """Return a baseline of `step_count` optimizer steps on the first batch of `task`."""
    batch_size = BATCH_SIZES[type(task)]
    trainer = Trainer(task, TrainingConfig(batch_size=batch_size), DistributedContext(), torch.device("cpu"))
    run_step = partial(trainer.run_step, batch=task.batch(0, range(batch_size), batch_size))
    run_step(0)
    return Baseline("its steps on a cached batch", build_loop(run_step, range(step_count)))


def _prepare_training(inputs: Inputs, task: _Task, step_count: int) -> Comparison:
    config = TrainingConfig(steps=step_count, batch_size=BATCH_SIZES[type(task)])

    def train_model() -> None:
        """Train on a copy of `task`, so that every round starts with empty caches."""
        with tempfile.TemporaryDirectory(dir=inputs.scratch) as directory:
            train(replace(task), config, directory)

    return Comparison(train_model, [build_cached_steps(replace(task), step_count)], step_count, "step")


def _prepare_tracker(inputs: Inputs, size: SequenceSize, network: NetworkSize, step_count: int) -> Comparison:
    return _prepare_training(inputs, build_tracker_task(inputs, size, network), step_count)


def _prepare_stabilizer(inputs: Inputs, size: Size, step_count: int) -> Comparison:
    return _prepare_training(inputs, build_stabilizer_task(inputs, size), step_count)
