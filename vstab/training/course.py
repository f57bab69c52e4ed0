"""The protocol of a training task, and the loader of its batches."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset

from vstab.training.config import TrainingConfig
from vstab.training.metrics import Phase

Batch = dict[str, Tensor]
type _BatchKey = tuple[Phase, int]


class Course(Protocol):
    """A training task: a network, its losses and its data.

    It is sent to other processes, so it must be picklable and small: create large objects on first use.
    """

    @property
    def validation_batches(self) -> int:
        """The number of validation batches, which are sharded over the workers. May be 0."""

    def trainee(self) -> nn.Module:
        """Return a module that maps a batch to named scalars, each a mean over the batch's samples.

        "loss" is minimized, and the others are only logged. Called after torch is seeded.
        """

    def batch(self, step: int, slots: range, batch_size: int) -> Batch:
        """Return the samples at the indices `slots` of the global batch for the zero-based `step`.

        A sample must depend only on the task's seed and (step, slot, batch_size). The global batch is then
        independent of the worker count, and a resumed run is exact.
        """

    def validation_batch(self, index: int) -> Batch:
        """Return validation batch `index`, with the same samples on every call."""

    def save(self, trainee: nn.Module, path: Path) -> None:
        """Write the inference weights of `trainee` to `path`."""


@dataclass
class _BatchDataset(Dataset[Batch]):
    task: Course
    slots: range
    batch_size: int

    def __getitem__(self, key: _BatchKey) -> Batch:
        phase, index = key
        if phase == "validation":
            return self.task.validation_batch(index)
        return self.task.batch(index, self.slots, self.batch_size)


def build_dataloader(
    task: Course, config: TrainingConfig, slots: range, validation: range, first_step: int, pin_memory: bool
) -> Iterator[Batch]:
    """Yield `slots` of each training batch, and the `validation` batches before step 0 and each checkpoint.

    Loader processes load both kinds, so that a worker that has loaders never opens the data itself.
    """
    validation_keys: list[_BatchKey] = [("validation", index) for index in validation]

    def generate_keys() -> Iterator[_BatchKey]:
        if first_step == 0:
            yield from validation_keys
        for step in range(first_step, config.steps):
            yield "training", step
            if config.is_checkpoint_step(step + 1):
                yield from validation_keys

    yield from DataLoader(
        _BatchDataset(task, slots, config.batch_size),
        batch_size=None,
        sampler=generate_keys(),
        num_workers=config.loaders,
        pin_memory=pin_memory,
        # A fork would inherit the locks of other threads, such as OpenCV's and gloo's.
        multiprocessing_context="spawn" if config.loaders else None,
    )
