"""Synthetic label noise that imitates annotation errors, and scoring of a cleaner's repairs."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Literal, Self, get_args

import numpy as np

from trackclean.boxes import build_boxes, compute_iou, get_centres, has_area

NoiseType = Literal[
    "clean", "jitter", "spike", "burst", "wrong_size", "stale", "mixed", "drift", "jump", "late", "keyframes"
]
"""`mixed` is spikes, bursts, wrong sizes and stale boxes. Only `clean` and `keyframes` have no jitter."""
FAULTS: tuple[NoiseType, ...] = get_args(NoiseType)

JITTER = 0.02
"""Standard deviation of each edge, as a fraction of the box's side."""
KEYFRAME_STEP = 10
GROSS_IOU = 0.7
"""A corrupted box is a gross error below this IoU. A stale box on a static target, for example, is not."""
HARM_IOU = 0.05


@dataclass(frozen=True, kw_only=True, eq=False)
class CorruptedLabels:
    boxes: np.ndarray
    gross_errors: np.ndarray
    """(frames,): True for gross errors, and for rows whose box was removed."""

    @classmethod
    def from_boxes(cls, true_boxes: np.ndarray, boxes: np.ndarray, modified: np.ndarray) -> Self:
        return cls(
            boxes=boxes,
            gross_errors=modified & has_area(true_boxes) & (compute_iou(boxes, true_boxes) < GROSS_IOU),
        )


def corrupt_labels(
    true_boxes: np.ndarray, noise_type: NoiseType, *, seed: int = 0, distractor: np.ndarray | None = None
) -> CorruptedLabels:
    """Return a copy of `true_boxes`, (frames, 4), with errors of `noise_type` drawn from `seed`. A `jump`
    moves to `distractor`, another object's boxes, or next to the target if that is None."""
    if noise_type not in FAULTS:
        raise ValueError(f"noise_type must be one of {', '.join(FAULTS)}, not {noise_type!r}")
    boxes, modified = true_boxes.astype(float), np.zeros(len(true_boxes), bool)
    if noise_type == "keyframes":
        modified[:-1] = np.arange(len(true_boxes) - 1) % KEYFRAME_STEP > 0
        boxes[modified] = np.nan
    elif noise_type != "clean":
        rng = np.random.default_rng(seed)
        boxes = _add_jitter(boxes, rng)
        names = _MIXED if noise_type == "mixed" else [noise_type]
        models = [_NOISE_MODELS[name] for name in names if name in _NOISE_MODELS]
        for model, rows in _sample_segments(len(true_boxes), models, rng):
            if noise_type == "jump" and distractor is not None:
                boxes[rows] = _add_jitter(distractor[rows], rng)
            else:
                boxes[rows] = model.corrupt_rows(boxes, rows, rng)
            modified[rows] = True
    return CorruptedLabels.from_boxes(true_boxes, boxes, modified)


def hold_last_visible_box(boxes: np.ndarray, visible: np.ndarray) -> np.ndarray:
    """Return `boxes` with the last visible box repeated where `visible` is False, as in most of LaSOT."""
    return boxes[np.maximum.accumulate(np.where(visible, np.arange(len(boxes)), 0))]


@dataclass(frozen=True, kw_only=True, eq=False)
class RepairScore:
    """Each scored frame's IoU with the true box. A fraction or a mean over no frames is NaN."""

    before: np.ndarray
    after: np.ndarray
    gross_errors: np.ndarray

    @classmethod
    def from_scores(cls, scores: Iterable[Self]) -> Self:
        columns = zip(*((item.before, item.after, item.gross_errors) for item in scores), strict=True)
        before, after, faulty = map(np.concatenate, columns)
        return cls(before=before, after=after, gross_errors=faulty)

    @property
    def repaired_fraction(self) -> float:
        """The fraction of gross errors whose 1 - IoU was at least halved."""
        return _compute_mean((1 - self.after <= (1 - self.before) / 2)[self.gross_errors])

    @property
    def degraded_fraction(self) -> float:
        """The fraction of the other frames whose IoU fell by more than `HARM_IOU`."""
        return _compute_mean((self.after < self.before - HARM_IOU)[~self.gross_errors])

    @property
    def iou_before(self) -> float:
        return _compute_mean(self.before)

    @property
    def iou_after(self) -> float:
        return _compute_mean(self.after)


