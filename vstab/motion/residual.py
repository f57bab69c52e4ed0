"""The residual flow after the coarse stage, and smooth fields fitted to it."""

import cv2
import numpy as np

from vstab.geometry import Similarity
from vstab.motion.analysis import InitialFit
from vstab.motion.fit import get_smooth_flow_model
from vstab.motion.robust import BASE_WEIGHT, FINE_TOLERANCE, compute_inlier_weights

_CONTENT_TOLERANCE_PX, _CONTENT_BLUR_CELLS = 3.0, 0.7
_CONTENT_PRIOR_WEIGHT = 0.012
"""Where the cell weights are below this, the content field tends to the background field."""


class ResidualFlow:
    """Residual flow, with an initial smooth field fitted to the inliers of the coarse stage.

    Each refit to the current inliers extends the inlier region. The field therefore models parallax and
    rolling shutter, which vary gradually across the image, and excludes a moving subject.
    """

    def __init__(self, fit: InitialFit, coarse: Similarity, confidence: np.ndarray) -> None:
        """Subtract `coarse` from the flow. Tolerances scale with the errors of high-`confidence` cells."""
        self.quality = fit.quality
        self._weights = fit.quality * (BASE_WEIGHT + confidence)
        self.extent, self._model = fit.flow.extent, get_smooth_flow_model(fit.flow.extent)
        self.offsets = fit.flow.compute_errors(coarse)
        inlier_weights = compute_inlier_weights(self.offsets, self._weights, FINE_TOLERANCE)
        self.initial_errors, self.initial_inlier_weights = self.refit_inliers(inlier_weights)

    def refit_inliers(self, confidence: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Fit a field with the cell `confidence`. Return each cell's error from it and its inlier weight."""
        errors = self._compute_errors(self._fit_spline(confidence))
        return errors, compute_inlier_weights(errors, self._weights, FINE_TOLERANCE)

    def fit_fields(self, confidence: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the background field for the cell `confidence`, and one that includes foreground motion."""
        coefficients = self._fit_spline(confidence)
        background, errors = (
            self._model.evaluate_at_vertices(coefficients),
            self._compute_errors(coefficients),
        )
        weights = self.quality**2 / (1 + abs(errors / _CONTENT_TOLERANCE_PX) ** 2)
        sums = np.dstack([weights * errors.real, weights * errors.imag, weights])
        sums = cv2.GaussianBlur(sums, (0, 0), _CONTENT_BLUR_CELLS, borderType=cv2.BORDER_REFLECT)
        detail = cv2.resize(sums[..., :2] / (sums[..., 2:] + _CONTENT_PRIOR_WEIGHT), background.shape[::-1])
        return background, background + detail @ (1, 1j)

    def _fit_spline(self, confidence: np.ndarray) -> np.ndarray:
        return self._model.fit_coefficients(self.offsets, self.quality * confidence)

    def _compute_errors(self, coefficients: np.ndarray) -> np.ndarray:
        return self.offsets - self._model.evaluate_at_cells(coefficients)
