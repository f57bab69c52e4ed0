"""Listing an item for each tracker and label file, without reading any boxes."""

from dataclasses import dataclass, replace

from cluster.errors import StartupError
from cluster.listing import compute_fingerprint
from cluster.output.layout import compute_digest
from cluster.storage import Location, escape_surrogates, translate_storage_errors
from jobs.evaluate.options import SelectionOptions
from jobs.evaluate.trackers import TrackerSource, TrackerSpec
from jobs.inputs.datasets import stat_paths
from jobs.inputs.filesystem import InputFileSystem
from jobs.inputs.label_files import LabelFileItem, format_split_counts, list_label_files
from trackclean.datasets import LabelError
from trackclean.tracking.result_files import ResultIndex, get_result_paths


@dataclass(frozen=True, kw_only=True)
class Evaluation(LabelFileItem):
    tracker: str
    result_file_system: InputFileSystem | None = None
    """The file system of existing result files, or None if the tracker must be run."""


def list_evaluations(
    source: Location, output: Location, trackers: list[TrackerSource], selection: SelectionOptions
) -> list[Evaluation]:
    """Return an item for each of `trackers` and each label file of `source` that `selection` matches.

    Raises `StartupError` if a result directory has results for none of those label files.
    """
    needs_frames = any(isinstance(tracker, TrackerSpec) for tracker in trackers)
    label_items = list_label_files(
        source, output, selection.split, selection.sequences, include_frames=needs_frames
    )
    evaluations: list[Evaluation] = []
    with translate_storage_errors("read the results"):
        for tracker in trackers:
            items = [build_evaluation(tracker.name, item) for item in label_items]
            if isinstance(tracker, TrackerSpec):
                evaluations += map(_add_output_paths, items)
            else:
                evaluations += _match_result_files(items, InputFileSystem(tracker.location))
    return evaluations


def build_evaluation(tracker_name: str, item: LabelFileItem) -> Evaluation:
    """Return the item that evaluates `tracker_name` on the label file of `item`."""
    return replace(Evaluation(**vars(item), tracker=tracker_name), key=f"{tracker_name}/{item.key}")


def _add_output_paths(item: Evaluation) -> Evaluation:
    if item.problem:
        return item
    file = item.label_file
    if file.is_multi_target:
        directories = (f"{item.tracker}/{file.name}", f"{item.tracker}/times/{file.name}")
        return replace(item, output_directories=directories)
    paths = get_result_paths(file.video, file.name)
    return replace(item, outputs=tuple(f"{item.tracker}/{path}" for path in paths))


def _match_result_files(items: list[Evaluation], file_system: InputFileSystem) -> list[Evaluation]:
    index = ResultIndex(file_system.root.path, file_system)
    items = [_add_result_files(item, index, file_system) for item in items]
    if all(item.problem for item in items):
        raise StartupError(
            f"{items[0].problem}, nor for any other selected sequence: "
            f"{format_split_counts(item.label_file for item in items)}. --split and --sequences select others"
        )
    return items


def _add_result_files(item: Evaluation, index: ResultIndex, file_system: InputFileSystem) -> Evaluation:
    file = item.label_file
    try:
        if file.is_multi_target:
            result_paths = index.find_mot_results(file.name)
        else:
            result_paths = index.find_results(file.video, file.name)
    except LabelError as error:
        return replace(item, problem=escape_surrogates(str(error)))
    paths = tuple(filter(None, (*result_paths.runs, result_paths.seconds)))
    metadata = stat_paths(file_system, paths)
    return replace(
        item,
        sources=(*item.sources, *map(file_system.get_location, paths)),
        fingerprint=compute_digest([item.fingerprint, compute_fingerprint(metadata), str(file_system.root)]),
        size_bytes=sum(entry.size_bytes for entry in metadata),
        result_file_system=file_system,
    )
