"""The three networks with their losses: maps a batch to named scalar metrics."""

import torch
from torch import Tensor, nn

from vstab.motion.fit import fit_similarity, get_smooth_flow_model
from vstab.motion.flow import get_cell_centres
from vstab.networks.models import Networks, resample_field
from vstab.render.margin_features import EARLIER, LATER, OWN
from vstab.training.course import Batch
from vstab.training.stabilizer import losses
from vstab.training.stabilizer.samples import PATCH_PX

type Metrics = dict[str, Tensor]

_STRIDE_PX = 4
"""Images are compared on a grid with this stride, at a sixteenth of the cost."""
_LOSS_WEIGHTS = {
    "coarse": 1.0,
    "fine": 1.0,
    "margin": 1.0,
    "margin_ghosts": 0.5,
    "coarse_trust": 2.0,
    "coarse_fit": 0.1,
    "coarse_direct": 0.2,
    "fine_trust": 0.3,
    "fine_fit": 1.0,
    "fine_direct": 0.2,
}


class ModelWithLoss(nn.Module):
    """Returns the weighted sum "loss" and its terms. Their names are stored in the metrics table."""

    def __init__(self, networks: Networks) -> None:
        super().__init__()
        self.networks = networks

    def forward(self, batch: Batch) -> Metrics:
        patch, scene, margin = (
            {name.removeprefix(kind): tensor for name, tensor in batch.items() if name.startswith(kind)}
            for kind in ("patch_", "scene_", "margin_")
        )
        metrics = self._compute_patch_losses(patch) | self._compute_scene_losses(scene)
        metrics |= self._compute_margin_losses(margin)
        loss = torch.stack([weight * metrics[name] for name, weight in _LOSS_WEIGHTS.items()]).sum()
        return {"loss": loss, **metrics}

    def _compute_patch_losses(self, batch: Batch) -> Metrics:
        pair_shape, units_px = batch["targets"].shape[:2], batch["units_px"].flatten(0, 1)
        poses, _ = self.networks.coarse(batch["coarse"].flatten(0, 1), units_px[:, 0], PATCH_PX * (1 + 1j))
        fields, _ = self.networks.fine(batch["fine"].flatten(0, 1), units_px[:, 1])
        axis = torch.arange(0, PATCH_PX, _STRIDE_PX, device=poses.device) - (PATCH_PX - 1) / 2
        points = axis + 1j * axis[:, None]
        initial = batch["initial_motion"][..., None, None]
        rigid = _apply_poses(poses, points).unflatten(0, pair_shape)
        residual = resample_field(fields, points.shape).unflatten(0, pair_shape)
        smooth = initial[:, :, 0] * points + initial[:, :, 1] + residual
        image, targets = batch["image"] / 255, batch["targets"][..., ::_STRIDE_PX, ::_STRIDE_PX] / 255
        return {
            "coarse": losses.compute_coarse_loss(
                losses.compute_augmentation_loss(image, rigid, targets),
                losses.compute_parameter_loss(poses.unflatten(0, pair_shape)[:, 0], batch["pose"]),
                losses.compute_neighbour_loss(image, rigid, targets),
            ),
            "fine": losses.compute_fine_loss(
                losses.compute_augmentation_loss(image, smooth, targets),
                losses.compute_neighbour_loss(image, smooth, targets),
            ),
        }

    def _compute_scene_losses(self, batch: Batch) -> Metrics:
        extent, units_px = complex(*batch["extent"].tolist()), batch["units_px"]
        quality, offsets, truth = batch["quality"], batch["offsets"], batch["truth"]
        points = torch.asarray(get_cell_centres(extent), device=offsets.device)
        poses, coarse_logits = self.networks.coarse(batch["coarse"], units_px[:, 0], extent)
        fields, fine_logits = self.networks.fine(batch["fine"], units_px[:, 1])

        factor, shift = fit_similarity(points, offsets, quality * coarse_logits.sigmoid())
        fitted = factor[:, None, None] * points + shift[:, None, None]
        model = get_smooth_flow_model(extent, torch, offsets.device)
        smooth = model.evaluate_at_cells(
            model.fit_coefficients(batch["residual"], quality * fine_logits.sigmoid())
        )
        true_residual = batch["residual"] + truth - offsets
        scale_px = 0.1 * units_px[..., None, None]
        direct_points, true_points = _apply_poses(poses, points), _apply_poses(batch["pose"], points)
        return {
            "coarse_trust": losses.compute_confidence_loss(coarse_logits, batch["is_background"], quality),
            "coarse_fit": losses.compute_motion_loss(fitted, points + truth),
            "coarse_direct": losses.compute_motion_loss(direct_points, true_points, scale_px[:, 0]),
            "fine_trust": losses.compute_confidence_loss(fine_logits, batch["is_background"], quality),
            "fine_fit": losses.compute_motion_loss(smooth, true_residual),
            "fine_direct": losses.compute_motion_loss(
                resample_field(fields, points.shape), true_residual, scale_px[:, 1]
            ),
        }

    def _compute_margin_losses(self, batch: Batch) -> Metrics:
        weights = self.networks.margin(batch["channels"].permute(0, 3, 1, 2))[..., None]
        blocks, is_valid = (batch["blocks"].float() / 255).unbind(3), batch["is_valid"][..., None].unbind(3)
        # Only cells that both directions cover are blended. The frame's own cells show which aligns better.
        is_blended = is_valid[EARLIER] & is_valid[LATER] & is_valid[-1]
        filled = (weights * blocks[EARLIER] + (1 - weights) * blocks[LATER]) * is_blended
        arguments = filled, blocks[-1] * is_blended, ~is_valid[OWN]
        loss, ghosting = losses.compute_margin_loss(*arguments), losses.compute_ghosting_loss(*arguments)
        return {"margin": loss, "margin_ghosts": ghosting}


def _apply_poses(poses: Tensor, points: Tensor) -> Tensor:
    x_px, y_px, angle_rad = poses.T[..., None, None]
    return torch.exp(1j * angle_rad) * points + torch.complex(x_px, y_px)