def score_repairs(
    true_boxes: np.ndarray, corrupted: CorruptedLabels, cleaned: np.ndarray, visible: np.ndarray | None = None
) -> RepairScore:
    """Score the `cleaned` boxes and the `corrupted` ones against `true_boxes`, on the `visible` frames. If
    boxes were removed, score only those rows, with linear interpolation as the boxes before cleaning."""
    baseline, scored = corrupted.boxes, has_area(true_boxes) & (True if visible is None else visible)
    missing = np.isnan(baseline).any(1)
    if (scored & missing).any() and not missing.all():
        times = np.arange(len(baseline))
        baseline = np.stack([np.interp(times, times[~missing], column) for column in baseline[~missing].T], 1)
        scored &= missing
    before, after = compute_iou(baseline, true_boxes)[scored], compute_iou(cleaned, true_boxes)[scored]
    return RepairScore(before=before, after=after, gross_errors=corrupted.gross_errors[scored])


def _compute_mean(values: np.ndarray) -> float:
    return float(values.mean()) if len(values) else float("nan")


def _add_jitter(boxes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    top_left_px, bottom_right_px = rng.normal(0, JITTER, (2, len(boxes), 2)) * boxes[:, 2:]
    return boxes + np.concatenate([top_left_px, bottom_right_px - top_left_px], 1)


def _sample_shift(box: np.ndarray, length_range: tuple[float, float], rng: np.random.Generator) -> np.ndarray:
    """Return a box shift in a random direction, whose length in box sides is in `length_range`."""
    angle = rng.uniform(0, 2 * np.pi)
    return rng.uniform(*length_range) * np.array([box[2] * np.cos(angle), box[3] * np.sin(angle), 0, 0])


def _shift_boxes(boxes: np.ndarray, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return boxes[rows] + _sample_shift(boxes[rows[0]], (0.3, 0.9), rng)


def _resize_boxes(boxes: np.ndarray, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    factors = rng.uniform(1.3, 1.9, 2) ** rng.choice((-1, 1))
    return build_boxes(get_centres(boxes[rows]), boxes[rows, 2:] * factors)


def _hold_box(boxes: np.ndarray, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return boxes[rows[0] - 1]


def _add_drift(boxes: np.ndarray, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    progress = np.arange(1, len(rows) + 1) / len(rows)
    return boxes[rows] + np.outer(progress, _sample_shift(boxes[rows[-1]], (0.5, 0.9), rng))


def _displace_boxes(boxes: np.ndarray, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return boxes[rows] + _sample_shift(boxes[rows[0]], (1.0, 1.8), rng)


def _delay_boxes(boxes: np.ndarray, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return boxes[np.maximum(rows - rng.integers(2, 6), 0)]


@dataclass(frozen=True)
class _NoiseModel:
    corrupt_rows: Callable[[np.ndarray, np.ndarray, np.random.Generator], np.ndarray]
    min_frames: int
    max_frames: int
    fraction: float
    """Approximate fraction of a track that is corrupted."""


_NOISE_MODELS: dict[str, _NoiseModel] = {
    "spike": _NoiseModel(_shift_boxes, 1, 1, 0.05),
    "burst": _NoiseModel(_shift_boxes, 2, 6, 0.08),
    "wrong_size": _NoiseModel(_resize_boxes, 1, 4, 0.06),
    "stale": _NoiseModel(_hold_box, 4, 10, 0.10),
    "drift": _NoiseModel(_add_drift, 20, 40, 0.20),
    "jump": _NoiseModel(_displace_boxes, 15, 40, 0.15),
    "late": _NoiseModel(_delay_boxes, 20, 60, 0.25),
}
_MIXED = ("spike", "burst", "wrong_size", "stale")


def _sample_segments(
    frame_count: int, models: list[_NoiseModel], rng: np.random.Generator
) -> Iterator[tuple[_NoiseModel, np.ndarray]]:
    """Yield one or more (model, rows), with clean rows between them, each at most 1/3 of the track."""
    start = 0
    while models and frame_count >= 3:
        model = models[rng.integers(len(models))]
        length = min(int(rng.integers(model.min_frames, model.max_frames + 1)), frame_count // 3)
        mean_gap = length * (1 / model.fraction - 1)
        if start == 0:
            gap = int(rng.uniform(1, min(mean_gap, frame_count - length)))
        else:
            gap = int(mean_gap * rng.uniform(0.3, 1.7))
        start += gap + length
        if start >= frame_count:
            return
        yield model, np.arange(start - length, start)
