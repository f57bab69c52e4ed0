"""Local scratch directories that are removed even if their process is killed.

Each contains a file that its process has locked. The kernel releases the lock when the process exits, so a
directory whose lock can be acquired is stale, whichever run, container or machine created it.
"""

import fcntl
import os
import shutil
import socket
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from cluster.errors import RunAbortedError

_PREFIX = "steadytrack-scratch-"
_LOCK_NAME = ".lock"


@contextmanager
def create_scratch_directory(parent: str | None = None) -> Iterator[Path]:
    """Yield a temporary directory in `parent` or $TMPDIR. Raise `RunAbortedError` if none can be created."""
    try:
        directory, lock_file = _create_locked_directory(parent)
    except OSError as error:
        raise RunAbortedError(f"cannot use {describe_scratch(parent)}: {error.strerror}") from None
    try:
        with lock_file:
            yield directory
    finally:
        shutil.rmtree(directory, ignore_errors=True)


def remove_stale_scratch(parent: str | None = None) -> None:
    """Delete this user's scratch directories in `parent` and $TMPDIR that no live process has locked."""
    with suppress(OSError):
        roots = {Path(parent or tempfile.gettempdir()), Path(tempfile.gettempdir())}
        for directory in (directory for root in roots for directory in root.glob(f"{_PREFIX}*")):
            with suppress(OSError):
                if directory.lstat().st_uid == os.getuid() and not directory.is_symlink():
                    with (directory / _LOCK_NAME).open("ab") as lock_file:
                        fcntl.flock(lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                        shutil.rmtree(directory, ignore_errors=True)


def describe_scratch(parent: str | None) -> str:
    return f"the scratch space {parent or '$TMPDIR'} on {socket.gethostname()}"


def _create_locked_directory(parent: str | None) -> tuple[Path, BinaryIO]:
    if parent:
        Path(parent).mkdir(parents=True, exist_ok=True)
    while True:  # Until it is locked, a new directory appears stale, and another process may delete it.
        directory = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=parent))
        with suppress(FileNotFoundError):
            lock_file = (directory / _LOCK_NAME).open("ab")
            with suppress(OSError):  # On a filesystem without locks, nothing is deleted as stale either.
                fcntl.flock(lock_file, fcntl.LOCK_EX)
            if (directory / _LOCK_NAME).exists():
                return directory, lock_file
            lock_file.close()
