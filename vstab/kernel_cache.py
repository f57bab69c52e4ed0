"""The disk cache of compiled kernels. A missing, stale, corrupt or unwritable entry costs only a compilation.

numba chooses the directory and serializes the kernel. Its own file format is replaced because it has no
checksum, raises on a corrupt file, and ignores edits to functions that a kernel inlines from other files.
"""

import functools
import hashlib
import inspect
import pickle
import re
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any

import numba
from numba.core import config
from numba.core.caching import FunctionCache, NullCache
from numba.core.serialize import dumps

from vstab.atomic import write_atomically

_CHECKSUM_BYTES = hashlib.sha256().digest_size
_KERNEL_SOURCE_PATTERN = re.compile(rb"^(@kernel|@inlined|@intrinsic)\b", re.MULTILINE)


def create_cache(function: Callable[..., Any]) -> Any:
    """Return the cache for `function`'s dispatcher, which stores nothing if no directory is writable."""
    try:
        return _KernelCache(function)
    except RuntimeError:  # numba's "no locator available".
        return NullCache()


class _KernelCache(FunctionCache):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        source_hash = _hash_kernel_sources("vstab") + _hash_kernel_sources(function.__module__.split(".")[0])
        self._cache_file = _EntryFiles(Path(self.cache_path), self._impl.filename_base, source_hash)

    def save_overload(self, signature: Any, compile_result: Any) -> None:
        with suppress(OSError):
            super().save_overload(signature, compile_result)


class _EntryFiles:
    """One file for each signature of a kernel: a checksum, then the pickled machine code.

    The checksum also covers the key and `source_hash`, so that a stale entry fails it as a corrupt one does.
    """

    def __init__(self, directory: Path, filename_prefix: str, source_hash: bytes) -> None:
        self._directory, self._filename_prefix, self._source_hash = directory, filename_prefix, source_hash

    def load(self, key: Any) -> Any:
        try:
            content = self._get_path(key).read_bytes()
        except OSError:
            return None
        checksum, payload = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
        return pickle.loads(payload) if checksum == self._compute_checksum(key, payload) else None

    def save(self, key: Any, entry: Any) -> None:
        path, payload = self._get_path(key), dumps(entry)
        with write_atomically(path) as temporary_path:
            temporary_path.write_bytes(self._compute_checksum(key, payload) + payload)

    def _get_path(self, key: Any) -> Path:
        return self._directory / f"{self._filename_prefix}.{_hash_key(key).hex()[:16]}.nbc"

    def _compute_checksum(self, key: Any, payload: bytes) -> bytes:
        return hashlib.sha256(self._source_hash + _hash_key(key) + payload).digest()


def _hash_key(key: Any) -> bytes:
    """Hash numba's key (signature, CPU and bytecode) with the compiler settings that it omits."""
    return hashlib.sha256(
        repr((key, numba.__version__, config.BOUNDSCHECK, int(config.OPT))).encode()
    ).digest()


@functools.cache
def _hash_kernel_sources(package: str) -> bytes:
    """Hash every file of `package` that defines a kernel, an inlined function or an intrinsic."""
    digest, module_path = hashlib.sha256(), Path(inspect.getfile(import_module(package)))
    for path in sorted(module_path.parent.rglob("*.py")) if module_path.stem == "__init__" else [module_path]:
        source = path.read_bytes()
        if _KERNEL_SOURCE_PATTERN.search(source):
            digest.update(source)
    return digest.digest()
