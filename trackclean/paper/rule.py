"""The paper's rule: replace each centre that is far from the smoothed path."""

from collections.abc import Sequence
from itertools import accumulate, pairwise

import numpy as np

from trackclean.audit import find_visible_segments, flag_unusable_rows
from trackclean.boxes import build_boxes, compute_iou, get_centres, has_area
from trackclean.config import CleanConfig
from trackclean.paper.alignment import Alignment, LinkType
from trackclean.paper.homography import has_bounded_distortion, project_points
from trackclean.paper.smoothers import smooth_path
from trackclean.track import CleanedTrack, Issue, Track

FAILURE_SEVERITY = 0.5
UNCHECKED_SEVERITY = 0.01
"""Severity of the rows after an alignment failure, which are not known to be wrong."""

_MIN_NEIGHBOURS = 2
_ROUNDING_PX = 1e-6
_MAX_VIEW_STRETCH = 2.0
_MAX_VIEW_FRAMES = 1000


def apply_to_tracks(tracks: Sequence[Track], alignment: Alignment, config: CleanConfig) -> list[CleanedTrack]:
    return [apply(track, alignment, config) for track in tracks]


def apply(track: Track, alignment: Alignment, config: CleanConfig) -> CleanedTrack:
    """Clean `track` with the paper's options in `config`. `alignment` is `align`'s result for its video."""
    frames = slice(track.first_frame, track.first_frame + len(track))
    links, steps = alignment["links"][frames], alignment["homographies"][frames]
    if len(links) != len(track):
        raise ValueError(f"the track needs {frames.stop} frames, but {len(alignment['links'])} were aligned")
    failures = np.flatnonzero(links[1:] == LinkType.FAILED) + 1
    aligned_count = failures[0] if len(failures) else len(track)

    cleaned = flag_unusable_rows(track)
    enclosed, supported = np.zeros((2, len(track)), bool)
    for start, stop in pairwise(
        [0, *np.flatnonzero(links[1:aligned_count] == LinkType.NONE) + 1, aligned_count]
    ):
        if stop - start < 2:
            continue
        segment, size_px = track.slice_rows(start, stop), alignment["sizes_px"][frames.start + start]
        cleaned.suggested[start:stop] = _smooth_boxes(segment, steps[start:stop], size_px, config)
        for rows in find_visible_segments(segment):
            span = np.arange(rows[0], rows[-1] + 1)
            enclosed[start + span] = True
            neighbour_counts = _count_neighbours(span, rows, config.window_frames // 2)
            supported[start + span] = neighbour_counts >= _MIN_NEIGHBOURS
    enclosed &= has_area(cleaned.suggested)
    supported &= enclosed

    outliers = _select_outliers(np.where(supported, distances_px(track, cleaned), np.nan), track, config)
    cleaned.flag_rows(
        outliers, Issue.OFF_PATH, 1 - compute_iou(track.boxes[outliers], cleaned.suggested[outliers])
    )
    cleaned.accept_suggestions(outliers)
    cleaned.accept_suggestions(supported & ~track.usable & ~track.missing)
    if config.fill_missing:
        cleaned.accept_suggestions(enclosed & track.missing)
    if len(failures):
        unchecked = aligned_count + np.flatnonzero(track.usable[aligned_count:])
        cleaned.flag_rows(unchecked, Issue.ALIGNMENT_FAILED, UNCHECKED_SEVERITY)
        if cleaned.issue[aligned_count] != Issue.IMPOSSIBLE:
            cleaned.flag_rows(failures[:1], Issue.ALIGNMENT_FAILED, FAILURE_SEVERITY)
    return cleaned


def distances_px(track: Track, cleaned: CleanedTrack) -> np.ndarray:
    """Return each centre distance from `track` to the suggestion in `cleaned`; NaN if missing or hidden."""
    distances, rows = np.full(len(track), np.nan), track.usable
    distances[rows] = np.hypot(*(get_centres(track.boxes[rows]) - get_centres(cleaned.suggested[rows])).T)
    return distances


def _count_neighbours(rows: np.ndarray, labelled: np.ndarray, radius: int) -> np.ndarray:
    """Count the `labelled` rows within `radius` of each of `rows`, excluding the row itself."""
    within = labelled.searchsorted(rows + radius, "right") - labelled.searchsorted(rows - radius)
    return within - np.isin(rows, labelled)


def _select_outliers(distances: np.ndarray, track: Track, config: CleanConfig) -> np.ndarray:
    if config.replace_share is None:
        return np.flatnonzero(distances > max(config.threshold_px, _ROUNDING_PX))
    furthest = np.argsort(-distances, kind="stable")[: round(config.replace_share * int(track.usable.sum()))]
    return furthest[distances[furthest] > _ROUNDING_PX]


def _smooth_boxes(track: Track, steps: np.ndarray, size_px: np.ndarray, config: CleanConfig) -> np.ndarray:
    """Smooth the centres in a canonical view without camera motion, and project them back to their frames.

    Return a box for each row between labels, with the label's size where there is one, and NaN elsewhere.
    `steps` are the unbroken homographies from each previous frame. The view is the first labelled frame. A
    long chain degenerates, so it restarts at a later frame, with enough overlap to leave no seam.
    """
    boxes = np.full((len(track), 4), np.nan)
    labelled = np.flatnonzero(track.usable)
    if not len(labelled):
        return boxes
    margin = config.window_frames
    start = done = labelled[0]
    while start < labelled[-1]:
        to_frames = _chain_homographies(steps[start + 1 : start + max(_MAX_VIEW_FRAMES, 8 * margin)], size_px)
        last = labelled[labelled < start + len(to_frames)][-1]
        segment = track.slice_rows(start, last + 1)
        boxes[done : last + 1] = _smooth_centres(segment, to_frames[: len(segment)], config)[done - start :]
        overlapping = labelled[(labelled >= start + margin) & (labelled <= last - 2 * margin)]
        if last < labelled[-1] and len(overlapping):
            start, done = overlapping[-1], max(done, last - margin)
        else:
            start = done = last if last > start else labelled[labelled > start][0]
    return boxes


def _chain_homographies(steps: np.ndarray, size_px: np.ndarray) -> np.ndarray:
    """Return the homographies from the view to each frame, while they and their inverses stay bounded."""
    with np.errstate(all="ignore"):
        to_frames = np.array(list(accumulate(steps, lambda chain, step: step @ chain, initial=np.eye(3))))
    is_bounded = has_bounded_distortion(to_frames, size_px, _MAX_VIEW_STRETCH)
    to_frames = to_frames[np.logical_and.accumulate(is_bounded)]
    is_bounded = has_bounded_distortion(np.linalg.inv(to_frames), size_px, _MAX_VIEW_STRETCH)
    return to_frames[np.logical_and.accumulate(is_bounded)]


def _smooth_centres(track: Track, to_frames: np.ndarray, config: CleanConfig) -> np.ndarray:
    with np.errstate(all="ignore"):
        points = project_points(np.linalg.inv(to_frames), get_centres(track.boxes))
    labels = Track(boxes=build_boxes(points, track.boxes[:, 2:]), visible=track.visible)
    path, usable = np.full((len(track), 2), np.nan), labels.usable
    for rows in find_visible_segments(labels):
        span = slice(rows[0], rows[-1] + 1)
        path[span] = smooth_path(
            _fill_gaps(points[span], usable[span]), config.smoother, config.window_frames
        )
    path = _fill_gaps(path, np.isfinite(path).all(1))
    return build_boxes(project_points(to_frames, path), _fill_gaps(track.boxes[:, 2:], track.usable))


def _fill_gaps(values: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Interpolate `values` linearly between the `known` rows. Rows outside their range are NaN."""
    if not known.any():
        return np.full(values.shape, np.nan)
    times = np.arange(len(values))
    return np.stack([np.interp(times, times[known], axis, np.nan, np.nan) for axis in values[known].T], 1)
