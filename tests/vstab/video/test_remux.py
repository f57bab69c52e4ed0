from fractions import Fraction

import av
import numpy as np
import pytest
from av.stream import Disposition

from tests.media import decode_frames, generate_moving_images, read_packets, write_image, write_video
from vstab.video.reader import VideoReader
from vstab.video.writer import VideoWriter


def read_audio_samples(path):
    with av.open(path) as container:
        resampler = av.AudioResampler("flt", "mono", 48_000)
        parts = [part for frame in container.decode(audio=0) for part in resampler.resample(frame)]
        return np.concatenate([part.to_ndarray()[0] for part in parts])


@pytest.mark.parametrize("suffix", ["mp4", "m4v", "mov", "mkv"])
def test_audio_subtitles_chapters_and_tags_are_copied(tmp_path, transcode, suffix):
    def add_chapter(container, video):
        title = {"title": "Opening"}
        container.set_chapters(
            [{"id": 1, "start": 0, "end": 3, "time_base": Fraction(1, 10), "metadata": title}]
        )
        container.streams.audio[1].metadata["language"] = "spa"

    tags = {"creation_time": "2021-03-04T05:06:07.000000Z", "title": "Été"}
    source = write_video(
        tmp_path / f"a.{suffix}", audio=["aac", "ac3"], subtitle="Bonjour", tags=tags, configure=add_chapter
    )
    result = transcode(source)
    assert result.path.name == source.name
    assert not result.notes
    for stream in [("audio", 0), ("audio", 1), ("subtitles", 0)]:
        assert read_packets(result.path, *stream) == read_packets(source, *stream) != []
    with av.open(result.path) as output, av.open(source) as original:
        assert tags.items() <= output.metadata.items()
        assert [stream.type for stream in output.streams] == [stream.type for stream in original.streams]
        assert (output.streams.audio[1].language, output.streams.subtitles[0].language) == ("spa", "fra")
        assert [chapter["metadata"]["title"] for chapter in output.chapters()] == ["Opening"]


@pytest.mark.parametrize("suffix", ["mp4", "mov"])
def test_timecode_is_preserved(tmp_path, transcode, suffix):
    result = transcode(write_video(tmp_path / f"a.{suffix}", tags={"timecode": "01:02:03:04"}))
    assert not result.notes
    with av.open(result.path) as output:
        assert [stream.metadata["timecode"] for stream in output.streams.data] == ["01:02:03:04"]


@pytest.mark.parametrize(
    ("name", "codec", "audio", "added_suffix"),
    [
        ("a.avi", "mpeg4", "mp3", ".mp4"),
        ("a.AVI", "mpeg4", "pcm_s16le", ".mkv"),
        ("a.webm", "libvpx", "libopus", ".mp4"),
        ("a.MTS", "libx264", "ac3", ".mp4"),
        ("a.ts", "libx264", "aac", ".mp4"),
        ("a.mpg", "mpeg2video", "mp2", ".mp4"),
        ("a.flv", "libx264", "aac", ".mp4"),
        ("a.MOV", "mpeg4", "pcm_s24le", ""),
    ],
)
def test_container_selection(tmp_path, transcode, name, codec, audio, added_suffix):
    source = write_video(tmp_path / name, codec=codec, audio=[audio])
    result = transcode(source)
    assert result.path.name == name + added_suffix
    assert len(decode_frames(result.path)) == 12
    assert not result.notes
    delay_s = decode_frames(result.path)[0].time - decode_frames(source)[0].time
    for (old_s, old), (new_s, new) in zip(
        read_packets(source, "audio"), read_packets(result.path, "audio"), strict=True
    ):
        assert old.endswith(new)  # AAC loses a header that only transport streams need.
        assert new_s - old_s == pytest.approx(delay_s, abs=1.5e-3)


def test_unsupported_audio_is_reencoded(tmp_path, transcode):
    source = write_video(tmp_path / "a.m2ts", audio=["pcm_bluray"])
    result = transcode(source)
    assert "track 1 (audio, pcm_bluray) was re-encoded" in result.notes
    before = read_audio_samples(source)
    assert np.abs(read_audio_samples(result.path)[: len(before)] - before).mean() < 0.01


