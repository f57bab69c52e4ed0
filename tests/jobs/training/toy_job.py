"""A training job for `ToyTask`. Its input is a directory of text files; one containing "bad" is invalid."""

import json
import os
import sys
import time
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import safetensors.torch
import torch.distributed as dist

from cluster.job import Item
from cluster.listing import FileMetadata, compute_fingerprint
from cluster.storage import parse_location
from jobs.command.batch import get_software_versions
from jobs.command.main import run_command
from jobs.command.options import flatten_options
from jobs.training.driver import run_training
from jobs.training.options import TrainingRunOptions
from jobs.training.spec import TrainSpec, split_items
from tests.toy_task import ToyTask
from vstab.training.config import TrainingConfig


@dataclass(frozen=True, kw_only=True)
class InstrumentedTask(ToyTask):
    """Saves each worker's weights during validation, and blocks at the step in the file `breakpoint`."""

    directory: Path

    def trainee(self):
        model = super().trainee()
        model.register_forward_hook(self._save_weights)
        return model

    def batch(self, step, slots, batch_size):
        breakpoint_file = self.directory / "breakpoint"
        if breakpoint_file.exists() and json.loads(breakpoint_file.read_text()) == step:
            (self.directory / f"waiting-{dist.get_rank()}-{os.getpid()}").touch()
            while breakpoint_file.exists():
                time.sleep(0.05)
        return super().batch(step, slots, batch_size)

    def _save_weights(self, model, *_):
        if not model.training:
            safetensors.torch.save_file(model.state_dict(), self.directory / f"rank-{dist.get_rank()}")


@dataclass(frozen=True, kw_only=True)
class ToyOptions:
    run: TrainingRunOptions
    training: TrainingConfig = field(default_factory=TrainingConfig)
    nan_at_step: int | None = None


def build_task(options, scratch_directory):
    directory = Path(options.run.output).parent
    return InstrumentedTask(directory=directory, validation_batches=3, nan_at_step=options.nan_at_step)


def find_problem(item):
    return f"{item.key}: bad text" if item.sources[0].read_bytes() == b"bad" else None


def build_spec(options):
    locations = [parse_location(str(file)) for source in options.run.input for file in Path(source).iterdir()]
    items = [
        Item(
            key=location.name,
            sources=(location,),
            fingerprint=compute_fingerprint([FileMetadata.from_info(location.get_info())]),
            size_bytes=1,
        )
        for location in locations
    ]
    training, validation = split_items(items, 0.1, options.training.seed)
    return TrainSpec(
        name="toy",
        noun="text",
        config=options.training,
        settings={},
        training=training,
        validation=validation,
        build_task=partial(build_task, options),
        find_problem=find_problem,
        versions=get_software_versions("torch"),
    )


def main(arguments=None):
    return run_command(
        ToyOptions,
        lambda options: run_training(build_spec(options), options.run, flatten_options(options)),
        arguments,
    )


if __name__ == "__main__":
    from tests.jobs.training import toy_job  # Workers import functions by module name.

    sys.exit(toy_job.main())
