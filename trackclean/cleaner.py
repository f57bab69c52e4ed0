"""Cleaning in two stages: measurement, which decodes frames, and decision, which is fast."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from trackclean.audit import audit_track
from trackclean.config import CleanConfig, Method
from trackclean.frames import FRAME_ISSUES, CheckedFrameSource, FrameInput, FrameSource, open_frames
from trackclean.paper.alignment import align
from trackclean.paper.rule import apply_to_tracks
from trackclean.repair.analysis import analyze_tracks
from trackclean.repair.decision import apply_repairs
from trackclean.track import CleanedTrack, Issue, Track

Measurements = Mapping[str, np.ndarray]
"""Plain numeric arrays, so that they can be stored without pickling."""

_FRAME_SEVERITIES = {Issue.UNREADABLE_FRAME: 1.0, Issue.FRAME_SIZE_CHANGED: 0.5, Issue.FROZEN_FRAME: 0.3}


@dataclass(frozen=True)
class _CleaningMethod[Arrays]:
    """The two stages of one method. Both take all the tracks of a video, none of them sparse."""

    measure: Callable[[FrameSource, Sequence[Track], CleanConfig], Arrays]
    decide: Callable[[Sequence[Track], Arrays, CleanConfig], list[CleanedTrack]]
    measures_gaps: bool = False
    """Whether `measure` depends on `fill_missing`."""


_METHODS: dict[Method, _CleaningMethod[Any]] = {
    "default": _CleaningMethod(analyze_tracks, apply_repairs, measures_gaps=True),
    "paper": _CleaningMethod(lambda frames, tracks, _: align(frames, tracks), apply_to_tracks),
}


def get_measurement_settings(config: CleanConfig) -> dict[str, object]:
    """Return the values of `config` that `measure_tracks` depends on, for use in a cache key."""
    fill_missing = config.fill_missing and _METHODS[config.method].measures_gaps
    return {"method": config.method, "fill_missing": fill_missing}


def measure_tracks(frames: FrameSource, tracks: Sequence[Track], config: CleanConfig) -> Measurements:
    """Decode `frames` once, and return the arrays that `clean_tracks` needs for all `tracks` of the video."""
    tracks = [segment for track in tracks for segment in track.split_segments()]
    required_frame_count = max(track.first_frame + len(track) for track in tracks)
    if required_frame_count > len(frames):
        raise ValueError(f"the labels need {required_frame_count} frames, but there are {len(frames)}")
    checked = CheckedFrameSource(frames)
    return {**_METHODS[config.method].measure(checked, tracks, config), "frame_issues": checked.issues}


def clean_tracks(
    tracks: Sequence[Track], measured: Measurements | None, config: CleanConfig
) -> list[CleanedTrack]:
    """Clean `tracks` using `measured` from `measure_tracks`, or only audit their labels if it is None."""
    if measured is None:
        return [audit_track(track) for track in tracks]
    segments_by_track = [track.split_segments() for track in tracks]
    segments = list(chain.from_iterable(segments_by_track))
    results = _METHODS[config.method].decide(segments, measured, config)
    for segment, cleaned in zip(segments, results, strict=True):
        frame_issues = measured["frame_issues"][segment.frame_indices]
        for issue, mask in zip(FRAME_ISSUES, frame_issues.T, strict=True):
            cleaned.flag_rows(mask & (cleaned.issue != Issue.IMPOSSIBLE), issue, _FRAME_SEVERITIES[issue])
        if config.flag_only:
            cleaned.boxes[:], cleaned.changed[:] = segment.boxes, False
    remaining = iter(results)
    return [CleanedTrack.from_segments(list(islice(remaining, len(group)))) for group in segments_by_track]


def clean_track(
    frames: FrameInput | None,
    boxes: ArrayLike,
    visible: ArrayLike | None = None,
    config: CleanConfig | None = None,
) -> CleanedTrack:
    """Audit and repair one target's boxes. The arguments are not changed.

    Args:
        frames: A video file, a directory of numbered images, a list of image files, or uint8 arrays. None
            audits the labels alone.
        boxes: (frames, 4): left, top, width and height, with the frame's corner at (0, 0). NaN is no box.
        visible: For each frame, whether the target is visible. All True by default.
        config: The cleaning options, or None for the defaults.

    Raises:
        ValueError: The counts of frames, boxes and visibility flags differ.
        VideoError: The video file cannot be decoded completely.
    """
    config, boxes = config or CleanConfig(), np.array(boxes, float)
    boxes = boxes.reshape(0, 4) if boxes.shape == (0,) else boxes
    visible = np.ones(boxes.shape[:1]) if visible is None else visible
    track = Track(boxes=boxes, visible=np.array(visible, bool))
    if frames is None or config.labels_only:
        return clean_tracks([track], None, config)[0]
    source = open_frames(frames)
    if len(source) != len(track):
        raise ValueError(f"expected one box per frame, got {len(source)} frames but {len(track)} boxes")
    return clean_tracks([track], measure_tracks(source, [track], config) if len(track) > 1 else None, config)[
        0
    ]
