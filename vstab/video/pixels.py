"""Planar pixel formats, and zero-copy exchange of planes between FFmpeg and numpy."""

from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np
from av import VideoFormat, VideoFrame
from av.video.reformatter import ChromaLocation, ColorRange, Colorspace, Interpolation, VideoReformatter

Chroma = Literal["gray", "420", "422", "444"]

_BIT_DEPTHS = (8, 10, 12, 16)
_MATRIX_RGB = 0
_MATRIX_BT601 = 6
_INTERPOLATION = Interpolation.BICUBIC | Interpolation.ACCURATE_RND


@dataclass(frozen=True, kw_only=True)
class PixelLayout:
    """A planar YUV or gray pixel format."""

    chroma: Chroma
    bit_depth: int

    @classmethod
    def from_format(cls, pixel_format: VideoFormat) -> Self:
        """Return the smallest layout that preserves the chroma resolution and bit depth of `pixel_format`."""
        max_bits = max(component.bits for component in pixel_format.components)
        bit_depth = next((depth for depth in _BIT_DEPTHS if depth >= max_bits), _BIT_DEPTHS[-1])
        chroma: Chroma
        if len(pixel_format.components) < 3 and not _is_rgb(pixel_format):
            chroma = "gray"
        elif pixel_format.chroma_width(4) == 4:
            chroma = "444"
        else:
            chroma = "422" if pixel_format.chroma_height(4) == 4 else "420"
        return cls(chroma=chroma, bit_depth=bit_depth)

    @property
    def name(self) -> str:
        """FFmpeg's pixel format name."""
        planes = "gray" if self.chroma == "gray" else f"yuv{self.chroma}p"
        return planes if self.bit_depth == 8 else f"{planes}{self.bit_depth}le"

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(np.uint8 if self.bit_depth == 8 else np.uint16)

    @property
    def is_subsampled(self) -> bool:
        return self.chroma in ("420", "422")

    def is_size_aligned(self, width_px: int, height_px: int) -> bool:
        """Return whether `width_px` and `height_px` are multiples of the chroma subsampling factors."""
        has_odd_columns = self.is_subsampled and width_px % 2
        return not (has_odd_columns or (self.chroma == "420" and height_px % 2))


@dataclass(frozen=True, kw_only=True)
class Colour:
    """Colour metadata, as FFmpeg's enum values."""

    range: int
    matrix: int
    primaries: int
    transfer: int
    chroma_location: int = ChromaLocation.UNSPECIFIED
    """The position of subsampled chroma samples relative to the luma samples."""

    @classmethod
    def from_frame(cls, frame: VideoFrame) -> Self:
        """Return the metadata that `frame` has after conversion to YUV."""
        color_range, matrix = frame.color_range, frame.colorspace
        if _is_rgb(frame.format):
            # Decoders that ignore the tags assume these values, so they too restore the colours.
            color_range, matrix = ColorRange.MPEG, _MATRIX_BT601
        elif matrix == _MATRIX_RGB:  # Gray images are tagged as RGB.
            matrix = _MATRIX_BT601
        return cls(
            range=color_range,
            matrix=matrix,
            primaries=frame.color_primaries,
            transfer=frame.color_trc,
            chroma_location=frame.chroma_location,
        )

    def tag_frame(self, frame: VideoFrame) -> None:
        frame.color_range, frame.colorspace = self.range, self.matrix
        frame.color_primaries, frame.color_trc = self.primaries, self.transfer
        frame.chroma_location = self.chroma_location


class FrameConverter:
    """Converts frames to one layout, range and size (width, height). Matching frames are returned as is."""

    def __init__(self, layout: PixelLayout, colour: Colour, size_px: tuple[int, int]) -> None:
        self._format_name, self._colour, self._size_px = layout.name, colour, size_px
        self._reformatter = VideoReformatter()

    def __call__(self, frame: VideoFrame) -> VideoFrame:
        is_full_range = self._colour.range == ColorRange.JPEG
        # "yuvj" formats are deprecated aliases for full range, which `color_range` also signals.
        is_same_layout = frame.format.name.replace("yuvj", "yuv") == self._format_name
        is_same_size = (frame.width, frame.height) == self._size_px
        if is_same_layout and is_same_size and (frame.color_range == ColorRange.JPEG) == is_full_range:
            return frame
        is_rgb = _is_rgb(frame.format)
        return self._reformatter.reformat(
            frame,
            *self._size_px,
            format=self._format_name,
            dst_colorspace=Colorspace.ITU601 if is_rgb or frame.colorspace == _MATRIX_RGB else None,
            src_color_range=ColorRange.JPEG if is_rgb else frame.color_range,
            dst_color_range=ColorRange.JPEG if is_full_range else ColorRange.MPEG,
            interpolation=_INTERPOLATION,
            threads=1,
        )


class ChromaResampler:
    """Moves the chroma samples of tagged frames to another location, and leaves luma unchanged.

    PyAV's scaler applies the input's location to its output too, so the frame passes through 4:4:4.
    """

    def __init__(self, layout: PixelLayout, chroma_location: int) -> None:
        self._format_name, self._chroma_location = replace(layout, chroma="444").name, chroma_location
        self._reformatter = VideoReformatter()

    def upsample_chroma(self, frame: VideoFrame) -> VideoFrame:
        """Return `frame` as 4:4:4, tagged so that a `FrameConverter` subsamples it at the new location."""
        upsampled = self._reformatter.reformat(
            frame, format=self._format_name, interpolation=_INTERPOLATION, threads=1
        )
        upsampled.chroma_location = self._chroma_location
        return upsampled


def get_plane_views(frame: VideoFrame, layout: PixelLayout) -> tuple[np.ndarray, ...]:
    """Return a (height, width) view of each plane of `frame`. The views keep its memory alive."""
    views = []
    for plane in frame.planes:
        rows = np.frombuffer(plane, layout.dtype).reshape(plane.height, -1)[:, : plane.width]
        views.append(rows if plane.line_size > 0 else rows[::-1].copy())
    return tuple(views)


def build_video_frame(
    planes: tuple[np.ndarray, ...], layout: PixelLayout, *, share_memory: bool
) -> VideoFrame:
    """Return a `VideoFrame` of `planes`. With `share_memory`, avoid the copy if PyAV can."""
    height_px, width_px = planes[0].shape
    can_share = all(plane.flags.writeable and plane.strides[1] == plane.itemsize for plane in planes)
    if share_memory and can_share and layout.is_size_aligned(width_px, height_px):
        return VideoFrame.from_dlpack(planes, layout.name)
    frame = VideoFrame(width_px, height_px, layout.name)
    for target, plane in zip(get_plane_views(frame, layout), planes, strict=True):
        target[...] = plane
    return frame


def _is_rgb(pixel_format: VideoFormat) -> bool:
    return pixel_format.is_rgb or pixel_format.has_palette or pixel_format.is_bayer
