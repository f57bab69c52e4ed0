"""Entry points that find videos, list their frames and read their labels."""

import os
from collections.abc import Iterator
from pathlib import Path

from trackclean.datasets.discovery import index_dataset
from trackclean.datasets.filesystem import LOCAL_FILE_SYSTEM, FileSystem
from trackclean.datasets.layouts import LAYOUTS
from trackclean.datasets.layouts.layout import LabelSource
from trackclean.datasets.sequence import FrameList, LabelledSequence, Labels
from trackclean.datasets.types import LabelError, Video


def find_videos(path: str | os.PathLike[str]) -> list[Video]:
    """Return the videos at or under the local `path`, without reading boxes or listing img/ directories."""
    absolute_path = Path(os.path.abspath(path))  # noqa: PTH100 - symlinks must not be resolved
    if not absolute_path.exists():
        raise LabelError(f"{absolute_path}: no such file or directory")
    return index_dataset(LOCAL_FILE_SYSTEM, str(absolute_path), is_file=absolute_path.is_file()).videos


def read_sequences(path: str | os.PathLike[str]) -> Iterator[LabelledSequence]:
    """Yield every sequence at or under the local `path`. Raise `LabelError` on reaching an invalid file."""
    for video in find_videos(path):
        for labels in read_video(video):
            yield from labels.sequences


def read_video(video: Video) -> list[Labels]:
    """Read every label file of a local `video`, and validate its rows against the frames."""
    frames = list_frames(video)
    return [read_labels(video, name, frames) for name in video.labels]


def list_frames(video: Video, file_system: FileSystem = LOCAL_FILE_SYSTEM) -> FrameList:
    """List the images of `video` on `file_system`, or count the frames of its video file, which is local."""
    if video.frames is None:
        return FrameList()
    if video.frames_in != "video_file":
        return FrameList.from_directory(file_system, video.frames)
    # Imported here, so that reading labels loads no decoder.
    from trackclean.frames import count_frames
    from vstab.video.errors import VideoError

    try:
        return FrameList(location=video.frames, count=count_frames(Path(video.frames)))
    except VideoError as error:
        raise LabelError(str(error)) from None


def read_labels(
    video: Video, name: str, frames: FrameList, file_system: FileSystem = LOCAL_FILE_SYSTEM
) -> Labels:
    """Read the file `video.labels[name]`, and validate its rows against `frames` unless that is empty."""
    if video.problem:
        raise LabelError(video.problem)
    return LAYOUTS[video.layout].read_labels(LabelSource(file_system, video, name, frames))
