"""Discovery of a data set's videos from file names. A video's own frame directory is never listed."""

import functools
import posixpath
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace

from trackclean.datasets.filesystem import DirectoryEntries, FileSystem, walk_directories
from trackclean.datasets.layouts import LAYOUTS
from trackclean.datasets.layouts.layout import DirectoryListing, partition_images
from trackclean.datasets.text.parser import read_names
from trackclean.datasets.types import FileGroup, LabelError, Video


@dataclass(frozen=True, kw_only=True)
class DatasetIndex:
    """All files of a data set, grouped by video."""

    base_directory: str
    """The directory that a copy corresponds to: the input, or its parent if the input is a single video."""
    videos: list[Video]
    auxiliary_groups: list[FileGroup]
    """For each directory, the files that belong to no video: lists, detections and unlabelled frames."""


def index_dataset(file_system: FileSystem, path: str, *, is_file: bool = False) -> DatasetIndex:
    """Return the index of `path`: a data set, any directory in one, or (`is_file`) a video or label file."""
    root = posixpath.dirname(path) if is_file else path
    read_split_list = functools.cache(functools.partial(_read_split_list, file_system))

    def build_listing(directory: str, entries: DirectoryEntries) -> DirectoryListing:
        file_names, image_names = partition_images(entries.files)
        return DirectoryListing(
            file_system=file_system,
            root=root,
            path=directory,
            files=file_names,
            images=image_names,
            directories=entries.directories,
            read_name_list=read_split_list,
        )

    videos: list[Video] = []
    auxiliary_groups: list[FileGroup] = []
    if is_file:
        candidates = _match_layouts(build_listing(root, file_system.list_directory(root)))
        videos = [video for video in candidates if path in (*video.files, video.frames)]
    else:
        assigned_paths: set[str] = set()
        for directory, entries in walk_directories(file_system, root):
            listing = build_listing(directory, entries)
            videos += (matches := _match_layouts(listing))
            for video in matches:
                assigned_paths.update(video.files)
                if video.frames and video.frames_in != "shared_folder":
                    assigned_paths.add(video.frames)
            if not any(video.path == directory for video in matches):
                auxiliary_groups += _group_unassigned_files(listing, assigned_paths)
            entries.directories[:] = [
                name for name in entries.directories if listing.join_path(name) not in assigned_paths
            ]
    base_directory = posixpath.dirname(root) if any(video.path == root for video in videos) else root
    return DatasetIndex(
        base_directory=base_directory,
        videos=_qualify_duplicate_names(videos, base_directory),
        auxiliary_groups=auxiliary_groups,
    )


def _group_unassigned_files(listing: DirectoryListing, assigned_paths: set[str]) -> Iterator[FileGroup]:
    paths = tuple(path for path in map(listing.join_path, listing.files) if path not in assigned_paths)
    group = FileGroup(path=posixpath.join(listing.path, "*"), files=paths)
    if listing.images and not listing.files and not listing.directories:
        yield replace(group, frames=listing.path)
    elif listing.images:
        yield replace(group, frames=listing.path, frames_in="shared_folder")
    elif paths:
        yield group


def _read_split_list(file_system: FileSystem, path: str) -> frozenset[str]:
    try:
        file_system.open_file(path).close()
    except OSError:
        return frozenset()
    try:
        return read_names(file_system, path)
    except LabelError as error:
        raise LabelError(f"{error} (this file lists the videos of a split)") from None


def _match_layouts(listing: DirectoryListing) -> list[Video]:
    videos: list[Video] = []
    for layout in LAYOUTS.values():
        videos += layout.find_videos(listing)
        if any(video.path == listing.path for video in videos):
            break
    return videos


def _qualify_duplicate_names(videos: list[Video], base_directory: str) -> list[Video]:
    """Prefix each sequence name that several videos use with its video's parent directory."""
    name_counts = Counter(name for video in videos for name in video.labels)

    def qualify_name(video: Video, name: str) -> str:
        if name_counts[name] == 1:
            return name
        return posixpath.join(posixpath.dirname(posixpath.relpath(video.path, base_directory)), name)

    return [
        replace(video, labels={qualify_name(video, name): path for name, path in video.labels.items()})
        for video in videos
    ]
