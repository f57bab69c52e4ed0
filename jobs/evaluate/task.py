"""The worker's task for one tracker and one label file. Trackers and decoders are imported lazily."""

import functools
import sys
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from cluster.errors import ItemError, StartupError
from cluster.job import Job, Result, Row, TaskContext
from cluster.storage import escape_surrogates
from jobs.command.batch import get_software_versions
from jobs.command.scores import build_score_columns
from jobs.command.worker_resources import check_gpu, use_assigned_device
from jobs.evaluate.listing import Evaluation
from jobs.evaluate.tables import SEQUENCE_SCORES
from jobs.evaluate.trackers import TrackerSource, TrackerSpec
from jobs.inputs.download import LocalVideo
from trackclean.datasets import LabelError, LabelledSequence
from trackclean.datasets.filesystem import LOCAL_FILE_SYSTEM, FileSystem
from trackclean.datasets.reading import read_labels
from trackclean.datasets.sequence import FrameList
from trackclean.tracking import ALGORITHM_VERSION, naming, result_files
from trackclean.tracking.naming import Tracker, TrackerError
from trackclean.tracking.result_files import ResultIndex, ResultPaths
from trackclean.tracking.scoring import LengthError, score_sequence

RESULTS = "results"
"""The directory under OUTPUT that holds each tracker's result files."""


def make_job(trackers: list[TrackerSource], gpus_per_task: float | None) -> Job[Evaluation]:
    """Return the job for `trackers`. Raise `StartupError` if `gpus_per_task` is set but none uses a GPU."""
    specs = {tracker.name: tracker for tracker in trackers if isinstance(tracker, TrackerSpec)}
    if gpus_per_task and not any(naming.has_device_parameter(spec.kind) for spec in specs.values()):
        raise StartupError("--gpus-per-task needs siamfc, or a tracker whose constructor takes `device`")
    identities = {name: spec.identity for name, spec in specs.items()}
    return Job(
        name="evaluate-tracker",
        noun="evaluation",
        product_path=RESULTS,
        tables=(SEQUENCE_SCORES,),
        settings={"trackers": identities, "algorithm_version": ALGORITHM_VERSION},
        process_item=functools.partial(evaluate_item, specs),
        aggregates_rows=True,
        process_failure=_record_failure,
        versions=get_software_versions("numpy", "opencv-contrib-python-headless", "statsmodels", "torch"),
        task_gpu_fraction=gpus_per_task or 0,
        check_gpu=check_gpu,
    )


def evaluate_item(specs: Mapping[str, TrackerSpec], item: Evaluation, context: TaskContext) -> Result:
    """Score the result files of `item`, or run and score `specs[item.tracker]` if it has none."""
    try:
        if file_system := item.result_file_system:
            return _score_result_files(item, ResultIndex(file_system.root.path, file_system), file_system)
        with use_assigned_device() as device:
            tracker = _make_tracker(specs[item.tracker], device, context.thread_count)
            return _run_tracker(tracker, item, context)
    except LabelError as error:
        raise ItemError(str(error)) from None
    except TrackerError as error:
        raise ItemError(f"{item.key}: {error}") from None


def _record_failure(item: Evaluation, context: TaskContext, error: str) -> Result:
    row = {**_build_key_columns(item, item.label_file.name), "status": "failed", "error": error}
    return Result(rows={SEQUENCE_SCORES.name: [row]})


def _make_tracker(spec: TrackerSpec, device: str, thread_count: int) -> Tracker:
    import cv2

    spec.extend_import_path()
    tracker = naming.make_tracker(
        spec.kind, spec.weights.ensure_local_file() if spec.weights else None, device
    )
    cv2.setNumThreads(thread_count)
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(thread_count)
    return tracker


def _run_tracker(tracker: Tracker, item: Evaluation, context: TaskContext) -> Result:
    from trackclean.tracking.one_pass import track_sequence

    video = LocalVideo(item.file_system, item.label_file.video, context.scratch_directory)
    if not (frame_list := video.list_frames()).count:
        raise LabelError(f"{video.location}: no frames were found")
    sequences, frames = _read_sequences(item, frame_list), video.open_frames(frame_list)
    files: dict[str, Path] = {}
    rows = []
    for sequence in sequences:
        texts = result_files.format_results(sequence, *track_sequence(tracker, sequence, frames))
        boxes_path, seconds_path = paths = [f"{item.tracker}/{path}" for path in texts]
        for path, text in zip(paths, texts.values(), strict=True):
            files[path] = context.scratch_directory / f"result-{len(files)}.txt"
            files[path].write_text(text)
        # Score the written files, so that `--results` on the published ones gives identical scores.
        local_paths = ResultPaths((str(files[boxes_path]),), str(files[seconds_path]))
        row = _build_row(item, sequence, local_paths, LOCAL_FILE_SYSTEM)
        rows.append({**row, "output": f"{RESULTS}/{boxes_path}"})
    return Result(files=files, rows={SEQUENCE_SCORES.name: rows})


def _score_result_files(item: Evaluation, index: ResultIndex, file_system: FileSystem) -> Result:
    rows = []
    for sequence in _read_sequences(item, FrameList()):
        if sequence.first_box_only:
            raise ItemError(f"{item.key}: only the first frame has a label, so it cannot be scored")
        paths = index.find_results(sequence.video, sequence.name)
        rows.append(_build_row(item, sequence, paths, file_system))
    return Result(rows={SEQUENCE_SCORES.name: rows})


def _read_sequences(item: Evaluation, frame_list: FrameList) -> list[LabelledSequence]:
    file = item.label_file
    sequences = read_labels(file.video, file.name, frame_list, item.file_system).sequences
    if file.is_multi_target:  # MOT files also hold objects that are never scored, such as reflections.
        sequences = [sequence for sequence in sequences if sequence.track.usable.any()]
    elif sequences[0].name.startswith(f"{file.name}/"):
        raise ItemError(f"{item.key}: MOT rows are evaluated only in MOTChallenge's layout, as gt/gt.txt")
    if not sequences:
        raise ItemError(f"{item.key}: no target is visible in any frame")
    return sequences


def _build_row(
    item: Evaluation, sequence: LabelledSequence, paths: ResultPaths, file_system: FileSystem
) -> Row:
    runs = [result_files.read_boxes(path, sequence, file_system) for path in paths.runs]
    seconds = result_files.read_seconds(paths.seconds, file_system)
    row = {
        **_build_key_columns(item, sequence.name),
        "status": "ok",
        "frames": len(runs[0] if sequence.first_box_only else sequence.track),
        "repeats": len(runs),
        "timed_frames": len(seconds),
        "tracker_s": float(np.sum(seconds)),
    }
    if sequence.first_box_only:
        return row
    try:
        scores = score_sequence(sequence, *runs)
    except LengthError as error:
        raise LabelError(f"{' or '.join(map(file_system.format_path, paths.runs))}: {error}") from None
    return {**row, **build_score_columns(scores), "weight": scores.weight}


def _build_key_columns(item: Evaluation, sequence_name: str) -> Row:
    return {
        "tracker": item.tracker,
        "sequence": escape_surrogates(sequence_name),
        "source": item.source,
        "dataset": item.label_file.dataset,
        "split": item.label_file.video.split,
    }
