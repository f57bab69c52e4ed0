"""Opening a video file without access to any other file or protocol, and selecting its main stream."""

from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path

import av
from av.codec.hwaccel import HWAccel
from av.container import InputContainer
from av.rational import AVRational
from av.stream import Disposition, Stream
from av.video.stream import VideoStream

from vstab.video.errors import VideoError
from vstab.video.truncation import check_file, find_container_damage

MAX_FRAME_PIXELS = 8192 * 8192
"""Twice the pixel count of 8K. A small header can declare a frame that exceeds a worker's memory."""

DECODER_OPTIONS = {"max_pixels": str(MAX_FRAME_PIXELS)}
SIZE_LIMIT_TEXT = f"the limit of {MAX_FRAME_PIXELS / 1e6:.0f} megapixels"

# FFmpeg selects a demuxer by content, and playlist and script demuxers open any file that they reference.
_SELF_CONTAINED_FORMATS = (
    "mov,matroska,avi,mpegts,mpeg,flv,asf,ogg,mxf,dv,nut,ivf,gif,yuv4mpegpipe,h264,hevc,m4v,mpegvideo"
)


def build_file_url(path: Path) -> str:
    """Return a `file:` URL for `path`, so that FFmpeg cannot parse its name as another protocol."""
    return f"file:{path.absolute()}"


@contextmanager
def translate_ffmpeg_errors(path: Path, cause: str, *, is_writing: bool = False) -> Iterator[None]:
    """Translate an `FFmpegError` into a `VideoError` that names `path` and `cause`.

    `MemoryError` propagates. `OSError` propagates only if `is_writing`, because demuxers report corrupt data
    as EIO, and decoders as EPERM.
    """
    try:
        yield
    except av.FFmpegError as error:
        if isinstance(error, MemoryError) or (is_writing and isinstance(error, OSError)):
            raise
        raise VideoError(f"{path}: {cause} ({error.strerror})") from error


def open_container(path: Path) -> InputContainer:
    """Open `path` for callers that rely on the packet count. Raise `VideoError` if it is damaged."""
    check_file(path)
    if damage := find_container_damage(path):
        raise VideoError(f"{path}: {damage}")
    return open_demuxer(path)


def open_demuxer(path: Path, hwaccel: HWAccel | None = None, *, salvage: bool = False) -> InputContainer:
    """Open `path`, or raise `VideoError` if its header is unreadable. Packets are not validated."""
    check_file(path)
    options = {"format_whitelist": _SELF_CONTAINED_FORMATS, "protocol_whitelist": "file"}
    if salvage:
        # Makes the AVI demuxer read by its index. Otherwise it numbers the chunks that it finds, and every
        # frame after a lost one is early.
        options["fflags"] = "+sortdts"
    try:
        with translate_ffmpeg_errors(path, "not a video, or its header is damaged"):
            return av.open(
                build_file_url(path), container_options=options, options={**DECODER_OPTIONS}, hwaccel=hwaccel
            )
    except VideoError as error:
        if (damage := find_container_damage(path)) and damage.is_truncation:
            raise VideoError(f"{path}: truncated, and its header or index is missing") from error
        raise


def convert_rational(value: AVRational, default: Fraction | float = 1) -> Fraction:
    """Return `value` as a `Fraction`, or `default` if FFmpeg left it unset."""
    return Fraction(value.numerator, value.denominator) if value else Fraction(default)


def is_cover_art(stream: Stream) -> bool:
    return bool(stream.disposition & Disposition.attached_pic)


def select_video_stream(container: InputContainer, path: Path) -> VideoStream:
    """Return the video stream with the most pixels in total, which excludes previews and still images."""
    streams = [stream for stream in container.streams.video if not is_cover_art(stream)]
    if not streams:
        raise VideoError(f"{path}: no video stream" + (", only audio" if container.streams.audio else ""))
    streams = [stream for stream in streams if stream.cctx is not None]
    if not streams:
        raise VideoError(f"{path}: no decoder is available for the video codec")
    has_counts = all(stream.frames for stream in streams)

    def compute_rank(stream: VideoStream) -> tuple[float, bool]:
        frame_count = stream.frames if has_counts else float(stream.average_rate or stream.guessed_rate or 1)
        is_default = bool(stream.disposition & Disposition.default)
        return frame_count * stream.cctx.width * stream.cctx.height, is_default

    return max(streams, key=compute_rank)
