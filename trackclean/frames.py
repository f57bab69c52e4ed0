"""Access to a video's frames by index, decoded at a reduced size."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from io import BytesIO
from itertools import islice
from os import PathLike
from pathlib import Path
from typing import Literal, Protocol, runtime_checkable

import cv2
import numpy as np
from av.video.reformatter import ColorRange, VideoReformatter
from PIL import Image

from trackclean.track import Issue
from vstab.frame import Frame
from vstab.jpeg import CorruptJpegError, decode_jpeg
from vstab.video.demuxing import MAX_FRAME_PIXELS
from vstab.video.filenames import sort_numbered_images
from vstab.video.pixels import build_video_frame
from vstab.video.reader import VideoReader
from vstab.video.side_data import apply_orientation, parse_orientation

Reduction = Literal[1, 2, 4, 8]
FRAME_ISSUES = (Issue.UNREADABLE_FRAME, Issue.FRAME_SIZE_CHANGED, Issue.FROZEN_FRAME)
_FROZEN_LEVELS = 2
"""Maximum difference in grey levels between a frozen frame and the first frame, at any pixel."""


@dataclass(frozen=True, eq=False)
class DecodedFrame:
    pixels: np.ndarray
    """uint8: (height, width) for grey, (height, width, 3) for colour."""
    size_px: tuple[int, int]
    """Width and height of the full-size frame, whose pixels are the unit of boxes."""
    reduction: int
    """Downscaling factor of `pixels`. The top left corners of both sizes coincide."""


@runtime_checkable
class FrameSource(Protocol):
    """Random access to frames. Reading in increasing order is fastest."""

    def __len__(self) -> int: ...

    def read_frame(
        self, index: int, reduction: Reduction = 1, *, colour: bool = False
    ) -> DecodedFrame | None:
        """Return frame `index`, downscaled by `reduction`, or None if it cannot be decoded."""


class ImageFrames:
    """One image file per frame. EXIF orientation is ignored, as by the data sets' own loaders."""

    def __init__(self, paths: Sequence[str | PathLike[str]]) -> None:
        self._paths = paths

    def __len__(self) -> int:
        return len(self._paths)

    def read_frame(
        self, index: int, reduction: Reduction = 1, *, colour: bool = False
    ) -> DecodedFrame | None:
        try:
            data = Path(self._paths[index]).read_bytes()
        except FileNotFoundError:
            return None
        try:
            header = Image.open(BytesIO(data), formats=("JPEG", "PNG", "BMP", "TIFF", "WEBP", "PPM"))
        except (OSError, ValueError, Image.DecompressionBombError):
            return None
        if header.width * header.height > MAX_FRAME_PIXELS:
            return None
        if header.format in ("JPEG", "MPO"):
            try:
                return DecodedFrame(decode_jpeg(data, reduction, colour=colour), header.size, reduction)
            except CorruptJpegError:
                return None
        # OpenCV's reduced modes resample other formats with aliasing, and shift an odd-sized image.
        flags = (cv2.IMREAD_COLOR if colour else cv2.IMREAD_GRAYSCALE) | cv2.IMREAD_IGNORE_ORIENTATION
        if (pixels := cv2.imdecode(np.frombuffer(data, np.uint8), flags)) is None:
            return None
        return DecodedFrame(_downscale_image(pixels, reduction), header.size, reduction)


class ArrayFrames:
    """An indexable collection of uint8 images: grey, RGB or BGR."""

    def __init__(self, images: Sequence[np.ndarray] | np.ndarray) -> None:
        self._images = images

    def __len__(self) -> int:
        return len(self._images)

    def read_frame(
        self, index: int, reduction: Reduction = 1, *, colour: bool = False
    ) -> DecodedFrame | None:
        image = np.asarray(self._images[index])
        if image.dtype != np.uint8 or image.ndim < 2 or image.shape[2:] not in ((), (3,)):
            raise ValueError(
                f"frame {index} must be uint8 with shape (height, width) or (height, width, 3), "
                f"not {image.dtype} with shape {image.shape}"
            )
        pixels = _downscale_image(image, reduction)
        if colour != (pixels.ndim == 3):
            pixels = cv2.cvtColor(pixels, cv2.COLOR_GRAY2BGR if colour else cv2.COLOR_BGR2GRAY)
        return DecodedFrame(pixels, (image.shape[1], image.shape[0]), reduction)


