import copy

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.synthetic_frames import make_motion_frame
from tests.vstab.render.helpers import create_empty_neighbours
from vstab import Frame
from vstab.geometry import Similarity, get_extent, get_mesh_vertices
from vstab.render.margins import fill_margins, inpaint_holes
from vstab.render.renderer import FillPlan, render_frame
from vstab.synthetic import make_scene

SCENE = make_scene(203, 121)[..., 0].copy()
VERTICES = get_mesh_vertices(get_extent(SCENE))


def create_source(plane):
    return make_motion_frame(Frame(planes=(plane,), time_s=0))


def render_plane(source_plane, mesh, slots, **options):
    """Return the plane and its margin and inpainted pixel counts. `slots` is keyed by frame offset."""
    neighbours = create_empty_neighbours(source := create_source(source_plane))
    for frame_offset, (plane, *arguments) in slots.items():
        neighbours.set_slot(frame_offset, create_source(plane), *arguments)
    frame, *fractions = render_frame(source, mesh + 0j * VERTICES, FillPlan(neighbours, **options))
    return frame.planes[0], *(round(fraction * source_plane.size) for fraction in fractions)


def create_flat_plane(level):
    return np.full_like(SCENE, level)


@pytest.mark.parametrize("shift", [12, -12, 9j, -9j, 40 - 21j])
def test_margin_uses_nearest_covering_neighbour(shift):
    slots = {
        -1: (create_flat_plane(7), 0 * VERTICES + 999),
        -2: (create_flat_plane(100), -0.5 * VERTICES, 2),
        -3: (create_flat_plane(9), -0.5 * VERTICES),
    }
    out, margin_px, inpainted_px = render_plane(create_flat_plane(100), shift, slots)
    height, width = SCENE.shape
    assert (
        margin_px == (out == 200).sum() == SCENE.size - (width - abs(shift.real)) * (height - abs(shift.imag))
    )
    assert (inpainted_px, out[height // 2, width // 2]) == (0, 100)


@given(st.floats(-6, 6), st.floats(-6, 6), st.floats(-0.1, 0.1), st.floats(0.8, 1.2))
def test_neighbour_sampling_matches_opencv(x_px, y_px, angle_rad, scale):
    motion = Similarity(scale * np.exp(1j * angle_rad), complex(x_px, y_px))
    out, *_ = render_plane(create_flat_plane(0), 999, {1: (SCENE, motion(VERTICES) - VERTICES)})
    arguments = motion.build_pixel_matrix(get_extent(SCENE)), SCENE.shape[::-1], None
    expected = cv2.warpAffine(SCENE, *arguments, cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP, cv2.BORDER_REPLICATE)
    is_covered = (
        cv2.warpAffine(create_flat_plane(255), *arguments, cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP) == 255
    )
    errors = cv2.absdiff(out, expected)[is_covered]
    assert errors.mean() < 0.35
    assert errors.max() <= 8


@given(st.integers(1, 70), st.integers(1, 40), st.sampled_from([1, 30, 1e4]), st.integers(0, 999))
def test_random_mesh_stays_in_bounds(width, height, std_px, seed):
    extent, inside = complex(width, height), np.s_[20:-20, 20:-20]
    noise = np.random.default_rng(seed).normal(0, std_px, (2, *get_mesh_vertices(extent).shape, 2))
    mesh, neighbour_mesh = noise @ (1, 1j)
    source, target = np.full((2, height + 40, width + 40), 255, np.uint8)
    source[inside] = target[inside] = 0
    neighbours = create_empty_neighbours(create_source(source[inside]))
    neighbours.set_slot(1, neighbours.frames[0], neighbour_mesh)
    arguments = neighbours.addresses[0], neighbours.offsets, neighbours.gains, *FillPlan(neighbours)[1:]
    inpaint_holes(
        target[inside], mesh, extent, fill_margins(target[inside], 255, mesh, extent, *arguments)[1]
    )
    assert np.array_equal(target, source)


@pytest.mark.parametrize("shift", [-20, 20, 20j, -20j])
def test_holes_are_inpainted_and_counted(shift):
    noise = np.random.default_rng(0).integers(0, 256, SCENE.shape, np.uint8)
    out, margin_px, inpainted_px = render_plane(noise, shift, {})
    edge = {-20: np.s_[:, 0], 20: np.s_[:, -1], -20j: 0, 20j: -1}[shift]
    assert inpainted_px == margin_px >= 20 * len(SCENE)
    assert out[edge].mean() == pytest.approx(noise[edge].mean(), abs=6)
    assert out[edge].std() < 0.5 * noise[edge].std()


def test_inpainting_extends_neighbour_pixels():
    out, *_ = render_plane(
        create_flat_plane(100), -30 - 30j, {1: (create_flat_plane(200), 0 * VERTICES - 10 - 10j)}
    )
    assert out[:10].min() == out[:, :10].min() == 200


@pytest.mark.parametrize(("blend_radii", "left", "right"), [((1, 1), 40, 160), ((0, 0), 40, 40)])
def test_layers_use_blend_weights(blend_radii, left, right):
    slots = {-1: (create_flat_plane(40), -0.5 * VERTICES), 1: (create_flat_plane(200), -0.5 * VERTICES)}
    blend_weights = np.tile(np.float32([1, 1, 0.25, 0.25]), (2, 1))
    out, *_ = render_plane(
        create_flat_plane(100), -20j, slots, blend_weights=blend_weights, blend_radii=blend_radii
    )
    assert (out[5, 10], out[5, -10], out[60, 100]) == (left, right, 100)


def test_deepcopy_updates_plane_addresses():
    source = create_source(SCENE)
    assert source.plane_addresses[0, 0] == SCENE.ctypes.data
    other = copy.deepcopy(source)
    assert other.plane_addresses[0, 0] == other.active_area.planes[0].ctypes.data != SCENE.ctypes.data
