"""Crop mode: a slowly varying zoom that keeps the source's edges outside the output."""

from collections import deque

import numpy as np

from vstab.geometry import Similarity, get_mesh_vertices, sample_field

EASE_FRAMES = 30
"""Duration of a zoom transition, which starts this many frames before the zoom is required."""
HOLD_FRAMES = 45
"""A zoom is held this long after it was last required, so that it does not oscillate."""
MIN_LOOKAHEAD_FRAMES = EASE_FRAMES // 3
_HEADROOM = 1.01
"""Extra zoom for the smooth flow, which has a shorter look-ahead than the rigid correction."""
_EASE_KERNEL = np.hanning(EASE_FRAMES + 2)[1:-1] / np.hanning(EASE_FRAMES + 2).sum()


class ZoomPlanner:
    """Plans the zoom of one shot. If the look-ahead is too short for a transition, it uses `max_zoom`."""

    def __init__(self, extent: complex, max_zoom: float) -> None:
        self._extent, self._max_zoom = extent, max_zoom
        self._vertices = get_mesh_vertices(extent)
        self._required: deque[float] = deque(maxlen=HOLD_FRAMES)
        self._targets: deque[float] = deque(maxlen=EASE_FRAMES)

    def zoom_meshes(
        self, meshes: list[np.ndarray], corrections: list[Similarity], stride: int, has_short_lookahead: bool
    ) -> list[np.ndarray]:
        """Return the first `stride` meshes, zoomed. Later `meshes`, then `corrections`, are look-ahead."""
        required = [self._compute_zoom(self._vertices + mesh) for mesh in meshes]
        corners = self._vertices[:: len(self._vertices) - 1, :: self._vertices.shape[1] - 1]
        for rigid in corrections[len(meshes) :]:
            zoom = self._compute_zoom(rigid.inverse(corners))
            required.append(zoom * min(zoom, _HEADROOM))  # A static frame needs no headroom.
        zoomed = []
        for index, mesh in enumerate(meshes[:stride]):
            self._required.append(required[index])
            target = min(max(*self._required, *required[index : index + EASE_FRAMES]), self._max_zoom)
            target = self._max_zoom if has_short_lookahead else target
            self._targets.extend([target] * (1 if self._targets else EASE_FRAMES))
            zoomed.append(self._zoom_mesh(mesh, float(_EASE_KERNEL @ self._targets)))
        return zoomed

    def _compute_zoom(self, points: np.ndarray) -> float:
        """Return the zoom that hides the source `points` that are outside the image."""
        radius = max(abs(points.real).max() / self._extent.real, abs(points.imag).max() / self._extent.imag)
        return 1 / max(2 - max(2 * radius, 1), 0.1)

    def _zoom_mesh(self, mesh: np.ndarray, zoom: float) -> np.ndarray:
        """Return `mesh` at `zoom`, with its correction scaled down if a source edge would be visible."""
        inner = self._vertices / zoom
        offsets = sample_field(mesh, inner, self._extent)
        fraction = 1.0
        for part, side in ((np.real, self._extent.real), (np.imag, self._extent.imag)):
            margin = side / 2 - part(inner) * np.sign(part(offsets))
            fraction = min(fraction, (margin / np.maximum(abs(part(offsets)), 1e-9)).min())
        return inner + fraction * offsets - self._vertices
