"""Wrong labels are repaired and classified, and correct ones are unchanged."""

import numpy as np
import pytest

from tests.targets import generate_sequence, get_changed_rows, get_issues, shift_boxes
from trackclean import CleanConfig, clean_track
from trackclean.boxes import compute_iou
from trackclean.faults import corrupt_labels, hold_last_visible_box, score_repairs
from trackclean.track import Issue


@pytest.mark.parametrize(
    ("noise_type", "issue"),
    [
        ("spike", Issue.MISPLACED),
        ("burst", Issue.MISPLACED),
        ("wrong_size", Issue.WRONG_SIZE),
        ("stale", Issue.STALE),
        ("drift", Issue.MISPLACED),
        ("jump", Issue.MISPLACED),
    ],
)
def test_noise_type_is_repaired_and_classified(noise_type, issue):
    _, images, true_boxes = generate_sequence()
    corrupted = corrupt_labels(true_boxes, noise_type, seed=1)
    cleaned = clean_track(images, corrupted.boxes)
    result = score_repairs(true_boxes, corrupted, cleaned.boxes)
    assert result.repaired_fraction > 0.8 and result.degraded_fraction == 0
    assert set(cleaned.issue[cleaned.changed]) == {issue}
    assert cleaned.boxes[~cleaned.changed].tobytes() == corrupted.boxes[~cleaned.changed].tobytes()


@pytest.mark.parametrize("noise_type", ["clean", "jitter"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"path": "back_and_forth"},
        {"path": "still", "shake_px": 0, "pan_px": 0},
        {"shake_px": 12},
        {"size_change": 0.3},
        {"look_alike": True},
    ],
    ids=str,
)
def test_correct_labels_are_unchanged(options, noise_type):
    _, images, true_boxes = generate_sequence(**options)
    input_boxes = corrupt_labels(true_boxes, noise_type).boxes
    cleaned = clean_track(images, input_boxes)
    assert cleaned.boxes.tobytes() == input_boxes.tobytes()
    assert not cleaned.changed.any() and not get_issues(cleaned)


def test_repair_preserves_oscillation():
    _, images, true_boxes = generate_sequence(path="back_and_forth")
    cleaned = clean_track(images, shift_boxes(true_boxes, slice(40, 52)))
    assert get_changed_rows(cleaned) == [*range(40, 52)]
    assert compute_iou(cleaned.boxes, true_boxes).min() > 0.9


def test_jump_to_distractor_is_repaired():
    sequence, images, true_boxes = generate_sequence(look_alike=True)
    corrupted = corrupt_labels(true_boxes, "jump", seed=1, distractor=sequence.look_alike_boxes)
    result = score_repairs(true_boxes, corrupted, clean_track(images, corrupted.boxes).boxes)
    assert result.repaired_fraction > 0.9 and result.degraded_fraction == 0


@pytest.mark.parametrize("lag", [3, -3])
def test_lagged_labels_are_retimed(lag):
    _, images, true_boxes = generate_sequence(path="back_and_forth")
    input_boxes = true_boxes[np.clip(np.arange(len(true_boxes)) - lag, 0, len(true_boxes) - 1)]
    cleaned = clean_track(images, input_boxes)
    assert cleaned.changed.mean() > 0.8 and set(cleaned.issue[cleaned.changed]) == {Issue.MISTIMED}
    assert np.array_equal(cleaned.boxes[cleaned.changed], true_boxes[cleaned.changed])


def test_severity_and_min_iou_depend_on_error_size():
    _, images, true_boxes = generate_sequence()
    input_boxes = shift_boxes(shift_boxes(true_boxes, 30, 0.4), 80, 0.9)
    cleaned = clean_track(images, input_boxes)
    assert get_changed_rows(cleaned) == [30, 80] and 0 < cleaned.severity[30] < cleaned.severity[80] <= 1
    assert get_changed_rows(clean_track(images, input_boxes, config=CleanConfig(min_iou=0.3))) == [80]


@pytest.mark.parametrize("row", [0, 29])
def test_error_at_track_end_is_flagged(row):
    _, images, true_boxes = generate_sequence(frames=30)
    cleaned = clean_track(images, shift_boxes(true_boxes, row))
    assert get_issues(cleaned) == {row: Issue.MISPLACED} and set(get_changed_rows(cleaned)) <= {row}
    assert compute_iou(cleaned.suggested[row], true_boxes[row]) > 0.9


def test_stale_boxes_during_occlusion_are_ignored():
    sequence, images, true_boxes = generate_sequence(occluder=True)
    input_boxes = hold_last_visible_box(shift_boxes(true_boxes, 20), sequence.visible)
    cleaned = clean_track(images, input_boxes, sequence.visible)
    assert (get_issues(cleaned), get_changed_rows(cleaned)) == ({20: Issue.MISPLACED}, [20])
    input_boxes[~sequence.visible] = 0
    assert np.array_equal(
        clean_track(images, input_boxes, sequence.visible).suggested, cleaned.suggested, True
    )


@pytest.mark.parametrize(("column", "value"), [(2, 0), (3, -5), (0, 900), (2, np.inf)])
def test_impossible_box_is_repaired(column, value):
    _, images, true_boxes = generate_sequence(frames=30)
    input_boxes = true_boxes.copy()
    input_boxes[15, column] = value
    cleaned = clean_track(images, input_boxes)
    assert (get_issues(cleaned), get_changed_rows(cleaned)) == ({15: Issue.IMPOSSIBLE}, [15])
    assert compute_iou(cleaned.boxes, true_boxes).min() > 0.9


def test_impossible_box_on_blank_frame_is_only_flagged():
    _, images, true_boxes = generate_sequence(frames=30)
    true_boxes[15, 2], images[15] = 0, np.zeros_like(images[15])
    cleaned = clean_track(images, true_boxes)
    assert (get_issues(cleaned), get_changed_rows(cleaned)) == ({15: Issue.IMPOSSIBLE}, [])


@pytest.mark.parametrize("target_px", [(6, 6), (120, 6), (300, 170), (500, 300)])
def test_repair_supports_any_target_size(target_px):
    _, images, true_boxes = generate_sequence(frames=30, target_px=target_px, speed_px=1.0)
    cleaned = clean_track(images, shift_boxes(true_boxes, 15, 0.5))
    assert get_changed_rows(cleaned) == [15] and compute_iou(cleaned.boxes, true_boxes).min() > 0.85


@pytest.mark.parametrize("side_px", [0.5, 400, 1e9])
def test_extreme_box_size_is_repaired(side_px):
    _, images, true_boxes = generate_sequence(frames=30)
    input_boxes = true_boxes.copy()
    input_boxes[15, 2:] = side_px
    cleaned = clean_track(images, input_boxes)
    assert get_changed_rows(cleaned) == [15] and compute_iou(cleaned.boxes, true_boxes).min() > 0.9


def test_boxes_past_frame_edge_are_valid():
    _, images, true_boxes = generate_sequence(frames=30, path="still")
    true_boxes[:, 0] -= 150
    assert (true_boxes[:, 0] < 0).all()
    cleaned = clean_track([image[:, 150:] for image in images], shift_boxes(true_boxes, 15))
    assert (
        get_issues(cleaned) == {15: Issue.MISPLACED} and compute_iou(cleaned.boxes, true_boxes).min() > 0.85
    )


def test_nearby_identical_errors_are_all_repaired():
    _, images, true_boxes = generate_sequence()
    boxes, rows = true_boxes.copy(), [5, 10, 15]
    boxes[rows, 0] += 0.6 * boxes[rows, 2]
    assert np.flatnonzero(clean_track(images, boxes).changed).tolist() == rows
