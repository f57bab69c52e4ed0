"""The paths in an output directory, and atomic file operations on them."""

import hashlib
import io
import json
import os
import posixpath
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from cluster.errors import OutputFullError
from cluster.faults.classification import is_out_of_space_error
from cluster.listing import SYMLINK_SIZE, map_requests
from cluster.storage import Location

TABLES = "tables"
SUPERSEDED = "superseded"
LABELS = "labels"
"""The label files that a job changed, at their paths relative to the source."""
RUN_REPORT = "run.json"
STATE = "_steadytrack"
SETTINGS = f"{STATE}/settings.json"
SETTINGS_HISTORY = f"{STATE}/settings_history.json"
"""The settings of earlier runs, by the digest that their records hold."""
ARCHIVE = f"{STATE}/superseded"
"""Mirrors `SUPERSEDED` with the other files needed to restore a result: its record, rows and links."""
OWNER = f"{STATE}/owner.json"
RECORDS = f"{STATE}/records"
INDEX = f"{STATE}/index"
ROWS = f"{STATE}/rows"
CACHE = f"{STATE}/cache"
"""A job's cached intermediate results. No record lists them, so --overwrite keeps them."""
CHECKPOINTS = f"{STATE}/checkpoints"
STAGING = f"{STATE}/staging"
PROBE = f"{STATE}/probe"
"""Written to test whether the output is writable."""


def compute_digest(value: Any) -> str:
    """Return the first 32 hexadecimal digits of the SHA-256 of `value` as JSON."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:32]


def get_record_path(key: str, run_id: str) -> str:
    return f"{RECORDS}/{compute_digest(key)}.{run_id}.json"


def parse_run_id(record_path: str) -> str:
    return record_path.removesuffix(".json").rpartition(".")[2]


def get_rows_path(key: str, run_id: str, table: str) -> str:
    return f"{ROWS}/{compute_digest(key)}.{run_id}.{table}.parquet"


def get_table_path(table: str) -> str:
    """Return the file path of `table`. It is constant, so that a replacement never duplicates a row."""
    return f"{TABLES}/{table}/part-0.parquet"


def list_managed_directories(job_directory: str) -> tuple[str, ...]:
    """Return the subdirectories of an output that runs write to and delete from."""
    return job_directory, TABLES, SUPERSEDED, STATE


@dataclass(frozen=True)
class OutputDirectory:
    """Changes an output one whole file at a time. Paths are relative to `root`."""

    root: Location

    def publish_file(self, file: Path, path: str) -> None:
        with file.open("rb") as content, self._guard_change():
            self._locate_file(path).write(content, self.root / STAGING)

    def copy_file(self, source: Location, path: str) -> None:
        with self._guard_change():
            source.copy_to(self._locate_file(path), self.root / STAGING)

    def create_link(self, source: Location, path: str) -> None:
        """Link `path` to `source`, replacing a file, a link or a directory tree without files."""
        with self._guard_change():
            link = Path(self._locate_file(path).path)
            try:
                return link.symlink_to(source.path)
            except FileNotFoundError:
                link.parent.mkdir(parents=True, exist_ok=True)
            except FileExistsError:
                if link.is_dir(follow_symlinks=False):
                    for directory, _, _ in link.walk(top_down=False):
                        directory.rmdir()
                else:
                    link.unlink()
            return link.symlink_to(source.path)

    def write_bytes(self, content: bytes, path: str) -> None:
        with self._guard_change():
            (self.root / path).write(io.BytesIO(content), self.root / STAGING)

    def write_json(self, value: Any, path: str) -> None:
        self.write_bytes(f"{json.dumps(value, indent=2)}\n".encode(), path)

    def read_json(self, path: str) -> Any:
        """Return the JSON value at `path`, or None if the file is missing or corrupt."""
        with suppress(FileNotFoundError, ValueError):
            return json.loads((self.root / path).read_bytes())

    def move_file(self, path: str, new_path: str) -> None:
        with self._guard_change():
            self._locate_file(path).move_to(self._locate_file(new_path))

    def delete_file(self, path: str) -> None:
        with self._guard_change():
            self._locate_file(path).delete()

    def stat_file(self, path: str) -> tuple[int, int] | None:
        """Return the size in bytes, or `SYMLINK_SIZE`, and the mtime in ns. None if there is no file."""
        location = self.root / path
        if self.root.is_local and os.path.islink(location.path):  # noqa: PTH114 - called for each frame
            return SYMLINK_SIZE, 0
        info = location.get_info()
        return (info.size, info.mtime_ns or 0) if info.is_file else None

    def remove_empty_parents(self, removed_paths: Iterable[str]) -> None:
        """Remove the empty directories above `removed_paths`. Call this only while no worker publishes."""
        for directory in dict.fromkeys(map(posixpath.dirname, removed_paths)) if self.root.is_local else ():
            with suppress(OSError):
                for parent in PurePosixPath(directory, "_").parents[:-1]:
                    Path(self.root.path, parent).rmdir()

    def clear_staging(self) -> None:
        with self._guard_change(), suppress(FileNotFoundError):  # Another run's worker may rename a file.
            self.root.filesystem.delete_dir_contents((self.root / STAGING).path, missing_dir_ok=True)

    def run_requests[T, R](self, request: Callable[[T], R], arguments: Iterable[T]) -> list[R]:
        """Return the result of `request` for each of `arguments`, concurrently if `root` is remote."""
        return list(map_requests(request, arguments, self.root))

    @contextmanager
    def _guard_change(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if is_out_of_space_error(error):
                raise OutputFullError(*error.args) from None
            raise

    def _locate_file(self, path: str) -> Location:
        """Raise `OSError` if a parent of `path` is a link, which could redirect a change to a source."""
        location = self.root / path
        if self.root.is_local:
            top_directory, directory = f"{self.root.path}/{path.partition('/')[0]}", location.parent.path
            while len(directory) > len(top_directory):
                if os.path.islink(directory):  # noqa: PTH114 - a data set can have millions of files
                    raise OSError(f"cannot change {path}: its parent {directory} is a link")
                directory = directory.rpartition("/")[0]
        return location
