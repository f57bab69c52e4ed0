"""A worker group on Ray Train. Import this only inside a Ray session, which sets Ray's environment first."""

import signal
import tempfile
import threading
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import ray
import torch.distributed as dist
from ray.exceptions import RayActorError
from ray.train.backend import Backend
from ray.train.torch import TorchConfig
from ray.train.v2._internal.exceptions import WorkerGroupStartupTimeoutError
from ray.train.v2.api.config import FailureConfig, RunConfig, ScalingConfig
from ray.train.v2.api.exceptions import TrainingFailedError
from ray.train.v2.torch.torch_trainer import TorchTrainer
from ray.train.v2.torch.train_loop_utils import get_device
from ray.util.queue import Queue
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from cluster import formatting
from cluster.errors import NonRetryableError, RunAbortedError, redact_credentials
from cluster.execution.ray_nodes import list_node_resources, request_autoscaling
from cluster.storage import Location
from cluster.training.worker_group import WorkerContext, WorkerGroupConfig, require_schedulable_group

type MessageCallback = Callable[[Any], None]


def check_worker_group(group: WorkerGroupConfig) -> None:
    """Raise `StartupError` if `group` fits neither on the current nodes nor on any that can be added."""
    autoscale = partial(request_autoscaling, group.worker_resources, group.worker_count, str(group))
    require_schedulable_group(group, list_node_resources(), autoscale)


def run_worker_group[T](
    function: Callable[[WorkerContext], T],
    group: WorkerGroupConfig,
    storage: Location,
    on_message: MessageCallback,
    *,
    embedded: bool,
) -> tuple[T, int]:
    """Call `function` on every worker of `group`. Return rank 0's value and the restart count.

    Args:
        function: Called again on new workers after a failure, so it must resume from its own checkpoints.
        storage: A directory for Ray Train's state. Ray checks that every node can access it.
        on_message: Receives the workers' messages, and a line of text for each restart or wait.
        embedded: Whether Ray is embedded in this process, and must bind to loopback only.

    Raises:
        RunAbortedError: The restart limit was reached, or `function` raised `NonRetryableError`.
    """
    restart_count = 0
    with _open_message_queue(on_message) as send_message:
        while True:
            try:
                trainer = _build_trainer(function, group, storage, send_message, embedded)
                return _run_trainer(trainer), restart_count
            except TrainingFailedError as error:
                cause = _find_root_cause(error)
            if isinstance(cause, NonRetryableError):
                raise cause
            if isinstance(cause, WorkerGroupStartupTimeoutError):
                send_message(f"waiting for cluster resources for {group}")
                continue
            message = _describe_failure(cause)
            if restart_count == group.max_restarts:
                raise RunAbortedError(
                    f"{message} (after {formatting.format_count(restart_count, 'restart')})"
                )
            restart_count += 1
            send_message(f"{message}; restart {restart_count} of {group.max_restarts}")


def _build_trainer(
    function: Callable[[WorkerContext], Any],
    group: WorkerGroupConfig,
    storage: Location,
    send: MessageCallback,
    embedded: bool,
) -> TorchTrainer:
    config_type = _FileStoreConfig if embedded else TorchConfig
    return TorchTrainer(
        lambda: function(
            WorkerContext(device=str(get_device()), cpu_count=group.cpus_per_worker, send_message=send)
        ),
        torch_config=config_type(backend="nccl" if group.use_gpu else "gloo"),
        scaling_config=ScalingConfig(
            num_workers=group.worker_count, use_gpu=group.use_gpu, resources_per_worker=group.worker_resources
        ),
        run_config=RunConfig(
            name=uuid.uuid4().hex,
            storage_path=storage.path,
            storage_filesystem=storage.filesystem,
            # Ray would silently retry some failures indefinitely, so the caller counts the attempts.
            failure_config=FailureConfig(max_failures=0, controller_failure_limit=0),
        ),
    )


def _run_trainer(trainer: Any) -> Any:
    """Ray Train permanently replaces the SIGINT handler with one that exits with status 0. Undo both."""
    handler = signal.getsignal(signal.SIGINT)
    try:
        return trainer.fit().return_value
    except SystemExit:
        raise KeyboardInterrupt from None
    except RayActorError as error:
        raise TrainingFailedError("Ray Train's controller was lost") from error
    finally:
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGINT, handler)


def _find_root_cause(error: TrainingFailedError) -> Exception:
    """When one worker fails, its peers fail too, with a plain `RuntimeError`. Prefer any other exception."""
    causes = getattr(error, "worker_failures", {}).values() or [getattr(error, "controller_failure", error)]
    return min(
        causes, key=lambda cause: (not isinstance(cause, NonRetryableError), type(cause) is RuntimeError)
    )


def _describe_failure(cause: Exception) -> str:
    if hasattr(cause, "health_check_failure"):
        return "a worker crashed or was killed"
    first_line = str(cause).strip().partition("\n")[0]
    return redact_credentials(f"a worker failed with {type(cause).__name__}: {first_line}")


@contextmanager
def _open_message_queue(on_message: MessageCallback) -> Iterator[MessageCallback]:
    """Yield a send function for any process. `on_message` receives all messages, in order, before exit."""
    driver_affinity = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=True)
    queue = Queue(actor_options={"num_cpus": 0, "scheduling_strategy": driver_affinity})

    def consume_messages() -> None:
        while (message := queue.get()) is not None:
            on_message(message)

    consumer_thread = threading.Thread(target=consume_messages, daemon=True)
    consumer_thread.start()
    try:
        yield queue.put
    finally:
        queue.put(None)
        consumer_thread.join()
        queue.shutdown(force=True)


class _FileStoreConfig(TorchConfig):
    """Rendezvous through a file. Ray Train's TCP store listens on every interface, whatever its address."""

    @property
    def backend_cls(self) -> type[Backend]:
        return _FileStoreBackend


class _FileStoreBackend(Backend):
    share_cuda_visible_devices = True

    def on_start(self, worker_group: Any, backend_config: Any) -> None:
        # The embedded Ray's temporary directory is private, and is deleted with it.
        file, size = Path(tempfile.gettempdir(), f"rendezvous-{uuid.uuid4().hex}"), len(worker_group)
        arguments = (_join_process_group, backend_config.backend, file, size)
        ray.get([worker_group.execute_single_async(rank, *arguments, rank) for rank in range(size)])


def _join_process_group(backend: str, file: Path, size: int, rank: int) -> None:
    dist.init_process_group(backend, store=dist.FileStore(str(file), size), rank=rank, world_size=size)
