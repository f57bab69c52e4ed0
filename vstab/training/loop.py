"""The training loop, for one process or for each worker of an initialized `torch.distributed` group."""

import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

import torch
from torch import nn

from vstab.training import checkpoints
from vstab.training.checkpoints import CheckpointError, DirectoryStore, Store, TrainingError
from vstab.training.config import TrainingConfig
from vstab.training.course import Course, build_dataloader
from vstab.training.metrics import MetricAccumulator, MetricRecord
from vstab.training.trainer import DistributedContext, Trainer


@dataclass(frozen=True, kw_only=True)
class TrainingResult:
    """The final model and the metrics of a run."""

    model: nn.Module
    curves: list[MetricRecord]
    """All records from step 0, including those from before a resume."""
    resumed_from_step: int


def train(
    course: Course,
    config: TrainingConfig,
    folder: str | PathLike[str],
    *,
    device: str | torch.device = "cpu",
    on_points: Callable[[list[MetricRecord]], None] | None = None,
) -> list[MetricRecord]:
    """Train `course`, write `folder`/weights.safetensors, and return all metric records.

    Resumes from `folder`/checkpoints. In a process group, every worker must pass the same `folder`.
    `config` sets the schedule, `device` holds the model, and `on_points` receives each list of new metric
    records. The errors are those of `fit_model`.
    """
    store = DirectoryStore(Path(folder, "checkpoints"))
    result = fit_model(course, config, store, device=device, on_points=on_points)
    if DistributedContext.from_process_group().is_main_process:
        DirectoryStore(Path(folder)).write_file(
            "weights.safetensors", serialize_weights(course, result.model)
        )
    return result.curves


def fit_model(
    task: Course,
    config: TrainingConfig,
    store: Store,
    *,
    device: str | torch.device = "cpu",
    on_points: Callable[[list[MetricRecord]], None] | None = None,
    on_checkpoint: Callable[[list[MetricRecord]], None] | None = None,
) -> TrainingResult:
    """Train `task` on `device`, resuming from the newest checkpoint in `store` if there is one.

    Rank 0 calls `on_points` with the new records of each logged step, and `on_checkpoint` with all records
    after each checkpoint is written.

    Raises:
        TrainingError: A loss is not finite, or the checkpoints are damaged or belong to another run.
    """
    group, device = DistributedContext.from_process_group(), torch.device(device)
    if config.batch_size < group.world_size:
        raise TrainingError(
            f"batch_size={config.batch_size} must be at least the worker count, {group.world_size}"
        )
    trainer = Trainer(task, config, group, device)
    first_step, curves = _resume_training(trainer, config, store)
    slots, validation = group.get_shard(config.batch_size), group.get_shard(task.validation_batches)
    batches = build_dataloader(task, config, slots, validation, first_step, pin_memory=device.type == "cuda")
    metrics = MetricAccumulator()

    def run_validation() -> None:
        trainer.broadcast_buffers()
        for _ in validation:
            metrics.add_values("validation", trainer.evaluate_batch(next(batches)))

    def flush_metrics(step_count: int) -> None:
        nonlocal metrics
        records = MetricAccumulator.compute_means(step_count, group.gather_objects(metrics))
        metrics = MetricAccumulator()
        curves.extend(records)
        if records and on_points and group.is_main_process:
            on_points(records)

    if first_step == 0:
        run_validation()
        flush_metrics(0)
    for step in range(first_step, config.steps):
        start_s = time.perf_counter()
        batch = next(batches)
        loaded_s = time.perf_counter()
        metrics.add_values("training", trainer.run_step(step, batch), len(slots))
        timings = {"data_wait_s": loaded_s - start_s, "update_s": time.perf_counter() - loaded_s}
        metrics.add_values("timing", timings)
        step_count = step + 1
        if is_checkpoint := config.is_checkpoint_step(step_count):
            run_validation()
        if is_checkpoint or step_count % config.log_steps == 0:
            flush_metrics(step_count)
        if is_checkpoint and group.is_main_process:
            checkpoint = checkpoints.Checkpoint(
                step=step_count, identity=config.identity, curves=curves, tensors=trainer.export_state()
            )
            checkpoints.save_checkpoint(store, checkpoint)
            if on_checkpoint:
                on_checkpoint(curves)
    return TrainingResult(model=trainer.trainee, curves=curves, resumed_from_step=first_step)


def serialize_weights(task: Course, trainee: nn.Module) -> bytes:
    """Return the bytes that `task.save` writes for `trainee`, for the caller to publish atomically."""
    with tempfile.TemporaryDirectory(prefix="steadytrack-") as directory:
        task.save(trainee, path := Path(directory, "weights.safetensors"))
        return path.read_bytes()


def _resume_training(
    trainer: Trainer, config: TrainingConfig, store: Store
) -> tuple[int, list[MetricRecord]]:
    if not (checkpoint := checkpoints.load_latest_checkpoint(store)):
        return 0, []
    if differences := [
        f"{name} was {checkpoint.identity.get(name)}, now {value}"
        for name, value in config.identity.items()
        if checkpoint.identity.get(name) != value
    ]:
        raise CheckpointError(f"{store} contains a run with other options: {'; '.join(differences)}")
    trainer.load_state(checkpoint.tensors)
    return checkpoint.step, checkpoint.curves
