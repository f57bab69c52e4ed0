import os
import struct

import av
import pytest

from tests.media import (
    generate_moving_images,
    generate_noise,
    list_packet_spans,
    truncate_file,
    write_image,
    write_images,
    write_video,
)
from vstab.video.errors import VideoError


@pytest.fixture
def assert_fails(transcode, tmp_path):
    def assert_video_error(source, cause):
        with pytest.raises(VideoError) as caught:
            transcode(source)
        assert str(source) in str(caught.value)
        assert cause in str(caught.value).replace(str(source), "")
        assert not list(tmp_path.glob("out/*"))

    return assert_video_error


@pytest.mark.parametrize("suffix", ["mp4", "avi"])
@pytest.mark.parametrize(
    ("content", "cause"), [(b"", "empty"), (b"<html>Not found</html>" * 99, "not a video")]
)
def test_non_video_content_fails(tmp_path, assert_fails, suffix, content, cause):
    (tmp_path / f"a.{suffix}").write_bytes(content)
    assert_fails(tmp_path / f"a.{suffix}", cause)


def test_non_file_paths_fail(tmp_path, assert_fails):
    assert_fails(tmp_path / "missing.avi", "no such file")
    os.mkfifo(tmp_path / "pipe.avi")
    assert_fails(tmp_path / "pipe.avi", "not a regular file")
    assert_fails(tmp_path, "numbered images")


def test_audio_only_file_fails(tmp_path, assert_fails):
    with (
        av.open(write_video(tmp_path / "both.mp4", audio=["aac"])) as demuxer,
        av.open(tmp_path / "a.mp4", "w") as muxer,
    ):
        stream = muxer.add_stream_from_template(demuxer.streams.audio[0])
        for packet in list(demuxer.demux(audio=0))[:-1]:
            packet.stream = stream
            muxer.mux(packet)
    assert_fails(tmp_path / "a.mp4", "only audio")


@pytest.mark.parametrize("fraction", [0.3, 0.7, 0.995])
@pytest.mark.parametrize(
    ("name", "codec", "muxer_options"),
    [
        ("a.mp4", "libx264", {}),
        ("a.mp4", "libx264", {"movflags": "faststart"}),
        ("a.mp4", "libx264", {"movflags": "frag_keyframe+empty_moov"}),
        ("a.mkv", "libx264", {}),
        ("a.webm", "libvpx", {"live": "1"}),
        ("a.avi", "mpeg4", {}),
        ("a.mts", "libx264", {}),
        ("a.ts", "mpeg2video", {}),
        ("a.flv", "libx264", {}),
    ],
)
def test_truncated_file_fails(tmp_path, transcode, assert_fails, name, codec, muxer_options, fraction):
    source = write_video(tmp_path / name, generate_noise(24), codec=codec, muxer_options=muxer_options)
    intact = transcode(source)
    assert (len(intact.times_s), intact.notes) == (24, "")
    intact.path.unlink()
    assert_fails(truncate_file(source, fraction), "truncated")


def test_unsized_mp4_truncated_between_frames_fails(tmp_path, assert_fails):
    source = write_video(tmp_path / "a.mp4", generate_noise(24), muxer_options={"movflags": "faststart"})
    content = bytearray(source.read_bytes()[: list_packet_spans(source)[12][0]])
    struct.pack_into(">I", content, content.index(b"mdat") - 4, 0)
    source.write_bytes(content)
    assert_fails(source, "truncated")


def test_transport_stream_truncated_inside_frame_fails(tmp_path, assert_fails):
    source = write_video(tmp_path / "a.ts", generate_noise(24))
    source.write_bytes(source.read_bytes()[: list_packet_spans(source)[12][0] + 3 * 188])
    assert_fails(source, "truncated")


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi", "a.mts"])
def test_zero_filled_tail_fails(tmp_path, assert_fails, name):
    source = write_video(
        tmp_path / name, generate_noise(24), muxer_options={"movflags": "faststart"} if "4" in name else {}
    )
    size = source.stat().st_size
    os.truncate(truncate_file(source), size)
    assert_fails(source, "truncated")


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi"])
def test_trailing_data_is_accepted(tmp_path, transcode, name):
    source = write_video(tmp_path / name)
    source.write_bytes(source.read_bytes() + b"a phone's own trailer")
    assert len(transcode(source).times_s) == 12


def test_frame_size_change_fails(tmp_path, assert_fails):
    parts = [write_video(tmp_path / "a.ts", size=size).read_bytes() for size in [(96, 64), (64, 48)]]
    (tmp_path / "a.ts").write_bytes(b"".join(parts))
    assert_fails(tmp_path / "a.ts", "size changes from 96x64 to 64x48 at frame 12")


@pytest.mark.parametrize("name", ["{}.jpg", "{}.png"])
def test_invalid_images_fail(tmp_path, assert_fails, name):
    directory = write_images(tmp_path / "clip", generate_noise(8), name=name)
    image = directory / name.format(7)
    truncate_file(image)
    assert_fails(directory, f"{image.name}: the image is truncated")
    image.write_bytes(b"")
    assert_fails(directory, f"{image.name}: not an image")
    write_image(image, next(generate_moving_images(1, 64, 48)))
    assert_fails(directory, "size changes")


def test_oversized_frame_fails(tmp_path, assert_fails):
    image = write_image(tmp_path / "clip/1.jpg", next(generate_moving_images(1)))
    content = bytearray(image.read_bytes())
    struct.pack_into(">HH", content, content.index(b"\xff\xc0") + 5, 16_000, 16_000)
    image.write_bytes(content)
    assert_fails(image.parent, "megapixels")

    with av.open(tmp_path / "a.avi", "w") as container:
        packet = av.Packet(bytes(content))
        packet.stream = container.add_mux_stream("mjpeg", 30, width=16_000, height=16_000)
        packet.pts = packet.dts = 0
        container.mux(packet)
    assert_fails(tmp_path / "a.avi", "megapixels")


@pytest.mark.parametrize(
    "script",
    [
        "ffconcat version 1.0\nfile other.ts\n",
        "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\nother.ts\n#EXT-X-ENDLIST\n",
    ],
)
@pytest.mark.parametrize("name", ["a.mp4", "a.m3u8"])
def test_playlist_is_rejected(tmp_path, assert_fails, script, name):
    write_video(tmp_path / "other.ts")
    (tmp_path / name).write_text(script)
    assert_fails(tmp_path / name, "not a video")
