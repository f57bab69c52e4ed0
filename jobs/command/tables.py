"""Table declarations, from which both the Arrow schemas and docs/reference/tables.md derive."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import pyarrow as pa

from cluster.job import Table

STRING, INT32, INT64, BOOL = pa.string(), pa.int32(), pa.int64(), pa.bool_()
FLOAT32, FLOAT64, STRING_LIST = pa.float32(), pa.float64(), pa.list_(pa.string())


class Columns(NamedTuple):
    """Adjacent columns with one type and one Markdown description. `names` is separated by spaces."""

    names: str
    data_type: pa.DataType
    description: str
    nullable: bool = True


@dataclass(frozen=True, kw_only=True)
class DocumentedTable(Table):
    description: str
    columns: tuple[Columns, ...]


def declare_table(
    name: str, description: str, columns: Sequence[Columns], version: int = 1
) -> DocumentedTable:
    """Return the table `name` at format `version`, with a schema of `columns` in order."""
    fields = [
        pa.field(each, group.data_type, group.nullable) for group in columns for each in group.names.split()
    ]
    return DocumentedTable(
        name=name,
        format_version=version,
        schema=pa.schema(fields),
        description=description,
        columns=tuple(columns),
    )


def require_columns(names: str, data_type: pa.DataType, description: str) -> Columns:
    """Return columns that are never null."""
    return Columns(names, data_type, description, nullable=False)


def list_box_columns(prefix: str) -> list[str]:
    return [f"{prefix}_{name}_px" for name in ("x", "y", "width", "height")]


STATUS_COLUMNS = (
    require_columns("status", STRING, "`ok` or `failed`"),
    Columns("error", STRING, "the file and the cause of a failure"),
)
SEQUENCE_COLUMNS = (
    require_columns("sequence", STRING, "the track's name; the key"),
    require_columns("source", STRING, "the label file, relative to `OUTPUT/dataset`"),
    require_columns("layout", STRING, "the data set layout, such as `lasot`, `got10k` or `mot`"),
    Columns("split", STRING, "`train`, `val`, `test` or `benchmark`; null if unknown"),
)
BOX_KEY_COLUMNS = (
    require_columns("sequence", STRING, "the track's name"),
    require_columns("frame", INT64, "from 1 at the track's first box; for MOT rows, the file's frame number"),
    Columns("line", INT64, "in the label file, from 1; null in a gap of a MOT track"),
)
BOX_CHANGE_COLUMNS = (
    Columns(" ".join(list_box_columns("before")), FLOAT64, "the source box"),
    Columns(" ".join(list_box_columns("after")), FLOAT64, "the box in the new file, after rounding"),
)
