"""Homographies, and their estimation from keypoints or by ECC.

A homography is a 3x3 matrix along the last two axes, which acts on columns (x, y, 1).
"""

import cv2
import numpy as np
from numpy.typing import ArrayLike

MIN_KEYPOINTS = 20
"""The paper's threshold for falling back to ECC."""
MIN_CORRELATION = 0.6
MAX_STEP_STRETCH = 1.5

_MAX_KEYPOINTS = 100
_SPACING_PX = 8
_INLIER_PX = 1.0
_LOOSE_INLIER_PX = 3.0
"""Threshold of the last attempt, for frames where blur or waves make every match inexact."""
_MIN_INLIER_FRACTION = 0.3
"""Between unrelated frames, some points are inliers by chance."""
_EXTRACT_EVERY_FRAMES = 5
"""Extraction costs more than tracking, and few points are lost per frame."""
_NO_POINTS = np.empty((0, 2), np.float32)
_MIN_TEMPLATE_PX = 24
"""A smaller ECC template is padded with its context, as it has too few pixels to constrain a homography."""
_ECC_CRITERIA = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 30, 1e-3)
_FLOW_CRITERIA = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 10, 0.03)
_CORNERS = np.array([[0, 0], [1, 0], [1, 1], [0, 1]], float)
_LINE_STARTS, _LINE_ENDS = np.triu_indices(4, 1)


