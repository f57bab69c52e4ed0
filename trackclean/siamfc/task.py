"""The SiamFC training task, a `vstab.training.course.Course`, and its class-balanced logistic loss."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import cast

import cv2
import numpy as np
import torch
from torch import Tensor, nn

from trackclean.siamfc.config import SiamConfig
from trackclean.siamfc.dataset import (
    CacheBudget,
    CachedFrames,
    LabelledVideo,
    Pair,
    augment_pair,
    sample_pair,
)
from trackclean.siamfc.network import ARCHITECTURES, SiamNet, save_network
from vstab.training.checkpoints import TrainingError
from vstab.training.course import Batch

_VALIDATION_BATCH_COUNT, _VALIDATION_BATCH_SIZE = 16, 16
_MAX_SAMPLING_ATTEMPTS = 1000
_TRAINING, _VALIDATION = range(2)


def compute_distances_px(side: int, stride_px: int, targets_px: Tensor) -> Tensor:
    """Return each response cell's distance to its target, an (x, y) offset from the search crop's centre."""
    coordinates_px = (torch.arange(side, device=targets_px.device) - (side - 1) / 2) * stride_px
    x, y = (coordinates_px - targets_px[:, :, None]).unbind(1)
    return torch.hypot(x[:, None, :], y[:, :, None])


def compute_balanced_loss(logits: Tensor, is_positive: Tensor) -> Tensor:
    """Weight positives and negatives equally per sample, so that batch sharding does not affect the loss."""
    positive_count = is_positive.sum((1, 2), keepdim=True)
    weights = 0.5 / torch.where(is_positive, positive_count, is_positive[0].numel() - positive_count)
    losses = nn.functional.binary_cross_entropy_with_logits(logits, is_positive.float(), reduction="none")
    return (weights * losses).sum((1, 2)).mean()


class ModelWithLoss(nn.Module):
    def __init__(self, network: SiamNet) -> None:
        super().__init__()
        self.network = network

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        architecture, logits = self.network.architecture, self.network(batch["exemplar"], batch["search"])
        distances_px = compute_distances_px(logits.shape[-1], architecture.stride_px, batch["target_px"])
        is_positive = distances_px <= architecture.positive_radius_px
        is_correct = is_positive.flatten(1).gather(1, logits.flatten(1).argmax(1, keepdim=True))
        return {"loss": compute_balanced_loss(logits, is_positive), "found_share": is_correct.float().mean()}


@dataclass(kw_only=True)
class SiamFCTask:
    """Samples videos uniformly, regardless of length. Each process calls a video's loader on first use."""

    training: Sequence[Callable[[], LabelledVideo]]
    validation: Sequence[Callable[[], LabelledVideo]] = ()
    config: SiamConfig = field(default_factory=SiamConfig)
    seed: int = 0

    def __post_init__(self) -> None:
        self._videos: dict[tuple[int, int], LabelledVideo] = {}
        self._cache_budget = CacheBudget(self.config.frame_cache_mb * 10**6)

    @property
    def validation_batches(self) -> int:
        return _VALIDATION_BATCH_COUNT if self.validation else 0

    def trainee(self) -> nn.Module:
        return ModelWithLoss(SiamNet(self.config.size))

    def batch(self, step: int, slots: range, batch_size: int) -> Batch:
        return self._build_batch(_TRAINING, step, slots)

    def validation_batch(self, index: int) -> Batch:
        return self._build_batch(_VALIDATION, index, range(_VALIDATION_BATCH_SIZE))

    def save(self, trainee: nn.Module, path: Path) -> None:
        save_network(cast(ModelWithLoss, trainee).network, path)

    def _build_batch(self, split: int, step: int, slots: range) -> Batch:
        cv2.setNumThreads(1)  # Crops are too small to parallelize, and loader processes run concurrently.
        rngs = (np.random.default_rng([self.seed, split, step, slot]) for slot in slots)
        pairs = [self._sample_pair(split, rng) for rng in rngs]
        columns = zip(Pair._fields, zip(*pairs, strict=True), strict=True)
        return {name: torch.from_numpy(np.stack(column)).contiguous() for name, column in columns}

    def _sample_pair(self, split: int, rng: np.random.Generator) -> Pair:
        loaders = (self.training, self.validation)[split]
        architecture, max_gap_frames = ARCHITECTURES[self.config.size], self.config.max_gap_frames
        for _ in range(_MAX_SAMPLING_ATTEMPTS):
            key = split, int(rng.integers(len(loaders)))
            if key not in self._videos:
                frames, tracks = loaders[key[1]]()
                self._videos[key] = LabelledVideo(CachedFrames(frames, self._cache_budget), tracks)
            if pair := sample_pair(self._videos[key], architecture, max_gap_frames, rng):
                return augment_pair(pair, rng) if split == _TRAINING else pair
        raise TrainingError(
            f"{_MAX_SAMPLING_ATTEMPTS:,} samples of the {('training', 'validation')[split]} videos had "
            f"no two readable frames with a visible target within max_gap_frames={max_gap_frames}"
        )
