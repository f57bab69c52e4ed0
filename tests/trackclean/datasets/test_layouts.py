"""Detecting each layout, and mapping its rows to its frames."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tests import labelled
from tests.labelled import BOXES, JPEG, LAYOUT_BUILDERS, ROWS, build_image_files, write_files
from trackclean.datasets import LabelError, find_videos, read_sequences, read_video

WITH_NAN = ROWS.replace("11,21,30,20", "NaN,NaN,NaN,NaN")


@pytest.fixture
def load_sequences(tmp_path):
    return lambda files, subpath="": list(read_sequences(write_files(tmp_path / "data", files) / subpath))


def get_frame_names(sequence):
    return [path.name for path in sequence.frame_paths]


@pytest.mark.parametrize(
    ("layout", "name", "origin_px"),
    [
        ("lasot", "kite-21", 1),
        ("got10k", "GOT-10k_Train_000001", 0),
        ("otb", "Kite", 1),
        ("vot", "kite", 0),
        ("trackingnet", "-kite_0", 0),
        ("uav123", "kite1", 1),
        ("plain", "kite", 0),
    ],
)
def test_layout_is_detected_and_origin_subtracted(load_sequences, layout, name, origin_px):
    (sequence,) = load_sequences({**LAYOUT_BUILDERS[layout](), ".DS_Store": "", "README.txt": "notes"})
    assert (sequence.video.layout, sequence.name, sequence.is_evaluation) == (layout, name, False)
    assert_array_equal(sequence.track.boxes, BOXES - [origin_px, origin_px, 0, 0])
    assert [path.read_bytes() for path in sequence.frame_paths] == [JPEG] * 4


@pytest.mark.parametrize("subpath", ["", "kite", "kite/kite-21", "kite/kite-21/groundtruth.txt"])
def test_subdirectory_input_keeps_class_and_split(load_sequences, subpath):
    (sequence,) = load_sequences(
        {**labelled.build_lasot(), "testing_set.txt": "\ufeffkite-20\r\nkite-21\r\n"}, subpath
    )
    assert (sequence.name, sequence.object_class, sequence.split) == ("kite-21", "kite", "test")


@pytest.mark.parametrize(
    ("files", "split"),
    [
        (labelled.build_lasot("tiger-6"), "test"),
        (labelled.build_lasot("atv-10"), "test"),
        ({**labelled.build_lasot("tiger-7"), "training_set.txt": "tiger-7"}, "train"),
        ({f"val/{path}": content for path, content in labelled.build_lasot().items()}, "val"),
        (labelled.build_got10k("val"), "val"),
        (labelled.build_got10k("test"), "test"),
        (labelled.build_otb("Crossing"), "benchmark"),
        (labelled.build_uav123("boat1"), "benchmark"),
        ({**labelled.build_vot(), "kite/camera_motion.tag": "0\n"}, "benchmark"),
        ({f"VOT2018/{path}": content for path, content in labelled.build_vot().items()}, "benchmark"),
        (labelled.build_trackingnet("TEST", "1,2,3,4"), "test"),
        (labelled.build_trackingnet("TRAIN_11"), "train"),
    ],
)
def test_split_detection(load_sequences, files, split):
    assert [sequence.split for sequence in load_sequences(files)] == [split]


def test_distant_test_ancestor_sets_no_split(load_sequences):
    (sequence,) = load_sequences(
        {f"test/mine/{path}": content for path, content in labelled.build_lasot().items()}, "test/mine"
    )
    assert sequence.split is None


def test_flagged_rows_are_absent_and_immutable(tmp_path):
    (video,) = find_videos(
        write_files(tmp_path, labelled.build_lasot(occluded="0,1,0,0\n", out_of_view="0\n0\n1\n0\n"))
    )
    (labels,) = read_video(video)
    track = labels.sequences[0].track
    assert track.visible.tolist() == [True, False, False, True]
    assert (
        labels.rewrite([track.boxes + 5]).content == b"15,25,35,25\n11,21,30,20\n12,22,30,20\n18,28,35,25\n"
    )


def test_got10k_reads_cover_class_and_resolution(load_sequences):
    (sequence,) = load_sequences(labelled.build_got10k(absence="0\n1\n0\n0\n", cover="8\n0\n0\n3\n"))
    assert (sequence.track.visible.tolist(), sequence.cover.tolist()) == (
        [True, False, False, True],
        [8, 0, 0, 3],
    )
    assert (sequence.object_class, sequence.resolution_px) == ("box kite", (64, 48))


@pytest.mark.parametrize(
    ("layout", "is_absent"),
    [("vot", True), ("uav123", True), ("lasot", False), ("otb", False), ("plain", False)],
)
def test_nan_is_absent_only_in_vot_and_uav123(load_sequences, layout, is_absent):
    track = load_sequences(LAYOUT_BUILDERS[layout](rows=WITH_NAN))[0].track
    assert (track.visible[1], track.missing[1]) == (not is_absent, not is_absent)


def test_test_split_has_one_box_and_all_frames(load_sequences):
    (sequence,) = load_sequences(labelled.build_got10k("test"))
    assert (len(sequence.track), len(sequence.frame_paths), sequence.first_box_only) == (1, 4, True)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (
            {**labelled.build_lasot(), **build_image_files("kite/kite-21/img", [5])},
            r"has 4 rows, but .*img has 5 frames",
        ),
        (labelled.build_otb(numbers=range(1, 4)), r"has 4 rows, but .* has 3 frames"),
        (labelled.build_trackingnet(rows="1,2,3,4\n"), r"has 1 rows?, but .* has 4 frames"),
        (
            labelled.build_lasot(occluded="0,0,0"),
            r"full_occlusion.txt has 3 values, but .*groundtruth.txt has 4 rows",
        ),
        (labelled.build_lasot(out_of_view="0,0,2,0"), "out_of_view.txt, line 1: the value for frame 3 is 2"),
        (labelled.build_got10k(cover="8\n9\n8\n8\n"), "cover.label, line 2: .* from 0 to 8"),
        ({"a/a-1/full_occlusion.txt": "0"}, "groundtruth.txt: no such file"),
        (
            {"a/a-1/full_occlusion.txt": "0", "a/a-1/groundtruth.txt": "1,2,3,4"},
            "out_of_view.txt: no such file",
        ),
        (
            labelled.build_mot("1,1,1,1,5,5\n1,1,2,2,5,5\n"),
            "gt.txt, line 2: its id has a box in this frame already",
        ),
        (labelled.build_mot("1,1,1,1,5,5\n5,1,2,2,5,5\n"), "line 2: its frame exceeds the frame count, 4"),
        (labelled.build_mot("0,1,1,1,5,5\n"), "line 1: its frame is not an integer of at least 1"),
        (labelled.build_mot("1,1,1,1,5,5\n999999999,1,1,1,5,5\n"), "exceeds the frame count"),
        (
            {**labelled.build_mot(), **build_image_files("train/street/img1", [5], 6)},
            "seqLength is 4, but .* has 5",
        ),
    ],
)
def test_inconsistent_files_are_rejected(load_sequences, files, message):
    with pytest.raises(LabelError, match=message):
        load_sequences(files)


def test_extra_images_are_ignored_with_note(load_sequences):
    (sequence,) = load_sequences(
        {**labelled.build_vot(), "kite/00000000.jpg": JPEG, "kite/preview.jpg": JPEG, "kite/._1.jpg": ""}
    )
    assert get_frame_names(sequence) == [f"0000000{number}.jpg" for number in range(1, 5)]
    assert "preview.jpg" in sequence.notes[0]


def test_image_number_gap_adds_note(load_sequences):
    assert "skip after 0002.jpg" in load_sequences(labelled.build_otb(numbers=[1, 2, 4, 5]))[0].notes[0]


def test_vot_frame_directory_comes_from_settings(load_sequences):
    (sequence,) = load_sequences(
        {**labelled.build_vot(frame_directory="kite/rgb"), "kite/sequence": "channels.color=rgb/%08d.jpg\n"}
    )
    assert sequence.frame_paths[0].parent.name == "rgb"


def test_trackingnet_frames_sort_numerically(load_sequences):
    (sequence,) = load_sequences(labelled.build_trackingnet(rows=ROWS * 3, frame_count=12))
    assert get_frame_names(sequence) == [f"{number}.jpg" for number in range(12)]


@pytest.mark.parametrize(
    ("name", "row_count", "numbers", "first", "last"),
    [
        ("David", 471, range(1, 771), "0300.jpg", "0770.jpg"),
        ("David", 471, range(300, 771), "0300.jpg", "0770.jpg"),
        ("Football1", 74, range(1, 82), "0001.jpg", "0074.jpg"),
        ("BlurCar1", 4, range(247, 251), "0247.jpg", "0250.jpg"),
    ],
)
def test_otb_image_ranges(load_sequences, name, row_count, numbers, first, last):
    names = get_frame_names(load_sequences(labelled.build_otb(name, "1,2,3,4\n" * row_count, numbers))[0])
    assert (names[0], names[-1], len(names)) == (first, last, row_count)


def test_otb_multiple_targets_skip_empty_file(load_sequences):
    files = {f"Pair/groundtruth_rect.{number}.txt": rows for number, rows in enumerate(["", ROWS, ROWS], 1)}
    assert [sequence.name for sequence in load_sequences({**files, **build_image_files("Pair/img")})] == [
        "Pair.2",
        "Pair.3",
    ]


def test_uav123_targets_use_published_ranges(load_sequences):
    files = {
        "anno/UAV123/truck4_2.txt": "1,2,3,4\n" * 685,
        "anno/UAV20L/truck4.txt": "1,2,3,4\n" * 1261,
        "anno/UAV123/att/truck4_2.txt": "1,0,1",
        **build_image_files("data_seq/UAV123/truck4", range(1, 1262), 6),
    }
    short, long = load_sequences(files)
    assert (short.name, get_frame_names(short)[0], long.name) == ("truck4_2", "000577.jpg", "UAV20L/truck4")
    assert short.video is long.video


def test_mot_splits_tracks_and_rewrites_only_boxes(tmp_path):
    rows = "4,7,5,5,9,9,1,1,0.25\n2,7,3,3,9,9,1,1,1\n1,2,1,1,9,9,0,1,1\n2,2,1,1,9,9,1,1,0\n"
    (labels,) = read_video(find_videos(write_files(tmp_path, labelled.build_mot(rows)))[0])
    occluded_sequence, visible_sequence = labels.sequences
    assert (occluded_sequence.name, occluded_sequence.track.visible.any()) == ("street/2", False)
    assert (visible_sequence.track.first_frame, visible_sequence.track.visible.tolist()) == (
        1,
        [True, False, True],
    )
    content = labels.rewrite([np.full((2, 4), 7.0), np.full((3, 4), 7.0)]).content
    assert content.decode() == rows.replace("5,5,9,9", "8,8,7,7").replace("3,3,9,9", "8,8,7,7")


def test_ambiguous_box_file_sets_problem(tmp_path):
    files = {"a.mp4": "", "a.avi": "", "a.txt": ROWS, "b.mp4": "", "b.avi": "", "b.avi.txt": ROWS}
    ambiguous, unambiguous = find_videos(write_files(tmp_path, files))
    assert "could belong to a.avi or a.mp4" in ambiguous.problem
    assert (unambiguous.frames, unambiguous.problem) == (str(tmp_path / "b.avi"), None)


def test_duplicate_video_names_are_qualified(load_sequences):
    files = {
        f"{parent}/{path}": content for parent in "ab" for path, content in labelled.build_plain().items()
    }
    assert [sequence.name for sequence in load_sequences(files)] == ["a/kite", "b/kite"]


def test_symlink_loop_is_traversed_once(load_sequences, tmp_path):
    (write_files(tmp_path / "data", labelled.build_lasot()) / "kite/again").symlink_to(tmp_path / "data")
    assert len(load_sequences({})) == 1
