import pytest


@pytest.fixture
def without_ray(monkeypatch):
    """Make training jobs run a single worker in this process."""
    from contextlib import nullcontext

    import torch

    from cluster.execution.executor import SerialExecutor
    from cluster.training import ray_train
    from cluster.training.worker_group import WorkerContext
    from jobs.training import driver

    def run_single_worker(function, group, storage, on_message, embedded):
        worker = WorkerContext(device="cpu", cpu_count=torch.get_num_threads(), send_message=on_message)
        return function(worker), 0

    monkeypatch.setattr(driver, "open_ray_session", lambda address, cpu_count: nullcontext(SerialExecutor()))
    monkeypatch.setattr(ray_train, "check_worker_group", lambda group: None)
    monkeypatch.setattr(ray_train, "run_worker_group", run_single_worker)


@pytest.fixture
def interrupted_once(monkeypatch):
    """Raise `KeyboardInterrupt` in the first tracker run that reaches step 3."""
    from trackclean.siamfc.task import SiamFCTask

    build_batch = SiamFCTask.batch

    def interrupt_at_step(task, step, *arguments):
        if step == 3:
            monkeypatch.setattr(SiamFCTask, "batch", build_batch)
            raise KeyboardInterrupt
        return build_batch(task, step, *arguments)

    monkeypatch.setattr(SiamFCTask, "batch", interrupt_at_step)
