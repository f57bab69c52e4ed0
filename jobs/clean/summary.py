"""The summary of a finished run, computed from its tables."""

from collections import Counter
from collections.abc import Iterator, Sequence

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from cluster.formatting import format_count, join_truncated
from cluster.job import Table
from cluster.output.layout import TABLES, get_table_path
from cluster.storage import Location
from jobs.clean.decisions import Decision
from jobs.clean.options import ResultOptions
from jobs.clean.review import DecisionStatus
from jobs.clean.tables import BOXES, DECISIONS, SEQUENCES
from jobs.inputs.filesystem import DATASET
from trackclean.track import Issue

_MAX_LISTED_ROWS = 10
_CAUSES_BY_STATUS = {
    DecisionStatus.ORIGINAL_CHANGED: "the original row has changed since the review",
    DecisionStatus.HELD_BACK: "in an evaluation split, which requires --change-evaluation-splits",
    DecisionStatus.NO_EFFECT: "the row is a mask, or the box rounds to the original or to zero area",
    None: "the sequence is not in this input, failed, or is pending",
}


def describe_findings(output: Location, options: ResultOptions) -> str:
    """Return the summary of the flagged and changed boxes in `output`, which was written with `options`."""
    count_columns = ["frames", "boxes_flagged", "boxes_changed", "boxes_held_back"]
    batches = _read_batches(output, SEQUENCES, ["status", "notes", *count_columns])
    rows = [row for batch in batches for row in batch.to_pylist() if row["status"] == "ok"]
    box_count, flagged_count, changed_count, skipped_count = (
        sum(row[column] for row in rows) for column in count_columns
    )
    lines = [
        f"{format_count(box_count, 'box')} in {format_count(len(rows), 'sequence')}: "
        f"{flagged_count:,} flagged, {changed_count:,} changed"
    ]
    if flagged_count:
        lines += _describe_issues(output)
        lines.append(f"To review them, run `steadytrack report`, or sort {TABLES}/{BOXES.name} by severity.")
    if skipped_count:
        sequence_count = sum(bool(row["boxes_held_back"]) for row in rows)
        lines.append(
            f"Skipped the repairs to {format_count(skipped_count, 'box')} in "
            f"{format_count(sequence_count, 'evaluation sequence')} (val, test or a published benchmark), "
            "because scores on changed labels are not comparable with published scores.\n"
            "To write them, run again with --change-evaluation-splits --overwrite."
        )
    if noted_count := sum(bool(row["notes"]) for row in rows):
        lines.append(f"{TABLES}/{SEQUENCES.name} has notes on {format_count(noted_count, 'sequence')}.")
    if options.frames == "none":
        lines.append(f"{DATASET}/ has no frames; --frames copy would add them.")
    return "\n".join(lines)


def describe_decisions(output: Location, decisions: Sequence[Decision], earlier: Sequence[Decision]) -> str:
    """Return the summary of `decisions` in `output`, which stored the decisions `earlier` before this run."""
    statuses = {
        (row["sequence"], row["frame"]): row["fate"]
        for batch in _read_batches(output, DECISIONS, ["sequence", "frame", "fate"])
        for row in batch.to_pylist()
    }
    keys = [(decision.sequence, decision.frame) for decision in decisions]
    applied_count = sum(statuses.get(key) == DecisionStatus.APPLIED for key in keys)
    lines = [f"{format_count(len(keys), 'decision')}: {applied_count:,} applied"]
    for status, cause in _CAUSES_BY_STATUS.items():
        if names := ["{} frame {}".format(*key) for key in keys if statuses.get(key) == status]:
            listed_names = join_truncated(names, _MAX_LISTED_ROWS, ", ")
            lines.append(f"  {len(names):,} not applied ({cause}): {listed_names}")
    if removed_keys := {(decision.sequence, decision.frame) for decision in earlier}.difference(keys):
        lines.append(f"  Removed {format_count(len(removed_keys), 'earlier decision')} not in --decisions")
    return "\n".join(lines)


def _describe_issues(output: Location) -> list[str]:
    """Return a line with the count of each issue. The line for `impossible` also lists its first rows."""
    counts: Counter[str] = Counter()
    names: list[str] = []
    for batch in _read_batches(output, BOXES, ["sequence", "frame", "issue"]):
        counts.update(batch["issue"].drop_null().to_pylist())
        rows = batch.filter(pc.equal(batch["issue"], Issue.IMPOSSIBLE.value))[: _MAX_LISTED_ROWS - len(names)]
        names += [f"{row['sequence']} frame {row['frame']}" for row in rows.to_pylist()]
    if counts[Issue.IMPOSSIBLE] > len(names):
        names.append("...")
    return [
        f"  {issue}: {count:,}" + (f" ({', '.join(names)})" if issue == Issue.IMPOSSIBLE else "")
        for issue, count in counts.most_common()
    ]


def _read_batches(output: Location, table: Table, columns: list[str]) -> Iterator[pa.RecordBatch]:
    with (output / get_table_path(table.name)).open() as stream:
        yield from pq.ParquetFile(stream).iter_batches(columns=columns)
