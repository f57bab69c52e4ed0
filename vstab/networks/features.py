"""The per-cell input features of Coarse-Net and Fine-Net, for both training and inference."""

from typing import NamedTuple

import numpy as np

from vstab.motion.analysis import InitialFit
from vstab.motion.residual import ResidualFlow
from vstab.simd import inlined, kernel

COARSE_CHANNEL_COUNT, FINE_CHANNEL_COUNT = 14, 12


class CellFeatures(NamedTuple):
    channels: np.ndarray
    """(channels, rows, columns)."""
    unit_px: float
    """The first two channels are flow in this unit, and so is the network's direct output."""


def compute_coarse_features(fit: InitialFit) -> CellFeatures:
    flow = fit.flow
    unit_px = _compute_flow_scale_px(flow.offsets, fit.quality) + 0.05
    geometry = flow.points, 2 / abs(flow.extent)
    scalars = fit.quality, flow.correlation, fit.history, flow.contrast
    grid = _build_coarse_grid(flow.offsets, unit_px, fit.errors, *geometry, *scalars)
    return CellFeatures(grid.transpose(2, 0, 1), unit_px)


def compute_fine_features(residual: ResidualFlow) -> CellFeatures:
    unit_px = _compute_flow_scale_px(residual.offsets, residual.quality) + 0.02
    scalars = residual.quality, residual.initial_inlier_weights
    grid = _build_fine_grid(residual.offsets, unit_px, residual.initial_errors, *scalars)
    return CellFeatures(grid.transpose(2, 0, 1), unit_px)


@kernel
def _build_coarse_grid(
    offsets: np.ndarray,
    unit_px: float,
    errors: np.ndarray,
    points: np.ndarray,
    scale: float,
    quality: np.ndarray,
    correlation: np.ndarray,
    history: np.ndarray,
    contrast: np.ndarray,
) -> np.ndarray:
    grid = np.empty((*offsets.shape, COARSE_CHANNEL_COUNT), np.float32)
    for cell in np.ndindex(offsets.shape):
        is_matched = quality[cell] > 0
        offset, error = _normalize_offset(offsets[cell] * is_matched, unit_px), errors[cell] * is_matched
        point, texture = points[cell] * scale, np.log(np.float32(1 + contrast[cell])) / 4
        vectors = offset, point, _compress_offset(error, 0.3), _compress_offset(error, 3)
        rotation = (point.conjugate() * offset).imag
        measurements = quality[cell], correlation[cell], history[cell], texture
        _write_channels(grid[cell], vectors, (rotation, _compute_log_magnitude(error), *measurements))
    return grid


@kernel
def _build_fine_grid(
    offsets: np.ndarray, unit_px: float, errors: np.ndarray, quality: np.ndarray, inlier_weights: np.ndarray
) -> np.ndarray:
    grid = np.empty((*offsets.shape, FINE_CHANNEL_COUNT), np.float32)
    for cell in np.ndindex(offsets.shape):
        is_matched = quality[cell] > 0
        residual, error = offsets[cell] * is_matched, errors[cell] * is_matched
        error_vectors = _compress_offset(error, 0.15), _compress_offset(error, 1.5)
        vectors = _normalize_offset(residual, unit_px), _compress_offset(residual, 1), *error_vectors
        magnitudes = _compute_log_magnitude(residual), _compute_log_magnitude(error)
        _write_channels(grid[cell], vectors, (*magnitudes, quality[cell], inlier_weights[cell] * is_matched))
    return grid


@kernel
def _compute_flow_scale_px(offsets: np.ndarray, quality: np.ndarray) -> float:
    """Return the typical magnitude of `offsets`, which makes the features invariant to the motion's scale."""
    roots = quality * np.sqrt(np.sqrt(offsets.real**2 + offsets.imag**2))
    return (roots.sum() / (quality.sum() + 1e-6)) ** 2


@inlined
def _compute_magnitude(offset: complex) -> float:
    return np.sqrt(offset.real**2 + offset.imag**2)


@inlined
def _normalize_offset(offset: complex, unit_px: float) -> complex:
    return offset * (1 / max(unit_px, _compute_magnitude(offset) / 5))


@inlined
def _compress_offset(offset: complex, half_px: float) -> complex:
    return offset * (2 / (_compute_magnitude(offset) + half_px))


@inlined
def _compute_log_magnitude(offset: complex) -> float:
    return np.log(np.float32(1 + _compute_magnitude(offset) / 0.05)) / 3


@inlined
def _write_channels(channels: np.ndarray, vectors: tuple, scalars: tuple) -> None:
    for index, vector in enumerate(vectors):
        channels[2 * index], channels[2 * index + 1] = vector.real, vector.imag
    for index, value in enumerate(scalars):
        channels[2 * len(vectors) + index] = value
