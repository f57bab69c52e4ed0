"""The per-video task. The driver imports this module too, so video code is imported lazily."""

import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cluster.errors import ItemError
from cluster.job import Result, TaskContext
from cluster.storage import escape_surrogates
from jobs.command.tables import list_box_columns
from jobs.command.worker_resources import use_assigned_device
from jobs.inputs.datasets import DatasetItem
from jobs.inputs.download import LocalVideo, download_file, translate_video_errors
from jobs.inputs.filesystem import DATASET
from jobs.inputs.passthrough import build_passthrough_result
from jobs.stabilize import task as clip_task
from jobs.stabilize.dataset.listing import get_warps_output_path, list_video_output_paths
from jobs.stabilize.dataset.tables import CARRIED_BOXES, CARRIED_SEQUENCES
from jobs.stabilize.options import DatasetOptions
from jobs.stabilize.tables import CLIPS, FRAMES
from jobs.stabilize.task import Stabilizer
from trackclean.datasets import LabelError, LabelledSequence, Video
from trackclean.datasets.label_warping import VideoLabels, WarpedBoxFile
from trackclean.datasets.types import EVALUATION_SPLITS
from vstab.report import ClipReport
from vstab.video.filenames import get_suffix

_TRUNCATED, _OUTSIDE_FRAME = "cut_by_edge", "left_picture"


def is_held_out(item: DatasetItem, options: DatasetOptions) -> bool:
    """Return whether `item` is an evaluation video that `options` exclude from stabilization."""
    is_evaluation = isinstance(item.group, Video) and item.group.split in EVALUATION_SPLITS
    return is_evaluation and not options.change_evaluation_splits


def process_item(
    stabilizer: Stabilizer, options: DatasetOptions, item: DatasetItem, context: TaskContext
) -> Result:
    """Stabilize `item` and warp its labels, or pass it through if it is held out or not a labelled video."""
    if not isinstance(item.group, Video):
        return build_passthrough_result(item, options.unchanged_frames)
    if is_held_out(item, options):
        rows = [_build_key_columns(item, name) | {"status": "held_back"} for name in item.video.labels]
        result = build_passthrough_result(item, options.unchanged_frames)
        return replace(result, rows={CARRIED_SEQUENCES.name: rows})
    try:
        return _VideoTask(stabilizer, options, item, context).stabilize_video()
    except LabelError as error:
        raise ItemError(str(error)) from None


def build_failure_result(
    options: DatasetOptions, item: DatasetItem, context: TaskContext, error: str
) -> Result:
    """Pass `item` through and record `error` for all of its targets, since they have the same frames."""
    result = build_passthrough_result(item, options.unchanged_frames)
    if not isinstance(video := item.group, Video):
        return result
    rows = [_build_key_columns(item, name) | {"status": "failed", "error": error} for name in video.labels]
    source = item.file_system.get_location(video.frames or video.path)
    clip_row = clip_task.build_failure_row(item, source, error)
    return replace(result, rows={CARRIED_SEQUENCES.name: rows, CLIPS.name: [clip_row]})


def _build_key_columns(item: DatasetItem, label_name: str) -> dict[str, Any]:
    return {**item.get_identity_columns(label_name), "clip": item.key}


@dataclass(frozen=True)
class _StabilizedVideo:
    """`source` and `output` are local video files or image directories."""

    report: ClipReport
    source: Path
    output: Path
    dataset_path: str
    """The path of `output` in the output data set."""
    files: dict[str, Path]
    source_bytes: int
    """The size of the frames, without labels."""


