"""The warp of one frame, for mapping labels and predictions between source and stabilized frames."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from vstab.devices import limit_blas_threads
from vstab.geometry import get_extent, sample_field, scale_to_plane
from vstab.motion.analysis import AnalysisFrame
from vstab.video.side_data import IDENTITY_ORIENTATION, Orientation, apply_orientation, parse_orientation

_TOLERANCE_PX, _MAX_ITERATIONS = 1e-6, 100
_CIRCLE = np.stack([wave(np.arange(64) * (np.pi / 32)) for wave in (np.cos, np.sin)], axis=-1)


@dataclass(frozen=True, kw_only=True, eq=False)
class Warp:
    """One frame's warp.

    Methods use the frame's display orientation, in pixels that are not rescaled to be square. The top left
    corner is (0, 0), so the first pixel's centre is (0.5, 0.5). NaN maps to NaN. Outside the active area,
    including in a letterbox, the warp is extrapolated smoothly. The fields describe the frame as stored.
    """

    stored_size_px: tuple[int, int]
    stored_picture_px: tuple[int, int, int, int]
    """Left, top, width and height of the active area, which excludes the letterbox."""
    mesh_px: np.ndarray
    """The mesh over the active area, as defined in `vstab.geometry`, but in stored pixels."""
    orientation: Orientation = IDENTITY_ORIENTATION

    @classmethod
    def from_mesh(cls, source: AnalysisFrame, mesh: np.ndarray) -> Self:
        area = source.active_area
        return cls(
            stored_size_px=(source.frame.width_px, source.frame.height_px),
            stored_picture_px=(source.letterbox.left, source.letterbox.top, area.width_px, area.height_px),
            mesh_px=scale_to_plane(mesh, get_extent(source.luma), area.planes[0]),
        )

    def apply_display_matrix(self, matrix: tuple[int, ...] | None) -> Self:
        """Return a copy oriented by FFmpeg's display `matrix`. Only flips and 90-degree rotations apply."""
        return replace(self, orientation=parse_orientation(matrix))

    @property
    def size_px(self) -> tuple[int, int]:
        """The frame's width and height."""
        width, height = self.stored_size_px
        return (width, height) if self.orientation[0] else (height, width)

    @property
    def picture_box(self) -> np.ndarray:
        """The active area as left, top, width and height."""
        extent = self._extent
        return _compute_bounding_boxes(self._map_from_mesh(np.array([-extent / 2, extent / 2])))

    def points_to_source(self, points: ArrayLike) -> np.ndarray:
        """Map (..., 2) `points`, as x and y, from the stabilized frame to the source frame."""
        return self._map_from_mesh(self._apply_mesh(self._map_to_mesh(points)))

    def points_to_steady(self, points: ArrayLike) -> np.ndarray:
        """Map (..., 2) `points`, as x and y, from the source frame to the stabilized frame."""
        target = self._map_to_mesh(points)
        dx, dy = self._slopes[0] + 1, self._slopes[1] + 1j
        det = (dx.conjugate() * dy).imag
        estimate = target
        for _ in range(_MAX_ITERATIONS):  # Newton's method, with the mean Jacobian for the local one.
            error = target - self._apply_mesh(estimate)
            estimate = estimate + ((error.conjugate() * dy).imag + 1j * (dx.conjugate() * error).imag) / det
            if not (abs(error) > _TOLERANCE_PX).any():
                break
        return self._map_from_mesh(estimate)

    def boxes_to_source(self, boxes: ArrayLike) -> np.ndarray:
        """Map (..., 4) `boxes`, as left, top, width and height, to the source frame. Empty ones become NaN.

        The result bounds the box's inscribed ellipse. Bounding its corners would enlarge it under rotation.
        """
        return _compute_bounding_boxes(self.points_to_source(_sample_ellipses(boxes)))

    def boxes_to_steady(self, boxes: ArrayLike) -> np.ndarray:
        """Map `boxes` to the stabilized frame, as `boxes_to_source` does in the other direction."""
        return _compute_bounding_boxes(self.points_to_steady(_sample_ellipses(boxes)))

    @limit_blas_threads()
    def filled_mask(self) -> np.ndarray:
        """Return a (height, width) mask of the stabilized pixels that lie outside the source frame."""
        left, top, width, height = self.stored_picture_px
        row_count, column_count = self.mesh_px.shape
        weights_y, weights_x = _build_weights(height, row_count), _build_weights(width, column_count).T
        xs = weights_y @ (self.mesh_px.real.astype(np.float32) @ weights_x) + _get_centres(width)
        ys = weights_y @ (self.mesh_px.imag.astype(np.float32) @ weights_x) + _get_centres(height)[:, None]
        mask = np.zeros(self.stored_size_px[::-1], bool)
        mask[top : top + height, left : left + width] = (xs < 0) | (xs > width) | (ys < 0) | (ys > height)
        return apply_orientation(mask, self.orientation)

    @property
    def _extent(self) -> complex:
        return complex(*self.stored_picture_px[2:])

    @cached_property
    def _slopes(self) -> tuple[complex, complex]:
        """The mesh's mean derivatives with respect to x and y."""
        mesh, extent = self.mesh_px, self._extent
        return (mesh[:, -1] - mesh[:, 0]).mean() / extent.real, (mesh[-1] - mesh[0]).mean() / extent.imag

    def _apply_mesh(self, points: np.ndarray) -> np.ndarray:
        half, (dx, dy) = self._extent / 2, self._slopes
        # The kernel converts a point to an index without a bounds check.
        x, y = np.nan_to_num(points.real), np.nan_to_num(points.imag)
        inside = np.asarray(x.clip(-half.real, half.real) + 1j * y.clip(-half.imag, half.imag))
        offsets = sample_field(self.mesh_px, inside.reshape(1, -1), self._extent).reshape(inside.shape)
        excess = points - inside
        return points + offsets + dx * excess.real + dy * excess.imag

    @cached_property
    def _display_transform(self) -> tuple[np.ndarray, np.ndarray]:
        """The matrix and translation from mesh coordinates to display coordinates."""
        matrix, area = np.reshape(self.orientation, (2, 2)), np.array(self.stored_picture_px)
        off_centre = area[:2] + (area[2:] - self.stored_size_px) / 2
        return matrix, off_centre @ matrix + np.array(self.size_px) / 2

    def _map_to_mesh(self, points: ArrayLike) -> np.ndarray:
        matrix, shift = self._display_transform
        stored = (_validate_rows(2, "points", points) - shift) @ matrix.T
        return stored[..., 0] + 1j * stored[..., 1]

    def _map_from_mesh(self, points: np.ndarray) -> np.ndarray:
        matrix, shift = self._display_transform
        return np.stack([points.real, points.imag], axis=-1) @ matrix + shift


