"""The file system interface that data set readers use, its local implementation, and the directory walk."""

import os
import posixpath
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple, Protocol


class DirectoryEntries(NamedTuple):
    """The sorted names in a directory, without hidden ones."""

    files: list[str]
    directories: list[str]


class FileSystem(Protocol):
    """Read access to a local disk or an object store. Paths are full paths, with `/` as the separator."""

    def list_directory(self, directory: str) -> DirectoryEntries:
        """Return the entries of `directory`, or no entries if it does not exist."""

    def open_file(self, path: str) -> BinaryIO: ...

    def resolve_path(self, path: str) -> str:
        """Return `path` with all symbolic links resolved."""

    def format_path(self, path: str) -> str:
        """Return `path` as messages display it."""


class LocalFileSystem:
    def list_directory(self, directory: str) -> DirectoryEntries:
        file_names: list[str] = []
        directory_names: list[str] = []
        try:
            with os.scandir(directory) as listing:
                for entry in listing:
                    if not entry.name.startswith("."):
                        (directory_names if _is_directory(entry) else file_names).append(entry.name)
        except (FileNotFoundError, NotADirectoryError):
            pass
        return DirectoryEntries(sorted(file_names), sorted(directory_names))

    def open_file(self, path: str) -> BinaryIO:
        return Path(path).open("rb")

    def resolve_path(self, path: str) -> str:
        return os.path.realpath(path)

    def format_path(self, path: str) -> str:
        return path


LOCAL_FILE_SYSTEM = LocalFileSystem()


def walk_directories(
    file_system: FileSystem,
    root: str,
    *,
    follow_parent_links: bool = True,
    on_permission_error: Callable[[str], object] | None = None,
) -> Iterator[tuple[str, DirectoryEntries]]:
    """Yield the path and entries of `root` and of each directory below it, depth first and in name order.

    Symbolic links are followed unless they form a cycle. To prune a subdirectory, remove its name from the
    yielded entries.

    Args:
        file_system: The file system that contains `root`.
        root: The first directory. If it does not exist, it is yielded with no entries.
        follow_parent_links: Whether to follow a link to a directory that contains one being walked.
        on_permission_error: Called with the path of an unreadable subdirectory, which is then skipped.
            By default the `PermissionError` propagates.
    """
    stack: list[tuple[str, tuple[str, ...]]] = [(root, ())]
    while stack:
        directory, ancestors = stack.pop()
        prefix = posixpath.join(file_system.resolve_path(directory), "")
        if prefix in ancestors or (not follow_parent_links and any(a.startswith(prefix) for a in ancestors)):
            continue
        try:
            file_names, directory_names = file_system.list_directory(directory)
        except PermissionError:
            if not (ancestors and on_permission_error):
                raise
            on_permission_error(directory)
            continue
        yield directory, (entries := DirectoryEntries(file_names, list(directory_names)))
        stack += [
            (posixpath.join(directory, name), (*ancestors, prefix)) for name in entries.directories[::-1]
        ]


def _is_directory(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError:  # A symbolic link to itself.
        return False
