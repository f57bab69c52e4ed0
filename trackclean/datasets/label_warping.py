"""Applies per-frame warps to a video's boxes and polygons, and updates each layout's out-of-view flags."""

import math
import posixpath
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from trackclean.boxes import has_area
from trackclean.datasets.filesystem import LOCAL_FILE_SYSTEM, FileSystem
from trackclean.datasets.layouts import got10k, lasot, mot, vot
from trackclean.datasets.reading import read_labels
from trackclean.datasets.sequence import FrameList, Labels
from trackclean.datasets.text.boxes import BoxFile, compute_bounding_box, replace_flags
from trackclean.datasets.text.number_format import INTEGER_FORMAT, NumberFormat
from trackclean.datasets.text.parser import read_settings
from trackclean.datasets.types import LabelError, Video

if TYPE_CHECKING:
    from vstab.warp import Warp

_MIN_DISPLACEMENT_PX = 1e-4
_MIN_VISIBLE_PX = 1.0
_EDGE_TOLERANCE_PX = 0.5
_GOT10K_FRAME_RATE = 10.0
_FRAME_RATE_SETTINGS = {mot.NAME: (mot.SETTINGS, "framerate"), vot.NAME: (vot.SETTINGS, "fps")}
_VISIBILITY_DECIMALS = 5


@dataclass(frozen=True, kw_only=True, eq=False)
class WarpedBoxFile:
    """A box file after warping. Each array has one entry per row of `file`."""

    file: BoxFile
    lines: list[str]
    """The lines of the new file."""
    boxes: np.ndarray
    """The boxes as written to the new file, in file coordinates."""
    inside_fraction_before: np.ndarray
    """The fraction of the box's area inside the image. NaN for a row that was not warped."""
    inside_fraction_after: np.ndarray
    is_truncated: np.ndarray
    """The box extends further past an image edge than before, or has left the image."""
    has_left_image: np.ndarray
    """The box was inside the image before warping, and is outside it afterwards."""


@dataclass(frozen=True, kw_only=True)
class WarpedLabels:
    contents: dict[str, bytes]
    """The content of each new file, by the path of the file that it replaces."""
    files: dict[str, WarpedBoxFile]
    """Keyed like `Video.labels`."""


class VideoLabels:
    """The labels and detections of `video`. Construct it before stabilizing, since it raises `LabelError`."""

    def __init__(self, video: Video, frames: FrameList, file_system: FileSystem = LOCAL_FILE_SYSTEM) -> None:
        self._video, self._file_system = video, file_system
        self.labels = {name: read_labels(video, name, frames, file_system) for name in video.labels}
        for labels in self.labels.values():
            labels.file.numbers.check_rows(labels.file.numbers.is_mask, "a mask, which cannot be warped")
        paths = (path for path in video.files if path == get_detections_path(video))
        self._detections = {path: mot.read_detections(file_system, path, frames) for path in paths}

    def read_frame_rate(self) -> float | None:
        """Return the frames per second that the data set specifies, or None if it specifies none."""
        if self._video.layout == got10k.NAME:
            return _GOT10K_FRAME_RATE
        name, key = _FRAME_RATE_SETTINGS.get(self._video.layout, ("", ""))
        path = self._video.find_sibling_file(name)
        if not path or not (text := read_settings(self._file_system, path).get(key)):
            return None
        try:
            rate = float(text)
        except ValueError:
            rate = math.nan
        if not 0.01 <= rate <= 1000:
            file_name = self._file_system.format_path(path)
            raise LabelError(f"{file_name}: {key} is {text!r}, not from 0.01 to 1000")
        return rate

    def warp_labels(self, warps: "Sequence[Warp]") -> WarpedLabels:
        """Return the label, flag and detection files after applying `warps`, one per frame of the video."""
        contents: dict[str, bytes] = {}
        files = {}
        for name, labels in self.labels.items():
            warped = files[name] = _warp_boxes(labels.file, _map_rows_to_frames(labels), warps)
            lines = _update_mot_visibility(warped) if labels.file.dialect.is_mot else warped.lines
            contents |= {labels.path: "".join(lines).encode(), **self._update_flag_files(warped)}
        for path, file in self._detections.items():
            frame_indices = file.numbers.values[:, : mot.FRAME_COLUMN + 1].ravel().astype(int) - 1
            contents[path] = "".join(_warp_boxes(file, frame_indices, warps).lines).encode()
        return WarpedLabels(contents=contents, files=files)

    def _update_flag_files(self, warped: WarpedBoxFile) -> dict[str, bytes]:
        updates = [
            (lasot.NAME, lasot.OUT_OF_VIEW, warped.has_left_image, 1),
            (got10k.NAME, got10k.ABSENCE, warped.has_left_image, 1),
            (got10k.NAME, got10k.COVER, warped.has_left_image, 0),
            (got10k.NAME, got10k.CUT, warped.is_truncated, 1),
        ]
        return {
            path: replace_flags(self._file_system, path, mask, value)
            for layout, name, mask, value in updates
            if layout == self._video.layout and (path := self._video.find_sibling_file(name)) and mask.any()
        }


