"""The losses of the paper's section 4, and three additional ones. Each is a mean over the batch.

Images are (batch, height, width), from 0 to 1. Points are complex image coordinates, as in `vstab.geometry`.
"""

import torch
from torch import Tensor
from torch.nn import functional

from vstab.training.stabilizer.samples import MAX_ROTATION_RAD, MAX_SHIFT_PX

ALPHA, BETA, GAMMA = 1.0, 1.0, 0.1
_GHOSTING_SCALE = 2e-5


def compute_warp_error(image: Tensor, points: Tensor, target: Tensor) -> Tensor:
    """Return the L1 distance between `target` and `image` sampled at `points`, with 0 outside the image."""
    height, width = image.shape[1:]
    grid = torch.stack([points.real * 2 / width, points.imag * 2 / height], -1)
    return (functional.grid_sample(image[:, None], grid, align_corners=False)[:, 0] - target).abs().mean()


def compute_augmentation_loss(image: Tensor, points: Tensor, targets: Tensor) -> Tensor:
    """Return L_t for rigid `points`, or L_f for smooth ones. Target 0 of (batch, targets, ...) is T(I)."""
    return compute_warp_error(image, points[:, 0], targets[:, 0])


def compute_neighbour_loss(image: Tensor, points: Tensor, targets: Tensor) -> Tensor:
    """Return L_n for rigid `points`, or L_N for smooth ones: a sum over the targets after the first."""
    errors = [compute_warp_error(image, points[:, k], targets[:, k]) for k in range(1, targets.shape[1])]
    return torch.stack(errors).sum()


def compute_parameter_loss(pose: Tensor, truth: Tensor) -> Tensor:
    """Return L_p, with shifts and rotations each normalized by the augmentation's bound."""
    bounds = pose.new_tensor([MAX_SHIFT_PX, MAX_SHIFT_PX, MAX_ROTATION_RAD])
    return ((pose - truth) / bounds).abs().sum(-1).mean()


def compute_coarse_loss(augmentation: Tensor, parameters: Tensor, neighbours: Tensor) -> Tensor:
    """Return L_C, the weighted sum of L_t, L_p and L_n."""
    return ALPHA * augmentation + BETA * parameters + GAMMA * neighbours


def compute_fine_loss(augmentation: Tensor, neighbours: Tensor) -> Tensor:
    """Return L_F, the weighted sum of L_f and L_N."""
    return ALPHA * augmentation + GAMMA * neighbours


def compute_global_loss(filled: Tensor, truth: Tensor) -> Tensor:
    """Return L_g, the L1 error of `filled` over all pixels."""
    return (filled - truth).abs().mean()


def compute_local_loss(filled: Tensor, truth: Tensor, mask: Tensor) -> Tensor:
    """Return L_l, the L1 error of `filled` within `mask`."""
    return (mask * (filled - truth)).abs().mean()


def compute_margin_loss(filled: Tensor, truth: Tensor, mask: Tensor) -> Tensor:
    """Return L_M, the sum of L_g and L_l."""
    return compute_global_loss(filled, truth) + compute_local_loss(filled, truth, mask)


def compute_ghosting_loss(filled: Tensor, truth: Tensor, mask: Tensor) -> Tensor:
    """Return the log of each margin's squared error. L1 alone selects one layer, at times the wrong one."""
    return torch.log1p((mask * (filled - truth) ** 2).flatten(1).mean(1) / _GHOSTING_SCALE).mean()


def compute_confidence_loss(logits: Tensor, is_background: Tensor, quality: Tensor) -> Tensor:
    """Return the cross-entropy of the confidence `logits` against `is_background`, weighted by `quality`."""
    return functional.binary_cross_entropy_with_logits(logits, is_background.to(logits), quality.to(logits))


def compute_motion_loss(offsets: Tensor, truth: Tensor, scale_px: Tensor | float = 0.05) -> Tensor:
    """Return the log distance of `offsets` from `truth`, so that outlier frames do not dominate the mean."""
    return torch.log1p((offsets - truth).abs() / scale_px).mean()
