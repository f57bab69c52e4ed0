"""Square crops of a box and its context, for a box of any size and aspect ratio."""

import cv2
import numpy as np

from trackclean.frames import DecodedFrame


class ImagePyramid:
    """A colour frame and its half-size levels, which are computed on demand."""

    def __init__(self, frame: DecodedFrame) -> None:
        if frame.pixels.shape[2:] != (3,):  # Kernels read its crops unchecked.
            raise ValueError(f"frame must have three channels, not the shape {frame.pixels.shape}")
        self.size_px = frame.size_px
        self._reduction = frame.reduction
        self._levels = [frame.pixels]

    def has_overlap(self, box: np.ndarray) -> bool:
        """Return whether any part of `box` is inside the frame."""
        left, top, width, height = box.tolist()
        return -width < left < self.size_px[0] and -height < top < self.size_px[1]

    def get_level(self, max_reduction: float) -> tuple[np.ndarray, int]:
        """Return the smallest level whose reduction is at most `max_reduction`, and that reduction."""
        level = 0
        while self._reduction << level + 1 <= max_reduction and min(self._levels[level].shape[:2]) >= 16:
            level += 1
            if level == len(self._levels):
                last = self._levels[-1]
                even = last[: last.shape[0] // 2 * 2, : last.shape[1] // 2 * 2]
                self._levels.append(cv2.resize(even, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA))
        return self._levels[level], self._reduction << level

    def crop_box(self, box: np.ndarray, context: float, side_px: int) -> np.ndarray:
        """Resample `box`, scaled by `context` about its centre, to `side_px` square. Edges are replicated."""
        left, top, width, height = box.tolist()
        step_x, step_y = width * context / side_px, height * context / side_px
        pixels, reduction = self.get_level(1.2 * (step_x * step_y) ** 0.5)
        x = (left + width * (1 - context) / 2 + step_x / 2) / reduction - 0.5
        y = (top + height * (1 - context) / 2 + step_y / 2) / reduction - 0.5
        matrix = np.array([[step_x / reduction, 0, x], [0, step_y / reduction, y]])
        flags, size = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP, (side_px, side_px)
        return cv2.warpAffine(pixels, matrix, size, flags=flags, borderMode=cv2.BORDER_REPLICATE)
