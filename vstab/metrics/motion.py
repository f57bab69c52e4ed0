"""Shake, wobble and stability of one video, from corners tracked through it."""

import math
from typing import NamedTuple

import cv2
import numpy as np

from vstab.metrics.keypoints import INLIER_PX, MIN_POINT_COUNT, find_corners, has_enough_inliers, track_points

REFERENCE_SIDE_PX = 640
"""Metrics are scaled to an image with this long side, so that they are comparable across sizes."""

_NEIGHBOUR_COUNT = 7
_RESEED_FRACTION = 0.85
_LOW_FREQUENCY_COUNT = 5
_MIN_SHOT_LENGTH = 24
"""In a shorter shot, the five lowest frequencies are much of the spectrum for any camera motion."""
_STATIC_PX = 0.1
"""A path with a smaller standard deviation is tracking noise, and its spectrum is meaningless."""


class FrameMotion(NamedTuple):
    """Image motion into a frame, in reference pixels. NaN where tracking failed."""

    shift_x_px: float = math.nan
    shift_y_px: float = math.nan
    rotation_px: float = math.nan
    """Arc length of the rotation at a radius of half the long side."""
    shake_px: float = math.nan
    """With `wobble_px`, an acceleration over this frame and the two before."""
    wobble_px: float = math.nan


class MotionMeter:
    """Measures consecutive images of a video. A cut or a blank frame ends all tracks and starts new ones."""

    def __init__(self) -> None:
        self.corners = np.empty((0, 2), np.float32)
        """Positions of the tracked corners in the latest image."""
        self._velocities = self.corners
        self._seed_count = 0
        self._previous = np.empty((0, 0), np.uint8)

    def measure_motion(self, luma: np.ndarray) -> FrameMotion:
        """Return the motion from the previous image to `luma`."""
        motion = self._track_corners(luma) if luma.shape == self._previous.shape else None
        if motion is None:
            self.corners = self._velocities = self.corners[:0]
        if len(self.corners) <= _RESEED_FRACTION * self._seed_count:
            new_corners = find_corners(luma, exclude=self.corners)
            self.corners = np.concatenate([self.corners, new_corners])
            self._velocities = np.concatenate([self._velocities, np.full_like(new_corners, np.nan)])
            self._seed_count = len(self.corners)
        self._previous = luma.copy()  # It may be a decoder's memory.
        return motion or FrameMotion()

    def _track_corners(self, luma: np.ndarray) -> FrameMotion | None:
        moved, found = track_points(self._previous, luma, self.corners)
        if np.count_nonzero(found) < MIN_POINT_COUNT:
            return None
        centre = (np.array(luma.shape[::-1], np.float32) - 1) / 2
        before, after = self.corners[found] - centre, moved[found] - centre
        similarity, inliers = cv2.estimateAffinePartial2D(before, after, ransacReprojThreshold=INLIER_PX)
        if similarity is None or not has_enough_inliers(inliers, len(found)):
            return None
        accelerations = after - before - self._velocities[found]
        self.corners, self._velocities = moved[found], after - before

        known = ~np.isnan(accelerations[:, 0])
        shake_px, wobble_px = _measure_shake_and_wobble(before[known], accelerations[known])
        rotation_px = math.atan2(similarity[1, 0], similarity[0, 0]) * max(luma.shape) / 2
        scale = REFERENCE_SIDE_PX / max(luma.shape)
        return FrameMotion(*(scale * px for px in (*similarity[:, 2], rotation_px, shake_px, wobble_px)))


def _measure_shake_and_wobble(points: np.ndarray, accelerations: np.ndarray) -> tuple[float, float]:
    if len(points) < MIN_POINT_COUNT:
        return math.nan, math.nan
    # If points move by a similarity in each frame, their acceleration is a similarity too: one fit suffices.
    similarity, _ = cv2.estimateAffinePartial2D(points, points + accelerations, method=cv2.LMEDS)
    if similarity is None:
        return math.nan, math.nan
    rigid = points @ similarity[:, :2].T + similarity[:, 2] - points
    # Wobble is correlated between neighbouring points; tracking noise is not.
    _, neighbours = cv2.batchDistance(points, points, cv2.CV_32F, normType=cv2.NORM_L2SQR, K=_NEIGHBOUR_COUNT)
    wobble = np.sort((accelerations - rigid)[neighbours], axis=1)[:, _NEIGHBOUR_COUNT // 2]
    shake_px, wobble_px = np.median([np.hypot(*(rigid + wobble).T), np.hypot(*wobble.T)], axis=1).tolist()
    return shake_px, wobble_px


def compute_stability(velocities_px: np.ndarray) -> float | None:
    """Return the literature's stability score for rows of (x, y, rotation). A row of NaN ends a shot.

    Each shot scores the lower of its translation and its rotation, and shots are weighted by length.
    """
    scores, weights = [], []
    for segment in np.split(velocities_px, np.flatnonzero(np.isnan(velocities_px[:, 0]))):
        shot = segment[~np.isnan(segment[:, 0])]
        if len(shot) < _MIN_SHOT_LENGTH:
            continue
        path = shot.cumsum(axis=0)
        moving = [part for part in (path[:, :2], path[:, 2:]) if part.std(axis=0).max() > _STATIC_PX]
        if moving:
            scores.append(min(map(_compute_low_frequency_fraction, moving)))
            weights.append(len(shot))
    return float(np.average(scores, weights=weights)) if scores else None


def _compute_low_frequency_fraction(path: np.ndarray) -> float:
    energy = np.abs(np.fft.rfft(path, axis=0)[1:]) ** 2
    return float(energy[:_LOW_FREQUENCY_COUNT].sum() / energy.sum())
