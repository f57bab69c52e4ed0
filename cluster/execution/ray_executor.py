"""An `Executor` on Ray tasks. Import this only inside a Ray session, which sets Ray's environment first."""

import functools
import os
import statistics
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import ray
from ray.exceptions import NodeDiedError, OutOfMemoryError, RayError, WorkerCrashedError
from ray.util.metrics import Counter, Gauge

from cluster import formatting
from cluster.execution.executor import (
    OUT_OF_MEMORY,
    Call,
    Capacity,
    Metric,
    Outcomes,
    PollCallback,
    TaskFailure,
    capture_outcome,
)
from cluster.execution.ray_nodes import call_on_nodes, list_node_resources
from cluster.faults.signals import restore_sigterm_handler

_TARGET_BATCH_S = 1.0
_MAX_BATCH_SIZE = 64
_DURATION_WINDOW_SIZE = 32
_POLL_INTERVAL_S = 0.5
_CANCEL_TIMEOUT_S = 5.0
_CLEANUP_TIMEOUT_S = 10.0
_CAPACITY_REFRESH_S = 3.0
_TASKS_IN_FLIGHT_PER_CPU = 2  # More than can run, so that no worker waits for the driver.
# An autoscaler sees only submitted tasks. `request_resources` is cheaper, but a cluster has only one such
# request, and it would keep the nodes running indefinitely after the driver is killed.
_TASKS_QUEUED_FOR_AUTOSCALER = 1000
# CUDA reads CUDA_VISIBLE_DEVICES once. If Ray set it per task, a reused worker would stay on the GPU of its
# first task, whichever GPU it is assigned later.
_ALL_GPUS_VISIBLE = {"env_vars": {"RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES": "1"}}
_FAILURES_BY_ERROR_TYPE = {
    OutOfMemoryError: OUT_OF_MEMORY,
    WorkerCrashedError: TaskFailure("its worker crashed or was killed", "crash"),
    NodeDiedError: TaskFailure("its node was lost", "node"),
}


@dataclass(frozen=True)
class RayExecutor:
    """Runs calls on the Ray instance that this process is connected to."""

    is_elastic: bool

    def __post_init__(self) -> None:
        restore_sigterm_handler()

    def get_capacity(self, *, gpu_nodes_only: bool = False) -> Capacity:
        nodes = [node for node in list_node_resources() if node.get("CPU", 0) >= 1]
        nodes = [node for node in nodes if node.get("GPU") or not gpu_nodes_only]
        # A cluster that scales from zero has no worker nodes until a task is submitted.
        cpu_counts = [int(node["CPU"]) for node in nodes] or [1]
        return Capacity(
            cpu_count=sum(cpu_counts),
            min_node_cpu_count=min(cpu_counts),
            max_node_cpu_count=max(cpu_counts),
            memory_bytes=int(sum(node.get("memory", 0) for node in nodes)) or None,
            gpu_count=int(sum(node.get("GPU", 0) for node in nodes)),
            is_elastic=self.is_elastic,
        )

    def run_calls(self, calls: Iterable[Call], on_poll: PollCallback | None = None) -> Outcomes:
        tasks = _TaskPool(list(calls))
        cpu_count, extra_task_count, refreshed_s = self.get_capacity().cpu_count, 0, time.monotonic()
        try:
            while tasks:
                if time.monotonic() - refreshed_s > _CAPACITY_REFRESH_S:
                    cpu_count, refreshed_s = self.get_capacity().cpu_count, time.monotonic()
                    # Not initially: short calls cannot be batched until some have been timed.
                    extra_task_count = _TASKS_QUEUED_FOR_AUTOSCALER if self.is_elastic else 0
                tasks.submit_batches(_TASKS_IN_FLIGHT_PER_CPU * cpu_count + extra_task_count, cpu_count)
                yield from tasks.collect_outcomes()
                if on_poll:
                    on_poll(tasks.list_running_indices())
        finally:
            if ray.is_initialized():
                tasks.cancel_tasks()

    def call_on_each_node(self, function: Callable[[], None]) -> None:
        if self.is_elastic:
            call_on_nodes(function, _CLEANUP_TIMEOUT_S)
        else:  # The embedded Ray is on this machine, and a signal may have terminated it.
            function()

    def record_metric(self, metric: Metric, value: float, tags: dict[str, str]) -> None:
        instrument = _get_instrument(metric, tuple(tags))
        if isinstance(instrument, Gauge):
            instrument.set(value, tags)
        elif value > 0:
            instrument.inc(value, tags)


