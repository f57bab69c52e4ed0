"""The SiamFC tracker: a multi-scale search for the peak of a trained network's response."""

from functools import cache
from pathlib import Path

import cv2
import numpy as np
import torch

from trackclean.boxes import build_boxes, get_centres
from trackclean.frames import DecodedFrame
from trackclean.pyramid import ImagePyramid
from trackclean.siamfc.dataset import compute_context_side_px, crop_square
from trackclean.siamfc.network import correlate_features, load_network

SCALES = 1.0375 ** np.array([-1.0, 0.0, 1.0])
_PENALTIES = np.where(SCALES == 1, 1, 0.9745)
_WINDOW_WEIGHT = 0.176
_SCALE_RATE = 0.59
_SCALE_LIMITS = (0.2, 5.0)
_UPSAMPLING = 15
"""Odd, so that a response's centre stays on a pixel."""


def find_peak(responses: np.ndarray) -> tuple[float, np.ndarray]:
    """Return the best of `SCALES` and the peak's (x, y) offset in response cells, penalizing any change."""
    # Subtract the minimum, because a multiplicative penalty would increase a negative peak.
    responses = responses - responses.min()
    if not responses.any():
        return 1.0, np.zeros(2)
    scale_index = int((responses.max((1, 2)) * _PENALTIES).argmax())
    response = responses[scale_index]
    response = cv2.resize(response, None, fx=_UPSAMPLING, fy=_UPSAMPLING, interpolation=cv2.INTER_CUBIC)
    response -= response.min()
    window = _build_hann_window(len(response))
    blended = (1 - _WINDOW_WEIGHT) * response + _WINDOW_WEIGHT * response.sum() * window
    row, column = divmod(int(blended.argmax()), len(response))
    return float(SCALES[scale_index]), (np.array([column, row]) - (len(response) - 1) / 2) / _UPSAMPLING


@cache
def _build_hann_window(side: int) -> np.ndarray:
    window = np.outer(np.hanning(side), np.hanning(side))
    return (window / window.sum()).astype(np.float32)


class SiamFC:
    """Tracks one target in RGB uint8 images, with the network in the file `weights` on the torch `device`.

    The exemplar is never updated after the first frame, and the box keeps its aspect ratio.
    """

    def __init__(self, weights: Path, device: str = "cpu") -> None:
        self._network, self._device = load_network(weights).to(device), device

    def init(self, image: np.ndarray, box: np.ndarray) -> None:
        box, side_px = np.asarray(box, float), self._network.architecture.exemplar_px
        self._centre, self._first_size_px, self._scale = get_centres(box), box[2:].copy(), 1.0
        self._first_step_px = compute_context_side_px(box[2:]) / side_px
        exemplar = self._embed_target(image, np.array([self._first_step_px]), side_px)
        self._exemplars = exemplar.repeat(len(SCALES), 1, 1, 1)

    def update(self, image: np.ndarray) -> np.ndarray:
        architecture, step_px = self._network.architecture, self._first_step_px * self._scale
        searches = self._embed_target(image, step_px * SCALES, architecture.search_px)
        scale, offset = find_peak(correlate_features(self._exemplars, searches).cpu().numpy())
        centre = self._centre + offset * architecture.stride_px * step_px * scale
        self._centre = np.clip(centre, 0, _get_size_px(image))
        self._scale = float(np.clip(self._scale * (1 + _SCALE_RATE * (scale - 1)), *_SCALE_LIMITS))
        return build_boxes(self._centre, self._first_size_px * self._scale)

    @torch.no_grad()
    def _embed_target(self, image: np.ndarray, steps_px: np.ndarray, side_px: int) -> torch.Tensor:
        pyramid = ImagePyramid(DecodedFrame(image, _get_size_px(image), 1))
        crops = np.stack([crop_square(pyramid, self._centre, step_px, side_px) for step_px in steps_px])
        return self._network.embed_crops(torch.from_numpy(crops).to(self._device))


def _get_size_px(image: np.ndarray) -> tuple[int, int]:
    return image.shape[1], image.shape[0]
