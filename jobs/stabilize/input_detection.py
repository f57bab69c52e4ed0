"""Detecting whether an input is a corpus of clips or a tracking data set.

A clip's sidecar text file may contain boxes, but is more often a caption or a sensor log.
"""

import sys
from pathlib import Path

import numpy as np
from pyarrow.fs import FileType

from cluster.errors import StartupError
from cluster.faults.scratch import create_scratch_directory
from cluster.formatting import format_count
from cluster.output.layout import SETTINGS, OutputDirectory
from cluster.storage import Location, escape_surrogates, translate_storage_errors
from jobs.inputs.download import download_file
from jobs.inputs.filesystem import DATASET, VIDEOS, CachedFileSystem, InputFileSystem
from trackclean.datasets import LabelError, Video
from trackclean.datasets.layouts import mot, video_file
from trackclean.datasets.reading import read_labels
from trackclean.datasets.sequence import FrameList
from trackclean.datasets.text.boxes import BoxFile
from trackclean.datasets.text.parser import find_box_columns, read_numbers
from vstab.video.errors import VideoError
from vstab.video.filenames import is_video_name

_MAX_SAMPLED_SIDECAR_COUNT = 8
_RATE_TOLERANCE = 0.1
_MAX_ROW_COUNT_RATIO = 1.5
"""Between label rows and frames. Labels may end early, but a log's rate usually differs by far more."""
_TICKS_PER_S = (1, 1e3, 1e6, 1e9)


def is_dataset(input_kind: str, file_system: CachedFileSystem, output: Location) -> bool:
    """Return whether to process the input as a data set, detecting this if `input_kind` is `auto`.

    Raises:
        StartupError: `output` contains this job's results for the other input kind.
    """
    with translate_storage_errors(f"read the input {file_system.root}"):
        has_labels = _has_dataset_layout(file_system) if input_kind == "auto" else input_kind == "dataset"
    other_directory, other_kind = (VIDEOS, "clips") if has_labels else (DATASET, "dataset")
    with translate_storage_errors(f"read the output {output}"):
        if (output / other_directory).exists() and _is_stabilize_output(output):
            raise StartupError(
                f"the output {output} contains {other_directory}/ from an earlier run; "
                f"choose another --output, or pass --input-kind {other_kind}"
            )
    return has_labels


def _is_stabilize_output(output: Location) -> bool:
    # Output validation rejects another job's output later, with a more specific message.
    return (OutputDirectory(output).read_json(SETTINGS) or {}).get("job") == "stabilize"


def _has_dataset_layout(file_system: CachedFileSystem) -> bool:
    if file_system.root_info.type != FileType.Directory:
        return False
    try:
        index = file_system.dataset_index
    except LabelError as error:
        raise StartupError(f"{error}; --input-kind clips would ignore labels") from None
    except PermissionError:  # The clip listing skips an unreadable directory, with a warning.
        return False
    videos = [video for video in index.videos if video.frames]
    labelled_count = len(videos)
    unlabelled_count = sum(is_video_name(path) for group in index.auxiliary_groups for path in group.files)
    sidecar_videos = [video for video in videos if video.layout == video_file.NAME]
    stride = len(sidecar_videos) // _MAX_SAMPLED_SIDECAR_COUNT + 1
    if not _has_box_sidecar(file_system, sidecar_videos[::stride]):
        labelled_count -= len(sidecar_videos)
        unlabelled_count += len(sidecar_videos)
    if 0 < labelled_count < unlabelled_count:
        print(
            f"Ignoring the labels of {format_count(labelled_count, 'video')}, since most clips have none; "
            "--input-kind dataset would warp them.",
            file=sys.stderr,
        )
    return labelled_count >= max(unlabelled_count, 1)


def _has_box_sidecar(file_system: InputFileSystem, videos: list[Video]) -> bool:
    """Return whether the sidecar of any of `videos` contains boxes. If none does, warn of ambiguous ones."""
    log_names, errors = [], []
    for video in videos:
        try:
            box_file = _read_candidate_boxes(file_system, video)
        except LabelError as error:
            errors.append(escape_surrogates(str(error)))
            continue
        if box_file:
            if not _is_sensor_log(file_system, video, box_file):
                return True
            log_names.append(box_file.numbers.name)
    if errors:
        print(f"Ignoring a file that cannot be read as boxes: {errors[0]}", file=sys.stderr)
    if log_names:
        print(
            f"Treating {log_names[0]} as a sensor log, since it does not have one row per frame or its first "
            "column is a timestamp; --input-kind dataset would read it as boxes.",
            file=sys.stderr,
        )
    return False


def _read_candidate_boxes(file_system: InputFileSystem, video: Video) -> BoxFile | None:
    """Return the sidecar of `video` if most rows have a positive size, unlike zero-mean gyroscope data.

    Raises:
        LabelError: The file is a table of at least four numeric columns, but cannot be read as boxes.
    """
    name = next(iter(video.labels))
    try:
        if read_numbers(file_system, video.labels[name]).values.shape[1] < 4:
            return None
    except LabelError:
        return None
    box_file = read_labels(video, name, FrameList(), file_system).file
    widths, heights = box_file.boxes[:, 2:].T
    is_absent = np.isnan(widths) | ((widths == heights) & (widths <= 0))
    return box_file if 2 * np.sum((widths >= 1) & (heights >= 1)) > np.sum(~is_absent) else None


def _is_sensor_log(file_system: InputFileSystem, video: Video, box_file: BoxFile) -> bool:
    """Return whether `box_file` has no box header, and has its own sample rate or a timestamp column."""
    row_count, values = len(box_file.boxes), box_file.numbers.values
    if find_box_columns(box_file.numbers.header) or row_count == 1:  # A test split has only first boxes.
        return False
    with create_scratch_directory() as scratch_directory:
        try:
            path = download_file(file_system.get_location(video.path), scratch_directory)
            frame_count, frame_rate = _read_frame_count_and_rate(path)
        except VideoError:  # The task reports this error, for either input kind.
            return False
    if box_file.dialect.is_mot:  # A frame can have any number of rows.
        return bool(values[:, mot.FRAME_COLUMN].max() > _MAX_ROW_COUNT_RATIO * frame_count + 2)
    if max(frame_count, row_count) > _MAX_ROW_COUNT_RATIO * min(frame_count, row_count) + 2:
        return True
    deltas = np.diff(values[:, 0])
    if len(deltas) < 2 or not (deltas > 0).all():
        return False
    is_timestamp = np.isclose(deltas.mean() * frame_rate, _TICKS_PER_S, rtol=_RATE_TOLERANCE).any()
    return bool(is_timestamp or (values[0, 0] in (0, 1) and (deltas == 1).all()))


def _read_frame_count_and_rate(path: Path) -> tuple[int, float]:
    from vstab.video.demuxing import open_container, select_video_stream, translate_ffmpeg_errors

    with open_container(path) as container, translate_ffmpeg_errors(path, "it is damaged"):
        stream = select_video_stream(container, path)
        # Count packets: Matroska's header is inaccurate if the frame rate varies or the audio is longer.
        frame_count = sum(packet.size > 0 and not packet.is_discard for packet in container.demux(stream))
        return frame_count, float(stream.average_rate or 0)
