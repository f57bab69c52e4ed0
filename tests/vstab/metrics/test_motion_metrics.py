import numpy as np
import pytest

from vstab.metrics.motion import compute_stability

CUT = np.full((1, 3), np.nan)


def make_oscillation(cycle_count, amplitudes_px, frame_count=64):
    return np.diff(
        np.outer(np.sin(np.arange(frame_count + 1) * 2 * np.pi * cycle_count / frame_count), amplitudes_px),
        axis=0,
    )


def test_stability_is_low_frequency_energy_fraction():
    assert compute_stability(
        make_oscillation(5, (2, 0, 0)) + make_oscillation(6, (0, 1, 0))
    ) == pytest.approx(4 / 5)


def test_stability_is_minimum_of_translation_and_rotation():
    assert compute_stability(
        make_oscillation(1, (9, 9, 1)) + make_oscillation(20, (0, 0, 1))
    ) == pytest.approx(1 / 2)


def test_stability_weights_shots_by_length():
    velocities = np.vstack(
        [CUT, make_oscillation(1, (1, 1, 1), 96), CUT, make_oscillation(9, (50, 50, 50), 32)]
    )
    assert compute_stability(velocities) == pytest.approx(3 / 4)


@pytest.mark.parametrize(
    "velocities",
    [make_oscillation(9, (0.01, 0.01, 0.01)), make_oscillation(1, (5, 5, 5), 10)],
    ids=["static", "short"],
)
def test_static_or_short_shot_has_no_stability(velocities):
    assert compute_stability(velocities) is None
