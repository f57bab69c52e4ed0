"""Listing, validating and splitting the stabilizer's training clips."""

from dataclasses import replace

import pytest

from cluster.errors import StartupError
from cluster.storage import parse_location
from jobs.inputs.download import download_clip
from jobs.training.spec import split_items
from jobs.training.stabilizer.spec import find_clip_problem, list_training_clips
from tests.cluster.fake_store import locate_in_fake_store
from tests.media import truncate_file, write_images, write_video


def list_clips(*inputs):
    return list_training_clips([str(path) for path in inputs], parse_location("/nowhere"))


def test_davis_listing_skips_duplicates_and_masks(tmp_path):
    for resolution in ("480p", "1080p", "Full-Resolution"):
        write_images(tmp_path / "JPEGImages" / resolution / "bear", 3)
        for mask_directory in ("Annotations", "Annotations_unsupervised"):
            write_images(tmp_path / mask_directory / resolution / "bear", 3, name="{:05d}.png")
    write_images(tmp_path / "JPEGImages/Full-Resolution/bus", 3)
    expected = ["JPEGImages/480p/bear", "JPEGImages/Full-Resolution/bus"]
    assert [clip.key for clip in list_clips(tmp_path)] == expected
    with pytest.raises(StartupError, match="masks"):
        list_clips(tmp_path / "Annotations")


def test_inputs_with_equal_names_or_overlap(tmp_path):
    for directory in ("x", "y"):
        write_images(tmp_path / directory / "Annotations/clip", 3)
    (tmp_path / "link").symlink_to(tmp_path / "x")
    keys = [clip.key for clip in list_clips(tmp_path / "x", tmp_path / "y", tmp_path / "link")]
    assert keys == ["1/Annotations/clip", "2/Annotations/clip"]


@pytest.mark.parametrize(
    ("clip_count", "fraction", "validation_count"),
    [(1, 0.5, 0), (2, 0.1, 1), (2, 0.9, 1), (40, 0.1, 4), (40, 0, 0)],
)
def test_split_depends_only_on_keys_and_seed(tmp_path, clip_count, fraction, validation_count):
    for index in range(clip_count):
        (tmp_path / f"{index}.mp4").write_text("not opened")
    clips = list_clips(tmp_path)
    training, validation = split_items(clips, fraction, seed=0)
    assert len(validation) == validation_count
    assert sorted(clip.key for clip in training + validation) == sorted(clip.key for clip in clips)
    assert split_items(clips[::-1], fraction, seed=0) == (training, validation)
    assert validation_count < 4 or split_items(clips, fraction, seed=1)[1] != validation


def test_remote_clip_is_downloaded_once(tmp_path):
    write_images(tmp_path / "in/frames", 3)
    write_video(tmp_path / "in/video.mp4")
    (tmp_path / "cache").mkdir()
    clips = [
        replace(clip, sources=(locate_in_fake_store(clip.source.path),))
        for clip in list_clips(tmp_path / "in")
    ]
    assert [find_clip_problem(clip) for clip in clips] == [None, None]
    frames, video = paths = [download_clip(clip, tmp_path / "cache") for clip in clips]
    assert len(list(frames.iterdir())) == 3
    assert video.read_bytes() == (tmp_path / "in/video.mp4").read_bytes()
    (tmp_path / "in").rename(tmp_path / "moved")
    assert [download_clip(clip, tmp_path / "cache") for clip in clips] == paths


def test_late_corruption_and_single_frame_are_detected(tmp_path):
    truncate_file(write_video(tmp_path / "truncated.mkv", 60))
    write_video(tmp_path / "single_frame.mp4", 1)
    (write_images(tmp_path / "frames", 5) / "0004.jpg").write_text("not an image")
    assert [str(clip.source) in (find_clip_problem(clip) or "") for clip in list_clips(tmp_path)] == [
        True
    ] * 3
