"""Corner detection and tracking. Points are float32 rows of (x, y) in pixels."""

import cv2
import numpy as np

MIN_POINT_COUNT = 12
"""Fewer points can fit a motion by chance."""
INLIER_PX = 4.0
"""Maximum distance of an inlier from the global motion, which allows for parallax and mesh warps."""

_WINDOW_PX = 16
"""Matches OpenCV's SIMD width: 15 takes nearly twice as long."""
_PYRAMID_LEVELS = 4
_CRITERIA = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 8, 0.02)
_FLAGS = cv2.OPTFLOW_USE_INITIAL_FLOW | cv2.OPTFLOW_LK_GET_MIN_EIGENVALS
"""The second flag skips a pass over each window that computes an unused error."""
_ROUND_TRIP_PX = 1.0
_MAX_CORNERS = 160
_CORNERS_PER_SIDE = 24


def find_corners(luma: np.ndarray, exclude: np.ndarray | None = None) -> np.ndarray:
    """Return corners distributed over `luma`, away from its edges and from the points in `exclude`."""
    half = cv2.pyrDown(luma)  # A quarter of the work, and noise is not detected as corners.
    spacing_px = max(3, max(half.shape) // _CORNERS_PER_SIDE)
    edge_px = _WINDOW_PX // 3
    mask = np.zeros_like(half)
    mask[edge_px:-edge_px, edge_px:-edge_px] = 1
    excluded = [] if exclude is None else (exclude / 2).astype(int).tolist()
    for point in excluded:
        cv2.circle(mask, point, spacing_px, (0,), cv2.FILLED)
    max_count = max(1, _MAX_CORNERS - len(excluded))
    corners = cv2.goodFeaturesToTrack(half, max_count, 0.003, spacing_px, mask=mask)
    return np.empty((0, 2), np.float32) if corners is None else 2 * corners.reshape(-1, 2)


def track_points(
    first: np.ndarray, second: np.ndarray, points: np.ndarray, *, search_back: bool = True
) -> tuple[np.ndarray, np.ndarray]:
    """Return the positions in `second` of the `points` of `first`, and a forward-backward consistency mask.

    Without `search_back`, the backward pass starts at `points`: a weaker and cheaper check.
    """
    if not len(points):
        return points, np.zeros(0, bool)
    forward, found_forward = _run_lucas_kanade(first, second, points, points, _PYRAMID_LEVELS)
    initial, max_level = (forward, _PYRAMID_LEVELS) if search_back else (points, 0)
    back, found_back = _run_lucas_kanade(second, first, forward, initial, max_level)
    is_consistent = np.hypot(*(back - points).T) < _ROUND_TRIP_PX
    return forward, found_forward & found_back & is_consistent & is_trackable(second, forward)


def is_trackable(image: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Return a mask of the `points` that are far enough inside `image` to be tracked."""
    edge_px = _WINDOW_PX // 2
    inside = (points >= edge_px) & (points < np.subtract(image.shape[::-1], edge_px))
    return inside[:, 0] & inside[:, 1]


def has_enough_inliers(inliers: np.ndarray, point_count: int, min_fraction: float = 0.125) -> bool:
    """Return whether the `inliers` of a fit to `point_count` points show that two images are of one scene."""
    return bool(np.count_nonzero(inliers) >= max(MIN_POINT_COUNT, min_fraction * point_count))


def _run_lucas_kanade(
    first: np.ndarray, second: np.ndarray, points: np.ndarray, initial: np.ndarray, max_level: int
) -> tuple[np.ndarray, np.ndarray]:
    window = (_WINDOW_PX, _WINDOW_PX)
    moved, found, _ = cv2.calcOpticalFlowPyrLK(
        first, second, points, initial.copy(), None, None, window, max_level, _CRITERIA, _FLAGS
    )
    return moved, found.ravel().astype(bool)
