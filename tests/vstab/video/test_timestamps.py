from fractions import Fraction

import av
import numpy as np
import pytest

from tests.media import decode_frames, read_packets, write_video
from vstab.video.errors import WarningLog
from vstab.video.timestamps import normalize_timestamps


def read_times(path):
    return [frame.time for frame in decode_frames(path)]


def read_duration_s(path):
    with av.open(path) as container:
        video = container.streams.video[0]
        return video.duration * video.time_base


@pytest.mark.parametrize("frame_count", [1, 2, 3, 7])
@pytest.mark.parametrize("codec", ["h264", "hevc", "av1"])
def test_very_short_clips(tmp_path, transcode, frame_count, codec):
    result = transcode(write_video(tmp_path / "a.mp4", frame_count), codec=codec, encoder_preset="veryfast")
    assert read_times(result.path) == [index / 30 for index in range(frame_count)]
    assert read_duration_s(result.path) == Fraction(frame_count, 30)


@pytest.mark.parametrize("suffix", ["mp4", "mov", "mkv"])
@pytest.mark.parametrize("preset", ["ultrafast", "veryfast"])
def test_variable_frame_rate(tmp_path, transcode, suffix, preset):
    times_s = np.cumsum([0, 0.033, 0.0411, 0.008, 1.5, 0.02, 0.0333, 0.1, 0.017, 0.033])
    source = write_video(tmp_path / f"a.{suffix}", 10, times_s=times_s, options={"bf": "0"})
    result = transcode(source, encoder_preset=preset)
    assert read_times(result.path) == read_times(source) == result.times_s
    assert len(result.times_s) == 10


def test_ntsc_rate_is_exact(tmp_path, transcode):
    rate = Fraction(60000, 1001)
    with av.open(transcode(write_video(tmp_path / "a.mp4", rate=rate)).path) as output:
        assert output.streams.video[0].average_rate == rate


@pytest.mark.parametrize("suffix", ["mp4", "mov", "mkv"])
@pytest.mark.parametrize("start_s", [0.4, -0.1], ids=["late start", "edit list"])
def test_audio_stays_in_sync(tmp_path, transcode, suffix, start_s):
    source = write_video(tmp_path / f"a.{suffix}", times_s=start_s + np.arange(12) / 30, audio=["aac"])
    output = transcode(source, encoder_preset="veryfast").path
    assert read_times(output) == read_times(source)
    assert read_packets(output, "audio") == read_packets(source, "audio")


def test_transport_stream_starts_at_zero_in_sync(tmp_path, transcode):
    source = write_video(
        tmp_path / "a.mts",
        times_s=0.2 + np.arange(12) / 30,
        audio=["ac3"],
        muxer_options={"output_ts_offset": "3600"},
    )
    output = transcode(source).path
    lead_s = read_times(source)[0] - read_packets(source, "audio")[0][0]
    assert read_packets(output, "audio")[0][0] == 0
    assert read_times(output)[0] == pytest.approx(lead_s, abs=1e-4)


def test_concatenated_recordings_are_contiguous(tmp_path, transcode):
    source = write_video(tmp_path / "a.ts", 30, audio=["ac3"])
    source.write_bytes(source.read_bytes() * 2)
    result = transcode(source)
    assert np.diff(read_times(result.path)) == pytest.approx([1 / 30] * 59, abs=1e-4)
    assert read_packets(result.path, "audio")[-1][0] == pytest.approx(2, abs=0.06)
    assert "joined" in result.notes


def test_duplicate_timestamps(tmp_path, transcode):
    def duplicate_timestamp(packet):
        packet.pts = packet.dts = 100 if packet.pts == 133 else packet.pts
        return packet

    source = tmp_path / "a.mkv"
    with (
        av.open(write_video(tmp_path / "even.mkv", 6, options={"bf": "0"})) as demuxer,
        av.open(source, "w") as muxer,
    ):
        muxer.add_stream_from_template(demuxer.streams[0], opaque=True)
        muxer.mux([duplicate_timestamp(packet) for packet in demuxer.demux() if packet.size])
    result = transcode(source)
    assert read_times(result.path) == [0, 0.033, 0.067, 0.1, 0.101, 0.167]
    assert "shared a timestamp" in result.notes


def test_missing_timestamps(tmp_path, transcode):
    result = transcode(write_video(tmp_path / "a.h264", rate=50))
    assert read_times(result.path) == [index / 50 for index in range(12)]
    with av.open(result.path) as output:
        assert output.streams.video[0].codec_context.framerate == 50


def test_timestamps_are_sorted_without_reordering_frames():
    frames = [av.VideoFrame(2, 2) for _ in range(8)]
    for frame, timestamp in zip(frames, [0, 3, 1, 2, 6, 4, 5, 7], strict=True):
        frame.pts = timestamp
    normalized = list(normalize_timestamps(frames, Fraction(1, 5), Fraction(0), Fraction(5), WarningLog()))
    assert normalized == frames
    assert [frame.time for frame in normalized] == [index / 5 for index in range(8)]
