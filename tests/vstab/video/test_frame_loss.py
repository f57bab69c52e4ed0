"""Damaged clips fail with a frame count or are salvaged, and intact clips are not reported as damaged."""

import re
import shutil
from fractions import Fraction

import av
import numpy as np
import pytest

from tests.media import (
    decode_frames,
    generate_moving_images,
    generate_noise,
    list_packet_spans,
    read_packets,
    truncate_file,
    write_images,
    write_video,
    zero_block,
)
from vstab import stabilize_images
from vstab.video.errors import DamagedVideoError, VideoError
from vstab.video.reader import VideoReader

FRAME_COUNT = 36
ENCODER_OPTIONS = {"libx264": {"bf": "2"}, "libvpx": {"deadline": "realtime", "b": "2M"}}
OPEN_GOP = {"x264-params": "open-gop=1:keyint=8:scenecut=0"}


def read_times(path, **options):
    with VideoReader(path, **options) as reader:
        return [round(frame.time_s + float(reader.start_s), 3) for frame in reader], "; ".join(reader.notes)


@pytest.mark.parametrize(
    ("name", "codec", "muxer_options"),
    [
        ("a.mp4", "libx264", {}),
        ("a.mp4", "libx264", {"movflags": "frag_keyframe+empty_moov"}),
        ("a.mov", "libx264", {}),
        ("a.mkv", "libx264", {}),
        ("a.webm", "libvpx", {}),
        ("a.webm", "libvpx", {"live": "1"}),
        ("a.avi", "mpeg4", {}),
        ("a.avi", "mjpeg", {}),
        ("a.ts", "libx264", {}),
        ("a.mts", "mpeg2video", {}),
        ("a.mpg", "mpeg1video", {}),
        ("a.vob", "mpeg2video", {}),
        ("a.wmv", "wmv2", {}),
        ("a.wmv", "wmv2", {"packet_size": "16000"}),
        ("a.flv", "libx264", {}),
        ("a.ogv", "libvpx", {}),
        ("a.mxf", "mpeg2video", {}),
    ],
)
def test_zeroed_block_error_reports_salvaged_frame_count(tmp_path, name, codec, muxer_options):
    source = write_video(
        tmp_path / name,
        generate_noise(FRAME_COUNT),
        rate=25,
        codec=codec,
        pix_fmt="yuvj420p" if codec == "mjpeg" else "yuv420p",
        options={"g": "6", **ENCODER_OPTIONS.get(codec, {"qmax": "12"})},
        muxer_options=muxer_options,
    )
    expected_times, notes = read_times(source)
    assert (len(expected_times), notes) == (FRAME_COUNT, "")
    assert read_times(source, salvage=True) == (expected_times, "")
    content = source.read_bytes()
    for index, fraction in enumerate(np.linspace(0.2, 0.8, 7)):
        source.write_bytes(content)
        zero_block(source, int(fraction * len(content)))
        threads = 1 + 2 * (index % 2)
        with pytest.raises(DamagedVideoError) as caught:
            read_times(source, threads=threads)
        times, notes = read_times(source, threads=threads, salvage=True)
        assert re.search(rf"\b{len(times)}( of (about )?\d+)? frames decode", str(caught.value))
        assert set(times) <= set(expected_times)
        assert "salvaged" in notes


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("lost_index", [0, 7, 22, 23])
def test_single_undecodable_packet(tmp_path, transcode, threads, lost_index):
    source = write_video(tmp_path / "a.mp4", generate_noise(24), options={"g": "1"})
    zero_block(source, *list_packet_spans(source)[lost_index])
    with pytest.raises(DamagedVideoError, match="only 23 of 24 frames decode"):
        transcode(source, threads=threads)
    result = transcode(source, threads=threads, salvage=True)
    assert [frame.time for frame in decode_frames(result.path)] == [
        i / 30 for i in range(24) if i != lost_index
    ]


def test_salvage_preserves_avi_timestamps_after_lost_chunk(tmp_path):
    source = write_video(tmp_path / "a.avi", generate_noise(12), codec="mjpeg", pix_fmt="yuvj420p")
    offset, size = list_packet_spans(source)[4]
    zero_block(source, offset - 8, size + 8)
    with pytest.raises(DamagedVideoError, match="only 11 of 12 frames decode"):
        read_times(source)
    assert read_times(source, salvage=True)[0] == [round(i / 30, 3) for i in range(12) if i != 4]


def test_missing_transport_stream_packets_fail(tmp_path):
    source = write_video(tmp_path / "a.ts", generate_noise(24), options={"g": "1"})
    spans, content = list_packet_spans(source), source.read_bytes()
    source.write_bytes(content[: spans[10][0]] + content[spans[11][0] :])
    with pytest.raises(DamagedVideoError, match="only 23 of about 24 frames decode"):
        read_times(source)