class _VideoTask:
    def __init__(
        self, stabilizer: Stabilizer, options: DatasetOptions, item: DatasetItem, context: TaskContext
    ) -> None:
        if item.video.frames is None:
            raise ItemError(f"{item.file_system.format_path(item.video.path)}: its frames are missing")
        self._stabilizer, self._options, self._item = stabilizer, options, item
        self._scratch_directory, self._thread_count = context.scratch_directory, context.thread_count
        self._video = LocalVideo(item.file_system, item.video, self._scratch_directory)
        self._frames = self._video.list_frames()
        if not self._frames.count:
            raise ItemError(f"{self._video.location}: expected exactly one series of numbered images")
        self._labels = VideoLabels(item.video, self._frames, item.file_system)
        self._warps_path = self._scratch_directory / "warps.parquet"

    def stabilize_video(self) -> Result:
        """Stabilize the frames, warp the labels, and return the files and rows to commit."""
        from vstab.warp_files import WarpFile

        item, options, location = self._item, self._stabilizer.options, self._video.location
        start_s = time.perf_counter()
        video = self._stabilize_file() if item.video.frames_in == "video_file" else self._stabilize_images()
        warped, files = self._labels.warp_labels(WarpFile(self._warps_path)), dict(video.files)
        for index, (path, content) in enumerate(warped.contents.items()):
            label_path = files[item.get_output_path(path)] = self._scratch_directory / f"labels-{index}"
            label_path.write_bytes(content)
        if options.has_warp_output:
            files[get_warps_output_path(item)] = self._warps_path

        sequence_rows, box_tables = [], []
        warps_path = f"{DATASET}/{get_warps_output_path(item)}" if options.has_warp_output else None
        for name, labels in self._labels.labels.items():
            for sequence in labels.sequences:
                box_tables.append(_build_box_rows(sequence, warped.files[name]))
                columns = _build_sequence_columns(sequence, box_tables[-1])
                sequence_rows.append({**_build_key_columns(item, name), **columns, "warps": warps_path})
        clip_row = clip_task.build_source_columns(item, location)
        clip_row |= clip_task.build_ok_columns(video.report, video.output, start_s, self._thread_count)
        if options.metrics:
            clip_row |= clip_task.measure_clip(video.source, video.output, video.report, self._thread_count)
        clip_row |= {"output": f"{DATASET}/{video.dataset_path}", "source_bytes": video.source_bytes}
        replaced = {*files, item.get_output_path(location.path)}
        passthrough = build_passthrough_result(item, "copy")
        return Result(
            files=files,
            copies={path: source for path, source in passthrough.copies.items() if path not in replaced},
            error=passthrough.error,
            rows={
                CARRIED_SEQUENCES.name: sequence_rows,
                CARRIED_BOXES.name: pa.concat_tables(box_tables),
                CLIPS.name: [clip_row],
                FRAMES.name: clip_task.build_frame_rows(item, video.report.frames),
            },
        )

    def _stabilize_file(self) -> _StabilizedVideo:
        from vstab.video.track_plan import output_name

        source = download_file(self._video.location, self._scratch_directory)
        with translate_video_errors(source, self._video.location):
            suffix = get_suffix(output_name(source))
            output = self._scratch_directory / f"stabilized{suffix}"
            report = self._stabilizer.stabilize_file(source, output, self._warps_path, self._thread_count)
        paths = list_video_output_paths(self._item, self._item.video)
        dataset_path = next(path for path in paths if get_suffix(path) == suffix)
        files = {dataset_path: output}
        return _StabilizedVideo(report, source, output, dataset_path, files, source.stat().st_size)

    def _stabilize_images(self) -> _StabilizedVideo:
        from vstab.images import stabilize_images

        names, options, location = self._frames.names, self._stabilizer.options, self._video.location
        image_paths = self._video.download_images(names)
        source, output = image_paths[0].parent, self._scratch_directory / "stabilized"
        with translate_video_errors(source, location), use_assigned_device() as device:
            report = stabilize_images(
                image_paths,
                output,
                self._stabilizer.build_config(),
                frame_rate=self._labels.read_frame_rate() or options.encoder.frame_rate,
                jpeg_quality=self._options.jpeg_quality,
                threads=self._thread_count,
                device=device,
                warps=self._warps_path,
                masks=options.save_masks,
            )
        files = {self._item.get_output_path((location / name).path): output / name for name in names}
        dataset_path = self._item.get_output_path(location.path)
        source_bytes = sum(path.stat().st_size for path in image_paths)
        return _StabilizedVideo(report, source, output, dataset_path, files, source_bytes)


def _build_box_rows(sequence: LabelledSequence, warped: WarpedBoxFile) -> pa.Table:
    rows, is_gap = sequence.rows, sequence.rows < 0

    def build_column(values: np.ndarray) -> pa.Array:
        return pa.array(values[rows], mask=is_gap | np.isnan(values[rows]))

    issues = np.where(warped.has_left_image[rows], _OUTSIDE_FRAME, _TRUNCATED)
    columns = {
        "sequence": pa.repeat(escape_surrogates(sequence.name), len(rows)),
        "frame": sequence.frame_numbers,
        "line": build_column(warped.file.numbers.line_numbers),
        "carried": ~is_gap & ~np.isnan(warped.inside_fraction_after[rows]),
        "inside_share_before": build_column(warped.inside_fraction_before),
        "inside_share_after": build_column(warped.inside_fraction_after),
        "issue": pa.array(issues, mask=is_gap | ~warped.is_truncated[rows]),
    }
    for prefix, boxes in (("before", warped.file.boxes), ("after", warped.boxes)):
        columns.update(zip(list_box_columns(prefix), map(build_column, boxes.T), strict=True))
    return pa.table(columns)


def _build_sequence_columns(sequence: LabelledSequence, box_rows: pa.Table) -> dict[str, Any]:
    issues, notes = box_rows["issue"].to_pylist(), list(map(escape_surrogates, sequence.notes))
    if issues[0] == _OUTSIDE_FRAME:
        notes.append("the first box is outside the stabilized frame, so it cannot initialize a tracker")
    return {
        "sequence": escape_surrogates(sequence.name),
        "status": "ok",
        "frames": sequence.track.frame_count,
        "first_frame": sequence.track.first_frame,
        "boxes_carried": pc.sum(box_rows["carried"]).as_py(),
        "boxes_cut": issues.count(_TRUNCATED),
        "boxes_left": issues.count(_OUTSIDE_FRAME),
        "notes": notes,
    }
