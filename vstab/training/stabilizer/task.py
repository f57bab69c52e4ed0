"""The stabilizer's training task for `vstab.training`: selects the samples of each batch."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from itertools import product
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.utils.data import default_collate

from vstab.devices import limit_blas_threads
from vstab.networks.models import Networks, load_networks, save_weights
from vstab.networks.weights import STABILIZER_KIND
from vstab.training.course import Batch
from vstab.training.stabilizer import samples
from vstab.training.stabilizer.config import StabilizerDataConfig
from vstab.training.stabilizer.model import ModelWithLoss
from vstab.training.stabilizer.samples import Sample, read_snippets

type ClipLoader = Callable[[], Path]
"""Returns the local path of a video file or a directory of frames, downloading it if necessary."""

_EXTENTS = (640 + 360j, 360 + 640j, 480 + 360j)
"""Training steps cycle through these scene sizes."""
_SAMPLE_COUNTS = {
    "patch": (1, 1),
    "scene": (2, samples.SCENE_PAIR_COUNT),
    "margin": (2, samples.MARGIN_SAMPLE_COUNT),
}
"""For each kind of sample, the number used by one batch slot, and the number generated at once."""
_POOL_STEPS = 120
"""A sample stays in use for about this many steps."""
_STEPS_PER_CLIP = 100
_VALIDATION_BATCH_COUNT, _VALIDATION_BATCH_SIZE = 6, 8


@dataclass(frozen=True, kw_only=True)
class StabilizerTask:
    """Implements the training task protocol for the three networks, on `training` and `validation` clips.

    Each batch slot has its own subset of the clips, so a worker decodes only those of its slots.
    """

    training: Sequence[ClipLoader]
    validation: Sequence[ClipLoader] = ()
    config: StabilizerDataConfig = field(default_factory=StabilizerDataConfig)
    seed: int = 0

    @property
    def validation_batches(self) -> int:
        return _VALIDATION_BATCH_COUNT if self.validation else 0

    def trainee(self) -> nn.Module:
        return ModelWithLoss(load_networks(self.config.start_from) if self.config.start_from else Networks())

    def save(self, trainee: nn.Module, path: Path) -> None:
        save_weights(trainee.get_submodule("networks"), path, STABILIZER_KIND)

    @limit_blas_threads()
    def batch(self, step: int, slots: range, batch_size: int) -> Batch:
        extent = _EXTENTS[step % len(_EXTENTS)]
        selected: dict[str, list[Sample]] = {kind: [] for kind in _SAMPLE_COUNTS}
        for slot in slots:
            rng = np.random.default_rng([self.seed, step, slot])
            for kind, (used_count, generated_count) in _SAMPLE_COUNTS.items():
                extent_count = len(_EXTENTS) if kind == "scene" else 1
                period = max(1, generated_count * self.config.reuse * extent_count // used_count)
                key = slot, kind, extent if kind == "scene" else 0
                pool = self._pools.setdefault(key, {})
                starts = range(max(step - _POOL_STEPS, 0) // period * period, step + 1, period)
                for start in pool.keys() - starts:
                    del pool[start]
                for start in rng.choice(starts, used_count).tolist():
                    if start not in pool:
                        clips = self.training[slot % len(self.training) :: batch_size]
                        clip = clips[start // _STEPS_PER_CLIP % len(clips)]
                        pool[start] = self._generate_samples(kind, clip, extent, [0, start, slot])
                    selected[kind].append(pool[start][rng.integers(len(pool[start]))])
        return _collate_samples(selected, extent)

    @limit_blas_threads()
    def validation_batch(self, index: int) -> Batch:
        extent = _EXTENTS[index % len(_EXTENTS)]
        slots = range(index * _VALIDATION_BATCH_SIZE, (index + 1) * _VALIDATION_BATCH_SIZE)
        clip = self.validation[index % len(self.validation)]
        selected: dict[str, list[Sample]] = {kind: [] for kind in _SAMPLE_COUNTS}
        for kind, slot in product(_SAMPLE_COUNTS, slots):
            selected[kind] += self._generate_samples(kind, clip, extent, [1, 0, slot])[:4]
        return _collate_samples(selected, extent)

    @cached_property
    def _pools(self) -> dict[tuple[int, str, complex], dict[int, list[Sample]]]:
        """The samples in use, keyed by the step for which they were generated."""
        return {}

    @cached_property
    def _snippet_loader(self) -> Callable[[ClipLoader], list[np.ndarray]]:
        return lru_cache(64)(lambda clip: read_snippets(clip(), self.config.frames_per_clip, self.seed))

    def _generate_samples(self, kind: str, clip: ClipLoader, extent: complex, key: list[int]) -> list[Sample]:
        shape = [int(extent.real)] if kind == "scene" else []
        rng = np.random.default_rng([self.seed, list(_SAMPLE_COUNTS).index(kind), *key, *shape])
        snippets = self._snippet_loader(clip)
        snippet = snippets[rng.integers(len(snippets))]
        if kind == "patch":
            return [samples.generate_patch_sample(rng, snippet)]
        if kind == "scene":
            return samples.generate_scene_samples(rng, snippet, extent)
        return samples.generate_margin_samples(rng, snippet)


def _collate_samples(selected: dict[str, list[Sample]], extent: complex) -> Batch:
    tensors = {kind: default_collate(items) for kind, items in selected.items()}
    batch = {f"{kind}_{name}": tensor for kind in tensors for name, tensor in tensors[kind].items()}
    return {**batch, "scene_extent": torch.tensor([extent.real, extent.imag])}
