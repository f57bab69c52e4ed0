"""Timeouts and retry limits."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from cluster.execution.executor import FailureKind, TaskFailure
from cluster.job import Item

BASE_TIMEOUT_S = 600.0
"""The timeout of an empty item. It covers a new worker's imports and kernel compilation."""
_TIMEOUT_S_PER_MB = 120.0
_RETRY_TIMEOUT_FACTOR = 4

_MAX_FAILURES = {"crash": 3, "memory": 3, "node": 5, "deadline": 2, "gpu_memory": 2, "error": 2}
"""By `FailureKind`: an item is not retried after this many failures of one kind."""


@dataclass(frozen=True, kw_only=True)
class RetryPolicy:
    """The user's fault-handling options. None of them changes a result."""

    scratch_directory: str | None = None
    """An absolute path on each worker, or None for its $TMPDIR."""
    timeout_scale: float = 1.0
    """Multiplies every timeout. 0 disables them."""
    store_wait_s: float = 300.0

    def compute_timeout_s(self, item: Item, failures: Sequence[TaskFailure] = ()) -> float | None:
        """Return the timeout of `item`, or None. It grows after a timeout, in case the item was only slow."""
        work_s = compute_work_timeout_s(item.size_bytes) if item.timeout_s is None else item.timeout_s
        factor = _RETRY_TIMEOUT_FACTOR if count_failures(failures, "deadline") else 1
        return (BASE_TIMEOUT_S + work_s) * factor * self.timeout_scale or None


def compute_work_timeout_s(size_bytes: int) -> float:
    """Return the timeout that `size_bytes` of input add. A megabyte of video can hold thousands of frames."""
    return size_bytes / 1e6 * _TIMEOUT_S_PER_MB


def count_failures(failures: Sequence[TaskFailure], kind: FailureKind) -> int:
    return sum(failure.kind == kind for failure in failures)


def is_retry_limit_reached(failures: Sequence[TaskFailure]) -> bool:
    return any(count_failures(failures, failure.kind) >= _MAX_FAILURES[failure.kind] for failure in failures)


def describe_failures(failures: Sequence[TaskFailure]) -> str:
    """Return each distinct cause in `failures` with its count, in order of first occurrence."""
    counts = Counter(failure.cause for failure in failures).items()
    return "; then ".join(cause if count == 1 else f"{cause} ({count} times)" for cause, count in counts)