def get_detections_path(video: Video) -> str | None:
    """Return the path of a MOT video's public detections. They are warped if `video.files` lists them."""
    return posixpath.join(video.path, mot.DETECTIONS) if video.layout == mot.NAME else None


def _map_rows_to_frames(labels: Labels) -> np.ndarray:
    frame_indices = np.full(len(labels.file.boxes), -1)
    for sequence in labels.sequences:
        # MOT's occluded and ignored rows have valid coordinates, which its evaluation tools use.
        has_coordinates = sequence.rows >= 0 if labels.file.dialect.is_mot else sequence.track.visible
        frame_indices[sequence.rows[has_coordinates]] = sequence.track.frame_indices[has_coordinates]
    return frame_indices


def _warp_boxes(file: BoxFile, frame_indices: np.ndarray, warps: "Sequence[Warp]") -> WarpedBoxFile:
    """Apply `warps[frame_indices[row]]` to each row. Rows with index -1 or no area are unchanged."""
    offset_px = file.dialect.offset_px
    original = file.boxes - offset_px
    warped, bounds = np.full((2, *original.shape), np.nan)
    polygons = {}
    rows = np.flatnonzero((frame_indices >= 0) & has_area(original))
    rows = rows[np.argsort(frame_indices[rows], kind="stable")]
    for group in np.split(rows, np.flatnonzero(np.diff(frame_indices[rows])) + 1) if len(rows) else []:
        warp = warps[int(frame_indices[group[0]])]
        warped[group], bounds[group] = warp.boxes_to_steady(original[group]), warp.picture_box
        for row in group[file.is_polygon[group]]:
            polygons[row] = warp.points_to_steady(file.get_vertices(row) - offset_px[:2]) + offset_px[:2]
            warped[row] = compute_bounding_box(polygons[row]) - offset_px

    has_left = _is_visible(original, bounds) & ~_is_visible(warped, bounds)
    added_overflow_px = _compute_overflow_px(warped, bounds) - _compute_overflow_px(original, bounds)
    output = warped + offset_px
    if file.dialect.clips_to_image:
        top_left = bounds[:, :2]
        bottom_right = np.maximum(_get_bottom_right(bounds), _get_bottom_right(original))
        output = _intersect_boxes(warped, np.hstack([top_left, bottom_right - top_left])) + offset_px
    lines, boxes, style = list(file.numbers.lines), file.boxes.copy(), file.detect_format()
    for row in rows[abs(warped - original)[rows].max(1, initial=0) > _MIN_DISPLACEMENT_PX]:
        is_polygon = row in polygons
        values = style.round_values(polygons[row].ravel()) if is_polygon else _round_box(output[row], style)
        if has_left[row] and file.dialect.nan_is_absent:
            values = np.full(len(values), np.nan)
        elif file.dialect.clips_to_image and (has_left[row] or not has_area(output[row])):
            values = np.zeros(4)  # LaSOT's encoding of an out-of-view target.
        index, columns = file.numbers.line_numbers[row] - 1, range(len(values))
        lines[index] = style.replace_fields(lines[index], columns if is_polygon else file.columns, values)
        boxes[row] = compute_bounding_box(values) if is_polygon else values
    return WarpedBoxFile(
        file=file,
        lines=lines,
        boxes=boxes,
        inside_fraction_before=_compute_inside_fraction(original, bounds),
        inside_fraction_after=_compute_inside_fraction(warped, bounds),
        is_truncated=(added_overflow_px > _EDGE_TOLERANCE_PX).any(1) | has_left,
        has_left_image=has_left,
    )


