"""The result of cleaning one sequence, and its rows in each table."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from cluster.job import Row
from cluster.storage import escape_surrogates
from jobs.command.tables import list_box_columns
from trackclean.datasets.sequence import LabelledSequence, Labels, find_changed_boxes
from trackclean.track import CleanedTrack


@dataclass(frozen=True, eq=False)
class SequenceResult:
    labels: Labels
    sequence: LabelledSequence
    cleaned: CleanedTrack
    repaired_boxes: np.ndarray
    """The boxes as parsed from the rewritten label file."""
    is_skipped: bool
    """Whether the rewritten file is not published, because it is in an evaluation split."""

    def build_sequence_columns(self) -> Row:
        sequence, track, frames = self.sequence, self.sequence.track, self.sequence.frames
        repair_count = int(find_changed_boxes(self.original_boxes, self.repaired_boxes).sum())
        return {
            "sequence": escape_surrogates(sequence.name),
            "object_class": sequence.object_class,
            "status": "ok",
            "frames": track.frame_count,
            "video_frames": frames.count or None,
            "first_image": escape_surrogates(frames.names[track.first_frame]) if frames.names else None,
            "visible_frames": int(track.visible.sum()),
            "boxes_flagged": len(self._issues) - self._issues.null_count,
            "boxes_changed": 0 if self.is_skipped else repair_count,
            "boxes_held_back": repair_count if self.is_skipped else 0,
            "worst_severity": float(self.cleaned.severity.max()),
            "notes": list(map(escape_surrogates, sequence.notes)),
        }

    def build_box_table(self) -> pa.Table:
        sequence, file, before = self.sequence, self.labels.file, self.original_boxes
        after = before if self.is_skipped else self.repaired_boxes
        suggested = self.cleaned.suggested + file.dialect.offset_px
        columns = {
            "sequence": pa.repeat(escape_surrogates(sequence.name), len(sequence.track)),
            "frame": sequence.frame_numbers,
            "line": pa.array(file.numbers.line_numbers[sequence.rows], mask=sequence.rows < 0),
            "visible": sequence.track.visible,
            "changed": find_changed_boxes(before, after),
            "issue": self._issues,
            "severity": self.cleaned.severity.astype(np.float32),
            "distance_px": _convert_nan_to_null(self._distances_px),
        }
        for prefix, boxes in (("before", before), ("after", after), ("suggested", suggested)):
            columns.update(zip(list_box_columns(prefix), map(_convert_nan_to_null, boxes.T), strict=True))
        return pa.table(columns)

    def build_success_rows(self) -> list[Row]:
        from trackclean.paper.success import success_curve

        measured_count = int(np.count_nonzero(~np.isnan(self._distances_px)))
        return [
            {
                "sequence": escape_surrogates(self.sequence.name),
                "threshold_px": threshold_px,
                "frames_within": round(success_rate * measured_count),
                "frames_measured": measured_count,
                "success_rate": success_rate,
            }
            for threshold_px, success_rate in zip(*success_curve(self._distances_px), strict=True)
            if measured_count
        ]

    @cached_property
    def original_boxes(self) -> np.ndarray:
        return self.labels.get_original_boxes(self.sequence)

    @cached_property
    def _issues(self) -> pa.Array:
        return pa.array(self.cleaned.issue, pa.string())

    @cached_property
    def _distances_px(self) -> np.ndarray:
        from trackclean.paper.rule import distances_px

        return distances_px(self.sequence.track, self.cleaned)


def _convert_nan_to_null(values: np.ndarray) -> pa.Array:
    return pa.array(values, mask=np.isnan(values))
