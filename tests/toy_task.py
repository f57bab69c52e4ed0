"""A regression task that trains in milliseconds, and can inject a NaN loss."""

from dataclasses import dataclass

import numpy as np
import safetensors.torch
import torch
from torch import nn


class ToyModel(nn.Module):
    def __init__(self, dropout):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(3, 16), nn.Tanh(), nn.Dropout(dropout), nn.Linear(16, 1))
        self.only_logged = nn.Linear(3, 1)

    def forward(self, batch):
        error = self.layers(batch["x"])[:, 0] - batch["y"]
        return {"loss": error.square().mean(), "auxiliary": self.only_logged(batch["x"]).mean()}


@dataclass(frozen=True, kw_only=True)
class ToyTask:
    validation_batches: int = 1
    dropout: float = 0.0
    nan_at_step: int | None = None

    def trainee(self):
        return ToyModel(self.dropout)

    def batch(self, step, slots, batch_size):
        batch = _generate_samples([(0, step, slot) for slot in slots])
        if step == self.nan_at_step and slots.stop == batch_size:
            batch["y"][-1] = torch.nan
        return batch

    def validation_batch(self, index):
        return _generate_samples([(1, index, slot) for slot in range(16)])

    def save(self, trainee, path):
        safetensors.torch.save_file(trainee.state_dict(), path)


def _generate_samples(seeds):
    x = torch.from_numpy(np.stack([np.random.default_rng(seed).normal(size=3) for seed in seeds])).float()
    return {"x": x, "y": x @ torch.tensor([1.0, -2.0, 0.5])}
