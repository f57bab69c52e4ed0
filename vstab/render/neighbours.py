"""Aligns neighbouring frames with an output frame, by chaining the motion between adjacent frames.

Neighbours occupy slots, nearest first: frame offsets -1, +1, -2, +2 and so on. A slot's direction is 0 for
earlier and 1 for later, and its distance is the absolute frame offset.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from vstab.geometry import (
    get_mesh_vertices,
    interpolate_bilinear,
    interpolate_field,
    locate_cell,
    scale_to_plane,
)
from vstab.motion.analysis import AnalysisFrame, MotionFrame
from vstab.simd import LANES, inlined, kernel, load

NEIGHBOUR_RADIUS = 20
"""The maximum number of frames in each direction that fill a margin."""
PAPER_NEIGHBOUR_RADIUS = 2
FULL_ALIGNMENT_DISTANCE = 2
"""Neighbours up to this distance are aligned over the whole image, and the others only near its edges."""
NEIGHBOUR_SLOTS = 3 * LANES
EMPTY_SLOT_PX = 1e4
"""The offset of an empty slot, which points far outside the image."""
_NEAR_EDGE_PX = 6
_TREND_FRACTION = 0.3
"""Beyond an edge, flow is extrapolated with its slope over this fraction of the image, for at most as far."""


@dataclass(eq=False)
class Neighbours:
    """The neighbours of one output frame, by slot. All have the plane layout of its source frame."""

    frames: list[AnalysisFrame]
    addresses: np.ndarray
    """(planes + 1, slots, 2): the address and row stride of each plane. `frames` keeps that memory alive."""
    offsets: np.ndarray
    """(rows, columns, 2 * slots): the meshes into the neighbours, as every slot's x, then every slot's y."""
    gains: np.ndarray
    """The factors that match each neighbour to the output frame's exposure."""

    def set_slot(self, frame_offset: int, frame: AnalysisFrame, mesh: np.ndarray, gain: float = 1.0) -> None:
        slot = 2 * (abs(frame_offset) - 1) + (frame_offset > 0)
        self.frames[slot], self.addresses[:, slot], self.gains[slot] = frame, frame.plane_addresses, gain
        self.offsets[..., slot], self.offsets[..., NEIGHBOUR_SLOTS + slot] = mesh.real, mesh.imag


def align_neighbours(
    frames: Sequence[MotionFrame],
    first_index: int,
    meshes: Sequence[np.ndarray],
    radius: int = NEIGHBOUR_RADIUS,
) -> Iterator[Neighbours]:
    """Yield the neighbours of `frames[first_index:]`, one per mesh, up to `radius` or unknown motion."""
    start = max(first_index - radius, 0)
    frames = frames[start : first_index + len(meshes) + radius]
    motions, vertices = [frame.motion for frame in frames], get_mesh_vertices(frames[0].motion.extent)
    addresses = np.stack([frame.plane_addresses for frame in frames], 1)
    gains = np.array([motion.gain if motion.is_known else 0.0 for motion in motions])
    similarities = np.array([(motion.rigid.factor, motion.rigid.shift) for motion in motions], complex)
    fields = np.array([motion.content_residual for motion in motions])
    for index, mesh in enumerate(meshes, first_index - start):
        frame_indices, slot_gains = _assign_slots(gains, index, radius)
        offsets = np.full((*vertices.shape, 2 * NEIGHBOUR_SLOTS), EMPTY_SLOT_PX, np.float32)
        _chain_motion(vertices, mesh, similarities, fields, index, frame_indices, offsets)
        slot_frames: list[AnalysisFrame] = [frames[frame_index] for frame_index in frame_indices.tolist()]
        yield Neighbours(slot_frames, addresses.take(frame_indices, 1), offsets, slot_gains)


def add_reference_frame(
    neighbours: Neighbours, reference: AnalysisFrame, source: MotionFrame, mesh: np.ndarray
) -> None:
    """Put `reference`, an earlier output frame of the same view, in the last slot, matched in exposure."""
    extent = source.motion.extent
    vertices = get_mesh_vertices(extent)
    points = vertices + mesh
    is_inside = (abs(points.real) < extent.real / 2) & (abs(points.imag) < extent.imag / 2)
    reference_luma = _sample_nearest(reference.active_area.planes[0], vertices[is_inside], extent)
    gains = (_sample_nearest(source.active_area.planes[0], points[is_inside], extent) + 1) / (
        reference_luma + 1
    )
    neighbours.set_slot(-NEIGHBOUR_RADIUS - 1, reference, 0 * mesh, float(np.median(gains)))


