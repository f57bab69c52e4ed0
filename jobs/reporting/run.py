"""Read access to the output of a run, finished or not."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from cluster.errors import StartupError, is_uri
from cluster.job import Row, Table
from cluster.output.layout import RUN_REPORT, OutputDirectory, get_table_path
from cluster.output.metadata import FORMAT_VERSION
from cluster.output.tables import add_missing_columns
from cluster.storage import Location, parse_location, translate_storage_errors

type Columns = dict[str, Any]


@dataclass(frozen=True)
class RunOutput:
    """A run's tables, and its run.json as `metadata`. Methods raise `StartupError` for an unreadable file."""

    root: Location
    metadata: dict[str, Any]

    @classmethod
    def from_location(cls, root: Location) -> Self:
        with translate_storage_errors(f"read the input {root}"):
            metadata = OutputDirectory(root).read_json(RUN_REPORT)
        if not isinstance(metadata, dict) or not {"job", "state", "options"} <= metadata.keys():
            raise StartupError(f"{root / RUN_REPORT} is missing or corrupt; --input must be a run's output")
        if (version := metadata.get("format_version")) != FORMAT_VERSION:
            raise StartupError(f"{root / RUN_REPORT} has format_version {version}; expected {FORMAT_VERSION}")
        return cls(root, metadata)

    def read_batches(self, table: Table, columns: list[str] | None = None) -> Iterator[pa.RecordBatch]:
        """Yield `columns` of `table`, by default all. Yield nothing if the run has not written it."""
        file = self.root / get_table_path(table.name)
        with translate_storage_errors(f"read {file}"):
            if not file.exists():
                return
            with file.open() as stream:
                parquet = pq.ParquetFile(stream)
                version = (parquet.schema_arrow.metadata or {}).get(b"format_version")
                if version not in [b"%d" % (index + 1) for index in range(table.format_version)]:
                    actual = version and version.decode(errors="replace")
                    raise StartupError(
                        f"{file} has format_version {actual}; expected 1 to {table.format_version}"
                    )
                schema = pa.schema(map(table.schema.field, columns or table.schema.names))
                for batch in parquet.iter_batches(columns=columns):
                    yield add_missing_columns(batch, schema, {})

    def read_rows(self, table: Table, columns: list[str] | None = None) -> list[Row]:
        return [row for batch in self.read_batches(table, columns) for row in batch.to_pylist()]

    def read_matching_rows(self, table: Table, column: str, values: list[str]) -> pa.Table:
        """Return the rows of `table` whose `column` is in `values`, reading one batch at a time."""
        value_set = pa.array(values, pa.string())
        batches = (batch.filter(pc.is_in(batch[column], value_set)) for batch in self.read_batches(table))
        return pa.Table.from_batches(batches, table.schema)

    def resolve_location(self, path_or_uri: str) -> Location | None:
        """Resolve a recorded `path_or_uri`. Return None for another store: no credentials are recorded."""
        if not is_uri(path_or_uri):
            return parse_location(path_or_uri)
        if self.root.prefix and path_or_uri.startswith(self.root.prefix):
            return replace(self.root, path=path_or_uri.removeprefix(self.root.prefix))
        return None


def select_columns(rows: pa.Table, column: str, value: str) -> Columns:
    """Return the `rows` whose `column` equals `value` as NumPy arrays by name. A null number becomes NaN."""
    selected = rows.filter(pc.equal(rows[column], value))
    return {name: selected[name].to_numpy() for name in selected.column_names}
