"""Parquet storage of a clip's warps, written and read one row group at a time."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from io import BytesIO
from pathlib import Path
from typing import Any, Self, overload

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from vstab.atomic import write_atomically
from vstab.warp import Warp

FORMAT_VERSION = 1
_METADATA = {b"format": b"steadytrack warps", b"format_version": str(FORMAT_VERSION).encode()}
_ROW_GROUP_SIZE = 128
_SCHEMA = pa.schema(
    [
        ("frame", pa.int64()),
        ("stored_size_px", pa.list_(pa.int32(), 2)),
        ("stored_picture_px", pa.list_(pa.int32(), 4)),
        ("orientation", pa.list_(pa.int8(), 4)),
        ("mesh_shape", pa.list_(pa.int32(), 2)),
        ("mesh_px", pa.list_(pa.float32())),
        ("filled_png", pa.binary()),
    ],
    metadata=_METADATA,
)


class WarpFileError(Exception):
    """A warp file cannot be read. The message names the file and the cause."""


class WarpWriter:
    """Context manager that writes warps to `path`. The file is created only if the block raises no error.

    With `masks`, each frame's `filled_mask` is stored too, for readers without this library.
    """

    def __init__(self, path: str | os.PathLike[str], *, masks: bool = False) -> None:
        self._path, self._masks = Path(path), masks
        if self._path.suffix != ".parquet":  # This also prevents overwriting a source video.
            raise ValueError(f"{self._path}: the name of a warp file must end in .parquet")
        self._rows: list[dict[str, Any]] = []
        self._frame_count = 0

    def __enter__(self) -> Self:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        with ExitStack() as stack:
            path = stack.enter_context(write_atomically(self._path))
            options = {"compression": "zstd", "use_dictionary": False, "write_statistics": ["frame"]}
            self._writer = stack.enter_context(pq.ParquetWriter(path, _SCHEMA, **options))
            self._stack = stack.pop_all()
        return self

    def write(self, warp: Warp) -> None:
        """Append `warp` as the next frame."""
        row = {name: getattr(warp, name) for name in ("stored_size_px", "stored_picture_px", "orientation")}
        row["frame"], row["mesh_shape"] = self._frame_count, warp.mesh_px.shape
        row["mesh_px"] = warp.mesh_px.astype(np.complex64).ravel().view(np.float32)
        row["filled_png"] = _encode_png(warp.filled_mask()) if self._masks else None
        self._rows.append(row)
        self._frame_count += 1
        if len(self._rows) == _ROW_GROUP_SIZE:
            self._flush_rows()

    def __exit__(self, error_type: type[BaseException] | None, *details: Any) -> None:
        if error_type is None and self._rows:
            self._stack.callback(self._flush_rows)
        self._stack.__exit__(error_type, *details)

    def _flush_rows(self) -> None:
        self._writer.write_table(pa.Table.from_pylist(self._rows, _SCHEMA))
        self._rows = []


class WarpFile(Sequence[Warp]):
    """The warps in the file `path`, by frame index. Sequential access is fastest. Raises `WarpFileError`."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._path = Path(path)
        with self._open_file() as file:
            metadata, self._metadata = file.schema_arrow.metadata or {}, file.metadata
            if metadata.get(b"format") != _METADATA[b"format"]:
                raise ValueError(f"its format is {metadata.get(b'format')}, not {_METADATA[b'format']!r}")
            if (version := metadata.get(b"format_version", b"?")) != _METADATA[b"format_version"]:
                raise ValueError(f"its format version is {version.decode()}, not {FORMAT_VERSION}")
        groups = map(self._metadata.row_group, range(self._metadata.num_row_groups))
        self._starts = np.cumsum([0, *(group.num_rows for group in groups)])
        self._cached_group = -1
        self._cached_warps: list[Warp] = []

    def __len__(self) -> int:
        return int(self._starts[-1])

    @overload
    def __getitem__(self, index: int) -> Warp: ...
    @overload
    def __getitem__(self, index: slice) -> list[Warp]: ...
    def __getitem__(self, index: int | slice) -> Warp | list[Warp]:
        if isinstance(index, slice):
            return [self[frame] for frame in range(len(self))[index]]
        frame = range(len(self))[index]
        group = int(np.searchsorted(self._starts, frame, side="right")) - 1
        if group != self._cached_group:
            with self._open_file(self._metadata) as file:
                rows = file.read_row_group(group, _SCHEMA.names[1:-1], use_threads=False)
                self._cached_warps = [_decode_warp(row) for row in rows.to_struct_array()]
            self._cached_group = group
        return self._cached_warps[frame - self._starts[group]]

    @contextmanager
    def _open_file(self, metadata: pq.FileMetaData | None = None) -> Iterator[pq.ParquetFile]:
        """Open the file for one read, so that no handle needs closing and data loaders can fork."""
        try:
            with self._path.open("rb") as stream:
                yield pq.ParquetFile(stream, metadata=metadata)
        except (OSError, ValueError, TypeError, KeyError, pa.ArrowException) as error:
            cause = getattr(error, "strerror", None) or error
            raise WarpFileError(f"{self._path}: cannot be read as warps: {cause}") from None


def _decode_warp(row: pa.StructScalar) -> Warp:
    size, area, orientation, shape = (tuple(row[name].as_py()) for name in _SCHEMA.names[1:5])
    pairs = row["mesh_px"].values.to_numpy().astype(float).reshape(*shape, 2)
    # The kernel reads a mesh without bounds checks.
    if len(shape) != 2 or min(*shape) < 2 or min(area[2:]) < 1 or not np.isfinite(pairs).all():
        raise ValueError(f"invalid mesh: shape {shape} (minimum 2x2), area {area} or non-finite values")
    mesh_px = pairs[..., 0] + 1j * pairs[..., 1]
    return Warp(stored_size_px=size, stored_picture_px=area, orientation=orientation, mesh_px=mesh_px)


def _encode_png(mask: np.ndarray) -> bytes:
    Image.fromarray(mask).save(content := BytesIO(), "PNG")
    return content.getvalue()
