"""The training driver: validates a `TrainSpec` and its output, and runs it on a Ray worker group."""

import time
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from functools import partial
from typing import Any

from cluster import formatting
from cluster.errors import StartupError, redact_credentials
from cluster.execution.executor import Call, Executor, TaskFailure
from cluster.execution.preflight import require_shared_storage
from cluster.execution.ray_session import is_embedded, open_ray_session
from cluster.output.layout import STAGING, OutputDirectory
from cluster.output.metadata import State, write_report
from cluster.output.ownership import FencedOutput, open_output
from cluster.storage import translate_storage_errors
from cluster.training.worker_group import WorkerGroupConfig
from jobs.command.batch import locate_output
from jobs.command.main import EXIT_SUCCESS
from jobs.command.worker_resources import CheckpointStore
from jobs.training import messages
from jobs.training.options import TrainingRunOptions
from jobs.training.output import (
    back_up_earlier_run,
    describe_weights,
    is_finished,
    is_resumable,
    write_fingerprints,
)
from jobs.training.spec import WEIGHTS, TrainSpec
from jobs.training.worker import train_on_worker
from vstab.training.checkpoints import CheckpointError, load_latest_checkpoint
from vstab.training.metrics import MetricRecord, sum_timing_s

_MAX_LISTED_PROBLEMS = 50


def run_training(spec: TrainSpec, options: TrainingRunOptions, all_options: Mapping[str, Any]) -> int:
    """Train `spec`, or describe the run if `options.dry_run`. Print a summary and return the exit status.

    `all_options` are recorded in run.json.
    """
    output = OutputDirectory(locate_output(options))
    if spec.config.batch_size < options.workers:
        raise StartupError(
            f"--batch-size {spec.config.batch_size} must be at least --workers, which is {options.workers}"
        )
    _check_no_problems(spec, (item.problem for item in spec.items))
    with translate_storage_errors(f"read the output {output.root}"):
        is_resuming = is_resumable(spec, output, overwrite=options.overwrite)
        if is_resuming and is_finished(output):
            first_step = None
            if not options.dry_run:
                write_fingerprints(spec, output)
        else:
            first_step = _read_checkpoint_step(output) if is_resuming else 0
    if first_step is None:
        print(f"Already trained: {output.root / WEIGHTS}")
    elif options.dry_run:
        print(messages.describe_dry_run(spec, first_step))
    else:
        timings = _TrainingRun(spec, options, output, first_step, all_options).execute_run()
        print(messages.describe_result(spec, output.root, timings))
    return EXIT_SUCCESS


class _TrainingRun:
    def __init__(
        self,
        spec: TrainSpec,
        options: TrainingRunOptions,
        output: OutputDirectory,
        first_step: int,
        all_options: Mapping[str, Any],
    ) -> None:
        self._spec, self._options, self._output = spec, options, output
        self._first_step, self._all_options = first_step, all_options
        self._is_resuming = False
        self._started_s = time.perf_counter()
        self._timings: dict[str, Any] = {"started_at": datetime.now(UTC).isoformat(timespec="seconds")}
        self._counts = {"training": len(spec.training), "validation": len(spec.validation)}

    def execute_run(self) -> dict[str, Any]:
        """Start Ray, claim the output and train. Return the timings."""
        with open_ray_session(self._options.ray_address, self._options.cpus) as executor:
            from cluster.training.ray_train import check_worker_group

            self._timings["startup_s"] = self._measure_elapsed_s()
            check_worker_group(group := self._configure_worker_group(executor))
            require_shared_storage(executor, self._spec.items, self._output.root)
            if not self._first_step:
                self._check_items(executor)
            with open_output(
                self._spec,
                self._output,
                validate=self._validate_output,
                initialize=self._initialize_output,
                on_error=lambda _: self._write_report("stopped"),
            ) as output:
                self._write_report("running")
                self._run_workers(group)
                self._write_report("finished")
                output.delete_backups()
        return self._timings

    def _validate_output(self) -> None:
        """Check the output again, since another run may have written to it while Ray started."""
        self._is_resuming = is_resumable(self._spec, self._output, overwrite=self._options.overwrite)

    def _initialize_output(self, output: FencedOutput) -> None:
        self._output = output
        if not self._is_resuming:
            back_up_earlier_run(output)
        self._counts["resumed_from_step"] = self._first_step = _read_checkpoint_step(output)
        write_fingerprints(self._spec, output)

    def _configure_worker_group(self, executor: Executor) -> WorkerGroupConfig:
        options = self._options
        if is_embedded(options.ray_address):
            default_cpu_count = max(1, executor.get_capacity().cpu_count // options.workers)
        else:
            default_cpu_count = 1 + self._spec.config.loaders
        return WorkerGroupConfig(
            worker_count=options.workers,
            cpus_per_worker=options.cpus_per_worker or default_cpu_count,
            use_gpu=options.gpus,
            max_restarts=options.restarts,
        )

    def _check_items(self, executor: Executor) -> None:
        items = self._spec.items
        messages.log_message(f"checking {formatting.format_count(len(items), self._spec.noun)}")
        calls = (Call(partial(self._spec.find_problem, item)) for item in items)
        problems = [
            f"{items[index].key}: {result.cause}" if isinstance(result, TaskFailure) else result
            for index, result in executor.run_calls(calls)
        ]
        _check_no_problems(self._spec, problems)

    def _run_workers(self, group: WorkerGroupConfig) -> None:
        from cluster.training.ray_train import run_worker_group

        spec, output = self._spec, self._output
        resume_note = f"; resuming from step {self._first_step:,}" if self._first_step else ""
        messages.log_message(f"{messages.describe_data(spec)}; {group}{resume_note}")
        curves, self._counts["restarts"] = run_worker_group(
            partial(train_on_worker, spec.build_task, spec.config, output),
            group,
            output.root / STAGING,
            self._log_progress,
            embedded=is_embedded(self._options.ray_address),
        )
        output.clear_staging()
        self._timings |= {name: round(sum_timing_s(curves, name), 6) for name in ("data_wait_s", "update_s")}

    def _log_progress(self, message: str | list[MetricRecord]) -> None:
        if not isinstance(message, str):
            message = messages.describe_progress(message, self._spec.config.steps)
        messages.log_message(message)

    def _measure_elapsed_s(self) -> float:
        return round(time.perf_counter() - self._started_s, 3)

    def _write_report(self, state: State) -> None:
        self._timings["elapsed_s"] = self._measure_elapsed_s()
        sections = {
            "weights": describe_weights(self._output) if state == "finished" else None,
            "held_back": sorted(item.key for item in self._spec.validation),
            "counts": self._counts,
            "timings": self._timings,
        }
        write_report(self._output, self._spec, state, self._all_options, self._spec.versions, sections)


def _read_checkpoint_step(output: OutputDirectory) -> int:
    try:
        checkpoint = load_latest_checkpoint(CheckpointStore(output))
    except CheckpointError as error:
        raise StartupError(str(error)) from None
    return checkpoint.step if checkpoint else 0


def _check_no_problems(spec: TrainSpec, problems: Iterable[str | None]) -> None:
    if errors := sorted(redact_credentials(problem) for problem in problems if problem):
        listing = formatting.join_truncated(errors, _MAX_LISTED_PROBLEMS, "\n  ")
        raise StartupError(
            f"{formatting.format_count(len(errors), spec.noun)} to fix or remove from --input:\n  {listing}"
        )
