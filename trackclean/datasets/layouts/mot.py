"""MOTChallenge: VIDEO/ with img1/, seqinfo.ini and gt/gt.txt, which has one row per object and frame."""

import re
from dataclasses import replace

import numpy as np

from trackclean.datasets.filesystem import FileSystem
from trackclean.datasets.layouts.layout import DirectoryListing, LabelSource
from trackclean.datasets.sequence import FrameList, LabelledSequence, Labels
from trackclean.datasets.text.boxes import BoxFile, Dialect
from trackclean.datasets.text.frame_columns import has_index_columns, validate_mot_columns
from trackclean.datasets.text.parser import NumberFile, find_box_columns, read_numbers, read_settings
from trackclean.datasets.types import LabelError, Video
from trackclean.track import Track

NAME = "mot"
SETTINGS, DETECTIONS = "seqinfo.ini", "det/det.txt"
FRAME_COLUMN, _ID_COLUMN, _BOX_COLUMNS = 0, 1, [2, 3, 4, 5]
FLAG_COLUMN, _CLASS_COLUMN, VISIBILITY_COLUMN = 6, 7, 8
MOT16_FIELD_COUNT = 9
"""Also in later editions. MOT15 rows have ten fields and end in world coordinates."""
_MAX_SPAN_PER_ROW, _MAX_EXTRA_SPAN = 4, 16
"""A track that spans more frames than these allow for its row count is stored sparsely."""
_DIALECT = Dialect(origin_px=1, is_mot=True)
_HEADER_START = re.compile(
    r"\W*frame[^,]*,[^,]*id[^,]*,[^,]*(left|x)[^,]*,[^,]*(top|y)[^,]*,[^,]*w[^,]*,[^,]*h"
)


def find_videos(listing: DirectoryListing) -> list[Video]:
    if "gt" not in listing.directories or "gt.txt" not in (names := listing.list_entries("gt").files):
        return []
    try:
        problem, settings = None, listing.read_settings(SETTINGS)
    except LabelError as error:
        problem, settings = str(error), {}
    video = listing.build_video(NAME, listing.parent_split, settings.get("imdir", "img1"), "gt/gt.txt")
    files = (*video.files, *(listing.join_path("gt", name) for name in names))
    return [replace(video, files=files, problem=problem)]


def read_labels(source: LabelSource) -> Labels:
    numbers = read_numbers(source.file_system, source.path)
    track_rows = _group_rows_by_track(numbers)
    path = source.video.find_sibling_file(SETTINGS)
    settings = read_settings(source.file_system, path) if path else {}
    settings_name = source.file_system.format_path(path or "")
    _check_frame_count(numbers, source.frames, settings.get("seqlength", ""), settings_name)
    size_px = [settings.get(key, "") for key in ("imwidth", "imheight")]
    resolution_px = (int(size_px[0]), int(size_px[1])) if all(map(str.isdecimal, size_px)) else None
    return _build_labels(source, numbers, track_rows, resolution_px=resolution_px)


def has_mot_rows(numbers: NumberFile) -> bool:
    """Return whether a file outside MOT's directory layout has MOT rows, rather than one box per frame."""
    if not find_box_columns(numbers.header):
        return not numbers.has_unsupported_box_header() and has_index_columns(numbers)
    if not _HEADER_START.match(",".join(numbers.header)) or numbers.values.shape[1] <= _BOX_COLUMNS[-1]:
        return False
    frames, ids = numbers.values[:, FRAME_COLUMN], numbers.values[:, _ID_COLUMN]
    return bool((np.diff(frames) != 1).any() or (np.abs(np.diff(ids)) > 0).any())


def read_rows(source: LabelSource, numbers: NumberFile) -> Labels:
    """Read MOT rows from outside MOT's directory layout. Frames count from 0 if any row has frame 0."""
    base = 0 if (numbers.values[:, FRAME_COLUMN] == 0).any() else 1
    if not find_box_columns(numbers.header):
        validate_mot_columns(numbers)
    track_rows = _group_rows_by_track(numbers, base)
    _check_frame_count(numbers, source.frames, base=base)
    return _build_labels(source, numbers, track_rows, base=base)


def read_detections(file_system: FileSystem, path: str, frames: FrameList) -> BoxFile:
    """Read the public detections, whose rows have the format of labels but no track ids."""
    numbers = read_numbers(file_system, path)
    if len(numbers):
        _check_row_format(numbers)
        _check_frame_count(numbers, frames, str(frames.count))
    return BoxFile.from_columns(numbers, _DIALECT, _BOX_COLUMNS, np.zeros(len(numbers), bool))


