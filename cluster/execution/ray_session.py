"""Connects to a Ray cluster, or starts an embedded Ray that binds to loopback only.

Ray reads some environment variables on import, so it is imported only after they are set.
"""

import functools
import logging
import os
import secrets
import site
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, chdir, contextmanager
from pathlib import Path
from typing import Any

from cluster.errors import StartupError, redact_credentials
from cluster.execution.executor import Executor
from cluster.faults.scratch import create_scratch_directory

_EMBEDDED_VARIABLES = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "",  # Otherwise Ray may report that reporting is disabled.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # On any system: bind to loopback and look up no route.
    "RAY_prestart_worker_first_driver": "0",  # Such workers lack the job's environment, and get no task.
    "GLOO_SOCKET_IFNAME": "lo",
    "NCCL_SOCKET_IFNAME": "lo",
}
_UPLOADED_SWITCHES = {
    "NUMBA_CACHE_LOCATOR_CLASSES": "cluster.execution.kernel_cache.ByCodeLocator,"
    "UserProvidedCacheLocator,InTreeCacheLocator,UserWideCacheLocator"
}


def is_submitted_job() -> bool:
    """Return whether this process was started by `ray job submit`."""
    return "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ


def is_in_uploaded_directory(path: str) -> bool:
    """Return whether `path` is in Ray's copy of a job's working directory, which Ray may delete."""
    return "/runtime_resources/working_dir_files/" in path


def is_embedded(address: str | None) -> bool:
    """Return whether `open_ray_session(address)` would start an embedded Ray."""
    return _resolve_address(address) == "local"


def _resolve_address(address: str | None) -> str:
    return address or os.environ.get("RAY_ADDRESS") or "local"


@contextmanager
def open_ray_session(address: str | None = None, cpu_count: int | None = None) -> Iterator[Executor]:
    """Yield an executor on the cluster at `address` or $RAY_ADDRESS, else on an embedded Ray with `cpus`."""
    address = _resolve_address(address)
    if address != "local" and cpu_count is not None:
        raise StartupError(
            f"--cpus is {cpu_count}, but it applies only to the embedded Ray; omit it on a cluster"
        )
    # Under `uv run`, Ray would upload the working directory and build an environment for the workers.
    with (
        _set_environment({"RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0"}),
        _start_embedded_ray(cpu_count) if address == "local" else _join_cluster(address),
    ):
        from cluster.execution.ray_executor import RayExecutor

        yield RayExecutor(is_elastic=address != "local")


@contextmanager
def _start_embedded_ray(cpu_count: int | None) -> Iterator[None]:
    user_home = str(Path.home())
    variables = {**_EMBEDDED_VARIABLES, "RAY_AUTH_TOKEN": _get_auth_token()}
    with create_scratch_directory() as ray_home, _set_environment(variables), ExitStack() as stack:
        from ray._private import ray_constants

        ray_constants.ENABLE_RAY_CLUSTER = False  # In case the caller has already imported Ray.
        # Ray probes cloud metadata addresses unless this file is in its home. No option disables that.
        Path(ray_home, "ray_bootstrap_config.yaml").write_text("{}")
        import_variables = {"PYTHONUSERBASE": site.getuserbase(), "PYTHONPATH": _build_python_path()}
        connection = _connect_to_ray(
            "local",
            num_cpus=cpu_count,
            resources={"TPU": 0},  # TPU detection queries a metadata server.
            include_dashboard=False,
            # With $TMPDIR in `ray_home`, a crashed worker's temporary files are deleted too.
            runtime_env={"env_vars": {"HOME": user_home, "TMPDIR": str(ray_home)}},
        )
        # Ray adds the working directory to the workers' import path, where user files could shadow modules.
        with _set_environment({"HOME": str(ray_home), **import_variables}), chdir(ray_home):
            stack.enter_context(connection)
        yield


def _join_cluster(address: str) -> AbstractContextManager[None]:
    # Ray rejects a variable that the job's runtime environment also sets. This process has inherited those.
    variables = _UPLOADED_SWITCHES if is_in_uploaded_directory(__file__) else {}
    missing = {name: value for name, value in variables.items() if name not in os.environ}
    return _connect_to_ray(address, runtime_env={"env_vars": missing} if missing else None)


@contextmanager
def _connect_to_ray(address: str, **options: Any) -> Iterator[None]:
    import ray

    try:
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False, **options)
    except Exception as error:
        action = "start Ray" if address == "local" else f"join the Ray cluster at {address}"
        raise StartupError(redact_credentials(f"cannot {action}: {error}")) from None
    try:
        yield
    finally:
        ray.shutdown()


@functools.cache
def _get_auth_token() -> str:
    """Return a token, so that Ray writes none to the home directory. Ray caches it for the process's life."""
    return os.environ.get("RAY_AUTH_TOKEN") or secrets.token_hex(32)


def _build_python_path() -> str:
    """Return the workers' $PYTHONPATH, so that they import this code even from an uninstalled checkout."""
    root = str(Path(__file__).resolve().parents[2])
    is_installed = root in (*site.getsitepackages(), site.getusersitepackages())
    inherited = [str(Path(path).resolve()) for path in os.getenv("PYTHONPATH", "").split(os.pathsep) if path]
    return os.pathsep.join(inherited if is_installed else [root, *inherited])


@contextmanager
def _set_environment(variables: Mapping[str, str]) -> Iterator[None]:
    previous = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables.keys() - previous:
            os.environ.pop(name, None)
        os.environ.update(previous)
