"""Tracker scores as table rows and as the text of Table I, for the jobs and their reports."""

from dataclasses import fields

import numpy as np

from cluster.job import Row
from trackclean.tracking.metrics import METRICS, Scores

_CURVE_COLUMNS = [field.name for field in fields(Scores) if field.name.endswith("_curve")]
TABLE_HEADER = (
    "labels",
    "replaced",
    "seeds",
    "AUC",
    "precision",
    "difference",
    "over seeds",
    "over sequences",
)
TABLE_NOTE = """\
Differences in precision are from the baseline, with paired 95% intervals. The one over seeds covers training
variance, on these test sequences. The one over sequences covers their sampling, with these networks.
Neither covers the choice of training data, or corrects for multiple comparisons."""


def build_score_columns(scores: Scores) -> Row:
    """Return the metrics and curves of `scores` by column name."""
    return {name: np.asarray(getattr(scores, name)).tolist() for name in (*METRICS, *_CURVE_COLUMNS)}


def parse_scores(row: Row) -> Scores:
    """Return the scores in `row`, which has the columns of `build_score_columns` and `weight`."""
    curves = {name: np.array(row[name]) for name in _CURVE_COLUMNS}
    return Scores(**curves, average_overlap=row["average_overlap"], weight=row["weight"])


def format_table_row(row: Row) -> tuple[str, ...]:
    """Return the cells of the sweep's `row` under `TABLE_HEADER`, with "-" for a missing value."""
    formats = {"replaced_share": ".2%", "seeds": "d", "success_auc": ".3f", "precision": ".3f"}
    formats["precision_difference"] = "+.3f"
    intervals = (get_precision_interval(row, sample_unit) for sample_unit in ("seeds", "sequences"))
    return (
        row["cell"],
        *(format(row[name], spec) if name in row else "-" for name, spec in formats.items()),
        *("{:+.3f} to {:+.3f}".format(*interval) if interval else "-" for interval in intervals),
    )


def get_precision_interval(row: Row, sample_unit: str) -> tuple[float, float] | None:
    """Return the precision interval of `row` over `sample_unit` ("seeds" or "sequences"), if it has one."""
    low, high = f"precision_{sample_unit}_low", f"precision_{sample_unit}_high"
    return (row[low], row[high]) if low in row else None
