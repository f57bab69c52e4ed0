"""Inference backends for the stabilizer: numba where its outputs suffice, and torch otherwise."""

from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Protocol

import numpy as np

from vstab.config import SHIPPED_WEIGHTS, StabilizerConfig
from vstab.devices import CPU, resolve_torch_device
from vstab.geometry import Similarity
from vstab.motion.analysis import InitialFit
from vstab.motion.residual import ResidualFlow
from vstab.networks.architecture import run_coarse_unet, run_fine_unet, run_gated_stack
from vstab.networks.features import compute_coarse_features, compute_fine_features
from vstab.networks.numba_backend import NumbaLayers
from vstab.networks.weights import Arrays, read_stabilizer_arrays
from vstab.render.margin_features import PRIOR_LOGIT_CHANNEL, MarginFeatures


class InferenceBackend(Protocol):
    """Runs the three networks on a batch of frames, which must all be of one size."""

    def predict_coarse(self, fits: Sequence[InitialFit]) -> tuple[list[Similarity], list[np.ndarray]]:
        """Return each frame's directly regressed motion, and Coarse-Net's confidence in each cell."""

    def predict_fine(self, residuals: Sequence[ResidualFlow]) -> tuple[list[np.ndarray], list[np.ndarray]]:
        """Return each frame's directly regressed field, and Fine-Net's confidence in each cell."""

    def predict_margin(self, batch: Sequence[MarginFeatures]) -> list[np.ndarray]:
        """Return, for each frame, the blend weight of the earlier frames in each cell of its strips."""


class NumbaBackend:
    """An `InferenceBackend` that does not import torch. Its lists of direct outputs are empty."""

    def __init__(self, arrays: Arrays) -> None:
        self._coarse, self._fine = NumbaLayers(arrays, "coarse."), NumbaLayers(arrays, "fine.")
        self._margin = NumbaLayers(arrays, "margin.")

    def predict_coarse(self, fits: Sequence[InitialFit]) -> tuple[list[Similarity], list[np.ndarray]]:
        grids = (compute_coarse_features(fit).channels.transpose(1, 2, 0) for fit in fits)
        return [], [_compute_sigmoid(run_coarse_unet(self._coarse, grid)[0][..., 0]) for grid in grids]

    def predict_fine(self, residuals: Sequence[ResidualFlow]) -> tuple[list[np.ndarray], list[np.ndarray]]:
        grids = (compute_fine_features(residual).channels.transpose(1, 2, 0) for residual in residuals)
        return [], [_compute_sigmoid(run_fine_unet(self._fine, grid)[0][..., 0]) for grid in grids]

    def predict_margin(self, batch: Sequence[MarginFeatures]) -> list[np.ndarray]:
        grids = (features.channels for features in batch)
        logits = (run_gated_stack(self._margin, x)[..., 0] + x[..., PRIOR_LOGIT_CHANNEL] for x in grids)
        return list(map(_compute_sigmoid, logits))


def _compute_sigmoid(logits: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-np.maximum(logits, -50)))


def get_inference_backend(config: StabilizerConfig, device: str = CPU) -> InferenceBackend | None:
    """Return the backend for `config` on `device`, or None if `config.networks` is empty.

    A weights file is read once per process, unless its modification time changes.
    """
    if not config.networks:
        return None
    path = Path(config.weights or SHIPPED_WEIGHTS)
    is_torch_required = device != CPU or config.method == "paper"
    modified_ns = path.stat().st_mtime_ns if path.exists() else None
    return _load_backend(path, modified_ns, resolve_torch_device(device) if is_torch_required else None)


@lru_cache(maxsize=4)
def _load_backend(path: Path, _modified_ns: int | None, torch_device_name: str | None) -> InferenceBackend:
    if torch_device_name is None:
        return NumbaBackend(read_stabilizer_arrays(path))
    from vstab.networks.models import load_networks
    from vstab.networks.torch_backend import TorchBackend

    return TorchBackend(load_networks(path), torch_device_name)
