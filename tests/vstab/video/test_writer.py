import errno
import os
import resource
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from tests.media import decode_frames, write_video
from vstab.video.config import EncoderConfig
from vstab.video.errors import VideoError
from vstab.video.reader import VideoReader
from vstab.video.writer import VideoWriter


@pytest.fixture
def source(tmp_path):
    return write_video(tmp_path / "a.mp4", audio=["aac"])


def test_written_planes_are_stored(source, tmp_path):
    expected = []
    config = EncoderConfig(codec="ffv1")
    with VideoReader(source) as reader, VideoWriter(tmp_path / "b.mkv", reader, config) as writer:
        for index, frame in enumerate(reader):
            planes = tuple(255 - plane for plane in frame.planes)
            planes[0].flags.writeable = bool(index % 2)
            expected.append(np.concatenate([plane.ravel() for plane in planes]).tolist())
            writer.write(replace(frame, planes=planes))
    assert [frame.to_ndarray().ravel().tolist() for frame in decode_frames(writer.path)] == expected


@pytest.mark.parametrize("name", ["-a b.mp4", "é 100%d.mp4", "pipe:0.mp4", "concat:a|b.mp4", "\udce9.mp4"])
def test_special_characters_in_filenames(source, tmp_path, monkeypatch, name):
    source.rename(tmp_path / name)
    monkeypatch.chdir(tmp_path)
    with VideoReader(name) as reader, VideoWriter(f"{name}.mov", reader) as writer:
        for frame in reader:
            writer.write(frame)
    assert sorted(path.name for path in tmp_path.iterdir()) == [name, f"{name}.mov"]
    assert len(decode_frames(tmp_path / f"{name}.mov")) == 12


@pytest.mark.parametrize("link", [Path.symlink_to, Path.hardlink_to])
def test_source_is_never_overwritten(source, tmp_path, link):
    link(tmp_path / "link.mp4", source)
    (tmp_path / "directory").symlink_to(tmp_path)
    with VideoReader(source) as reader:
        for destination in (
            source,
            tmp_path / "link.mp4",
            tmp_path / "directory/a.mp4",
            tmp_path / "new/../a.mp4",
        ):
            with pytest.raises(ValueError, match="never overwritten"):
                VideoWriter(destination, reader)


def test_interrupt_preserves_existing_file(source, tmp_path):
    destination = tmp_path / "b.mp4"
    destination.write_bytes(b"old")
    with (
        pytest.raises(KeyboardInterrupt),
        VideoReader(source) as reader,
        VideoWriter(destination, reader) as writer,
    ):
        for frame in reader:
            writer.write(frame)
        raise KeyboardInterrupt
    assert destination.read_bytes() == b"old"
    assert sorted(tmp_path.iterdir()) == [source, destination]


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
def test_file_size_limit_raises_os_error(source, transcode, tmp_path, name):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (3000, limits[1]))
    try:
        with pytest.raises(OSError) as caught:
            transcode(source, name)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert caught.value.errno == errno.EFBIG
    assert not list(tmp_path.glob("out/*"))


def test_invalid_arguments_are_rejected(source, tmp_path):
    with VideoReader(source) as reader:
        first, second, *_ = reader
        with pytest.raises(ValueError, match="must end in"):
            VideoWriter(tmp_path / "b.avi", reader)
        small = replace(first, planes=tuple(plane[:16] for plane in first.planes))
        for frames, cause in [
            ([], "no frame"),
            ([second, first], "must exceed the previous"),
            ([small], "height"),
        ]:
            with pytest.raises(ValueError, match=cause), VideoWriter(tmp_path / "b.mp4", reader) as writer:
                for frame in frames:
                    writer.write(frame)
    assert list(tmp_path.iterdir()) == [source]


def test_unsupported_output_error_names_cause(source, transcode, tmp_path):
    for codec in ("av1", "ffv1"):
        with pytest.raises(VideoError, match=f"for a MOV file, not {codec}"):
            transcode(source, "a.mov", codec=codec)
    with pytest.raises(VideoError, match="hevc cannot encode 8x8"):
        transcode(write_video(tmp_path / "tiny.mp4", size=(8, 8)), codec="hevc")
    assert not list(tmp_path.glob("out/*"))


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("codec", ["h264", "hevc", "av1", "ffv1"])
def test_encoders_are_silent_and_deterministic(source, transcode, capfd, codec, threads):
    capfd.readouterr()
    first, second = (transcode(source, f"{n}.mkv", codec=codec, threads=threads).path for n in range(2))
    assert first.read_bytes() == second.read_bytes()
    assert len(decode_frames(first)) == 12
    assert capfd.readouterr() == ("", "")


@pytest.mark.skipif(not Path("/proc/self/task").exists(), reason="counts threads as Linux lists them")
@pytest.mark.parametrize(("codec", "max_new_threads"), [("h264", 0), ("hevc", 1), ("ffv1", 0)])
def test_single_thread_starts_no_pool(source, tmp_path, codec, max_new_threads):
    def list_thread_ids():
        return set(os.listdir("/proc/self/task"))  # noqa: PTH208

    before = list_thread_ids()
    with (
        VideoReader(source) as reader,
        VideoWriter(tmp_path / "b.mp4", reader, EncoderConfig(codec=codec)) as writer,
    ):
        writer.write(next(iter(reader)))
        assert len(list_thread_ids() - before) <= max_new_threads
