import numpy as np
import pytest
from scipy import stats

from trackclean.tracking import metrics
from trackclean.tracking.comparison import paired_difference
from trackclean.tracking.metrics import Scores

TRUTH = np.tile([10.0, 10, 40, 20], (4, 1))
ALL_VISIBLE = np.ones(4, bool)


def replace_row(boxes, index, row):
    boxes = boxes.copy()
    boxes[index] = row
    return boxes


def test_perfect_result_scores_20_of_21():
    truth = np.random.default_rng(0).uniform(1, 99, (200, 4))
    scores = Scores.from_errors([metrics.compute_otb_errors(replace_row(truth, 0, np.nan), truth)])
    assert (scores.success_auc, scores.precision) == (pytest.approx(20 / 21), 1)


def test_overlap_threshold_is_exclusive_and_distance_inclusive():
    boxes = np.array([TRUTH[0], [10, 10, 20, 20], [30, 10, 40, 20], [10, 14, 40, 20]])
    scores = Scores.from_errors([metrics.compute_plain_errors(boxes, TRUTH, ALL_VISIBLE)])
    assert (scores.success_rate_50, scores.precision, scores.normalized_precision) == (0.5, 1, 0.5)


def test_absent_frame_is_miss_only_in_lasot():
    visible = replace_row(ALL_VISIBLE, 2, False)
    lasot = Scores.from_errors([metrics.compute_lasot_errors(TRUTH, TRUTH, visible)])
    plain = Scores.from_errors([metrics.compute_plain_errors(replace_row(TRUTH, 2, 900), TRUTH, visible)])
    assert (lasot.precision, lasot.success_rate_50) == (0.75, 0.75)
    assert (plain.precision, plain.success_rate_50) == (1, 1)


@pytest.mark.parametrize("row", [[-1, 10, 40, 20], [10, 10, 0, 0], [np.nan] * 4])
def test_otb_nonpositive_truth_is_success_miss_and_precision_hit(row):
    errors = metrics.compute_otb_errors(TRUTH, replace_row(TRUTH, 1, row))
    assert (errors.overlap[1], errors.distance_px[1]) == (0, 0)


def test_missing_box_repeats_previous_only_in_otb():
    boxes = np.array([TRUTH[0], [10, 10, 20, 20], [np.nan] * 4, [5, 5, 0, 0]])
    assert metrics.compute_otb_errors(boxes, TRUTH).overlap.tolist() == [1, 0.5, 0.5, 0.5]
    assert metrics.compute_plain_errors(boxes, TRUTH, ALL_VISIBLE).overlap.tolist() == [1, 0.5, 0, 0]


@pytest.mark.parametrize(("pooled", "expected"), [(False, 0.5), (True, 0.75)])
def test_pooling_weights_by_frame_count(pooled, expected):
    runs = [metrics.Errors(*[overlap] * 3) for overlap in (np.ones(3), np.zeros(1), np.zeros(0))]
    assert (
        metrics.average([Scores.from_errors([run], pooled=pooled) for run in runs]).average_overlap
        == expected
    )


def test_interval_matches_paired_t_test():
    values, baseline = np.random.default_rng(1).random((2, 12))
    expected = [(values - baseline).mean(), *stats.ttest_rel(values, baseline).confidence_interval(), 12]
    assert list(paired_difference(values, baseline)) == pytest.approx(expected)
    assert list(paired_difference(values, baseline, [500] * 12)) == pytest.approx(expected)
    assert paired_difference([1, 0], [0, 0], [3, 1]).mean == 0.75


def test_single_pair_has_no_interval_and_unequal_lengths_raise():
    assert np.isnan(paired_difference([1], [0]).low)
    with pytest.raises(ValueError, match="cannot be paired"):
        paired_difference([1, 2], [0])
