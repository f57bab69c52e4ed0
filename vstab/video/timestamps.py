"""Normalization of missing, duplicate, reordered and restarting timestamps."""

import heapq
import math
from collections import deque
from collections.abc import Iterable, Iterator
from fractions import Fraction

from av import VideoFrame

from vstab.video.errors import WarningLog

_MIN_TICKS_PER_S = 10_000
_REORDER_FRAMES = 4
_MAX_DECODER_DELAY_FRAMES = 16
_MIN_RESTART_S = Fraction(1, 4)
_MIN_INTERVAL_S = Fraction(1, 1000)
"""Interval between frames with the same timestamp: Matroska's timestamp resolution."""


def refine_time_base(time_base: Fraction) -> Fraction:
    """Return a time base of at most 0.1 ms that represents every multiple of `time_base` exactly."""
    return Fraction(1, time_base.denominator * math.ceil(_MIN_TICKS_PER_S / time_base.denominator))


class TimestampNormalizer:
    """Makes one stream's timestamps continuous across missing values and concatenated recordings."""

    def __init__(self, time_base: Fraction, start_s: Fraction, *, jitter_ticks: int = 0) -> None:
        self._offset_ticks = -round(start_s / time_base)
        self._restart_ticks = max(jitter_ticks, int(_MIN_RESTART_S / time_base))
        self._max_ticks: int | None = None
        self._end_ticks = 0
        self.has_restarted = False

    def normalize_pts(self, timestamp: int | None, duration: int) -> int:
        """Return `timestamp` in ticks from `start_s`. After a restart, or for None, continue from the end."""
        ticks = self._end_ticks if timestamp is None else timestamp + self._offset_ticks
        if self._max_ticks is not None and ticks < self._max_ticks - self._restart_ticks:
            self.has_restarted = True
            self._offset_ticks += self._end_ticks - ticks
            ticks = self._end_ticks
        if self._max_ticks is None or ticks >= self._max_ticks:
            self._max_ticks, self._end_ticks = ticks, ticks + duration
        return ticks


def restore_frame_order(frames: Iterable[VideoFrame]) -> Iterator[VideoFrame]:
    """Move each frame back to the gap between recent timestamps that its `pts` falls in, if there is one.

    A decoder that has lost a keyframe interleaves the frames from before and after it. That looks like a
    timestamp restart to `normalize_timestamps`, which would delay the rest of the clip.
    """
    pending: list[VideoFrame] = []
    for frame in frames:
        index = len(pending)
        if frame.pts is not None:
            timestamps = [frame.pts if other.pts is None else other.pts for other in pending]
            while index and timestamps[index - 1] > frame.pts:
                index -= 1
            if not index or timestamps[index - 1] == frame.pts:
                index = len(pending)
        pending.insert(index, frame)
        if len(pending) > _MAX_DECODER_DELAY_FRAMES:
            yield pending.pop(0)
    yield from pending


def normalize_timestamps(
    frames: Iterable[VideoFrame],
    time_base: Fraction,
    start_s: Fraction,
    frame_rate: Fraction,
    warnings: WarningLog,
) -> Iterator[VideoFrame]:
    """Yield `frames` in order, with a duration and increasing `pts` in `refine_time_base(time_base)`."""
    fine_base = refine_time_base(time_base)
    scale, period = int(time_base / fine_base), max(1, round(1 / frame_rate / fine_base))
    normalizer = TimestampNormalizer(fine_base, start_s, jitter_ticks=_REORDER_FRAMES * period)
    min_interval = math.ceil(_MIN_INTERVAL_S / fine_base)
    # Decoders output frames in presentation order, but B-frames in AVI have timestamps in decoding order.
    pending: deque[VideoFrame] = deque()
    timestamps: list[int] = []
    previous_pts: int | None = None

    def pop_frame() -> VideoFrame:
        nonlocal previous_pts
        ticks = heapq.heappop(timestamps)
        if previous_pts is not None and ticks <= previous_pts:
            warnings.add("frames that shared a timestamp were set 1 ms apart")
            ticks = previous_pts + min_interval
        frame = pending.popleft()
        frame.pts = previous_pts = ticks
        return frame

    for frame in frames:
        # An interlaced frame may have the duration of one field.
        duration = period if frame.interlaced_frame or frame.duration <= 0 else frame.duration * scale
        if frame.pts is None:
            warnings.add("frames without a timestamp were timed by the frame rate")
        pts = None if frame.pts is None else frame.pts * scale
        heapq.heappush(timestamps, normalizer.normalize_pts(pts, duration))
        frame.duration, frame.time_base = duration, fine_base
        pending.append(frame)
        if len(pending) > _REORDER_FRAMES:
            yield pop_frame()
    if normalizer.has_restarted:
        warnings.add("timestamps start again part-way; the parts were joined end to end")
    while pending:
        yield pop_frame()
