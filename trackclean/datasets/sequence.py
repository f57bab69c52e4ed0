"""The frame list of a video, and the labelled sequences whose rows map onto it."""

import re
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from trackclean.datasets.filesystem import FileSystem
from trackclean.datasets.text.boxes import BoxFile
from trackclean.datasets.types import EVALUATION_SPLITS, LabelError, Split, Video
from trackclean.track import Track
from vstab.video.filenames import is_image_name, sort_numbered_images

_LAST_NUMBER = re.compile(r"([0-9]+)[^0-9]*\.[^.]*$")


class RowMapping(NamedTuple):
    first_frame: int
    first_box_only: bool
    notes: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class FrameList:
    """The ordered images of a directory, or the frame count of a video file."""

    location: str = ""
    """The directory or the video file."""
    names: list[str] = field(default_factory=list)
    count: int = 0
    """0 if the frames are missing or were not counted."""
    notes: tuple[str, ...] = ()

    @classmethod
    def from_directory(cls, file_system: FileSystem, directory: str) -> Self:
        images = list(filter(is_image_name, file_system.list_directory(directory).files))
        names = sort_numbered_images(images) or sort_numbered_images(
            name for name in images if name[0].isdigit()
        )
        ignored = sorted(set(images).difference(names))
        note = f"not taken as frames: {', '.join(ignored[:3])}{', ...' * (len(ignored) > 3)}"
        notes = (note,) if ignored else ()
        return cls(location=file_system.format_path(directory), names=names, count=len(names), notes=notes)

    @cached_property
    def paths(self) -> list[Path]:
        return [Path(self.location, name) for name in self.names]

    @cached_property
    def numbers(self) -> np.ndarray:
        return np.array([int(match[1]) for name in self.names if (match := _LAST_NUMBER.search(name))])

    def map_rows(
        self, video: Video, file_name: str, row_count: int, image_range: tuple[int, int] | None
    ) -> RowMapping:
        """Map rows to frames one to one, or else to `image_range`: the first and last image number."""
        if row_count == 1 and self.count != 1 and video.split != "train":
            return RowMapping(0, True, (*self.notes, "only the first frame has a box"))
        if row_count == self.count or not self.count:
            return RowMapping(0, False, (*self.notes, *self._describe_gaps()))
        if image_range and row_count == image_range[1] - image_range[0] + 1:
            start = int(np.searchsorted(self.numbers, image_range[0]))
            stop = start + row_count
            if np.array_equal(self.numbers[start:stop], image_range[0] + np.arange(row_count)):
                note = f"its rows belong to the images {self.names[start]} to {self.names[stop - 1]}"
                return RowMapping(start, False, (*self.notes, note))
        raise LabelError(f"{file_name} has {row_count} rows, but {self.location} has {self.count} frames")

    def _describe_gaps(self) -> list[str]:
        steps = np.diff(self.numbers)
        if not len(steps) or steps.min() == steps.max():
            return []
        return [f"the images' numbers skip after {self.names[steps.argmax()]}; they were taken in order"]


# Labelled tracks, and the label files that contain them.


@dataclass(frozen=True, kw_only=True, eq=False)
class LabelledSequence:
    """One target in one video."""

    name: str
    video: Video
    frames: FrameList
    """All frames of the video. `track.first_frame` is an index into them."""
    track: Track
    rows: np.ndarray
    """The 0-based label file row of each track frame, or -1 in a gap of a MOT track."""
    origin_px: int = 0
    """The x and y of the first pixel in file coordinates. It is already subtracted from `track`."""
    first_number: int = 1
    """The number of the track's first frame in tables: 1, or the file's frame number in MOT."""
    first_box_only: bool = False
    """Only the first frame is labelled, as in a test split."""
    object_class: str | None = None
    cover: np.ndarray | None = None
    """GOT-10k: the target's visibility in each frame, from 0 (none) to 8 (all)."""
    resolution_px: tuple[int, int] | None = None
    """Width and height, if the data set specifies them."""
    notes: tuple[str, ...] = ()

    @property
    def split(self) -> Split | None:
        return self.video.split

    @property
    def is_evaluation(self) -> bool:
        """Whether modified labels would make scores incomparable with published ones."""
        return self.split in EVALUATION_SPLITS

    @property
    def frame_paths(self) -> list[Path]:
        """One image per box, or all images if `first_box_only`. Empty for a video file."""
        paths = self.frames.paths
        if self.first_box_only or not paths:
            return paths[self.track.first_frame :]
        return [paths[index] for index in self.track.frame_indices]

    @property
    def frame_numbers(self) -> np.ndarray:
        """The frame number, as used in tables, of each box of the track."""
        return self.track.frame_indices - self.track.first_frame + self.first_number

    def find_box_index(self, frame_number: int) -> int | None:
        """Return the index of `frame_number` in `track.boxes`, or None if it is not in `frame_numbers`."""
        indices = np.flatnonzero(self.frame_numbers == frame_number)
        return int(indices[0]) if len(indices) else None


class RewrittenFile(NamedTuple):
    """A label file's new content, and each sequence's boxes in file coordinates."""

    content: bytes
    boxes: list[np.ndarray]


@dataclass(frozen=True, kw_only=True, eq=False)
class Labels:
    """One label file and its sequences."""

    path: str
    file: BoxFile
    sequences: list[LabelledSequence]

    def get_original_boxes(self, sequence: LabelledSequence) -> np.ndarray:
        """Return the boxes of `sequence` as read, in file coordinates."""
        return _gather_boxes(self.file.boxes, sequence)

    def rewrite(self, boxes: list[np.ndarray]) -> RewrittenFile:
        """Return the file with new `boxes`, one array like `track.boxes` per sequence. Nothing is saved.

        Only the rows of visible frames can change.
        """
        new_boxes: dict[int, np.ndarray] = {}
        for sequence, track_boxes in zip(self.sequences, boxes, strict=True):
            is_changed = sequence.track.visible & find_changed_boxes(sequence.track.boxes, track_boxes)
            file_boxes = track_boxes[is_changed] + self.file.dialect.offset_px
            new_boxes.update(zip(sequence.rows[is_changed].tolist(), file_boxes, strict=True))
        content, written = self.file.replace_boxes(new_boxes)
        return RewrittenFile(content, [_gather_boxes(written, sequence) for sequence in self.sequences])


def find_changed_boxes(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """Return, per frame, whether the boxes `before` and `after` differ. NaN equals NaN."""
    return ((before != after) & ~(np.isnan(before) & np.isnan(after))).any(1)


def _gather_boxes(file_boxes: np.ndarray, sequence: LabelledSequence) -> np.ndarray:
    return np.where(sequence.rows[:, None] >= 0, file_boxes[sequence.rows], np.nan)