def test_zeroed_block_in_real_webm(real_data, tmp_path, transcode):
    source = shutil.copyfile(real_data / "formats/flower_vp8.webm", tmp_path / "a.webm")
    zero_block(source, source.stat().st_size // 6 // 512 * 512)
    with pytest.raises(DamagedVideoError, match="only 34 of about 150 frames decode"):
        transcode(source)
    assert len(decode_frames(transcode(source, salvage=True).path)) == 34


@pytest.mark.parametrize("name", ["a.ts", "a.mkv", "a.avi", "a.flv", "a.mp4"])
def test_salvage_of_truncated_file_keeps_frames_and_audio(tmp_path, transcode, name):
    source = write_video(
        tmp_path / name,
        generate_noise(24),
        options={"bf": "0"},
        audio=["aac"],
        muxer_options={"movflags": "faststart"} if name == "a.mp4" else {},
    )
    spans = list_packet_spans(source)
    source.write_bytes(source.read_bytes()[: spans[16][0] + 1])
    result = transcode(source, salvage=True)
    assert len(decode_frames(result.path)) == 16
    assert read_packets(result.path, "audio")[-1][0] > 0.4
    assert "salvaged: the source is truncated" in result.notes


def test_salvage_scales_frames_to_first_size(tmp_path, transcode):
    grey = np.full((64, 96, 3), 200, np.uint8)
    parts = [write_video(tmp_path / "a.ts", [image] * 6).read_bytes() for image in (grey, grey[:48, :64])]
    (tmp_path / "a.ts").write_bytes(b"".join(parts))
    result = transcode(tmp_path / "a.ts", salvage=True)
    frames = [frame.to_ndarray(format="rgb24") for frame in decode_frames(result.path)]
    assert np.array(frames) == pytest.approx(np.array([grey] * 12), abs=3)
    assert "64x48 were scaled to 96x64" in result.notes


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "webm", "avi", "ts", "mpg", "wmv", "flv"])
def test_timestamp_gaps_and_longer_audio_are_not_damage(tmp_path, suffix):
    codec = {"webm": "libvpx", "avi": "mpeg4", "mpg": "mpeg2video", "wmv": "wmv2"}.get(suffix, "libx264")
    indices = [0, 1, 2, 5, 6, 7, 30, 31, 32, 34]
    with av.open(source := tmp_path / f"a.{suffix}", "w") as container:
        video = container.add_stream(codec, 25, width=96, height=64)
        audio_codec = {"webm": "libopus", "mpg": "mp2", "wmv": "mp2"}.get(suffix, "aac")
        audio = container.add_stream(audio_codec, 48_000, layout="mono")
        for index, image in zip(indices, generate_moving_images(10), strict=True):
            frame = av.VideoFrame.from_ndarray(image, "rgb24")
            frame.pts, frame.time_base = index, Fraction(1, 25)
            container.mux(video.encode(frame))
        container.mux(video.encode())
        silence = av.AudioFrame.from_ndarray(np.zeros((1, 3 * 48_000), np.int16), "s16", "mono")
        silence.sample_rate, silence.pts = 48_000, 0
        container.mux([*audio.encode(silence), *audio.encode()])
    times, notes = read_times(source, threads=2)
    assert (len(times), notes) == (10, "")


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "ts"])
def test_open_gop_leading_frames_are_not_damage(tmp_path, suffix):
    original = write_video(tmp_path / f"whole.{suffix}", 24, options=OPEN_GOP)
    with av.open(original) as demuxer, av.open(source := tmp_path / f"a.{suffix}", "w") as muxer:
        stream = muxer.add_stream_from_template(demuxer.streams.video[0], opaque=True)
        packets = [packet for packet in demuxer.demux() if packet.size]
        packets = packets[[index for index, packet in enumerate(packets) if packet.is_keyframe][1] :]
        assert packets[1].pts < packets[0].pts
        for packet in packets:
            packet.stream = stream
            muxer.mux(packet)
    times, notes = read_times(source)
    assert (len(times), notes) == (16, "")


def test_transport_stream_starting_mid_gop(tmp_path):
    source = write_video(tmp_path / "a.ts", 24, options={"g": "8", "bf": "0", "sc_threshold": "0"})
    source.write_bytes(source.read_bytes()[list_packet_spans(source)[3][0] :])
    times, notes = read_times(source)
    assert (len(times), notes) == (16, "the source starts 5 packets before a keyframe")


JPEG_CORRUPTIONS = {
    "zeroed": lambda content: content[: len(content) // 2].ljust(len(content), b"\0"),
    "missing bytes": lambda content: content[: len(content) // 2] + content[len(content) // 2 + 200 :],
    "truncated": lambda content: content[: len(content) // 2],
}


@pytest.mark.parametrize("corrupt", JPEG_CORRUPTIONS.values(), ids=JPEG_CORRUPTIONS)
def test_corrupt_jpeg_fails_or_is_salvaged(tmp_path, corrupt):
    directory = write_images(tmp_path / "clip", 6, size=(320, 240))
    files = sorted(directory.iterdir())
    files[3].write_bytes(corrupt(files[3].read_bytes()))
    with pytest.raises(DamagedVideoError, match=r"0004\.jpg"):
        read_times(directory)
    with pytest.raises(VideoError, match=r"0004\.jpg"):
        stabilize_images(files, tmp_path / "out")
    times, notes = read_times(directory, salvage=True)
    assert times == [round(index / 30, 3) for index in (0, 1, 2, 4, 5)]
    assert "5 of 6 images" in notes

    with av.open(tmp_path / "a.avi", "w") as container:
        stream = container.add_mux_stream("mjpeg", 30, width=320, height=240)
        for index, file in enumerate(files):
            packet = av.Packet(file.read_bytes())
            packet.stream, packet.time_base, packet.pts, packet.dts = stream, Fraction(1, 30), index, index
            container.mux(packet)
    with pytest.raises(DamagedVideoError, match=r"only 5 of 6|1 of them with errors"):
        read_times(tmp_path / "a.avi")


def test_missing_header_cannot_be_salvaged(tmp_path):
    source = truncate_file(write_video(tmp_path / "a.mp4", generate_noise(12)))
    with pytest.raises(VideoError, match="truncated") as caught:
        read_times(source, salvage=True)
    assert not isinstance(caught.value, DamagedVideoError)
