"""The function that each training worker runs."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch

from cluster.errors import NonRetryableError
from cluster.faults.scratch import create_scratch_directory, remove_stale_scratch
from cluster.output.layout import OutputDirectory
from cluster.output.tables import publish_rows
from cluster.training.worker_group import WorkerContext
from jobs.command.worker_resources import CheckpointStore
from jobs.training.spec import WEIGHTS
from jobs.training.tables import CURVES
from vstab.training.checkpoints import TrainingError
from vstab.training.config import TrainingConfig
from vstab.training.course import Course
from vstab.training.loop import fit_model, serialize_weights
from vstab.training.metrics import MetricRecord
from vstab.training.trainer import DistributedContext


def train_on_worker(
    build_task: Callable[[Path], Course],
    config: TrainingConfig,
    output: OutputDirectory,
    worker: WorkerContext,
) -> list[MetricRecord]:
    """Train and return the curves. Rank 0 publishes them at each checkpoint, and the weights at the end."""
    torch.set_num_threads(max(1, worker.cpu_count - config.loaders))
    remove_stale_scratch()  # A killed worker may have left a copy of the whole input.
    with create_scratch_directory() as scratch_directory:
        try:
            task = build_task(scratch_directory)
            result = fit_model(
                task,
                config,
                CheckpointStore(output),
                device=worker.device,
                on_points=worker.send_message,
                on_checkpoint=partial(_publish_curves, output),
            )
        except TrainingError as error:
            raise NonRetryableError(str(error)) from None
        if DistributedContext.from_process_group().is_main_process:
            _publish_curves(output, result.curves)  # Resuming at the last step writes no checkpoint.
            output.write_bytes(serialize_weights(task, result.model), WEIGHTS)
    return result.curves


def _publish_curves(output: OutputDirectory, curves: list[MetricRecord]) -> None:
    publish_rows(output, CURVES, [record._asdict() for record in curves])
