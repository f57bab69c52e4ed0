"""The retry loop: runs items until each has a record or has reached its retry limit."""

from collections import Counter, defaultdict
from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial

from cluster.errors import redact_credentials
from cluster.execution.executor import Call, Executor, TaskFailure
from cluster.faults.policy import count_failures, describe_failures, is_retry_limit_reached
from cluster.job import Item
from cluster.output.commit import EarlierResult, RunContext, run_attempt
from cluster.output.records import Record

_MAX_RECORD_ATTEMPTS = 3

type KeysCallback = Callable[[Sequence[str]], None]


class RetryLoop:
    """Retries a failed item after the others, in a task of its own. Both mappings are by item key."""

    def __init__(
        self,
        context: RunContext,
        executor: Executor,
        cpu_counts: Mapping[str, int],
        earlier_results: Mapping[str, EarlierResult],
    ) -> None:
        self._context, self._shared_arguments, self._executor = context, (context,), executor
        self._cpu_counts, self._earlier_results = cpu_counts, earlier_results
        self._failures: dict[str, list[TaskFailure]] = defaultdict(list)
        self._record_attempt_counts = Counter[str]()

    def run_items(
        self, items: Sequence[Item], on_poll: KeysCallback
    ) -> Generator[tuple[Item, Record | TaskFailure | str]]:
        """Yield each failed attempt, and once per item its record, or its error if no record was written.

        `on_poll` is called periodically with the keys of the running items.
        """
        while items:
            retry_items = []
            calls = list(map(self._build_call, items))
            with closing(self._executor.run_calls(calls, partial(_report_keys, on_poll, items))) as outcomes:
                for index, outcome in outcomes:
                    item = items[index]
                    if not isinstance(outcome, TaskFailure):
                        yield item, outcome
                    elif outcome.fatal_error:
                        raise outcome.fatal_error
                    elif not (error := self._get_final_error(item)):
                        self._failures[item.key].append(outcome)
                        retry_items.append(item)
                        yield item, outcome
                    else:
                        self._record_attempt_counts[item.key] += 1
                        if self._record_attempt_counts[item.key] < _MAX_RECORD_ATTEMPTS:
                            retry_items.append(item)
                        else:
                            yield (
                                item,
                                redact_credentials(f"{error} (no row could be written: {outcome.cause})"),
                            )
            items = retry_items

    def is_retryable(self, item: Item) -> bool:
        return self._get_final_error(item) is None

    def _get_final_error(self, item: Item) -> str | None:
        """Return the error to record for `item`, or None if it may still be attempted."""
        failures = self._failures.get(item.key, [])
        if not item.problem and is_retry_limit_reached(failures):
            return redact_credentials(f"{item.key}: {describe_failures(failures)}")
        return redact_credentials(item.problem) if item.problem else None

    def _build_call(self, item: Item) -> Call:
        failures, error = self._failures.get(item.key, []), self._get_final_error(item)
        cpu_count, gpu_fraction = self._cpu_counts.get(item.key, 1), self._context.job.task_gpu_fraction
        if error:
            cpu_count, gpu_fraction = 1, 0
        elif count_failures(failures, "gpu_memory"):
            gpu_fraction = 1
        # Request 4x the CPUs after each out-of-memory kill, so that Ray co-schedules fewer tasks.
        if not error and (oom_count := count_failures(failures, "memory")):
            capacity = self._executor.get_capacity(gpu_nodes_only=gpu_fraction > 0)
            cpu_count = max(cpu_count, min(cpu_count * 4**oom_count, capacity.min_node_cpu_count))
        if self._record_attempt_counts[item.key] == _MAX_RECORD_ATTEMPTS - 1:
            item = replace(item, problem=error)  # Passing its files through fails too, so read none.
        earlier_result = self._earlier_results.get(item.key)
        return Call(
            partial(run_attempt, item=item, cpu_count=cpu_count, earlier_result=earlier_result, error=error),
            cpu_count,
            gpu_fraction,
            shared_arguments=self._shared_arguments,
            timeout_s=self._context.policy.compute_timeout_s(item, failures),
            is_batchable=not failures and item.key not in self._record_attempt_counts,
        )


def _report_keys(on_poll: KeysCallback, items: Sequence[Item], indices: Sequence[int]) -> None:
    on_poll([items[index].key for index in indices])
