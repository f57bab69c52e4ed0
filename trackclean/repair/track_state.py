"""The state of one track during analysis: trackable rows, and residuals between consecutive labels."""

from functools import lru_cache

import numpy as np

from trackclean.boxes import build_boxes, compute_iou, encode_deltas, get_centres
from trackclean.pyramid import ImagePyramid
from trackclean.repair.correlation import CorrelationFilter, Spectrum, TrackedBox, compute_spectrum
from trackclean.repair.features import compute_descriptor
from trackclean.repair.frame_buffer import FrameBuffer
from trackclean.repair.fusion import FusedTrack, fuse_bidirectional_tracks
from trackclean.repair.tracker import CONFIDENT_SCORE, CorrelationTracker, search_target
from trackclean.track import Track

_SIMILAR_SIZE = 0.15
_JUMP_IOU = 0.1
_TRACKER_CACHE_SIZE, _DESCRIPTOR_CACHE_SIZE = 16, 128
_SCALE_RADIUS_ROWS = 25
_MIN_SCALE, _DEFAULT_SCALE = 0.02, 0.1


class TrackState:
    """Row 0 is the track's first box. Arrays that describe a pair of rows are indexed by the later one."""

    def __init__(self, track: Track, buffer: FrameBuffer) -> None:
        self.track, self.buffer = track, buffer
        self.boxes, self.usable = track.boxes, track.usable.copy()
        self.linked = np.zeros(len(track), bool)
        """Whether this row and the previous one are both visible, in frames of the same size."""
        self.residuals = np.full((len(track), 4), np.nan)
        """The deltas to each label from the position where the previous label's content was matched."""
        before = np.roll(self.boxes, 1, 0)
        with np.errstate(all="ignore"):
            self._has_resized = abs(np.log(self.boxes[:, 2:] / before[:, 2:])).max(1) > _SIMILAR_SIZE
        self._has_jumped = compute_iou(self.boxes, before) < _JUMP_IOU
        self._last_spectrum: Spectrum | None = None
        self.get_descriptor = lru_cache(_DESCRIPTOR_CACHE_SIZE)(self._compute_descriptor)
        self._get_tracker = lru_cache(_TRACKER_CACHE_SIZE)(self._create_tracker)

    def link_row(self, row: int) -> None:
        """Compute the residual of the next `row`, whose frame is the buffer's newest, or is unreadable."""
        index, box, before = self.track.get_frame_index(row), self.boxes[row], self._last_spectrum
        self._last_spectrum = None
        if index not in self.buffer:
            return
        pyramid = self.buffer[index]
        self.usable[row] &= pyramid.has_overlap(box)
        if row > 0 and self.track.visible[row - 1 : row + 1].all() and index - 1 in self.buffer:
            self.linked[row] = self.buffer[index - 1].size_px == pyramid.size_px
        if not self.usable[row]:
            return
        self._last_spectrum = compute_spectrum(pyramid, box)
        if before is None or not self.linked[row]:
            return
        matcher, previous = CorrelationFilter(before), self.boxes[row - 1]
        match, score = matcher.locate_target(self._last_spectrum, box)
        if score < CONFIDENT_SCORE or self._has_resized[row]:
            match = search_target(
                matcher, pyramid, previous[2:], (get_centres(box), get_centres(previous))
            ).box
        if self._has_jumped[row]:
            # A label that jumped may be on a distractor, with the target still at the previous position.
            static_match = matcher.locate_target(compute_spectrum(pyramid, previous), previous)
            match = static_match.box if static_match.score > CONFIDENT_SCORE else match
        self.residuals[row] = encode_deltas(box, build_boxes(get_centres(match), previous[2:]))

    def estimate_scale(self, first_row: int, last_row: int) -> np.ndarray:
        """Return the scale of each residual component, from the rows around `first_row` to `last_row`."""
        before = self.residuals[max(0, first_row - _SCALE_RADIUS_ROWS) : max(0, first_row + 1)]
        residuals = np.vstack([before, self.residuals[last_row + 1 : last_row + 1 + _SCALE_RADIUS_ROWS]])
        residuals = np.sort(abs(residuals[~np.isnan(residuals[:, 0])]), 0)
        count = len(residuals)
        quantile = residuals[int(0.7 * (count - 1) + 0.5)] if count >= 3 else np.full(4, _DEFAULT_SCALE)
        return np.sqrt(0.7 * quantile**2 + 0.3 * (quantile**2).mean() + _MIN_SCALE**2)

    def list_usable_rows(self, row: int, direction: int, count: int) -> list[int]:
        """Return `row` and up to `count` consecutive usable rows from it in `direction`, which is 1 or -1."""
        rows = [row]
        while len(rows) <= count and self.has_neighbour(row, direction) and self.usable[row + direction]:
            rows.append(row := row + direction)
        return rows

    def get_pyramid(self, row: int) -> ImagePyramid:
        return self.buffer[self.track.get_frame_index(row)]

    def has_neighbour(self, row: int, direction: int) -> bool:
        to_row = row + direction
        is_linked = 0 <= to_row < len(self.boxes) and self.linked[max(row, to_row)]
        return is_linked and self.track.get_frame_index(to_row) in self.buffer

    def is_anchor(self, row: int, direction: int) -> bool:
        """Return whether `row` has a label from which the target can be tracked in `direction`."""
        return 0 <= row < len(self.boxes) and self.usable[row] and self.has_neighbour(row, direction)

    def track_target(self, row: int, to_row: int) -> list[TrackedBox]:
        """Return the boxes tracked from the label in `row` to `to_row`, including both rows."""
        direction, step_count = (1 if to_row > row else -1), abs(to_row - row)
        tracker = self._get_tracker(row, direction)
        while (box_count := len(tracker.history)) <= step_count:
            source, target = row + direction * (box_count - 1), row + direction * box_count
            last = get_centres(tracker.history[-1].box)
            hints = []
            if self.usable[source] and self.usable[target]:
                # Labels with a constant offset still have the target's motion.
                label_centre = get_centres(self.boxes[target])
                hints = [last + label_centre - get_centres(self.boxes[source]), label_centre]
            elif self.usable[to_row]:
                hints = [last + (get_centres(self.boxes[to_row]) - last) / (step_count - box_count + 1)]
            tracker.track_next_frame(hints)
        return tracker.history[: step_count + 1]

    def fuse_tracks(self, first_row: int, last_row: int) -> FusedTrack:
        """Track both ways between two usable labels, and fuse the two tracks without the labels between."""
        step_count = last_row - first_row
        priors = np.linspace(self.boxes[first_row], self.boxes[last_row], step_count, endpoint=False)
        indexed = enumerate(priors, self.track.get_frame_index(first_row))
        camera = np.array([self.buffer.get_camera_shift(box, index, index + 1) for index, box in indexed])
        forward, backward = self.track_target(first_row, last_row), self.track_target(last_row, first_row)
        return fuse_bidirectional_tracks(forward, backward, camera)

    def release_caches(self) -> None:
        """Free the caches after the last row: they are large, and their cycles would retain the buffer."""
        del self.get_descriptor, self._get_tracker
        self._last_spectrum = None

    def _compute_descriptor(self, row: int) -> np.ndarray:
        return compute_descriptor(self.get_pyramid(row), self.boxes[row])

    def _create_tracker(self, row: int, direction: int) -> CorrelationTracker:
        return CorrelationTracker(self.buffer, self.track.get_frame_index(row), self.boxes[row], direction)
