"""The numba renderer against the torch renderer, on affine meshes that are far from the identity."""

import numpy as np
import pytest

from tests.synthetic_frames import make_motion_frame
from tests.vstab.render.helpers import create_empty_neighbours
from tests.vstab.render.test_batched import (
    VERTICES,
    compute_differences,
    create_frame,
    device,  # noqa: F401
    render_with_both,
)
from vstab.render.renderer import FillPlan
from vstab.synthetic import make_scene

LAYOUTS = {
    "420 of 8 bits": {},
    "420 of 10 bits": {"bit_depth": 10},
    "422 of 10 bits": {"chroma_steps": (1, 2), "bit_depth": 10},
    "rgb of 16 bits": {"chroma_steps": (1, 1), "bit_depth": 16, "is_rgb": True},
}
CASE_COUNT = 40
MAX_DIFFERENCE = 12
"""In 8-bit levels. Separable sampling differs from the 16 taps by a few levels at sharp edges."""


def create_affine_mesh(rng, vertices=VERTICES):
    """Return a mesh with a rotation, a shear and two scales. Small and large ones are equally likely."""
    magnitude = rng.choice([0.1, 0.25, 1])
    angle_rad, shear, *log_scales = magnitude * rng.uniform(-1, 1, 4) * (np.pi, 1.5, 1, 1)
    x_scale, y_scale = np.exp(log_scales)
    sheared = x_scale * vertices.real + shear * vertices.imag + 1j * y_scale * vertices.imag
    return np.exp(1j * angle_rad) * sheared + complex(*rng.uniform(-20, 20, 2)) - vertices


def create_source(seed, layout):
    return make_motion_frame(create_frame(make_scene(203, 121, seed=seed), **layout))


def compute_source_inset_px(mesh, shape):
    """Return how far within the source's edges each pixel of a plane is sampled, in luma pixels."""
    half, (height, width) = VERTICES[-1, -1], shape
    corner, right, below = (VERTICES + mesh)[[0, 0, -1], [0, -1, 0]]
    u, v = (np.arange(width) + 0.5) / width, (np.arange(height)[:, None] + 0.5) / height
    points = corner + (right - corner) * u + (below - corner) * v
    return np.minimum(half.real - abs(points.real), half.imag - abs(points.imag))


def assert_frames_agree(numba_frame, torch_frame, mesh, min_inset_px):
    for difference in compute_differences(numba_frame, torch_frame):
        sampled = difference[compute_source_inset_px(mesh, difference.shape) > min_inset_px]
        assert sampled.max() <= MAX_DIFFERENCE
        assert sampled.mean() < 1


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_warps_agree(device, layout):  # noqa: F811
    rng, source = np.random.default_rng(1), create_source(0, layout)
    meshes = [create_affine_mesh(rng) for _ in range(CASE_COUNT)]
    for mesh, (actual, expected) in zip(meshes, render_with_both(source, meshes, None, device), strict=True):
        assert actual.filled_share == pytest.approx(expected.filled_share, abs=1e-3)
        assert_frames_agree(actual.frame, expected.frame, mesh, min_inset_px=0.1)


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_margin_fills_agree(device, layout):  # noqa: F811
    rng, source, neighbour = np.random.default_rng(2), create_source(0, layout), create_source(1, layout)
    meshes = [create_affine_mesh(rng) for _ in range(CASE_COUNT)]
    plans = [FillPlan(create_empty_neighbours(source)) for _ in meshes]
    for plan, mesh in zip(plans, meshes, strict=True):
        plan.neighbours.set_slot(1, neighbour, mesh)
    out_of_view_meshes = [0 * VERTICES + 999] * CASE_COUNT
    results = render_with_both(source, out_of_view_meshes, plans, device)
    for mesh, (actual, expected) in zip(meshes, results, strict=True):
        assert actual.filled_share == expected.filled_share == 1
        assert actual.invented_share == pytest.approx(expected.invented_share, abs=1e-3)
        assert_frames_agree(actual.frame, expected.frame, mesh, min_inset_px=0.1)
