"""Jobs on a real Ray head node, both submitted and connected with `--ray-address`."""

import json
import sys
from pathlib import Path

import pytest

from tests.cluster.text_job import read_files, read_rows, write_files
from tests.media import write_video
from tests.ray_head import CHECKOUT, start_ray_head
from tests.tracking_data import write_lasot

NODE_LOCAL_PATH = "/proc/self/cwd"
"""A path that resolves differently for the driver and a worker, as a node's local disk does."""


@pytest.fixture(scope="module")
def head():
    with start_ray_head("--num-cpus=1", "--num-gpus=0", RAY_enable_autoscaler_v2="1") as head:
        yield head


@pytest.fixture
def run_text_job(head, tmp_path):
    """A function that runs a small job on `head`, with `tmp_path` as the driver's working directory."""
    write_files(tmp_path / "in", {"a/1.txt": "one"})

    def run_job(source, output, *flags):
        command = [sys.executable, "-m", "tests.cluster.text_job", "--ray-address", head.address, *flags]
        return head.run_command(
            *command, "--input", source, "--output", output, cwd=tmp_path, PYTHONPATH=str(CHECKOUT)
        )

    return run_job


def test_submitted_stabilize_caches_kernels(head, tmp_path):
    write_video(tmp_path / "in/a.mp4")
    path_options = ["--input", tmp_path / "in", "--output", tmp_path / "out"]
    status, captured_text = head.submit_job("jobs/stabilize_corpus.py", *path_options, "--networks")
    assert status == 0, captured_text
    assert [(row["output"], row["status"]) for row in read_rows(tmp_path / "out", "clips")] == [
        ("videos/a.mp4", "ok")
    ]
    home = Path(head.environment["HOME"])
    assert {file.relative_to(home).parts[0] for file in home.rglob("*.nbc")} == {".cache"}
    assert head.environment["RAY_AUTH_TOKEN"] not in captured_text + (tmp_path / "out/run.json").read_text()


def test_submitted_clean_requires_token(head, tmp_path):
    source = write_lasot(tmp_path / "in", training=("kite-21",), testing=())
    job = ["python", "jobs/clean_annotations.py", "--input", source, "--labels-only", "--output"]
    status, captured_text = head.submit_job(*job, tmp_path / "out", RAY_AUTH_TOKEN="another")
    assert status != 0 and "Authentication" in captured_text and not (tmp_path / "out").exists()
    status, captured_text = head.submit_job(*job, tmp_path / "out")
    assert status == 0, captured_text
    assert json.loads((tmp_path / "out/run.json").read_text())["counts"]["ok"] == 1
    assert not list((tmp_path / "out").rglob("probe-*"))


@pytest.mark.skipif(not Path(NODE_LOCAL_PATH).exists(), reason="needs /proc")
@pytest.mark.parametrize("node_local_option", ["input", "output"])
def test_inaccessible_storage_is_rejected(run_text_job, tmp_path, node_local_option):
    directories = {"input": tmp_path, "output": tmp_path, node_local_option: NODE_LOCAL_PATH}
    status, captured_text = run_text_job(f"{directories['input']}/in", f"{directories['output']}/new/out")
    assert status == 2 and f"cannot access the {node_local_option} {NODE_LOCAL_PATH}/" in captured_text, (
        captured_text
    )
    assert [path.name for path in tmp_path.iterdir()] == ["in"]
    assert read_files(tmp_path) == {"in/a/1.txt": "one"}


def test_unschedulable_task_is_rejected(run_text_job, tmp_path):
    status, captured_text = run_text_job("in", "out", "--cpus-per-task=2")
    assert status == 2 and "asking the autoscaler" in captured_text, captured_text
    assert "no node of the cluster can hold a task with 2 CPUs" in captured_text
    assert not (tmp_path / "out").exists()
