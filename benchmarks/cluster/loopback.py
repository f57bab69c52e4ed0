"""A multi-node Ray cluster on the local host, which makes no external connections."""

import os
import secrets
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil

_FAST_HEALTH_CHECKS = {
    "health_check_initial_delay_ms": 0,
    "health_check_period_ms": 500,
    "health_check_failure_threshold": 3,
}


class LoopbackCluster:
    """A head node that runs no tasks, and worker nodes with one CPU each."""

    def __init__(self, cluster: Any) -> None:
        self._cluster = cluster
        self.address: str = cluster.address

    def scale_up(self, node_count: int) -> None:
        while len(self._cluster.worker_nodes) < node_count:
            self._cluster.add_node(num_cpus=1, resources={"TPU": 0})

    def find_busy_workers(self) -> dict[int, Any]:
        """Return the node of each worker that is processing items, keyed by the worker's process id."""
        nodes_by_pid = {}
        for node in self._cluster.worker_nodes:
            for child in _get_raylet(node).children():
                with suppress(psutil.Error):
                    if "_run_batch" in "".join(child.cmdline()[:1]):  # Ray titles a worker after its task.
                        nodes_by_pid[child.pid] = node
        return nodes_by_pid

    def kill_node(self, node: Any) -> None:
        """Kill all processes of `node` at once, to simulate a power failure."""
        raylet = _get_raylet(node)
        for process in (raylet, *raylet.children(recursive=True)):
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self._cluster.remove_node(node, allow_graceful=False)


@contextmanager
def start_loopback_cluster() -> Iterator[LoopbackCluster]:
    """Yield a cluster. This process's environment changes permanently, so that child drivers can connect."""
    assert "ray" not in sys.modules, "ray is already imported, and reads its environment only on import"
    # Unix socket paths have a length limit, so the directory is in /tmp.
    with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as home:
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")  # Else Ray probes cloud metadata addresses.
        os.environ.pop("RAY_ADDRESS", None)
        os.environ.update(
            HOME=home,
            RAY_TMPDIR=home,
            RAY_AUTH_TOKEN=secrets.token_hex(32),
            RAY_USAGE_STATS_ENABLED="0",
            RAY_USAGE_STATS_REPORT_URL="",
            RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
            RAY_ENABLE_UV_RUN_RUNTIME_ENV="0",
            AWS_EC2_METADATA_DISABLED="true",
        )
        from ray.cluster_utils import Cluster

        head = {"num_cpus": 0, "resources": {"TPU": 0}, "include_dashboard": False}
        cluster = Cluster(True, head_node_args={**head, "_system_config": _FAST_HEALTH_CHECKS})
        loopback = LoopbackCluster(cluster)
        try:
            yield loopback
        finally:
            for node in (*cluster.worker_nodes, cluster.head_node):
                loopback.kill_node(node)
            cluster.shutdown()


def _get_raylet(node: Any) -> psutil.Process:
    return psutil.Process(node.all_processes["raylet"][0].process.pid)
