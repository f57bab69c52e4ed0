"""A frame in its native planes, and the downscaled luma on which motion is measured."""

from dataclasses import dataclass

import cv2
import numpy as np

ANALYSIS_LONG_SIDE_PX = 640
MIN_SIDE_PX = 48


@dataclass(frozen=True, kw_only=True, eq=False)
class Frame:
    """One frame as stored, before any display rotation is applied."""

    planes: tuple[np.ndarray, ...]
    """2-D uint8 or uint16 arrays whose rows are contiguous but may be padded. Luma comes first; the
    others cover the same scene, possibly subsampled. They may be a decoder's memory: never write to them."""
    time_s: float
    """Presentation time."""
    bit_depth: int = 8
    """Bits used in each sample."""
    pixel_aspect: float = 1.0
    """A pixel's width over its height."""
    is_rgb: bool = False
    """Whether the planes are primary colours, green first, instead of luma and chroma."""

    def __post_init__(self) -> None:
        # The kernels do not check bounds, so these checks keep them inside the arrays.
        dtype = np.uint8 if self.bit_depth == 8 else np.uint16
        if not self.planes:
            raise ValueError("planes must contain at least one array, not 0")
        if not 8 <= self.bit_depth <= 16:
            raise ValueError(f"bit_depth must be from 8 to 16, not {self.bit_depth}")
        for plane in self.planes:
            if plane.ndim != 2 or not plane.size or plane.dtype != dtype:
                raise ValueError(f"planes must be 2-D {dtype.__name__}, not {plane.dtype} of {plane.shape}")
            if plane.shape[1] > 1 and plane.strides[1] != plane.itemsize:
                raise ValueError(
                    f"plane rows must be contiguous (np.ascontiguousarray), not {plane.strides=}"
                )

    @property
    def width_px(self) -> int:
        return self.planes[0].shape[1]

    @property
    def height_px(self) -> int:
        return self.planes[0].shape[0]


def downscale_luma(frame: Frame) -> np.ndarray:
    """Return 8-bit luma with square pixels, at most 640 px on the long side. It may be a view of `frame`."""
    display_size = (frame.width_px * frame.pixel_aspect, frame.height_px)
    scale = min(1, ANALYSIS_LONG_SIDE_PX / max(display_size))
    width, height = (max(MIN_SIDE_PX, round(side * scale)) for side in display_size)
    luma = frame.planes[0]
    # OpenCV's area filter is many times faster at a ratio of exactly 2.
    while luma.shape[1] >= 2 * width and luma.shape[0] >= 2 * height and not any(s % 2 for s in luma.shape):
        luma = cv2.resize(luma, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    if luma.shape != (height, width):
        method = cv2.INTER_AREA if luma.shape[1] > 2 * width else cv2.INTER_LINEAR
        luma = cv2.resize(luma, (width, height), interpolation=method)
    return luma if luma.dtype == np.uint8 else cv2.convertScaleAbs(luma, alpha=2.0 ** (8 - frame.bit_depth))
