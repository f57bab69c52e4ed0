"""The three networks as torch modules, on tensors of (batch, channels, rows, columns), and their weights."""

from collections.abc import Sequence
from itertools import pairwise
from os import PathLike
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional

from vstab.config import SHIPPED_WEIGHTS
from vstab.networks.architecture import MARGIN_DILATIONS, run_coarse_unet, run_fine_unet, run_gated_stack
from vstab.networks.features import COARSE_CHANNEL_COUNT, FINE_CHANNEL_COUNT
from vstab.networks.weights import STABILIZER_KIND, read_arrays, write_arrays
from vstab.render.margin_features import MARGIN_CHANNEL_COUNT, MASK_CHANNEL, PRIOR_LOGIT_CHANNEL

_MARGIN_WIDTH, _POOLED_SIZE = 8, 3


class TorchLayers(nn.Module):
    """A module that implements `Layers` with its own convolutions."""

    def apply_convolution(self, name: str, x: Tensor, *, dilation: int = 1, relu: bool = False) -> Tensor:
        weight, bias = self.get_parameter(f"{name}.weight"), self.get_parameter(f"{name}.bias")
        x = functional.conv2d(x, weight, bias, padding="same", dilation=(1, dilation))
        return x.relu() if relu else x

    def pool_local(self, x: Tensor, *, is_max: bool) -> Tensor:
        return (functional.max_pool2d if is_max else functional.avg_pool2d)(x, 2, ceil_mode=True)

    def pool_global(self, x: Tensor) -> Tensor:
        return x.mean((2, 3), keepdim=True)

    def upsample_add(self, x: Tensor, smaller: Tensor) -> Tensor:
        return (x + functional.interpolate(smaller, x.shape[2:], mode="bilinear")).relu()

    def apply_gate(self, x: Tensor) -> Tensor:
        values, gates = x.chunk(2, 1)
        return functional.elu(values) * gates.sigmoid()


def _create_gated_layer(channel_count: int, kernel_size: int) -> nn.Module:
    return nn.ModuleDict({"both": nn.Conv2d(channel_count, 2 * _MARGIN_WIDTH, kernel_size)})


class MarginNet(TorchLayers):
    """Gated convolutions that predict the blend weight of earlier against later frames, per margin cell."""

    def __init__(self) -> None:
        super().__init__()
        self.entry = _create_gated_layer(MARGIN_CHANNEL_COUNT, 1)
        self.layers = nn.ModuleList(_create_gated_layer(_MARGIN_WIDTH, 3) for _ in MARGIN_DILATIONS)
        self.exit = nn.Conv2d(_MARGIN_WIDTH, 1, 1)
        for parameter in self.exit.parameters():
            nn.init.zeros_(parameter)

    def forward(self, channels: Tensor) -> Tensor:
        """Return the earlier frames' weight per cell, for zero-padded `MarginFeatures.channels`."""
        channels = channels.contiguous()  # With channels last, the gates are three times slower.
        correction = run_gated_stack(self, channels, channels[:, MASK_CHANNEL, None])
        return (correction[:, 0].float() + channels[:, PRIOR_LOGIT_CHANNEL]).sigmoid()


class _Trunk(nn.Module):
    """The convolutions of a U-Net."""

    def __init__(self, channel_count: int, widths: Sequence[int]) -> None:
        super().__init__()
        self.entry = nn.Conv2d(channel_count, widths[0], 1)
        self.down = nn.ModuleList(nn.Conv2d(a, b, 3) for a, b in pairwise([widths[0], *widths]))
        self.whole = nn.Conv2d(widths[-1], widths[-1], 1)
        self.up = nn.ModuleList(nn.Conv2d(a, b, 3) for a, b in pairwise(reversed(widths)))
        self.exit = nn.Conv2d(widths[0], widths[0], 1)


