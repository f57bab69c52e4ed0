"""Alignment of a source frame with its stabilized frame. Homographies map source (x, y) to output (x, y)."""

import cv2
import numpy as np

from vstab.metrics.keypoints import INLIER_PX, MIN_POINT_COUNT, has_enough_inliers, is_trackable, track_points


class Aligner:
    """Aligns consecutive image pairs, initializing each search with the previous homography."""

    def __init__(self) -> None:
        self._previous: np.ndarray | None = None

    def estimate_homography(
        self, source: np.ndarray, output: np.ndarray, corners: np.ndarray
    ) -> np.ndarray | None:
        """Return the homography from 8-bit `source` to `output`, given the source's `corners`, or None."""
        if len(corners) < MIN_POINT_COUNT:
            return None
        homography = (
            None if self._previous is None else _refine_homography(self._previous, source, output, corners)
        )
        if homography is None:
            homography = _refine_homography(_match_features(source, output), source, output, corners)
        self._previous = homography
        return homography


def compute_scale_factors(homography: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Return the maximum and minimum scale factors of `homography` at the centre of an image of `shape`."""
    x, y, w = homography @ ((shape[1] - 1) / 2, (shape[0] - 1) / 2, 1)
    jacobian = (homography[:2, :2] - np.outer((x / w, y / w), homography[2, :2])) / w
    return np.linalg.svd(jacobian, compute_uv=False)


def rescale_homography(
    homography: np.ndarray, shape: tuple[int, ...], new_shape: tuple[int, ...]
) -> np.ndarray:
    """Return the equivalent of `homography` after both images are resized from `shape` to `new_shape`."""
    scale_y, scale_x = np.divide(new_shape, shape)
    resize = np.array([[scale_x, 0, (scale_x - 1) / 2], [0, scale_y, (scale_y - 1) / 2], [0, 0, 1]])
    return resize @ homography @ np.linalg.inv(resize)


def _refine_homography(
    initial: np.ndarray, source: np.ndarray, output: np.ndarray, corners: np.ndarray
) -> np.ndarray | None:
    # Lucas-Kanade tracks only translation, so invert the initial scale and rotation first.
    flags, size = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP, source.shape[::-1]
    aligned = cv2.warpPerspective(output, initial, size, flags=flags, borderMode=cv2.BORDER_REPLICATE)
    corners = corners[is_trackable(output, cv2.perspectiveTransform(corners[None], initial)[0])]
    moved, found = track_points(source, aligned, corners, search_back=False)  # RANSAC rejects the outliers.
    if np.count_nonzero(found) < MIN_POINT_COUNT:
        return None
    update, inliers = cv2.findHomography(corners[found], moved[found], cv2.RANSAC, INLIER_PX)
    # Both images show the same instant, so few inliers mean that `initial` is wrong.
    if update is None or not has_enough_inliers(inliers, len(corners), min_fraction=0.25):
        return None
    homography = initial @ update
    return homography / homography[2, 2]


def _match_features(source: np.ndarray, output: np.ndarray) -> np.ndarray:
    """Return an approximate homography from ORB matches, or the identity if too few match."""
    detector = cv2.ORB.create(fastThreshold=7)
    source_points, source_descriptors = detector.detectAndCompute(source, None)
    output_points, output_descriptors = detector.detectAndCompute(output, None)
    if min(len(source_points), len(output_points)) < MIN_POINT_COUNT:
        return np.eye(3)
    matches = cv2.BFMatcher(cv2.NORM_HAMMING, crossCheck=True).match(source_descriptors, output_descriptors)
    affine, inliers = cv2.estimateAffine2D(
        np.array([source_points[match.queryIdx].pt for match in matches]),
        np.array([output_points[match.trainIdx].pt for match in matches]),
    )
    if affine is None or not has_enough_inliers(inliers, len(matches)):
        return np.eye(3)
    return np.vstack([affine, (0, 0, 1)])
