"""Parquet tables: encoding an item's rows, and merging the committed parts into one file per table.

Merging never changes or deletes a part, and replaces the file atomically, so a kill loses nothing.
"""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import pyarrow as pa
import pyarrow.parquet as pq

from cluster.faults.scratch import create_scratch_directory
from cluster.faults.storage_retry import StorageRetrier
from cluster.job import ALGORITHM_VERSION, Row, Table
from cluster.listing import map_requests
from cluster.output.layout import STATE, OutputDirectory, compute_digest, get_rows_path, get_table_path
from cluster.output.metadata import SettingsHistory
from cluster.output.records import Record
from cluster.storage import Location

_COMPRESSION = "zstd"
_ROW_GROUP_SIZE = 1 << 17
_MAX_PENDING_BATCHES = 256
_COMMITS_KEY = b"commits_digest"


def encode_rows(rows: pa.Table | list[Row], table: Table) -> bytes:
    """Return `rows` as Parquet bytes, checked against `table`. Merging adds `ALGORITHM_VERSION`."""
    columns = [field for field in table.schema if field.name != ALGORITHM_VERSION]
    schema = pa.schema(columns, table.schema.metadata)
    names = set(rows.column_names) if isinstance(rows, pa.Table) else {name for row in rows for name in row}
    if unknown := names.difference(schema.names):
        raise ValueError(f"the {table.name} table has no column {', '.join(sorted(unknown))}")
    if not isinstance(rows, pa.Table):
        rows = pa.Table.from_pylist(rows, schema=schema)
    file = pa.BufferOutputStream()
    pq.write_table(rows.select(schema.names).cast(schema), file, compression=_COMPRESSION)
    return file.getvalue().to_pybytes()


def add_missing_columns(batch: pa.RecordBatch, schema: pa.Schema, defaults: Row) -> pa.RecordBatch:
    """Return `batch` with the columns of `schema`. A missing one holds its value in `defaults`, or null."""
    names = batch.schema.names
    if names == schema.names:
        return batch
    columns = [
        batch[field.name]
        if field.name in names
        else pa.repeat(pa.scalar(defaults.get(field.name), field.type), batch.num_rows)
        for field in schema
    ]
    return pa.RecordBatch.from_arrays(columns, schema=schema)


def publish_rows(output: OutputDirectory, table: Table, rows: list[Row]) -> None:
    """Replace `table` in `output` with `rows`, for a table that one writer holds in memory."""
    content = encode_rows(rows, replace(table, schema=build_versioned_schema(table)))
    output.write_bytes(content, get_table_path(table.name))


def read_rows(output: Location, table: Table, columns: list[str] | None = None) -> list[Row]:
    """Return the rows of `table` in `output`, with all columns or only `columns`."""
    with (output / get_table_path(table.name)).open() as stream:
        return pq.ParquetFile(stream).read(columns).to_pylist()


def build_versioned_schema(table: Table, metadata: dict[bytes, str] | None = None) -> pa.Schema:
    """Return the schema of `table`, with its format version and `metadata`."""
    return table.schema.with_metadata({b"format_version": str(table.format_version), **(metadata or {})})