def project_points(homographies: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Apply `homographies` to `points`, (..., 2). A point beyond the horizon becomes NaN."""
    mapped = (homographies[..., :2] @ points[..., None])[..., 0] + homographies[..., 2]
    return mapped[..., :2] / np.where(mapped[..., 2:] > 0, mapped[..., 2:], np.nan)


def has_bounded_distortion(homographies: np.ndarray, size_px: ArrayLike, max_stretch: float) -> np.ndarray:
    """Return which `homographies` neither mirror a frame nor scale a side or diagonal by `max_stretch`."""
    corners = _CORNERS * np.asarray(size_px)
    with np.errstate(all="ignore"):
        before, after = (
            np.linalg.norm(points[..., _LINE_STARTS, :] - points[..., _LINE_ENDS, :], axis=-1)
            for points in (corners, project_points(homographies[..., None, :, :], corners))
        )
        is_bounded = (np.abs(np.log(after / before)) < np.log(max_stretch)).all(-1)
        return is_bounded & (np.linalg.det(homographies) > 0)


def build_translation(x: float, y: float) -> np.ndarray:
    return np.array([[1, 0, x], [0, 1, y], [0, 0, 1]], float)


class KeypointAligner:
    """Robust staged RANSAC tracking (RSRT) over grey images of one size, in OpenCV's pixel coordinates.

    Only the inliers of the previous frame pair are fitted. New keypoints are tested against that fit, and are
    fitted from then on if they pass, so a moving object cannot dominate the estimate.
    """

    def __init__(self) -> None:
        self._inliers = _NO_POINTS
        self._image = np.empty((0, 0), np.uint8)
        """The image that contains `_inliers`."""
        self._skipped: np.ndarray | None = None
        """The homography from `_image` to the previous frame, if they differ."""
        self._frames_since_extraction = 0

    def estimate_step(
        self, previous: np.ndarray, current: np.ndarray, target_boxes: np.ndarray
    ) -> np.ndarray | None:
        """Return the homography from `previous` to `current`, or None if it has too few inliers."""
        if self._skipped is not None:
            step = self._track_points(self._image, current, self._inliers, _NO_POINTS, self._skipped)
            if step is not None:
                step, self._skipped = step @ np.linalg.inv(self._skipped), None
                return step
        elif len(self._inliers):
            self._frames_since_extraction += 1
            is_due = self._frames_since_extraction >= _EXTRACT_EVERY_FRAMES
            candidates = _NO_POINTS
            if is_due or len(self._inliers) < 2 * MIN_KEYPOINTS:
                candidates = self._detect_corners(previous, target_boxes, self._inliers)
            if (step := self._track_points(previous, current, self._inliers, candidates)) is not None:
                return step
        corners = self._detect_corners(previous, target_boxes, _NO_POINTS)
        for inlier_px in (_INLIER_PX, _LOOSE_INLIER_PX):
            step = self._track_points(previous, current, corners, _NO_POINTS, inlier_px=inlier_px)
            if step is not None:
                self._skipped = None
                return step
        return None

    def skip_frame(self, step: np.ndarray) -> None:
        """Record the homography `step` of a frame that ECC aligned, and keep the keypoints to resume from."""
        self._skipped = step if self._skipped is None else step @ self._skipped

    def _track_points(
        self,
        source: np.ndarray,
        current: np.ndarray,
        inliers: np.ndarray,
        candidates: np.ndarray,
        prior: np.ndarray | None = None,
        inlier_px: float = _INLIER_PX,
    ) -> np.ndarray | None:
        if len(inliers) < MIN_KEYPOINTS:
            return None
        starts = np.concatenate([inliers, candidates])
        predicted = starts if prior is None else np.nan_to_num(project_points(prior, starts))
        seeds = predicted.astype(np.float32)
        flags = cv2.OPTFLOW_USE_INITIAL_FLOW | cv2.OPTFLOW_LK_GET_MIN_EIGENVALS
        ends, status, _ = cv2.calcOpticalFlowPyrLK(
            source, current, starts, seeds, winSize=(16, 16), maxLevel=3, criteria=_FLOW_CRITERIA, flags=flags
        )
        size_px = current.shape[::-1]
        matched = (status.ravel() > 0) & ((ends >= 0) & (ends < size_px)).all(1)
        fitted = np.flatnonzero(matched[: len(inliers)])
        if len(fitted) < MIN_KEYPOINTS:
            return None
        homography, _ = cv2.findHomography(starts[fitted], ends[fitted], cv2.RANSAC, inlier_px, maxIters=300)
        if homography is None or not has_bounded_distortion(homography, size_px, MAX_STEP_STRETCH):
            return None
        passed = matched & (np.linalg.norm(project_points(homography, starts) - ends, axis=1) < inlier_px)
        if passed[fitted].sum() < max(MIN_KEYPOINTS, _MIN_INLIER_FRACTION * len(fitted)):
            return None
        self._image, self._inliers = current, ends[passed]
        return homography

    def _detect_corners(self, image: np.ndarray, target_boxes: np.ndarray, known: np.ndarray) -> np.ndarray:
        """Detect corners away from the `known` ones and outside `target_boxes`, which move independently."""
        self._frames_since_extraction = 0
        if len(known) > 0.9 * _MAX_KEYPOINTS:
            return _NO_POINTS
        mask = np.full(image.shape, 255, np.uint8)
        for x, y, width, height in target_boxes.tolist():
            mask[y : y + height, x : x + width] = 0
        for point in known.astype(int).tolist():
            cv2.circle(mask, point, _SPACING_PX, 0, cv2.FILLED)
        corners = cv2.goodFeaturesToTrack(image, _MAX_KEYPOINTS - len(known), 0.005, _SPACING_PX, mask=mask)
        return _NO_POINTS if corners is None else corners.reshape(-1, 2)


def estimate_ecc_homography(previous: np.ndarray, current: np.ndarray, box: np.ndarray) -> np.ndarray | None:
    """Align `box`, in whole pixels of `previous`, to `current` by enhanced correlation coefficient (ECC).
    Return the homography, or None if the match is poor. This is the fallback for blurred frames."""
    size_px = previous.shape[::-1]
    padding_px = np.maximum(_MIN_TEMPLATE_PX - box[2:], 0) // 2
    start, stop = np.maximum(box[:2] - padding_px, 0), box[:2] + box[2:] + padding_px
    template = previous[start[1] : stop[1], start[0] : stop[0]]
    if not template.size:
        return None
    radius_px = max(template.shape)
    region_start, region_stop = np.maximum(start - radius_px, 0), stop + radius_px
    region = current[region_start[1] : region_stop[1], region_start[0] : region_stop[0]]

    # ECC converges only locally, and blur implies fast motion, so initialize by template matching.
    *_, best_xy = cv2.minMaxLoc(cv2.matchTemplate(region, template, cv2.TM_CCOEFF_NORMED))
    warp, step = build_translation(*best_xy), None
    # The translation is the fallback if the homography is distorted outside the template.
    for model, rows in ((cv2.MOTION_TRANSLATION, 2), (cv2.MOTION_HOMOGRAPHY, 3)):
        try:
            initial = warp[:rows].astype(np.float32)
            correlation, warp[:rows] = cv2.findTransformECC(template, region, initial, model, _ECC_CRITERIA)
        except cv2.error:  # Raised on non-convergence.
            continue
        homography = build_translation(*region_start) @ warp @ build_translation(*-start)
        if correlation >= MIN_CORRELATION and has_bounded_distortion(homography, size_px, MAX_STEP_STRETCH):
            step = homography
    return step
