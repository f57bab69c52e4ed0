"""The network's square input crops, and training pairs of them sampled from labelled videos."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from trackclean.boxes import build_boxes, get_centres
from trackclean.frames import DecodedFrame, FrameSource, Reduction
from trackclean.pyramid import ImagePyramid
from trackclean.siamfc.network import Architecture
from trackclean.track import Track

_MIN_SIDE_PX = 2
"""A thinner box is a degenerate label, not a target."""
_MAX_STRETCH = 0.1
_MAX_SHIFT_STRIDES = 2


@dataclass
class CacheBudget:
    """The memory left for the frame caches of all videos."""

    remaining_bytes: int


class CachedFrames:
    """Caches decoded frames until `budget` is exhausted. Sampling is uniform, so eviction would not help."""

    def __init__(self, frames: FrameSource, budget: CacheBudget) -> None:
        self._frames, self._budget = frames, budget
        self._cache: dict[tuple[int, Reduction, bool], DecodedFrame] = {}

    def __len__(self) -> int:
        return len(self._frames)

    def read_frame(
        self, index: int, reduction: Reduction = 1, *, colour: bool = False
    ) -> DecodedFrame | None:
        if cached := self._cache.get(key := (index, reduction, colour)):
            return cached
        frame = self._frames.read_frame(index, reduction, colour=colour)
        if frame and frame.pixels.nbytes <= self._budget.remaining_bytes:
            self._budget.remaining_bytes -= frame.pixels.nbytes
            self._cache[key] = frame
        return frame


class LabelledVideo(NamedTuple):
    frames: FrameSource
    """Must support random access."""
    tracks: Sequence[Track]


class Pair(NamedTuple):
    exemplar: np.ndarray
    search: np.ndarray
    """A crop of the exemplar's target from another frame."""
    target_px: np.ndarray
    """The target's (x, y) offset from the centre of the search crop, in crop pixels."""


def compute_context_side_px(size_px: np.ndarray) -> float:
    """Return the side of a square with the area of the box after padding by half its mean side."""
    return float(np.sqrt(np.prod(size_px + size_px.sum() / 2)))


def crop_square(
    pyramid: ImagePyramid, centre: np.ndarray, step_px: float | np.ndarray, side_px: int
) -> np.ndarray:
    """Return a crop with `step_px` frame pixels per crop pixel: a scalar, or one value per axis."""
    return pyramid.crop_box(build_boxes(centre, np.full(2, side_px) * step_px), 1, side_px)


def sample_rows(track: Track, max_gap_frames: int, rng: np.random.Generator) -> tuple[int, int] | None:
    """Return two distinct usable rows within `max_gap_frames`, or None if the first row has no partner."""
    first = int(rng.integers(len(track)))
    window = slice(start := max(first - max_gap_frames, 0), first + max_gap_frames + 1)
    # Only this window is examined, since a track can have many thousands of rows.
    segment = Track(boxes=track.boxes[window], visible=track.visible[window])
    rows = start + np.flatnonzero(segment.usable & (segment.boxes[:, 2:] >= _MIN_SIDE_PX).all(1))
    if (offsets := track.sparse_offsets) is not None:
        rows = rows[abs(offsets[rows] - offsets[first]) <= max_gap_frames]
    if first not in rows or len(rows) < 2:
        return None
    return first, int(rng.choice(rows[rows != first]))


def sample_pair(
    video: LabelledVideo, architecture: Architecture, max_gap_frames: int, rng: np.random.Generator
) -> Pair | None:
    """Return a random pair, or None for an absent, unusable or out-of-frame box or an unreadable frame."""
    track = video.tracks[int(rng.integers(len(video.tracks)))]
    if not (rows := sample_rows(track, max_gap_frames, rng)):
        return None
    target_px = rng.uniform(-1, 1, 2) * _MAX_SHIFT_STRIDES * architecture.stride_px
    crops, sides_px = [], (architecture.exemplar_px, architecture.search_px)
    for row, side_px, offset_px in zip(rows, sides_px, (np.zeros(2), target_px), strict=True):
        box = track.boxes[row]
        step_px = compute_context_side_px(box[2:]) / architecture.exemplar_px
        # Decode at the lowest resolution that is at least the crop's.
        reduction: Reduction = 8 if step_px >= 8 else 4 if step_px >= 4 else 2 if step_px >= 2 else 1
        frame = video.frames.read_frame(track.get_frame_index(row), reduction, colour=True)
        if frame is None or (box[:2] >= frame.size_px).any() or (box[:2] + box[2:] <= 0).any():
            return None
        steps_px = step_px * (1 + rng.uniform(-_MAX_STRETCH, _MAX_STRETCH, 2))
        pixels = crop_square(ImagePyramid(frame), get_centres(box) - offset_px * steps_px, steps_px, side_px)
        crops.append(cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB))
    return Pair(crops[0], crops[1], target_px.astype(np.float32))


def augment_pair(pair: Pair, rng: np.random.Generator) -> Pair:
    """Apply one random horizontal flip and channel permutation to both crops, to reduce overfitting."""
    channels, x_step = rng.permutation(3), int(rng.choice((-1, 1)))
    exemplar, search = (pixels[:, ::x_step, channels] for pixels in (pair.exemplar, pair.search))
    return Pair(exemplar, search, pair.target_px * np.array([x_step, 1], np.float32))
