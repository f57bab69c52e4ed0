"""Reads and rewrites box files (rectangles or polygons) and their per-frame flag files."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from trackclean.boxes import has_area
from trackclean.datasets.filesystem import FileSystem
from trackclean.datasets.text.frame_columns import validate_box_columns
from trackclean.datasets.text.number_format import INTEGER_FORMAT, NumberFormat
from trackclean.datasets.text.parser import (
    FRAME_PATTERN,
    NumberFile,
    find_box_columns,
    find_column,
    read_numbers,
)
from trackclean.datasets.types import LabelError

_UNIT_CORNERS = np.array([[0.0, 0.0], [1.0, 0.0], [1.0, 1.0], [0.0, 1.0]])


@dataclass(frozen=True, kw_only=True)
class Dialect:
    """The conventions of a data set's box files."""

    origin_px: int
    """The x and y coordinate of the first pixel."""
    nan_is_absent: bool = False
    allows_polygons: bool = False
    allows_vot_regions: bool = False
    """A row may be a mask, a point or a special code instead of a box."""
    clips_to_image: bool = False
    """No new box may start left of or above the first pixel."""
    is_mot: bool = False
    """Each row starts with its frame number and its track id."""

    @property
    def offset_px(self) -> np.ndarray:
        """Added to a box to convert it to file coordinates."""
        return np.array([self.origin_px, self.origin_px, 0.0, 0.0])


@dataclass(frozen=True, kw_only=True, eq=False)
class BoxFile:
    """A parsed box file. All boxes are in file coordinates."""

    numbers: NumberFile
    dialect: Dialect
    columns: list[int]
    boxes: np.ndarray
    """(rows, 4). For a polygon, its bounding box."""
    is_polygon: np.ndarray

    @classmethod
    def from_path(cls, file_system: FileSystem, path: str, dialect: Dialect) -> Self:
        return cls.from_numbers(read_numbers(file_system, path), dialect)

    @classmethod
    def from_numbers(cls, file: NumberFile, dialect: Dialect) -> Self:
        """Validate a parsed `file` with one row per frame, and locate its box columns."""
        if not len(file):
            raise LabelError(f"{file.name}: holds no boxes")
        columns = _validate_header(file)
        is_polygon = np.zeros(len(file), bool)
        if columns:
            is_valid, expected = file.field_counts <= len(file.header), f"the header's {len(file.header)}"
        else:
            is_valid, expected = file.field_counts == 4, "4 (left, top, width, height)"
            if dialect.allows_polygons:
                is_polygon = (file.field_counts >= 6) & (file.field_counts % 2 == 0)
                expected += " or a polygon's x, y pairs, and no header names its columns"
        if dialect.allows_vot_regions:
            is_valid |= file.field_counts <= 2
        else:
            file.check_rows(file.is_mask, "a mask, which only the VOT layout supports")
        is_empty = np.isnan(file.values).all(1)
        file.check_rows(~(is_valid | is_polygon | is_empty), f"has {{field_count}} values, not {expected}")
        if not columns and dialect.allows_polygons:
            validate_box_columns(file, is_polygon)
        return cls.from_columns(file, dialect, columns or [0, 1, 2, 3], is_polygon)

    @classmethod
    def from_columns(
        cls, file: NumberFile, dialect: Dialect, columns: list[int], is_polygon: np.ndarray
    ) -> Self:
        missing_count = max(0, max(columns) + 1 - file.values.shape[1])
        boxes = np.pad(file.values, ((0, 0), (0, missing_count)), constant_values=np.nan)[:, columns]
        for row in np.flatnonzero(is_polygon):
            boxes[row] = compute_bounding_box(file.values[row, : file.field_counts[row]])
        boxes[np.isnan(boxes).any(1)] = np.nan
        valid_boxes = boxes[has_area(boxes)]
        if len(valid_boxes) and valid_boxes.max() <= 1 and valid_boxes[:, 2:].max() < 1:
            raise LabelError(f"{file.name}: its boxes are normalized (no value exceeds 1); expected pixels")
        return cls(numbers=file, dialect=dialect, columns=columns, boxes=boxes, is_polygon=is_polygon)

    def get_vertices(self, row: int) -> np.ndarray:
        return self.numbers.values[row, : self.numbers.field_counts[row]].reshape(-1, 2)

    def detect_format(self) -> NumberFormat:
        has_box = ~np.isnan(self.boxes[:, 0]) & ~self.numbers.is_mask
        return NumberFormat.from_rows(self.numbers, np.flatnonzero(has_box), self.columns)

    def replace_boxes(self, new_boxes: Mapping[int, np.ndarray]) -> tuple[bytes, np.ndarray]:
        """Return the file's content with `new_boxes`, keyed by row, and all boxes as they would be read back.

        A row is unchanged if it is a mask, or if its new box rounds to the old box or to zero area.
        """
        lines, boxes = list(self.numbers.lines), self.boxes.copy()
        if new_boxes:
            style = self.detect_format()
            for row, box in new_boxes.items():
                columns, values, written = self._encode_box(row, box, style)
                is_writable = has_area(written) and not self.numbers.is_mask[row]
                if is_writable and not np.allclose(self.boxes[row], written, rtol=0, atol=1e-9):
                    index = self.numbers.line_numbers[row] - 1
                    lines[index], boxes[row] = style.replace_fields(lines[index], columns, values), written
        return "".join(lines).encode(), boxes

    def _encode_box(
        self, row: int, box: np.ndarray, style: NumberFormat
    ) -> tuple[list[int], np.ndarray, np.ndarray]:
        """Return the columns to write, their rounded values, and the box that these values represent."""
        if self.dialect.clips_to_image:
            top_left = np.maximum(box[:2], self.dialect.origin_px)
            box = np.concatenate([top_left, box[2:] - (top_left - box[:2])])
        old_box, field_count = self.boxes[row], self.numbers.field_counts[row]
        if self.is_polygon[row] and has_area(old_box):
            unit_vertices = (self.get_vertices(row) - old_box[:2]) / old_box[2:]
        elif self.is_polygon[row] or (field_count < 4 and self.is_polygon.any()):
            vertex_count = field_count // 2 if self.is_polygon[row] else 4
            unit_vertices = _UNIT_CORNERS[np.minimum(np.arange(vertex_count), 3)]
        else:
            values = style.round_values(box)
            return self.columns, values, values
        values = style.round_values((box[:2] + unit_vertices * box[2:]).ravel())
        return list(range(len(values))), values, compute_bounding_box(values) if has_area(box) else box


