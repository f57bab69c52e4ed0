"""The `Executor` protocol, and a serial implementation."""

from collections.abc import Callable, Generator, Iterable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, Protocol

from cluster.errors import GpuOutOfMemoryError, RunAbortedError

ASSIGNED_GPU: ContextVar[int | None] = ContextVar("assigned_gpu", default=None)
"""During a call that requested a GPU: the index of its GPU among those visible to the process."""

type FailureKind = Literal["crash", "memory", "node", "deadline", "gpu_memory", "error"]
type PollCallback = Callable[[Sequence[int]], None]
type Outcomes = Generator[tuple[int, Any]]


@dataclass(frozen=True, kw_only=True)
class Capacity:
    """The total resources of the worker nodes."""

    cpu_count: int
    min_node_cpu_count: int
    max_node_cpu_count: int
    memory_bytes: int | None = None
    gpu_count: int = 0
    is_elastic: bool = False
    """Whether more nodes can join. False for a single machine."""


@dataclass(frozen=True)
class Call:
    """A function to run on a worker, and the CPUs and fraction of one GPU that it requests."""

    function: Callable[..., Any]
    cpu_count: int = 1
    gpu_fraction: float = 0
    shared_arguments: tuple[Any, ...] = ()
    """The function's arguments. A tuple object that several calls hold is sent to the workers once."""
    timeout_s: float | None = None
    """Measured from when the call starts on a worker."""
    is_batchable: bool = False
    """Whether it may share a task with other calls. If one crashes, it may be rerun or reported as failed."""


@dataclass(frozen=True)
class TaskFailure:
    """The outcome of a call that raised an exception, or whose worker died."""

    cause: str
    kind: FailureKind = "error"
    fatal_error: RunAbortedError | None = None
    """The exception that the call raised, if it must abort the run."""


OUT_OF_MEMORY = TaskFailure("its worker ran out of memory", "memory")


@dataclass(frozen=True)
class Metric:
    """A counter, which sums its values, or a gauge, which keeps the last."""

    name: str
    description: str
    is_counter: bool


class Executor(Protocol):
    def get_capacity(self, *, gpu_nodes_only: bool = False) -> Capacity: ...

    def run_calls(self, calls: Iterable[Call], on_poll: PollCallback | None = None) -> Outcomes:
        """Start `calls` in order, and yield each one's index and value (or `TaskFailure`) as it ends.

        `on_poll` is called periodically with the running calls' indices. Closing the generator cancels them.
        """

    def call_on_each_node(self, function: Callable[[], None]) -> None:
        """Call the cleanup `function` on every node, ignoring nodes that fail or time out."""

    def record_metric(self, metric: Metric, value: float, tags: dict[str, str]) -> None: ...


@dataclass(frozen=True)
class SerialExecutor:
    """Runs calls sequentially in this process, for tests and debugging. Ignores timeouts."""

    cpu_count: int = 1
    gpu_count: int = 0

    def get_capacity(self, *, gpu_nodes_only: bool = False) -> Capacity:
        count = self.cpu_count
        return Capacity(
            cpu_count=count, min_node_cpu_count=count, max_node_cpu_count=count, gpu_count=self.gpu_count
        )

    def run_calls(self, calls: Iterable[Call], on_poll: PollCallback | None = None) -> Outcomes:
        for index, call in enumerate(calls):
            if on_poll:
                on_poll([index])
            function = partial(call.function, *call.shared_arguments)
            yield index, capture_outcome(function, 0 if call.gpu_fraction else None)

    def call_on_each_node(self, function: Callable[[], None]) -> None:
        function()

    def record_metric(self, metric: Metric, value: float, tags: dict[str, str]) -> None:
        pass


def capture_outcome(function: Callable[[], Any], gpu_index: int | None) -> Any:
    """Call `function` with `ASSIGNED_GPU` set to `gpu_index`. Return its value, or a `TaskFailure`."""
    try:
        with ASSIGNED_GPU.set(gpu_index):
            return function()
    except GpuOutOfMemoryError:
        return TaskFailure("the GPU ran out of memory", "gpu_memory")
    except MemoryError:
        return OUT_OF_MEMORY
    except RunAbortedError as error:
        return TaskFailure(str(error), fatal_error=error)
    except Exception as error:
        return TaskFailure(f"{type(error).__name__}: {error}")
