"""Scores a sequence with the protocol of its data set, from `trackclean.tracking.metrics`."""

from dataclasses import replace

import numpy as np

from trackclean.datasets import published
from trackclean.datasets.layouts import got10k, lasot, otb, uav123
from trackclean.datasets.sequence import LabelledSequence
from trackclean.tracking import metrics


class LengthError(ValueError):
    """A result does not have one box per frame."""


def score_sequence(sequence: LabelledSequence, *runs: np.ndarray) -> metrics.Scores:
    """Return the scores of one sequence, which `metrics.average` combines with those of others.

    Args:
        sequence: The ground truth. Its layout selects the protocol.
        runs: A tracker's boxes for each repetition, (frames, 4), in the coordinates of `sequence.track`.

    Raises:
        LengthError: A run does not have one box per frame of the track.
    """
    errors = [_compute_errors(*_align_lengths(sequence, boxes)) for boxes in runs]
    return metrics.Scores.from_errors(errors, pooled=sequence.video.layout == got10k.NAME)


def _compute_errors(sequence: LabelledSequence, boxes: np.ndarray) -> metrics.Errors:
    truth, visible = sequence.track.boxes, sequence.track.visible
    match sequence.video.layout:
        case lasot.NAME:
            return metrics.compute_lasot_errors(boxes, truth, visible)
        case otb.NAME | uav123.NAME:
            return metrics.compute_otb_errors(boxes, truth)
        case got10k.NAME:
            # Its toolkit never reads absence.label.
            visible = visible if sequence.cover is None else sequence.cover > 0
            return metrics.compute_got10k_errors(boxes, truth, visible, sequence.resolution_px)
    return metrics.compute_plain_errors(boxes, truth, visible)


def _align_lengths(sequence: LabelledSequence, boxes: np.ndarray) -> tuple[LabelledSequence, np.ndarray]:
    track, layout = sequence.track.to_dense(), sequence.video.layout
    if layout == lasot.NAME:  # Its toolkit truncates results, and monkey-17's published ones need that.
        boxes = boxes[: len(track)]
    if layout == otb.NAME and sequence.video.name.lower() == "tiger1":
        first, last = published.OTB_RANGES["tiger1"]
        if (len(track), len(boxes)) == (last, last - first + 1):  # The protocol skips its first labels.
            track = replace(track, boxes=track.boxes[first - 1 :], visible=track.visible[first - 1 :])
    if len(boxes) != len(track):
        raise LengthError(f"it has {len(boxes)} boxes, but {sequence.name} has {len(track)} labelled frames")
    return replace(sequence, track=track), boxes
