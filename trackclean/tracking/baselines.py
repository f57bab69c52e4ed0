"""Trackers that need no training."""

import cv2
import numpy as np

_MIN_SIDE_PX = 4
"""OpenCV's correlation filters fail on smaller boxes."""


class Static:
    """Returns the initial box for every frame."""

    def init(self, image: np.ndarray, box: np.ndarray) -> None:
        self._box = np.array(box, float)

    def update(self, image: np.ndarray) -> np.ndarray:
        return self._box.copy()


class _OpenCvTracker:
    """Adapts an OpenCV tracker. Returns the previous box while the target is reported as lost.

    The initial box is rounded, clipped to the image, and enlarged to at least `_MIN_SIDE_PX`.
    """

    _tracker_class: type[cv2.TrackerCSRT | cv2.TrackerKCF]

    def init(self, image: np.ndarray, box: np.ndarray) -> None:
        size_px = np.array(image.shape[1::-1])
        top_left = np.clip(np.round(box[:2]), 0, size_px - _MIN_SIDE_PX)
        bottom_right = np.clip(np.round(box[:2] + box[2:]), top_left + _MIN_SIDE_PX, size_px)
        self._box, self._tracker = np.array(box, float), self._tracker_class.create()
        rectangle = [*map(int, top_left), *map(int, bottom_right - top_left)]
        self._tracker.init(cv2.cvtColor(image, cv2.COLOR_RGB2BGR), rectangle)

    def update(self, image: np.ndarray) -> np.ndarray:
        is_found, box = self._tracker.update(cv2.cvtColor(image, cv2.COLOR_RGB2BGR))
        if is_found:
            self._box = np.array(box, float)
        return self._box.copy()


class Csrt(_OpenCvTracker):
    """OpenCV's correlation filter with channel and spatial reliability."""

    _tracker_class = cv2.TrackerCSRT


class Kcf(_OpenCvTracker):
    """OpenCV's kernelized correlation filter."""

    _tracker_class = cv2.TrackerKCF
