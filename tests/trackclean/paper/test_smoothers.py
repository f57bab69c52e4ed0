from typing import get_args

import numpy as np
import pytest
from statsmodels.nonparametric.smoothers_lowess import lowess

from trackclean.config import Smoother
from trackclean.paper.smoothers import smooth_path

GAUSSIAN = np.exp(-0.5 * np.arange(-2, 3) ** 2)
TRICUBE = np.array([0, (7 / 8) ** 3, 1, (7 / 8) ** 3, 0])


@pytest.mark.parametrize(
    ("smoother", "weights"),
    [
        ("moving_average", np.ones(5)),
        ("gaussian", GAUSSIAN),
        ("savitzky_golay", np.array([-3, 12, 17, 12, -3])),
        ("lowess", TRICUBE),
    ],
)
def test_impulse_response_matches_known_weights(smoother, weights):
    impulse = np.eye(21)[:, 10:11]
    assert smooth_path(impulse, smoother, 5)[8:13, 0] == pytest.approx(weights / weights.sum(), abs=1e-9)


@pytest.mark.parametrize("smoother", get_args(Smoother))
@pytest.mark.parametrize("frame_count", [1, 2, 3, 4, 10, 40])
@pytest.mark.parametrize("window_frames", [3, 11])
def test_constant_velocity_is_preserved(smoother, frame_count, window_frames):
    path = np.arange(frame_count)[:, None] * (7.0, -2.0) + 100
    assert smooth_path(path, smoother, window_frames) == pytest.approx(path)


@pytest.mark.parametrize(("frame_count", "window_frames"), [(8, 11), (12, 11), (60, 3), (60, 5), (60, 21)])
def test_lowess_matches_statsmodels(frame_count, window_frames):
    path = np.random.default_rng(0).normal(size=(frame_count, 1))
    fraction = min(window_frames / frame_count, 1)
    expected = lowess(path[:, 0], np.arange(frame_count), fraction, it=0, return_sorted=False)
    assert smooth_path(path, "lowess", window_frames)[:, 0] == pytest.approx(expected, abs=1e-9)
