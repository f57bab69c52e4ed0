"""The torch inference backend. It takes and returns NumPy arrays on any device."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor

from vstab.geometry import Similarity, get_mesh_vertices
from vstab.motion.analysis import InitialFit
from vstab.motion.residual import ResidualFlow
from vstab.networks.features import CellFeatures, compute_coarse_features, compute_fine_features
from vstab.networks.models import Networks, resample_field
from vstab.render.margin_features import MARGIN_CHANNEL_COUNT, MarginFeatures


@contextmanager
def _enter_inference_mode() -> Iterator[None]:
    """Disable autograd and use 1 thread. More only busy-wait on networks this small, and change rounding."""
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with torch.inference_mode():
            yield
    finally:
        torch.set_num_threads(thread_count)


class TorchBackend:
    """An `InferenceBackend` that also returns the direct outputs."""

    def __init__(self, networks: Networks, device: str = "cpu") -> None:
        self._networks, self._device = networks.to(device).eval(), device

    @_enter_inference_mode()
    def predict_coarse(self, fits: Sequence[InitialFit]) -> tuple[list[Similarity], list[np.ndarray]]:
        features = self._stack_features([compute_coarse_features(fit) for fit in fits])
        poses, logits = self._networks.coarse(*features, fits[0].flow.extent)
        return [Similarity.from_pose(*pose) for pose in poses.tolist()], list(
            logits.sigmoid().numpy(force=True)
        )

    @_enter_inference_mode()
    def predict_fine(self, residuals: Sequence[ResidualFlow]) -> tuple[list[np.ndarray], list[np.ndarray]]:
        features = self._stack_features([compute_fine_features(residual) for residual in residuals])
        fields, logits = self._networks.fine(*features)
        fields = resample_field(fields, get_mesh_vertices(residuals[0].extent).shape)
        return list(fields.numpy(force=True)), list(logits.sigmoid().numpy(force=True))

    @_enter_inference_mode()
    def predict_margin(self, batch: Sequence[MarginFeatures]) -> list[np.ndarray]:
        shapes = [features.cells.shape for features in batch]
        padded = np.zeros((len(shapes), *np.max([*shapes, (1, 1)], axis=0), MARGIN_CHANNEL_COUNT), np.float32)
        for padded_item, features, (depth, length) in zip(padded, batch, shapes, strict=True):
            padded_item[:depth, :length] = features.channels
        weights = self._networks.margin(self._upload_array(padded).permute(0, 3, 1, 2)).numpy(force=True)
        return [weight[:depth, :length] for weight, (depth, length) in zip(weights, shapes, strict=True)]

    def _stack_features(self, features: list[CellFeatures]) -> list[Tensor]:
        return [self._upload_array(np.array(part, np.float32)) for part in zip(*features, strict=True)]

    def _upload_array(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self._device)
