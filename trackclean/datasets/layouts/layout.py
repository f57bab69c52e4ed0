"""The layout protocol, and the arguments of its two functions."""

import functools
import posixpath
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import PurePosixPath
from typing import Any, NamedTuple, Protocol

import numpy as np

from trackclean.datasets.filesystem import DirectoryEntries, FileSystem
from trackclean.datasets.sequence import FrameList, LabelledSequence, Labels
from trackclean.datasets.text.boxes import BoxFile, Dialect
from trackclean.datasets.text.parser import read_settings
from trackclean.datasets.types import Split, Video
from trackclean.track import Track
from vstab.video.filenames import is_image_name

GROUNDTRUTH = "groundtruth.txt"

# GOT-10k has over a million frames next to its labels, and every video uses the same file names.
_is_image_name = functools.lru_cache(maxsize=1 << 14)(is_image_name)
_SPLIT_PATTERNS: dict[Split, str] = {"train": "train(ing)?", "val": "val(id|idation)?", "test": "test(ing)?"}


@dataclass(frozen=True, kw_only=True)
class DirectoryListing:
    """The listing of a directory that may contain videos."""

    file_system: FileSystem
    root: str
    """The input directory that the user specified."""
    path: str
    files: list[str]
    """File names, excluding `images`."""
    images: list[str]
    directories: list[str]
    read_name_list: Callable[[str], frozenset[str]]
    """Returns the lower-case names in the list file at a path, or none if the file is missing."""

    @property
    def name(self) -> str:
        return posixpath.basename(self.path)

    @property
    def parent_split(self) -> Split | None:
        return parse_split(self.list_ancestor_names(1)[1:])

    def join_path(self, *names: str) -> str:
        return posixpath.normpath(posixpath.join(self.path, *names))

    def list_entries(self, *names: str) -> DirectoryEntries:
        return self.file_system.list_directory(self.join_path(*names))

    def read_settings(self, name: str) -> dict[str, str]:
        return read_settings(self.file_system, self.join_path(name)) if name in self.files else {}

    def is_listed_in(self, relative_path: str) -> bool:
        return self.name.lower() in self.read_name_list(self.join_path(relative_path))

    def list_ancestor_names(self, min_levels: int) -> list[str]:
        """Return this directory's name, then its ancestors' up to `root` or `min_levels`, if that is higher.

        Higher ancestors are excluded: a directory called test far above a data set is not its split.
        """
        names = PurePosixPath(self.path).parts[::-1]
        return list(names[: max(len(names) - len(PurePosixPath(self.root).parts), min_levels) + 1])

    def build_video(
        self, layout: str, split: Split | None, frame_directory: str, label_name: str = GROUNDTRUTH
    ) -> Video:
        """Return this directory as one video, with its frames in `frame_directory` if that exists."""
        labels, files = {self.name: self.join_path(label_name)}, tuple(map(self.join_path, self.files))
        video = Video(layout=layout, name=self.name, path=self.path, split=split, labels=labels, files=files)
        if frame_directory in self.directories:
            files += tuple(map(self.join_path, self.images))
            return replace(video, frames=self.join_path(frame_directory), files=files)
        return replace(video, frames=self.path, frames_in="shared_folder") if self.images else video


class LabelSource(NamedTuple):
    """The label file `video.labels[name]`, and the frames that its rows are validated against."""

    file_system: FileSystem
    video: Video
    name: str
    frames: FrameList

    @property
    def path(self) -> str:
        return self.video.labels[self.name]

    def read_boxes(self, dialect: Dialect) -> BoxFile:
        return BoxFile.from_path(self.file_system, self.path, dialect)

    def build_single_target_labels(
        self,
        file: BoxFile,
        *,
        visible: np.ndarray | bool = True,
        image_range: tuple[int, int] | None = None,
        notes: tuple[str, ...] = (),
        **sequence_fields: Any,
    ) -> Labels:
        """Return the labels of a `file` with one row per frame. See `FrameList.map_rows` for the range."""
        mapping = self.frames.map_rows(self.video, file.numbers.name, len(file.boxes), image_range)
        visible = ~(np.isnan(file.boxes[:, 0]) & file.dialect.nan_is_absent) & visible
        boxes = file.boxes - file.dialect.offset_px
        sequence = LabelledSequence(
            name=self.name,
            video=self.video,
            frames=self.frames,
            track=Track(boxes=boxes, visible=visible, first_frame=mapping.first_frame),
            rows=np.arange(len(boxes)),
            origin_px=file.dialect.origin_px,
            first_box_only=mapping.first_box_only,
            notes=(*notes, *mapping.notes),
            **sequence_fields,
        )
        return Labels(path=self.path, file=file, sequences=[sequence])


class Layout(Protocol):
    NAME: str

    def find_videos(self, listing: DirectoryListing) -> list[Video]:
        """Return the videos of this layout whose top directory is `listing.path`, without reading boxes."""

    def read_labels(self, source: LabelSource) -> Labels:
        """Parse and validate one label file."""


def parse_split(directory_names: list[str]) -> Split | None:
    """Return the split of the first name that denotes one, such as val or TRAIN_3."""
    for name in directory_names:
        for split, pattern in _SPLIT_PATTERNS.items():
            if re.fullmatch(rf"{pattern}([_-]?set|_[0-9]+)?", name, re.IGNORECASE):
                return split
    return None


def partition_images(names: list[str]) -> tuple[list[str], list[str]]:
    """Return the sorted non-image file names, and the image names."""
    images = list(filter(_is_image_name, names))
    return sorted(set(names).difference(images)), images
