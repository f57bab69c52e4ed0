"""Chroma keeps its position relative to luma, measured from the phase of a known pattern."""

import av
import numpy as np
import pytest
from av.video.reformatter import ChromaLocation

from tests.media import decode_frames, write_video
from vstab.video.pixels import PixelLayout, get_plane_views

PERIOD_PX, SIDE_PX = 16, 96
# The first chroma sample's (x, y) in luma pixels. Decoders assume left for an untagged stream.
OFFSETS_PX = {
    ChromaLocation.UNSPECIFIED: (0, 0.5),
    ChromaLocation.LEFT: (0, 0.5),
    ChromaLocation.CENTER: (0.5, 0.5),
    ChromaLocation.TOPLEFT: (0, 0),
}


def compute_phases(frame):
    """At each chroma sample, the phase of a wave along x for U, and along y for V."""
    u_plane, offsets_px = frame.planes[1], OFFSETS_PX[frame.chroma_location]
    y, x = np.mgrid[: u_plane.height, : u_plane.width]
    x_px = x if u_plane.width == frame.width else 2 * x + offsets_px[0]
    y_px = y if u_plane.height == frame.height else 2 * y + offsets_px[1]
    return 2 * np.pi * x_px / PERIOD_PX, 2 * np.pi * y_px / PERIOD_PX


def write_pattern(path, codec, pix_fmt, location):
    frame = av.VideoFrame(SIDE_PX, SIDE_PX, pix_fmt)
    frame.chroma_location = location
    luma, *chroma = get_plane_views(frame, PixelLayout.from_format(frame.format))
    luma[:] = 128
    for plane, phase in zip(chroma, compute_phases(frame), strict=True):
        plane[:] = np.round(128 + 60 * np.cos(phase))

    def set_location(container, video):
        video.cctx.chroma_sample_location = location

    return write_video(
        path, [frame], codec=codec, pix_fmt=pix_fmt, options={"qmax": "3"}, configure=set_location
    )


def measure_shift_px(path):
    (frame,) = decode_frames(path)
    _, *chroma = get_plane_views(frame, PixelLayout.from_format(frame.format))
    shifts_px = []
    for plane, phase in zip(chroma, compute_phases(frame), strict=True):
        # Whole periods, away from the edges.
        window = tuple(slice(round(n / frame.width * 16), round(n / frame.width * 80)) for n in plane.shape)
        correlation = ((plane - 128.0) * np.exp(1j * phase))[window].sum()
        shifts_px.append(np.angle(correlation) * PERIOD_PX / (2 * np.pi))
    return shifts_px


@pytest.mark.parametrize(
    ("codec", "name"),
    [
        ("h264", "a.mp4"),
        ("h264", "a.mkv"),
        ("hevc", "a.mov"),
        ("av1", "a.mp4"),
        ("av1", "a.mkv"),
        ("ffv1", "a.mkv"),
    ],
)
@pytest.mark.parametrize(
    ("source_name", "source_codec", "pix_fmt", "location"),
    [
        ("a.mp4", "libx264", "yuv420p", ChromaLocation.LEFT),
        ("a.mp4", "libx265", "yuv420p", ChromaLocation.TOPLEFT),
        ("a.avi", "mjpeg", "yuvj420p", ChromaLocation.CENTER),
        ("a.avi", "mjpeg", "yuvj422p", ChromaLocation.CENTER),
        ("a.avi", "mjpeg", "yuvj444p", ChromaLocation.CENTER),
    ],
)
def test_chroma_does_not_shift(
    tmp_path, transcode, source_name, source_codec, pix_fmt, location, codec, name
):
    source = write_pattern(tmp_path / source_name, source_codec, pix_fmt, location)
    assert measure_shift_px(source) == pytest.approx([0, 0], abs=0.05)
    result = transcode(source, name, codec=codec, crf=None if codec == "ffv1" else 4)
    assert measure_shift_px(result.path) == pytest.approx([0, 0], abs=0.05)


def test_ffv1_in_mp4_is_lossless_and_warns_about_chroma_tag(tmp_path, transcode):
    source = write_pattern(tmp_path / "a.mp4", "libx265", "yuv420p", ChromaLocation.TOPLEFT)
    result = transcode(source, codec="ffv1")
    assert np.array_equal(decode_frames(result.path)[0].to_ndarray(), decode_frames(source)[0].to_ndarray())
    assert result.notes == "not kept: the chroma location tag (topleft)"
