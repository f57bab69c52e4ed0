"""The training stage: each trial trains on one cell's labels with one seed, and tracks the test videos."""

import time
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, cast

import torch

from cluster.errors import ItemError
from cluster.job import Item, Job, Result, TaskContext
from cluster.output.layout import CACHE, STATE, OutputDirectory, compute_digest
from cluster.output.metadata import list_conflicting_options, read_settings_history
from cluster.output.ownership import FencedOutput, OwnerToken
from cluster.storage import Location, parse_location, translate_storage_errors
from jobs.command.batch import get_software_versions
from jobs.command.worker_resources import CheckpointStore, check_gpu, use_assigned_device
from jobs.inputs.download import read_labelled_video
from jobs.sweep.grid import Cell
from jobs.sweep.labels import open_cleaned_video
from jobs.sweep.options import SweepOptions
from jobs.sweep.split import TrainTestSplit
from jobs.sweep.tables import CLEANING, RUN_SEQUENCES, RUNS, SCORED
from trackclean import tracking
from trackclean.config import ALGORITHM_VERSION
from trackclean.siamfc.task import SiamFCTask
from trackclean.siamfc.tracker import SiamFC
from trackclean.tracking.metrics import Scores, average
from trackclean.tracking.naming import TrackerError
from trackclean.tracking.one_pass import track_sequence
from trackclean.tracking.scoring import score_sequence
from vstab.training.checkpoints import TrainingError
from vstab.training.loop import fit_model
from vstab.training.metrics import MetricRecord, sum_timing_s

_WEIGHTS = "weights"
_FIRST_DATA_IDENTITY = f"{STATE}/first_data.json"
"""The output's first `TrainTestSplit.identity`: the only one that a `directory_identity` may migrate to."""
_PROCESS_MEMORY_BYTES = 700 * 10**6
_STEP_TIMEOUT_S, _EVALUATION_TIMEOUT_S = 10, 24 * 3600


@dataclass(frozen=True, kw_only=True)
class SweepTrial(Item):
    """One row of the `runs` table."""

    cell: Cell
    seed: int

    @property
    def columns(self) -> dict[str, Any]:
        return {"cell": self.cell.name, "seed": self.seed}


def list_trials(options: SweepOptions) -> list[SweepTrial]:
    """Return a trial per seed and cell. Keys sort by seed, so an interrupted sweep has complete pairs."""
    sources = tuple(parse_location(name) for name in (options.run.input, options.test) if name)
    return [
        SweepTrial(
            key=(key := f"seed-{seed:03d}/{cell.name}"),
            sources=sources,
            fingerprint=cell.name,
            size_bytes=1,
            timeout_s=_EVALUATION_TIMEOUT_S + options.training.steps * _STEP_TIMEOUT_S,
            outputs=(f"{key}.safetensors",),
            cell=cell,
            seed=seed,
        )
        for seed in options.seeds
        for cell in options.grid.cells
    ]


def build_job(options: SweepOptions, split: TrainTestSplit, output: Location) -> Job[SweepTrial]:
    """Return the job that trains and evaluates on `split`. Pass it to `bind_output` before it runs."""
    settings = {
        **options.training.identity,
        **options.siam.identity,
        **split.identity,
        "cleaning_version": ALGORITHM_VERSION,
        "evaluation_version": tracking.ALGORITHM_VERSION,
    }
    del settings["seed"]
    frame_cache_bytes = max(options.training.loaders, 1) * options.siam.frame_cache_mb * 10**6
    runner = _TrialRunner(options, split, output, [compute_digest(settings)])
    job = Job(
        name="sweep",
        noun="run",
        product_path=_WEIGHTS,
        tables=(RUNS, RUN_SEQUENCES),
        settings=settings,
        process_item=runner,
        process_failure=_build_failure_result,
        versions=get_software_versions(
            "numpy", "opencv-contrib-python-headless", "scipy", "statsmodels", "torch"
        ),
        task_memory_bytes=(1 + options.training.loaders) * _PROCESS_MEMORY_BYTES + frame_cache_bytes,
        task_gpu_fraction=options.gpus_per_task or 0,
        check_gpu=check_gpu,
        aggregates_rows=True,
    )
    with translate_storage_errors(f"read the output {output}"):
        if OutputDirectory(output).read_json(_FIRST_DATA_IDENTITY) in (None, split.identity):
            job = replace(job, migratable_settings=split.directory_identity)
        history = {} if options.run.overwrite else read_settings_history(job, OutputDirectory(output))
    runner.settings_digests += [
        compute_digest({name: earlier.get(name) for name in settings})
        for earlier in history.values()
        if not list_conflicting_options(job, earlier)
    ]
    return job