def compute_bounding_box(polygon: np.ndarray) -> np.ndarray:
    points = polygon.reshape(-1, 2)
    return np.concatenate([points.min(0), np.ptp(points, axis=0)])


def read_flags(file_system: FileSystem, path: str, boxes: NumberFile, max_value: int = 1) -> np.ndarray:
    """Return one integer per row of `boxes`. The file may have all on one line, as in LaSOT, or one each."""
    file = read_numbers(file_system, path)
    rows, columns = _locate_flags(file)
    flags = file.values[rows, columns]
    if (is_invalid := ~np.isin(flags, range(max_value + 1))).any():
        index = int(is_invalid.argmax())
        cause = f"the value for frame {index + 1} is {flags[index]:g}, not an integer from 0 to {max_value}"
        raise LabelError.from_line(file.name, file.line_numbers[rows[index]], cause)
    if len(flags) != len(boxes):
        hint = f"; {' '.join(file.header)[:60]!r} was parsed as a header" if file.header else ""
        raise LabelError(f"{file.name} has {len(flags)} values, but {boxes.name} has {len(boxes)} rows{hint}")
    return flags.astype(np.uint8)


def replace_flags(file_system: FileSystem, path: str, frame_mask: np.ndarray, value: int) -> bytes:
    """Return the content of the flag file at `path` with `value` for the frames in `frame_mask`."""
    file = read_numbers(file_system, path)
    rows, columns = (indices[frame_mask] for indices in _locate_flags(file))
    lines = list(file.lines)
    for row in np.unique(rows):
        index, row_columns = file.line_numbers[row] - 1, columns[rows == row].tolist()
        values = np.full(len(row_columns), value)
        lines[index] = INTEGER_FORMAT.replace_fields(lines[index], row_columns, values)
    return "".join(lines).encode()


def _locate_flags(file: NumberFile) -> tuple[np.ndarray, ...]:
    """Return the row and column index of each frame's flag."""
    return np.nonzero(np.arange(file.values.shape[1]) < file.field_counts[:, None])


def _validate_header(file: NumberFile) -> list[int] | None:
    """Return the box columns that the header names, or None if it names none."""
    columns = find_box_columns(file.header)
    if not columns and file.has_unsupported_box_header():
        header = ", ".join(file.header)
        raise LabelError(f"{file.name}: its header is {header}, but boxes must be left, top, width, height")
    frame_column = find_column(file.header, FRAME_PATTERN)
    if columns and frame_column is not None and frame_column < file.values.shape[1]:
        offsets = file.values[:, frame_column] - file.values[0, frame_column]
        file.check_rows(np.abs(offsets - np.arange(len(file))) > 0, "every frame needs a row, in order")
    return columns
