"""The basic types of a data set: its file groups, its videos, and the error for invalid labels."""

import posixpath
from dataclasses import dataclass
from typing import Literal, Self


class LabelError(Exception):
    """Invalid or unreadable labels. The message names the file, the line if known, and the cause."""

    @classmethod
    def from_line(cls, file_name: str, line_number: int, cause: str) -> Self:
        return cls(f"{file_name}, line {line_number}: {cause}")


# File groups are derived from file names alone, without reading any labels.

Split = Literal["train", "val", "test", "benchmark"]
"""`benchmark` marks a published video of an evaluation-only data set."""

EVALUATION_SPLITS = ("val", "test", "benchmark")


@dataclass(frozen=True, kw_only=True)
class FileGroup:
    """Files that are processed together. Each file of a data set is in exactly one group."""

    path: str
    """Unique in the data set: the video's directory, if it has its own."""
    files: tuple[str, ...]
    """The paths of all files except the frames."""
    frames: str | None = None
    """The frame directory or video file. None if the frames are missing."""
    frames_in: Literal["own_folder", "shared_folder", "video_file"] = "own_folder"
    """`shared_folder` means that the frame directory also contains labels."""


@dataclass(frozen=True, kw_only=True)
class Video(FileGroup):
    """One frame sequence, and the label files of all its targets."""

    layout: str
    name: str
    split: Split | None
    labels: dict[str, str]
    """Label file paths by sequence name. MOT sequences append their track id to that name."""
    problem: str | None = None
    """The error message, if discovery already showed that the video cannot be read."""

    def find_sibling_file(self, name: str) -> str | None:
        """Return the path of the file `name` in the video's directory, or None if it is missing."""
        path = posixpath.join(self.path, name)
        return path if path in self.files else None
