"""A numba cache locator that reuses compiled kernels across submitted jobs.

numba keys its cache by file path, and Ray unpacks a job to a new path whenever any of its files differs, and
on every new cluster. This locator keys by a hash of the code instead. On workers, numba imports it by the
name in $NUMBA_CACHE_LOCATOR_CLASSES.
"""

import functools
import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from llvmlite.binding import get_host_cpu_features, get_host_cpu_name
from numba.core import config
from numba.core.caching import UserWideCacheLocator
from numba.misc.appdirs import AppDirs

_ROOT = Path(__file__).resolve().parents[2]


class ByCodeLocator(UserWideCacheLocator):
    @classmethod
    def from_function(cls, py_func: Callable[..., Any], py_file: str) -> Any:
        """Return None for another library's function, so that numba's own locators handle it."""
        return super().from_function(py_func, py_file) if _find_package(py_file) in _list_packages() else None

    def get_cache_path(self) -> str:
        cache_root = config.CACHE_DIR or AppDirs(appname="numba", appauthor=False).user_cache_dir
        package_path = Path(self._py_file).resolve().parent.relative_to(_ROOT)
        return str(Path(cache_root, f"steadytrack-{_compute_digest()}", package_path))


def _find_package(file: str) -> Path | None:
    return next((directory for directory in Path(file).resolve().parents if directory.parent == _ROOT), None)


@functools.cache
def _list_packages() -> list[Path]:
    return sorted(file.parent for file in _ROOT.glob("*/__init__.py"))


@functools.cache
def _compute_digest() -> str:
    """Hash all source files, since numba misses edits to code that a kernel inlines from another file.

    Hash the CPU type too: nodes of two types that share a home directory would race for the same file names.
    """
    digest = hashlib.sha256(f"{get_host_cpu_name()} {get_host_cpu_features().flatten()}".encode())
    for file in sorted(file for package in _list_packages() for file in package.rglob("*.py")):
        digest.update(f"\0{file.relative_to(_ROOT)}\0".encode() + file.read_bytes())
    return digest.hexdigest()[:32]
