"""The data set readers' file system interface, implemented for any `Location`."""

import copy
import os
import posixpath
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import BinaryIO, Self

from pyarrow.fs import FileInfo, FileSelector, FileType

from cluster.listing import FileMetadata
from cluster.output.layout import (
    LABELS,
    RUN_REPORT,
    SETTINGS,
    STATE,
    OutputDirectory,
    list_managed_directories,
)
from cluster.storage import Location
from trackclean.datasets.discovery import DatasetIndex, index_dataset
from trackclean.datasets.filesystem import LOCAL_FILE_SYSTEM, DirectoryEntries

DATASET, VIDEOS = "dataset", "videos"
"""The subdirectories of an output that contain the new data set, and the stabilized clips."""

_SYSTEM_DIRECTORIES = {"__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information", "lost+found"}

type _Listing = tuple[DirectoryEntries, dict[str, FileMetadata]]
"""A directory's entries and, in an object store, its files' metadata by name."""


@dataclass(frozen=True)
class InputFileSystem:
    """The file system of `root`. It has no cache, so items can be pickled with it."""

    root: Location

    def get_location(self, path: str) -> Location:
        return replace(self.root, path=path)

    def list_directory(self, directory: str) -> DirectoryEntries:
        return self._load_listing(directory)[0]

    def stat_files(self, directory: str, names: Iterable[str]) -> Iterator[FileMetadata]:
        """Yield the metadata of `names` in `directory`. That of a missing file has a `problem`."""
        if not self.root.is_local:
            metadata = self._load_listing(directory)[1]
            yield from (metadata.get(name) or FileMetadata(name, 0, None, "no such file") for name in names)
            return
        prefix = posixpath.join(directory, "")
        for name in names:
            try:
                status = os.stat(prefix + name)  # noqa: PTH116 - a Path per frame costs more than the system call.
            except OSError as error:
                problem = "broken symbolic link" if Path(prefix + name).is_symlink() else error.strerror
                yield FileMetadata(name, 0, None, problem)
            else:
                yield FileMetadata(name, status.st_size, status.st_mtime_ns)

    def open_file(self, path: str) -> BinaryIO:
        return LOCAL_FILE_SYSTEM.open_file(path) if self.root.is_local else self.get_location(path).open()

    def resolve_path(self, path: str) -> str:
        return self.get_location(path).resolve_symlinks().path

    def format_path(self, path: str) -> str:
        return str(self.get_location(path))

    def _load_listing(self, directory: str) -> _Listing:
        if self.root.is_local:
            file_names, directory_names = LOCAL_FILE_SYSTEM.list_directory(directory)
            # Interned for the cache: most videos have the same frame names, and a data set has millions.
            return DirectoryEntries(list(map(sys.intern, file_names)), directory_names), {}
        infos = self.root.filesystem.get_file_info(FileSelector(directory, allow_not_found=True))
        return _build_listing(infos, [info.base_name for info in infos if info.type == FileType.Directory])


class CachedFileSystem(InputFileSystem):
    """The driver's view of the input `root`: each directory is listed once, an object store recursively.

    It excludes system directories, `output`, and the results in earlier outputs below `root`.
    """

    def __init__(self, root: Location, output: Location) -> None:
        super().__init__(root)
        self.output = output.resolve_symlinks()
        self._result_directory = DATASET
        self._listings: dict[str, _Listing] = {}

    @cached_property
    def root_info(self) -> FileInfo:
        return self.root.get_info()

    @cached_property
    def dataset_index(self) -> DatasetIndex:
        """The labelled videos in `root`. An unreadable split list raises `LabelError`."""
        return index_dataset(self, self.root.path, is_file=self.root_info.is_file)

    def clear_cache(self) -> None:
        """Free the listings, which can hold millions of names, before a long run."""
        self._listings.clear()

    def create_clip_view(self) -> Self:
        """Return a view with the same cache that excludes earlier outputs' `VIDEOS` instead of `DATASET`."""
        view = copy.copy(self)
        view._result_directory = VIDEOS
        return view

    def list_directory(self, directory: str) -> DirectoryEntries:
        file_names, directory_names = super().list_directory(directory)
        location, excluded_names = self.get_location(directory), _SYSTEM_DIRECTORIES
        if STATE in directory_names:
            file_names = [name for name in file_names if name != RUN_REPORT]
            if location != self.root or location.resolve_symlinks() == self.output:
                excluded_names = {*excluded_names, *list_managed_directories(self._result_directory)}
                if LABELS in directory_names and _is_clean_output(location):
                    excluded_names.add(LABELS)
        names = (name for name in directory_names if name not in excluded_names)
        return DirectoryEntries(
            file_names, [name for name in names if (location / name).resolve_symlinks() != self.output]
        )

    def _load_listing(self, directory: str) -> _Listing:
        if (directory := posixpath.normpath(directory)) not in self._listings:
            if directory == posixpath.normpath(self.root.path) and not self.root.is_local:
                self._listings |= _list_recursively(self.get_location(directory))
            else:
                self._listings[directory] = super()._load_listing(directory)
        return self._listings[directory]


def _is_clean_output(directory: Location) -> bool:
    return (OutputDirectory(directory).read_json(SETTINGS) or {}).get("job") == "clean"


def _list_recursively(root: Location) -> dict[str, _Listing]:
    """Return the listings of `root` and of the directories below it that contain files, by path."""
    files: dict[str, list[FileInfo]] = defaultdict(list)
    subdirectories: dict[str, set[str]] = defaultdict(set)
    for info in root.filesystem.get_file_info(FileSelector(root.path, recursive=True, allow_not_found=True)):
        if info.is_file:
            path = posixpath.dirname(info.path.removeprefix(root.path).lstrip("/"))
            files[path].append(info)
            while path:
                path, name = posixpath.split(path)
                subdirectories[path].add(name)
    paths = {"", *files, *subdirectories}
    return {(root / path).path: _build_listing(files[path], subdirectories[path]) for path in paths}


def _build_listing(infos: list[FileInfo], directory_names: Iterable[str]) -> _Listing:
    files = (FileMetadata.from_info(info) for info in infos if info.is_file)
    metadata = {file.name: file for file in files if not file.name.startswith(".")}
    visible_names = sorted(name for name in directory_names if not name.startswith("."))
    return DirectoryEntries(sorted(metadata), visible_names), metadata
