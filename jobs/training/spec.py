"""`TrainSpec`, which describes a training job to the driver, and the validation split."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cluster.job import Item, build_identity
from cluster.output.layout import compute_digest
from jobs.training.tables import CURVES
from vstab.training.config import TrainingConfig
from vstab.training.course import Course

WEIGHTS = "weights.safetensors"


@dataclass(frozen=True, kw_only=True)
class TrainSpec:
    """A training task, its data and its schedule."""

    name: str
    noun: str
    """The name of one data item in messages, such as "clip"."""
    config: TrainingConfig
    settings: Mapping[str, Any]
    """JSON values that determine the weights, besides `config` and the data."""
    training: Sequence[Item]
    validation: Sequence[Item]
    build_task: Callable[[Path], Course]
    """Called on each worker with a local scratch directory, which exists until the worker finishes."""
    find_problem: Callable[[Any], str | None]
    """Returns why an item is unusable, or None. Runs on the cluster for each item, before step 1."""
    versions: Mapping[str, str]
    """Software versions, for run.json."""

    @property
    def items(self) -> list[Item]:
        return [*self.training, *self.validation]

    @property
    def product_path(self) -> str:
        return WEIGHTS

    @property
    def identity(self) -> dict[str, Any]:
        return build_identity(self.name, {**self.config.identity, **self.settings}, [CURVES])


def split_items[T: Item](items: Sequence[T], fraction: float, seed: int) -> tuple[list[T], list[T]]:
    """Split `items` into (training, validation), by their keys and `seed` alone.

    Validation gets `fraction` of them, and at least one unless that is 0. Training always keeps one.
    """
    shuffled = sorted(items, key=lambda item: compute_digest([seed, item.key]))
    validation_count = min(max(round(fraction * len(items)), 1 if fraction else 0), len(items) - 1)
    return shuffled[validation_count:], shuffled[:validation_count]
