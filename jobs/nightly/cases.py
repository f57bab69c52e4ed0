"""Prepares a suite case: lists its items, loads its weights, and computes its digest."""

import hashlib
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from cluster.job import Item, TaskContext
from cluster.output.layout import compute_digest
from cluster.storage import Location, escape_surrogates, parse_location, translate_storage_errors
from jobs.command.worker_resources import Weights, read_weights
from jobs.evaluate.options import TrackerSourceOptions
from jobs.evaluate.trackers import TrackerSpec, load_tracker_sources
from jobs.inputs.clips import list_clips
from jobs.inputs.label_files import LabelFileItem, list_label_files
from jobs.nightly import measurement
from jobs.nightly.regression import MetricSample
from jobs.nightly.suite import CleanCase, LabelledCase, StabilizeCase, Suite, SuiteCase, TrackCase
from jobs.synthetic_data import write_labelled_video, write_shaky_clip

MEASURING_VERSION = 1
"""Increment when a metric or the synthetic input changes, to invalidate older baselines."""

type _MeasureFn = Callable[[Any, TaskContext], list[MetricSample]]
type _BoundMeasureFn = Callable[[TaskContext], list[MetricSample]]


@dataclass(frozen=True, kw_only=True)
class MeasurementItem(Item):
    """One clip or label file of a case."""

    case_name: str
    name: str
    measure: _BoundMeasureFn


@dataclass(frozen=True, kw_only=True)
class PreparedCase:
    items: list[MeasurementItem]
    digest: str
    """Covers the case's definition and data. Metric values are comparable only if their digests are equal."""
    weights_sha256: str | None
    checkpoint_step: int | None


def prepare_case(suite: Suite, name: str, output: Location) -> PreparedCase:
    """Prepare the case `name` for a run into `output`. Raise `StartupError` for unusable data or weights."""
    case = suite.cases[name]
    with tempfile.TemporaryDirectory(prefix="steadytrack-") as scratch_directory:
        weights_file, step = _resolve_weights(suite, case, Path(scratch_directory, "checkpoint.safetensors"))
        measure, weights = _build_measure_fn(case, weights_file)
    inputs: Sequence[Item] = []
    if case.generated:
        tasks = [
            (_build_placeholder(seed), partial(_measure_synthetic_input, case, seed, measure))
            for seed in range(case.generated.count)
        ]
    else:
        assert case.input
        sequences = case.sequences if isinstance(case, LabelledCase) else None
        sequences = sequences and suite.resolve_path(sequences)
        inputs = _list_inputs(case, suite.resolve_path(case.input), output, sequences)
        tasks = [(item, partial(measure, item)) for item in inputs]
    with translate_storage_errors(f"read the labels of {name}"):
        identities = sorted(map(_compute_identity, inputs))
    return PreparedCase(
        items=[_build_item(name, *task) for task in tasks],
        digest=compute_digest([MEASURING_VERSION, suite.definitions[name], identities]),
        weights_sha256=weights.sha256 if weights else None,
        checkpoint_step=step,
    )


def _resolve_weights(suite: Suite, case: SuiteCase, export_file: Path) -> tuple[str | None, int | None]:
    """Return the weights file of `case` and its checkpoint step. Export a checkpoint to `export_file`."""
    if not isinstance(case, StabilizeCase | TrackCase):
        return None, None
    if not case.training_run:
        return case.weights and suite.resolve_path(case.weights), None
    from jobs.nightly import checkpoints  # Deferred: nothing else needs torch on the driver.

    job_name = checkpoints.TRAIN_TRACKER if isinstance(case, TrackCase) else checkpoints.TRAIN_STABILIZER
    training_run = parse_location(suite.resolve_path(case.training_run))
    return str(export_file), checkpoints.export_latest_checkpoint(training_run, job_name, export_file)


def _build_measure_fn(case: SuiteCase, weights_file: str | None) -> tuple[_MeasureFn, Weights | None]:
    """Return the function that measures one input of `case`, and the weights that it uses."""
    if isinstance(case, StabilizeCase):
        weights = read_weights(weights_file, case.options.networks)
        return partial(measurement.measure_stabilizer, case, weights), weights
    if isinstance(case, CleanCase):
        return partial(measurement.measure_cleaner, case), None
    assert isinstance(case, TrackCase)
    weights_files = (weights_file,) if weights_file else ()
    (tracker,) = load_tracker_sources(TrackerSourceOptions(tracker=(case.tracker,), weights=weights_files))
    assert isinstance(tracker, TrackerSpec)
    return partial(measurement.measure_tracker, tracker), tracker.weights


def _list_inputs(case: SuiteCase, source: str, output: Location, sequences: str | None) -> Sequence[Item]:
    if not isinstance(case, LabelledCase):
        return list_clips(source, output)
    split = "auto" if case.generated else case.split
    return list_label_files(parse_location(source), output, split, sequences)


def _compute_identity(item: Item) -> tuple[str, str]:
    """Return the name, size and label hash of `item`. Unlike its location and mtime, a copy keeps them."""
    if not isinstance(item, LabelFileItem):
        return item.key, str(item.size_bytes)
    files = [] if item.problem else sorted(item.label_file.video.files)
    labels = b"\0".join(item.file_system.get_location(path).read_bytes() for path in files)
    return item.source, f"{item.size_bytes} {hashlib.sha256(labels).hexdigest()}"


def _build_item(case_name: str, item: Item, measure: _BoundMeasureFn) -> MeasurementItem:
    key = escape_surrogates(f"{case_name}/{item.key}")
    return MeasurementItem(key=key, **item.source_fields, case_name=case_name, name=item.key, measure=measure)


def _build_placeholder(seed: int) -> Item:
    return Item(key=f"generated-{seed}", sources=(), fingerprint="", size_bytes=0)


def _measure_synthetic_input(
    case: SuiteCase, seed: int, measure: _MeasureFn, context: TaskContext
) -> list[MetricSample]:
    """Generate the input of `case` for `seed` in the worker's scratch directory, and `measure` it."""
    assert case.generated
    (directory := context.scratch_directory / "generated").mkdir()
    write_video = write_labelled_video if isinstance(case, LabelledCase) else write_shaky_clip
    write_video(directory / f"{seed}.mp4", case.generated.frames, case.generated.size_px, seed)
    unused_output = parse_location(str(context.scratch_directory / "unused"))
    (item,) = _list_inputs(case, str(directory), unused_output, sequences=None)
    return measure(item, context)
