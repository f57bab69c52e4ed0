import math

import numpy as np
import pytest
import torch

from vstab.motion.fit import fit_similarity, get_smooth_flow_model
from vstab.motion.flow import get_cell_centres
from vstab.training.stabilizer import losses

AXIS = torch.arange(8.0) - 3.5
POINTS = AXIS + 1j * AXIS[:, None]
IMAGE = torch.rand(1, 8, 8, generator=torch.Generator().manual_seed(0))


def test_points_map_target_to_image():
    target = torch.nn.functional.pad(IMAGE[:, 1:, 2:], (0, 2, 0, 1))
    assert losses.compute_warp_error(IMAGE, POINTS[None] + 2 + 1j, target) == pytest.approx(0, abs=1e-6)
    assert losses.compute_warp_error(IMAGE, POINTS[None] - 2 - 1j, target) > 0.2


def test_augmentation_and_neighbour_losses_split_targets():
    targets = IMAGE[:, None] + torch.tensor([0.5, 0.1, -0.2, 0.3, 0.4])[:, None, None]
    points = POINTS.expand(1, 5, 8, 8)
    assert losses.compute_augmentation_loss(IMAGE, points, targets) == pytest.approx(0.5)
    assert losses.compute_neighbour_loss(IMAGE, points, targets) == pytest.approx(1.0)


def test_parameter_loss_is_normalized_by_bounds():
    pose = torch.tensor([[50, -25, math.radians(30)]])
    assert losses.compute_parameter_loss(pose, torch.zeros(1, 3)) == pytest.approx(2.5)


def test_loss_weights_match_paper():
    assert losses.compute_coarse_loss(1, 10, 1000) == pytest.approx(111)
    assert losses.compute_fine_loss(1, 100) == pytest.approx(11)


def test_margin_losses():
    filled, truth, mask = torch.tensor([[0.2, 0.0], [0.0, 0.6], [0.0, 1.0]])
    assert losses.compute_global_loss(filled, truth) == pytest.approx(0.4)
    assert losses.compute_local_loss(filled, truth, mask) == pytest.approx(0.3)
    assert losses.compute_margin_loss(filled, truth, mask) == pytest.approx(0.7)
    assert losses.compute_ghosting_loss(filled[None], truth, mask) == pytest.approx(math.log1p(0.18 / 2e-5))


def test_confidence_loss_ignores_unmatched_cells():
    logits, is_background, quality = torch.tensor([[0.0, 9.0], [1.0, 0.0], [1.0, 0.0]])
    assert losses.compute_confidence_loss(logits, is_background, quality) == pytest.approx(math.log(2) / 2)


def test_motion_loss_is_log_distance():
    assert losses.compute_motion_loss(torch.tensor([3 + 4j]), torch.tensor([0j]), 5.0) == pytest.approx(
        math.log(2)
    )


def test_torch_fits_match_numpy_and_penalize_outlier():
    extent = 160 + 96j
    points, weights = (
        get_cell_centres(extent),
        torch.ones(get_cell_centres(extent).shape).double().requires_grad_(),
    )
    offsets = np.full(points.shape, 1 + 2j)
    offsets[2, 3] = 9
    model, numpy_model = get_smooth_flow_model(extent, torch), get_smooth_flow_model(extent)
    field = model.evaluate_at_cells(model.fit_coefficients(torch.asarray(offsets), weights))
    _, shift = fit_similarity(torch.asarray(points), torch.asarray(offsets), weights)
    assert field.numpy(force=True) == pytest.approx(
        numpy_model.evaluate_at_cells(numpy_model.fit_coefficients(offsets, np.ones(points.shape)))
    )
    for actual in (field, shift):
        (gradient,) = torch.autograd.grad(losses.compute_motion_loss(actual, torch.tensor(1 + 2j)), weights)
        assert gradient.argmax() == 2 * points.shape[1] + 3
