"""Scores per tracker and data set, the differences between trackers, and the files derived from them."""

import io
import zipfile
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from pathlib import PurePosixPath
from typing import Literal

import numpy as np

from cluster.formatting import format_count
from cluster.job import Row
from cluster.output.layout import STATE, get_table_path
from cluster.output.ownership import FencedOutput
from cluster.output.tables import publish_rows, read_rows
from cluster.storage import Location
from jobs.command.scores import build_score_columns, parse_scores
from jobs.evaluate.listing import Evaluation
from jobs.evaluate.tables import DIFFERENCES, SCORES, SEQUENCE_SCORES
from jobs.evaluate.task import RESULTS
from trackclean.datasets.layouts import got10k
from trackclean.tracking.metrics import METRICS, Scores, average

_FILE_INDEX = f"{STATE}/derived.json"
_TITLES = {"success_auc": "AUC", "precision": "precision", "normalized_precision": "normalized precision"}
_GOT10K_TITLES = {"average_overlap": "AO", "success_rate_50": "SR0.5", "success_rate_75": "SR0.75"}


@dataclass(frozen=True, kw_only=True)
class DatasetScore:
    """The results of one tracker on one data set."""

    tracker: str
    dataset: str
    items: list[Evaluation]
    sequence_rows: list[Row]
    missing_count: int
    """The number of `items` that failed or are pending, and so have no rows."""

    @property
    def sequence_count(self) -> int:
        return len(self.sequence_rows) + self.missing_count

    @property
    def status(self) -> Literal["ok", "incomplete", "unlabelled"]:
        if self.missing_count:
            return "incomplete"
        weights = [row["weight"] for row in self.sequence_rows]
        return "unlabelled" if None in weights or not any(weights) else "ok"

    @cached_property
    def scores(self) -> Scores | None:
        """The average, or None unless every sequence is scored: a subset's average is not comparable."""
        return average([parse_scores(row) for row in self.sequence_rows]) if self.status == "ok" else None

    @property
    def frames_per_s(self) -> float | None:
        tracker_s = sum(row["tracker_s"] for row in self.sequence_rows)
        return sum(row["timed_frames"] for row in self.sequence_rows) / tracker_s if tracker_s else None

    @property
    def archive_path(self) -> str:
        return f"{RESULTS}/{self.tracker}-{self.dataset}.zip"

    def build_row(self) -> Row:
        return {
            "tracker": self.tracker,
            "dataset": self.dataset,
            "status": self.status,
            "sequences": self.sequence_count,
            "sequences_lacking": self.missing_count,
            "frames_per_s": self.frames_per_s,
            **(build_score_columns(self.scores) if self.scores else {}),
        }


def read_dataset_scores(output: Location, items: list[Evaluation]) -> list[DatasetScore]:
    """Group the rows of `items` by tracker and data set. Ignore earlier runs' rows of other sequences."""
    rows_by_item = defaultdict(list)
    for row in read_rows(output, SEQUENCE_SCORES):
        if row["status"] == "ok":
            rows_by_item[row["tracker"], row["source"]].append(row)
    groups = defaultdict(list)
    for item in sorted(items, key=lambda item: item.label_file.dataset):
        groups[item.tracker, item.label_file.dataset].append(item)
    return [
        DatasetScore(
            tracker=tracker,
            dataset=dataset,
            items=group,
            sequence_rows=[row for item in group for row in rows_by_item[tracker, item.source]],
            missing_count=sum(not rows_by_item[tracker, item.source] for item in group),
        )
        for (tracker, dataset), group in groups.items()
    ]


def compute_difference_rows(results: list[DatasetScore]) -> list[Row]:
    """Return a row per metric for each scored tracker minus each earlier one on the same data set."""
    return [
        _compute_difference(result, baseline, metric)
        for baseline, result in combinations([result for result in results if result.scores], 2)
        if baseline.dataset == result.dataset
        for metric in METRICS
    ]


