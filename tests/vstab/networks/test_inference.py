import subprocess
import sys

import numpy as np
import pytest
import torch

from tests.synthetic_frames import (
    make_motion_frame,
    measure_shake,
    render_grey_frames,
    run_stabilizer,
    wrap_images,
)
from tests.vstab.render.helpers import create_empty_neighbours
from vstab.config import StabilizerConfig
from vstab.devices import TORCH_CPU
from vstab.geometry import get_mesh_vertices
from vstab.motion.analysis import analyze_frames
from vstab.motion.estimator import MotionEstimator
from vstab.motion.residual import ResidualFlow
from vstab.networks.inference import get_inference_backend
from vstab.render.margin_features import MarginFeatures
from vstab.synthetic import generate_shaky_path, make_scene
from vstab.training.stabilizer.scenes import Scene

NUMBA_BACKEND, TORCH_BACKEND = (
    get_inference_backend(StabilizerConfig()),
    get_inference_backend(StabilizerConfig(), TORCH_CPU),
)


def estimate_motions(analyzed, batch_size=99, **options):
    estimator = MotionEstimator(StabilizerConfig(**options), NUMBA_BACKEND)
    batches = (analyzed[start : start + batch_size] for start in range(0, len(analyzed), batch_size))
    return [frame.motion for batch in batches for frame in estimator.estimate_motion(batch)]


def test_networks_beat_least_squares_with_large_foreground():
    vertices, ratios = get_mesh_vertices(640 + 360j), []
    for seed in range(24):
        scene = Scene(np.random.default_rng(seed), 640 + 360j, 4, coverage=0.4)
        analyzed = list(analyze_frames(wrap_images(scene.render_frame(index) for index in range(4))))
        truth = vertices + scene.compute_background_flow(3, vertices)
        learned, baseline = (
            estimate_motions(analyzed, networks=networks)[3] for networks in (("coarse", "fine"), ())
        )
        ratios.append(
            abs(learned.map_points(vertices) - truth).mean()
            / abs(baseline.map_points(vertices) - truth).mean()
        )
    assert np.exp(np.log(ratios).mean()) < 0.9


def test_motion_is_independent_of_batch_size():
    analyzed = list(analyze_frames(wrap_images(render_grey_frames(generate_shaky_path(9)))))
    for unbatched, batched in zip(estimate_motions(analyzed, 1), estimate_motions(analyzed), strict=True):
        assert unbatched.rigid.shift == pytest.approx(batched.rigid.shift, abs=1e-4)


def create_margin_features(earlier_error_px, later_error_px, shift=-12j):
    luma = make_scene(320, 200)[..., 1].copy()
    mesh = 0 * get_mesh_vertices(320 + 200j) + shift
    rolled = (np.roll(luma, (20, error_px), (0, 1)) for error_px in (earlier_error_px, later_error_px))
    source, earlier, later = map(make_motion_frame, wrap_images([luma, *rolled]))
    neighbours = create_empty_neighbours(source)
    neighbours.set_slot(-1, earlier, mesh + 20j)
    neighbours.set_slot(1, later, mesh + 20j)
    return MarginFeatures(luma, mesh, neighbours)


def test_margin_net_prefers_aligned_direction():
    earlier_aligned, later_aligned = NUMBA_BACKEND.predict_margin(
        [create_margin_features(0, 4), create_margin_features(4, 0)]
    )
    assert earlier_aligned[:2, 2:-2].mean() > 0.55
    assert later_aligned[:2, 2:-2].mean() < 0.45


def test_backends_agree_on_blend_weights():
    batch = [
        create_margin_features(0, 4),
        create_margin_features(1, 1, 40 - 30j),
        create_margin_features(0, 0, 0),
    ]
    for actual, expected in zip(
        NUMBA_BACKEND.predict_margin(batch), TORCH_BACKEND.predict_margin(batch), strict=True
    ):
        assert actual == pytest.approx(expected, abs=1e-4)
    assert actual.size == 0


@pytest.mark.parametrize("extent", [640 + 360j, 210 + 370j, 130 + 90j])
def test_backends_agree_on_confidence(extent):
    scene = Scene(np.random.default_rng(0), 640 + 480j, 3, coverage=0.4)
    images = (scene.render_frame(index)[: int(extent.imag), : int(extent.real)].copy() for index in range(3))
    fits = [result.initial_fit for _, result in analyze_frames(wrap_images(images)) if result.initial_fit]
    residuals = [ResidualFlow(fit, fit.similarity, fit.history) for fit in fits]
    actual, expected = (
        np.array([item.predict_coarse(fits)[1], item.predict_fine(residuals)[1]])
        for item in (NUMBA_BACKEND, TORCH_BACKEND)
    )
    assert actual.std() > 0.01
    assert actual == pytest.approx(expected, abs=1e-4)


def test_default_method_does_not_import_torch():
    code = (
        "import sys, vstab, vstab.synthetic as s\n"
        "[*vstab.stabilize_arrays(s.render_frames(s.generate_shaky_path(3), 96, 96))]"
    )
    subprocess.run([sys.executable, "-c", f"{code}; sys.exit('torch' in sys.modules)"], check=True)


def test_paper_method_stabilizes_less_than_default():
    images = render_grey_frames(generate_shaky_path(50, shake_px=6))
    (default, reports), (paper, paper_reports) = (
        run_stabilizer(images, method=m) for m in ("default", "paper")
    )
    assert measure_shake(default) < measure_shake(paper) < 0.3 * measure_shake(images)
    inpainted = [sum(report.invented_share for report in item) for item in (reports, paper_reports)]
    assert inpainted[1] > 2 * inpainted[0]


def test_torch_thread_count_is_restored():
    before = torch.get_num_threads()
    torch.set_num_threads(3)
    run_stabilizer(render_grey_frames(generate_shaky_path(3)), method="paper")
    after = torch.get_num_threads()
    torch.set_num_threads(before)
    assert after == 3
