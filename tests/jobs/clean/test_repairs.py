"""`clean` with the real cleaner, from synthetic frames to the written label rows."""

import cv2
import numpy as np
import pyarrow.parquet as pq
import pytest

from tests import labelled
from tests.jobs.clean.conftest import LABEL_PATH, VIDEO_PATH
from tests.targets import generate_sequence, shift_boxes, write_video
from trackclean.boxes import compute_iou

ONE_BASED_OFFSET = np.array([1, 1, 0, 0])


def encode_jpeg_files(directory, images, digit_count=8):
    return {
        f"{directory}/{number:0{digit_count}d}.jpg": cv2.imencode(".jpg", image)[1].tobytes()
        for number, image in enumerate(images, 1)
    }


def format_rows(boxes, separator=",", line_ending="\n"):
    return "".join(separator.join(f"{value:.0f}" for value in box) + line_ending for box in boxes)


def build_lasot_files(images, rows, occluded_rows=()):
    occluded = ",".join(str(int(row in occluded_rows)) for row in range(len(images)))
    files = labelled.build_lasot(rows=rows, occluded=occluded, out_of_view=",".join("0" * len(images)))
    return files | encode_jpeg_files(f"{VIDEO_PATH}/img", images)


@pytest.fixture
def run_clean(tmp_path, steadytrack):
    """A function that runs `clean` and returns the new label lines, changed rows and issues by frame."""

    def run_job(files, *options, label_path=LABEL_PATH):
        source, output = labelled.write_files(tmp_path / "in", files), tmp_path / "out"
        assert steadytrack("clean", "--input", source, "--output", output, *options) == 0
        input_lines, output_lines = (
            (root / label_path).read_bytes().splitlines(True) for root in (source, output / "dataset")
        )
        changed_rows = [
            row for row, (old, new) in enumerate(zip(input_lines, output_lines, strict=True)) if old != new
        ]
        boxes = pq.read_table(output / "tables/boxes").to_pylist()
        assert sorted(row["line"] - 1 for row in boxes if row["changed"]) == changed_rows
        return output_lines, changed_rows, {row["frame"]: row["issue"] for row in boxes if row["issue"]}

    return run_job


def test_only_repaired_rows_change(run_clean):
    _, images, true_boxes = generate_sequence()
    input_boxes = shift_boxes(true_boxes + ONE_BASED_OFFSET, 20)
    input_boxes[40, 2], input_boxes[60:70] = -1, input_boxes[59]
    output_lines, changed_rows, issues = run_clean(
        build_lasot_files(images, format_rows(input_boxes, "\t", "\r\n"), occluded_rows=range(60, 70))
    )
    assert (changed_rows, issues) == ([20, 40], {21: "misplaced", 41: "impossible"})
    assert all(line.endswith(b"\r\n") for line in output_lines)
    output_boxes = np.loadtxt(output_lines, delimiter="\t") - ONE_BASED_OFFSET
    assert compute_iou(output_boxes, true_boxes)[changed_rows].min() > 0.9


@pytest.mark.parametrize("method", ["default", "paper"])
def test_faulty_frames_are_flagged_without_changing_rows(run_clean, method):
    _, images, true_boxes = generate_sequence(frames=30)
    images[:3] = images[:1] * 3
    images[20:] = [cv2.resize(image, None, fx=2, fy=2) for image in images[20:]]
    true_boxes[20:] *= 2
    files = build_lasot_files(images, format_rows(true_boxes + ONE_BASED_OFFSET))
    files[f"{VIDEO_PATH}/img/00000011.jpg"] = b""
    _, changed_rows, issues = run_clean(files, "--method", method)
    assert changed_rows == []
    assert issues == {2: "frozen_frame", 3: "frozen_frame", 11: "unreadable_frame", 21: "frame_size_changed"}


