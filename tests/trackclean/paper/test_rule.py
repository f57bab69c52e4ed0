from typing import get_args

import numpy as np
import pytest

from trackclean.boxes import get_centres
from trackclean.config import CleanConfig, Smoother
from trackclean.paper.alignment import LinkType
from trackclean.paper.homography import build_translation
from trackclean.paper.rule import apply
from trackclean.track import Issue, Track


def make_alignment(steps):
    links = np.full(len(steps), LinkType.KEYPOINTS, np.uint8)
    links[:1] = LinkType.NONE
    return {"homographies": np.array(steps), "links": links, "sizes_px": np.tile((640, 360), (len(steps), 1))}


def make_shaky_track(frame_count=60):
    """Return the true boxes of constant motion under strong camera shake, and the exact alignment."""
    shake_px = np.random.default_rng(0).normal(0, 20, (frame_count, 2))
    boxes = np.arange(frame_count)[:, None] * (3.0, 1, 0, 0) + (100, 100, 50, 40)
    boxes[:, :2] += shake_px
    return boxes, make_alignment([build_translation(*step) for step in np.diff(shake_px, axis=0, prepend=0)])


def apply_rule(boxes, alignment, hidden=(), first_frame=0, **settings):
    track = Track(boxes=boxes, visible=~np.isin(np.arange(len(boxes)), hidden), first_frame=first_frame)
    cleaned = apply(track, alignment, CleanConfig(method="paper", **settings))
    assert np.array_equal(cleaned.boxes[~cleaned.changed], boxes[~cleaned.changed], equal_nan=True)
    return cleaned


def list_rows(flags):
    return np.flatnonzero(flags).tolist()


@pytest.mark.parametrize("smoother", get_args(Smoother))
def test_spike_is_recentred_despite_camera_shake(smoother):
    true_boxes, alignment = make_shaky_track()
    boxes = true_boxes.copy()
    boxes[30] += 30, 0, 6, 6
    cleaned = apply_rule(boxes, alignment, smoother=smoother)
    assert (
        list_rows(cleaned.changed)
        == list_rows(cleaned.issue == Issue.OFF_PATH)
        == list_rows(cleaned.severity)
        == [30]
    )
    assert cleaned.boxes[30, 2:].tolist() == [56, 46]
    assert get_centres(cleaned.boxes[30]) == pytest.approx(get_centres(true_boxes[30]), abs=7)


def test_replace_share_selects_largest_distances():
    boxes, alignment = make_shaky_track()
    boxes[[10, 25, 40, 50], 0] += 5, 8, 4, 7
    assert list_rows(apply_rule(boxes, alignment, replace_share=0.05).changed) == [10, 25, 50]
    assert not apply_rule(boxes, alignment, replace_share=0).changed.any()


def test_hidden_rows_only_get_suggestions():
    true_boxes, alignment = make_shaky_track()
    boxes, hidden = true_boxes.copy(), range(20, 35)
    boxes[hidden] = 500
    cleaned = apply_rule(boxes, alignment, hidden, fill_missing=True)
    assert not cleaned.changed.any() and not cleaned.severity.any()
    assert cleaned.suggested == pytest.approx(true_boxes)


def test_fill_missing_skips_gaps_with_absence():
    true_boxes, alignment = make_shaky_track(55)
    boxes = np.where(np.arange(55)[:, None] % 10, np.nan, true_boxes)
    assert not apply_rule(boxes, alignment).changed.any()
    cleaned = apply_rule(boxes, alignment, hidden=[25], fill_missing=True)
    assert list_rows(cleaned.changed) == [row for row in range(50) if row % 10 and not 20 < row < 30]
    assert cleaned.boxes[cleaned.changed] == pytest.approx(true_boxes[cleaned.changed])
    assert set(cleaned.issue[cleaned.changed]) == {Issue.MISSING}


def test_impossible_box_is_repaired_between_labels():
    true_boxes, alignment = make_shaky_track()
    boxes = true_boxes.copy()
    boxes[[0, 30]] = 1, 1, -1, -1
    cleaned = apply_rule(boxes, alignment)
    assert (list_rows(cleaned.issue == Issue.IMPOSSIBLE), list_rows(cleaned.changed)) == ([0, 30], [30])
    assert cleaned.boxes[30] == pytest.approx(true_boxes[30])


def test_alignment_failure_stops_only_spanning_tracks():
    boxes, alignment = make_shaky_track()
    boxes[[10, 45], 0] += 30
    alignment["links"][30] = LinkType.FAILED
    cleaned = apply_rule(boxes, alignment)
    assert list_rows(cleaned.changed) == [10]
    assert list_rows(cleaned.issue == Issue.ALIGNMENT_FAILED) == list_rows(np.isnan(cleaned.suggested[:, 0]))
    assert list_rows(np.isnan(cleaned.suggested[:, 0])) == list(range(30, 60))
    assert list_rows(apply_rule(boxes[30:], alignment, first_frame=30).changed) == [15]


def test_smoothing_stops_at_split():
    boxes, alignment = make_shaky_track()
    boxes[30:, 0] += 200
    boxes[45, 0] += 30
    alignment["links"][30] = LinkType.NONE
    cleaned = apply_rule(boxes, alignment)
    assert list_rows(cleaned.changed) == list_rows(cleaned.severity) == [45]


@pytest.mark.parametrize(
    "step",
    [np.diag([1.01, 1.01, 1]), np.diag([0.99, 1.0, 1]), np.array([[1, 0, -2], [0, 1, 0], [1e-5, 0, 1]])],
)
def test_degenerate_homography_chain_stays_bounded(step):
    boxes = np.tile([200.0, 100, 50, 40], (10_000, 1))
    boxes[9_000, 0] += 30
    cleaned = apply_rule(boxes, make_alignment([step] * 10_000))
    assert list_rows(cleaned.changed) == [9_000]
    assert np.abs(cleaned.suggested - boxes[0]).max() < 7


def test_view_change_is_continuous():
    boxes = np.random.default_rng(0).normal(100, 5, (2_500, 4))
    cleaned = apply_rule(boxes, make_alignment([np.eye(3)] * 2_500), smoother="moving_average")
    expected = np.convolve(get_centres(boxes)[:, 0], np.ones(11) / 11, "valid")
    assert get_centres(cleaned.suggested)[5:-5, 0] == pytest.approx(expected)


@pytest.mark.parametrize("frame_count", [0, 1, 2])
def test_short_track_is_unchanged(frame_count):
    boxes, alignment = make_shaky_track()
    assert not apply_rule(boxes[:frame_count], alignment, threshold_px=0).changed.any()
