"""The driver, which executes a plan. It handles records, never rows or file contents."""

import sys
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, closing
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain
from typing import Any

from tqdm import tqdm

from cluster import formatting
from cluster.errors import RunAbortedError, StartupError, redact_credentials
from cluster.estimation import choose_sample, estimate_totals
from cluster.execution.executor import Call, Executor, TaskFailure
from cluster.execution.preflight import require_gpus
from cluster.execution.resources import allocate_cpus
from cluster.faults.policy import RetryPolicy, describe_failures, is_retry_limit_reached
from cluster.faults.scratch import remove_stale_scratch
from cluster.faults.storage_retry import StorageRetrier
from cluster.job import Item
from cluster.output import cleanup
from cluster.output.commit import EarlierResult, RunContext
from cluster.output.layout import LABELS, parse_run_id
from cluster.output.metadata import State
from cluster.output.ownership import FencedOutput, open_output
from cluster.output.records import Record, add_to_index, clear_index, list_records, replace_index
from cluster.output.tables import TableBuild
from cluster.output.validation import check_free_space
from cluster.plan import Plan, recompute_plan
from cluster.progress import ProgressReporter
from cluster.retry import RetryLoop
from cluster.status import Status, Summary
from cluster.storage import translate_storage_errors

HEARTBEAT_S = 5.0
"""The interval at which the driver checks the storage and its ownership, and rewrites run.json."""
_RECORDS_PER_INDEX_PART = 200


def run_plan(
    plan: Plan,
    start_executor: Callable[[], AbstractContextManager[Executor]],
    *,
    sample: int | None = None,
    cpus_per_task: int | None = None,
    options: Mapping[str, Any] | None = None,
    policy: RetryPolicy | None = None,
    on_start: Callable[[FencedOutput], None] | None = None,
) -> Summary:
    """Execute `plan` with the timeouts of `policy`, and return the run's summary.

    Args:
        start_executor: Called only if there is work.
        sample: Process only this many items, and estimate the cost of all.
        cpus_per_task: None allocates CPUs by item size.
        options: Copied into run.json.
        on_start: Called once the run is validated and owns the output, before any result changes.
    """
    policy, status = policy or RetryPolicy(), Status(plan.job, options or {})
    remove_stale_scratch(policy.scratch_directory)
    with ExitStack() as stack:
        run = _Run(plan, lambda: stack.enter_context(start_executor()), status, policy, cpus_per_task)
        return run.execute_plan(sample, on_start)


def select_items_to_run(plan: Plan, sample: int | None) -> list[Item]:
    """Return the pending items of `plan`, or those among a sample of `sample` items and the auxiliaries."""
    if sample is None:
        return plan.pending
    selected = [*choose_sample(plan.items, sample), *(item for item in plan.items if item.auxiliary)]
    return [item for item in selected if item.key not in plan.valid_records]


def check_space_for_copies(plan: Plan, items: Sequence[Item]) -> None:
    """Raise `StartupError` if the source files that `items` copy do not fit in the output of `plan`."""
    items = [item for item in items if item.copy_bytes]
    earlier = [record for item in items for record in plan.retained.get(item.key, ())]
    stored_bytes = sum(max(size_bytes, 0) for record in earlier for size_bytes in record.files.values())
    if (required_bytes := sum(item.copy_bytes for item in items) - stored_bytes) > 0:
        check_free_space(plan.output, required_bytes, items[0].sources[0])


