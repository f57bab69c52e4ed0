"""Queries on a cluster's nodes and autoscaler. Import this only inside a Ray session."""

import sys
from collections.abc import Callable

import ray
from ray.autoscaler.v2.utils import is_autoscaler_v2
from ray.core.generated.autoscaler_pb2 import GetClusterStatusReply  # type: ignore[attr-defined]
from ray.exceptions import GetTimeoutError, RayError, RayTaskError, RuntimeEnvSetupError
from ray.experimental.internal_kv import internal_kv_get_gcs_client
from ray.util.placement_group import PlacementGroup, placement_group, remove_placement_group
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from cluster.execution.resources import Resources

_POLL_INTERVAL_S = 1
_NODE_TIMEOUT_S = 900  # Longer than Ray's timeout for setting up a job's environment on a node.


def list_node_resources() -> list[Resources]:
    """Return each live node's total resources, including those in use."""
    return [node["Resources"] for node in ray.nodes() if node["Alive"]]


def request_autoscaling(request: Resources, worker_count: int, description: str) -> bool:
    """Wait until `worker_count` workers of size `request` fit. Return False if no autoscaler can add them.

    The autoscaler does not publish its node types, so this submits a placement group and reads its status.
    """
    if not is_autoscaler_v2(fetch_from_server=True):  # Version 1 does not report infeasible requests.
        return False
    print(f"asking the autoscaler for resources for {description}", file=sys.stderr)
    group = placement_group([request] * worker_count)
    try:
        while not group.wait(_POLL_INTERVAL_S):
            if _is_infeasible(group):
                return False
        return True
    finally:
        remove_placement_group(group)


def _is_infeasible(group: PlacementGroup) -> bool:
    status = GetClusterStatusReply.FromString(internal_kv_get_gcs_client().get_cluster_status())
    infeasible_requests = status.autoscaling_state.infeasible_gang_resource_requests
    return any(group.id.hex() in request.details for request in infeasible_requests)


def call_on_nodes(function: Callable[[], object], timeout_s: float) -> dict[str, ray.ObjectRef]:
    """Call `function` on each node with CPUs, even if busy. Wait up to `timeout_s`; return refs by node."""
    task = ray.remote(num_cpus=0, max_retries=0)(lambda: function())
    refs = {
        f"{node['NodeManagerHostname']} ({node['NodeID'][:8]})": task.options(
            scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
        ).remote()
        for node in ray.nodes()
        if node["Alive"] and node["Resources"].get("CPU")
    }
    ray.wait(list(refs.values()), num_returns=len(refs), timeout=timeout_s)
    return refs


def collect_node_errors(find_error: Callable[[], str | None]) -> dict[str, str]:
    """Call `find_error` on each node, and return the error messages by node name."""
    refs = call_on_nodes(find_error, _NODE_TIMEOUT_S)
    return {name: error for name, ref in refs.items() if (error := _get_node_error(ref))}


def _get_node_error(ref: ray.ObjectRef) -> str | None:
    try:
        return ray.get(ref, timeout=_POLL_INTERVAL_S)
    except GetTimeoutError:
        return f"did not respond within {_NODE_TIMEOUT_S} s; the storage may be hanging"
    except (RayTaskError, RuntimeEnvSetupError) as error:
        return f"cannot run this job's code: {str(error).strip().splitlines()[-1]}"
    except RayError:  # Losing a node or worker during the check does not prevent the run.
        return None
