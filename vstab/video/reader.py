"""Reading a clip as progressive frames of one pixel format and size."""

import os
from collections import deque
from collections.abc import Generator, Iterator
from contextlib import suppress
from fractions import Fraction
from itertools import chain
from pathlib import Path
from typing import Self, cast

import av
from av import VideoFrame
from av.filter import Graph

from vstab.frame import Frame
from vstab.video.config import DEFAULT_FRAME_RATE, check_frame_rate
from vstab.video.decoding import ImageDirectorySource, VideoFileSource
from vstab.video.demuxing import translate_ffmpeg_errors
from vstab.video.errors import DamagedVideoError, WarningLog
from vstab.video.pixels import Colour, FrameConverter, PixelLayout, get_plane_views
from vstab.video.side_data import SideData
from vstab.video.timestamps import normalize_timestamps, refine_time_base


class VideoReader:
    """Single-pass reader of a video file or a directory of numbered images.

    Frames are progressive planar YUV or gray, of one size, with strictly increasing `time_s`. Invalid input
    raises `VideoError`: in the constructor if it is detectable there, otherwise during iteration.

    Args:
        path: The file or directory. Never interpreted as a URL or a pattern.
        threads: Decoder thread count.
        frame_rate: Frames per second for a directory of images.
        nvdec_gpu: Index of the GPU that decodes, if it has the codec. Decoding errors raise `NvdecError`.
        salvage: Instead of raising `DamagedVideoError`, yield the frames that decode, at their own timestamps
            and scaled to the first frame's size. Frame indices then no longer match the source's.
    """

    width_px: int
    """With `height_px`, the stored size, before rotation."""
    height_px: int
    frame_rate: Fraction
    """The average, if the rate is variable."""
    rotation_deg: int
    """Counter-clockwise display rotation, from 0 to 359."""
    pixel_aspect: Fraction
    layout: PixelLayout
    colour: Colour
    side_data: SideData
    time_base: Fraction
    """In seconds. Every `time_s` is an integer multiple of it."""
    start_s: Fraction
    """The source timestamp at which `time_s` is 0."""
    stream_index: int | None
    """Index of the decoded stream in the container. None for images."""
    end_s: float | None
    """End time of the last frame. None until every frame has been read."""

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        threads: int = 1,
        frame_rate: float = DEFAULT_FRAME_RATE,
        nvdec_gpu: int | None = None,
        salvage: bool = False,
    ) -> None:
        check_frame_rate(frame_rate)
        self.path, self.salvage = Path(path), salvage
        self._warnings = WarningLog()
        self._source = source = (
            ImageDirectorySource(self.path, frame_rate, self._warnings, salvage)
            if self.path.is_dir()
            else VideoFileSource(self.path, threads, self._warnings, nvdec_gpu, salvage)
        )
        self.frame_rate, self.pixel_aspect = source.frame_rate, source.pixel_aspect
        self.time_base, self.start_s = refine_time_base(source.time_base), source.start_s
        self.stream_index, self.end_s = source.stream_index, None
        try:
            frames = source.decode_frames()
            first = next(frames)
            self.width_px, self.height_px, self.rotation_deg = first.width, first.height, first.rotation % 360
            self.layout = PixelLayout.from_format(first.format)
            self.colour, self.side_data = Colour.from_frame(first), SideData.from_frame(first)
        except BaseException:
            source.close()
            raise
        frames = self._convert_frames(chain([first], frames))
        frames = normalize_timestamps(frames, source.time_base, self.start_s, self.frame_rate, self._warnings)
        progressive = _deinterlace_frames(frames, source.field_order, threads, self._warnings)
        self._frames = self._wrap_frames(progressive)

    @property
    def notes(self) -> tuple[str, ...]:
        """Warnings about repairs and conversions in the frames read so far."""
        return tuple(self._warnings)

    def __iter__(self) -> Iterator[Frame]:
        return self._frames

    def close(self) -> None:
        self._frames.close()
        self._source.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _convert_frames(self, frames: Iterator[VideoFrame]) -> Iterator[VideoFrame]:
        size_px = (self.width_px, self.height_px)
        converter = FrameConverter(self.layout, self.colour, size_px)
        for index, frame in enumerate(frames):
            is_resized = (frame.width, frame.height) != size_px
            if is_resized:
                size, first_size = f"{frame.width}x{frame.height}", f"{self.width_px}x{self.height_px}"
                if not self.salvage:
                    raise DamagedVideoError(
                        f"{self.path}: the frame size changes from {first_size} to {size} at frame {index}"
                    )
                self._warnings.add(f"salvaged: frames of {size} were scaled to {first_size}")
            converted = converter(frame)
            if converted is not frame and not is_resized:
                self._warnings.add(f"{frame.format.name} pixels were converted to {self.layout.name}")
            yield converted

    def _wrap_frames(self, frames: Iterator[VideoFrame]) -> Generator[Frame, None, None]:
        ticks_per_s, pixel_aspect = self.time_base.denominator, float(self.pixel_aspect)
        end_ticks = 0
        with translate_ffmpeg_errors(self.path, "pixel format conversion failed"):
            for frame in frames:
                assert frame.pts is not None
                end_ticks = frame.pts + frame.duration
                yield Frame(
                    planes=get_plane_views(frame, self.layout),
                    time_s=frame.pts / ticks_per_s,
                    bit_depth=self.layout.bit_depth,
                    pixel_aspect=pixel_aspect,
                )
        self.end_s = end_ticks / ticks_per_s


def _deinterlace_frames(
    frames: Iterator[VideoFrame], field_order: str | None, threads: int, warnings: WarningLog
) -> Iterator[VideoFrame]:
    """Yield one progressive frame per input frame, with its timestamp. Progressive frames are unchanged.

    Warping an interlaced frame would mix its fields irreversibly. `field_order`, "tff" or "bff", marks every
    frame as interlaced, for codecs that do not flag frames.
    """
    for frame in frames:
        if frame.interlaced_frame or field_order:
            warnings.add("interlaced: deinterlaced with bwdif, one frame for each pair of fields")
            args = "deint=interlaced" if frame.interlaced_frame else f"deint=all:parity={field_order}"
            yield from _run_bwdif(frame, frames, args, threads)
            return
        yield frame


def _run_bwdif(
    first: VideoFrame, frames: Iterator[VideoFrame], args: str, threads: int
) -> Iterator[VideoFrame]:
    graph = Graph()
    graph.threads = threads
    graph.link_nodes(
        graph.add(
            "buffer",
            video_size=f"{first.width}x{first.height}",
            pix_fmt=first.format.name,
            time_base=str(first.time_base),
            colorspace=str(first.colorspace),
            range=str(first.color_range),
        ),
        graph.add("bwdif", f"mode=send_frame:{args}"),
        graph.add("buffersink"),
    ).configure()
    timestamps: deque[tuple[int | None, int]] = deque()  # bwdif's own timestamps are in units of fields.
    for frame in chain([first], frames, [None]):
        if frame is not None:
            timestamps.append((frame.pts, frame.duration))
        graph.push(frame)
        with suppress(av.BlockingIOError, av.EOFError):
            while True:
                progressive = cast(VideoFrame, graph.pull())
                progressive.pts, progressive.duration = timestamps.popleft()
                yield progressive
