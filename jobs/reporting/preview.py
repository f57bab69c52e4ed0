"""Encodes clips side by side in one small video, so that they stay synchronized in a browser."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from fractions import Fraction
from functools import cache
from pathlib import Path

import av
import cv2
import numpy as np
from av.video.reformatter import ColorRange, Colorspace, VideoReformatter

from vstab.video.pixels import Colour, build_video_frame
from vstab.video.reader import VideoReader
from vstab.video.side_data import apply_orientation, parse_orientation

_MAX_SIDE_PX = 560
_TIME_BASE_S = Fraction(1, 1000)
_VP9_OPTIONS = {"deadline": "realtime", "cpu-used": "8", "crf": "32", "b": "0", "g": "60"}
_BT709 = Colour(range=ColorRange.MPEG, matrix=1, primaries=1, transfer=1)
_PQ, _HLG, _BT2020 = 16, 18, 9
_WHITE_NITS, _PEAK_NITS = 203, 1000
"""The reference white, and the luminance above which tone mapping clips."""
_BT2020_TO_BT709 = np.array(
    [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]]
)


def write_preview(clips: Sequence[Path], file: Path, duration_s: float) -> list[np.ndarray]:
    """Write the first `duration_s` of `clips` to `file` as upright 8-bit WebM, which browsers can play.

    The last clip sets the size and the timestamps. Return each clip's RGB slit-scan: the centre column of
    each frame, from left to right. Raise `VideoError` if a clip cannot be decoded.
    """
    with ExitStack() as stack:
        readers = [stack.enter_context(VideoReader(clip, salvage=True)) for clip in clips]
        width_px, height_px = _compute_display_size(readers[-1])
        container = stack.enter_context(av.open(f"file:{file}", "w"))
        frame_rate = readers[-1].frame_rate.limit_denominator(1001)
        stream = container.add_stream("libvpx-vp9", frame_rate, _VP9_OPTIONS)
        assert isinstance(stream, av.VideoStream)
        encoder = stream.cctx
        encoder.width, encoder.height, encoder.pix_fmt = width_px * len(clips), height_px, "yuv420p"
        encoder.time_base, encoder.colorspace, encoder.color_range = _TIME_BASE_S, _BT709.matrix, _BT709.range
        centre_columns, pts, start_s = [], -1, None
        for decoded in zip(
            *(_decode_images(reader, width_px, height_px) for reader in readers), strict=False
        ):
            times_s, images = zip(*decoded, strict=True)
            start_s = times_s[-1] if start_s is None else start_s
            if times_s[-1] - start_s >= duration_s:
                break
            frame = av.VideoFrame.from_ndarray(np.hstack(images), "rgb24").reformat(
                format="yuv420p", dst_colorspace=Colorspace.ITU709, dst_color_range=ColorRange.MPEG
            )
            _BT709.tag_frame(frame)
            pts = max(pts + 1, round((times_s[-1] - start_s) / _TIME_BASE_S))
            frame.pts, frame.time_base = pts, _TIME_BASE_S
            container.mux(stream.encode(frame))
            centre_columns.append(np.stack([image[:, width_px // 2] for image in images]))
        container.mux(stream.encode(None))
    return list(np.stack(centre_columns, 2))


def _compute_display_size(reader: VideoReader) -> tuple[int, int]:
    """Return the even width and height of a preview with square pixels, after the display rotation."""
    size_px = np.array([float(reader.width_px * reader.pixel_aspect), reader.height_px])
    size_px = np.maximum(np.round(size_px * min(1, _MAX_SIDE_PX / size_px.max()) / 2), 1) * 2
    width_px, height_px = size_px if parse_orientation(reader.side_data.display_matrix)[0] else size_px[::-1]
    return int(width_px), int(height_px)


def _decode_images(reader: VideoReader, width_px: int, height_px: int) -> Iterator[tuple[float, np.ndarray]]:
    """Yield each frame's time in seconds and its upright 8-bit RGB image of `width_px` by `height_px`."""
    orientation, reformatter = parse_orientation(reader.side_data.display_matrix), VideoReformatter()
    stored_size_px = (width_px, height_px) if orientation[0] else (height_px, width_px)
    pixel_format = "rgb48le" if (is_hdr := reader.colour.transfer in (_PQ, _HLG)) else "rgb24"
    for frame in reader:
        image = build_video_frame(frame.planes, reader.layout, share_memory=False)
        # Omit the primaries and the transfer function, which some FFmpeg builds cannot convert.
        image.color_range, image.colorspace = reader.colour.range, reader.colour.matrix
        image.chroma_location = reader.colour.chroma_location
        rgb = reformatter.reformat(image, *stored_size_px, pixel_format, interpolation="AREA").to_ndarray()
        yield frame.time_s, apply_orientation(_map_tones(rgb, reader.colour) if is_hdr else rgb, orientation)


def _map_tones(rgb: np.ndarray, colour: Colour) -> np.ndarray:
    """Map 16-bit HDR `rgb` to 8 bits with Reinhard's curve. FFmpeg's scaler would add 4 s per clip."""
    linear = _build_eotf_table(colour.transfer)[rgb]
    if colour.primaries == _BT2020:
        linear = np.maximum(cv2.transform(linear, _BT2020_TO_BT709), 0)
    mapped = linear * (1 + linear * (_WHITE_NITS / _PEAK_NITS) ** 2) / (1 + linear)
    return cv2.convertScaleAbs(mapped ** (1 / 2.2), alpha=255)


@cache
def _build_eotf_table(transfer: int) -> np.ndarray:
    """Return the linear light of each 16-bit code value, as in BT.2100, with reference white at 1."""
    signal = np.linspace(0, 1, 1 << 16)
    if transfer == _PQ:
        root = signal ** (1 / 78.84375)
        nits = 10_000 * (np.maximum(root - 0.8359375, 0) / (18.8515625 - 18.6875 * root)) ** (16384 / 2610)
    else:
        highlights = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
        nits = _PEAK_NITS * np.where(signal <= 0.5, signal**2 / 3, highlights) ** 1.2
    return (nits / _WHITE_NITS).astype(np.float32)


def encode_png(rgb: np.ndarray) -> bytes:
    return cv2.imencode(".png", rgb[..., ::-1])[1].tobytes()