def _update_mot_visibility(warped: WarpedBoxFile) -> list[str]:
    """Return lines with the visibility reduced by truncation (MOT16 and later), or else the flag cleared."""
    numbers, lines = warped.file.numbers, list(warped.lines)
    is_mot16, columns = numbers.field_counts == mot.MOT16_FIELD_COUNT, [mot.VISIBILITY_COLUMN]
    if len(rows := np.flatnonzero(warped.is_truncated & is_mot16 & (warped.inside_fraction_before > 0))):
        style = NumberFormat.from_rows(numbers, np.flatnonzero(is_mot16), columns)
        style = replace(style, decimals=max(style.decimals, _VISIBILITY_DECIMALS))
        for row in rows[numbers.values[rows, mot.VISIBILITY_COLUMN] > 0]:
            ratio = min(warped.inside_fraction_after[row] / warped.inside_fraction_before[row], 1)
            visibility = numbers.values[row, columns] * (0 if warped.has_left_image[row] else ratio)
            index = numbers.line_numbers[row] - 1
            lines[index] = style.replace_fields(lines[index], columns, visibility)
    for row in np.flatnonzero(warped.has_left_image & ~is_mot16 & (numbers.field_counts > mot.FLAG_COLUMN)):
        index = numbers.line_numbers[row] - 1
        lines[index] = INTEGER_FORMAT.replace_fields(lines[index], [mot.FLAG_COLUMN], np.zeros(1))
    return lines


def _round_box(box: np.ndarray, style: NumberFormat) -> np.ndarray:
    """Round edges rather than sizes, so that the right and bottom edges have one rounding error, not two."""
    top_left = style.round_values(box[:2])
    size = style.round_values(_get_bottom_right(box) - top_left)
    return np.concatenate([top_left, np.where(size > 0, size, 10.0**-style.decimals)])


def _get_bottom_right(boxes: np.ndarray) -> np.ndarray:
    return boxes[..., :2] + boxes[..., 2:]


def _intersect_boxes(boxes: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    top_left = np.maximum(boxes[:, :2], bounds[:, :2])
    bottom_right = np.minimum(_get_bottom_right(boxes), _get_bottom_right(bounds))
    return np.hstack([top_left, np.maximum(bottom_right - top_left, 0)])


def _compute_inside_fraction(boxes: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    return _intersect_boxes(boxes, bounds)[:, 2:].prod(1) / boxes[:, 2:].prod(1)


def _is_visible(boxes: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    return (_intersect_boxes(boxes, bounds)[:, 2:] >= np.minimum(_MIN_VISIBLE_PX, boxes[:, 2:] / 2)).all(1)


def _compute_overflow_px(boxes: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    """Return how far each box extends past the left, top, right and bottom edges of its bounds."""
    overflow_px = [bounds[:, :2] - boxes[:, :2], _get_bottom_right(boxes) - _get_bottom_right(bounds)]
    return np.maximum(np.hstack(overflow_px), 0)