def _compute_bounding_boxes(points: np.ndarray) -> np.ndarray:
    """Return the (..., 4) bounding boxes of (..., point_count, 2) `points`."""
    return np.concatenate([points.min(-2), np.ptp(points, axis=-2)], axis=-1)


def _sample_ellipses(boxes: ArrayLike) -> np.ndarray:
    boxes = _validate_rows(4, "boxes", boxes)[..., None, :]
    radii = np.where(boxes[..., 2:] > 0, boxes[..., 2:] / 2, np.nan)
    return boxes[..., :2] + radii * (1 + _CIRCLE)


def _validate_rows(length: int, name: str, values: ArrayLike) -> np.ndarray:
    array = np.asarray(values, float)
    if array.shape[-1:] != (length,):
        raise ValueError(f"{name} must have the shape (..., {length}), not {array.shape}")
    return np.where(np.isfinite(array), array, np.nan)


def _get_centres(side_px: int) -> np.ndarray:
    return np.arange(side_px, dtype=np.float32) + 0.5


def _build_weights(side_px: int, vertex_count: int) -> np.ndarray:
    """Return interpolation weights of shape (side_px, vertex_count)."""
    cells = _get_centres(side_px) * ((vertex_count - 1) / side_px)
    return np.maximum(1 - abs(cells[:, None] - np.arange(vertex_count, dtype=np.float32)), 0)