@dataclass
class _Run:
    _plan: Plan
    _start_executor: Callable[[], Executor]
    _status: Status
    _policy: RetryPolicy
    _cpus_per_task: int | None

    def __post_init__(self) -> None:
        self._archives: list[cleanup.Archive] = []
        self._unindexed: list[Record] = []
        self._item_cpus: dict[str, int] = {}
        self._job, self._last_heartbeat_s = self._plan.job, 0.0
        self._set_plan(self._plan)

    def execute_plan(self, sample: int | None, on_start: Callable[[FencedOutput], None] | None) -> Summary:
        job, plan, summary = self._job, self._plan, self._status.summary
        if items := select_items_to_run(plan, sample):
            check_space_for_copies(plan, items)
            if job.task_gpu_fraction:
                require_gpus(self._executor, job.task_gpu_fraction, job.check_gpu)
            self._allocate_cpus()
        validate = partial(self._refresh_plan, check_settings=True)
        try:
            with open_output(job, plan.output, validate=validate, on_error=self._report_error) as output:
                self._start_run(output, on_start)
                self._update_output(sample)
                if sample is not None:
                    cpu_count = summary.cpu_count if items else None
                    summary.projection = estimate_totals(
                        plan.items, self._records, self._item_cpus, cpu_count
                    )
                self._storage.call_with_retry(partial(self._write_report, "finished"))
        except BaseException:
            if "_executor" in vars(self):
                self._executor.call_on_each_node(
                    partial(remove_stale_scratch, self._policy.scratch_directory)
                )
            raise
        return summary

    @cached_property
    def _executor(self) -> Executor:
        started_s, executor = time.perf_counter(), self._start_executor()
        self._status.summary.startup_s = time.perf_counter() - started_s
        self._status.summary.cpu_count = executor.get_capacity().cpu_count
        return executor

    def _allocate_cpus(self) -> None:
        """Allocate for all pending items, so that a sample is timed as it would run in the full job."""
        job, pending = self._job, self._plan.pending
        capacity = self._executor.get_capacity(gpu_nodes_only=job.task_gpu_fraction > 0)
        if self._cpus_per_task is None:
            self._item_cpus |= allocate_cpus(pending, capacity, job.task_memory_bytes, job.task_gpu_fraction)
        elif self._cpus_per_task > capacity.max_node_cpu_count:
            limit = formatting.format_count(capacity.max_node_cpu_count, "CPU")
            raise StartupError(f"--cpus-per-task is {self._cpus_per_task}, but the largest node has {limit}")
        else:
            self._item_cpus |= {item.key: self._cpus_per_task for item in pending}

    def _start_run(self, output: FencedOutput, on_start: Callable[[FencedOutput], None] | None) -> None:
        sources = {source.prefix: source for item in self._plan.items for source in item.sources}
        log_message = partial(tqdm.write, file=sys.stderr)
        self._output = output
        self._storage = StorageRetrier(output.owner_token, self._policy, list(sources.values()), log_message)
        with translate_storage_errors(f"write to the output {output.root}"):
            self._refresh_plan(check_settings=False)  # The previous owner could commit until the claim.
            self._status.write_report(self._plan.output, "running", None)
        if on_start:
            self._storage.call_with_retry(partial(on_start, output))

    def _refresh_plan(self, *, check_settings: bool) -> None:
        if self._plan.is_outdated():
            self._set_plan(recompute_plan(self._plan, None, check_settings=check_settings))

    def _set_plan(self, plan: Plan) -> None:
        self._plan, self._records, self._retained = plan, dict(plan.valid_records), dict(plan.retained)
        self._outdated = dict(plan.outdated)
        self._status.update_counts(plan)

    def _update_output(self, sample: int | None) -> None:
        self._apply_plan(sample)
        while self._has_concurrent_commits():
            self._set_plan(recompute_plan(self._plan, self._output.owner_token.run_id, check_settings=False))
            self._apply_plan(sample)
        self._publish_tables()
        if self._job.publishes_labels and (root := self._output.root).is_local:
            root.filesystem.create_dir((root / LABELS).path)  # Even if empty, so that it can be copied.
        summary = self._status.summary
        moved_keys = summary.failures.keys() - self._outdated.keys()
        kept = [records[0] for key, records in self._retained.items() if key not in moved_keys]
        summary.outdated_count = sum(record.status == "ok" and not record.auxiliary for record in kept)

    def _apply_plan(self, sample: int | None) -> None:
        plan, items = self._plan, select_items_to_run(self._plan, sample)
        # One archive per plan: a second plan may supersede the same path, and must not overwrite the first.
        self._archives.append(archive := cleanup.Archive.from_output(plan.output))
        replaced_keys = {item.key for item in items if item.key in plan.retained}
        # Rows are removed before their files, so that no kill leaves a row without its file.
        if plan.cleanup or replaced_keys:
            self._publish_tables(replaced_keys | {each.record.key for each in plan.cleanup.restorations})
            plan.cleanup.apply_changes(self._storage, archive)
        self._migrate_results(archive)
        if items:
            self._allocate_cpus()
            self._run_items(items, archive)
        moved = [path for key in replaced_keys for record in plan.retained[key] for path in record.files]
        plan.output.remove_empty_parents(chain(moved, map(archive.get_visible_path, moved)))
        committed = [record for record in self._list_known_records() if record.is_committed]
        self._storage.call_with_retry(self._output.owner_token.verify_ownership)
        self._storage.call_with_retry(partial(replace_index, plan.output, committed))

    def _list_known_records(self) -> list[Record]:
        return list(chain(self._records.values(), *self._retained.values()))

    def _has_concurrent_commits(self) -> bool:
        """Return whether a worker of the previous owner changed a record after this run's claim."""
        stored_paths = self._storage.call_with_retry(partial(list_records, self._output))
        changed_paths = stored_paths ^ {record.path for record in self._list_known_records()}
        return any(parse_run_id(path) != self._output.owner_token.run_id for path in changed_paths)

    def _run_items(self, items: Sequence[Item], archive: cleanup.Archive) -> None:
        executor, status = self._executor, self._status
        context = RunContext(self._job, self._output.owner_token, self._policy, archive)
        earlier_results = {
            item.key: EarlierResult(tuple(record.path for record in records), self._is_kept_on_failure(item))
            for item in items
            if (records := self._retained.get(item.key))
        }
        retry_loop = RetryLoop(context, executor, self._item_cpus, earlier_results)
        with (
            closing(ProgressReporter(items, self._job.noun)) as progress,
            closing(retry_loop.run_items(items, self._run_heartbeat)) as outcomes,
        ):
            cpus = formatting.format_count(executor.get_capacity().cpu_count, "CPU")
            progress.log_message(
                f"{formatting.format_count(progress.item_count, self._job.noun)} to do on {cpus}"
            )
            for item, outcome in outcomes:
                if isinstance(outcome, TaskFailure):
                    status.record_failed_attempt(outcome, executor)
                    if retry_loop.is_retryable(item):
                        progress.log_message(
                            redact_credentials(f"{item.key}: {outcome.cause}; it will be retried")
                        )
                    continue
                if isinstance(outcome, Record):
                    self._add_record(outcome)
                else:  # No record was written, but the earlier files may have been moved.
                    self._outdated.pop(item.key, None)
                error = outcome if isinstance(outcome, str) else outcome.error
                status.record_item(item, error, executor)
                progress.report_item(item, error)
        status.set_running_keys([], executor)
        self._unindexed.clear()
        if status.summary.failed_attempt_counts:
            executor.call_on_each_node(partial(remove_stale_scratch, self._policy.scratch_directory))

    def _add_record(self, record: Record) -> None:
        self._records[record.key] = record
        self._unindexed.append(record)
        if record.replaces or record.key not in self._outdated:
            self._retained.pop(record.key, None)
            self._outdated.pop(record.key, None)

    def _is_kept_on_failure(self, item: Item) -> bool:
        record = self._outdated.get(item.key)
        return record is not None and record.status == "ok" and cleanup.has_same_source(record, item)

    def _migrate_results(self, archive: cleanup.Archive) -> None:
        """Replace links by copies only if the copies fit, so that an upgrade never stops a pipeline."""
        job, plan, records = self._job, self._plan, self._records
        items = [
            item for item in plan.items if cleanup.is_migration_required(job, records.get(item.key), item)
        ]
        if not items:
            return
        linked = {item.key: item for item in items if cleanup.has_unrequested_links(job, records[item.key])}
        try:
            check_space_for_copies(plan, [*linked.values(), *plan.pending])
        except StartupError:
            self._status.summary.linked_count, linked = len(linked), {}
        self._storage.call_with_retry(partial(clear_index, self._output))
        for item in items:
            self._storage.call_with_retry(self._output.owner_token.verify_ownership)
            record = records[item.key]
            migrate = partial(cleanup.migrate_result, job, archive, record, item, item.key in linked)
            records[item.key] = self._storage.call_with_retry(migrate)
            plan.records.pop(record.path, None)  # `recompute_plan` must read the new version.

    def _run_heartbeat(self, running_keys: Sequence[str]) -> None:
        if time.monotonic() < self._last_heartbeat_s + HEARTBEAT_S:
            return
        self._status.set_running_keys(running_keys, self._executor)
        self._status.summary.cpu_count = self._executor.get_capacity().cpu_count
        self._storage.wait_until_available()  # Task timeouts are paused during this call.
        self._storage.call_with_retry(partial(self._write_report, "running"))
        if len(self._unindexed) >= _RECORDS_PER_INDEX_PART:
            self._storage.call_with_retry(partial(add_to_index, self._output, self._unindexed))
            self._unindexed.clear()
        self._last_heartbeat_s = time.monotonic()

    def _publish_tables(self, excluded_keys: Collection[str] = ()) -> None:
        records = self._records if self._job.aggregates_rows else self._outdated | self._records
        included = [record for key, record in records.items() if key not in excluded_keys]
        output, history = self._plan.output, self._plan.settings_history
        builds = [TableBuild.from_records(output, table, included, history) for table in self._job.tables]
        builds = [build for build in builds if not self._storage.call_with_retry(build.is_published)]
        worker_storage, all_failures = StorageRetrier(self._output.owner_token, self._policy), []
        while builds:
            calls = [Call(partial(build.publish_table, worker_storage)) for build in builds]
            with closing(self._executor.run_calls(calls, lambda _: self._run_heartbeat([]))) as outcomes:
                failures = {index: outcome for index, outcome in outcomes if isinstance(outcome, TaskFailure)}
            for index, failure in failures.items():
                all_failures.append(failure)
                if failure.fatal_error or is_retry_limit_reached(all_failures):
                    message = f"cannot write the {builds[index].table.name} table in {output.root}"
                    raise failure.fatal_error or RunAbortedError(
                        redact_credentials(f"{message}: {describe_failures(all_failures)}")
                    )
            builds = [builds[index] for index in failures]

    def _report_error(self, error: BaseException) -> None:
        self._status.running_keys = ()
        self._write_report("stopped", "interrupted" if isinstance(error, KeyboardInterrupt) else str(error))
        if self._unindexed:
            add_to_index(self._output, self._unindexed)

    def _write_report(self, state: State, stop_reason: str | None = None) -> None:
        if state != "running":
            paths = [path for archive in self._archives for path in archive.list_visible_paths()]
            self._status.summary.superseded_paths = paths
        self._status.write_report(self._output, state, stop_reason and redact_credentials(stop_reason))
