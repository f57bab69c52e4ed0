"""Compute devices for the networks and the renderer. Imports torch only for a device that needs it."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

CPU = "cpu"
TORCH_CPU = "torch-cpu"
"""Runs the GPU code path on the CPU. It is slow, and exists to test that path without a GPU."""


class DeviceError(ValueError):
    """A device, or a codec on it, is unavailable. The input clip is not the cause."""


def resolve_torch_device(device: str) -> str:
    """Return torch's name for `device`. Raise `DeviceError` if it is invalid or unavailable."""
    if device in (CPU, TORCH_CPU):
        return "cpu"
    index = parse_gpu_index(device)
    if index is None:
        raise DeviceError(f"device must be '{CPU}', 'cuda', 'cuda:N' or '{TORCH_CPU}', not {device!r}")
    import torch

    if not torch.backends.cuda.is_built():
        raise DeviceError(f"there is no device {device}: torch {torch.__version__} was built without CUDA")
    if index >= (count := torch.cuda.device_count()):
        raise DeviceError(f"there is no device {device}: the index must be below torch's GPU count, {count}")
    return f"cuda:{index}"


def parse_gpu_index(device: str) -> int | None:
    """Return N for "cuda:N", 0 for "cuda", and None for any other `device`."""
    match = re.fullmatch(r"cuda(?::([0-9]+))?", device)
    return int(match[1] or 0) if match else None


# The BLAS thread limit. The matrices here are so small that additional threads only busy-wait.


@cache
def _find_blas_libraries() -> Any:
    from threadpoolctl import ThreadpoolController  # Deferred, because `--help` imports this module.

    # The search takes milliseconds. NumPy's and SciPy's libraries are both loaded before the first call.
    return ThreadpoolController().select(user_api="blas")


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Limit BLAS to 1 thread, in a `with` or as a decorator. It is process-wide: never `yield` inside it."""
    with _find_blas_libraries().limit(limits=1):
        yield
