"""Crashes, hangs and signals on a real Ray. Startup takes seconds, so each test has several checks."""

import json
import re
import signal
import subprocess
import sys
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from http.client import HTTPConnection
from time import sleep

from cluster.driver import run_plan
from cluster.execution.executor import Call, TaskFailure
from cluster.execution.ray_executor import PendingQueue
from cluster.execution.ray_session import open_ray_session
from cluster.faults.policy import RetryPolicy
from cluster.plan import make_plan
from cluster.storage import parse_location
from tests.cluster.text_job import list_items, make_job, read_rows, write_files
from tests.ray_head import CHECKOUT, start_ray_head
from tests.servers import find_free_ports, wait_for_server

COUNT_QUEUED_TASKS_SCRIPT = """
import ray, sys
from ray.autoscaler.v2.sdk import get_cluster_status
ray.init(sys.argv[1], logging_level="ERROR")
demands = get_cluster_status(sys.argv[1]).resource_demands.ray_task_actor_demand
print(sum(bundle.count for demand in demands for bundle in demand.bundles_by_count))
"""


def test_batch_isolates_failures_and_timeout_excludes_queueing(tmp_path, monkeypatch):
    texts = {f"{index:03d}/1.txt": "fine" for index in range(120)}
    texts |= {"020/1.txt": "exit", "030/1.txt": "hang"}
    items = list_items(parse_location(str(write_files(tmp_path / "in", texts))))
    items = [item if item.key == "030" else replace(item, timeout_s=10**6) for item in items]
    batches, pop_batch = [], PendingQueue.pop_batch
    monkeypatch.setattr(
        PendingQueue, "pop_batch", lambda *args: batches.append(pop_batch(*args)) or batches[-1]
    )
    monkeypatch.setattr("cluster.faults.policy._RETRY_TIMEOUT_FACTOR", 1)
    policy = RetryPolicy(scratch_directory=str(tmp_path / "scratch"), timeout_scale=1 / 600)
    with open_ray_session("local", cpu_count=1) as executor:
        queued_outcomes = dict(executor.run_calls([Call(partial(sleep, 4)), Call(int, timeout_s=2)]))
        plan = make_plan(make_job(), items, parse_location(str(tmp_path / "out")))
        # Only the hanging item may time out, however slowly the worker that records its failure starts.
        compute_timeout_s = RetryPolicy.compute_timeout_s
        monkeypatch.setattr(
            RetryPolicy,
            "compute_timeout_s",
            lambda *args: compute_timeout_s(*args) if len(args[2]) < 2 else None,
        )
        summary = run_plan(plan, lambda: nullcontext(executor), policy=policy)

    assert not isinstance(queued_outcomes[1], TaskFailure)
    assert summary.failures == {
        "020": "020: its worker crashed or was killed (3 times)",
        "030": "030: timed out after 1.0 s (2 times)",
    }
    assert all(any(index in batch and len(batch) > 2 for batch in batches) for index in (20, 30))
    rows = read_rows(tmp_path / "out", "folders")
    assert (len(rows), {row["key"]: row["error"] for row in rows if row["error"]}) == (120, summary.failures)
    assert list((tmp_path / "scratch").iterdir()) == []


def test_cluster_demand_metrics_and_sigterm(tmp_path):
    texts = {f"{index:03d}/1.txt": f"wait for {tmp_path}/never" for index in range(100)}
    texts |= {"good/1.txt": "word " * 200, "bad/1.txt": "bad", "bad/2.txt": "word " * 200}
    output, scratch, log, (port,) = (
        tmp_path / "out",
        tmp_path / "scratch",
        tmp_path / "log",
        find_free_ports(1),
    )
    command = [sys.executable, "-m", "tests.cluster.text_job", "--output", output, "--scratch", scratch]
    command += ["--input", write_files(tmp_path / "in", texts)]

    def fetch_metrics():
        connection = HTTPConnection("127.0.0.1", port)
        token = head.environment["RAY_AUTH_TOKEN"]
        connection.request("GET", "/metrics", headers={"Authorization": f"Bearer {token}"})
        text = connection.getresponse().read().decode()
        samples = re.findall(
            r'^ray_steadytrack_(\w+){(?:.*status="(\w+)")?.*verb="uppercase".*} (.+)', text, re.M
        )
        return {f"{name} {status}".strip(): float(value) for name, status, value in samples}

    expected = {"items_total ok": 1, "items_total failed": 1, "items_remaining": 100, "items_running": 1}
    flags = ("--num-cpus=1", "--include-dashboard=false", f"--metrics-export-port={port}")
    with start_ray_head(*flags, RAY_metrics_report_interval_ms="500") as head, log.open("w") as stream:
        command += ["--ray-address", head.address]
        with subprocess.Popen(command, cwd=CHECKOUT, env=head.environment, stderr=stream) as driver:
            try:
                wait_for_server(lambda: expected.items() <= fetch_metrics().items(), driver, log)
                count_queued_tasks = partial(
                    head.run_command, sys.executable, "-c", COUNT_QUEUED_TASKS_SCRIPT, head.address
                )
                wait_for_server(lambda: int(count_queued_tasks()[1].split()[-1]) >= 20, driver, log)
                assert len(list(scratch.iterdir())) == 1
            finally:
                driver.send_signal(signal.SIGTERM)

    assert driver.returncode == 143 and "Traceback" not in log.read_text(), log.read_text()
    report = json.loads((output / "run.json").read_text())
    assert (report["state"], report["stop_reason"], report["counts"]["ok"]) == ("stopped", "interrupted", 1)
    assert list(scratch.iterdir()) == []


def test_chaos_benchmark_round():
    """benchmarks/cluster/chaos.py exits with 1 if any result differs or is recomputed, or a file leaks."""
    command = [sys.executable, "-m", "benchmarks.cluster.chaos", "--rounds=1", "--jobs", "clean"]
    result = subprocess.run(command, cwd=CHECKOUT, capture_output=True, text=True)
    assert result.returncode == 0 and re.search(r"killed \w", result.stderr), result.stderr
