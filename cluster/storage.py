"""Files and directories on any pyarrow filesystem."""

import copyreg
import errno
import functools
import hashlib
import os
import posixpath
import shutil
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO
from urllib.parse import quote, unquote, urlsplit

from pyarrow import ArrowException
from pyarrow.fs import FileInfo, FileSystem, FileType, LocalFileSystem, S3FileSystem

from cluster.errors import StartupError, is_uri, redact_credentials

_COPY_CHUNK_BYTES = 8 << 20
_MAX_SERVER_SIDE_COPY_BYTES = 5 * 10**9
"""The limit of S3's CopyObject request."""
# On these, a partly written file is visible and renaming is atomic. On object stores, neither is true.
_RENAMING_FILESYSTEMS = ("local", "hdfs")
_FLAT_FILESYSTEMS = ("s3", "gcs")


def escape_surrogates(text: str) -> str:
    """Return `text` with a file name's non-UTF-8 bytes escaped, since pyarrow cannot store them."""
    return text.encode(errors="backslashreplace").decode()


@dataclass(frozen=True)
class Location:
    """A file or directory, which need not exist. Its `str` and `repr` contain no credentials."""

    filesystem: FileSystem = field(repr=False, compare=False)
    path: str
    """The path within `filesystem`; absolute on a local disk."""
    prefix: str = ""
    """The prefix that makes `path` a URI, such as "s3://". Empty on a local disk."""

    def __str__(self) -> str:
        return self.prefix + self.path

    def __truediv__(self, relative_path: str) -> Location:
        return replace(self, path=posixpath.normpath(posixpath.join(self.path, relative_path)))

    @property
    def is_local(self) -> bool:
        return self.filesystem.type_name == "local"

    @property
    def name(self) -> str:
        return posixpath.basename(self.path)

    @property
    def parent(self) -> Location:
        return replace(self, path=posixpath.dirname(self.path))

    def resolve_symlinks(self) -> Location:
        """Return this location with all symbolic links resolved."""
        return replace(self, path=os.path.realpath(self.path)) if self.is_local else self

    def is_prefix_of(self, other: Location) -> bool:
        """Return whether `other` is this location or inside it, comparing paths only."""
        return f"{other}/".startswith(f"{str(self).rstrip('/')}/")

    def get_info(self) -> FileInfo:
        return self.filesystem.get_file_info(self.path)

    def exists(self) -> bool:
        return self.get_info().type != FileType.NotFound

    def open(self) -> BinaryIO:
        return self.filesystem.open_input_file(self.path)

    def read_bytes(self) -> bytes:
        with self.open() as stream:
            return stream.read()

    def write(self, content: BinaryIO, staging: Location) -> None:
        """Create or replace this file atomically. If reading `content` fails, the earlier file stays.

        `staging` is a directory on the same filesystem, for the incomplete file.
        """
        first_chunk = content.read(_COPY_CHUNK_BYTES)
        second_chunk = content.read(_COPY_CHUNK_BYTES)
        chunks = chain((first_chunk, second_chunk), iter(lambda: content.read(_COPY_CHUNK_BYTES), b""))
        # pyarrow cannot abort an upload: closing the stream stores whatever was sent. So an object is
        # replaced directly only by content that is already in memory.
        if self._has_atomic_rename or (second_chunk and self.exists()):
            with self._stage_file(staging) as staged:
                staged._write_chunks(chunks)
        else:
            self._write_chunks(chunks)

    def copy_to(self, destination: Location, staging: Location) -> None:
        """Copy to `destination` atomically: as a clone if the disk supports it, or server-side in a store."""
        if self.is_local and destination.is_local:
            with destination._stage_file(staging) as staged:
                staged._create_parent()
                Path(self.path).copy(staged.path)
        elif (
            self.filesystem == destination.filesystem and self.get_info().size <= _MAX_SERVER_SIDE_COPY_BYTES
        ):
            destination._create_parent()
            self.filesystem.copy_file(self.path, destination.path)
        else:
            with self.open() as content:
                destination.write(content, staging)

    def move_to(self, destination: Location) -> None:
        """Move this file to `destination`, which must be on the same filesystem."""
        destination._create_parent()
        if self._has_atomic_rename:
            self.filesystem.move(self.path, destination.path)
            return
        if (info := self.get_info()).type == FileType.NotFound:
            raise FileNotFoundError(str(self))
        if info.size <= _MAX_SERVER_SIDE_COPY_BYTES:
            self.filesystem.copy_file(self.path, destination.path)
        else:
            destination._write_chunks(self._read_chunks())
        self.delete()

    def compute_checksum(self) -> str:
        """Return the first 64 bits of the content's SHA-256, in hexadecimal."""
        checksum = hashlib.sha256()
        for chunk in self._read_chunks():
            checksum.update(chunk)
        return checksum.hexdigest()[:16]

    @property
    def _has_atomic_rename(self) -> bool:
        return self.filesystem.type_name in _RENAMING_FILESYSTEMS

    @contextmanager
    def _stage_file(self, staging: Location) -> Iterator[Location]:
        """Yield a temporary location, and move it over this one if the block succeeds."""
        staged = staging / uuid.uuid4().hex
        try:
            yield staged
            staged.move_to(self)
        except BaseException:
            with suppress(OSError):
                staged.delete()
            raise

    def _read_chunks(self) -> Iterator[bytes]:
        with self.open() as stream:
            yield from iter(lambda: stream.read(_COPY_CHUNK_BYTES), b"")

    def _write_chunks(self, chunks: Iterable[bytes]) -> None:
        self._create_parent()
        stream = self.filesystem.open_output_stream(self.path, compression=None)
        try:
            for chunk in chunks:
                stream.write(chunk)
        except BaseException:
            with suppress(OSError):
                stream.close()
                self.delete()
            raise
        stream.close()

    def delete(self) -> None:
        """Delete this file if it exists."""
        try:
            self.filesystem.delete_file(self.path)
        except OSError as error:
            if not isinstance(error, FileNotFoundError) and error.errno != errno.ENAMETOOLONG:
                raise

    def ensure_local_copy(self, directory: Path) -> Path:
        """Return this file's path if it is local. Otherwise download it to `directory` and return that."""
        if self.is_local:
            return Path(self.path)
        directory.mkdir(parents=True, exist_ok=True)
        with self.open() as content, (directory / self.name).open("wb") as copy:
            shutil.copyfileobj(content, copy, _COPY_CHUNK_BYTES)
        return directory / self.name

    def _create_parent(self) -> None:
        if self.filesystem.type_name not in _FLAT_FILESYSTEMS:
            self.filesystem.create_dir(self.parent.path)


