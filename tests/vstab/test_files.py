import av
import numpy as np
import pytest

from tests.media import decode_frames, read_packets, truncate_file, write_video
from vstab import EncoderConfig, VideoError, stabilize_file
from vstab.metrics import measure_files
from vstab.synthetic import generate_shaky_path, render_frames

FAST_ENCODER = EncoderConfig(encoder_preset="ultrafast")


def test_output_is_stabilized_and_estimates_match_measurements(tmp_path):
    source = write_video(tmp_path / "in.mp4", list(render_frames(generate_shaky_path(60), 320, 192)))
    report = stabilize_file(str(source), tmp_path / "out.mp4")
    measured = measure_files(source, tmp_path / "out.mp4")
    assert measured.shake_after_px < 0.05 * measured.shake_before_px
    assert measured.cropping_ratio > 0.99
    assert report.estimated_shake_before_px == pytest.approx(measured.shake_before_px, rel=0.1)
    assert report.estimated_shake_after_px < 0.05 * report.estimated_shake_before_px
    assert report.estimated_distortion == pytest.approx(measured.distortion, abs=0.01)
    assert (len(report.frames), report.duration_s) == (60, pytest.approx(2))


def test_static_clip_is_unchanged(tmp_path):
    source = write_video(tmp_path / "in.mkv", list(render_frames(np.zeros((8, 3)), 160, 96)))
    stabilize_file(source, tmp_path / "out.mkv", encoder=EncoderConfig(codec="ffv1"))
    for before, after in zip(decode_frames(source), decode_frames(tmp_path / "out.mkv"), strict=True):
        assert np.array_equal(before.to_ndarray(), after.to_ndarray())


def test_truncated_clip_leaves_no_output(tmp_path):
    source = truncate_file(write_video(tmp_path / "in.mkv", 90))
    with pytest.raises(VideoError, match=r"in\.mkv"):
        stabilize_file(source, tmp_path / "out.mkv")
    assert list(tmp_path.iterdir()) == [source]


@pytest.mark.parametrize(
    "name", ["hlg10_portrait_editlist.mp4", "pixel_vfr_two_tracks.mp4", "quicktime_portrait.mov"]
)
def test_phone_clips_preserve_frames_timestamps_and_audio(real_data, tmp_path, name):
    source, output = real_data / "formats" / name, tmp_path / name
    stabilize_file(source, output, encoder=FAST_ENCODER)
    before, after = (
        [(f.format.name, f.rotation, round(f.time, 4)) for f in decode_frames(p)] for p in (source, output)
    )
    assert after == before
    with av.open(source) as container:
        if container.streams.audio:
            assert [content for _, content in read_packets(output, "audio")] == [
                content for _, content in read_packets(source, "audio")
            ]


@pytest.mark.parametrize(
    ("name", "max_shake_ratio"), [("nus_regular00_courtyard.avi", 0.04), ("room_quickpan.mp4", 0.3)]
)
def test_real_shake_is_removed(real_data, tmp_path, name, max_shake_ratio):
    source = real_data / "shaky" / name
    report = stabilize_file(source, tmp_path / "out.mp4", encoder=FAST_ENCODER)
    measured = measure_files(source, tmp_path / "out.mp4")
    assert measured.shake_after_px < max_shake_ratio * measured.shake_before_px
    assert "cut" not in {frame.motion_model for frame in report.frames}
