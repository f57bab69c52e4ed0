"""Measures all items of a suite as one batch job, in a new output directory."""

import math
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from cluster import formatting
from cluster.driver import run_plan
from cluster.execution.preflight import run_preflight_checks
from cluster.execution.ray_session import open_ray_session
from cluster.faults.policy import RetryPolicy
from cluster.job import Job, Result, TaskContext
from cluster.output.layout import TABLES
from cluster.output.tables import read_rows
from cluster.plan import make_plan
from cluster.storage import Location
from jobs.command.batch import get_software_versions
from jobs.command.options import flatten_options
from jobs.nightly.cases import MEASURING_VERSION, MeasurementItem
from jobs.nightly.options import NightlyOptions
from jobs.nightly.tables import READINGS

_MAX_LISTED_FAILURES = 3


def measure_items(
    items: Sequence[MeasurementItem], output: Location, options: NightlyOptions
) -> dict[str, dict[str, float] | str]:
    """Measure `items` into `output`, and return each case's metrics, or its error message, by case name.

    One failed item fails its case, because a mean over fewer items is not comparable with the baseline.
    """
    job = Job(
        name="nightly-measurements",
        noun="measurement",
        product_path="files",
        tables=(READINGS,),
        settings={"measuring_version": MEASURING_VERSION},
        process_item=_measure_item,
        process_failure=_record_failure,
        versions=get_software_versions(
            "av", "numba", "numpy", "opencv-contrib-python-headless", "scipy", "torch"
        ),
    )
    summary = run_plan(
        make_plan(job, items, output),
        lambda: run_preflight_checks(open_ray_session(options.ray_address, options.cpus), items, output),
        cpus_per_task=1,
        options={**flatten_options(options), "webhook_file": None},
        policy=RetryPolicy(timeout_scale=0),  # The suite's `deadline_minutes` replaces per-item timeouts.
    )
    samples: dict[str, dict[str, list[tuple[float, float]]]] = defaultdict(lambda: defaultdict(list))
    for row in read_rows(output, READINGS):
        if row["value"] is not None and row["weight"]:
            samples[row["part"]][row["metric"]].append((row["value"], row["weight"]))

    results: dict[str, dict[str, float] | str] = {}
    for case_name in dict.fromkeys(item.case_name for item in items):
        keys = (item.key for item in items if item.case_name == case_name)
        if failures := [summary.failures[key] for key in keys if key in summary.failures]:
            results[case_name] = formatting.join_truncated(failures, _MAX_LISTED_FAILURES, "; ")
        else:
            means = {metric: _compute_weighted_mean(pairs) for metric, pairs in samples[case_name].items()}
            results[case_name] = means or f"no metric could be measured; see {output / TABLES}"
    return results


def _compute_weighted_mean(pairs: list[tuple[float, float]]) -> float:
    values, weights = zip(*pairs, strict=True)
    return float(np.average(values, weights=weights))


def _measure_item(item: MeasurementItem, context: TaskContext) -> Result:
    rows = [
        {
            "part": item.case_name,
            "item": item.name,
            "metric": metric,
            "value": value if value is not None and math.isfinite(value) else None,
            "weight": weight,
        }
        for metric, value, weight in item.measure(context)
    ]
    return Result(rows={READINGS.name: rows})


def _record_failure(item: MeasurementItem, context: TaskContext, error: str) -> Result:
    return Result(rows={READINGS.name: [{"part": item.case_name, "item": item.name, "error": error}]})
