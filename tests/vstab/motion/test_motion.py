import cmath
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.synthetic_frames import add_noise, render_grey_frames, wrap_images
from vstab.config import StabilizerConfig
from vstab.geometry import get_mesh_vertices
from vstab.motion.analysis import analyze_frames
from vstab.motion.estimator import MotionEstimator
from vstab.motion.fit import fit_similarity, get_smooth_flow_model
from vstab.motion.flow import COARSE_CELL_PX, _align_cells, _get_cell_starts, get_cell_centres
from vstab.motion.letterbox import Letterbox
from vstab.networks.inference import get_inference_backend

EXTENT = 640 + 360j


def estimate_pair_motion(first, second):
    estimator = MotionEstimator(StabilizerConfig(), get_inference_backend(StabilizerConfig()))
    return estimator.estimate_motion(list(analyze_frames(wrap_images([first, second]))))[1].motion


@pytest.mark.parametrize("pose", [(0.3, -0.2, 0), (7, 4, 1), (-90, 35, 0.5), (3, -60, -3)])
def test_camera_motion_is_recovered_without_seed(pose):
    motion = estimate_pair_motion(*add_noise(render_grey_frames([(0, 0, 0), pose], (640, 360))))
    rotation = cmath.rect(1, -np.radians(pose[2]))
    assert motion.model == "smooth_flow"
    assert motion.rigid.shift == pytest.approx(-rotation * complex(*pose[:2]), abs=0.1)
    assert motion.rigid.factor == pytest.approx(rotation, abs=5e-4)


def test_sparse_texture_falls_back_to_rigid_model():
    images = render_grey_frames([(0, 0, 0), (0, 0, 0)], (60, 60))
    first, second = (np.pad(images[0], ((150, 150), (290 + x, 290 - x)), constant_values=140) for x in (0, 3))
    motion = estimate_pair_motion(first, second)
    assert (motion.model, motion.rigid.shift) == ("rigid", pytest.approx(3, abs=0.1))


@pytest.mark.parametrize("side_px", [12, 16, 20, 32])
def test_cells_stay_inside_small_image(side_px):
    # Loads are unchecked, so embed the images in buffers whose padding must not affect the result.
    images = np.random.default_rng(0).uniform(0, 255, (2, side_px, side_px)).astype(np.float32)
    buffers = [np.pad(images, ((0, 0), (16, 16), (0, 0)), constant_values=level) for level in (0, 1e4)]
    starts = _get_cell_starts(side_px, COARSE_CELL_PX)
    for initial in (
        np.outer(np.arange(-side_px, side_px), (1, 1j, 1 + 1j)).astype(np.complex64).reshape(-1, 1)
    ):
        dark, bright = (
            _align_cells(*buffer[:, 16:-16], starts, starts, COARSE_CELL_PX, initial[None], initial, 0.03)[1]
            for buffer in buffers
        )
        assert np.array_equal(dark, bright)


@pytest.mark.parametrize("method", ["default", "paper"])
def test_fine_stage_skips_rigid_frames(method, monkeypatch):
    config = StabilizerConfig(method=method)
    backend, batch_sizes = get_inference_backend(config), []
    run_network = backend.predict_fine
    monkeypatch.setattr(
        backend, "predict_fine", lambda batch: batch_sizes.append(len(batch)) or run_network(batch)
    )
    batch = list(analyze_frames(wrap_images(render_grey_frames([(x, 0, 0) for x in (0, 2, 5, 9)]))))
    expected = MotionEstimator(config, backend).estimate_motion(batch)
    batch[2] = batch[2][0], replace(batch[2][1], model="rigid")
    actual = MotionEstimator(config, backend).estimate_motion(batch)
    MotionEstimator(config, backend).estimate_motion(batch[2:3])
    assert batch_sizes == [3, 2]
    assert abs(actual[2].motion.residual).max() < 0.001
    for index in (1, 3):
        assert np.array_equal(actual[index].motion.residual, expected[index].motion.residual)


def test_exposure_gain_is_measured():
    image = render_grey_frames([(0, 0, 0)])[0]
    assert estimate_pair_motion(image, (image * 0.8).round().astype(np.uint8)).gain == pytest.approx(
        0.8, abs=0.005
    )


@given(st.integers(0, 999))
def test_batched_fits_ignore_zero_weight_cells(seed):
    rng, cells, vertices = np.random.default_rng(seed), get_cell_centres(EXTENT), get_mesh_vertices(EXTENT)
    slope, shift, shear = rng.normal(0, [[[0.01]], [[5]], [[0.005]]], (3, 2, 2)) @ (1, 1j)
    weights = rng.random((2, *cells.shape)).round()
    outliers = 50 * (1 - weights)
    offsets = slope[:, None, None] * cells + shift[:, None, None] + outliers
    factors, shifts = fit_similarity(cells, offsets, weights)
    assert (factors, shifts) == (pytest.approx(1 + slope, abs=1e-4), pytest.approx(shift, abs=1e-3))
    model = get_smooth_flow_model(EXTENT)
    field = model.evaluate_at_vertices(
        model.fit_coefficients(shear[:, None, None] * cells.imag + outliers, weights)
    )
    assert np.abs(field - shear[:, None, None] * vertices.imag).mean() < 0.02


def test_dark_scene_is_not_letterbox():
    image = render_grey_frames([(0, 0, 0)])[0]
    skyline = 40 + 25 * np.sin(np.arange(image.shape[1]) / 30)
    night = np.where(np.arange(len(image))[:, None] < skyline, 16, image).astype(np.uint8)
    assert Letterbox.from_frame(next(wrap_images([night]))) == Letterbox()


def test_letterbox_updates_after_fade_in_and_removal():
    full = render_grey_frames([(n, 0, 0) for n in range(6)])
    letterboxed = [np.pad(image[20:-20], ((20, 20), (0, 0)), constant_values=16) for image in full]
    letterboxed[2][-10:-4, 100:200] = 235  # a subtitle
    images = [np.full_like(full[0], 16), *letterboxed[:4], *full[4:]]
    assert [frame.letterbox.top for frame, _ in analyze_frames(wrap_images(images))] == [
        0,
        20,
        20,
        20,
        20,
        0,
        0,
    ]
