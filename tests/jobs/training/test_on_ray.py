"""Two workers on the real, embedded Ray. Each start takes seconds, so each test checks several things."""

import ipaddress
import json
import os
import signal
import subprocess
import sys
from contextlib import nullcontext, suppress

import pyarrow.parquet as pq
import pytest
import safetensors.torch
import torch

from cluster.execution.ray_session import open_ray_session
from jobs.training import driver
from tests.cluster.test_ray_session import CHECKOUT, list_descendants, wait_until
from tests.cluster.text_job import write_files
from tests.jobs.training import toy_job
from tests.toy_task import ToyTask
from vstab.training.config import TrainingConfig
from vstab.training.loop import train

# The batch is sharded unevenly. Gradients are not clipped, so their scale affects the weights.
CONFIG = {
    "steps": 12,
    "checkpoint_steps": 4,
    "batch_size": 5,
    "learning_rate": 0.05,
    "max_gradient_norm": 1e3,
}


def build_arguments(directory, *extra_flags):
    write_files(directory / "in", {"a": "one", "b": "two"})
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in CONFIG.items()]
    return [
        f"--input={directory}/in",
        f"--output={directory}/out",
        "--cpus=2",
        "--workers=2",
        *flags,
        *extra_flags,
    ]


def extract_losses(rows):
    return {
        (row["step"], row["split"], row["name"]): row["value"] for row in rows if row["split"] != "timing"
    }


def read_curves(directory):
    return pq.read_table(directory / "out/tables/curves").to_pylist()


def read_weights(directory):
    return (directory / "out/weights.safetensors").read_bytes()


@pytest.fixture(scope="module", autouse=True)
def unset_ray_address():
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("RAY_ADDRESS", raising=False)
        yield


@pytest.fixture(scope="module")
def reference_run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("reference_run")
    assert toy_job.main(build_arguments(directory)) == 0
    return directory


def test_two_workers_match_single_worker(reference_run, tmp_path):
    assert (
        (reference_run / "rank-0").read_bytes()
        == (reference_run / "rank-1").read_bytes()
        == read_weights(reference_run)
    )
    single_worker_curves = train(ToyTask(validation_batches=3), TrainingConfig(**CONFIG), tmp_path)
    expected = safetensors.torch.load_file(tmp_path / "weights.safetensors")
    torch.testing.assert_close(
        safetensors.torch.load(read_weights(reference_run)), expected, rtol=0, atol=1e-5
    )
    expected_losses = extract_losses(record._asdict() for record in single_worker_curves)
    assert extract_losses(read_curves(reference_run)) == pytest.approx(expected_losses, rel=1e-4, abs=1e-6)


def test_run_resumes_after_worker_kill_and_driver_kill(reference_run, tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))  # A killed driver cannot delete its scratch directory.
    monkeypatch.setenv("RAY_TMPDIR", "/tmp")  # Ray's sockets need a short path.
    command = [sys.executable, "-m", "tests.jobs.training.toy_job", *build_arguments(tmp_path)]

    def wait_for_blocked_workers():
        wait_until(lambda: driver_process.poll() is not None or len(list(tmp_path.glob("waiting-*"))) == 2)
        assert driver_process.poll() is None, driver_process.stderr.read()
        files = sorted(tmp_path.glob("waiting-*"))
        for file in files:
            file.unlink()
        return [int(file.name.rpartition("-")[2]) for file in files]

    (tmp_path / "breakpoint").write_text("6")
    with subprocess.Popen(command, cwd=CHECKOUT, stderr=subprocess.PIPE, text=True) as driver_process:
        try:
            os.kill(wait_for_blocked_workers()[1], signal.SIGKILL)
            (tmp_path / "next_breakpoint").write_text("10")
            (tmp_path / "next_breakpoint").replace(tmp_path / "breakpoint")
            assert any(
                "a worker crashed or was killed; restart 1 of 3" in line for line in driver_process.stderr
            )
            wait_for_blocked_workers()
            listen_addresses = []
            for process in list_descendants(driver_process.pid):
                with suppress(Exception):  # The process may have exited.
                    listen_addresses += [
                        connection.laddr.ip
                        for connection in process.net_connections()
                        if not connection.raddr
                    ]
        finally:
            with suppress(Exception):
                for process in list_descendants(driver_process.pid):  # Ray's agents would idle for a minute.
                    driver_process.kill()
                    with suppress(Exception):
                        process.kill()
    assert listen_addresses
    assert all(
        ipaddress.ip_address(address.removeprefix("::ffff:")).is_loopback for address in listen_addresses
    )

    (tmp_path / "breakpoint").unlink()
    rerun = subprocess.run(command, cwd=CHECKOUT, capture_output=True, text=True)
    assert rerun.returncode == 0, rerun.stderr
    assert json.loads((tmp_path / "out/run.json").read_text())["counts"]["resumed_from_step"] == 8
    assert read_weights(tmp_path) == read_weights(reference_run)
    assert len(read_curves(tmp_path)) == len(read_curves(reference_run))
    assert extract_losses(read_curves(tmp_path)) == extract_losses(read_curves(reference_run))


def test_unschedulable_group_and_nan_loss_fail_fast(tmp_path, capsys, monkeypatch):
    with open_ray_session(cpu_count=2) as executor:
        monkeypatch.setattr(driver, "open_ray_session", lambda address, cpus: nullcontext(executor))
        assert toy_job.main(build_arguments(tmp_path, "--workers=3")) == 2
        assert "can schedule 2" in capsys.readouterr().err
        assert not (tmp_path / "out").exists()
        assert toy_job.main(build_arguments(tmp_path, "--nan-at-step=2")) == 1
    message = capsys.readouterr().err
    assert "error: the loss is nan at step 3" in message
    assert "restart" not in message


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
def test_gpu_worker_matches_cpu_workers(reference_run, tmp_path):
    assert toy_job.main(build_arguments(tmp_path, "--gpus", "--workers=1", "--no-mixed-precision")) == 0
    actual, expected = (
        safetensors.torch.load(read_weights(directory)) for directory in (tmp_path, reference_run)
    )
    torch.testing.assert_close(actual, expected, rtol=0, atol=1e-3)
