"""One target's labels, before and after cleaning."""

from dataclasses import dataclass, fields
from enum import StrEnum
from itertools import pairwise
from typing import Self

import numpy as np

from trackclean.boxes import has_area

type Rows = np.ndarray | slice


@dataclass(frozen=True, kw_only=True, eq=False)
class Track:
    """One target's boxes over a range of a video's frames."""

    boxes: np.ndarray
    """(frames, 4), as `trackclean.boxes` describes."""
    visible: np.ndarray
    """(frames,). Where False, the box is neither used nor changed, whatever its value."""
    first_frame: int = 0
    """The video frame index of the first box."""
    sparse_offsets: np.ndarray | None = None
    """(frames,): each box's frame index minus `first_frame`, increasing. None if the frames are consecutive.
    The target is absent from the omitted frames, and the box before each run of them is not `visible`."""

    def __post_init__(self) -> None:
        if self.boxes.ndim != 2 or self.boxes.shape[1] != 4:
            raise ValueError(f"boxes must have the shape (frames, 4), not {self.boxes.shape}")
        if (shape := self.visible.shape) != (len(self),) or self.visible.dtype != bool:
            raise ValueError(f"visible must be {len(self)} booleans, not {self.visible.dtype} {shape}")

    def __len__(self) -> int:
        return len(self.boxes)

    @property
    def frame_indices(self) -> np.ndarray:
        """For each box, the index of its frame in the video."""
        offsets = np.arange(len(self)) if self.sparse_offsets is None else self.sparse_offsets
        return self.first_frame + offsets

    @property
    def frame_count(self) -> int:
        """The number of frames from the first box to the last, including omitted ones."""
        return len(self) if self.sparse_offsets is None else int(self.sparse_offsets[-1]) + 1

    def get_frame_index(self, row: int) -> int:
        return self.first_frame + (row if self.sparse_offsets is None else int(self.sparse_offsets[row]))

    def split_segments(self) -> list["Track"]:
        """Split into tracks of consecutive frames, which together have the same boxes in the same order."""
        if self.sparse_offsets is None:
            return [self]
        bounds = [0, *np.flatnonzero(np.diff(self.sparse_offsets) > 1) + 1, len(self)]
        return [self.slice_rows(start, stop) for start, stop in pairwise(bounds)]

    def slice_rows(self, start: int, stop: int) -> "Track":
        """Return a view of the rows from `start` to `stop`, which must be consecutive frames."""
        rows, first_frame = slice(start, stop), self.get_frame_index(start)
        return Track(boxes=self.boxes[rows], visible=self.visible[rows], first_frame=first_frame)

    def to_dense(self) -> "Track":
        """Return the track with a box for each of `frame_count` frames: NaN and not visible where omitted."""
        if self.sparse_offsets is None:
            return self
        boxes, visible = np.full((self.frame_count, 4), np.nan), np.zeros(self.frame_count, bool)
        boxes[self.sparse_offsets], visible[self.sparse_offsets] = self.boxes, self.visible
        return Track(boxes=boxes, visible=visible, first_frame=self.first_frame)

    @property
    def usable(self) -> np.ndarray:
        """Visible, with a box that has an area."""
        return self.visible & has_area(self.boxes)

    @property
    def missing(self) -> np.ndarray:
        """Visible, and not labelled."""
        return self.visible & np.isnan(self.boxes).any(1)


class Issue(StrEnum):
    """The kind of error in a box or its frame."""

    IMPOSSIBLE = "impossible"
    """Visible, with no area or entirely outside the frame."""
    MISSING = "missing"
    """Visible, and not labelled."""
    JUMP = "jump"
    """Moves or resizes more suddenly than the rest of the track explains."""
    MISPLACED = "misplaced"
    """The centre is offset from the target."""
    WRONG_SIZE = "wrong_size"
    STALE = "stale"
    """Repeats the previous box while the target moves."""
    MISTIMED = "mistimed"
    """Belongs to an earlier or later frame."""
    OFF_PATH = "off_path"
    """The paper's rule: its centre is too far from the smoothed one."""
    ALIGNMENT_FAILED = "alignment_failed"
    UNREADABLE_FRAME = "unreadable_frame"
    FRAME_SIZE_CHANGED = "frame_size_changed"
    FROZEN_FRAME = "frozen_frame"


@dataclass(frozen=True, kw_only=True, eq=False)
class CleanedTrack:
    """Every array has a row for each of the track's frames."""

    boxes: np.ndarray
    """Exactly the input box, unless `changed`."""
    changed: np.ndarray
    issue: np.ndarray
    """An `Issue`, or None."""
    severity: np.ndarray
    """From 0 to 1: approximately the fraction of the box that is wrong. 0 where there is no issue."""
    suggested: np.ndarray
    """The method's estimate, applied or not, also for hidden frames. NaN where there is none."""

    @classmethod
    def from_track(cls, track: Track) -> Self:
        return cls(
            boxes=track.boxes.copy(),
            changed=np.zeros(len(track), bool),
            issue=np.full(len(track), None, object),
            severity=np.zeros(len(track)),
            suggested=np.full((len(track), 4), np.nan),
        )

    @classmethod
    def from_segments(cls, segments: list[Self]) -> Self:
        columns = {field.name: [getattr(part, field.name) for part in segments] for field in fields(cls)}
        return cls(**{name: np.concatenate(arrays) for name, arrays in columns.items()})

    def flag_rows(self, rows: Rows, issue: Issue | np.ndarray | None, severity: np.ndarray | float) -> None:
        """Set the `issue` and `severity` of `rows`."""
        self.issue[rows], self.severity[rows] = np.array(issue, object), severity

    def accept_suggestions(self, rows: Rows) -> None:
        self.boxes[rows], self.changed[rows] = self.suggested[rows], True
