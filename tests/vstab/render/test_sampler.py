import cv2
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from vstab.geometry import Similarity, get_extent, get_mesh_vertices, sample_field
from vstab.render.sampler import warp_plane
from vstab.synthetic import make_scene

SCENE = make_scene(203, 121)[..., 0].copy()


def apply_warp(plane, mesh, max_value=255):
    out = np.empty_like(plane)
    warp_plane(plane, mesh, get_extent(plane), max_value, out)
    return out


@given(st.floats(-20, 20), st.floats(-20, 20), st.floats(-0.1, 0.1), st.floats(-2, 2))
def test_warp_matches_opencv_inside_source(x_px, y_px, angle_rad, deformation_px):
    extent, (height, width) = get_extent(SCENE), SCENE.shape
    vertices = get_mesh_vertices(extent)
    mesh = Similarity.from_pose(x_px, y_px, angle_rad)(vertices) - vertices
    mesh += deformation_px * (np.sin(vertices.imag / 40) + 1j * np.cos(vertices.real / 50))
    pixels = np.arange(width) + 1j * np.arange(height)[:, None]
    source = pixels + sample_field(mesh, pixels - (extent - 1 - 1j) / 2, extent)
    maps = source.real.astype(np.float32), source.imag.astype(np.float32)
    expected = cv2.remap(SCENE, *maps, cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE)
    is_covered = cv2.remap(np.ones_like(SCENE), *maps, cv2.INTER_NEAREST) > 0
    errors = cv2.absdiff(apply_warp(SCENE, mesh), expected)[is_covered]
    assert errors.mean() < 0.25
    assert errors.max() <= 5


def test_mesh_maps_output_to_source():
    mesh = np.full((3, 3), 5 + 2j)
    assert np.array_equal(apply_warp(SCENE, mesh), np.pad(SCENE[2:, 5:], ((0, 2), (0, 5)), mode="edge"))


def test_overshoot_is_clamped_to_bit_depth():
    stripes = np.tile(np.repeat(np.array([0, 1023], np.uint16), 3), (8, 7))
    out = apply_warp(stripes, np.full((2, 2), 0.5 + 0j), max_value=1023)
    assert (out.min(), out.max()) == (0, 1023)


@given(st.integers(1, 70), st.integers(1, 40), st.sampled_from([1, 30, 1e4]), st.integers(0, 999))
def test_random_mesh_stays_in_bounds(width, height, std_px, seed):
    mesh = np.random.default_rng(seed).normal(0, std_px, (4, 5, 2)) @ (1, 1j)
    source, target = np.full((2, height + 40, width + 40), 255, np.uint8)
    inside = np.s_[20:-20, 20:-20]
    source[inside] = 0
    warp_plane(source[inside], mesh, complex(width, height), 255, target[inside])
    assert np.array_equal(target, source)


def test_warp_handles_plane_narrower_than_vector():
    narrow = SCENE[:, :11].copy()
    assert np.array_equal(
        apply_warp(narrow, np.full((2, 2), 3 + 0j)), np.pad(narrow[:, 3:], ((0, 0), (0, 3)), "edge")
    )
