"""Path smoothing: the smallest corrections that remove the acceleration from a motion."""

from collections.abc import Sequence

import numpy as np
from scipy.linalg.lapack import dpbsv

_MAX_ITERATIONS = 12
_TARGET_FRACTION = 0.9
"""Fraction of `max_correction` that reweighting targets, so that it converges in a few iterations."""
_PINNED_WEIGHT = 1e9


def smooth_path(
    velocities: np.ndarray,
    past: np.ndarray,
    time_constant_frames: float,
    max_correction: float,
    pinned: Sequence[int] = (),
) -> np.ndarray:
    """Return corrections c that minimise sum(w c^2) + time_constant^4 sum(corrected acceleration^2).

    The weights w start at 1 and increase only where a correction exceeds `max_correction`, as in a pan.

    Args:
        velocities: (frames, channels) motion into each frame, including the frames of `past`. The first row
            is unused. All channels have the same weights.
        past: (0 to 2, channels) previous corrections. The result starts after them and continues smoothly.
        time_constant_frames: Shake with a period below about six times this is removed.
        max_correction: Maximum magnitude of a correction in any channel.
        pinned: Indices, from the end of `past`, of frames whose correction is constrained to zero.
    """
    frame_count, past_count = len(velocities), len(past)
    if frame_count < 3 or time_constant_frames == 0 or max_correction == 0:
        return np.zeros_like(velocities[past_count:])
    known = np.zeros_like(velocities)
    known[:past_count] = past
    acceleration = np.diff(velocities[1:] + np.diff(known, axis=0), axis=0)
    rhs = np.zeros_like(velocities)
    rhs[:-2] -= acceleration
    rhs[1:-1] += 2 * acceleration
    rhs[2:] -= acceleration
    ones = np.ones(frame_count - 2)
    bands = np.array([np.convolve(ones, taps)[past_count:] for taps in ([1, 4, 1], [-2, -2, 0], [1, 0, 0])])
    bending, weights = bands[0].copy(), np.full(frame_count - past_count, time_constant_frames**-4.0)
    weights[list(pinned)] += _PINNED_WEIGHT
    for _ in range(_MAX_ITERATIONS):
        bands[0] = bending + weights
        corrections = _solve_banded(bands, rhs[past_count:])
        corrections[list(pinned)] = 0
        excess = np.abs(corrections).max(axis=1) / max_correction
        if excess.max() <= 1:
            return corrections
        weights *= np.clip(excess / _TARGET_FRACTION, 1, 2) ** 4
    return corrections / np.maximum(excess, 1)[:, None]


def _solve_banded(bands: np.ndarray, rhs: np.ndarray) -> np.ndarray:
    if rhs.shape[1] > len(rhs):  # LAPACK solves channel by channel; one product is faster.
        return dpbsv(bands, np.eye(len(rhs)), lower=True)[1] @ rhs
    return dpbsv(bands, rhs, lower=True)[1]


class StreamingSmoother:
    """Smooths a path of any length in a sliding window, continuing from its final corrections."""

    HORIZON = 4
    """Number of time constants after which future frames have negligible influence."""

    def __init__(self, channel_count: int, max_correction: float) -> None:
        self._max_correction = max_correction
        self._velocities = np.empty((0, channel_count))
        self._corrections = np.empty((0, channel_count))
        self._trend = np.zeros(channel_count)

    def compute_corrections(
        self,
        velocities: np.ndarray,
        stride: int,
        time_constant_frames: float,
        *,
        is_final: bool,
        pinned: Sequence[int] = (),
    ) -> np.ndarray:
        """Return corrections for `velocities`: final for the first `stride`, provisional for the rest.

        Unless `is_final`, a short window is extrapolated at the recent mean velocity, which keeps a path
        without look-ahead from oscillating. See `smooth_path` for the other arguments.
        """
        window = velocities
        missing_count = (
            0 if is_final else stride + round(self.HORIZON * time_constant_frames) - len(velocities)
        )
        if missing_count > 0:
            trend = self._compute_trend(velocities, time_constant_frames)
            window = np.vstack([velocities, np.tile(trend, (missing_count, 1))])
        window = np.vstack([self._velocities, window])
        pinned = [frame for frame in pinned if frame < len(velocities)]
        past, limit = self._corrections, self._max_correction
        corrections = smooth_path(window, past, time_constant_frames, limit, pinned)
        self._trend = self._compute_trend(velocities[:stride], time_constant_frames)
        self._velocities = np.vstack([self._velocities, velocities[:stride]])[-2:]
        self._corrections = np.vstack([self._corrections, corrections[:stride]])[-2:]
        return corrections[: len(velocities)]

    def reset_velocity(self) -> None:
        """Continue from zero velocity, with the last correction."""
        self._velocities = 0 * self._velocities
        self._corrections[:] = self._corrections[-1:]
        self._trend = 0 * self._trend

    def _compute_trend(self, velocities: np.ndarray, time_constant_frames: float) -> np.ndarray:
        decay = 1 - 1 / (1 + 2 * time_constant_frames)
        ages = np.arange(len(velocities))[::-1]
        return decay ** len(velocities) * self._trend + (1 - decay) * decay**ages @ velocities


RADIUS_PER_TIME_CONSTANT = 1.4
"""Gives N = 15 for the coarse stage and 5 for the fine stage at 30 frames per second."""


class MovingAverage:
    """The paper's Eq. 1: each frame moves by the mean of its displacements to the frames around it.

    It has the interface of `StreamingSmoother`. The window is truncated at the ends of a shot.
    """

    def __init__(self, channel_count: int, max_correction: float) -> None:
        self._max_correction = max_correction
        self._past = np.empty((0, channel_count))

    def compute_corrections(
        self,
        velocities: np.ndarray,
        stride: int,
        time_constant_frames: float,
        *,
        is_final: bool,
        pinned: Sequence[int] = (),
    ) -> np.ndarray:
        radius, past_count = round(RADIUS_PER_TIME_CONSTANT * time_constant_frames), len(self._past)
        window = np.vstack([self._past, velocities])
        self._past = window[max(past_count + stride - radius, 0) : past_count + stride]
        path, frames = np.cumsum(window, axis=0), np.arange(len(window))
        distances = abs(frames[past_count:, None] - frames)
        in_window = (distances > 0) & (distances <= radius)
        neighbour_counts = in_window.sum(1, keepdims=True)
        corrections = (in_window @ path - neighbour_counts * path[past_count:]) / np.maximum(
            neighbour_counts, 1
        )
        return corrections.clip(-self._max_correction, self._max_correction)

    def reset_velocity(self) -> None:
        """Do nothing: a moving average has no velocity state."""
