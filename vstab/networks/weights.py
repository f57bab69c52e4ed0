"""Weights files: safetensors, with a kind, a format version and a checksum."""

import hashlib
from collections.abc import Mapping
from functools import cache
from os import PathLike
from pathlib import Path

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import load_file, save_file

from vstab.config import SHIPPED_WEIGHTS

STABILIZER_KIND = "steadytrack stabilizer 1"
"""Increment the number when the networks or their input features change."""

type Arrays = dict[str, np.ndarray]


class WeightsError(ValueError):
    """A weights file is unusable. The message names the file and the cause."""


def write_arrays(arrays: Arrays, path: Path, kind: str) -> None:
    # One entry, because safetensors writes several in arbitrary order, and equal weights must hash equally.
    save_file(arrays, path, {"steadytrack": f"{kind}, sha256 {_compute_checksum(arrays)}"})


def read_arrays(path: str | PathLike[str], kind: str, shapes: Mapping[str, tuple[int, ...]]) -> Arrays:
    """Return the arrays at `path`. Raise `WeightsError` unless it is intact, of `kind`, and has `shapes`."""
    try:
        with safe_open(path, "numpy") as file:
            actual_kind, _, checksum = (file.metadata() or {}).get("steadytrack", "").partition(", sha256 ")
            if actual_kind != kind:
                raise WeightsError(f"{path} holds weights for {actual_kind or 'another program'}, not {kind}")
            arrays = {name: file.get_tensor(name) for name in file.offset_keys()}
    except (OSError, SafetensorError, TypeError) as error:
        raise WeightsError(f"{path} cannot be read as a safetensors file: {error}") from None
    is_finite = all(np.isfinite(array).all() for array in arrays.values())
    if checksum != _compute_checksum(arrays) or not is_finite:
        raise WeightsError(f"{path} is damaged: its values do not match its checksum, or are not finite")
    if mismatches := {(name, array.shape) for name, array in arrays.items()} ^ set(shapes.items()):
        name = min(mismatches)[0]
        raise WeightsError(f"{path} does not fit the network: {name} is missing, extra or of another shape")
    return arrays


def read_stabilizer_arrays(path: str | PathLike[str]) -> Arrays:
    """Return the three networks' weights from `path`. Raise `WeightsError` if the file is unusable."""
    return read_arrays(path, STABILIZER_KIND, _read_stabilizer_shapes())


@cache
def _read_stabilizer_shapes() -> dict[str, tuple[int, ...]]:
    return {name: array.shape for name, array in load_file(SHIPPED_WEIGHTS).items()}


def _compute_checksum(arrays: Arrays) -> str:
    parts = (name.encode() + arrays[name].astype(np.float64).tobytes() for name in sorted(arrays))
    return hashlib.sha256(b"".join(parts)).hexdigest()
