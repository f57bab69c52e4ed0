"""Label files as their data sets publish them."""

import tarfile

import numpy as np
import pytest

from tests.labelled import write_files
from trackclean.datasets import find_videos, published, read_sequences, read_video


@pytest.mark.parametrize(
    ("name", "path", "track_count"),
    [
        ("otb_crossing_tabs.txt", "Crossing/groundtruth_rect.txt", 1),
        ("otb_surfer_tabs_crlf.txt", "Surfer/groundtruth_rect.txt", 1),
        ("uav_boat1.txt", "anno/UAV123/boat1.txt", 1),
        ("vot_basketball_polygons.txt", "vot2014/basketball/groundtruth.txt", 1),
        ("mot15_tud_campus_gt.txt", "TUD-Campus/gt/gt.txt", 8),
    ],
)
def test_changed_box_rewrites_one_line(real_data, tmp_path, name, path, track_count):
    content = (real_data / "labels/as_published" / name).read_bytes()
    (labels,) = read_video(find_videos(write_files(tmp_path, {path: content}))[0])
    boxes = [sequence.track.boxes.copy() for sequence in labels.sequences]
    assert (len(boxes), labels.rewrite(boxes).content) == (track_count, content)
    boxes[0][3] += (2, 3, 0, 0)
    rewritten = labels.rewrite(boxes).content
    assert sum(map(bytes.__ne__, content.splitlines(True), rewritten.splitlines(True))) == 1
    assert next(read_sequences(write_files(tmp_path, {path: rewritten}))).track.boxes == pytest.approx(
        boxes[0]
    )


def test_otb_sequences_are_benchmark_split(real_data, tmp_path):
    with tarfile.open(real_data / "labels/otb.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    assert [sequence.split for sequence in read_sequences(tmp_path / "otb")] == ["benchmark"] * 100


def test_lasot_test_split_and_invalid_rows(real_data, tmp_path):
    selected_paths = ("testing_set.txt", "/tiger-6/", "/tank-17/")
    with tarfile.open(real_data / "labels/lasot.tar.xz", "r|xz") as archive:
        for member in archive:
            if member.isfile() and any(part in member.name for part in selected_paths):
                write_files(tmp_path, {member.name: archive.extractfile(member).read()})
    test_names = set((tmp_path / "lasot/testing_set.txt").read_text().split())
    assert len(published.LASOT_TEST - test_names) == 150 and test_names < published.LASOT_TEST
    invalid_frames = {
        sequence.name: (np.flatnonzero(sequence.track.visible & ~sequence.track.usable) + 1).tolist()
        for sequence in read_sequences(tmp_path / "lasot")
    }
    assert invalid_frames == {"tank-17": [627], "tiger-6": [118]}


def test_got10k_test_video(real_data):
    (sequence,) = read_sequences(real_data / "labels/got10k")
    assert (sequence.split, len(sequence.frame_paths)) == ("test", 100)
    assert sequence.track.boxes.tolist() == [[395, 340, 532, 407]]


def test_video_file_with_box_file(real_data):
    (sequence,) = read_sequences(real_data / "tracking/otb_crossing.mp4")
    assert (sequence.name, len(sequence.track)) == ("otb_crossing", sequence.frames.count)
