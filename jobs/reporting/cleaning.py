"""The report of a cleaning run."""

import numpy as np

from cluster.job import Row
from cluster.output.layout import compute_digest
from cluster.storage import Location, parse_location
from jobs.clean.decisions import read_stored_decisions, serialize_decisions
from jobs.clean.tables import BOXES, DECISIONS, SEQUENCES
from jobs.command.rendering import Panel, render_line_plot
from jobs.command.tables import list_box_columns
from jobs.inputs.filesystem import DATASET
from jobs.reporting.options import ReportOptions
from jobs.reporting.review_queue import build_cards, summarize_boxes
from jobs.reporting.run import Columns, RunOutput, select_columns
from jobs.reporting.site import SiteBuilder, build_failure_table, build_table
from jobs.reporting.thumbnails import FrameLoader
from trackclean.boxes import get_centres
from trackclean.datasets.types import EVALUATION_SPLITS

_COUNTS = {
    "frames": "boxes",
    "boxes_flagged": "flagged",
    "boxes_changed": "changed",
    "boxes_held_back": "held back",
}
_HEADINGS = {
    "sequence": "sequence",
    "worst_severity": "max severity",
    **_COUNTS,
    "split": "split",
    "notes": "notes",
}
_AXES = ("centre x (px)", "centre y (px)", "width (px)", "height (px)")


def write_cleaning_report(run: RunOutput, site: SiteBuilder, options: ReportOptions) -> None:
    """Write the overview, the review queue and the worst sequences' trajectory pages into `site`."""
    rows = run.read_rows(SEQUENCES)
    protected_splits = () if run.metadata["options"].get("change_evaluation_splits") else EVALUATION_SPLITS
    sequences: list[Row] = [
        row | {"protected": row["split"] in protected_splits} for row in rows if row["status"] == "ok"
    ]
    sequences.sort(key=lambda row: (-row["worst_severity"], -row["boxes_flagged"]))
    summary, worst = summarize_boxes(run, options.review_boxes), sequences[: options.worst]
    boxes = run.read_matching_rows(BOXES, "sequence", [row["sequence"] for row in (*worst, *summary.queue)])
    pages = [
        _add_sequence_page(site, row, select_columns(boxes, "sequence", row["sequence"])) for row in worst
    ]

    loader = FrameLoader(_list_frame_roots(run, options), run.root)
    stored_decisions = serialize_decisions(read_stored_decisions(run.root))
    review = {
        "cards": build_cards(summary.queue, boxes, {row["sequence"]: row for row in sequences}, loader, site),
        "stored_decisions": stored_decisions,
        # Any report of this output restores unsaved decisions, until the output's stored decisions change.
        "storage_key": f"steadytrack-{compute_digest([str(run.root), stored_decisions])}",
    }
    plots = []
    if curve := summary.success_curve:
        panel = Panel("success rate", {"labels within this distance of the method's centre": curve})
        plots = [
            (
                "success-rate curve",
                site.add_file(render_line_plot("threshold (px)", panel, width_in=6), ".svg"),
            )
        ]
    unapplied = [row for row in run.read_rows(DECISIONS) if row["fate"] != "applied"]
    issues = [{"issue": issue, "boxes": count} for issue, count in summary.issue_counts.most_common()]
    totals = {"sequences done": f"{len(sequences):,}", "failed": f"{len(rows) - len(sequences):,}"}
    site.write_index(
        "cleaning.html",
        title="Cleaning",
        totals=totals | _format_totals(sequences),
        review=site.add_page("review.html", title="Review", totals={}, review=review, summary=summary),
        queued_count=len(summary.queue),
        plots=plots,
        tables=[
            build_failure_table(rows, "sequence"),
            build_table("Unapplied decisions", unapplied, {name: name for name in DECISIONS.schema.names}),
            build_table("Issues", issues, {"issue": "issue", "boxes": "boxes"}),
            build_table(
                "Sequences, worst first", sequences, _HEADINGS, pages, "Links open trajectory plots."
            ),
        ],
    )


def _format_totals(sequences: list[Row]) -> dict[str, str]:
    return {heading: f"{sum(row[name] for row in sequences):,}" for name, heading in _COUNTS.items()}


def _list_frame_roots(run: RunOutput, options: ReportOptions) -> list[Location]:
    if options.source:
        return [parse_location(options.source)]
    source = run.resolve_location(run.metadata["options"]["input"])
    return [run.root / DATASET, *([source] if source else [])]


def _add_sequence_page(site: SiteBuilder, sequence: Row, track: Columns) -> str:
    def compute_trajectory(prefix: str) -> np.ndarray:
        boxes = np.column_stack([track[name] for name in list_box_columns(prefix)])
        boxes[~track["visible"] | ~np.isfinite(boxes).all(1)] = np.nan
        return np.hstack([get_centres(boxes), boxes[:, 2:]]).T

    frames, is_flagged, panels = track["frame"], track["issue"].astype(bool), []
    for title, old, new in zip(_AXES, compute_trajectory("before"), compute_trajectory("after"), strict=True):
        lines = {"source": (frames, old), "cleaned": (frames, new)}
        panels.append(Panel(title, lines, {"flagged": (frames[is_flagged], old[is_flagged])}))
    plots = [("trajectory", site.add_file(render_line_plot("frame", *panels), ".svg"))]
    totals = _format_totals([sequence])
    return site.add_page("overview.html", title=sequence["sequence"], totals=totals, plots=plots, tables=[])