def _compute_difference(result: DatasetScore, baseline: DatasetScore, metric: str) -> Row:
    from trackclean.tracking.comparison import paired_difference  # statsmodels takes seconds to import.

    mean, low, high, pair_count = paired_difference(
        [row[metric] for row in result.sequence_rows],
        [row[metric] for row in baseline.sequence_rows],
        [row["weight"] for row in baseline.sequence_rows],
    )
    return {
        "tracker": result.tracker,
        "baseline": baseline.tracker,
        "dataset": result.dataset,
        "metric": metric,
        "sequences": pair_count,
        "difference": mean,
        **({} if np.isnan(low) else {"low": low, "high": high}),
    }


def back_up_derived_files(output: FencedOutput) -> None:
    """Move the derived files to the backup, so that a killed run leaves no stale scores."""
    paths = output.read_json(_FILE_INDEX) or []
    # The index is an editable file, so ignore any path outside the output.
    output.move_to_backup(
        path for path in paths if not path.startswith("/") and ".." not in PurePosixPath(path).parts
    )


def publish_derived_files(output: FencedOutput, results: list[DatasetScore], differences: list[Row]) -> None:
    """Write the `scores` and `differences` tables, the plots, and an archive per unlabelled result."""
    files = _render_plots(results)
    for result in results:
        if result.status == "unlabelled":
            files[result.archive_path] = _build_archive(output.root, result)
    output.write_json([*files, get_table_path(SCORES.name), get_table_path(DIFFERENCES.name)], _FILE_INDEX)
    for path, content in files.items():
        output.write_bytes(content, path)
    publish_rows(output, DIFFERENCES, differences)
    publish_rows(output, SCORES, [result.build_row() for result in results])


def _render_plots(results: list[DatasetScore]) -> dict[str, bytes]:
    from trackclean.tracking.plots import KINDS, render_plot

    scores_by_dataset: dict[str, dict[str, Scores]] = defaultdict(dict)
    for result in results:
        if result.scores:
            scores_by_dataset[result.dataset][result.tracker] = result.scores
    return {
        f"{RESULTS}/{dataset}-{kind}.svg": render_plot(kind, scores, dataset)
        for dataset, scores in scores_by_dataset.items()
        for kind in KINDS
    }


def _build_archive(output: Location, result: DatasetScore) -> bytes:
    """Return a ZIP to submit. GOT-10k's server needs the timings; TrackingNet's reads any file as boxes."""
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
        for item in result.items:
            for path in item.outputs[: None if result.dataset == got10k.NAME else 1]:
                archive.writestr(path.partition("/")[2], (output / RESULTS / path).read_bytes())
    return content.getvalue()


def format_scores(results: list[DatasetScore], differences: list[Row]) -> str:
    """Return a line of text for each of `results`, and for `differences` in the data set's main metrics."""
    lines = [f"{result.tracker} on {result.dataset}: {_format_result(result)}" for result in results]
    for row in differences:
        if title := _get_metric_titles(row["dataset"]).get(row["metric"]):
            lines.append(
                f"{row['tracker']} minus {row['baseline']} on {row['dataset']}: "
                f"{title} {row['difference']:+.4f} ({_format_interval(row)})"
            )
    return "\n".join(lines)


def _format_result(result: DatasetScore) -> str:
    count_text = format_count(result.sequence_count, "sequence")
    if result.status == "incomplete":
        return f"no scores, with {result.missing_count:,} of {count_text} failed or pending"
    if result.status == "unlabelled":
        return (
            "no scores, because some sequences have no labels after the first box. "
            f"{result.archive_path} is ready to submit; --split selects other sequences"
        )
    titles = _get_metric_titles(result.dataset)
    metrics = [f"{title} {getattr(result.scores, name):.4f}" for name, title in titles.items()]
    if frames_per_s := result.frames_per_s:
        metrics.append(f"{frames_per_s:,.1f} frames/s")
    return f"{', '.join(metrics)} ({count_text})"


def _get_metric_titles(dataset: str) -> dict[str, str]:
    return _GOT10K_TITLES if dataset == got10k.NAME else _TITLES


def _format_interval(row: Row) -> str:
    if "low" not in row:
        return "one sequence gives no interval"
    suffix = ", which includes 0" if row["low"] <= 0 <= row["high"] else ""
    return f"95% interval {row['low']:+.4f} to {row['high']:+.4f}{suffix}"
