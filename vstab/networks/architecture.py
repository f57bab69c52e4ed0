"""The networks' layer graphs, shared by the torch backend (also used in training) and the numba backend."""

from functools import partial
from typing import Any, Protocol

Batch = Any
"""Feature maps, in the memory layout of the `Layers` implementation."""

UNET_LEVEL_COUNT = 4
MARGIN_DILATIONS = (1, 2, 4)
"""Strips are only a few cells deep, so convolutions are dilated only along their length."""


class Layers(Protocol):
    """A network's convolutions, by their names in the weights file, and its parameter-free operations."""

    def apply_convolution(self, name: str, x: Batch, *, dilation: int = 1, relu: bool = False) -> Batch: ...

    def pool_local(self, x: Batch, *, is_max: bool) -> Batch:
        """Return the maximum (if `is_max`) or mean of each 2 by 2 cells. An odd size is rounded up."""

    def pool_global(self, x: Batch) -> Batch:
        """Return the mean of each feature map, as a map of one cell."""

    def upsample_add(self, x: Batch, smaller: Batch) -> Batch:
        """Return the ReLU of `x` plus `smaller`, which is upsampled bilinearly."""

    def apply_gate(self, x: Batch) -> Batch:
        """Return the ELU of the first half of the channels, times the sigmoid of the second."""


def _run_unet(layers: Layers, channels: Batch, *, is_max: bool) -> tuple[Batch, Batch, Batch]:
    """Return the confidence logits, the features that produce them, and the half-size features before those.

    Any grid size is valid. The lowest level also receives the global mean.
    """
    x, skips = layers.apply_convolution("trunk.entry", channels, relu=True), []
    for level in range(UNET_LEVEL_COUNT):
        x = layers.pool_local(x, is_max=is_max) if level else x
        skips.append(x := layers.apply_convolution(f"trunk.down.{level}", x, relu=True))
    decoded = layers.apply_convolution("trunk.whole", layers.pool_global(x))
    for level in range(UNET_LEVEL_COUNT - 1):
        decoded = layers.apply_convolution(f"trunk.up.{level}", layers.upsample_add(skips.pop(), decoded))
    features = layers.apply_convolution("trunk.exit", layers.upsample_add(skips.pop(), decoded), relu=True)
    return layers.apply_convolution("trust", features), features, decoded


run_coarse_unet, run_fine_unet = partial(_run_unet, is_max=True), partial(_run_unet, is_max=False)


def run_gated_stack(layers: Layers, channels: Batch, is_cell: Batch | None = None) -> Batch:
    """Return Margin-Net's correction to the prior logits. `is_cell` masks the padding of a batch, if any."""

    def apply_gated_layer(name: str, x: Batch, dilation: int) -> Batch:
        x = layers.apply_gate(layers.apply_convolution(f"{name}.both", x, dilation=dilation))
        return x if is_cell is None else x * is_cell

    x = apply_gated_layer("entry", channels, 1)
    for index, dilation in enumerate(MARGIN_DILATIONS):
        x = x + apply_gated_layer(f"layers.{index}", x, dilation)
    return layers.apply_convolution("exit", x)