@dataclass(frozen=True)
class TableBuild:
    """The expected content of one table, given a set of records."""

    output: OutputDirectory
    table: Table
    parts: dict[str, int | None]
    """Each part's algorithm version by its path, in order of the items' keys. A path includes its run id,
    and so identifies its content."""

    @classmethod
    def from_records(
        cls, output: OutputDirectory, table: Table, records: Iterable[Record], history: SettingsHistory
    ) -> Self:
        parts = {
            path: history.get(record.settings_digest, {}).get(ALGORITHM_VERSION)
            for record in sorted(records, key=lambda record: record.key)
            if (path := get_rows_path(record.key, record.run_id, table.name)) in record.files
        }
        return cls(output, table, parts)

    @property
    def _contents_path(self) -> str:
        return f"{STATE}/contents/{self.table.name}.json"  # The row count of each part of the stored table.

    def is_published(self) -> bool:
        """Return whether the stored table consists of `parts`. Read only its footer."""
        try:
            with (self.output.root / get_table_path(self.table.name)).open() as stream:
                return self._has_parts(self.parts, pq.read_schema(stream))
        except FileNotFoundError, pa.ArrowInvalid:
            return False

    def publish_table(self, storage: StorageRetrier) -> None:
        """Merge and publish the table, holding about one row group in memory at any table size."""
        with create_scratch_directory(storage.policy.scratch_directory) as directory:
            file = directory / "table.parquet"
            row_counts = storage.call_with_retry(lambda: self._write_table(file))

            def replace_table() -> None:
                storage.owner_token.verify_ownership()
                self.output.publish_file(file, get_table_path(self.table.name))
                self.output.write_json(row_counts, self._contents_path)

            storage.call_with_retry(replace_table)

    def _compute_digest(self, parts: Iterable[str]) -> str:
        return compute_digest([self.table.format_version, list(parts)])

    def _has_parts(self, parts: Iterable[str], schema: pa.Schema) -> bool:
        return (schema.metadata or {}).get(_COMMITS_KEY) == self._compute_digest(parts).encode()

    def _write_table(self, file: Path) -> dict[str, int]:
        """Write the table to `file`, and return the row count of each part."""
        schema = build_versioned_schema(self.table, {_COMMITS_KEY: self._compute_digest(self.parts)})
        row_counts = dict.fromkeys(self.parts, 0)
        with pq.ParquetWriter(file, schema, compression=_COMPRESSION) as writer:
            merged: list[pa.RecordBatch] = []
            pending: list[pa.RecordBatch] = []
            buffered_count = 0
            for part, batch in self._read_batches(file.parent):
                row_counts[part] += batch.num_rows
                buffered_count += batch.num_rows
                pending.append(batch)
                if len(pending) >= _MAX_PENDING_BATCHES:  # A batch of one row takes kilobytes.
                    merged, pending = [*merged, pa.concat_batches(pending)], []
                if buffered_count >= _ROW_GROUP_SIZE:
                    writer.write_table(pa.Table.from_batches(merged + pending))
                    merged, pending, buffered_count = [], [], 0
            if buffered_count:
                writer.write_table(pa.Table.from_batches(merged + pending))
        return row_counts

    def _read_batches(self, directory: Path) -> Iterator[tuple[str, pa.RecordBatch]]:
        """Yield each part's path and batches. Reuse the stored table's parts, to save a request for each."""
        stored_counts, batches = self._read_stored_table(directory)
        new_parts = (self.output.root / part for part in self.parts if part not in stored_counts)
        contents = map_requests(Location.read_bytes, new_parts, self.output.root)
        reused = (each for each in _split_by_part(batches, stored_counts) if each[0] in self.parts)
        next_reused = next(reused, None)
        for part in self.parts:
            if part not in stored_counts:
                reader = pq.ParquetFile(pa.BufferReader(next(contents)))
                defaults = {ALGORITHM_VERSION: self.parts[part]}
                for batch in reader.iter_batches(use_threads=False):
                    yield part, add_missing_columns(batch, self.table.schema, defaults)
            while next_reused and next_reused[0] == part:
                yield next_reused
                next_reused = next(reused, None)

    def _read_stored_table(self, directory: Path) -> tuple[dict[str, int], Iterator[pa.RecordBatch]]:
        """Return its row counts by part and its batches, or nothing if it is missing, corrupt or edited."""
        stored_counts = self.output.read_json(self._contents_path) or {}
        if not stored_counts.keys().isdisjoint(self.parts):
            with suppress(FileNotFoundError, pa.ArrowInvalid):
                file = pq.ParquetFile(
                    (self.output.root / get_table_path(self.table.name)).ensure_local_copy(directory)
                )
                row_count = sum(stored_counts.values())
                if self._has_parts(stored_counts, file.schema_arrow) and file.metadata.num_rows == row_count:
                    return stored_counts, file.iter_batches(use_threads=False)
        return {}, iter(())


def _split_by_part(
    batches: Iterator[pa.RecordBatch], row_counts: dict[str, int]
) -> Iterator[tuple[str, pa.RecordBatch]]:
    batch = None
    for part, remaining_count in row_counts.items():
        while remaining_count:
            if batch is None or not batch.num_rows:
                batch = next(batches)
            head, batch = batch[:remaining_count], batch[remaining_count:]
            remaining_count -= head.num_rows
            yield part, head
