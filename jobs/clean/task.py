"""The worker task that cleans one video. The driver imports this module, so the cleaner loads lazily."""

from dataclasses import replace
from functools import partial
from importlib import import_module

import pyarrow as pa

from cluster.errors import ItemError, StartupError, redact_credentials
from cluster.faults.classification import is_transient_error
from cluster.job import Job, Result, Row, TaskContext
from cluster.output.layout import RUN_REPORT, OutputDirectory
from cluster.storage import Location, escape_surrogates, translate_storage_errors
from jobs.clean.motion_cache import MotionCache, MotionLoader
from jobs.clean.options import FramesMode, ResultOptions
from jobs.clean.review import Review
from jobs.clean.rows import SequenceResult
from jobs.clean.tables import BOXES, DECISIONS, SEQUENCES, SUCCESS_CURVES
from jobs.command.batch import get_software_versions
from jobs.command.options import flatten_options
from jobs.inputs.datasets import DatasetItem
from jobs.inputs.filesystem import DATASET
from jobs.inputs.passthrough import build_passthrough_result, enable_link_migration
from trackclean.config import ALGORITHM_VERSION
from trackclean.datasets import LabelError, Labels, Video
from trackclean.datasets.reading import read_labels
from trackclean.datasets.sequence import FrameList


def build_job(options: ResultOptions, cache: MotionCache) -> Job[DatasetItem]:
    """Return the job that cleans each video with `options`, storing its measurements in `cache`."""
    job = Job(
        name="clean",
        noun="video",
        product_path=DATASET,
        tables=(SEQUENCES, BOXES, SUCCESS_CURVES, DECISIONS),
        settings={**flatten_options(options), "algorithm_version": ALGORITHM_VERSION},
        process_item=partial(_process_item, options, cache),
        process_failure=partial(_process_failure, options),
        versions=get_software_versions(
            "av", "numpy", "opencv-contrib-python-headless", "scipy", "statsmodels"
        ),
        warm_up=import_cleaner,
        publishes_labels=True,
    )
    return enable_link_migration(job, "frames")


def import_cleaner() -> None:
    import_module("trackclean.cleaner")


def _process_item(
    options: ResultOptions, cache: MotionCache, item: DatasetItem, context: TaskContext
) -> Result:
    if not isinstance(item.group, Video):
        return build_passthrough_result(item, options.frames)
    try:
        return _clean_video(options, cache, item, context)
    except LabelError as error:
        raise ItemError(escape_surrogates(str(error))) from None


def _process_failure(options: ResultOptions, item: DatasetItem, context: TaskContext, error: str) -> Result:
    """Publish the failed `item` unchanged, so that split lists and indices into them remain valid."""
    result = build_passthrough_result(item, options.frames)
    if not isinstance(item.group, Video):
        return result
    failure_rows = [_build_failure_row(item, name, error) for name in item.group.labels]
    return replace(result, rows={SEQUENCES.name: failure_rows})


def _clean_video(
    options: ResultOptions, cache: MotionCache, item: DatasetItem, context: TaskContext
) -> Result:
    from trackclean.cleaner import clean_tracks

    loader = MotionLoader(item, options.cleaner, cache, context)
    label_files, failure_rows = _read_label_files(item, loader.frame_list)
    tracks = [sequence.track for labels in label_files.values() for sequence in labels.sequences]
    measurements, is_cached = loader.load_motion(tracks)
    # Evaluation splits are cleaned too, so that the summary can count their skipped repairs.
    cleaned_tracks = iter(clean_tracks(tracks, measurements, options.cleaner) if tracks else [])

    files, changed_labels, results, sequence_rows, review = {}, [], [], [], Review(item)
    for index, (name, labels) in enumerate(label_files.items()):
        pairs = [(sequence, next(cleaned_tracks)) for sequence in labels.sequences]
        content, repaired_boxes = labels.rewrite([review.apply_decisions(labels, *pair) for pair in pairs])
        is_skipped = labels.sequences[0].is_evaluation and not options.change_evaluation_splits
        if not is_skipped:
            output_path = item.get_output_path(labels.path)
            files[output_path] = context.scratch_directory / f"labels-{index}"
            files[output_path].write_bytes(content)
            if content != item.file_system.get_location(labels.path).read_bytes():
                changed_labels.append(output_path)
        file_columns = {**item.get_identity_columns(name), "motion_reused": is_cached}
        for (sequence, cleaned), boxes in zip(pairs, repaired_boxes, strict=True):
            results.append(result := SequenceResult(labels, sequence, cleaned, boxes, is_skipped))
            sequence_rows.append(file_columns | result.build_sequence_columns())

    rows = {SEQUENCES.name: sequence_rows + failure_rows}
    if results:
        rows[BOXES.name] = pa.concat_tables(result.build_box_table() for result in results)
    if options.cleaner.method == "paper":
        rows[SUCCESS_CURVES.name] = [row for result in results for row in result.build_success_rows()]
    if decision_rows := [row for result in results for row in review.build_decision_rows(result)]:
        rows[DECISIONS.name] = decision_rows
    passthrough = build_passthrough_result(item, options.frames)
    return Result(
        files=files,
        copies={path: source for path, source in passthrough.copies.items() if path not in files},
        links=passthrough.links,
        rows=rows,
        changed_labels=changed_labels,
        error="; ".join(row["error"] for row in failure_rows) or passthrough.error,
    )


def _read_label_files(item: DatasetItem, frame_list: FrameList) -> tuple[dict[str, Labels], list[Row]]:
    """Return the valid label files by name, and a row for each invalid one, which fails independently."""
    label_files, failure_rows = {}, []
    for name in item.video.labels:
        try:
            label_files[name] = read_labels(item.video, name, frame_list, item.file_system)
        except LabelError as error:
            if is_transient_error(error):
                raise
            message = redact_credentials(escape_surrogates(str(error)))
            failure_rows.append(_build_failure_row(item, name, message))
    return label_files, failure_rows


def _build_failure_row(item: DatasetItem, name: str, error: str) -> Row:
    return {**item.get_identity_columns(name), "status": "failed", "error": error}


def resolve_frames_mode(
    mode: FramesMode, source: Location, output: Location, *, overwrite: bool
) -> FramesMode:
    """Return `mode`, with `auto` resolved to `copy`. Raise `StartupError` if `link` is impossible.

    Unless `overwrite` is set, an `output` that recorded `auto` as `none` (in an object store) keeps `none`.
    """
    if mode == "link" and not (source.is_local and output.is_local):
        raise StartupError(f"--frames link requires local paths, not {source} and {output}; use copy or none")
    if mode != "auto":
        return mode
    with translate_storage_errors(f"read the output {output}"):
        report = OutputDirectory(output).read_json(RUN_REPORT)
    match report:
        case {"options": {"frames": "auto"}, "settings": {"frames": "none"}} if not overwrite:
            return "none"
    return "copy"
