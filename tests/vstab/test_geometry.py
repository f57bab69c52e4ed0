import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from vstab.geometry import Similarity, get_mesh_vertices, sample_field, scale_to_plane

points = st.complex_numbers(max_magnitude=500)
similarities = st.builds(Similarity, st.complex_numbers(min_magnitude=0.5, max_magnitude=2), points)


def test_positive_angle_rotates_clockwise():
    assert Similarity.from_pose(0, 0, np.pi / 2)(1 + 0j) == pytest.approx(1j)


@given(similarities, similarities, points)
def test_composition_and_inverse(first, second, point):
    assert second.compose_after(first)(point) == pytest.approx(second(first(point)), abs=1e-6)
    assert first.inverse(first(point)) == pytest.approx(point, abs=1e-6)


def test_origin_is_image_centre():
    image = np.arange(24, dtype=np.uint8).reshape(4, 6)
    matrix = Similarity(factor=-1).build_pixel_matrix(6 + 4j)
    assert np.array_equal(cv2.warpAffine(image, matrix, (6, 4), flags=cv2.INTER_NEAREST), image[::-1, ::-1])


def test_vertices_span_extent():
    vertices = get_mesh_vertices(640 + 360j)
    assert (vertices[0, 0], vertices[0, -1], vertices[-1, -1]) == (-320 - 180j, 320 - 180j, 320 + 180j)


@given(similarities, points)
def test_sample_field_is_exact_inside_and_clamped_outside(motion, point):
    extent = 640 + 360j
    nearest = complex(np.clip(point.real, -320, 320), np.clip(point.imag, -180, 180))
    value = sample_field(motion(get_mesh_vertices(extent)), np.array([[point]]), extent)
    assert value[0, 0] == pytest.approx(motion(nearest), abs=1e-6)


def test_offsets_scale_per_axis():
    assert scale_to_plane(1 + 1j, 640 + 360j, np.empty((1080, 960))) == 1.5 + 3j
