"""The resources that workers of several jobs use: the assigned GPU, network weights and checkpoints."""

import atexit
import functools
import hashlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from pyarrow.fs import FileType

from cluster.errors import GpuOutOfMemoryError, StartupError
from cluster.execution.executor import ASSIGNED_GPU
from cluster.faults.scratch import create_scratch_directory
from cluster.listing import list_file_sizes
from cluster.output.layout import CHECKPOINTS, OutputDirectory
from cluster.storage import Location, parse_location, translate_storage_errors
from vstab.config import SHIPPED_WEIGHTS
from vstab.devices import CPU, DeviceError, resolve_torch_device
from vstab.networks.weights import WeightsError, read_stabilizer_arrays

# torch.OutOfMemoryError comes only from torch's allocator. CUDA and its libraries raise other errors.
_OUT_OF_MEMORY_TEXTS = ("out of memory", "_ALLOC_FAILED")
_MAX_WEIGHTS_BYTES = 32 << 20
"""Far above the size of any weights file. It prevents reading a video, passed by mistake, into memory."""


@contextmanager
def use_assigned_device() -> Iterator[str]:
    """Yield the name of the task's device, and translate CUDA memory errors to `GpuOutOfMemoryError`."""
    # A task with no GPU fraction can still access the node's GPUs, so torch is not queried.
    if (gpu_index := ASSIGNED_GPU.get()) is None:
        yield CPU
        return
    import torch

    try:
        yield get_device_name(gpu_index)
    except RuntimeError as error:
        has_oom_text = any(text in str(error) for text in _OUT_OF_MEMORY_TEXTS)
        if has_oom_text or isinstance(error, torch.OutOfMemoryError):
            raise GpuOutOfMemoryError from None
        raise
    finally:
        torch.cuda.empty_cache()  # Otherwise an idle worker holds memory that others need.


def check_gpu() -> None:
    """Raise `StartupError` if torch cannot use the task's device."""
    try:
        with use_assigned_device() as device:
            resolve_torch_device(device)
    except DeviceError as error:
        raise StartupError(str(error)) from None


def get_device_name(gpu_index: int) -> str:
    return f"cuda:{gpu_index}"


@dataclass(frozen=True)
class Weights:
    """A weights file in memory, for workers that may lack the driver's disk or its installed package."""

    sha256: str
    content: bytes = field(repr=False, compare=False)

    def ensure_local_file(self) -> Path:
        """Return a local copy. Its path is constant within a process, so that it is loaded once."""
        return _write_local_file(self)


@functools.cache
def _write_local_file(weights: Weights) -> Path:
    exit_stack = ExitStack()
    atexit.register(exit_stack.close)
    file = exit_stack.enter_context(create_scratch_directory()) / "weights.safetensors"
    file.write_bytes(weights.content)
    return file


def read_weights(path_or_uri: str | None, networks: Sequence[str]) -> Weights | None:
    """Return the stabilizer weights at `path_or_uri` or the shipped ones; None if `networks` is empty."""
    if path_or_uri is None:
        return fetch_weights(parse_location(str(SHIPPED_WEIGHTS))) if networks else None
    weights = load_weights(parse_location(path_or_uri), read_stabilizer_arrays)
    return weights if networks else None


def load_weights(location: Location, validate_file: Callable[[Path], object]) -> Weights:
    """Return the weights at `location`. Raise `StartupError` if `validate_file` raises `WeightsError`."""
    weights = fetch_weights(location)
    try:
        validate_file(weights.ensure_local_file())
    except WeightsError as error:
        raise StartupError(str(error).replace(str(weights.ensure_local_file()), str(location))) from None
    return weights


def fetch_weights(location: Location) -> Weights:
    """Read `location` without parsing it. Raise `StartupError` if it is unreadable or too large."""
    with translate_storage_errors(f"read the weights {location}"):
        info = location.get_info()
        if info.type != FileType.File:
            raise OSError("it is a directory" if info.type == FileType.Directory else "no such file")
        if info.size > _MAX_WEIGHTS_BYTES:
            raise OSError(f"the file is {info.size} bytes; the limit is {_MAX_WEIGHTS_BYTES}")
        content = location.read_bytes()
    return Weights(hashlib.sha256(content).hexdigest(), content)


@dataclass(frozen=True)
class CheckpointStore:
    """A `vstab.training.checkpoints.Store` on the output's filesystem."""

    output: OutputDirectory

    def __str__(self) -> str:
        return str(self.output.root / CHECKPOINTS)

    def list_filenames(self) -> list[str]:
        return list(list_file_sizes(self.output.root / CHECKPOINTS))

    def read_file(self, name: str) -> bytes:
        return (self.output.root / CHECKPOINTS / name).read_bytes()

    def write_file(self, name: str, content: bytes) -> None:
        self.output.write_bytes(content, f"{CHECKPOINTS}/{name}")

    def delete_file(self, name: str) -> None:
        self.output.delete_file(f"{CHECKPOINTS}/{name}")
