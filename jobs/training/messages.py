"""The progress lines and summaries of a training run."""

import sys
from collections.abc import Mapping
from typing import Any

from cluster.formatting import format_count, format_duration
from cluster.output.layout import RUN_REPORT, TABLES
from cluster.storage import Location
from jobs.training.spec import WEIGHTS, TrainSpec
from jobs.training.tables import CURVES
from vstab.training.metrics import MetricRecord

_MAX_DATA_WAIT_FRACTION = 0.25
"""Above this fraction of the training time, the summary suggests more loaders."""


def log_message(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def describe_data(spec: TrainSpec) -> str:
    return f"{format_count(len(spec.training), spec.noun)} to train on, {len(spec.validation):,} held out"


def describe_dry_run(spec: TrainSpec, first_step: int) -> str:
    lines = sorted(f"would train on: {item.key}" for item in spec.training)
    lines += sorted(f"would hold out: {item.key}" for item in spec.validation)
    remaining = f"{spec.config.steps - first_step:,} of {format_count(spec.config.steps, 'step')} to do"
    return "\n".join([*lines, f"{describe_data(spec)}; {remaining}. Nothing was written."])


def describe_progress(records: list[MetricRecord], step_count: int) -> str:
    """Return a progress line for the `records` of one step out of `step_count`."""
    step, values = records[0].step, {(record.split, record.name): record.value for record in records}
    parts = [f"{split} loss {value:.4g}" for (split, name), value in values.items() if name == "loss"]
    if ("timing", "update_s") in values:
        wait_s = values["timing", "data_wait_s"]
        step_s = wait_s + values["timing", "update_s"]
        parts.append(f"{step_s:.3g} s per step, {wait_s / step_s:.0%} of it waiting for data")
        if step < step_count:
            parts.append(f"about {format_duration(step_s * (step_count - step))} left")
    return f"[step {step:,}/{step_count:,}] {', '.join(parts)}"


def describe_result(spec: TrainSpec, root: Location, timings: Mapping[str, Any]) -> str:
    """Return the summary of a finished run whose output is `root`."""
    lines = [f"{format_count(spec.config.steps, 'step')} done ({format_duration(timings['elapsed_s'])})"]
    wait_fraction = timings["data_wait_s"] / (timings["data_wait_s"] + timings["update_s"])
    if wait_fraction > _MAX_DATA_WAIT_FRACTION:
        lines.append(
            f"Workers waited for data {wait_fraction:.0%} of the time; if CPUs are idle, raise --loaders."
        )
    return "\n".join([*lines, f"In {root}: {WEIGHTS}, {TABLES}/{CURVES.name} and {RUN_REPORT}"])
