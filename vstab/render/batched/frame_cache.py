"""A cache of source frames in device memory."""

from collections.abc import Iterable
from itertools import groupby

import numpy as np
import torch
from torch import Tensor

from vstab.frame import Frame


class DeviceFrameCache:
    """Holds frames with the layout of `template`. Consecutive planes of one shape are sampled as a group."""

    def __init__(self, template: Frame, device: str) -> None:
        self._device, self._dtype = torch.device(device), template.planes[0].dtype
        runs = groupby(range(len(template.planes)), lambda index: template.planes[index].shape)
        self.plane_groups = [list(indices) for _, indices in runs]
        # torch cannot index uint16 on every device.
        dtype = torch.uint8 if self._dtype == np.uint8 else torch.int16
        self.groups = [
            torch.empty((0, len(group), *template.planes[group[0]].shape), dtype=dtype, device=device)
            for group in self.plane_groups
        ]
        """One (slots, planes, height, width) tensor per group. Read samples through `convert_to_float`."""
        self.slots: dict[Frame, int] = {}

    def retain_frames(self, frames: Iterable[Frame]) -> None:
        """Upload those of `frames` that are not cached, and evict all other frames."""
        requested = dict.fromkeys(frames)
        self.slots = {frame: slot for frame, slot in self.slots.items() if frame in requested}
        if (extra_count := len(requested) - len(self.groups[0])) > 0:
            self.groups = [torch.cat([x, x.new_empty(extra_count, *x.shape[1:])]) for x in self.groups]
        free_slots = set(range(len(self.groups[0]))).difference(self.slots.values())
        for frame in requested:
            if frame not in self.slots:
                self.slots[frame] = free_slots.pop()
                self._upload_frame(frame)

    def upload_array(self, array: np.ndarray) -> Tensor:
        """Copy a small `array` to the device, without waiting for the work queued there."""
        tensor = torch.from_numpy(array)
        return tensor.pin_memory().to(self._device, non_blocking=True) if self._is_cuda else tensor

    @property
    def _is_cuda(self) -> bool:
        return self._device.type == "cuda"

    def _upload_frame(self, frame: Frame) -> None:
        for group, indices in zip(self.groups, self.plane_groups, strict=True):
            # torch does not reuse pinned memory until the copy from it has ended.
            staging = torch.empty(group.shape[1:], dtype=group.dtype, pin_memory=self._is_cuda)
            np.stack([frame.planes[index] for index in indices], out=staging.numpy().view(self._dtype))
            group[self.slots[frame]].copy_(staging, non_blocking=True)


def convert_to_float(samples: Tensor) -> Tensor:
    """Return cached `samples` as floats. int16 storage is reinterpreted as uint16."""
    return (samples.view(torch.uint16) if samples.dtype == torch.int16 else samples).float()