def parse_location(path_or_uri: str) -> Location:
    """Return the location of `path_or_uri`. Only text that starts with `scheme://` is a URI."""
    if not is_uri(path_or_uri):
        path = os.path.abspath(os.path.expanduser(path_or_uri))  # noqa: PTH100, PTH111 - keeps symlinks
        return Location(LocalFileSystem(), path)
    try:
        parts = urlsplit(path_or_uri, allow_fragments=False)
        if parts.scheme == "file":
            return parse_location(unquote(parts.path))
        container, _, key = unquote(parts.path).strip("/").partition("/")
        # Azure's URIs may have the container in the path. The others have the bucket as the host.
        if not parts.scheme.startswith("abfs"):
            container, key = "", posixpath.join(container, key)
        store_uri = f"{parts.scheme}://{parts.netloc}/{quote(container)}?{parts.query}"
        store = _open_store(store_uri.removesuffix("?"))
    except (ArrowException, OSError, ValueError, ImportError) as error:
        # A parse error quotes fragments of the URI, which could be fragments of a password.
        cause = "pyarrow cannot parse this URI" if isinstance(error, ValueError) else str(error)
        raise StartupError(redact_credentials(f"{path_or_uri} cannot be opened: {cause}")) from None
    return store / key


@functools.cache
def _open_store(uri: str) -> Location:
    """Cached, because opening a bucket can cost a request, and a manifest repeats it on every line."""
    parts = urlsplit(uri)
    if parts.scheme == "s3" and "allow_delayed_open=" not in parts.query:
        # A small file then takes one request instead of a multipart upload's three.
        uri += f"{'&' if parts.query else '?'}allow_delayed_open=true"
    filesystem, path = FileSystem.from_uri(uri)
    host = parts.netloc.rpartition("@")[2] if path.startswith("/") else ""
    return Location(filesystem, path, f"{parts.scheme}://{host}")


_s3_clients: dict[str, S3FileSystem] = {}


def _get_cached_client(factory: Callable[..., S3FileSystem], arguments: tuple[Any, ...]) -> S3FileSystem:
    """Unpickle to one client per process. Otherwise every task would connect and fetch credentials."""
    if (key := repr(arguments)) not in _s3_clients:
        _s3_clients[key] = factory(*arguments)
    return _s3_clients[key]


copyreg.pickle(S3FileSystem, lambda filesystem: (_get_cached_client, filesystem.__reduce__()))


@contextmanager
def translate_storage_errors(action: str) -> Iterator[None]:
    """Re-raise a filesystem error as a `StartupError` that names the failed `action`."""
    try:
        yield
    except (OSError, ArrowException, UnicodeEncodeError) as error:
        raise StartupError(redact_credentials(f"cannot {action}: {error}")) from None
