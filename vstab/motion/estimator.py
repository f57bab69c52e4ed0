"""The coarse and fine stages: a shot's motion from its flow, in batches for network inference."""

from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np

from vstab.config import StabilizerConfig
from vstab.devices import limit_blas_threads
from vstab.geometry import Similarity, get_extent, get_mesh_vertices
from vstab.motion.analysis import AnalysisFrame, FlowResult, InitialFit, InterframeMotion, MotionFrame
from vstab.motion.fit import fit_similarity
from vstab.motion.flow import Pyramid, build_pyramid, measure_flow
from vstab.motion.residual import ResidualFlow
from vstab.motion.robust import compute_background_weights, compute_cell_quality, fit_robust_similarity
from vstab.networks.inference import InferenceBackend

_STATIC_PX = 0.04
_BASE_CONFIDENCE = 0.1
_INITIAL_FIT_WEIGHT = 0.05
"""Constrains the field where Fine-Net's confidence is zero."""
_MIN_KEYFRAME_SUPPORT = 0.25
"""Fraction of the keyframe's texture that must still match; below it, the current frame replaces it."""
_MAX_DRIFT_PX = 1.5
_DRIFT_GAIN = 0.2
"""Fraction of the drift removed in each frame. At 1, the noisier keyframe match would cause jitter."""

type Fields = tuple[np.ndarray, np.ndarray]
"""The `residual` and `content_residual` fields of an `InterframeMotion`."""


class KeyframeAligner:
    """Measures motion against a keyframe, so that errors do not accumulate into drift in tripod mode."""

    def __init__(self) -> None:
        self._keyframe: Pyramid = []
        self._keyframe_quality = 0.0
        self._from_keyframe = Similarity()

    def correct_drift(self, luma: np.ndarray, motion: InterframeMotion) -> Similarity:
        """Return `motion.rigid` corrected for drift, given the frame's `luma`."""
        predicted = motion.rigid.compose_after(self._from_keyframe)
        drift = self._measure_drift(luma, predicted, motion.extent) if motion.is_known else None
        if drift is None:
            self._keyframe, self._from_keyframe = build_pyramid(luma), Similarity()
            self._keyframe_quality = compute_cell_quality(measure_flow(self._keyframe, self._keyframe)).sum()
            return motion.rigid
        damped_drift = Similarity(drift.factor**_DRIFT_GAIN, _DRIFT_GAIN * drift.shift)
        previous, self._from_keyframe = self._from_keyframe, predicted.compose_after(damped_drift)
        return self._from_keyframe.compose_after(previous.inverse)

    def _measure_drift(self, luma: np.ndarray, predicted: Similarity, extent: complex) -> Similarity | None:
        matrix, flags = predicted.build_pixel_matrix(extent), cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        aligned = cv2.warpAffine(luma, matrix, luma.shape[::-1], flags=flags, borderMode=cv2.BORDER_REPLICATE)
        flow = measure_flow(self._keyframe, build_pyramid(aligned))
        # Cells far from the prediction show object motion, not drift.
        quality = compute_cell_quality(flow) * (abs(flow.offsets) < _MAX_DRIFT_PX)
        if quality.sum() <= _MIN_KEYFRAME_SUPPORT * self._keyframe_quality:
            return None
        return fit_robust_similarity(flow, compute_background_weights(flow, quality))


class MotionEstimator:
    """Estimates one shot's motion, with the networks of `config` on `backend`, or by least squares."""

    def __init__(self, config: StabilizerConfig, backend: InferenceBackend | None) -> None:
        self._is_direct = config.method == "paper"
        self._coarse_backend = backend if "coarse" in config.networks else None
        self._fine_backend = backend if "fine" in config.networks else None
        self._aligner = KeyframeAligner() if config.tripod else None
        self._mean_confidence: np.ndarray | None = None
        """Moving average of each cell's confidence, so that one ambiguous frame does not track a subject."""

    @limit_blas_threads()
    def estimate_motion(self, batch: Sequence[tuple[AnalysisFrame, FlowResult]]) -> list[MotionFrame]:
        """Return each frame of `batch` with its motion. Pass the shot's frames in order, each once."""
        fits = {index: result.initial_fit for index, (_, result) in enumerate(batch) if result.initial_fit}
        coarse = dict(zip(fits, self._run_coarse_stage([*fits.values()]), strict=True))
        smooth_indices = [index for index in fits if batch[index][1].model == "smooth_flow"]
        residuals = [ResidualFlow(fits[index], *coarse[index]) for index in smooth_indices]
        fields = dict(zip(smooth_indices, self._run_fine_stage(residuals), strict=True))
        frames = []
        for index, (source, result) in enumerate(batch):
            motion = InterframeMotion.from_identity(result.model, get_extent(source.luma))
            if index in coarse:
                motion = _compose_motion(motion, result.gain, coarse[index][0], fields.get(index))
            if self._aligner:
                motion = replace(motion, keyframe_rigid=self._aligner.correct_drift(source.luma, motion))
            frames.append(
                MotionFrame(source.frame, source.letterbox, source.active_area, source.luma, motion)
            )
        return frames

    def _run_coarse_stage(self, fits: list[InitialFit]) -> list[tuple[Similarity, np.ndarray]]:
        """Return each frame's similarity, and the confidence that each of its cells is background."""
        if not self._coarse_backend or not fits:
            return [(fit.similarity, fit.history) for fit in fits]
        motions, confidences = self._coarse_backend.predict_coarse(fits)
        if self._is_direct:
            return list(zip(motions, confidences, strict=True))
        results = []
        for fit, confidence in zip(fits, confidences, strict=True):
            mean = confidence if self._mean_confidence is None else self._mean_confidence
            self._mean_confidence = fit.update_average(mean, confidence)
            weights = fit.quality * confidence * (_BASE_CONFIDENCE + mean)
            results.append((fit_robust_similarity(fit.flow, weights), confidence))
        return results

    def _run_fine_stage(self, residuals: list[ResidualFlow]) -> list[Fields]:
        if not self._fine_backend or not residuals:
            return [residual.fit_fields(residual.initial_inlier_weights) for residual in residuals]
        fields, confidences = self._fine_backend.predict_fine(residuals)
        if self._is_direct:
            return list(zip(fields, fields, strict=True))
        # The network selects the scene layer, and one least-squares iteration adds precision.
        return [
            item.fit_fields(
                item.refit_inliers(confidence + _INITIAL_FIT_WEIGHT * item.initial_inlier_weights)[1]
            )
            for item, confidence in zip(residuals, confidences, strict=True)
        ]


def _compose_motion(
    motion: InterframeMotion, gain: float, coarse: Similarity, fields: Fields | None
) -> InterframeMotion:
    vertices = get_mesh_vertices(motion.extent)
    moved, content = (
        coarse(vertices) + field for field in fields or (motion.residual, motion.content_residual)
    )
    # The coarse stage can alternate between depth layers. A fit to the whole field does not.
    rigid = Similarity(*map(complex, fit_similarity(vertices, moved - vertices, np.ones(moved.shape))))
    return replace(
        motion,
        model="still" if abs(moved - vertices).mean() < _STATIC_PX else motion.model,
        rigid=rigid,
        residual=moved - rigid(vertices),
        content_residual=content - rigid(vertices),
        gain=gain,
    )
