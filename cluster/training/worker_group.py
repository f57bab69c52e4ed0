"""The workers that a training run requests, and the check that a cluster can schedule them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from cluster import formatting
from cluster.errors import StartupError
from cluster.execution.resources import Resources, build_resource_request, count_schedulable_workers


@dataclass(frozen=True, kw_only=True)
class WorkerGroupConfig:
    """The size and resources of a group of workers that run together."""

    worker_count: int = 1
    cpus_per_worker: int = 1
    use_gpu: bool = False
    """Whether each worker has a GPU."""
    max_restarts: int = 3
    """How many times all workers are restarted after one fails."""

    def __str__(self) -> str:
        workers = formatting.format_count(self.worker_count, "worker")
        cpus = formatting.format_count(self.cpus_per_worker, "CPU")
        return (
            f"{workers} with {cpus}{' and a GPU' if self.use_gpu else ''}{' each' * (self.worker_count > 1)}"
        )

    @property
    def worker_resources(self) -> Resources:
        return build_resource_request(self.cpus_per_worker, int(self.use_gpu))


@dataclass(frozen=True, kw_only=True)
class WorkerContext:
    """The argument of the training function. The worker's rank comes from `torch.distributed`."""

    device: str
    """A torch device name."""
    cpu_count: int
    send_message: Callable[[Any], None]
    """Sends a small, picklable message to the driver."""


def require_schedulable_group(
    group: WorkerGroupConfig, nodes: Sequence[Resources], autoscale: Callable[[], bool]
) -> None:
    """Raise `StartupError` unless `group` fits on `nodes` or `autoscale` adds nodes. Ray would hang."""
    count = count_schedulable_workers(group.worker_resources, nodes)
    if count >= group.worker_count or autoscale():
        return
    if group.use_gpu and not any(node.get("GPU") for node in nodes):
        raise StartupError("--gpus was given, but Ray finds no GPU")
    raise StartupError(f"cannot run {group}: Ray can schedule {count}; lower --workers or --cpus-per-worker")