@functools.cache
def _get_instrument(metric: Metric, tag_names: tuple[str, ...]) -> Counter | Gauge:
    """Ray prefixes each name with `ray_`, and appends `_total` to a counter's."""
    instrument_type = Counter if metric.is_counter else Gauge
    return instrument_type(f"steadytrack_{metric.name}", metric.description, tag_names)


class PendingQueue:
    """The calls not yet submitted, in order. Short calls are batched, since a task costs more than they do.

    Items run largest first, so recent durations are an upper bound for the next calls.
    """

    def __init__(self, calls: Sequence[Call]) -> None:
        self._calls, self._indices = calls, deque(range(len(calls)))
        self._durations_s: deque[float] = deque(maxlen=_DURATION_WINDOW_SIZE)

    def __len__(self) -> int:
        return len(self._indices)

    def record_duration(self, duration_s: float) -> None:
        self._durations_s.append(duration_s)

    def pop_batch(self, cpu_count: int) -> list[int]:
        """Return the next batch's indices. Batches shrink near the end, so that all CPUs finish together."""
        size = 1
        if self._durations_s:
            target_size = int(_TARGET_BATCH_S / max(statistics.fmean(self._durations_s), 1e-6))
            size = min(target_size, _MAX_BATCH_SIZE, len(self) // (4 * cpu_count))
        batch = [self._indices.popleft()]
        while len(batch) < size and _is_same_batch(self._calls[batch[0]], self._calls[self._indices[0]]):
            batch.append(self._indices.popleft())
        return batch

    def requeue_indices(self, indices: Sequence[int]) -> None:
        self._indices.extendleft(reversed(indices))


def _is_same_batch(first: Call, other: Call) -> bool:
    if (first.cpu_count, first.gpu_fraction) != (other.cpu_count, other.gpu_fraction):
        return False
    return first.is_batchable and other.is_batchable and first.shared_arguments is other.shared_arguments


def _get_assigned_gpu() -> int | None:
    if not (gpu_ids := ray.get_gpu_ids()):
        return None
    visible_ids = os.environ.get("CUDA_VISIBLE_DEVICES")
    return visible_ids.split(",").index(str(gpu_ids[0])) if visible_ids else int(gpu_ids[0])


def _run_batch(functions: Sequence[Callable[..., Any]], *arguments: Any) -> Iterator[Any]:
    """Yield None on starting, then each function's outcome and duration. A slow batch returns early."""
    yield None
    gpu_index, batch_start_s = _get_assigned_gpu(), time.monotonic()
    for function in functions:
        start_s = time.monotonic()
        outcome = capture_outcome(functools.partial(function, *arguments), gpu_index)
        yield outcome, time.monotonic() - start_s
        if time.monotonic() - batch_start_s > 2 * _TARGET_BATCH_S:
            return


# Ray would retry an out-of-memory kill indefinitely, so the caller counts the attempts. Workers are reused
# without limit, so that a GPU's context and the models on it are initialized once.
_batch_task: Any = ray.remote(max_retries=0, max_calls=0)(_run_batch)


@dataclass
class _Batch:
    indices: deque[int]
    """The unfinished calls. The first is the running one."""
    start_s: float | None = None
    """When the running call started, by `_TaskPool._clock_s`. None while the task is queued."""


class _TaskPool:
    """Submits calls in batches, and enforces each call's timeout from when it starts."""

    def __init__(self, calls: Sequence[Call]) -> None:
        self._calls, self._pending = calls, PendingQueue(calls)
        self._batches: dict[Any, _Batch] = {}
        self._argument_refs: dict[int, list[ray.ObjectRef]] = {}
        self._clock_s = 0.0  # Advances only in `ray.wait`, so that a blocked driver times out no call.

    def __bool__(self) -> bool:
        return bool(self._pending or self._batches)

    def list_running_indices(self) -> list[int]:
        batches = self._batches.values()
        return [batch.indices[0] for batch in batches if batch.start_s is not None and batch.indices]

    def submit_batches(self, max_task_count: int, cpu_count: int) -> None:
        while self._pending and len(self._batches) < max_task_count:
            indices = self._pending.pop_batch(cpu_count)
            call = self._calls[indices[0]]
            if (key := id(call.shared_arguments)) not in self._argument_refs:
                self._argument_refs[key] = [ray.put(value) for value in call.shared_arguments]
            gpu_options = (
                {"num_gpus": call.gpu_fraction, "runtime_env": _ALL_GPUS_VISIBLE} if call.gpu_fraction else {}
            )
            task = _batch_task.options(num_cpus=call.cpu_count, **gpu_options)
            stream = task.remote(
                [self._calls[index].function for index in indices], *self._argument_refs[key]
            )
            self._batches[stream] = _Batch(deque(indices))

    def collect_outcomes(self) -> list[tuple[int, Any]]:
        """Wait up to one poll interval. Return the index and outcome of each finished or timed-out call."""
        start_s = time.monotonic()
        ready, not_ready = ray.wait(list(self._batches), timeout=_POLL_INTERVAL_S)
        if ready and not_ready:
            ready += ray.wait(not_ready, num_returns=len(not_ready), timeout=0)[0]
        self._clock_s += min(time.monotonic() - start_s, 2 * _POLL_INTERVAL_S)  # Longer if suspended.
        outcomes = [outcome for stream in ready for outcome in self._read_stream(stream)]
        for stream, batch in list(self._batches.items()):
            if batch.start_s is not None and batch.indices:
                timeout_s = self._calls[batch.indices[0]].timeout_s
                if timeout_s and self._clock_s - batch.start_s > timeout_s:
                    failure = TaskFailure(
                        f"timed out after {formatting.format_duration(timeout_s)}", "deadline"
                    )
                    outcomes += self._abort_batch(stream, failure)
        return outcomes

    def cancel_tasks(self) -> None:
        """Kill all tasks. Queued tasks are cancelled first, or they would start on the freed CPUs."""
        streams = sorted(self._batches, key=lambda stream: self._batches[stream].start_s is not None)
        for stream in streams:
            ray.cancel(stream, force=True)
        if completions := [stream.completed() for stream in streams]:
            ray.wait(completions, num_returns=len(completions), timeout=_CANCEL_TIMEOUT_S)

    def _read_stream(self, stream: Any) -> Iterator[tuple[int, Any]]:
        batch = self._batches[stream]
        while True:
            try:
                message = ray.get(next(stream))
            except StopIteration:
                self._pending.requeue_indices(self._batches.pop(stream).indices)
                return
            except RayError as error:
                yield from self._abort_batch(stream, _convert_ray_error(error))
                return
            batch.start_s = self._clock_s
            if message is not None:
                outcome, duration_s = message
                self._pending.record_duration(duration_s)
                yield batch.indices.popleft(), outcome
            if not stream.next_ready():
                return

    def _abort_batch(self, stream: Any, failure: TaskFailure) -> list[tuple[int, TaskFailure]]:
        """Kill the task, return `failure` for its running call, and requeue the remaining calls."""
        ray.cancel(stream, force=True)  # Without `force`, a call that hangs in C is never cancelled.
        indices = list(self._batches.pop(stream).indices)
        self._pending.requeue_indices(indices[1:])
        return [(index, failure) for index in indices[:1]]


def _convert_ray_error(error: RayError) -> TaskFailure:
    last_line = str(error).strip().rpartition("\n")[2]
    return _FAILURES_BY_ERROR_TYPE.get(type(error)) or TaskFailure(
        f"{type(error).__name__}: {last_line}", "crash"
    )
