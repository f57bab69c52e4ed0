"""Weighted least-squares fits of the two motion models to flow.

The weights come from `vstab.motion.robust` or the networks. Every function accepts leading batch axes, and
NumPy arrays or torch tensors, so that training differentiates the same fits.
"""

from functools import lru_cache, partial
from types import ModuleType
from typing import Any

import numpy as np
from scipy.linalg.lapack import dposv

from vstab.geometry import get_mesh_vertices
from vstab.motion.flow import get_cell_centres

type Array = Any
"""A NumPy array or a torch tensor."""

KNOT_SPACING_PX = 75
STIFFNESS = 0.012
"""Weight of the spline's bending penalty, relative to cell weights of at most 1."""
_MIN_RADIUS_PX = 2.0
"""Regularizes rotation and scale: cells within about this radius determine only a translation."""
_RIDGE = 1e-3
"""Ridge penalty that keeps the spline fit defined however few cells have weight."""


def fit_similarity(points: Array, offsets: Array, weights: Array) -> tuple[Array, Array]:
    """Return (factor, shift) of the similarity fitted to `offsets` at (..., rows, columns) `points`."""
    axes = (-2, -1)
    weight_sum = weights.sum(axes) + 1e-12
    centre, mean_offset = ((weights * values).sum(axes) / weight_sum for values in (points, offsets))
    centred = points - centre[..., None, None]
    weighted = weights * centred.conj()
    denominator = (weighted * centred).real.sum(axes) + weight_sum * _MIN_RADIUS_PX**2
    slope = (weighted * offsets).sum(axes) / denominator
    return 1 + slope, mean_offset - slope * centre


class SmoothFlowModel:
    """Flow as a bicubic spline with a bending penalty, which is zero for any affine motion."""

    def __init__(self, extent: complex, library: ModuleType, device: Any) -> None:
        self._library, convert = library, partial(library.asarray, device=device)
        (cell_y, cell_x), vertex_bases = (
            [_build_basis(points[:, 0].imag, extent.imag), _build_basis(points[0].real, extent.real)]
            for points in (get_cell_centres(extent), get_mesh_vertices(extent))
        )
        self._cell_y, self._cell_x = convert(cell_y), convert(cell_x)
        self._vertex_y, self._vertex_x = map(convert, vertex_bases)
        self._pairs_y, self._pairs_x = (
            convert(np.einsum("ci,cj->cij", basis, basis).reshape(len(basis), -1))
            for basis in (cell_y, cell_x)
        )
        self._shape = cell_y.shape[1], cell_x.shape[1]
        knots = np.eye(self._shape[0] * self._shape[1]).reshape(-1, *self._shape)
        mixed = 2**0.5 * np.diff(np.diff(knots, 1, 1), 1, 2)
        differences = np.diff(knots, 2, 1), np.diff(knots, 2, 2), mixed
        bending = np.hstack([part.reshape(len(knots), -1) for part in differences])
        self._penalty = convert(STIFFNESS * bending @ bending.T + _RIDGE * np.eye(len(knots)))

    def fit_coefficients(self, offsets: Array, weights: Array) -> Array:
        """Return the spline coefficients, x and y on the first axis, for (..., rows, columns) `offsets`."""
        (height, width), knot_count = self._shape, len(self._penalty)
        batch, stack = weights.shape[:-2], self._library.stack
        # The basis is separable, so the normal equations take two small matrix products.
        normal = (self._pairs_y.T @ weights @ self._pairs_x).reshape(*batch, height, height, width, width)
        normal = normal.swapaxes(-3, -2).reshape(*batch, knot_count, knot_count) + self._penalty
        rhs = self._cell_y.T @ (weights * stack([offsets.real, offsets.imag])) @ self._cell_x
        return self._solve_system(normal, rhs.reshape(2, *batch, knot_count)).reshape(rhs.shape)

    def _solve_system(self, normal: Array, rhs: Array) -> Array:
        if self._library is np and normal.ndim == 2:  # Cholesky takes under half the time.
            return dposv(normal.T, rhs.T, lower=True, overwrite_a=True)[1].T
        moveaxis = self._library.moveaxis
        return moveaxis(self._library.linalg.solve(normal, moveaxis(rhs, 0, -1)), -1, 0)

    def evaluate_at_cells(self, coefficients: Array) -> Array:
        x, y = self._cell_y @ coefficients @ self._cell_x.T
        return x + 1j * y

    def evaluate_at_vertices(self, coefficients: Array) -> Array:
        x, y = self._vertex_y @ coefficients @ self._vertex_x.T
        return x + 1j * y


@lru_cache(maxsize=16)
def get_smooth_flow_model(extent: complex, library: ModuleType = np, device: Any = None) -> SmoothFlowModel:
    """Return the cached model for an image of size `extent`. `library` is numpy or torch."""
    return SmoothFlowModel(extent, library, device)


def _build_basis(positions: np.ndarray, side_px: float) -> np.ndarray:
    """Evaluate uniform cubic B-splines. Importing SciPy's would add a sixth to the startup time."""
    span_count = max(1, round(side_px / KNOT_SPACING_PX))
    distances = abs((positions[:, None] / side_px + 0.5) * span_count - np.arange(-1, span_count + 2))
    return (np.maximum(2 - distances, 0) ** 3 - 4 * np.maximum(1 - distances, 0) ** 3) / 6
