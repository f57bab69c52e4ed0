"""The default method's measurement stage: one pass over a video's frames for all its tracks."""

from collections import defaultdict
from collections.abc import Sequence
from typing import TypedDict

import numpy as np

from trackclean.config import CleanConfig
from trackclean.frames import FrameSource, Reduction
from trackclean.pyramid import ImagePyramid
from trackclean.repair import candidates
from trackclean.repair.frame_buffer import FrameBuffer
from trackclean.repair.interpolation import Gap, correct_keyframe_bias, interpolate_gap
from trackclean.repair.proposals import Proposal, propose_repair
from trackclean.repair.track_state import TrackState
from trackclean.track import Track
from vstab.devices import limit_blas_threads

MAX_SEGMENT_FRAMES = 64
"""The longest segment of wrong labels that can be repaired. Gaps can be twice as long."""
MIN_PROPOSAL_LOG_ODDS = -1.5
"""Proposals at or below these log odds are discarded."""
_CONCLUSIVE_LOG_ODDS = 2.5
"""Above these log odds, no other proposal is searched for a segment's discontinuities."""
_DRIFT_CHECK_FRAMES = 10
TARGET_SIDE_PX = 20
"""Frames are downscaled as far as keeps 90% of the boxes at least this large."""
_MAX_FRAME_PIXELS = 1_000_000
"""Limits the frame buffer to about 400 MB."""


class TrackAnalysis(TypedDict):
    """Arrays with the rows of all tracks, concatenated. The keys are stored in the motion cache."""

    slips: np.ndarray
    """See `TrackState.residuals`."""
    usable: np.ndarray
    """The usable rows, except those entirely outside the frame."""
    boxes: np.ndarray
    """The suggested box, or NaN."""
    support: np.ndarray
    """Log odds that the suggested box should replace a usable label. NaN elsewhere."""
    sureness: np.ndarray
    """Tracking confidence of a box in a gap, from 0 to 1. NaN elsewhere."""


@limit_blas_threads()
def analyze_tracks(frames: FrameSource, tracks: Sequence[Track], config: CleanConfig) -> TrackAnalysis:
    """Analyze `tracks`, which must not be sparse. Read each of `frames` that has a track once, in order."""
    buffer = FrameBuffer(2 * MAX_SEGMENT_FRAMES + 1)
    analyzers = [_TrackAnalyzer(TrackState(track, buffer), config.fill_missing) for track in tracks]
    active: dict[int, list[_TrackAnalyzer]] = defaultdict(list)
    for analyzer, track in zip(analyzers, tracks, strict=True):
        for index in track.frame_indices.tolist():
            active[index].append(analyzer)
    sides_px = np.concatenate([np.sqrt(track.boxes[track.usable, 2:].prod(1)) for track in tracks])
    max_reduction = np.quantile(sides_px, 0.1) / TARGET_SIDE_PX if len(sides_px) else np.inf
    size_px = (1, 1)  # Decoding the first frame too large costs less than decoding it twice.
    for index in sorted(active):
        frame = frames.read_frame(index, _choose_reduction(size_px, max_reduction), colour=True)
        size_px = frame.size_px if frame else size_px
        buffer.add_frame(index, ImagePyramid(frame) if frame else None)
        for analyzer in active.pop(index):
            analyzer.process_frame(index)
    results = zip(*(analyzer.collect_results() for analyzer in analyzers), strict=True)
    residuals, usable, boxes, log_odds, confidence = map(np.concatenate, results)
    return {"slips": residuals, "usable": usable, "boxes": boxes, "support": log_odds, "sureness": confidence}


def _choose_reduction(size_px: tuple[int, int], max_reduction: float) -> Reduction:
    min_reduction = (size_px[0] * size_px[1] / _MAX_FRAME_PIXELS) ** 0.5
    choices: tuple[Reduction, ...] = (1, 2, 4, 8)
    return next((r for r in choices if r >= min_reduction and 2 * r > max_reduction), choices[-1])


class _TrackAnalyzer:
    """Links one track's labels as frames arrive, and examines a row once the lookahead is buffered."""

    def __init__(self, state: TrackState, fill_missing: bool) -> None:
        self._state, self._fill_missing = state, fill_missing
        self._gaps: list[Gap] = []
        self._proposals: dict[tuple[int, int], Proposal | None] = {}
        self._resolved_row = 0

    def process_frame(self, index: int) -> None:
        state, row = self._state, index - self._state.track.first_frame
        state.link_row(row)
        if gap := interpolate_gap(state, row, fill_missing=self._fill_missing):
            self._gaps.append(gap)
        is_last, due = row + 1 == len(state.boxes), row - MAX_SEGMENT_FRAMES
        for earlier in range(max(due, 1), (row if is_last else due) + 1):
            self._examine_row(earlier)
        if is_last:
            state.release_caches()

    def collect_results(self) -> tuple[np.ndarray, ...]:
        state, row_count = self._state, len(self._state.boxes)
        boxes, (log_odds, confidence) = np.full((row_count, 4), np.nan), np.full((2, row_count), np.nan)
        for gap in correct_keyframe_bias(self._gaps):
            boxes[gap.rows], confidence[gap.rows] = gap.boxes, gap.confidence
        # Padded by one row at each end. One proposal must not replace the anchor label of another.
        replaced, anchored = np.zeros((2, row_count + 2), bool)
        proposals = filter(None, self._proposals.values())
        for rows, proposed, score in sorted(proposals, key=lambda proposal: -proposal.log_odds):
            inside, ends = slice(rows.start + 1, rows.stop + 1), [rows.start, rows.stop + 1]
            if not (replaced[inside].any() or anchored[inside].any() or replaced[ends].any()):
                replaced[inside] = anchored[ends] = True
                boxes[rows], log_odds[rows] = proposed, np.where(state.usable[rows], score, np.nan)
        return state.residuals, state.usable, boxes, log_odds, confidence

    def _examine_row(self, row: int) -> None:
        searches = []
        if candidates.is_discontinuity(self._state, row):
            searches += [candidates.find_segments_starting_at, candidates.find_segments_ending_at]
        if row % _DRIFT_CHECK_FRAMES == 1 and self._state.usable[row]:
            searches.append(candidates.find_drift_segments)
        for search in searches:
            if row <= self._resolved_row:
                return
            best_log_odds = _CONCLUSIVE_LOG_ODDS
            for ends in sorted(search(self._state, row, MAX_SEGMENT_FRAMES) - self._proposals.keys()):
                proposal = propose_repair(self._state, *ends)
                is_kept = proposal and proposal.log_odds > MIN_PROPOSAL_LOG_ODDS
                self._proposals[ends] = proposal if is_kept else None
                # Only the best proposal is applied, so a longer one must not mask later errors.
                if proposal and proposal.log_odds > best_log_odds:
                    best_log_odds, self._resolved_row = proposal.log_odds, ends[1]
