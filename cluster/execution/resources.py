"""Resource arithmetic: the CPUs for each item, and the number of workers that fit on a set of nodes."""

import math
from collections.abc import Iterable, Sequence

from cluster.execution.executor import Capacity
from cluster.job import Item

type Resources = dict[str, float]
"""Amounts by Ray resource name, such as "CPU"."""


def allocate_cpus(
    items: Sequence[Item], capacity: Capacity, task_memory_bytes: int, gpu_fraction: float = 0
) -> dict[str, int]:
    """Allocate CPUs to items in proportion to their source size.

    Separate items use CPUs more efficiently than threads do, so in a large corpus each item gets one. A
    single or dominant item gets many. So does every item if memory or GPUs are insufficient for one task
    per CPU.

    Args:
        items: All pending items.
        capacity: The resources of the nodes that can run them.
        task_memory_bytes: The memory that one task typically needs.
        gpu_fraction: The fraction of a GPU that one task needs, or 0.

    Returns:
        The CPU count by item key, from 1 to the CPU count of the smallest node.
    """
    weights = {item.key: 0 if item.problem else max(item.size_bytes, 1) for item in items}
    total_weight = max(sum(weights.values()), 1)
    min_count = 1
    if capacity.memory_bytes:
        min_count = max(1, math.ceil(capacity.cpu_count * task_memory_bytes / capacity.memory_bytes))
    if gpu_fraction and capacity.gpu_count:
        gpu_task_count = capacity.gpu_count * int(round(1 / gpu_fraction, 6))
        min_count = max(min_count, capacity.cpu_count // gpu_task_count)
    return {
        key: min(max(min_count, capacity.cpu_count * weight // total_weight), capacity.min_node_cpu_count)
        for key, weight in weights.items()
    }


def build_resource_request(cpu_count: int, gpu_fraction: float) -> Resources:
    return {"CPU": cpu_count, **({"GPU": gpu_fraction} if gpu_fraction else {})}


def count_schedulable_workers(request: Resources, nodes: Iterable[Resources]) -> int:
    """Return how many workers of size `request` fit on `nodes`. A worker cannot span nodes."""
    return sum(min(math.floor(node.get(name, 0) / request[name]) for name in request) for node in nodes)
