import pytest

from cluster.execution.executor import Capacity
from cluster.execution.resources import allocate_cpus
from cluster.job import Item


@pytest.mark.parametrize(
    ("sizes", "cpu_count", "node_cpu_count", "memory_bytes", "expected"),
    [
        ([5], 16, 16, None, [16]),
        ([5, 5, 5], 16, 16, None, [5, 5, 5]),
        ([5] * 40, 16, 16, None, [1] * 40),
        ([900] + [5] * 20, 16, 16, None, [14] + [1] * 20),
        ([5], 64, 8, None, [8]),
        ([5] * 40, 16, 16, 800, [2] * 40),
        ([0, 0], 2, 2, None, [1, 1]),
    ],
)
def test_cpus_are_proportional_to_source_size(sizes, cpu_count, node_cpu_count, memory_bytes, expected):
    items = [
        Item(key=str(key), sources=(), fingerprint="", size_bytes=size) for key, size in enumerate(sizes)
    ]
    capacity = Capacity(
        cpu_count=cpu_count,
        min_node_cpu_count=node_cpu_count,
        max_node_cpu_count=node_cpu_count,
        memory_bytes=memory_bytes,
    )
    assert list(allocate_cpus(items, capacity, task_memory_bytes=100).values()) == expected


@pytest.mark.parametrize(("gpu_fraction", "expected"), [(1, 8), (0.3, 2), (0.25, 2), (0.01, 1)])
def test_gpu_limit_increases_cpus_per_task(gpu_fraction, expected):
    items = [Item(key=str(key), sources=(), fingerprint="", size_bytes=1) for key in range(40)]
    capacity = Capacity(cpu_count=16, min_node_cpu_count=16, max_node_cpu_count=16, gpu_count=2)
    assert set(allocate_cpus(items, capacity, 0, gpu_fraction).values()) == {expected}
