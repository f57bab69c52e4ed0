"""Rows that start with a frame number and an id, outside MOT's layout, and tracks with long gaps."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tests.labelled import write_files
from tests.targets import generate_sequence, shift_boxes
from trackclean.boxes import compute_iou
from trackclean.cleaner import clean_tracks, measure_tracks
from trackclean.config import CleanConfig
from trackclean.datasets import LabelError, find_videos
from trackclean.datasets.reading import read_labels
from trackclean.datasets.sequence import FrameList
from trackclean.frames import ArrayFrames
from trackclean.siamfc.dataset import sample_rows
from trackclean.tracking.scoring import score_sequence

FRAME_COUNT = 40
BOXES = np.array([100, 80, 30, 50]) + np.random.default_rng(0).integers(-2, 3, (FRAME_COUNT, 4)).cumsum(0)


def format_rows(rows):
    return "".join(",".join(f"{value:g}" for value in row) + "\n" for row in rows)


def make_mot_rows(track_ids=(1,), first_frame=1, extra_fields=(), indices=range(FRAME_COUNT), fraction=0):
    return [
        (
            first_frame + index,
            track_id,
            *(BOXES[index] + np.array([60 * track_id + fraction, 0, 0, 0])),
            *extra_fields,
        )
        for track_id in track_ids
        for index in indices
    ]


def load_labels(directory, text, path="a.txt", frame_count=FRAME_COUNT, other_file="a.mp4"):
    (video,) = find_videos(write_files(directory, {path: text, other_file: ""}))
    return read_labels(video, next(iter(video.labels)), FrameList(count=frame_count))


@pytest.mark.parametrize("extra_fields", [(), (1,), (0.9, 2), (1, 1, 1), (1, -1, -1, -1)])
@pytest.mark.parametrize("fraction", [0, 0.25])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"first_frame": 0},
        {"track_ids": (1, 2, 5)},
        {"indices": range(9, 30)},
        {"indices": [0, 3, 11, 12, 30]},
    ],
)
@pytest.mark.parametrize("order", [list, sorted])
def test_video_sidecar_keeps_frames_and_ids(tmp_path, extra_fields, fraction, options, order):
    rows = np.array(order(make_mot_rows(extra_fields=extra_fields, fraction=fraction, **options)), float)
    labels = load_labels(tmp_path, format_rows(rows))
    for sequence, track_id in zip(labels.sequences, options.get("track_ids", [1]), strict=True):
        track, indices = sequence.track, list(options.get("indices", range(FRAME_COUNT)))
        assert sequence.name == f"a/{track_id}"
        assert_array_equal(track.frame_indices[track.visible], indices)
        assert_allclose(track.boxes[track.visible], BOXES[indices] + (60 * track_id + fraction - 1, -1, 0, 0))
    content, _ = labels.rewrite([each.track.boxes + np.array([3, 0, 0, 0]) for each in labels.sequences])
    rows[:, 2] += 3
    assert_allclose(np.loadtxt(content.decode().splitlines(), delimiter=","), rows)


def test_header_with_multiple_ids_yields_tracks(tmp_path):
    labels = load_labels(tmp_path, "frame,id,x,y,w,h\n" + format_rows(make_mot_rows((1, 2))))
    assert [(each.name, len(each.track)) for each in labels.sequences] == [("a/1", 40), ("a/2", 40)]


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ([(index + 1, *box, 0.9) for index, box in enumerate(BOXES)], "do not fit MOT's"),
        ([(index / 30, *box, 0.9) for index, box in enumerate(BOXES)], "do not fit MOT's"),
        ([(row[1], row[0], *row[2:]) for row in make_mot_rows()], "do not fit MOT's"),
        ([(row[1], row[0], *row[2:]) for row in make_mot_rows((1, 2, 3))], "do not fit MOT's"),
        ([(index + 1, 1, *box[:2]) for index, box in enumerate(BOXES)], "start with a frame number"),
        ([(index + 1, *box) for index, box in enumerate(BOXES)], "no header names its columns"),
        ([(row[0], -1, *row[2:]) for row in make_mot_rows((1, 2))], "has a box in this frame already"),
        (make_mot_rows(first_frame=2), "exceeds the frame count, 40"),
    ],
)
def test_other_index_columns_are_rejected(tmp_path, rows, cause):
    with pytest.raises(LabelError, match=cause):
        load_labels(tmp_path, format_rows(rows))


@pytest.mark.parametrize("header", ["frame,id,cx,cy,w,h", "frame,id,x1,y1,x2,y2"])
def test_centre_and_corner_headers_are_rejected(tmp_path, header):
    with pytest.raises(LabelError, match="boxes must be left, top, width, height"):
        load_labels(tmp_path, f"{header}\n{format_rows(make_mot_rows())}")


def test_mot_rows_in_vot_directory_are_rejected(tmp_path):
    with pytest.raises(LabelError, match="start with a frame number"):
        load_labels(tmp_path, format_rows(make_mot_rows()), "a/groundtruth.txt", other_file="a/occlusion.tag")


@pytest.mark.parametrize("vertex_count", [3, 4, 5])
@pytest.mark.parametrize("velocity_px", [(0, 0), (1, 0), (0, 1), (3, 2), (-1, 0)])
@pytest.mark.parametrize("jitter_px", [0, 2])
def test_integer_polygons_are_not_read_as_mot_rows(tmp_path, vertex_count, velocity_px, jitter_px):
    rng = np.random.default_rng(1)
    polygons = rng.integers(50, 120, (vertex_count, 2)) + np.outer(range(FRAME_COUNT), velocity_px)[:, None]
    polygons += rng.integers(0, jitter_px + 1, polygons.shape)
    (sequence,) = load_labels(tmp_path, format_rows(polygons.reshape(FRAME_COUNT, -1))).sequences
    assert_array_equal(sequence.track.boxes, np.c_[polygons.min(1), np.ptp(polygons, axis=1)])


def test_memory_is_proportional_to_row_count(tmp_path):
    text = format_rows((frame, track_id, 10, 10, 20, 20) for track_id in range(200) for frame in (1, 10_000))
    tracemalloc.start()
    try:
        labels = load_labels(tmp_path, text, "a/gt/gt.txt", 0, "a/notes")
        cleaned = clean_tracks([each.track for each in labels.sequences], None, CleanConfig(labels_only=True))
        content, _ = labels.rewrite([each.boxes for each in cleaned])
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert content.decode() == text
    assert peak_bytes < 400 * 10_000


@pytest.mark.parametrize("method", ["default", "paper"])
def test_repair_after_long_gap_uses_correct_frame(tmp_path, method):
    _, images, truth = generate_sequence()
    gap_frames, corrupt_index = 2000, len(truth) // 2
    numbers = np.r_[1, 2, gap_frames + 1 + np.arange(len(truth))]
    boxes = np.r_[truth[:2], shift_boxes(truth, [corrupt_index])] + (1, 1, 0, 0)
    frames = ArrayFrames([*images[:2], *[images[1]] * (gap_frames - 2), *images])
    text = format_rows(np.c_[numbers, np.ones(len(numbers)), boxes])
    (sequence,) = load_labels(tmp_path, text, frame_count=len(frames)).sequences
    track, config = sequence.track, CleanConfig(method=method)
    assert (len(track), track.frame_count) == (len(numbers) + 1, len(frames))

    (cleaned,) = clean_tracks([track], measure_tracks(frames, [track], config), config)
    index = sequence.find_box_index(gap_frames + 1 + corrupt_index)
    assert cleaned.changed[index]
    assert compute_iou(cleaned.boxes[[index]], truth[[corrupt_index]]) > 0.6
    assert sequence.find_box_index(1000) is None


def test_scoring_and_sampling_count_gap_frames(tmp_path):
    text = format_rows((frame, 1, 11, 11, 20, 20) for frame in (1, 2, 500, 501))
    (sequence,) = load_labels(tmp_path, text, "a/gt/gt.txt", 0, "a/notes").sequences
    assert score_sequence(sequence, np.tile([10.0, 10, 20, 20], (501, 1))).success_auc == pytest.approx(
        20 / 21
    )
    rng = np.random.default_rng(0)
    pairs = filter(None, (sample_rows(sequence.track, 100, rng) for _ in range(50)))
    assert {tuple(sorted(sequence.frame_numbers[list(pair)])) for pair in pairs} == {(1, 2), (500, 501)}
