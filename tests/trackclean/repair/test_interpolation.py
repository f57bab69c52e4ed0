import numpy as np
import pytest

from tests.targets import generate_sequence, get_changed_rows, get_issues
from trackclean import CleanConfig, clean_track
from trackclean.faults import corrupt_labels, score_repairs
from trackclean.track import Issue

FILL_CONFIG = CleanConfig(fill_missing=True)


@pytest.mark.parametrize("options", [{}, {"path": "back_and_forth"}, {"size_change": 0.3}], ids=str)
def test_keyframe_fill_beats_linear_interpolation(options):
    _, images, true_boxes = generate_sequence(**options)
    corrupted = corrupt_labels(true_boxes, "keyframes")
    cleaned = clean_track(images, corrupted.boxes, config=FILL_CONFIG)
    result = score_repairs(true_boxes, corrupted, cleaned.boxes)
    assert result.iou_before < 0.8 and result.iou_after > 0.95
    assert np.array_equal(cleaned.changed, corrupted.gross_errors)
    assert set(cleaned.issue[cleaned.changed]) == {Issue.MISSING}


def test_missing_boxes_need_fill_missing():
    _, images, boxes = generate_sequence(frames=30)
    boxes[[5, 15]], boxes[16, 2] = np.nan, 0
    cleaned = clean_track(images, boxes)
    assert get_issues(cleaned) == {5: Issue.MISSING, 15: Issue.MISSING, 16: Issue.IMPOSSIBLE}
    assert get_changed_rows(cleaned) == [16]


def test_fill_skips_absences_and_track_ends():
    _, images, boxes = generate_sequence(frames=30)
    boxes[~np.isin(np.arange(30), [2, 6, 20, 24])] = np.nan
    cleaned = clean_track(images, boxes, np.arange(30) != 13, FILL_CONFIG)
    assert get_changed_rows(cleaned) == [3, 4, 5, 21, 22, 23]
    assert np.isnan(cleaned.boxes[7:20]).all() and cleaned.issue[13] is None


def test_fill_severity_increases_when_target_is_lost():
    _, images, boxes = generate_sequence(frames=30)
    boxes[4:9] = boxes[18:23] = np.nan
    images[19:22] = [np.zeros_like(images[0])] * 3
    cleaned = clean_track(images, boxes, config=FILL_CONFIG)
    assert cleaned.severity[6] < 0.1 and cleaned.severity[20] > 0.4


@pytest.mark.parametrize(("box", "issue"), [(np.nan, Issue.MISSING), (0, Issue.IMPOSSIBLE)])
def test_track_without_boxes_is_only_flagged(box, issue):
    cleaned = clean_track(generate_sequence(frames=30)[1], np.full((30, 4), box), config=FILL_CONFIG)
    assert set(cleaned.issue) == {issue} and not cleaned.changed.any()
