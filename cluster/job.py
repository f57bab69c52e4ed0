"""The interface between a job and the cluster: its items, its processing functions and its tables."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

import pyarrow as pa

from cluster.output.layout import LABELS
from cluster.storage import Location

ALGORITHM_VERSION = "algorithm_version"
"""A key of `Job.settings`, and a column."""

Row = dict[str, Any]
"""A table's values by column."""


@dataclass(frozen=True, kw_only=True)
class Item:
    """One unit of work, processed and committed atomically. A job that needs more fields subclasses it."""

    key: str
    """Identifies the item in messages and across runs: its path relative to the input."""
    sources: tuple[Location, ...]
    """The files and directories that it reads. No output may overwrite them."""
    fingerprint: str
    """Changes whenever the sources do: see `cluster.listing.compute_fingerprint`."""
    data_fingerprint: str | None = None
    """The fingerprint of the sources alone, if `fingerprint` also covers parameters such as decisions."""
    directory_fingerprint: str | None = None
    """The fingerprint that version 0.2.0 stored for a large data set, from directory modification times
    instead of the frames'. A record of that version matches either fingerprint."""
    modified_ns: int = 0
    """The latest modification time of the sources. `directory_fingerprint` matches only later records."""
    size_bytes: int
    """A proxy for its cost, used for ordering, CPU allocation and estimates."""
    timeout_s: float | None = None
    """Added to the base timeout, instead of a time derived from `size_bytes`."""
    outputs: tuple[str, ...] = ()
    """Every path under the job's directory that it may publish."""
    output_directories: tuple[str, ...] = ()
    """Directories there that it may publish as links, or fill with files that only a worker can name."""
    problem: str | None = None
    """An error found while listing. The item then fails without being processed."""
    auxiliary: bool = False
    """Whether it is supporting work, which runs with any sample and is counted only if it fails."""
    passthrough_bytes: int | None = None
    """Its output size, if it is published unchanged. It is then excluded from cost samples."""
    copy_bytes: int = 0
    """The size of the source files that it copies into the output, for the free space check."""

    def measure_source_bytes(self) -> int | None:
        """Return the current value of `size_bytes`, or None if the item does not measure it."""
        return None

    @property
    def source_fields(self) -> dict[str, Any]:
        """The constructor arguments for another job's item that reads the same sources."""
        names = ("sources", "fingerprint", "directory_fingerprint", "size_bytes", "timeout_s", "problem")
        return {name: getattr(self, name) for name in names}


@dataclass(frozen=True, kw_only=True)
class TaskContext:
    """The resources of one attempt at an item."""

    scratch_directory: Path
    """An empty local directory, deleted afterwards."""
    thread_count: int


@dataclass(frozen=True, kw_only=True)
class Result:
    """The output of an attempt, which the cluster publishes."""

    files: Mapping[str, Path] = field(default_factory=dict)
    """Local files, by destination path under the job's directory: one of the item's `outputs`."""
    copies: Mapping[str, Location] = field(default_factory=dict)
    """Source files to publish unchanged, by destination path."""
    links: Mapping[str, Location] = field(default_factory=dict)
    """Source files or directories to publish as symbolic links, by destination path. Local storage only."""
    rows: Mapping[str, pa.Table | list[Row]] = field(default_factory=dict)
    """By table name. A column omitted from a dict is null."""
    changed_labels: Collection[str] = ()
    """The keys of `files` to publish under OUTPUT/labels too. Needs `Job.publishes_labels`."""
    error: str | None = None
    """The cause of a partial failure. The rest is published, and the item counts as failed."""


@dataclass(frozen=True, kw_only=True)
class Table:
    """A Parquet table under OUTPUT/tables."""

    name: str
    format_version: int
    """Incremented whenever a column is added, removed or changes its meaning."""
    schema: pa.Schema
    """If it has the column `ALGORITHM_VERSION`, the cluster fills it from each record's settings."""


def make_required_field(name: str, data_type: pa.DataType) -> pa.Field:
    """Return a non-nullable column called `name`, of type `data_type`."""
    return pa.field(name, data_type, nullable=False)


class Producer(Protocol):
    """Anything that writes an output, as output validation sees it."""

    @property
    def name(self) -> str: ...

    @property
    def product_path(self) -> str:
        """The path of its product under OUTPUT: a directory, or one file."""

    @property
    def identity(self) -> dict[str, Any]:
        """The values that must match to keep an earlier run's results. It has `name` under "job"."""


def build_identity(name: str, settings: Mapping[str, Any], tables: Iterable[Table]) -> dict[str, Any]:
    """Return the `Producer.identity` of the job `name` with `settings` and `tables`."""
    formats = {f"{table.name}_format_version": table.format_version for table in tables}
    return {"job": name, **settings, **formats}


@dataclass(frozen=True, kw_only=True)
class Job[ItemT: Item]:
    """A batch job with fixed options. It is pickled for the workers, so keep it small."""

    name: str
    noun: str
    """The word for one item in messages, such as "clip"."""
    product_path: str
    """The directory of its files under OUTPUT, such as "videos"."""
    tables: tuple[Table, ...]
    settings: Mapping[str, Any]
    """Everything that affects a result, as JSON values: options, weights' hashes, and versions of the code,
    whose names end in `_version`."""
    process_item: Callable[[ItemT, TaskContext], Result]
    """Processes one item. Raises `ItemError` for an invalid one."""
    process_failure: Callable[[ItemT, TaskContext, str], Result]
    """Given the error message, returns a failed item's row and any fallback files."""
    versions: Mapping[str, str] = field(default_factory=dict)
    """Software versions, for run.json. A change invalidates no result."""
    task_memory_bytes: int = 0
    """One attempt's typical memory use. Concurrency is reduced if there is less per CPU."""
    warm_up: Callable[[], None] | None = None
    """Called before each item's timer starts, to exclude imports and compilation from timings."""
    task_gpu_fraction: float = 0
    """The GPU fraction per attempt. `cluster.execution.executor.ASSIGNED_GPU` holds the device index."""
    check_gpu: Callable[[], None] | None = None
    """Called on one worker with that GPU fraction before any item runs. An error rejects the run."""
    is_media: Callable[[str], bool] | None = None
    """Whether a path names a video or image. A rerun checks only their sizes, and other files' checksums."""
    publishes_labels: bool = False
    """Whether the job owns OUTPUT/labels."""
    aggregates_rows: bool = False
    """Whether results are derived from the tables, which then must hold no row that awaits replacement."""
    migratable_settings: Mapping[str, Any] = field(default_factory=dict)
    """Earlier values of `settings` whose results are kept, once their links are replaced by copies."""
    list_source_files: Callable[[ItemT], Mapping[str, Location]] | None = None
    """Returns an item's source files by output path, for migrating its earlier result."""

    @property
    def product_directories(self) -> tuple[str, ...]:
        return (self.product_path, LABELS) if self.publishes_labels else (self.product_path,)

    def is_media_path(self, path: str) -> bool:
        return self.is_media is not None and self.is_media(path)

    @property
    def identity(self) -> dict[str, Any]:
        return build_identity(self.name, self.settings, self.tables)
