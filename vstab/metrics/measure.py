"""Computes the metrics in one pass over a source and its stabilized clip, storing a few values per frame."""

import math
from array import array
from collections.abc import Callable, Iterable, Iterator
from itertools import product, zip_longest
from os import PathLike

import cv2
import numpy as np

from vstab.frame import Frame, downscale_luma
from vstab.metrics.alignment import Aligner, compute_scale_factors, rescale_homography
from vstab.metrics.measurements import Measurements
from vstab.metrics.motion import FrameMotion, MotionMeter, compute_stability
from vstab.video.reader import VideoReader

_DETAIL_INTERVAL_FRAMES = 7
"""Only detail reads full-size pixels, so it is sampled, at a prime interval that avoids GOP periods."""
_TILE_PX = 80
_TILE_CENTRES = (0.2, 0.4, 0.6, 0.8)
"""Fractions of the output's width and height."""
_UNIT_SQUARE = np.array([[(0, 0), (1, 0), (1, 1), (0, 1)]], float)


def measure_files(
    source: str | PathLike[str], stabilized: str | PathLike[str], *, threads: int = 1, salvage: bool = False
) -> Measurements:
    """Return the metrics of `stabilized` against `source`: video files or image directories.

    Each is decoded with `threads` threads. `salvage` must equal the value passed to `stabilize_file`.
    """
    with (
        VideoReader(source, threads=threads, salvage=salvage) as before,
        VideoReader(stabilized, threads=threads) as after,
    ):
        return measure_frames(before, after)


def measure_frames(source: Iterable[Frame], stabilized: Iterable[Frame]) -> Measurements:
    """Return the metrics of the `stabilized` frames against their `source` frames. Bit depths may differ.

    Raises ValueError if the frame counts or frame sizes differ.
    """
    source_meter, output_meter, aligner = MotionMeter(), MotionMeter(), Aligner()
    source_rows, output_rows, scale_rows = array("d"), array("d"), array("d")
    energies = np.zeros(2)
    next_detail_index = 0
    for index, (source_frame, output_frame) in enumerate(_pair_frames(source, stabilized)):
        source_luma, output_luma = downscale_luma(source_frame), downscale_luma(output_frame)
        source_rows.extend(source_meter.measure_motion(source_luma))
        output_rows.extend(output_meter.measure_motion(output_luma))
        homography = aligner.estimate_homography(source_luma, output_luma, source_meter.corners)
        if homography is None:
            scale_rows.extend((math.nan, math.nan))
            continue
        scale_rows.extend(compute_scale_factors(homography, source_luma.shape))
        if index >= next_detail_index:
            full_size = rescale_homography(homography, source_luma.shape, source_frame.planes[0].shape)
            energies += _measure_gradient_energies(source_frame, output_frame, full_size)
            next_detail_index = index + _DETAIL_INTERVAL_FRAMES

    before, after = (np.reshape(rows, (-1, len(FrameMotion._fields))) for rows in (source_rows, output_rows))
    return _aggregate_metrics(before, after, np.reshape(scale_rows, (-1, 2)), energies)


def _pair_frames(source: Iterable[Frame], stabilized: Iterable[Frame]) -> Iterator[tuple[Frame, Frame]]:
    for index, (before, after) in enumerate(zip_longest(source, stabilized)):
        if before is None or after is None:
            shorter = "source" if before is None else "stabilized clip"
            raise ValueError(f"the {shorter} ends after {index} frames; the frame counts must be equal")
        if (expected := _format_size(before)) != (actual := _format_size(after)):
            raise ValueError(f"frame {index} is {expected} in the source and {actual} when stabilized")
        yield before, after


def _format_size(frame: Frame) -> str:
    pixels = "" if frame.pixel_aspect == 1 else f" with {frame.pixel_aspect:.2f}:1 pixels"
    return f"{frame.width_px}x{frame.height_px}{pixels}"


def _aggregate_metrics(
    before: np.ndarray, after: np.ndarray, scales: np.ndarray, energies: np.ndarray
) -> Measurements:
    """Aggregate the per-frame `FrameMotion` rows of both videos, the scale factors and the gradient sums."""
    zoom = np.sqrt(scales.prod(axis=1))
    imputed_zoom = np.nan_to_num(zoom, nan=_reduce_valid(np.median, zoom) or 1.0)
    # Columns 0 to 2 are velocities; columns 3 and 4 are shake and wobble.
    in_source = ~np.isnan(before[:, 3])
    in_both = in_source & ~np.isnan(after[:, 3])
    shake_before, wobble_before = before[in_both, 3:].T
    shake_after, wobble_after = after[in_both, 3:].T / imputed_zoom[in_both]
    return Measurements(
        cropping_ratio=_reduce_valid(np.mean, np.minimum(1, 1 / zoom)),
        distortion=_reduce_valid(np.min, scales[:, 1] / scales[:, 0]),
        stability=compute_stability(after[:, :3]),
        stability_before=compute_stability(before[:, :3]),
        shake_before_px=_reduce_valid(np.mean, shake_before),
        shake_after_px=_reduce_valid(np.mean, shake_after),
        wobble_before_px=_reduce_valid(np.mean, wobble_before),
        wobble_after_px=_reduce_valid(np.mean, wobble_after),
        detail_kept=float(energies[1] / energies[0]) if energies[0] else None,
        measured_share=_reduce_valid(np.mean, in_both[in_source]),
    )


def _reduce_valid(reduce: Callable[[np.ndarray], np.floating], values: np.ndarray) -> float | None:
    valid = values[~np.isnan(values)]
    return float(reduce(valid)) if len(valid) else None


def _measure_gradient_energies(source: Frame, output: Frame, homography: np.ndarray) -> np.ndarray:
    """Return the summed squared luma gradients of `source` and `output`, over tiles that both contain.

    Only the source is resampled, with a Lanczos kernel, which blurs far less than stabilizers do.
    """
    size_px = np.array((output.width_px, output.height_px))
    tile_px = min(_TILE_PX, int(size_px.min()) // 5)
    from_output = np.linalg.inv(homography)
    energies = np.zeros(2)
    for centre in product(_TILE_CENTRES, repeat=2):
        left, top = (size_px * centre - tile_px / 2).astype(int)
        to_source = from_output @ np.array([[1, 0, left], [0, 1, top], [0, 0, 1]])
        corners = cv2.perspectiveTransform(_UNIT_SQUARE * tile_px, to_source)
        if (corners < 0).any() or (corners > size_px).any():
            continue  # A margin contains no detail from this source frame.
        flags = cv2.INTER_LANCZOS4 | cv2.WARP_INVERSE_MAP
        expected = cv2.warpPerspective(
            source.planes[0], to_source, (tile_px, tile_px), flags=flags, borderMode=cv2.BORDER_REPLICATE
        )
        actual = output.planes[0][top : top + tile_px, left : left + tile_px].copy()
        energies[0] += _sum_squared_gradients(expected, source.bit_depth)
        energies[1] += _sum_squared_gradients(actual, output.bit_depth)
    return energies


def _sum_squared_gradients(tile: np.ndarray, bit_depth: int) -> float:
    # Sobel kernels do not respond to alternating rows, so interlace combing is not counted as detail.
    gradients = (cv2.Sobel(tile, cv2.CV_32F, *order) for order in ((1, 0), (0, 1)))
    return sum(cv2.norm(gradient, cv2.NORM_L2SQR) for gradient in gradients) / 4**bit_depth
