"""Shot boundary detection: classifies flow as continuous motion, a cut, or untrackable."""

from typing import Literal

import cv2
import numpy as np

from vstab.motion.flow import Flow, Pyramid

_MIN_CONTRAST = 4.0
"""Variance of grey levels below which a cell is textureless."""
_MIN_CELL_COUNT = 5
_MIN_TRACKED_FRACTION = 0.04
"""Of the textured cells. Unrelated images stay below 0.01; blurred fast pans stay above 0.1."""
_MAX_ERROR_PX = 3.0
_MAX_CUT_SIMILARITY = 0.8
"""Untrackable images with at least this `Flow.similarity` are one blurred scene, not a cut."""
_MIN_SCENE_STD = 4.0
"""Standard deviation of the smallest pyramid level below which an image is blank or noise."""


def find_tracked_cells(flow: Flow, errors: np.ndarray) -> np.ndarray:
    """Return a mask of the textured cells that matched, with small `errors` from the global motion."""
    return (flow.contrast > _MIN_CONTRAST) & (flow.correlation > 0.7) & (abs(errors) < _MAX_ERROR_PX)


class CutDetector:
    def __init__(self) -> None:
        self._mean_stats: np.ndarray | None = None

    def classify_flow(
        self, flow: Flow, tracked_count: int, first: Pyramid, second: Pyramid
    ) -> Literal["cut", "none"] | None:
        """Return None if `flow` is usable. `tracked_count` counts the cells from `find_tracked_cells`."""
        textured = flow.contrast > _MIN_CONTRAST
        mean, self._mean_stats = self._mean_stats, None
        if tracked_count < max(_MIN_CELL_COUNT, _MIN_TRACKED_FRACTION * textured.sum()):
            has_content = min(first[-1].std(), second[-1].std()) > _MIN_SCENE_STD
            is_cut = has_content and textured.mean() > 0.1 and flow.similarity < _MAX_CUT_SIMILARITY
            return "cut" if is_cut else "none"
        costs = (flow.residual_variance / (flow.contrast + 1e-6))[textured]
        fraction, cost = tracked_count / costs.size, np.sort(costs)[costs.size // 2]
        # A jump cut within one scene still matches locally. So does camera shock, but that adds blur.
        is_sudden = mean is not None and fraction < 0.5 * mean[0] and cost > max(0.08, 8 * mean[1])
        if is_sudden and 0.75 < _measure_sharpness(second) / _measure_sharpness(first) < 1.33:
            return "cut"
        current = np.array([fraction, cost])
        self._mean_stats = current if mean is None else (mean + current) / 2
        return None


def _measure_sharpness(pyramid: Pyramid) -> float:
    return float(abs(cv2.Laplacian(pyramid[0], cv2.CV_32F)).mean()) + 1e-6