def test_repaired_lasot_coordinates_are_at_least_one(run_clean):
    _, images, true_boxes = generate_sequence(frames=30, path="still", shake_px=0, pan_px=0.5)
    true_boxes[:, 0] -= 145
    input_boxes = true_boxes + ONE_BASED_OFFSET
    input_boxes[:, 2] += input_boxes[:, 0] - 1
    input_boxes[:, 0] = 1
    images = [image[:, 145:] for image in images]
    input_boxes[10:21] = np.nan
    output_lines, changed_rows, _ = run_clean(
        build_lasot_files(images, format_rows(input_boxes)), "--fill-missing"
    )
    assert changed_rows == [*range(10, 21)] and np.loadtxt(output_lines, delimiter=",")[:, 0].min() == 1


def test_video_file_keyframes_are_interpolated(tmp_path, run_clean):
    _, images, true_boxes = generate_sequence(frames=30)
    (tmp_path / "in").mkdir()
    write_video(tmp_path / "in/kite.mp4", images)
    input_boxes = np.where(np.isin(np.arange(30), [0, 10, 20, 29])[:, None], true_boxes, np.nan)
    output_lines, changed_rows, _ = run_clean(
        {"kite.txt": format_rows(input_boxes)}, "--fill-missing", label_path="kite.txt"
    )
    assert len(changed_rows) == 26
    assert compute_iou(np.loadtxt(output_lines, delimiter=","), true_boxes).min() > 0.85


def test_mot_tracks_are_repaired_and_gaps_preserved(run_clean):
    sequence, images, true_boxes = generate_sequence(look_alike=True)
    tracks = {1: (shift_boxes(true_boxes, 20), [*range(40), *range(50, 120)])}
    tracks[2] = shift_boxes(sequence.look_alike_boxes, 80), range(60, 100)
    rows = "".join(
        format_rows([[frame + 1, track_id, *boxes[frame] + ONE_BASED_OFFSET, 1, 1, 1] for frame in frames])
        for track_id, (boxes, frames) in tracks.items()
    )
    info = "[Sequence]\nimDir=img1\nseqLength=120\nimWidth=320\nimHeight=180\n"
    files = (
        labelled.build_mot(rows)
        | encode_jpeg_files("train/street/img1", images, 6)
        | {"train/street/seqinfo.ini": info}
    )
    _, changed_rows, issues = run_clean(files, "--fill-missing", label_path="train/street/gt/gt.txt")
    assert (changed_rows, issues) == ([20, 130], {21: "misplaced", 81: "misplaced"})


@pytest.mark.parametrize("method", ["default", "paper"])
def test_corrupt_jpegs_are_flagged_without_changing_rows(run_clean, method):
    _, images, true_boxes = generate_sequence()
    files = build_lasot_files(images, format_rows(true_boxes + ONE_BASED_OFFSET))
    corruptions = {
        10: lambda content, half: content[:half].ljust(len(content), b"\0"),
        20: lambda content, half: content[:half] + content[half + 200 :],
        30: lambda content, half: content[:half],
    }
    for number, corrupt in corruptions.items():
        path = f"{VIDEO_PATH}/img/{number:08d}.jpg"
        files[path] = corrupt(files[path], len(files[path]) // 2)
    _, changed_rows, issues = run_clean(files, "--method", method)
    assert (changed_rows, issues) == ([], dict.fromkeys(corruptions, "unreadable_frame"))


def test_video_file_mot_rows_change_only_box_columns(run_clean, tmp_path):
    _, images, true_boxes = generate_sequence()
    numbers = np.arange(len(true_boxes)) + 1
    rows = np.c_[numbers, np.full(len(true_boxes), 7), shift_boxes(true_boxes, [20]) + ONE_BASED_OFFSET]
    video = write_video(tmp_path / "a.mp4", images).read_bytes()
    output_lines, changed_rows, _ = run_clean(
        {"a.mp4": video, "a.txt": format_rows(rows, line_ending=",1,-1,-1,-1\n")}, label_path="a.txt"
    )
    repaired = np.array(output_lines[20].decode().split(","), float)
    assert changed_rows == [20]
    assert repaired[[0, 1, 6, 7, 8, 9]].tolist() == [21, 7, 1, -1, -1, -1]
    assert compute_iou(repaired[None, 2:6] - ONE_BASED_OFFSET, true_boxes[[20]]) > 0.8
