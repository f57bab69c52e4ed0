"""Geometric conventions and primitives.

- A point is a complex number, x + iy, with x to the right and y down. A positive angle therefore rotates
  clockwise on the screen.
- Motion and meshes are in *analysis pixels*: the square pixels of `vstab.frame.downscale_luma`, with the
  origin at the image centre. An image's `extent` is width + i height in those pixels. Its edges lie at plus
  and minus half of that in every plane, so the centre of pixel (0, 0) is half a pixel inside them.
- Motion maps a point of the earlier frame to the corresponding point of the later one.
- A *field* is a 2-D array of complex offsets at vertices spaced evenly from edge to edge, bilinear between
  them. A *mesh* is the field that maps a point of the output to the source point sampled there.
"""

import cmath
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Self

import numpy as np

from vstab.simd import inlined, kernel

MESH_CELL_PX = 20


@dataclass(frozen=True, slots=True)
class Similarity:
    """The map `point -> factor * point + shift`: rotation and scale about the centre, then translation."""

    factor: complex = 1
    shift: complex = 0

    @classmethod
    def from_pose(cls, x_px: float, y_px: float, angle_rad: float) -> Self:
        return cls(cmath.rect(1, angle_rad), complex(x_px, y_px))

    @property
    def angle_rad(self) -> float:
        return cmath.phase(self.factor)

    @property
    def scale(self) -> float:
        return abs(self.factor)

    @property
    def pose(self) -> tuple[float, float, float]:
        """The arguments of `from_pose` that give this map without its scale."""
        return self.shift.real, self.shift.imag, self.angle_rad

    def __call__[Points: (complex, np.ndarray)](self, points: Points) -> Points:
        return self.factor * points + self.shift

    def compose_after(self, first: "Similarity") -> "Similarity":
        return Similarity(self.factor * first.factor, self(first.shift))

    @property
    def inverse(self) -> "Similarity":
        return Similarity(1 / self.factor, -self.shift / self.factor)

    def build_pixel_matrix(self, extent: complex) -> np.ndarray:
        """Return OpenCV's 2x3 matrix, with the origin at pixel (0, 0), for an image of size `extent`."""
        centre = (extent - 1 - 1j) / 2
        factor, shift = complex(self.factor), self(-centre) + centre
        return np.array([[factor.real, -factor.imag, shift.real], [factor.imag, factor.real, shift.imag]])


def get_extent(image: np.ndarray) -> complex:
    return complex(image.shape[1], image.shape[0])


def scale_to_plane[Points: (complex, np.ndarray)](
    offsets: Points, extent: complex, plane: np.ndarray
) -> Points:
    """Convert `offsets` from the analysis pixels of an image of size `extent` to the pixels of `plane`."""
    return offsets.real * (plane.shape[1] / extent.real) + offsets.imag * (1j * plane.shape[0] / extent.imag)


@lru_cache(maxsize=16)
def get_mesh_vertices(extent: complex) -> np.ndarray:
    """Return the read-only vertex coordinates of a field over an image of size `extent`."""
    sides = extent.real, extent.imag
    xs, ys = (np.linspace(-side / 2, side / 2, max(2, round(side / MESH_CELL_PX)) + 1) for side in sides)
    vertices = xs + 1j * ys[:, None]
    vertices.flags.writeable = False
    return vertices


@inlined
def locate_cell(shape: tuple, u: float, v: float) -> tuple[Any, Any, float, float]:
    """Return (row, column, x fraction, y fraction) of the field cell at normalized coordinates (u, v)."""
    x, y = min(max(u, 0.0), 1.0) * (shape[1] - 1), min(max(v, 0.0), 1.0) * (shape[0] - 1)
    # The unsigned comparison also bounds the negative integer to which NaN can convert.
    column, row = min(np.uintp(int(x)), np.uintp(shape[1] - 2)), min(np.uintp(int(y)), np.uintp(shape[0] - 2))
    return row, column, x - np.intp(column), y - np.intp(row)


@inlined
def get_cell_corners(field: np.ndarray, row: int, column: int) -> tuple:
    below, right = row + np.uintp(1), column + np.uintp(1)
    return field[row, column], field[row, right], field[below, column], field[below, right]


@inlined
def interpolate_bilinear(corners: tuple, frac_x: Any, frac_y: Any) -> tuple:
    """Return the value and its x and y slopes, for `corners` in row-major order, at (`frac_x`, `frac_y`)."""
    top_slope, bottom_slope = corners[1] - corners[0], corners[3] - corners[2]
    above, below = corners[0] + top_slope * frac_x, corners[2] + bottom_slope * frac_x
    return above + (below - above) * frac_y, top_slope + (bottom_slope - top_slope) * frac_y, below - above


@inlined
def interpolate_field(field: np.ndarray, u: float, v: float) -> complex:
    """Return the value of `field` at normalized coordinates (u, v), clamped to the range from 0 to 1."""
    row, column, frac_x, frac_y = locate_cell(field.shape, u, v)
    return interpolate_bilinear(get_cell_corners(field, row, column), frac_x, frac_y)[0]


@kernel
def sample_field(field: np.ndarray, points: np.ndarray, extent: complex) -> np.ndarray:
    """Return the values of `field`, which covers an image of size `extent`, at a 2-D array of `points`."""
    values = np.empty(points.shape, np.complex128)
    for row in range(points.shape[0]):
        for column in range(points.shape[1]):
            point = points[row, column]
            u, v = point.real / extent.real + 0.5, point.imag / extent.imag + 0.5
            values[row, column] = interpolate_field(field, u, v)
    return values
