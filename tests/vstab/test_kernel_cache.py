"""Kernels return correct results in every state of their disk cache."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import vstab

KERNELS = """
from toy.inner import get_amount
from vstab.simd import kernel

@kernel
def add_lazily(value):
    return value + get_amount()

@kernel(["int64(int64)"])
def add_eagerly(value):
    return value + get_amount()
"""
INNER = """
from vstab.simd import inlined

@inlined
def get_amount():
    return {amount}
"""
SCRIPT = """
{setup}
from toy.kernels import add_eagerly, add_lazily

results = add_lazily(10), add_lazily(0.5), add_eagerly(20)
print(*results, sum(len(each.stats.cache_hits) for each in (add_lazily, add_eagerly)))
"""
COMPILED, REUSED = "11 1.5 21 0", "11 1.5 21 3"
CORRUPTIONS = {
    "empty": lambda content: b"",
    "truncated": lambda content: content[: len(content) // 2],
    "zeroed machine code": lambda content: content[:200] + bytes(400) + content[600:],
}


@pytest.fixture
def package(tmp_path):
    directory = tmp_path / "toy"
    directory.mkdir()
    for name, text in {"__init__": "", "kernels": KERNELS, "inner": INNER.format(amount=1)}.items():
        (directory / f"{name}.py").write_text(text)
    return directory


def run_kernels(package, setup=""):
    """Return the kernels' three results and the number of cache hits, from a new process."""
    home = package.parent / "home"
    environment = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA_")}
    environment |= {"HOME": str(home), "XDG_CACHE_HOME": str(home / "cache")}
    environment |= {"PYTHONPATH": str(Path(vstab.__file__).parents[1])}
    command = [sys.executable, "-B", "-c", SCRIPT.format(setup=setup)]
    return subprocess.check_output(command, cwd=package.parent, env=environment, text=True).strip()


def test_corrupt_entries_are_rebuilt(package):
    assert run_kernels(package) == COMPILED
    entry_paths = sorted((package / "__pycache__").iterdir())
    for path, corrupt in zip(entry_paths, CORRUPTIONS.values(), strict=True):
        path.write_bytes(corrupt(path.read_bytes()))
    assert run_kernels(package) == COMPILED
    assert run_kernels(package) == REUSED


def test_inlined_function_edit_invalidates_callers(package):
    assert run_kernels(package) == COMPILED
    (package / "inner.py").write_text(INNER.format(amount=2))
    assert run_kernels(package) == "12 2.5 22 0"


def test_kernels_run_without_writable_directory(package):
    # Files block both directories, because permission bits would not stop root.
    (package / "__pycache__").touch()
    (package.parent / "home").touch()
    assert run_kernels(package) == COMPILED


def test_kernels_run_after_write_failure(package):
    limit_file_size = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))"
    assert run_kernels(package, limit_file_size) == COMPILED
    assert list((package / "__pycache__").iterdir()) == []
