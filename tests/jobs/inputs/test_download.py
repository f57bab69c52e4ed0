import pytest

from cluster.storage import Location, parse_location
from jobs.inputs.datasets import list_dataset_items
from jobs.inputs.download import download_file, open_training_video, read_labelled_video
from tests.cluster.fake_store import locate_in_fake_store
from tests.media import write_video


def test_remote_labelled_video_downloads_once(tmp_path, monkeypatch):
    for directory, frame_count in (("a", 4), ("b", 6)):
        video = write_video(tmp_path / "in" / directory / "clip.mp4", frame_count)
        video.with_suffix(".txt").write_text("10,20,30,20\n" * frame_count)
    downloads, copy_file = [], Location.ensure_local_copy

    def record_download(source, directory):
        downloads.append(source.parent.name)
        return copy_file(source, directory)

    monkeypatch.setattr(Location, "ensure_local_copy", record_download)
    items = list_dataset_items(locate_in_fake_store(tmp_path / "in"), parse_location(str(tmp_path / "out")))
    for item, frame_count in zip(items, (4, 6), strict=True):
        for frames, _ in (read_labelled_video(item, tmp_path), open_training_video(item, tmp_path)):
            assert len(frames) == frame_count
            assert frames.read_frame(frame_count - 1) is not None
    assert downloads == ["a", "b"]


def test_failed_download_is_not_cached(tmp_path):
    source = locate_in_fake_store(tmp_path / "a.mp4")
    with pytest.raises(FileNotFoundError):
        download_file(source, tmp_path)
    (tmp_path / "a.mp4").write_text("video")
    assert download_file(source, tmp_path).read_text() == "video"
