"""Checks, before any work starts, that the nodes have the required resources and share the storage."""

import io
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from itertools import takewhile
from pathlib import Path

from pyarrow import ArrowException

from cluster import formatting
from cluster.errors import StartupError, redact_credentials
from cluster.execution.executor import Call, Executor, TaskFailure
from cluster.execution.resources import build_resource_request, count_schedulable_workers
from cluster.job import Item
from cluster.output.layout import STATE
from cluster.storage import Location, translate_storage_errors

_SOURCE_SAMPLE_SIZE = 16
_MAX_LISTED_NODES = 5
_SHARED_STORAGE_HINT = "use a path that every node shares, or a URI"


@contextmanager
def run_preflight_checks(
    session: AbstractContextManager[Executor],
    items: Sequence[Item],
    output: Location,
    *,
    cpus_per_task: int | None = None,
    task_gpus: float = 0,
) -> Iterator[Executor]:
    """Enter `session`. Raise `StartupError` unless a task fits and all nodes reach `items` and `output`."""
    with session as executor:
        if executor.get_capacity().is_elastic:
            _require_schedulable_task(cpus_per_task or 1, task_gpus if items else 0)
        require_shared_storage(executor, items, output)
        yield executor


def _require_schedulable_task(cpu_count: int, gpu_fraction: float) -> None:
    from cluster.execution.ray_nodes import list_node_resources, request_autoscaling

    request = build_resource_request(cpu_count, gpu_fraction)
    task = f"a task with {formatting.format_count(cpu_count, 'CPU')}{' and a GPU' if gpu_fraction else ''}"
    if not (
        count_schedulable_workers(request, list_node_resources()) or request_autoscaling(request, 1, task)
    ):
        raise StartupError(f"no node of the cluster can hold {task}, and no autoscaler can add one")


def require_gpus(executor: Executor, gpu_fraction: float, check: Callable[[], None] | None) -> None:
    """Raise `StartupError` unless a GPU exists and `check` passes on a worker with `gpu_fraction` of it.

    On a cluster, `run_preflight_checks` has already waited for a GPU node.
    """
    if not executor.get_capacity().gpu_count:
        raise StartupError(f"--gpus-per-task is {gpu_fraction:g}, but Ray finds no GPU")
    ((_, error),) = executor.run_calls([Call(partial(_run_gpu_check, check), gpu_fraction=gpu_fraction)])
    if error:
        raise StartupError(f"cannot use the GPU: {error.cause if isinstance(error, TaskFailure) else error}")


def _run_gpu_check(check: Callable[[], None] | None) -> str | None:
    try:
        return check() if check else None
    except StartupError as error:
        return str(error)


def require_shared_storage(executor: Executor, items: Sequence[Item], output: Location) -> None:
    """Raise `StartupError` unless every node can read and write `output`, and find the sources of `items`."""
    if not executor.get_capacity().is_elastic:
        return
    from cluster.execution.ray_nodes import collect_node_errors

    with translate_storage_errors("read the input"):
        signatures = {source: _get_signature(source) for source in _sample_sources(items)}
    with translate_storage_errors(f"write to the output {output}"), _create_probe_file(output) as probe:
        errors = collect_node_errors(partial(_find_storage_error, signatures, output, probe))
    if errors:
        first_error = next(iter(errors.values()))
        nodes = sorted(name for name, error in errors.items() if error == first_error)
        names = formatting.join_truncated(nodes, _MAX_LISTED_NODES, ", ")
        raise StartupError(redact_credentials(f"{'nodes' if nodes[1:] else 'node'} {names} {first_error}"))


def _sample_sources(items: Sequence[Item]) -> list[Location]:
    """Return evenly spaced sources, and one per bucket or top-level directory: a manifest can mix them."""
    sources = [source for item in items if not item.problem for source in item.sources]
    by_root = {(source.prefix, source.path.lstrip("/").partition("/")[0]): source for source in sources}
    return list(dict.fromkeys([*sources[:: len(sources) // _SOURCE_SAMPLE_SIZE + 1], *by_root.values()]))


def _find_storage_error(
    signatures: Mapping[Location, int | str], output: Location, probe: Location
) -> str | None:
    """On a node, return how its view of the storage differs from the driver's `probe` and `signatures`."""
    action = f"access the output {output}"
    try:
        if not probe.exists():
            return f"cannot {action}; {_SHARED_STORAGE_HINT}"
        action = f"write to the output {output}"
        node_probe = probe.parent / f"{probe.name}-{uuid.uuid4().hex}"
        node_probe.write(io.BytesIO(), probe.parent)
        node_probe.delete()
        for source, signature in signatures.items():
            action = f"access the input {source}"
            if _get_signature(source) != signature:
                return f"cannot {action} as the driver does; {_SHARED_STORAGE_HINT}"
    except (OSError, ArrowException) as error:
        return f"cannot {action}: {error}"
    return None


def _get_signature(source: Location) -> int | str:
    """Return a file's size, else the entry's type. Mounts of one store can disagree on modification times."""
    info = source.get_info()
    return info.size if info.is_file else info.type.name


@contextmanager
def _create_probe_file(output: Location) -> Iterator[Location]:
    """Yield a new empty file in `output`. On exit, delete it and the directories created for it."""
    probe = output / STATE / f"probe-{uuid.uuid4().hex}"
    parents = Path(probe.path).parents if output.is_local else ()
    new_directories = list(takewhile(lambda directory: not directory.exists(), parents))
    try:
        probe.write(io.BytesIO(), probe.parent)
        yield probe
    finally:
        with suppress(OSError):
            probe.delete()
            for directory in new_directories:
                directory.rmdir()
