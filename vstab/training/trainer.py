"""Collective operations over the default process group, or over one process if there is no group."""

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from vstab.training.checkpoints import CheckpointError, TrainingError
from vstab.training.config import TrainingConfig
from vstab.training.course import Batch, Course


@dataclass(frozen=True)
class DistributedContext:
    """A worker's rank and the world size. Every worker must call the collectives in the same order."""

    rank: int = 0
    world_size: int = 1

    @classmethod
    def from_process_group(cls) -> Self:
        is_initialized = dist.is_available() and dist.is_initialized()
        return cls(dist.get_rank(), dist.get_world_size()) if is_initialized else cls()

    @property
    def is_main_process(self) -> bool:
        """Whether this is rank 0, the only worker that writes files."""
        return self.rank == 0

    def get_shard(self, item_count: int) -> range:
        """Return this worker's shard of `range(item_count)`. Shard lengths differ by at most 1."""
        return range(
            item_count * self.rank // self.world_size, item_count * (self.rank + 1) // self.world_size
        )

    def gather_objects[T](self, value: T) -> list[T]:
        values: list[Any] = [value] * self.world_size
        if self.world_size > 1:
            dist.all_gather_object(values, value)
        return values

    def broadcast_tensor(self, tensor: Tensor) -> None:
        if self.world_size > 1:
            dist.broadcast(tensor, src=0)

    def reduce_sum(self, tensor: Tensor) -> Tensor:
        total = tensor.detach().clone()
        if self.world_size > 1:
            dist.all_reduce(total)
        return total


# A model and its optimizer on one worker's device.


class Trainer:
    """Data-parallel trainer of `task`. Each update equals that of one worker on the global batch."""

    def __init__(
        self, task: Course, config: TrainingConfig, group: DistributedContext, device: torch.device
    ) -> None:
        self._config, self._group, self._device = config, group, device
        is_cuda = device.type == "cuda"
        allows_bf16 = config.mixed_precision and is_cuda
        self._uses_bf16 = allows_bf16 and torch.cuda.is_bf16_supported(including_emulation=False)
        torch.manual_seed(config.seed)
        self.trainee = task.trainee().to(device)
        if is_cuda and group.world_size > 1:
            self.trainee = nn.SyncBatchNorm.convert_sync_batchnorm(self.trainee)
        self._model: nn.Module = _MetricDetacher(self.trainee)
        if group.world_size > 1:
            self._model = DistributedDataParallel(self._model, find_unused_parameters=True)
        self._parameters = [parameter for parameter in self.trainee.parameters() if parameter.requires_grad]
        self._optimizer = torch.optim.AdamW(self._parameters, weight_decay=config.weight_decay)

    def run_step(self, step: int, batch: Batch) -> dict[str, float]:
        """Run optimizer step `step` on this worker's `batch`, and return the values to log.

        A non-finite loss or gradient raises `TrainingError` on every worker, before the weights change.
        """
        config, group = self._config, self._group
        # Reseeded at each step, so that dropout resumes exactly without a stored generator state.
        torch.manual_seed(int(np.random.SeedSequence([config.seed, step, group.rank]).generate_state(1)[0]))
        values = self._run_forward(self._model, batch)
        loss = values["loss"].float() * (len(group.get_shard(config.batch_size)) / config.batch_size)
        self._optimizer.zero_grad()
        (loss * group.world_size).backward()  # DistributedDataParallel divides by the number of workers.
        gradient_norm = nn.utils.clip_grad_norm_(self._parameters, config.max_gradient_norm).item()
        scalars = {name: value.item() for name, value in values.items()}
        for quantity, value in (("loss", group.reduce_sum(loss).item()), ("gradient", gradient_norm)):
            if not math.isfinite(value):
                details = ", ".join(f"{name} {scalar:.4g}" for name, scalar in scalars.items())
                raise TrainingError(
                    f"the {quantity} is {value} at step {step + 1} ({details}); "
                    f"reduce learning_rate={config.learning_rate}, or check the data for invalid samples"
                )
        self._optimizer.param_groups[0]["lr"] = learning_rate = config.compute_learning_rate(step)
        self._optimizer.step()
        return {**scalars, "gradient_norm": gradient_norm, "learning_rate": learning_rate}

    def broadcast_buffers(self) -> None:
        """Copy the running statistics of rank 0, which are the ones saved, to all workers."""
        for buffer in self.trainee.buffers():
            self._group.broadcast_tensor(buffer)

    @torch.no_grad()
    def evaluate_batch(self, batch: Batch) -> dict[str, float]:
        modes = {module: module.training for module in self.trainee.modules()}
        values = self._run_forward(self.trainee.eval(), batch)
        for module, training in modes.items():  # A task may keep some layers in eval mode.
            module.training = training
        return {name: value.item() for name, value in values.items()}

    def export_state(self) -> dict[str, Tensor]:
        tensors = {f"trainee/{name}": tensor for name, tensor in self.trainee.state_dict().items()}
        for index, moments in self._optimizer.state_dict()["state"].items():
            tensors.update({f"optimizer/{index}/{name}": tensor for name, tensor in moments.items()})
        return tensors

    def load_state(self, state: Mapping[str, Tensor]) -> None:
        weights = {}
        moments: dict[int, dict[str, Tensor]] = defaultdict(dict)
        for key, tensor in state.items():
            prefix, _, name = key.partition("/")
            if prefix == "trainee":
                weights[name] = tensor
            else:
                index, _, name = name.partition("/")
                moments[int(index)][name] = tensor
        try:
            self.trainee.load_state_dict(weights)
        except RuntimeError as error:
            raise CheckpointError(f"the checkpoint does not match the network: {error}") from None
        self._optimizer.load_state_dict({**self._optimizer.state_dict(), "state": moments})

    def _run_forward(self, model: nn.Module, batch: Batch) -> dict[str, Tensor]:
        with torch.autocast(self._device.type, torch.bfloat16, enabled=self._uses_bf16):
            return model({name: tensor.to(self._device, non_blocking=True) for name, tensor in batch.items()})


class _MetricDetacher(nn.Module):
    """Detaches all outputs but "loss", so that DistributedDataParallel does not wait for their gradients."""

    def __init__(self, trainee: nn.Module) -> None:
        super().__init__()
        self.trainee = trainee

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        values = self.trainee(batch)
        return {name: value if name == "loss" else value.detach() for name, value in values.items()}