class VideoFrames:
    """A video file of `frame_count` frames, in display orientation. Seeking backwards restarts decoding."""

    def __init__(self, path: str | PathLike[str], frame_count: int) -> None:
        self._path, self._frame_count = path, frame_count
        self._frames: Iterator[tuple[Frame, VideoReader]] = iter(())
        self._reformatter = VideoReformatter()
        self._next_index = frame_count

    def __len__(self) -> int:
        return self._frame_count

    def read_frame(
        self, index: int, reduction: Reduction = 1, *, colour: bool = False
    ) -> DecodedFrame | None:
        if index < self._next_index:
            self._frames, self._next_index = _decode_video(self._path), 0
        decoded = next(islice(self._frames, index - self._next_index, None), None)
        self._next_index = index + 1
        if decoded is None:
            return None
        frame, reader = decoded
        orientation = parse_orientation(reader.side_data.display_matrix)
        pixels = self._convert_pixels(frame, reader, reduction, "bgr24" if colour else "gray")
        height, width = apply_orientation(frame.planes[0], orientation).shape
        return DecodedFrame(apply_orientation(pixels, orientation).copy(), (width, height), reduction)

    def _convert_pixels(
        self, frame: Frame, reader: VideoReader, reduction: int, pixel_format: str
    ) -> np.ndarray:
        """Downscale `frame`, and convert it to full-range `pixel_format` by the video's range and matrix."""
        luma = _downscale_image(frame.planes[0], reduction)
        height, width = luma.shape
        is_grey_source = reader.layout.chroma == "gray"
        # FFmpeg has a vectorized conversion for 4:2:2 but not for 4:4:4, and ignores a grey input's range.
        layout, chroma_size = replace(reader.layout, chroma="422"), (-(-width // 2), height)
        if is_grey_source or pixel_format == "gray":
            chroma = [np.full(chroma_size[::-1], 1 << (frame.bit_depth - 1), luma.dtype)] * 2
        else:
            chroma = [cv2.resize(plane, chroma_size) for plane in frame.planes[1:3]]
        av_frame = build_video_frame((luma, *chroma), layout, share_memory=True)
        is_untagged_grey = is_grey_source and reader.colour.range == ColorRange.UNSPECIFIED
        av_frame.colorspace = reader.colour.matrix
        return self._reformatter.reformat(
            av_frame,
            format=pixel_format,
            src_color_range=ColorRange.JPEG if is_untagged_grey else reader.colour.range,
            dst_color_range=ColorRange.JPEG,
            threads=1,
        ).to_ndarray()


FrameInput = (
    FrameSource | str | PathLike[str] | Sequence[str | PathLike[str]] | Sequence[np.ndarray] | np.ndarray
)


def open_frames(source: FrameInput) -> FrameSource:
    """Return the frame source for a video file, an image directory, or a sequence of paths or arrays."""
    if isinstance(source, str | PathLike):
        path = Path(source)
        if not path.is_dir():
            return VideoFrames(path, count_frames(path))
        return ImageFrames(
            [path / name for name in sort_numbered_images(file.name for file in path.iterdir())]
        )
    if isinstance(source, FrameSource):
        return source
    has_paths = len(source) and isinstance(source[0], str | PathLike)
    return ImageFrames(source) if has_paths else ArrayFrames(source)  # type: ignore[arg-type]


def count_frames(path: str | PathLike[str]) -> int:
    """Count the frames of the video at `path` by decoding, as headers are unreliable. Raises `VideoError`."""
    with VideoReader(path) as reader:
        return sum(1 for _ in reader)


def _decode_video(path: str | PathLike[str]) -> Iterator[tuple[Frame, VideoReader]]:
    """Yield each frame with its reader. As a method, its reference cycle would keep the decoder open."""
    with VideoReader(path) as reader:
        for frame in reader:
            yield frame, reader


def _downscale_image(image: np.ndarray, reduction: int) -> np.ndarray:
    if reduction == 1:
        return image
    if min(image.shape[:2]) < reduction:
        return image[::reduction, ::reduction]
    return cv2.resize(image, None, fx=1 / reduction, fy=1 / reduction, interpolation=cv2.INTER_AREA)


class CheckedFrameSource:
    """Records frame issues while reading, so that all methods report them identically. Frozen frames at the
    start of a video do not match their labels, so they are read as None."""

    def __init__(self, frames: FrameSource) -> None:
        self._frames = frames
        self._frozen = range(1, _find_first_changed_frame(frames))
        self._size_px: tuple[int, int] | None = None
        self.issues = np.zeros((len(frames), len(FRAME_ISSUES)), bool)
        """(frames, len(FRAME_ISSUES)): which issues each frame has."""

    def __len__(self) -> int:
        return len(self._frames)

    def read_frame(
        self, index: int, reduction: Reduction = 1, *, colour: bool = False
    ) -> DecodedFrame | None:
        is_frozen = index in self._frozen
        frame = None if is_frozen else self._frames.read_frame(index, reduction, colour=colour)
        is_resized = frame is not None and self._size_px not in (None, frame.size_px)
        self._size_px = frame.size_px if frame else self._size_px
        self.issues[index] |= (frame is None and not is_frozen, is_resized, is_frozen)
        return frame


def _find_first_changed_frame(frames: FrameSource) -> int:
    first = frames.read_frame(0, 2)
    for index in range(1, len(frames)):
        frame = frames.read_frame(index, 2)
        if not (first and frame and frame.size_px == first.size_px):
            return index
        if cv2.norm(frame.pixels, first.pixels, cv2.NORM_INF) > _FROZEN_LEVELS:
            return index
    return 1  # A completely static video is not frozen.
