import numpy as np
import pytest

from trackclean.audit import audit_track
from trackclean.faults import corrupt_labels
from trackclean.track import Issue, Track


def make_moving_boxes(frame_count=100, speed_px=3.0):
    return corrupt_labels(
        np.arange(frame_count)[:, None] * (speed_px, 1, 0, 0) + (10, 20, 50, 40), "jitter"
    ).boxes


def audit_boxes(boxes, hidden=()):
    cleaned = audit_track(Track(boxes=boxes, visible=~np.isin(np.arange(len(boxes)), hidden)))
    assert not cleaned.changed.any()
    assert np.array_equal(cleaned.boxes, boxes, equal_nan=True)
    rows = np.flatnonzero(cleaned.issue.astype(bool))
    assert np.array_equal(rows, np.flatnonzero((cleaned.severity > 0) & (cleaned.severity <= 1)))
    return {row: cleaned.issue[row] for row in rows.tolist()}


def make_jump_issues(*rows):
    return dict.fromkeys(rows, Issue.JUMP)


def test_unusable_rows_are_flagged_unless_hidden():
    boxes = make_moving_boxes()
    boxes[[10, 50]] = 613, 731, 247, -11
    boxes[20], boxes[30, 0] = 0, np.inf
    boxes[[40, 51]] = np.nan
    expected = {**dict.fromkeys((10, 20, 30), Issue.IMPOSSIBLE), 40: Issue.MISSING}
    assert audit_boxes(boxes, hidden=(50, 51)) == expected


@pytest.mark.parametrize(
    "rows", [[0], [1], [40], [98], [99], [40, 45], [40, 41, 42, 43], list(range(30, 60))]
)
@pytest.mark.parametrize("error", [(40, -20, 0, 0), (-20, -15, 40, 30)])
def test_only_outlier_rows_are_flagged(rows, error):
    boxes = make_moving_boxes()
    boxes[rows] += error
    assert audit_boxes(boxes) == make_jump_issues(*rows)


def test_persistent_jump_is_flagged_once_with_proportional_severity():
    boxes = make_moving_boxes()
    boxes[20:, 1] += 20
    boxes[80:, 0] += 45
    assert audit_boxes(boxes) == make_jump_issues(20, 80)
    severity = audit_track(Track(boxes=boxes, visible=np.ones(100, bool))).severity
    assert severity[[20, 80]] == pytest.approx([2 / 3, 0.95], abs=0.08)


def test_jump_across_absence_is_ignored():
    boxes = make_moving_boxes()
    boxes[50:] += 300
    assert audit_boxes(boxes, hidden=[49]) == {}


def test_held_boxes_are_flagged_before_catch_up():
    boxes = make_moving_boxes(speed_px=6)
    boxes[41:48] = boxes[40]
    assert audit_boxes(boxes) == make_jump_issues(*range(41, 48))


def test_consistent_motion_is_not_flagged():
    oscillating = make_moving_boxes()
    oscillating[:, 0] += 40 * np.sin(np.arange(100))
    held = make_moving_boxes(speed_px=5)[np.arange(100) // 5 * 5]
    delayed = make_moving_boxes()[np.clip(np.arange(100) - 50, 0, None)]
    for boxes in (
        make_moving_boxes(speed_px=60),
        oscillating,
        held,
        delayed,
        make_moving_boxes(0),
        make_moving_boxes(1),
        make_moving_boxes(2),
    ):
        assert audit_boxes(boxes) == {}


def test_keyframe_gaps_are_missing_not_jumps():
    assert set(audit_boxes(corrupt_labels(make_moving_boxes(), "keyframes").boxes).values()) == {
        Issue.MISSING
    }
