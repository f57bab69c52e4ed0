"""The real embedded Ray. Startup takes seconds, so each test has several checks."""

import ipaddress
import json
import os
import signal
import subprocess
import sys
import time
from contextlib import nullcontext, suppress
from functools import partial
from pathlib import Path

import pytest

from cluster.driver import run_plan
from cluster.errors import StartupError
from cluster.execution.executor import Call
from cluster.execution.ray_session import open_ray_session
from cluster.plan import make_plan
from cluster.storage import parse_location
from tests.cluster.text_job import list_items, make_job, read_files, read_rows, write_files

CHECKOUT = Path(__file__).parents[2]


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """An empty home directory and no RAY_ variables, as on a user's machine."""
    for name in [name for name in os.environ if name.startswith("RAY_")]:
        monkeypatch.delenv(name)
    (tmp_path / "home").mkdir()
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    return tmp_path / "home"


def list_descendants(pid):
    from ray.thirdparty_files import psutil

    return psutil.Process(pid).children(recursive=True)


def wait_until(condition):
    end_s = time.monotonic() + 180
    while not condition():
        assert time.monotonic() < end_s, "condition is still false after 180 s"
        time.sleep(0.05)


def test_embedded_ray_is_isolated_and_survives_crashes(tmp_path, home):
    texts = {"a/1.txt": "fine", "b/1.txt": "crash", "c/1.txt": "crash once", "d/1.txt": "bad"}
    items = list_items(parse_location(str(write_files(tmp_path / "in", texts))))
    environment = dict(os.environ)
    with open_ray_session(cpu_count=2) as executor:
        plan = make_plan(make_job(), items, parse_location(str(tmp_path / "out")))
        summary = run_plan(plan, lambda: nullcontext(executor), cpus_per_task=2)

        calls = [Call(partial(os.getenv, "OMP_NUM_THREADS"), 2)] * 20
        thread_counts = [value for _, value in executor.run_calls(calls)]

        addresses, daemon_homes = [], set()
        for process in list_descendants(os.getpid()):
            with suppress(Exception):  # The process may have exited.
                for connection in process.net_connections():
                    addresses += [address.ip for address in (connection.laddr, connection.raddr) if address]
                if process.name() == "gcs_server":
                    daemon_homes.add(Path(process.environ()["HOME"]))
        assert [(directory / "ray_bootstrap_config.yaml").exists() for directory in daemon_homes] == [True]

    assert summary.failures == {"b": "b: its worker crashed or was killed (3 times)", "d": "d: bad text"}
    assert read_files(tmp_path / "out/texts") == {"a/1.txt": "FINE", "c/1.txt": "CRASH ONCE"}
    rows = read_rows(tmp_path / "out", "folders")
    assert {row["key"]: row["error"] for row in rows if row["error"]} == summary.failures
    assert (rows[0]["threads"], rows[0]["home"]) == (2, str(home))
    assert thread_counts == [environment.get("OMP_NUM_THREADS", "2")] * 20
    assert addresses
    assert all(ipaddress.ip_address(address.removeprefix("::ffff:")).is_loopback for address in addresses)
    assert list(home.iterdir()) == []
    assert not any(directory.exists() for directory in daemon_homes)
    assert os.environ["HOME"] == str(home)


def test_killed_driver_loses_only_running_items(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setenv("RAY_TMPDIR", "/tmp")  # Ray's sockets need a short path.
    trigger_file, output = tmp_path / "trigger", tmp_path / "out"
    texts = {
        "a/1.txt": "first " * 200,
        "b/1.txt": "second " * 100,
        "c/1.txt": f"wait for {trigger_file}",
        "d/1.txt": "last",
    }
    command = [sys.executable, "-m", "tests.cluster.text_job", "--cpus", "1"]
    command += ["--input", str(write_files(tmp_path / "in", texts)), "--output", str(output)]
    with subprocess.Popen(command, cwd=CHECKOUT, stderr=subprocess.PIPE, text=True) as driver:
        try:
            assert any("ok: b" in line for line in driver.stderr)
            ray_processes = list_descendants(driver.pid)
            workers = [process for process in ray_processes if "Agent" not in " ".join(process.cmdline())]
        finally:
            driver.send_signal(signal.SIGKILL)
    assert json.loads((output / "run.json").read_text())["state"] == "running"
    assert "c/1.txt" not in read_files(output / "texts")
    assert list(tmp_path.glob("steadytrack-scratch-*"))
    killed_at_ns = time.time_ns()

    def has_exited(process):
        with suppress(Exception):  # The process has exited.
            return not process.is_running() or process.status() == "zombie"
        return True

    wait_until(lambda: all(map(has_exited, workers)))
    for process in ray_processes:  # Ray's agents would stay idle for a minute before exiting.
        with suppress(Exception):
            process.kill()
    trigger_file.touch()
    rerun = subprocess.run(command, cwd=CHECKOUT, capture_output=True, text=True)
    assert rerun.returncode == 0, rerun.stderr
    assert not list(tmp_path.glob("steadytrack-*"))
    assert read_files(output / "texts") == {path: text.upper() for path, text in texts.items()}
    rows = read_rows(output, "folders")
    assert [row["key"] for row in rows] == ["a", "b", "c", "d"]
    assert [row["at_ns"] > killed_at_ns for row in rows[:3]] == [False, False, True]
    assert len(read_rows(output, "words")) == sum(len(text.split()) for text in texts.values())


def test_cpus_option_is_rejected_on_cluster(monkeypatch):
    monkeypatch.setenv("RAY_ADDRESS", "127.0.0.1:9")
    with pytest.raises(StartupError, match="--cpus"), open_ray_session(cpu_count=2):
        pass


def test_reused_worker_receives_assigned_gpu(monkeypatch):
    """Ray's GPUs are logical resources, so the test can declare GPUs that do not exist."""
    monkeypatch.setenv("RAY_OVERRIDE_RESOURCES", '{"GPU": 2}')
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5,3")

    def get_worker_state():
        from cluster.execution.executor import ASSIGNED_GPU

        return ASSIGNED_GPU.get(), os.environ["CUDA_VISIBLE_DEVICES"], os.environ["HOME"], os.getpid()

    with open_ray_session(cpu_count=1) as executor:
        capacity = executor.get_capacity(gpu_nodes_only=True)
        states = [
            value
            for fraction in (0.5, 0.5, 1, 0)
            for _, value in executor.run_calls([Call(get_worker_state, 1, fraction)])
        ]
    assert (capacity.gpu_count, capacity.is_elastic) == (2, False)
    assert [gpu in (0, 1) for gpu, *_ in states] == [True, True, True, False]
    assert {value[1:3] for value in states} == {("5,3", os.environ["HOME"])}
    assert states[0][-1] == states[1][-1]
