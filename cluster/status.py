"""A run's status: its summary, run.json and Ray metrics."""

import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from typing import Any

from cluster.estimation import Projection
from cluster.execution.executor import Executor, Metric, TaskFailure
from cluster.job import Item, Job
from cluster.output.layout import OutputDirectory
from cluster.output.metadata import State, write_report
from cluster.plan import Plan

_MAX_REPORTED_ITEMS = 20

_ITEMS = Metric("items", "Finished items, by status", is_counter=True)
_SOURCE_BYTES = Metric("source_bytes", "Source bytes of the finished items", is_counter=True)
_FAILED_ATTEMPTS = Metric("attempts_lost", "Attempts that returned no result, by cause", is_counter=True)
_REMAINING = Metric("items_remaining", "Unfinished items", is_counter=False)
_RUNNING = Metric("items_running", "Items that are running on a worker", is_counter=False)


@dataclass(kw_only=True)
class Summary:
    """The counts and timings of one run."""

    listed_count: int = 0
    already_done_count: int = 0
    succeeded_count: int = 0
    failures: dict[str, str] = field(default_factory=dict)
    """Error messages by item key."""
    failed_attempt_counts: Counter[str] = field(default_factory=Counter)
    """By `FailureKind`."""
    unlisted_count: int = 0
    """Results of other inputs that the output also holds."""
    superseded_paths: list[str] = field(default_factory=list)
    """The new paths of the files that this run moved to superseded/, relative to OUTPUT."""
    restored_count: int = 0
    """Results restored from superseded/."""
    older_count: int = 0
    """Kept results that an older version of the algorithm computed."""
    outdated_count: int = 0
    """Results of other options or sources that are kept because no replacement is committed."""
    linked_count: int = 0
    """Results that still link to their sources, because copies would not fit."""
    cpu_count: int | None = None
    """None if no executor was started."""
    startup_s: float = 0.0
    elapsed_s: float = 0.0
    projection: Projection | None = None

    @property
    def remaining_count(self) -> int:
        return self.listed_count - self.already_done_count - self.succeeded_count - len(self.failures)


class Status:
    """Accumulates the `Summary` of a run of `job`. `options` are copied into run.json."""

    def __init__(self, job: Job, options: Mapping[str, Any]) -> None:
        self._job, self._options, self.summary = job, options, Summary()
        self._started_at, self._started_s = datetime.now(UTC), time.perf_counter()
        self._succeeded_keys: set[str] = set()
        self._finished_bytes = 0
        self._tags = {"verb": job.name}  # Prometheus reserves the label "job".
        self.running_keys: Sequence[str] = ()

    def update_counts(self, plan: Plan) -> None:
        """Recount from `plan`, in which some of this run's results may no longer be valid."""
        summary, valid = self.summary, plan.valid_records
        self._succeeded_keys &= valid.keys()
        summary.failures = {key: error for key, error in summary.failures.items() if key in valid}
        failed_auxiliary_count = sum(valid[key].auxiliary for key in summary.failures)
        summary.listed_count = plan.listed_count + failed_auxiliary_count
        summary.succeeded_count = len(self._succeeded_keys)
        finished_count = summary.succeeded_count + len(summary.failures)
        summary.already_done_count = plan.already_done_count + failed_auxiliary_count - finished_count
        summary.unlisted_count = (
            sum(not record.auxiliary for record in valid.values()) - plan.already_done_count
        )
        summary.restored_count = max(summary.restored_count, plan.restored_count)
        summary.older_count = plan.older_count

    def record_item(self, item: Item, error: str | None, executor: Executor) -> None:
        self._finished_bytes += item.size_bytes
        executor.record_metric(_SOURCE_BYTES, item.size_bytes, self._tags)
        if error is not None:
            self.summary.listed_count += item.auxiliary
            self.summary.failures[item.key] = error
        elif item.auxiliary:
            return
        else:
            self._succeeded_keys.add(item.key)
            self.summary.succeeded_count += 1
        executor.record_metric(_ITEMS, 1, {**self._tags, "status": "ok" if error is None else "failed"})

    def record_failed_attempt(self, failure: TaskFailure, executor: Executor) -> None:
        self.summary.failed_attempt_counts[failure.kind] += 1
        executor.record_metric(_FAILED_ATTEMPTS, 1, {**self._tags, "cause": failure.kind})

    def set_running_keys(self, keys: Sequence[str], executor: Executor) -> None:
        self.running_keys = keys
        executor.record_metric(_RUNNING, len(keys), self._tags)
        executor.record_metric(_REMAINING, self.summary.remaining_count, self._tags)

    def write_report(self, output: OutputDirectory, state: State, stop_reason: str | None) -> None:
        summary = self.summary
        summary.elapsed_s = time.perf_counter() - self._started_s
        processing_s = max(summary.elapsed_s - summary.startup_s, 1e-6)
        sections = {
            "stop_reason": stop_reason,
            "counts": {
                "listed": summary.listed_count,
                "ok": summary.already_done_count + summary.succeeded_count,
                "failed": len(summary.failures),
                "remaining": summary.remaining_count,
                "already_done": summary.already_done_count,
                "kept_from_other_inputs": summary.unlisted_count,
                "older_version": summary.older_count,
                "outdated": summary.outdated_count,
                "restored": summary.restored_count,
                "superseded_files": len(summary.superseded_paths),
            },
            "progress": {
                "running": len(self.running_keys),
                "running_items": list(self.running_keys[:_MAX_REPORTED_ITEMS]),
                "latest_failures": list(summary.failures.values())[-_MAX_REPORTED_ITEMS:],
                "attempts_lost": summary.failed_attempt_counts,
                "items_per_s": round((summary.succeeded_count + len(summary.failures)) / processing_s, 3),
                "source_bytes_per_s": round(self._finished_bytes / processing_s),
            },
            "timings": {
                "started_at": self._started_at.isoformat(timespec="seconds"),
                "updated_at": datetime.now(UTC).isoformat(timespec="seconds"),
                "elapsed_s": round(summary.elapsed_s, 3),
                "startup_s": round(summary.startup_s, 3),
                "cpus": summary.cpu_count,
            },
            "projection": asdict(summary.projection) if summary.projection else None,
        }
        write_report(output, self._job, state, self._options, self._job.versions, sections)
