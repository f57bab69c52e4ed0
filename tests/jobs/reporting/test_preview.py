import av
import numpy as np
import pytest

from jobs.reporting.preview import write_preview
from tests import media
from tests.media import decode_frames
from tests.targets import write_video


@pytest.mark.parametrize(("rotation_deg", "mirrored"), [(0, True), (90, False), (90, True)])
def test_preview_applies_display_matrix(tmp_path, rotation_deg, mirrored):
    image = np.zeros((64, 96, 3), np.uint8)
    image[:16, :32] = 240
    clip = write_video(tmp_path / "a.mp4", [image], rotation_deg=rotation_deg, mirrored=mirrored)
    write_preview([clip], tmp_path / "a.webm", 1)
    (frame,) = decode_frames(tmp_path / "a.webm")
    expected = np.rot90(image, rotation_deg // 90)[:, :: -1 if mirrored else 1]
    assert np.array_equal(frame.to_ndarray(format="rgb24") > 128, expected > 128)


@pytest.mark.parametrize(("transfer", "signals"), [(16, (0, 0.38, 0.58, 0.752)), (18, (0, 0.38, 0.75, 1))])
def test_pq_and_hlg_map_to_same_levels(tmp_path, transfer, signals):
    """`signals` encode black, 18% grey, reference white and 1,000 nits."""
    image = np.broadcast_to(np.repeat(signals, 24)[:, None] * 65535, (64, 96, 3)).astype(np.uint16)
    frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(image), "rgb48le").reformat(format="yuv420p10le")
    frame.color_primaries, frame.color_trc = 9, transfer

    def set_colour_tags(container, stream):
        stream.codec_context.color_primaries, stream.codec_context.color_trc = 9, transfer

    clip = media.write_video(tmp_path / "a.mp4", [frame], pix_fmt="yuv420p10le", configure=set_colour_tags)
    write_preview([clip], tmp_path / "a.webm", 1)
    levels = decode_frames(tmp_path / "a.webm")[0].to_ndarray(format="rgb24")[32, 12::24].mean(1)
    assert levels == pytest.approx([0, 95, 190, 255], abs=4)


@pytest.mark.parametrize(
    ("codec", "pix_fmt", "rotation_deg"),
    [
        ("libx264", "yuv420p", 90),
        ("libx264", "yuv422p10le", -90),
        ("ffv1", "gray16le", 0),
        ("ffv1", "bgr0", 180),
    ],
)
def test_preview_preserves_orientation_and_levels(tmp_path, codec, pix_fmt, rotation_deg):
    image = np.full((64, 96, 3), 40, np.uint8)
    image[:32, :48] = 200
    clip = media.write_video(
        tmp_path / "a.mkv",
        [image] * 6,
        codec=codec,
        pix_fmt=pix_fmt,
        configure=lambda _, stream: stream.set_display_rotation(rotation_deg),
    )
    scans = write_preview([clip, clip], tmp_path / "pair.webm", 0.09)
    frames, expected = decode_frames(tmp_path / "pair.webm"), np.rot90(image, rotation_deg // 90)
    assert [frame.format.name for frame in frames] == ["yuv420p"] * 3
    assert np.abs(frames[-1].to_ndarray(format="rgb24") - np.hstack([expected] * 2).astype(int)).mean() < 4
    assert scans[1].shape == (len(expected), 3, 3)
