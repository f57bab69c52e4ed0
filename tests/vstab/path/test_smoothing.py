import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from vstab.path.smoothing import RADIUS_PER_TIME_CONSTANT, MovingAverage, StreamingSmoother, smooth_path

NO_PAST = np.empty((0, 1))
RADIUS = 4


@given(st.integers(3, 40), st.sampled_from([1, 60]), st.floats(0.5, 20), st.integers(0, 999))
def test_smooth_path_matches_dense_solution(frame_count, channel_count, time_constant_frames, seed):
    velocities = np.random.default_rng(seed).normal(size=(frame_count, channel_count))
    path, second_difference = velocities.cumsum(axis=0), np.diff(np.eye(frame_count), 2, axis=0)
    expected = (
        np.linalg.solve(
            np.eye(frame_count) + time_constant_frames**4 * second_difference.T @ second_difference, path
        )
        - path
    )
    actual = smooth_path(velocities, np.empty((0, channel_count)), time_constant_frames, np.inf)
    assert np.abs(actual - expected).max() < 1e-6


def test_constant_velocity_needs_no_correction():
    assert np.abs(smooth_path(np.full((50, 1), 9.0), NO_PAST, 10, 5)).max() < 1e-9


@given(st.floats(0.5, 50), st.integers(0, 999))
def test_smooth_path_respects_max_correction(max_correction, seed):
    velocities = 10 * np.random.default_rng(seed).standard_cauchy((60, 1))
    assert np.abs(smooth_path(velocities, NO_PAST, 10, max_correction)).max() <= max_correction * (1 + 1e-9)


def test_streaming_approximates_batch_solution():
    velocities, smoother = np.random.default_rng(0).normal(size=(200, 1)), StreamingSmoother(1, np.inf)
    streamed = [
        smoother.compute_corrections(velocities[start : start + 45], 5, 5, is_final=start + 45 >= 200)[:5]
        for start in range(0, 200, 5)
    ]
    assert np.vstack(streamed) == pytest.approx(smooth_path(velocities, NO_PAST, 5, np.inf), abs=0.05)


@pytest.mark.parametrize("stride", [1, 3, 30])
def test_moving_average_equals_neighbour_mean(stride):
    velocities = np.random.default_rng(0).normal(size=(30, 2))
    path, average = np.cumsum(velocities, axis=0), MovingAverage(2, max_correction=99)
    corrections = np.vstack(
        [
            average.compute_corrections(
                velocities[start:], stride, RADIUS / RADIUS_PER_TIME_CONSTANT, is_final=True
            )[:stride]
            for start in range(0, 30, stride)
        ]
    )
    for index in range(30):
        neighbours = [other for other in range(30) if 0 < abs(other - index) <= RADIUS]
        assert path[index] + corrections[index] == pytest.approx(path[neighbours].mean(0))


def test_moving_average_respects_max_correction():
    impulse = np.eye(20)[:, [10]] * 100
    assert (
        abs(MovingAverage(1, max_correction=5).compute_corrections(impulse, 20, 3, is_final=True)).max() == 5
    )
