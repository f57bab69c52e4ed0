"""The default method's decision stage: which boxes are replaced, and which are only flagged."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate, pairwise, starmap

import numpy as np
from scipy.special import expit

from trackclean.audit import MISSING_SEVERITY, audit_track
from trackclean.boxes import compute_iou, compute_norm, encode_deltas
from trackclean.config import CleanConfig
from trackclean.repair.analysis import TrackAnalysis
from trackclean.repair.candidates import MIN_DISCONTINUITY
from trackclean.repair.lag import find_lagged_segments
from trackclean.track import CleanedTrack, Issue, Track

MIN_REPAIR_LOG_ODDS = 0.0
_MIN_CONFIDENCE = 0.5
_MIN_LAG_ERROR = 0.15
"""Minimum 1 - IoU for retiming. A lagged box on a slow target is nearly correct, and is not changed."""


def apply_repairs(tracks: Sequence[Track], arrays: TrackAnalysis, config: CleanConfig) -> list[CleanedTrack]:
    """Clean `tracks` using `arrays`, the result of `analyze_tracks` for them."""
    spans = starmap(slice, pairwise(accumulate(map(len, tracks), initial=0)))
    return [_repair_track(track, arrays, span, config) for track, span in zip(tracks, spans, strict=True)]


def _repair_track(track: Track, analysis: TrackAnalysis, span: slice, config: CleanConfig) -> CleanedTrack:
    residuals, usable, suggested = analysis["slips"][span], analysis["usable"][span], analysis["boxes"][span]
    log_odds, confidence = analysis["support"][span], analysis["sureness"][span]
    cleaned = audit_track(track)
    # A jump with small residuals on both sides is real motion of the target or the camera.
    is_smooth = compute_norm(residuals) < MIN_DISCONTINUITY
    cleaned.flag_rows((cleaned.issue == Issue.JUMP) & is_smooth & np.append(is_smooth[1:], True), None, 0)
    cleaned.flag_rows(track.usable & ~usable, Issue.IMPOSSIBLE, 1.0)
    cleaned.suggested[:] = suggested

    in_gap = ~np.isnan(confidence)
    cleaned.accept_suggestions(in_gap & ~track.missing & (confidence > _MIN_CONFIDENCE))
    if config.fill_missing:
        filled = in_gap & track.missing
        cleaned.accept_suggestions(filled)
        cleaned.flag_rows(filled, Issue.MISSING, MISSING_SEVERITY * (1 - confidence[filled]))

    ious = compute_iou(track.boxes, suggested)
    suspects = np.flatnonzero(~np.isnan(log_odds) & (ious < config.min_iou))
    severities = (1 - ious[suspects]) * expit(log_odds[suspects])
    cleaned.flag_rows(suspects, _classify_errors(track.boxes, suggested, suspects), severities)
    cleaned.accept_suggestions(suspects[log_odds[suspects] >= MIN_REPAIR_LOG_ODDS])

    for rows, sources in find_lagged_segments(track.boxes, residuals):
        _correct_lag(track, cleaned, rows, sources)
    # A correct box next to a wrong one appears to jump until that one is repaired.
    remaining_jumps = audit_track(replace(track, boxes=cleaned.boxes)).issue == Issue.JUMP
    cleaned.flag_rows((cleaned.issue == Issue.JUMP) & ~remaining_jumps, None, 0)
    return cleaned


def _classify_errors(labels: np.ndarray, proposed: np.ndarray, rows: np.ndarray) -> np.ndarray:
    deltas = encode_deltas(labels[rows], proposed[rows])
    issues = np.array([Issue.MISPLACED] * len(rows), object)
    issues[compute_norm(deltas[:, 2:]) > compute_norm(deltas[:, :2])] = [Issue.WRONG_SIZE]
    issues[(labels[rows] == labels[rows - 1]).all(1) & (rows > 0)] = [Issue.STALE]
    return issues


def _correct_lag(track: Track, cleaned: CleanedTrack, rows: np.ndarray, sources: np.ndarray) -> None:
    """Move the labels of `sources` to `rows`. Rows whose source is -1 are only flagged."""
    has_source = sources >= 0
    cleaned.suggested[rows] = np.where(has_source[:, None], track.boxes[sources], np.nan)
    cleaned.boxes[rows], cleaned.changed[rows] = track.boxes[rows], False
    errors = 1 - compute_iou(track.boxes[rows], cleaned.suggested[rows])
    errors[~has_source] = errors[has_source].mean()
    is_wrong = errors > _MIN_LAG_ERROR
    cleaned.flag_rows(rows, None, 0)
    cleaned.flag_rows(rows[is_wrong], Issue.MISTIMED, errors[is_wrong])
    cleaned.accept_suggestions(rows[is_wrong & has_source])
