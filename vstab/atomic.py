"""Atomic file replacement."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a unique, hidden sibling of `path`, for the caller to create and close inside the block.

    The sibling replaces `path` if the block succeeds, and is deleted otherwise. The parent directory must
    exist. Nothing is synced to disk: call `os.fsync` inside the block if the file must survive a power loss.
    """
    temporary_path = path.with_name(f".{secrets.token_hex(8)}.partial")
    try:
        yield temporary_path
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)