def _sample_nearest(plane: np.ndarray, points: np.ndarray, extent: complex) -> np.ndarray:
    pixels = scale_to_plane(points + extent / 2, extent, plane)
    rows = pixels.imag.astype(int).clip(0, plane.shape[0] - 1)
    columns = pixels.real.astype(int).clip(0, plane.shape[1] - 1)
    return plane[rows, columns].astype(float)


@inlined
def get_direction_mask(direction: int) -> int:
    """Return a bit mask of the slots of `direction`."""
    return (1 << NEIGHBOUR_SLOTS) // 3 << direction


@inlined
def interpolate_offsets(offsets: np.ndarray, u: float, v: float, start: int) -> tuple:
    """Return `bilinear` of 16 `Neighbours.offsets` from `start`, at normalized image coordinates (u, v)."""
    row, column, x_fraction, y_fraction = locate_cell(offsets.shape, u, v)
    above, below, right = offsets[row], offsets[row + np.uintp(1)], column + np.uintp(1)
    top = load(above, column, start), load(above, right, start)
    return interpolate_bilinear(
        (*top, load(below, column, start), load(below, right, start)), x_fraction, y_fraction
    )


@inlined
def _extrapolate_field(field: np.ndarray, u: float, v: float) -> complex:
    value = edge = interpolate_field(field, u, v)
    if not 0 <= u <= 1:
        inner = interpolate_field(field, _TREND_FRACTION if u < 0 else 1 - _TREND_FRACTION, v)
        value += (edge - inner) * min(max(-u, u - 1) / _TREND_FRACTION, 1)
    if not 0 <= v <= 1:
        inner = interpolate_field(field, u, _TREND_FRACTION if v < 0 else 1 - _TREND_FRACTION)
        value += (edge - inner) * min(max(-v, v - 1) / _TREND_FRACTION, 1)
    return value


@kernel
def _assign_slots(motion_gains: np.ndarray, index: int, radius: int) -> tuple[np.ndarray, np.ndarray]:
    """Return each slot's frame index (`index` if it is empty) and gain. Unknown motion has a gain of 0."""
    frame_indices, gains = np.full(NEIGHBOUR_SLOTS, index), np.ones(NEIGHBOUR_SLOTS, np.float32)
    for direction in range(2):
        gain, frame_index = 1.0, index
        for slot in range(direction, 2 * radius, 2):
            motion_index = frame_index + direction
            if not 0 < motion_index < len(motion_gains) or motion_gains[motion_index] == 0:
                break
            gain = gain / motion_gains[motion_index] if direction else gain * motion_gains[motion_index]
            frame_index += 1 if direction else -1
            frame_indices[slot], gains[slot] = frame_index, gain
    return frame_indices, gains


@kernel
def _find_edge_vertices(points: np.ndarray, half_extent: complex) -> np.ndarray:
    """Return a mask of the vertices of every mesh cell that maps to the source's edge or beyond it."""
    padded = np.zeros((points.shape[0] + 2, points.shape[1] + 2), np.bool_)
    for (row, column), point in np.ndenumerate(points):
        if min(half_extent.real - abs(point.real), half_extent.imag - abs(point.imag)) < _NEAR_EDGE_PX:
            padded[row : row + 3, column : column + 3] = True
    return padded[1:-1, 1:-1]


@kernel
def _chain_motion(
    vertices: np.ndarray,
    mesh: np.ndarray,
    similarities: np.ndarray,
    fields: np.ndarray,
    index: int,
    frame_indices: np.ndarray,
    offsets: np.ndarray,
) -> None:
    """Fill `offsets` by propagating `mesh` through each frame's (factor, shift) and field, slot by slot."""
    half_extent = vertices[-1, -1]
    is_near_edge = _find_edge_vertices(vertices + mesh, half_extent)
    for row in range(len(mesh)):
        for direction in range(2):
            points = vertices[row] + mesh[row]
            for slot in range(direction, NEIGHBOUR_SLOTS, 2):
                if frame_indices[slot] == index:
                    break
                motion_index = frame_indices[slot] + 1 - direction
                factor, shift = similarities[motion_index, 0], similarities[motion_index, 1]
                field, inverse = fields[motion_index], 1 / factor
                for column in range(len(points)):
                    earlier = points[column] if direction else (points[column] - shift) * inverse
                    point = factor * earlier + shift if direction else earlier
                    if slot < 2 * FULL_ALIGNMENT_DISTANCE or is_near_edge[row, column]:
                        u = earlier.real / half_extent.real / 2 + 0.5
                        offset = _extrapolate_field(field, u, earlier.imag / half_extent.imag / 2 + 0.5)
                        point = point + offset if direction else point - offset * inverse
                    points[column], offset = point, point - vertices[row, column]
                    offsets[row, column, slot] = offset.real
                    offsets[row, column, NEIGHBOUR_SLOTS + slot] = offset.imag
