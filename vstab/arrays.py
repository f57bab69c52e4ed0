"""Stabilization of images held as arrays, such as those from OpenCV, imageio or a camera."""

from collections.abc import Callable, Iterable, Iterator

import cv2
import numpy as np

from vstab.config import StabilizerConfig
from vstab.devices import CPU
from vstab.frame import Frame
from vstab.stabilizer import stabilize_frames
from vstab.warp import Warp

# Green is closest to luma, and is the middle channel of both RGB and BGR. The swap is its own inverse.
_GREEN_FIRST = (1, 0, 2)


def stabilize_arrays(
    images: Iterable[np.ndarray],
    config: StabilizerConfig | None = None,
    *,
    frame_rate: float = 30.0,
    device: str = CPU,
    on_warp: Callable[[Warp], object] | None = None,
) -> Iterator[np.ndarray]:
    """Yield one stabilized image for each image, in order, at most `config.lookahead_s` behind the input.

    Args:
        images: uint8 or full-range uint16 arrays: (height, width) for grey, (height, width, 3) for RGB or
            BGR. They are copied, so one buffer can be reused.
        config: The defaults if None.
        frame_rate: Frames per second, which determines the smoothing window in frames.
        device: As for `stabilize_frames`.
        on_warp: As for `stabilize_frames`.
    """
    if not frame_rate > 0:
        raise ValueError(f"frame_rate must be above 0, not {frame_rate}")
    frames = (convert_array_to_frame(image, index / frame_rate) for index, image in enumerate(images))
    for frame, _ in stabilize_frames(frames, config, device=device, on_warp=on_warp):
        yield convert_frame_to_array(frame)


def convert_frame_to_array(frame: Frame) -> np.ndarray:
    """Return `frame` as an image array: the inverse of `convert_array_to_frame`."""
    return cv2.merge([frame.planes[index] for index in _GREEN_FIRST]) if frame.is_rgb else frame.planes[0]


def convert_array_to_frame(image: np.ndarray, time_s: float) -> Frame:
    """Return a copy of `image` as a `Frame` with the timestamp `time_s`."""
    if image.ndim < 2 or image.shape[2:] not in ((), (3,)) or image.dtype not in (np.uint8, np.uint16):
        raise ValueError(
            "an image must be uint8 or uint16 with shape (height, width) or (height, width, 3), "
            f"not {image.dtype} with shape {image.shape}"
        )
    is_rgb = image.ndim == 3
    planes = tuple(cv2.extractChannel(image, index) for index in _GREEN_FIRST) if is_rgb else (image.copy(),)
    return Frame(planes=planes, time_s=time_s, bit_depth=8 * image.itemsize, is_rgb=is_rgb)
