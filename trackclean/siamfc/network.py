"""The network in its two sizes, and its weights file. Without padding it is translation-equivariant."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor, nn

from trackclean.siamfc.config import Size
from vstab.networks.models import load_weights, save_weights

_GAIN = 10.0
"""Scales a mean feature product to a logit. The remaining scale is learned by the features."""
_KIND = "steadytrack {size} SiamFC 1"
"""The weights file's type tag. Increment the number when the networks or their inputs change."""


class Layer(NamedTuple):
    channels: int
    kernel_size: int
    stride: int = 1
    groups: int = 1
    has_pooling: bool = False


@dataclass(frozen=True, kw_only=True)
class Architecture:
    """The layers, and the side lengths of the two square input crops."""

    layers: tuple[Layer, ...]
    exemplar_px: int
    search_px: int
    stride_px: int
    """The distance between adjacent response cells, in search crop pixels."""
    positive_radius_px: float
    """Response cells within this many search crop pixels of the target are positives."""


ARCHITECTURES: dict[Size, Architecture] = {
    "small": Architecture(
        layers=(Layer(16, 3, stride=2), Layer(32, 3, stride=2), Layer(32, 3), Layer(32, 3)),
        exemplar_px=47,
        search_px=95,
        stride_px=4,
        positive_radius_px=5,
    ),
    "full": Architecture(
        layers=(
            Layer(96, 11, stride=2, has_pooling=True),
            Layer(256, 5, groups=2, has_pooling=True),
            Layer(384, 3),
            Layer(384, 3, groups=2),
            Layer(256, 3, groups=2),
        ),
        exemplar_px=127,
        search_px=255,
        stride_px=8,
        positive_radius_px=16,
    ),
}


class SiamNet(nn.Module):
    """Crops are RGB uint8, (samples, side, side, 3)."""

    def __init__(self, size: Size) -> None:
        super().__init__()
        self.size, self.architecture = size, ARCHITECTURES[size]
        modules: list[nn.Module] = []
        channels = 3
        for number, layer in enumerate(self.architecture.layers, 1):
            is_last = number == len(self.architecture.layers)
            shape = channels, layer.channels, layer.kernel_size, layer.stride
            modules.append(nn.Conv2d(*shape, groups=layer.groups, bias=is_last))
            if not is_last:
                modules += [nn.BatchNorm2d(layer.channels), nn.ReLU(inplace=True)]
            if layer.has_pooling:
                modules.append(nn.MaxPool2d(3, 2))
            channels = layer.channels
        self.features = nn.Sequential(*modules)
        self.bias = nn.Parameter(torch.zeros(()))

    def embed_crops(self, crops: Tensor) -> Tensor:
        return self.features(crops.permute(0, 3, 1, 2).float().sub_(128).div_(64))

    def forward(self, exemplars: Tensor, searches: Tensor) -> Tensor:
        """Return logits, (samples, rows, columns), whose centre cell is the centre of the search crop."""
        # Both in one forward call, so DistributedDataParallel syncs BatchNorm buffers once per step.
        return (
            _GAIN * correlate_features(self.embed_crops(exemplars), self.embed_crops(searches)).float()
            + self.bias
        )


def correlate_features(exemplars: Tensor, searches: Tensor) -> Tensor:
    """Return the mean product of each exemplar's features with each window of its search features."""
    sample_count, channels, height, width = searches.shape
    # Depthwise convolution has faster CPU kernels than a grouped one with one output per group.
    products = nn.functional.conv2d(
        searches.reshape(1, sample_count * channels, height, width),
        exemplars.flatten(0, 1)[:, None],
        groups=sample_count * channels,
    )
    return products[0].unflatten(0, (sample_count, channels)).sum(1) / exemplars[0].numel()


def save_network(network: SiamNet, path: Path) -> None:
    """Write the weights of `network` to `path` as safetensors, tagged with its size."""
    save_weights(network, path, _KIND.format(size=network.size))


def load_network(path: Path) -> SiamNet:
    """Load the `save_network` file at `path` in eval mode, or raise `vstab.networks.weights.WeightsError`."""
    network = SiamNet(_read_network_size(path))
    load_weights(network, path, _KIND.format(size=network.size))
    return network.eval()


def _read_network_size(path: Path) -> Size:
    """Return the size in the file's metadata. An invalid file is reported later, by `load_weights`."""
    with suppress(OSError, SafetensorError), safe_open(path, "pt") as file:
        if _KIND.format(size="full") in str(file.metadata()):
            return "full"
    return "small"
