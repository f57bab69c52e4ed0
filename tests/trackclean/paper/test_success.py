import numpy as np

from trackclean.paper.success import success_curve


def test_fractions_count_distances_strictly_below_threshold():
    thresholds_px, fractions = success_curve(np.array([0.5, 2, np.nan, 2.5, 500]))
    assert thresholds_px[[0, 1, 2, 3, -1]].tolist() == [0, 1, 2, 3, 100]
    assert fractions[[0, 1, 2, 3, -1]].tolist() == [0, 0.25, 0.25, 0.75, 0.75]


def test_all_nan_distances_give_nan():
    assert np.isnan(success_curve(np.array([np.nan]))[1]).all()
