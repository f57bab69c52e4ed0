"""Checkpoints: one safetensors file each, with JSON in its header. Loading one executes no code."""

import hashlib
import json
import logging
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import Tensor

from vstab.atomic import write_atomically
from vstab.training.metrics import MetricRecord

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1
_HEADER_LENGTH_BYTES = 8
_FILENAME_PATTERN = re.compile(r"step-\d+\.safetensors")


class TrainingError(Exception):
    """Training failed deterministically: a restart would fail at the same step."""


class CheckpointError(TrainingError):
    """The checkpoints are damaged, or belong to another run."""


class Store(Protocol):
    """A flat set of files that every worker can read. `str(store)` is its location."""

    def list_filenames(self) -> Iterable[str]: ...

    def read_file(self, name: str) -> bytes: ...

    def write_file(self, name: str, content: bytes) -> None:
        """Write `content` to the file `name` atomically."""

    def delete_file(self, name: str) -> None: ...


@dataclass(frozen=True)
class DirectoryStore:
    """A `Store` in a local directory, which is created on the first write."""

    directory: Path

    def __str__(self) -> str:
        return str(self.directory)

    def list_filenames(self) -> list[str]:
        return [path.name for path in self.directory.glob("*")]

    def read_file(self, name: str) -> bytes:
        return (self.directory / name).read_bytes()

    def write_file(self, name: str, content: bytes) -> None:
        self.directory.mkdir(parents=True, exist_ok=True)
        with write_atomically(self.directory / name) as temporary_path, temporary_path.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())

    def delete_file(self, name: str) -> None:
        (self.directory / name).unlink(missing_ok=True)


@dataclass(frozen=True, kw_only=True)
class Checkpoint:
    """The state needed to resume a run."""

    step: int
    identity: dict[str, Any]
    """The `TrainingConfig.identity` of its run."""
    curves: list[MetricRecord]
    tensors: dict[str, Tensor]


def save_checkpoint(store: Store, checkpoint: Checkpoint) -> None:
    """Write `checkpoint` to `store`, and delete all earlier ones but the newest, which is the fallback."""
    # Cloned because safetensors rejects tensors that share memory, such as tied weights.
    tensors = {name: tensor.cpu().clone().contiguous() for name, tensor in checkpoint.tensors.items()}
    run = json.dumps({"step": checkpoint.step, "identity": checkpoint.identity, "curves": checkpoint.curves})
    header = {"format_version": str(FORMAT_VERSION), "run": run, "sha256": _compute_checksum(run, tensors)}
    name = f"step-{checkpoint.step:09d}.safetensors"
    store.write_file(name, safetensors.torch.save(tensors, header))
    for old_name in [other for other in _list_newest_first(store) if other < name][1:]:
        store.delete_file(old_name)


def load_latest_checkpoint(store: Store) -> Checkpoint | None:
    """Return the newest intact checkpoint in `store`, or None if there are no checkpoints.

    Raises `CheckpointError` if all are damaged.
    """
    names = _list_newest_first(store)
    for name in names:
        try:
            return _decode_checkpoint(store.read_file(name), f"{store}/{name}")
        except (SafetensorError, ValueError, KeyError):
            logger.warning("Skipping the damaged checkpoint %s/%s", store, name)
    if names:
        raise CheckpointError(f"every checkpoint in {store} is damaged; delete them to train from the start")
    return None


def _list_newest_first(store: Store) -> list[str]:
    return sorted(filter(_FILENAME_PATTERN.fullmatch, store.list_filenames()), reverse=True)


def _decode_checkpoint(content: bytes, source: str) -> Checkpoint:
    tensors = safetensors.torch.load(content)
    # safetensors gives the header of a file on disk only.
    header_bytes = int.from_bytes(content[:_HEADER_LENGTH_BYTES], "little")
    header = json.loads(content[_HEADER_LENGTH_BYTES : _HEADER_LENGTH_BYTES + header_bytes])["__metadata__"]
    if (version := header["format_version"]) != str(FORMAT_VERSION):
        raise CheckpointError(f"{source} has format version {version}; this release reads {FORMAT_VERSION}")
    if header["sha256"] != _compute_checksum(header["run"], tensors):
        raise ValueError(f"{source}: checksum mismatch")
    run = json.loads(header["run"])
    curves = [MetricRecord(*values) for values in run["curves"]]
    return Checkpoint(step=run["step"], identity=run["identity"], curves=curves, tensors=tensors)


def _compute_checksum(run: str, tensors: dict[str, Tensor]) -> str:
    checksum = hashlib.sha256(run.encode())
    for name in sorted(tensors):
        checksum.update(name.encode() + tensors[name].flatten().view(torch.uint8).numpy().tobytes())
    return checksum.hexdigest()
