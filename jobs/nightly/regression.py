"""The gated metrics, the baseline, and the comparison of a run's history rows with it."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Literal, NamedTuple, Self

from pydantic import BaseModel, FiniteFloat, ValidationError

from cluster import formatting
from cluster.errors import StartupError
from cluster.job import Row
from cluster.output.layout import OutputDirectory

_BASELINE_FILE = "baseline.json"
_PASSING_VERDICTS = ("ok", "better", "first")
"""The other verdicts are `worse`, `no_baseline` and `failed`."""


@dataclass(frozen=True, kw_only=True)
class Metric:
    higher_is_better: bool
    tolerance: float
    is_relative: bool = False
    """Whether a tolerance is a fraction of the baseline value, instead of an absolute difference."""

    def compute_threshold(self, baseline_value: float, tolerance: float) -> float:
        """Return the worst value that is within `tolerance` of `baseline_value`."""
        margin = tolerance * (baseline_value if self.is_relative else 1)
        return baseline_value - margin if self.higher_is_better else baseline_value + margin

    def is_worse(self, value: float, reference: float) -> bool:
        return value < reference if self.higher_is_better else value > reference


class MetricSample(NamedTuple):
    """A metric's value on one clip or sequence. A case's value is the weighted mean of its samples."""

    metric: str
    value: float | None
    """None or NaN if it cannot be measured."""
    weight: float = 1.0


STABILIZER_METRICS = {
    "shake_left": Metric(higher_is_better=False, tolerance=0.15, is_relative=True),
    "wobble_left": Metric(higher_is_better=False, tolerance=0.15, is_relative=True),
    "cropping_ratio": Metric(higher_is_better=True, tolerance=0.01),
    "distortion": Metric(higher_is_better=True, tolerance=0.01),
    "detail_kept": Metric(higher_is_better=True, tolerance=0.02),
    "measured_share": Metric(higher_is_better=True, tolerance=0.02),
    "cpu_ratio": Metric(higher_is_better=False, tolerance=0.5, is_relative=True),
}
CLEANER_METRICS = {
    "repaired": Metric(higher_is_better=True, tolerance=0.05),
    "harmed": Metric(higher_is_better=False, tolerance=0.01),
    "iou_after": Metric(higher_is_better=True, tolerance=0.005),
}
TRACKER_METRICS = {
    "success_auc": Metric(higher_is_better=True, tolerance=0.02),
    "precision": Metric(higher_is_better=True, tolerance=0.02),
    "normalized_precision": Metric(higher_is_better=True, tolerance=0.02),
}
METRICS = STABILIZER_METRICS | CLEANER_METRICS | TRACKER_METRICS


class CaseBaseline(BaseModel):
    digest: str
    values: dict[str, FiniteFloat]


class Baseline(BaseModel):
    """The schema of baseline.json."""

    format_version: Literal[1]
    run: str
    accepted_at: datetime
    parts: dict[str, CaseBaseline]

    @classmethod
    def from_rows(cls, rows: list[Row]) -> Self:
        """Return the baseline for one run's history `rows`. Raise `StartupError` if any has an error."""
        if errors := [row["error"] for row in rows if row["error"]]:
            raise StartupError(f"run {rows[0]['run']} is incomplete and cannot be the baseline: {errors[0]}")
        cases: dict[str, CaseBaseline] = {}
        for row in rows:
            case = cases.setdefault(row["part"], CaseBaseline(digest=row["part_digest"], values={}))
            if row["value"] is not None:
                case.values[row["metric"]] = row["value"]
        return cls(format_version=1, run=rows[0]["run"], accepted_at=datetime.now(UTC), parts=cases)

    def get_values(self, case_name: str, digest: str) -> dict[str, float]:
        """Return the values of `case_name` by metric. Empty if the case is new or had another `digest`."""
        case = self.parts.get(case_name)
        return case.values if case and case.digest == digest else {}


def read_baseline(output: OutputDirectory) -> Baseline | None:
    """Return the baseline of `output`, or None if it has none. Raise `StartupError` if it is invalid."""
    location = output.root / _BASELINE_FILE
    try:
        return Baseline.model_validate_json(location.read_bytes())
    except FileNotFoundError:
        return None
    except ValidationError:
        raise StartupError(f"{location} is corrupt or of another version; replace it with --accept") from None


def write_baseline(output: OutputDirectory, baseline: Baseline) -> None:
    output.write_json(baseline.model_dump(mode="json"), _BASELINE_FILE)


def compare_with_baseline(row: Row, baseline: Baseline | None, tolerances: Mapping[str, float]) -> Row:
    """Return the columns `baseline_run` to `verdict` for a metric's `row`. `tolerances` override defaults."""
    name, value = row["metric"], row["value"]
    if not baseline or (reference := baseline.get_values(row["part"], row["part_digest"]).get(name)) is None:
        return {"verdict": "no_baseline"}
    metric = METRICS[name]
    worst = metric.compute_threshold(reference, tolerances.get(name, metric.tolerance))
    if value is None or metric.is_worse(value, worst):
        verdict = "worse"
    else:
        verdict = "better" if metric.is_worse(2 * reference - worst, value) else "ok"
    return {"baseline_run": baseline.run, "baseline": reference, "worst_allowed": worst, "verdict": verdict}


def list_problems(rows: list[Row]) -> list[str]:
    """Return a message for each distinct failure or regression in a run's `rows`. Empty if it passed."""
    failing_rows = (row for row in rows if row["verdict"] not in _PASSING_VERDICTS)
    return list(dict.fromkeys(map(_format_problem, failing_rows)))


def _format_problem(row: Row) -> str:
    if row["verdict"] == "failed":
        return f"{row['part']} could not run: {row['error']}" if row["part"] else row["error"]
    if row["verdict"] == "no_baseline":
        return f"{row['part']} has no baseline, as it is new or has changed; --accept {row['run']} sets one"
    state = "can no longer be measured" if row["value"] is None else f"is {format_value(row['value'])}"
    return (
        f"{row['part']}: {row['metric']} {state}; the baseline is {format_value(row['baseline'])}, "
        f"and the worst allowed {format_value(row['worst_allowed'])}"
    )


def format_value(value: float | None) -> str:
    return "-" if value is None else f"{value:.4g}"


def format_run(rows: list[Row]) -> str:
    """Return a run's `rows` as a text table, followed by its status and its problems."""
    header = ("part", "metric", "value", "baseline", "worst_allowed", "verdict")
    cells = [
        (row["part"], row["metric"], *(format_value(row[name]) for name in header[2:5]), row["verdict"])
        for row in rows
        if row["metric"]
    ]
    table = ["  ".join(line).rstrip() for line in formatting.pad_columns([header, *cells])] if cells else []
    problems = list_problems(rows)
    status = f"Run {rows[0]['run']} {'FAILED:' if problems else 'passed.'}"
    return "\n".join([*table, status, *(f"  {problem}" for problem in problems)])
