import pytest

from cluster.errors import StartupError
from cluster.training.worker_group import WorkerGroupConfig, require_schedulable_group

THREE_CPU_NODE = {"CPU": 3}


def test_worker_must_fit_on_one_node():
    require_schedulable_group(
        WorkerGroupConfig(worker_count=2, cpus_per_worker=2),
        [THREE_CPU_NODE] * 2,
        lambda: pytest.fail("autoscaling was requested"),
    )
    with pytest.raises(StartupError, match="can schedule 2"):
        require_schedulable_group(
            WorkerGroupConfig(worker_count=3, cpus_per_worker=2), [THREE_CPU_NODE] * 2, lambda: False
        )


def test_gpus_must_exist_or_be_autoscaled():
    group = WorkerGroupConfig(worker_count=4, use_gpu=True)
    with pytest.raises(StartupError, match="no GPU"):
        require_schedulable_group(group, [THREE_CPU_NODE], lambda: False)
    with pytest.raises(StartupError, match="can schedule 2"):
        require_schedulable_group(group, [THREE_CPU_NODE, {"CPU": 8, "GPU": 2}], lambda: False)
    require_schedulable_group(group, [THREE_CPU_NODE], lambda: True)
