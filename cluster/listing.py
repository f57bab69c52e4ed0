"""File listings and batched requests that minimize round trips to the filesystem."""

import hashlib
import os
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass

from pyarrow.fs import FileInfo, FileSelector, FileType

from cluster.faults.classification import is_transient_error
from cluster.storage import Location

SYMLINK_SIZE = -1
"""The size reported for a symbolic link."""

_MAX_CONCURRENT_REQUESTS = 32
_MIN_FILES_FOR_LISTING = 16


@dataclass(frozen=True, slots=True)
class FileMetadata:
    """Identifies a version of a file without reading it."""

    name: str
    size_bytes: int
    modified_ns: int | None
    error: str | None = None
    """Why the file cannot be read, if the listing detected that."""

    @classmethod
    def from_info(cls, info: FileInfo) -> FileMetadata:
        return cls(info.base_name, info.size, info.mtime_ns)


def compute_fingerprint(files: Iterable[FileMetadata]) -> str:
    """Return a hash that changes when one of `files` is added, removed, renamed, resized or touched."""
    entries = sorted((file.name, file.size_bytes, file.modified_ns) for file in files)
    return hashlib.sha256(repr(entries).encode()).hexdigest()


def list_files(root: Location) -> Iterator[tuple[str, int, int]]:
    """Yield the relative path, size in bytes and modification time in ns of every file under `root`.

    A symbolic link has the size `SYMLINK_SIZE`, and is not dereferenced.
    """
    if root.is_local:
        yield from _list_local_files(root.path, "")
        return
    infos = root.filesystem.get_file_info(FileSelector(root.path, recursive=True, allow_not_found=True))
    files = {info.path.removeprefix(root.path).lstrip("/"): info for info in infos if info.is_file}
    for path in sorted(files, key=lambda path: (path.split("/")[:-1], path)):
        yield path, files[path].size, files[path].mtime_ns or 0


def _list_local_files(directory: str, prefix: str) -> Iterator[tuple[str, int, int]]:
    try:
        entries = list(os.scandir(directory))
    except FileNotFoundError, NotADirectoryError:
        return
    except PermissionError:
        if not prefix:
            raise
        return
    for entry in entries:
        if entry.is_symlink():
            yield prefix + entry.name, SYMLINK_SIZE, 0
        elif entry.is_dir():
            yield from _list_local_files(entry.path, f"{prefix}{entry.name}/")
        else:
            with suppress(FileNotFoundError):  # A concurrent run may have moved it.
                status = entry.stat()
                yield prefix + entry.name, status.st_size, status.st_mtime_ns


def list_file_sizes(root: Location) -> dict[str, int]:
    """Return the sizes from `list_files(root)`, by relative path."""
    return {path: size_bytes for path, size_bytes, _ in list_files(root)}


def stat_many(locations: Iterable[Location]) -> dict[Location, FileInfo]:
    """Return the info of remote `locations`: from a listing if a directory has many, else concurrently.

    Local locations, and those whose store rejects the request, are omitted. A transient `OSError` is raised,
    since each further request would take seconds to fail.
    """
    by_directory = defaultdict(set)
    for location in locations:
        if not location.is_local:
            by_directory[location.parent].add(location)
    large_groups = [group for group in by_directory.values() if len(group) >= _MIN_FILES_FOR_LISTING]
    found: dict[Location, FileInfo] = {}
    with ThreadPoolExecutor(_MAX_CONCURRENT_REQUESTS) as pool:
        for infos in pool.map(_stat_siblings, large_groups):
            found |= infos
        remaining = set().union(*by_directory.values()) - found.keys()
        for infos in pool.map(_stat_siblings, ({location} for location in remaining)):
            found |= infos
    return found


def _stat_siblings(siblings: set[Location]) -> dict[Location, FileInfo]:
    """Stat a single location directly, and several by listing their directory."""
    first = next(iter(siblings))
    try:
        if len(siblings) == 1:
            return {first: _truncate_mtime(first.get_info())}
        infos = first.filesystem.get_file_info(FileSelector(first.parent.path, allow_not_found=True))
    except OSError as error:
        if is_transient_error(error):
            raise
        return {}  # Reading may be permitted where listing is not.
    by_name = {info.base_name: info for info in infos}
    return {
        location: _truncate_mtime(by_name.get(location.name) or FileInfo(location.path, FileType.NotFound))
        for location in siblings
    }


def _truncate_mtime(info: FileInfo) -> FileInfo:
    """Round down to seconds: a listing can be more precise than a single stat, and the two must agree."""
    if info.mtime_ns is None:
        return info
    return FileInfo(info.path, info.type, mtime_ns=info.mtime_ns // 10**9 * 10**9, size=info.size)


def map_requests[T, R](request: Callable[[T], R], arguments: Iterable[T], store: Location) -> Iterator[R]:
    """Yield `request(argument)` in order. If `store` is remote, use threads, with bounded prefetch."""
    if store.is_local:
        yield from map(request, arguments)
        return
    with ThreadPoolExecutor(_MAX_CONCURRENT_REQUESTS) as pool:
        futures: deque[Future[R]] = deque()
        for argument in arguments:
            futures.append(pool.submit(request, argument))
            if len(futures) > _MAX_CONCURRENT_REQUESTS:
                yield futures.popleft().result()
        yield from (future.result() for future in futures)
