"""Commit records: the only source of truth for which items are complete.

Each run writes its own record of an item, so a committed record never changes, and two runs that both process
an item write two. The index holds copies of committed records, many per file, so that resuming needs no
request per item. It is a cache: the listing decides which records exist, so it may lack or repeat any.
"""

import gzip
import json
import uuid
import zlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal

from cluster.listing import list_file_sizes, map_requests
from cluster.output.layout import INDEX, RECORDS, ROWS, OutputDirectory, get_record_path

FORMAT_VERSION = 2

type Status = Literal["ok", "failed", "publishing"]


@dataclass(frozen=True, kw_only=True)
class Record:
    """One run's last attempt at one item."""

    key: str
    run_id: str
    status: Status
    """"publishing" commits nothing. It lists the files about to appear, so that a kill orphans none."""
    error: str | None = None
    traceback: str | None = None
    """Set only for an error that the input did not cause."""
    sources: list[str]
    source_fingerprint: str
    source_bytes: int
    settings_digest: str
    files: dict[str, int] = field(default_factory=dict)
    """The size in bytes, or `LINK`, of each published file and row file, by its path relative to OUTPUT."""
    elapsed_s: float = 0.0
    cpus: int = 1
    auxiliary: bool = False
    format_version: int = 1
    """A record of version 1 has none of the fields below."""
    data_fingerprint: str | None = None
    """`Item.data_fingerprint`."""
    checksums: dict[str, str] = field(default_factory=dict)
    """`Location.compute_checksum` of each published file, except rows and copies of media files."""
    replaces: list[str] = field(default_factory=list)
    """Paths of the committed records that this one invalidates once it is committed."""

    @property
    def path(self) -> str:
        return get_record_path(self.key, self.run_id)

    @property
    def product_paths(self) -> list[str]:
        """The keys of `files`, without the row files."""
        return [path for path in self.files if not path.startswith(f"{ROWS}/")]

    @property
    def is_committed(self) -> bool:
        return self.status != "publishing"


def write_record(output: OutputDirectory, record: Record) -> None:
    output.write_bytes(json.dumps(vars(record)).encode(), record.path)  # Indentation is several times slower.


def read_record(output: OutputDirectory, path: str) -> Record | None:
    """Return the record at `path`, or None if it is missing or corrupt."""
    return _parse_record(output.read_json(path))


def _parse_record(fields: Any) -> Record | None:
    try:
        return Record(**fields)
    except TypeError:
        return None


def list_records(output: OutputDirectory) -> set[str]:
    return _list_paths(output, RECORDS)


def read_records(output: OutputDirectory, cached: Mapping[str, Record | None]) -> dict[str, Record | None]:
    """Return all records by path, None for a corrupt one. Committed records in `cached` are not reread."""
    paths = list_records(output)
    indexed = {path: record for path, record in cached.items() if record and record.is_committed}
    if not paths <= indexed.keys():
        for part in map_requests(partial(_read_index_part, output), _list_paths(output, INDEX), output.root):
            indexed.update((record.path, record) for record in part)
    unread = list(paths - indexed.keys())
    loaded = dict(zip(unread, output.run_requests(partial(read_record, output), unread), strict=True))
    return {path: indexed.get(path) or loaded[path] for path in sorted(paths)}


def add_to_index(output: OutputDirectory, records: Iterable[Record]) -> None:
    content = gzip.compress(json.dumps([vars(record) for record in records]).encode(), compresslevel=1)
    output.write_bytes(content, f"{INDEX}/{uuid.uuid4().hex}.json.gz")


def replace_index(output: OutputDirectory, records: Iterable[Record]) -> None:
    outdated_paths = _list_paths(output, INDEX)
    add_to_index(output, records)
    output.run_requests(output.delete_file, outdated_paths)


def clear_index(output: OutputDirectory) -> None:
    output.run_requests(output.delete_file, _list_paths(output, INDEX))


def _read_index_part(output: OutputDirectory, path: str) -> list[Record]:
    try:
        part = json.loads(gzip.decompress((output.root / path).read_bytes()))
    except FileNotFoundError, gzip.BadGzipFile, EOFError, zlib.error, ValueError:
        return []
    return [record for fields in part if (record := _parse_record(fields))]


def _list_paths(output: OutputDirectory, directory: str) -> set[str]:
    return {f"{directory}/{name}" for name in list_file_sizes(output.root / directory)}
