"""JPEG decoding that fails on corrupt data.

libjpeg reports corrupt entropy-coded data as a warning, and continues with wrong pixels. OpenCV and Pillow
discard the warning; simplejpeg raises it. JPEG has no checksum, so corruption that leaves a valid bitstream
with the expected number of blocks, such as most single bit flips, is undetectable.
"""

import re

import av
import cv2
import numpy as np
import simplejpeg  # type: ignore[import-untyped]

_SOI, _EOI = b"\xff\xd8", b"\xff\xd9"
_SOS, _APP0, _APP14 = 0xDA, 0xE0, 0xEE
_SEQUENTIAL_SOF_MARKERS = (0xC0, 0xC1, 0xC9)
# Any marker but RSTn, which is part of a scan.
_SEGMENT_MARKER = re.compile(rb"\xff[\xc0-\xcf\xd8-\xfe]")
_RESTART_MARKER = re.compile(rb"(\xff[\xd0-\xd7])")
# Entropy-coded data can itself end in zero bytes.
_RETAINED_ZERO_COUNT = 2
# Cameras align markers with a few bytes of padding. More unused bytes mean lost synchronization.
_EXTRANEOUS_BYTES_WARNING = re.compile(r"(\d+) extraneous bytes before marker 0xd[0-79]")
_MAX_PADDING_BYTES = 4
# libjpeg adds up the padding of consecutive restart intervals before it warns.
_MAX_RESTART_PADDING_BYTES = 32

_OPENCV_REDUCTION_FLAGS = {
    1: cv2.IMREAD_GRAYSCALE,
    2: cv2.IMREAD_REDUCED_GRAYSCALE_2,
    4: cv2.IMREAD_REDUCED_GRAYSCALE_4,
    8: cv2.IMREAD_REDUCED_GRAYSCALE_8,
}


class CorruptJpegError(ValueError):
    """The JPEG data is truncated, corrupt or unsupported. The message includes libjpeg's."""


def validate_jpeg(content: bytes) -> None:
    """Raise `CorruptJpegError` unless all of `content` decodes. For callers that use another decoder."""
    decode_jpeg(content, reduction=8)


def decode_jpeg(content: bytes, reduction: int = 1, *, colour: bool = False) -> np.ndarray:
    """Decode to uint8 grey (height, width) or BGR (height, width, 3), ignoring the EXIF orientation.

    Args:
        content: The file's bytes. The caller limits the frame size, which determines the allocation.
        reduction: 1, 2, 4 or 8. Divides the width and height, rounding up.
        colour: Return BGR instead of grey.

    Raises:
        CorruptJpegError: libjpeg reports an error, or a warning that can affect the pixels.
    """
    try:
        return _decode_with_simplejpeg(content, reduction, colour)
    except ValueError:
        # Only libjpeg's first warning is reported, so ignoring a harmless one would hide corruption after it.
        normalized = _normalize_bitstream(content)
    try:
        return _decode_with_simplejpeg(normalized, reduction, colour)
    except ValueError as error:
        if not (_is_inconclusive(str(error), normalized) and _is_valid_for_ffmpeg(normalized)):
            raise CorruptJpegError(f"the JPEG data is truncated or corrupt ({error})") from None
    return _decode_with_opencv(normalized, reduction, colour)


def _decode_with_simplejpeg(content: bytes, reduction: int, colour: bool) -> np.ndarray:
    height, width, colour_space, _ = simplejpeg.decode_jpeg_header(content)
    shape = (-(-height // reduction), -(-width // reduction))
    is_cmyk = colour_space in ("CMYK", "YCCK")
    pixels = simplejpeg.decode_jpeg(
        content,
        "CMYK" if is_cmyk else "BGR" if colour else "GRAY",
        min_height=shape[0],
        min_width=shape[1],
        min_factor=reduction,
    )
    # simplejpeg selects the scale by output size, which is ambiguous up to 8 pixels.
    if is_cmyk or pixels.shape[:2] != shape or max(height, width) <= 8:
        return _decode_with_opencv(content, reduction, colour)
    return pixels if colour else pixels[..., 0]


def _decode_with_opencv(content: bytes, reduction: int, colour: bool) -> np.ndarray:
    """Decode validated `content` with OpenCV, which gives the same pixels and supports more layouts."""
    flags = _OPENCV_REDUCTION_FLAGS[reduction] | cv2.IMREAD_IGNORE_ORIENTATION | (cv2.IMREAD_COLOR * colour)
    pixels = cv2.imdecode(np.frombuffer(content, np.uint8), flags)
    if pixels is None:
        raise CorruptJpegError("the JPEG's colour space or bit depth is unsupported")
    return pixels


def _is_inconclusive(message: str, content: bytes) -> bool:
    """Return whether `message` shows that decoding stopped at padding or at unusual sampling factors."""
    if match := _EXTRANEOUS_BYTES_WARNING.search(message):
        has_restarts = _RESTART_MARKER.search(content) is not None
        return int(match[1]) <= (_MAX_RESTART_PADDING_BYTES if has_restarts else _MAX_PADDING_BYTES)
    return "Could not determine subsampling" in message


def _is_valid_for_ffmpeg(content: bytes) -> bool:
    """Return whether FFmpeg decodes `content`. It accepts any padding, but no invalid code or truncation."""
    decoder = av.CodecContext.create("mjpeg", "r")
    decoder.options = {"err_detect": "explode"}
    decoder.thread_count = 1
    try:
        return bool(decoder.decode(av.Packet(content)))
    except av.FFmpegError:
        return False


def _normalize_bitstream(content: bytes) -> bytes:
    """Remove the deviations that cameras write and libjpeg warns about, none of which affects the pixels.

    They are: bytes between header segments, zero padding after entropy-coded data, malformed metadata, an
    unknown JFIF version, progressive parameters in a sequential scan, and a missing EOI marker.
    """
    parts, is_sequential, is_header = [content[: len(_SOI)]], False, True
    match = _SEGMENT_MARKER.search(content, len(_SOI))
    while match and match[0] != _EOI:
        marker = match[0][1]
        offset = match.end() + int.from_bytes(content[match.end() : match.end() + 2])
        segment = content[match.start() : offset]
        match = _SEGMENT_MARKER.search(content, offset)
        is_sequential |= marker in _SEQUENTIAL_SOF_MARKERS
        is_header &= marker != _SOS
        if marker == _SOS:
            parts.append(segment[:-3] + bytes((0, 63, 0)) if is_sequential else segment)
        elif marker == _APP0 and segment[4:9] == b"JFIF\0":
            parts.append(segment[:9] + b"\1" + segment[10:])
        elif marker < _APP0 or marker == _APP14:  # APP14 holds the colour transform.
            parts.append(segment)
        if not is_header:
            entropy_coded = content[offset : match.start() if match else None]
            parts.extend(map(_strip_padding, _RESTART_MARKER.split(entropy_coded)))
    return b"".join((*parts, _EOI))


def _strip_padding(interval: bytes) -> bytes:
    """Remove trailing zeros. If they replaced data, the result is truncated and fails to decode."""
    return interval[: len(interval.rstrip(b"\0")) + _RETAINED_ZERO_COUNT]
