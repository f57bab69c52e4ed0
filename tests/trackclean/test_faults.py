import numpy as np
import pytest

from trackclean.boxes import compute_iou
from trackclean.faults import (
    FAULTS,
    CorruptedLabels,
    RepairScore,
    corrupt_labels,
    hold_last_visible_box,
    score_repairs,
)

TRUE_BOXES = np.arange(600.0)[:, None] * (6, 1, 0, 0) + (10, 20, 50, 40)


def compute_run_lengths(flags):
    return np.diff(np.flatnonzero(np.diff(flags, prepend=False, append=False)))[::2]


@pytest.mark.parametrize(
    "noise_type", [noise_type for noise_type in FAULTS if noise_type not in ("clean", "jitter", "keyframes")]
)
def test_noise_is_seeded_gross_and_sparse(noise_type):
    corrupted = corrupt_labels(TRUE_BOXES, noise_type, seed=3)
    assert np.array_equal(corrupted.boxes, corrupt_labels(TRUE_BOXES, noise_type, seed=3).boxes)
    assert not np.array_equal(
        corrupted.gross_errors, corrupt_labels(TRUE_BOXES, noise_type, seed=4).gross_errors
    )
    assert 0.02 < corrupted.gross_errors.mean() < 0.4
    assert np.array_equal(corrupted.gross_errors, compute_iou(corrupted.boxes, TRUE_BOXES) < 0.7)
    assert not corrupted.gross_errors[[0, -1]].any()


@pytest.mark.parametrize("noise_type", FAULTS)
@pytest.mark.parametrize("frame_count", [0, 1, 2, 3, 7])
def test_short_track_keeps_end_rows(noise_type, frame_count):
    corrupted = corrupt_labels(TRUE_BOXES[:frame_count], noise_type)
    assert corrupted.boxes.shape == (frame_count, 4)
    assert not corrupted.gross_errors[:1].any() and not corrupted.gross_errors[-1:].any()


def test_clean_is_exact_and_jitter_is_small():
    assert np.array_equal(corrupt_labels(TRUE_BOXES, "clean").boxes, TRUE_BOXES)
    jittered = corrupt_labels(TRUE_BOXES, "jitter")
    assert not jittered.gross_errors.any()
    assert 0.9 < compute_iou(jittered.boxes, TRUE_BOXES).mean() < 0.96


def test_jump_moves_to_distractor():
    distractor = np.add(TRUE_BOXES, (0, 200, 0, 0))
    corrupted = corrupt_labels(TRUE_BOXES, "jump", distractor=distractor)
    assert (compute_iou(corrupted.boxes, distractor)[corrupted.gross_errors] > 0.7).all()
    assert set(compute_run_lengths(corrupted.gross_errors)) <= set(range(15, 41))


def test_keyframe_gaps_are_scored_against_linear_interpolation():
    corrupted = corrupt_labels(TRUE_BOXES[:25], "keyframes")
    assert np.flatnonzero(~np.isnan(corrupted.boxes[:, 0])).tolist() == [0, 10, 20, 24]
    unfilled = score_repairs(TRUE_BOXES[:25], corrupted, corrupted.boxes)
    assert (len(unfilled.before), unfilled.iou_before, unfilled.iou_after) == (21, pytest.approx(1), 0)


def test_hidden_frames_repeat_last_visible_box():
    visible = np.array([True, True, False, False, True])
    assert np.array_equal(hold_last_visible_box(TRUE_BOXES[:5], visible), TRUE_BOXES[[0, 1, 1, 1, 4]])


def test_score_counts_halved_errors_and_iou_losses():
    def make_boxes(*ious):
        return np.array([[0, 0, 100 * box_iou, 10] for box_iou in ious])

    true_boxes = make_boxes(1, 1, 1, 1, 1, 1)
    corrupted = CorruptedLabels(boxes=make_boxes(0.4, 0.4, 1, 1, 1, 1), gross_errors=np.arange(6) < 2)
    result = score_repairs(
        true_boxes, corrupted, make_boxes(0.71, 0.69, 0.96, 0.94, 1, 0.1), np.arange(6) < 5
    )
    for item in (result, RepairScore.from_scores([result, result])):
        metrics = item.repaired_fraction, item.degraded_fraction, item.iou_before, item.iou_after
        assert metrics == pytest.approx((1 / 2, 1 / 3, 0.76, 0.86))