def bind_output(job: Job[SweepTrial], output: FencedOutput) -> None:
    """Fence the checkpoints of `job` with the token of `output`. Call this before workers receive `job`."""
    runner = cast(_TrialRunner, job.process_item)
    runner.owner_token = output.owner_token
    if output.read_json(_FIRST_DATA_IDENTITY) is None:
        output.write_json(runner.split.identity, _FIRST_DATA_IDENTITY)


@dataclass
class _TrialRunner:
    options: SweepOptions
    split: TrainTestSplit
    output: Location
    settings_digests: list[str]
    """Digests of the current settings, then of the earlier ones whose checkpoints may be resumed."""
    owner_token: OwnerToken | None = None

    def __call__(self, trial: SweepTrial, context: TaskContext) -> Result:
        torch.set_num_threads(max(1, context.thread_count - self.options.training.loaders))
        store = self._open_checkpoints(trial)
        weights = context.scratch_directory / "weights.safetensors"
        with use_assigned_device() as device:
            curves = self._train_tracker(trial, store, weights, device)
            started_s = time.perf_counter()
            scores = self._evaluate_tracker(trial, SiamFC(weights, device), context.scratch_directory)
        row = {
            **trial.columns,
            "status": "ok",
            "weights": f"{_WEIGHTS}/{trial.outputs[0]}",
            **_get_score_columns(average(list(scores.values()))),
            "final_loss": [record.value for record in curves if record.name == "loss"][-1],
            **{name: sum_timing_s(curves, name) for name in ("data_wait_s", "update_s")},
            "evaluate_s": time.perf_counter() - started_s,
        }
        sequence_rows = [
            {**trial.columns, "sequence": name, "weight": value.weight, **_get_score_columns(value)}
            for name, value in scores.items()
        ]
        for name in store.list_filenames():
            store.delete_file(name)
        return Result(
            files={trial.outputs[0]: weights}, rows={RUNS.name: [row], RUN_SEQUENCES.name: sequence_rows}
        )

    def _open_checkpoints(self, trial: SweepTrial) -> CheckpointStore:
        assert self.owner_token
        names = dict.fromkeys(compute_digest([digest, trial.key]) for digest in self.settings_digests)
        stores = [
            CheckpointStore(FencedOutput(self.output / CACHE / name, self.owner_token)) for name in names
        ]
        return next((store for store in stores if store.list_filenames()), stores[0])

    def _train_tracker(
        self, trial: SweepTrial, store: CheckpointStore, weights: Path, device: str
    ) -> list[MetricRecord]:
        openers = [
            partial(open_cleaned_video, video, trial.cell, self.output / CLEANING, weights.parent)
            for video in self.split.training
        ]
        task = SiamFCTask(training=openers, config=self.options.siam, seed=trial.seed)
        try:
            result = fit_model(task, replace(self.options.training, seed=trial.seed), store, device=device)
        except TrainingError as error:
            raise ItemError(f"{trial.key}: {error}") from None
        task.save(result.model, weights)
        return result.curves

    def _evaluate_tracker(self, trial: SweepTrial, tracker: SiamFC, scratch: Path) -> dict[str, Scores]:
        scores = {}
        for video in self.split.test:
            frames, files = read_labelled_video(video, scratch)
            for sequence in (sequence for file in files for sequence in file.sequences):
                try:
                    boxes = track_sequence(tracker, sequence, frames).boxes
                except TrackerError as error:
                    raise ItemError(f"{trial.key}: {sequence.name}: {error}") from None
                scores[sequence.name] = score_sequence(sequence, boxes)
        return scores


def _get_score_columns(scores: Scores) -> dict[str, float]:
    return {name: getattr(scores, name) for name in SCORED}


def _build_failure_result(trial: SweepTrial, context: TaskContext, error: str) -> Result:
    return Result(rows={RUNS.name: [{**trial.columns, "status": "failed", "error": error}]})
