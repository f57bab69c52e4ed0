"""One-pass evaluation: initialize from the first ground-truth box, and run to the end with no reset."""

import time
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import cv2
import numpy as np

from trackclean.datasets.sequence import LabelledSequence
from trackclean.frames import FrameSource
from trackclean.tracking.naming import Tracker, TrackerError


class TrackingResult(NamedTuple):
    boxes: np.ndarray
    """(frames, 4). The first is the initial box."""
    seconds: np.ndarray
    """(frames,): the time spent in the tracker, excluding decoding."""


def run_one_pass(tracker: Tracker, frames: Iterable[np.ndarray], first_box: np.ndarray) -> TrackingResult:
    """Run `tracker` on the RGB uint8 `frames` from `first_box`, and return its boxes and times."""
    boxes, seconds = [np.array(first_box, float)], []
    for index, image in enumerate(frames):
        start_time_s = time.perf_counter()
        if index == 0:
            tracker.init(image, boxes[0].copy())
        else:
            boxes.append(_validate_box(tracker.update(image), index))
        seconds.append(time.perf_counter() - start_time_s)
    if not seconds:
        raise TrackerError("frames is empty; expected at least one image")
    return TrackingResult(np.array(boxes), np.array(seconds))


def track_sequence(tracker: Tracker, sequence: LabelledSequence, frames: FrameSource) -> TrackingResult:
    """Track `sequence` in `frames`, those of the whole video. Rows before the first usable box are NaN."""
    track = sequence.track.to_dense()
    if not track.usable.any():
        raise TrackerError(f"{sequence.name} has no usable box to initialize the tracker with")
    start = int(track.usable.argmax())
    stop = len(frames) if sequence.first_box_only else track.first_frame + len(track)
    images = read_rgb_images(frames, range(track.first_frame + start, stop))
    boxes, seconds = run_one_pass(tracker, images, track.boxes[start])
    padding = np.full((start, 4), np.nan)
    return TrackingResult(np.r_[padding, boxes], np.r_[padding[:, 0], seconds])


def read_rgb_images(frames: FrameSource, indices: Iterable[int]) -> Iterator[np.ndarray]:
    """Yield the `frames` at `indices` as RGB. The source must decode to BGR, as image and video files do."""
    for index in indices:
        if (frame := frames.read_frame(index, colour=True)) is None:
            raise TrackerError(f"frame {index + 1} cannot be decoded")
        yield cv2.cvtColor(frame.pixels, cv2.COLOR_BGR2RGB)


def _validate_box(result: np.ndarray, index: int) -> np.ndarray:
    """Return a copy of the tracker's `result`, which it may later modify. A non-finite box becomes NaN."""
    try:
        box = np.array(result, float).reshape(4)
    except (TypeError, ValueError):
        raise TrackerError(
            f"for frame {index + 1}, update() returned {result!r:.80}, not left, top, width, height"
        ) from None
    return box if np.isfinite(box).all() else np.full(4, np.nan)
