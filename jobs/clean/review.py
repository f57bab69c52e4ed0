"""Overriding the cleaner's boxes with review decisions."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from enum import StrEnum

import numpy as np

from cluster.job import Row
from cluster.output.layout import compute_digest
from jobs.clean.decisions import Decision, parse_finite_box
from jobs.clean.rows import SequenceResult
from jobs.inputs.datasets import DatasetItem
from trackclean.datasets import LabelledSequence, Labels, Video
from trackclean.datasets.sequence import find_changed_boxes
from trackclean.track import CleanedTrack


class DecisionStatus(StrEnum):
    """The values of the `fate` column of the `decisions` table."""

    APPLIED = "applied"
    ORIGINAL_CHANGED = "original_changed"
    HELD_BACK = "held_back"
    NO_EFFECT = "no_effect"


@dataclass(frozen=True, kw_only=True)
class ReviewedItem(DatasetItem):
    decisions: tuple[Decision, ...]


def attach_decisions(items: Sequence[DatasetItem], decisions: Sequence[Decision]) -> list[DatasetItem]:
    """Return `items` with their `decisions`, fingerprinted so that a rerun processes only affected videos."""
    keys = {name: item.key for item in items if isinstance(item.group, Video) for name in item.group.labels}
    by_key = defaultdict(list)
    for decision in decisions:
        # The name of a MOT track is FILE/ID.
        key = keys.get(decision.sequence) or keys.get(decision.sequence.rpartition("/")[0])
        by_key[key].append(decision)
    return [_build_reviewed_item(item, by_key[item.key]) if item.key in by_key else item for item in items]


def _build_reviewed_item(item: DatasetItem, decisions: Sequence[Decision]) -> ReviewedItem:
    values = list(map(asdict, decisions))
    item = replace(
        item,
        fingerprint=compute_digest([item.fingerprint, values]),
        data_fingerprint=item.fingerprint,
        directory_fingerprint=item.directory_fingerprint
        and compute_digest([item.directory_fingerprint, values]),
    )
    return ReviewedItem(**vars(item), decisions=tuple(decisions))


class Review:
    """The review decisions of one video."""

    def __init__(self, item: DatasetItem) -> None:
        self._by_sequence: dict[str, list[Decision]] = defaultdict(list)
        for decision in item.decisions if isinstance(item, ReviewedItem) else ():
            self._by_sequence[decision.sequence].append(decision)

    def apply_decisions(
        self, labels: Labels, sequence: LabelledSequence, cleaned: CleanedTrack
    ) -> np.ndarray:
        """Return a copy of `cleaned.boxes` in which the decisions on `sequence` override the cleaner."""
        boxes, offset_px = cleaned.boxes.copy(), labels.file.dialect.offset_px
        for decision, index in self._match_decisions(labels, sequence):
            if index is not None:
                boxes[index] = decision.box - offset_px if decision.box else sequence.track.boxes[index]
        return boxes

    def build_decision_rows(self, result: SequenceResult) -> Iterator[Row]:
        """Yield the rows of the `decisions` table for `result`."""
        is_changed = find_changed_boxes(result.original_boxes, result.repaired_boxes)
        for decision, index in self._match_decisions(result.labels, result.sequence):
            if index is None:
                status = DecisionStatus.ORIGINAL_CHANGED
            elif decision.box and not is_changed[index]:
                status = DecisionStatus.NO_EFFECT
            elif decision.box and result.is_skipped:
                status = DecisionStatus.HELD_BACK
            else:
                status = DecisionStatus.APPLIED
            row = {"sequence": decision.sequence, "frame": decision.frame, "action": decision.action}
            yield row | {"fate": status}

    def _match_decisions(
        self, labels: Labels, sequence: LabelledSequence
    ) -> Iterator[tuple[Decision, int | None]]:
        """Yield each decision with its box index, or with None if that row has changed since the review."""
        original_boxes = labels.get_original_boxes(sequence)
        for decision in self._by_sequence[sequence.name]:
            index = sequence.find_box_index(decision.frame)
            is_visible = index is not None and sequence.track.visible[index]
            is_unchanged = is_visible and parse_finite_box(original_boxes[index]) == decision.original
            yield decision, index if is_unchanged else None
