"""The reports of training, evaluation and sweep runs."""

from collections import defaultdict
from dataclasses import replace
from operator import itemgetter

import numpy as np

from jobs.command.rendering import Panel, Points, render_interval_plot, render_line_plot
from jobs.command.scores import (
    TABLE_HEADER,
    TABLE_NOTE,
    format_table_row,
    get_precision_interval,
    parse_scores,
)
from jobs.evaluate.tables import DIFFERENCES, SCORES, SEQUENCE_SCORES
from jobs.reporting.options import ReportOptions
from jobs.reporting.run import RunOutput
from jobs.reporting.site import SiteBuilder, build_failure_table, build_table
from jobs.sweep.tables import CLEANING, RUNS, SWEPT_VIDEOS, TABLE_1
from jobs.training.tables import CURVES
from trackclean.tracking.plots import KINDS, render_plot

_METRICS = {"success_auc": "AUC", "precision": "precision", "normalized_precision": "normalized precision"}
_SEQUENCE_HEADINGS = {
    "sequence": "sequence",
    "tracker": "tracker",
    "dataset": "data set",
    **_METRICS,
    "frames": "frames",
}
_SCORE_HEADINGS = {"tracker": "tracker", "dataset": "data set", "status": "status", "sequences": "sequences"}
_SCORE_HEADINGS |= {**_METRICS, "average_overlap": "AO", "frames_per_s": "frames/s"}
_TRIAL_HEADINGS = {"cell": "labels", "seed": "seed", **_METRICS, "final_loss": "final loss"}


def write_training_report(run: RunOutput, site: SiteBuilder, options: ReportOptions) -> None:
    """Write a plot of each logged metric by step into `site`, starting with the loss."""
    rows = run.read_rows(CURVES)
    curves: dict[str, dict[str, list[tuple[int, float]]]] = defaultdict(lambda: defaultdict(list))
    for row in sorted(rows, key=lambda row: (row["name"] != "loss", row["split"] == "timing", row["split"])):
        curves[row["name"]][row["split"]].append((row["step"], row["value"]))
    plots = []
    for name, splits in curves.items():
        lines: dict[str, Points] = {split: tuple(np.transpose(points)) for split, points in splits.items()}
        plots.append(
            (name, site.add_file(render_line_plot("step", Panel(name, lines), width_in=5.5), ".svg"))
        )
    totals = {"steps": f"{max((row['step'] for row in rows), default=0):,}"}
    totals |= {f"last {split} loss": f"{points[-1][1]:.4g}" for split, points in curves["loss"].items()}
    site.write_index("overview.html", title="Training", totals=totals, plots=plots, tables=[])


def write_evaluation_report(run: RunOutput, site: SiteBuilder, options: ReportOptions) -> None:
    """Write each data set's success and precision plots, and the score tables, into `site`."""
    scores = run.read_rows(SCORES)
    scores_by_dataset: dict[str, dict] = defaultdict(dict)
    for row in scores:
        if row["status"] == "ok":
            scores_by_dataset[row["dataset"]][row["tracker"]] = parse_scores({**row, "weight": 1})
    rows = run.read_rows(SEQUENCE_SCORES, [*_SEQUENCE_HEADINGS, "status", "error"])
    scored_rows = sorted(
        (row for row in rows if row["success_auc"] is not None), key=itemgetter("success_auc")
    )
    differences, headings = run.read_rows(DIFFERENCES), {name: name for name in DIFFERENCES.schema.names}
    site.write_index(
        "overview.html",
        title="Evaluation",
        totals={
            "trackers": f"{len({row['tracker'] for row in rows}):,}",
            "sequences": f"{len({row['sequence'] for row in rows}):,}",
            "failed": f"{sum(row['status'] != 'ok' for row in rows):,}",
        },
        plots=[
            (f"{kind} on {dataset}", site.add_file(render_plot(kind, tracker_scores, dataset), ".svg"))
            for dataset, tracker_scores in scores_by_dataset.items()
            for kind in KINDS
        ],
        tables=[
            build_failure_table(rows, "sequence", "tracker"),
            build_table("Scores", scores, _SCORE_HEADINGS),
            build_table("Differences", differences, headings, note="With paired 95% intervals."),
            build_table("Sequences, worst first", scored_rows, _SEQUENCE_HEADINGS),
        ],
    )


def write_sweep_report(run: RunOutput, site: SiteBuilder, options: ReportOptions) -> None:
    """Write Table I, each cell's difference from the baseline, and the trials into `site`."""
    cells = [
        {key: value for key, value in row.items() if value is not None} for row in run.read_rows(TABLE_1)
    ]
    trials = run.read_rows(RUNS)
    completed = [row for row in trials if row["status"] == "ok"]
    formatted_cells = [dict(zip(TABLE_HEADER, format_table_row(cell), strict=True)) for cell in cells]
    videos = replace(run, root=run.root / CLEANING).read_rows(SWEPT_VIDEOS)
    differences = {
        cell["cell"]: (cell["precision_difference"], get_precision_interval(cell, "seeds"))
        for cell in cells
        if "precision_difference" in cell
    }
    plots = []
    if differences:
        plot = render_interval_plot(
            "precision minus the baseline's, with its 95% interval over seeds", differences
        )
        plots = [("differences in precision", site.add_file(plot, ".svg"))]
    site.write_index(
        "overview.html",
        title="Sweep",
        totals={"cells": len(cells), "runs done": len(completed), "failed": len(trials) - len(completed)},
        plots=plots,
        tables=[
            build_failure_table(trials, "cell", "seed"),
            build_failure_table(videos, "video", "role", title="Failed videos"),
            build_table("Table I", formatted_cells, {name: name for name in TABLE_HEADER}, note=TABLE_NOTE),
            build_table("Runs", completed, _TRIAL_HEADINGS),
        ],
    )