class CoarseNet(TorchLayers):
    """A U-Net and fully connected layers, from flow to the paper's pose and to per-cell confidence."""

    def __init__(self) -> None:
        super().__init__()
        self.trunk = _Trunk(COARSE_CHANNEL_COUNT, (16, 24, 32, 32))
        self.trust = nn.Conv2d(16, 1, 1)
        self.pose = nn.Sequential(nn.Linear((16 + 2) * _POOLED_SIZE**2, 64), nn.ReLU(), nn.Linear(64, 3))

    def forward(self, channels: Tensor, unit_px: Tensor, extent: complex) -> tuple[Tensor, Tensor]:
        """Return (batch, 3) poses (x_px, y_px, angle_rad) and (batch, rows, columns) confidence logits."""
        logits, features, _ = run_coarse_unet(self, channels.contiguous(memory_format=torch.channels_last))
        attention = _compute_attention(channels, logits)
        weighted = torch.cat([channels[:, :2], features], 1) * attention
        sums = functional.adaptive_avg_pool2d(weighted, _POOLED_SIZE)
        weights = functional.adaptive_avg_pool2d(attention, _POOLED_SIZE)
        pose = self.pose((sums / (weights.mean((2, 3), keepdim=True) + 1e-6)).flatten(1)).float()
        return pose * unit_px[:, None] * pose.new_tensor([1, 1, 2 / abs(extent)]), logits[:, 0].float()


class FineNet(TorchLayers):
    """A small U-Net with the paper's flow output, smoothed by average pooling, and per-cell confidence."""

    def __init__(self) -> None:
        super().__init__()
        self.trunk = _Trunk(FINE_CHANNEL_COUNT, (16, 16, 24, 24))
        self.trust = nn.Conv2d(16, 1, 1)
        self.flow = nn.Conv2d(16, 2, 1)

    def forward(self, channels: Tensor, unit_px: Tensor) -> tuple[Tensor, Tensor]:
        """Return (batch, 2, rows, columns) smooth flow, edge to edge at half size, and confidence logits."""
        logits, _, decoded = run_fine_unet(self, channels.contiguous(memory_format=torch.channels_last))
        attention = _compute_attention(channels, logits)
        weighted = torch.cat([channels[:, :2] * attention, attention], 1)
        pooled = functional.adaptive_avg_pool2d(weighted, decoded.shape[2:])
        smooth = _apply_box_blur(_apply_box_blur(torch.cat([pooled, 0.1 * self.flow(decoded)], 1))).float()
        flow = smooth[:, :2] / (smooth[:, 2:3] + 0.02) + smooth[:, 3:]
        return flow * unit_px[:, None, None, None], logits[:, 0].float()


def _compute_attention(channels: Tensor, logits: Tensor) -> Tensor:
    """Return the weights with which the direct outputs pool cells: their confidence, or 0 without flow."""
    return (logits.detach().sigmoid() + 1e-4) * (channels[:, :2] != 0).any(1, keepdim=True)


def _apply_box_blur(x: Tensor) -> Tensor:
    return functional.avg_pool2d(x, 3, 1, 1, count_include_pad=False)


def resample_field(field: Tensor, shape: Sequence[int]) -> Tensor:
    """Return a batch of Fine-Net's fields as complex offsets on a grid of vertices of `shape`."""
    x, y = functional.interpolate(field, tuple(shape), mode="bilinear", align_corners=True).unbind(1)
    return torch.complex(x, y)


class Networks(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.coarse, self.fine, self.margin = CoarseNet(), FineNet(), MarginNet()


def load_networks(path: str | PathLike[str] | None = None) -> Networks:
    """Return the networks of the weights file at `path`, or the bundled ones if it is None."""
    networks = Networks()
    load_weights(networks, path or SHIPPED_WEIGHTS, STABILIZER_KIND)
    return networks


def save_weights(module: nn.Module, path: Path, kind: str) -> None:
    """Write the state of `module` to `path`, tagged with the `kind` that `load_weights` checks."""
    tensors = module.state_dict().items()
    write_arrays({name: tensor.contiguous().numpy(force=True) for name, tensor in tensors}, path, kind)


def load_weights(module: nn.Module, path: str | PathLike[str], kind: str) -> None:
    """Load `path` into `module`. Raise `WeightsError` if it is corrupt or has another `kind` or shape."""
    arrays = read_arrays(path, kind, {name: tensor.shape for name, tensor in module.state_dict().items()})
    module.load_state_dict({name: torch.tensor(array) for name, array in arrays.items()})
