"""Score filled margins. The clip is cropped before stabilization, so the original is the ground truth."""

import math
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from vstab.frame import Frame, downscale_luma
from vstab.metrics.alignment import Aligner, rescale_homography
from vstab.metrics.keypoints import find_corners
from vstab.video.reader import VideoReader

CROP_FILTER = "crop=iw-4*trunc(iw/20):ih-4*trunc(ih/20)"
"""Removes 10% from every side, in whole chroma samples."""

_BLACK_LEVEL = 20
_NON_BLACK_LEVEL = 48
_BORDER_PX = 8


class MarginScores(NamedTuple):
    filled_fraction: float
    """The fraction of output pixels that lie outside the cropped frame and inside the original."""
    filled_psnr_db: float | None
    replicated_edge_psnr_db: float | None
    """The baseline: the PSNR of edge replication on the same pixels."""
    border_psnr_db: float | None
    """The PSNR of source pixels next to the margin: the upper bound for alignment by one homography."""
    black_fraction: float | None
    """The fraction of filled pixels that are black where the ground truth is not."""


def score_margins(original: Path, cropped: Path, stabilized: Path) -> MarginScores:
    """Score `stabilized`, made from `cropped`, against `original`. Luma errors are pooled over all pixels."""
    aligner, totals = Aligner(), np.zeros(7)
    with (
        VideoReader(original) as originals,
        VideoReader(cropped) as crops,
        VideoReader(stabilized) as outputs,
    ):
        for full, crop, output in zip(originals, crops, outputs, strict=True):
            luma = downscale_luma(crop)
            homography = aligner.estimate_homography(luma, downscale_luma(output), find_corners(luma))
            if homography is not None:
                homography = rescale_homography(homography, luma.shape, crop.planes[0].shape)
                totals += _sum_errors(_scale_luma(full), _scale_luma(crop), _scale_luma(output), homography)
    total_px, filled_px, border_px, black_px, filled_error, replicated_error, border_error = totals.tolist()
    return MarginScores(
        filled_px / max(total_px, 1),
        _compute_psnr_db(filled_error, filled_px),
        _compute_psnr_db(replicated_error, filled_px),
        _compute_psnr_db(border_error, border_px),
        black_px / filled_px if filled_px else None,
    )


def _sum_errors(
    full: np.ndarray, crop: np.ndarray, output: np.ndarray, homography: np.ndarray
) -> list[float]:
    """Return the total, filled, border and black pixel counts, then the three squared errors."""

    def warp_image(image: np.ndarray, border_mode: int) -> np.ndarray:
        left, top = np.subtract(image.shape, crop.shape)[::-1] / 2
        matrix = homography @ np.array([[1, 0, -left], [0, 1, -top], [0, 0, 1]])
        return cv2.warpPerspective(image, matrix, output.shape[::-1], borderMode=border_mode)

    expected, replicated = (warp_image(image, cv2.BORDER_REPLICATE) for image in (full, crop))
    in_full, in_crop = (warp_image(np.ones_like(image), cv2.BORDER_CONSTANT) for image in (full, crop))
    filled = (in_full > 0.99) & (in_crop == 0)
    near_filled = cv2.dilate(filled.view(np.uint8), np.ones((2 * _BORDER_PX + 1,) * 2, np.uint8)).view(bool)
    border = near_filled & (in_crop > 0.99)
    black = filled & (output < _BLACK_LEVEL) & (expected > _NON_BLACK_LEVEL)
    regions = (output, filled), (replicated, filled), (output, border)
    errors = [cv2.norm(image, expected, cv2.NORM_L2SQR, mask.view(np.uint8)) for image, mask in regions]
    return [output.size, filled.sum(), border.sum(), black.sum(), *errors]


def _scale_luma(frame: Frame) -> np.ndarray:
    """Return the luma plane of `frame` as floats on the 8-bit scale."""
    return frame.planes[0] * np.float32(2.0 ** (8 - frame.bit_depth))


def _compute_psnr_db(squared_error: float, pixel_count: float) -> float | None:
    return 10 * math.log10(255**2 * pixel_count / squared_error) if squared_error else None
