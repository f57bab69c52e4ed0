"""A buffer of recent frames, so that targets can be tracked in both directions with one decode."""

import cv2
import numpy as np

from trackclean.boxes import get_centres
from trackclean.pyramid import ImagePyramid
from vstab.frame import MIN_SIDE_PX
from vstab.motion.flow import Pyramid, build_pyramid, measure_flow
from vstab.motion.robust import compute_background_weights, compute_cell_quality, fit_robust_similarity

_CAMERA_SIDE_PX = 128
"""Camera motion only centres the search and covers frames where the target is lost, so it can be coarse."""


class FrameBuffer:
    """Image pyramids by frame index, and the camera motion between them, measured once for all tracks."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._images: dict[int, ImagePyramid] = {}
        self._flow_pyramids: dict[int, Pyramid] = {}
        self._camera_motions: dict[int, np.ndarray] = {}

    def add_frame(self, index: int, image: ImagePyramid | None) -> None:
        if image:
            self._images[index] = image
        # Indices increase, but can skip frames.
        while (oldest := next(iter(self._images), index)) <= index - self._capacity:
            for cache in (self._images, self._flow_pyramids, self._camera_motions):
                cache.pop(oldest, None)

    def __getitem__(self, index: int) -> ImagePyramid:
        return self._images[index]

    def __contains__(self, index: int) -> bool:
        return index in self._images

    def get_camera_shift(self, box: np.ndarray, index: int, to_index: int) -> np.ndarray:
        """Return the camera-induced shift of `box`'s centre from frame `index` to the adjacent `to_index`."""
        earlier = min(index, to_index)
        if earlier not in self._camera_motions:
            self._camera_motions[earlier] = self._measure_camera(earlier)
        return (self._camera_motions[earlier] @ np.array([*get_centres(box), 1])) * (to_index - index)

    def _measure_camera(self, index: int) -> np.ndarray:
        """Return the 2x3 matrix from a full-size point in frame `index` to its shift in the next frame."""
        flow = measure_flow(self._get_flow_pyramid(index), self._get_flow_pyramid(index + 1))
        quality = compute_cell_quality(flow)
        if not quality.any():
            return np.zeros((2, 3))
        motion = fit_robust_similarity(flow, compute_background_weights(flow, quality))
        shift = motion.build_pixel_matrix(flow.extent) - np.eye(2, 3)
        scales = np.array(self[index].size_px) / (flow.extent.real, flow.extent.imag)
        return scales[:, None] * shift / (*scales, 1)

    def _get_flow_pyramid(self, index: int) -> Pyramid:
        if index not in self._flow_pyramids:
            image = self[index]
            reduction = max(1, max(image.size_px) / _CAMERA_SIDE_PX)
            size = [max(MIN_SIDE_PX, round(side / reduction)) for side in image.size_px]
            grey = cv2.cvtColor(image.get_level(reduction)[0], cv2.COLOR_BGR2GRAY)
            self._flow_pyramids[index] = build_pyramid(cv2.resize(grey, size))
        return self._flow_pyramids[index]
