"""The benchmarks' metrics, on arrays. Boxes are (frames, 4), as `trackclean.boxes` describes.

Each protocol computes the `Errors` of its evaluated frames, and `Scores` aggregates them.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from trackclean.boxes import compute_iou, get_centres, has_area

OVERLAP_THRESHOLDS = np.arange(21) / 20
DISTANCE_THRESHOLDS_PX = np.arange(51.0)
NORMALIZED_THRESHOLDS = np.arange(51) / 100
METRICS = (
    "success_auc",
    "precision",
    "normalized_precision",
    "average_overlap",
    "success_rate_50",
    "success_rate_75",
)
"""The scalar attributes of `Scores`."""

_ONE_BASED_OFFSET_PX = np.array([1, 1, 0, 0])


class Errors(NamedTuple):
    """Per-frame errors, each of shape (evaluated frames,)."""

    overlap: np.ndarray
    distance_px: np.ndarray
    """Between centres. NaN is a miss at every threshold."""
    normalized_distance: np.ndarray
    """The centre distance in units of the ground truth's width and height."""


def compute_plain_errors(boxes: np.ndarray, truth: np.ndarray, visible: np.ndarray) -> Errors:
    """Evaluate frames with visible ground truth. The first frame is a hit, and a missing box is a miss."""
    is_evaluated = visible & has_area(truth)
    return _compute_errors(np.r_[truth[:1], boxes[1:]][is_evaluated], truth[is_evaluated])


def compute_otb_errors(boxes: np.ndarray, truth: np.ndarray) -> Errors:
    """Evaluate every frame like OTB's MATLAB toolkit, which UAV123 also uses.

    A box without area is replaced by the previous one. Ground truth with a non-positive value in file
    coordinates is a miss for success and a hit for precision.
    """
    boxes = np.r_[truth[:1], boxes[1:]]
    is_kept = has_area(boxes) | np.isnan(truth).any(1)
    errors = _compute_errors(boxes[np.maximum.accumulate(np.arange(len(boxes)) * is_kept)], truth)
    return _override_errors(errors, ~(truth + _ONE_BASED_OFFSET_PX > 0).all(1), distance=0)


def compute_lasot_errors(boxes: np.ndarray, truth: np.ndarray, visible: np.ndarray) -> Errors:
    """Evaluate like LaSOT's MATLAB toolkit: OTB's protocol, with each frame flagged absent as a miss."""
    return _override_errors(compute_otb_errors(boxes, truth), ~visible, distance=np.nan)


def compute_got10k_errors(
    boxes: np.ndarray, truth: np.ndarray, visible: np.ndarray, resolution_px: tuple[int, int] | None
) -> Errors:
    """Evaluate like GOT-10k's toolkit: skip the first and occluded frames, and clip boxes to the image."""
    boxes, truth = boxes[1:][visible[1:]], truth[1:][visible[1:]]
    if resolution_px is None:
        return _compute_errors(boxes, truth)
    return _compute_errors(_clip_boxes(boxes, resolution_px), _clip_boxes(truth, resolution_px))


@dataclass(frozen=True, kw_only=True, eq=False)
class Scores:
    """The scores of one sequence, or the average over several."""

    success_curve: np.ndarray
    """The fraction of frames with an overlap strictly above each of `OVERLAP_THRESHOLDS`."""
    precision_curve: np.ndarray
    """The fraction of frames with a distance of at most each of `DISTANCE_THRESHOLDS_PX`."""
    normalized_precision_curve: np.ndarray
    """Likewise for `NORMALIZED_THRESHOLDS`."""
    average_overlap: float
    weight: float = 1
    """The weight of these scores in `average`."""

    @classmethod
    def from_errors(cls, runs: Sequence[Errors], *, pooled: bool = False) -> Self:
        """Aggregate the `runs` of one sequence. If `pooled`, weight it by frame count, as in GOT-10k."""
        overlap, distance_px, normalized = (np.concatenate(parts) for parts in zip(*runs, strict=True))
        frame_count = max(len(overlap), 1)
        success_counts = np.sum(~np.isnan(overlap)) - _count_within(overlap, OVERLAP_THRESHOLDS)
        return cls(
            success_curve=success_counts / frame_count,
            precision_curve=_count_within(distance_px, DISTANCE_THRESHOLDS_PX) / frame_count,
            normalized_precision_curve=_count_within(normalized, NORMALIZED_THRESHOLDS) / frame_count,
            average_overlap=float(overlap.sum() / frame_count),
            weight=len(overlap) if pooled else min(len(overlap), 1),
        )

    @property
    def success_auc(self) -> float:
        return float(self.success_curve.mean())

    @property
    def precision(self) -> float:
        """At 20 px."""
        return float(self.precision_curve[20])

    @property
    def normalized_precision(self) -> float:
        """At 0.2."""
        return float(self.normalized_precision_curve[20])

    @property
    def success_rate_50(self) -> float:
        return float(self.success_curve[10])

    @property
    def success_rate_75(self) -> float:
        return float(self.success_curve[15])


def average(scores: Sequence[Scores]) -> Scores:
    """Return the mean of the `scores` of one data set's sequences, weighted by `Scores.weight`."""
    weights = [score.weight for score in scores]

    def compute_mean(name: str) -> np.ndarray:
        return np.average([getattr(score, name) for score in scores], axis=0, weights=weights)

    return Scores(
        success_curve=compute_mean("success_curve"),
        precision_curve=compute_mean("precision_curve"),
        normalized_precision_curve=compute_mean("normalized_precision_curve"),
        average_overlap=float(compute_mean("average_overlap")),
        weight=sum(weights),
    )


def _count_within(values: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    """Count the `values` that are at most each threshold. NaN sorts last, so it is never counted."""
    return np.searchsorted(np.sort(values), thresholds, "right")


def _compute_errors(boxes: np.ndarray, truth: np.ndarray) -> Errors:
    offsets_px = get_centres(boxes) - get_centres(truth)
    with np.errstate(invalid="ignore", divide="ignore"):
        normalized = np.hypot(*(offsets_px / truth[:, 2:]).T)
    # Rounding can make the IoU of equal boxes exceed 1, the last threshold.
    return Errors(np.minimum(compute_iou(boxes, truth), 1), np.hypot(*offsets_px.T), normalized)


def _override_errors(errors: Errors, mask: np.ndarray, distance: float) -> Errors:
    values = (0, distance, distance)
    return Errors(*(np.where(mask, value, part) for value, part in zip(values, errors, strict=True)))


def _clip_boxes(boxes: np.ndarray, resolution_px: tuple[int, int]) -> np.ndarray:
    """Clip like GOT-10k's toolkit: a box left of or above the image is shifted inside and keeps its size."""
    corners = np.clip(boxes[:, :2], 0, resolution_px)
    return np.c_[corners, np.clip(boxes[:, 2:], 0, resolution_px - corners)]