def test_dropped_stream_is_reported(tmp_path, transcode):
    result = transcode(write_video(tmp_path / "a.mkv", subtitle="Bonjour"), "a.mp4")
    assert result.notes == "not kept: track 1 (subtitle, subrip)"


@pytest.mark.parametrize("suffix", ["mp4", "mkv"])
def test_cover_art_is_preserved_and_not_selected(tmp_path, transcode, suffix):
    image = write_image(tmp_path / "cover.jpg", next(generate_moving_images(1, 640, 480))).read_bytes()

    def add_cover(container, video):
        if suffix == "mkv":
            container.add_attachment("cover.jpg", "image/jpeg", image)
            container.add_attachment("font.ttf", "font/ttf", b"glyphs")
            return []
        packet = av.Packet(image)
        packet.stream = container.add_mux_stream("mjpeg", width=640, height=480)
        packet.stream.disposition = Disposition.attached_pic
        packet.pts = packet.dts = 0
        return [packet]

    result = transcode(write_video(tmp_path / f"a.{suffix}", configure=add_cover))
    assert not result.notes
    assert [frame.width for frame in decode_frames(result.path)] == [96] * 12
    assert read_packets(result.path, "video", 1) == [(0, image)]
    with av.open(result.path) as output:
        assert [font.data for font in output.streams.attachments] == [b"glyphs"] * (suffix == "mkv")


@pytest.mark.parametrize(("frame_count", "size", "main_width_px"), [(2, (128, 96), 96), (12, (128, 96), 128)])
def test_main_video_stream_selection(tmp_path, transcode, frame_count, size, main_width_px):
    def add_second_stream(container, video):
        stream = container.add_stream("mpeg4", 30, width=size[0], height=size[1])
        images = (av.VideoFrame.from_ndarray(p, "rgb24") for p in generate_moving_images(frame_count, *size))
        return [packet for image in [*images, None] for packet in stream.encode(image)]

    result = transcode(write_video(tmp_path / "a.mp4", configure=add_second_stream))
    assert [frame.width for frame in decode_frames(result.path)] == [main_width_px] * 12
    assert "(video, " in result.notes


def test_audio_is_interleaved_after_reader_finishes(tmp_path):
    source = write_video(tmp_path / "a.mkv", 300, rate=10, size=(32, 32), audio=["pcm_s16le"])
    with VideoReader(source) as reader, VideoWriter(tmp_path / "b.mkv", reader) as writer:
        for frame in list(reader):
            writer.write(frame)
    with av.open(writer.path) as output:
        stored_times_s = [float(packet.pts * packet.time_base) for packet in output.demux() if packet.size]
    assert np.abs(np.diff(stored_times_s)).max() < 1


def test_audio_ends_with_partially_read_clip(tmp_path):
    source = write_video(tmp_path / "a.mp4", 30, audio=["aac"])
    with VideoReader(source) as reader, VideoWriter(tmp_path / "b.mp4", reader) as writer:
        for _, frame in zip(range(6), reader, strict=False):
            writer.write(frame)
    assert read_packets(writer.path, "audio")[-1][0] == pytest.approx(0.2, abs=0.03)


@pytest.mark.parametrize("suffix", ["mp4", "mov", "mkv", "avi"])
def test_non_utf8_metadata_is_accepted(tmp_path, transcode, suffix):
    def set_stream_title(container, video):
        video.metadata["title"] = video.metadata["handler_name"] = "cafX"

    source = write_video(
        tmp_path / f"a.{suffix}", audio=["aac"], tags={"title": "cafX"}, configure=set_stream_title
    )
    source.write_bytes(source.read_bytes().replace(b"cafX", "café".encode("latin-1")))
    result = transcode(source)
    assert len(result.times_s) == 12
    with av.open(result.path) as output:
        assert output.metadata["title"].startswith("caf")


def test_creation_time_survives_second_transcode(tmp_path, transcode):
    tags = {"creation_time": "2021-03-04T05:06:07.000000Z", "com.example.camera": "1"}
    source = write_video(tmp_path / "a.mp4", tags=tags, muxer_options={"movflags": "use_metadata_tags"})
    with av.open(transcode(transcode(source).path, "b.mkv").path) as output:
        assert output.metadata["creation_time"] == tags["creation_time"]
