"""The paper's frame alignment: keypoints, with ECC on the target's region as the fallback."""

from collections.abc import Sequence
from enum import IntEnum
from typing import TypedDict

import cv2
import numpy as np

from trackclean.frames import DecodedFrame, FrameSource, Reduction
from trackclean.paper.homography import KeypointAligner, build_translation, estimate_ecc_homography
from trackclean.track import Track

_MIN_LONG_SIDE_PX = 300
_REDUCTIONS: tuple[Reduction, ...] = (8, 4, 2)


class LinkType(IntEnum):
    """How a frame is aligned to the previous one."""

    NONE = 0
    """The frame is the first, one of the two is unreadable, their sizes differ, or no track spans both."""
    KEYPOINTS = 1
    ECC = 2
    FAILED = 3


class Alignment(TypedDict):
    """Arrays with a row for each frame. The keys are stored in the motion cache."""

    homographies: np.ndarray
    """From the previous frame, in box coordinates. The identity where `links` is `NONE` or `FAILED`."""
    links: np.ndarray
    sizes_px: np.ndarray
    """Width and height. 0 for an unreadable frame."""


def align(frames: FrameSource, tracks: Sequence[Track]) -> Alignment:
    """Align each of `frames` to the previous one, once for all the `tracks` of the video."""
    homographies = np.tile(np.eye(3), (len(frames), 1, 1))
    links = np.full(len(frames), LinkType.NONE, np.uint8)
    sizes_px = np.zeros((len(frames), 2), np.int32)
    active_tracks, aligner = _ActiveTracks(tracks), KeypointAligner()
    previous: DecodedFrame | None = None
    reduction: Reduction = 1
    for index in range(len(frames)):
        frame = frames.read_frame(index, reduction)
        if frame is not None:
            sizes_px[index] = frame.size_px
            reduction = next((r for r in _REDUCTIONS if max(frame.size_px) >= r * _MIN_LONG_SIDE_PX), 1)
        boxes = active_tracks.get_latest_boxes(index)
        if previous is None or frame is None or previous.size_px != frame.size_px or boxes is None:
            aligner = KeypointAligner()
        else:
            links[index], homographies[index] = _align_pair(aligner, previous, frame, boxes)
            if links[index] == LinkType.FAILED:
                aligner = KeypointAligner()
                active_tracks.end_tracks_at(index)
        previous = frame
    return {"homographies": homographies, "links": links, "sizes_px": sizes_px}


def _align_pair(
    aligner: KeypointAligner, previous: DecodedFrame, current: DecodedFrame, boxes: np.ndarray
) -> tuple[LinkType, np.ndarray]:
    earlier, scale = _match_reduction(current, previous), 1 / current.reduction
    starts, stops = (
        np.clip(np.round(corners * scale), 0, current.pixels.shape[::-1]).astype(int)
        for corners in (boxes[:, :2], boxes[:, :2] + boxes[:, 2:])
    )
    regions = np.concatenate([starts, stops - starts], 1)
    link, step = LinkType.KEYPOINTS, aligner.estimate_step(earlier, current.pixels, regions)
    if step is None:
        if len(regions):
            step = estimate_ecc_homography(earlier, current.pixels, regions[regions[:, 2:].prod(1).argmax()])
        if step is None:
            return LinkType.FAILED, np.eye(3)
        link = LinkType.ECC
        aligner.skip_frame(step)
    to_pixels = build_translation(-0.5, -0.5) @ np.diag([scale, scale, 1])
    return link, np.linalg.inv(to_pixels) @ step @ to_pixels


def _match_reduction(reference: DecodedFrame, frame: DecodedFrame) -> np.ndarray:
    """Return the pixels of `frame` at the size of `reference`. They differ for the first frame of a size,
    which is read before its reduction is known."""
    if frame.reduction == reference.reduction:
        return frame.pixels
    scale = frame.reduction / reference.reduction
    pixels = cv2.resize(frame.pixels, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    # Decoders round a reduced size up or down.
    return np.pad(pixels, (0, 8), "edge")[: reference.pixels.shape[0], : reference.pixels.shape[1]]


class _ActiveTracks:
    """The tracks that still need alignment, and their labelled rows."""

    def __init__(self, tracks: Sequence[Track]) -> None:
        self._tracks = tracks
        self._labelled = [np.flatnonzero(track.usable) for track in tracks]
        self._starts = np.array([track.first_frame for track in tracks], int)
        self._stops = self._starts + np.array([len(track) for track in tracks], int)

    def get_latest_boxes(self, index: int) -> np.ndarray | None:
        """Return the latest box of each track that spans frames `index` - 1 and `index`, or None."""
        spanning = np.flatnonzero(self._is_spanning(index)).tolist()
        boxes = [
            self._tracks[i].boxes[rows[max(rows.searchsorted(index - self._starts[i]) - 1, 0)]]
            for i in spanning
            if len(rows := self._labelled[i])
        ]
        return np.reshape(boxes, (-1, 4)) if spanning else None

    def end_tracks_at(self, index: int) -> None:
        """Stop aligning the tracks that span a failure at `index`. Tracks that start later are unaffected."""
        self._stops[self._is_spanning(index)] = index

    def _is_spanning(self, index: int) -> np.ndarray:
        return (self._starts < index) & (index < self._stops)