def _build_labels(
    source: LabelSource,
    numbers: NumberFile,
    track_rows: list[np.ndarray],
    base: int = 1,
    resolution_px: tuple[int, int] | None = None,
) -> Labels:
    """Return one sequence per entry of `track_rows`. `base` is the file's number for the first frame."""
    file = BoxFile.from_columns(numbers, _DIALECT, _BOX_COLUMNS, np.zeros(len(numbers), bool))
    values = np.pad(numbers.values, ((0, 0), (0, MOT16_FIELD_COUNT)), constant_values=np.nan)
    is_mot16 = numbers.field_counts == MOT16_FIELD_COUNT
    is_visible = (values[:, FLAG_COLUMN] != 0) & ~(is_mot16 & (values[:, VISIBILITY_COLUMN] == 0))
    sequences = []
    for file_rows in track_rows:
        first_row, frame_numbers = file_rows[0], values[file_rows, FRAME_COLUMN].astype(int)
        offsets = frame_numbers - frame_numbers[0]
        is_sparse = offsets[-1] >= _MAX_SPAN_PER_ROW * len(offsets) + _MAX_EXTRA_SPAN
        # A sparse track stores the first frame of each gap, which marks the absence.
        stored_offsets = np.union1d(offsets, offsets[:-1] + 1) if is_sparse else np.arange(offsets[-1] + 1)
        rows = np.full(len(stored_offsets), -1)
        rows[stored_offsets.searchsorted(offsets)] = file_rows
        track = Track(
            boxes=np.where(rows[:, None] >= 0, file.boxes[rows] - _DIALECT.offset_px, np.nan),
            visible=(rows >= 0) & is_visible[rows],
            first_frame=int(frame_numbers[0]) - base,
            sparse_offsets=stored_offsets if is_sparse else None,
        )
        sequence = LabelledSequence(
            name=f"{source.name}/{values[first_row, _ID_COLUMN]:.0f}",
            video=source.video,
            frames=source.frames,
            track=track,
            rows=rows,
            origin_px=_DIALECT.origin_px,
            first_number=int(frame_numbers[0]),
            object_class=f"{values[first_row, _CLASS_COLUMN]:.0f}" if is_mot16[first_row] else None,
            resolution_px=resolution_px,
            notes=source.frames.notes,
        )
        sequences.append(sequence)
    return Labels(path=source.path, file=file, sequences=sequences)


def _check_row_format(file: NumberFile, base: int = 1) -> None:
    expected = "frame, id, left, top, width, height"
    if sum(map(bool, file.header)) >= 6 and not _HEADER_START.match(",".join(file.header)):
        raise LabelError(f"{file.name}: its header does not start with {expected}")
    file.check_rows(file.field_counts < 6, f"has {{field_count}} values, not at least 6 ({expected})")
    frames = file.values[:, FRAME_COLUMN]
    file.check_rows(~(frames >= base) | (frames % 1 != 0), f"its frame is not an integer of at least {base}")


def _group_rows_by_track(file: NumberFile, base: int = 1) -> list[np.ndarray]:
    """Validate the rows, and return the row indices of each track id, sorted by frame."""
    if not len(file):
        raise LabelError(f"{file.name}: holds no boxes")
    _check_row_format(file, base)
    frames, ids = file.values[:, FRAME_COLUMN], file.values[:, _ID_COLUMN]
    file.check_rows(ids % 1 != 0, "its id is not an integer")
    order = np.lexsort((frames, ids))
    is_same_id = np.diff(ids[order]) == 0
    is_duplicate = np.zeros(len(file), bool)
    is_duplicate[order[1:]] = is_same_id & (np.diff(frames[order]) == 0)
    file.check_rows(is_duplicate, "its id has a box in this frame already")
    return np.split(order, np.flatnonzero(~is_same_id) + 1)


def _check_frame_count(
    file: NumberFile, frames: FrameList, declared_length: str = "", settings_name: str = "", base: int = 1
) -> None:
    length = int(declared_length) if declared_length.isdecimal() else 0
    if length and frames.count and length != frames.count:
        raise LabelError(
            f"{settings_name}: seqLength is {length}, but {frames.location} has {frames.count} frames"
        )
    if frames.count and (is_gap := np.diff(frames.numbers) != 1).any():
        raise LabelError(f"{frames.location}: the image after {frames.names[is_gap.argmax()]} is missing")
    if length := length or frames.count:
        is_out_of_range = file.values[:, FRAME_COLUMN] >= length + base
        file.check_rows(is_out_of_range, f"its frame exceeds the frame count, {length}")
    if frames.names and not declared_length and frames.numbers[0] > 1:
        raise LabelError(f"{frames.location}: the images before {frames.names[0]} are missing")
