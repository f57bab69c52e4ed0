"""A real `ray start --head` that binds to loopback only, with token authentication enabled."""

import os
import secrets
import signal
import subprocess
import sys
import tempfile
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from tests.servers import find_free_ports, wait_for_server

CHECKOUT = Path(__file__).parents[1]


@dataclass(frozen=True)
class RayHead:
    address: str
    dashboard: str
    environment: dict[str, str]

    def run_command(self, *command, cwd=CHECKOUT, **variables):
        """Run `command` with the head's environment and `variables`. Return the exit status and output."""
        result = subprocess.run(
            list(map(str, command)),
            cwd=cwd,
            env=self.environment | variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=600,
        )
        return result.returncode, result.stdout

    def submit_job(self, *entrypoint, **variables):
        command = ["ray", "job", "submit", "--address", self.dashboard, "--working-dir", "."]
        return self.run_command(*command, "--", *entrypoint, **variables)


@contextmanager
def start_ray_head(*flags, **variables):
    # Not under pytest's temporary directory: Ray's sockets need a short path.
    with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as home:
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")  # Disables Ray's cloud metadata probes.
        environment = {
            "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
            "HOME": home,
            "RAY_TMPDIR": home,
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
            "AWS_EC2_METADATA_DISABLED": "true",
            "GLOO_SOCKET_IFNAME": "lo",
            **variables,
        }
        names = ("port", "dashboard-port", "dashboard-agent-listen-port", "ray-client-server-port")
        ports = dict(zip(names, find_free_ports(len(names)), strict=True))
        command = ["ray", "start", "--head", "--block", "--object-store-memory=100000000", *flags]
        command += ["--min-worker-port=0", "--max-worker-port=0"]
        command += [f"--{name}={port}" for name, port in ports.items()]
        log = Path(home, "head.log")
        with log.open("w") as stream:
            head = subprocess.Popen(
                command,
                cwd=home,
                env=environment | {"PYTHONUNBUFFERED": "1"},
                stdout=stream,
                stderr=stream,
                start_new_session=True,
            )
        try:
            wait_for_server(lambda: "Ray runtime started" in log.read_text(), head, log)
            yield RayHead(
                f"127.0.0.1:{ports['port']}", f"http://127.0.0.1:{ports['dashboard-port']}", environment
            )
        finally:
            _kill_process_tree(head)


def _kill_process_tree(head):
    from ray.thirdparty_files import psutil

    with suppress(psutil.Error):
        for process in psutil.Process(head.pid).children(recursive=True):
            with suppress(psutil.Error):
                process.kill()
    with suppress(ProcessLookupError):
        os.killpg(head.pid, signal.SIGKILL)
    head.wait()
