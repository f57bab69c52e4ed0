"""The `--networks` and `--weights` options of `stabilize`."""

import hashlib
import json
import pickle
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from cluster.job import TaskContext
from cluster.storage import parse_location
from jobs.command import worker_resources
from jobs.inputs.clips import list_clips
from jobs.stabilize.options import ClipOptions, GpuOptions, StabilizerOptions
from jobs.stabilize.task import Stabilizer, build_job
from tests.jobs.test_stabilize import write_clip
from vstab.config import SHIPPED_WEIGHTS
from vstab.networks import inference
from vstab.networks.models import Networks, save_weights
from vstab.networks.weights import STABILIZER_KIND


def write_weights(path, seed, kind=STABILIZER_KIND):
    torch.manual_seed(seed)
    networks = Networks()
    for parameter in networks.parameters():
        parameter.data += 0.01 * torch.randn_like(parameter)
    save_weights(networks, path, kind)
    return path


def compute_sha256(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


def read_run_json(tmp_path):
    return json.loads((tmp_path / "out/run.json").read_text())


@pytest.fixture
def run_stabilize(stabilize, tmp_path):
    write_clip(tmp_path / "in/a.mp4")
    return lambda *options: stabilize("--input", tmp_path / "in", "--output", tmp_path / "out", *options)


def test_weights_are_keyed_by_digest_and_config_file_matches_flags(run_stabilize, tmp_path, capsys):
    first = write_weights(tmp_path / "first", 1)
    options = ["--method", "paper", "--networks", "fine", "coarse"]
    assert run_stabilize(*options, "--weights", first) == 0
    assert read_run_json(tmp_path)["settings"]["weights_sha256"] == compute_sha256(first)
    assert read_run_json(tmp_path)["versions"]["torch"].startswith(torch.__version__.partition("+")[0])
    video = (tmp_path / "out/videos/a.mp4").read_bytes()

    moved = first.rename(tmp_path / "moved")
    text = f'method = "paper"\nnetworks = ["coarse", "fine"]\nweights = "{moved.as_uri()}"'
    (tmp_path / "run.toml").write_text(text)
    assert run_stabilize("--config", tmp_path / "run.toml") == 0
    assert read_run_json(tmp_path)["counts"]["already_done"] == 1

    write_weights(moved, 2)
    assert run_stabilize(*options, "--weights", moved) == 2
    assert "weights_sha256 was" in capsys.readouterr().err
    assert run_stabilize(*options, "--weights", moved, "--overwrite") == 0
    assert (tmp_path / "out/videos/a.mp4").read_bytes() != video


def test_shipped_weights_are_hashed_only_with_networks(run_stabilize, tmp_path):
    (tmp_path / "run.toml").write_text("networks = []")
    assert run_stabilize("--config", tmp_path / "run.toml") == run_stabilize("--networks") == 0
    assert read_run_json(tmp_path)["counts"]["already_done"] == 1
    assert read_run_json(tmp_path)["settings"]["weights_sha256"] is None
    assert run_stabilize("--config", tmp_path / "run.toml", "--networks", "margin", "--overwrite") == 0
    assert read_run_json(tmp_path)["settings"]["weights_sha256"] == compute_sha256(SHIPPED_WEIGHTS)


@pytest.mark.parametrize(
    ("create_file", "cause"),
    [
        (lambda path: None, "no such file"),
        (Path.mkdir, "it is a directory"),
        (lambda path: path.write_text("text"), "cannot be read as a safetensors file"),
        (lambda path: path.write_bytes(write_weights(path, 0).read_bytes()[:-4] + b"1234"), "is damaged"),
        (lambda path: write_weights(path, 0, "a tracker"), "holds weights for a tracker"),
    ],
)
def test_invalid_weights_are_rejected_at_startup(run_stabilize, tmp_path, capsys, create_file, cause):
    create_file(tmp_path / "weights")
    assert run_stabilize("--weights", tmp_path / "weights") == 2
    message = capsys.readouterr().err
    assert str(tmp_path / "weights") in message and cause in message
    assert not (tmp_path / "out").exists()


def test_worker_loads_weights_once_without_source_file(tmp_path, monkeypatch):
    write_clip(tmp_path / "in/a.mp4")
    path = write_weights(tmp_path / "weights", 3)
    options = ClipOptions(stabilizer=StabilizerOptions(networks=("coarse",), weights=str(path)))
    pickled_job = pickle.dumps(build_job(Stabilizer.from_options(options, GpuOptions())))
    expected = compute_sha256(path)
    path.unlink()
    worker_resources._write_local_file.cache_clear()
    loaded_digests, read_arrays = [], inference.read_stabilizer_arrays
    monkeypatch.setattr(
        inference,
        "read_stabilizer_arrays",
        lambda path: loaded_digests.append(compute_sha256(path)) or read_arrays(path),
    )
    (clip,) = list_clips(str(tmp_path / "in"), parse_location(str(tmp_path / "out")))
    for _ in range(2):
        pickle.loads(pickled_job).process_item(clip, TaskContext(scratch_directory=tmp_path, thread_count=1))
    assert loaded_digests == [expected]


def test_driver_reads_shipped_weights_without_importing_torch(tmp_path):
    write_clip(tmp_path / "a.mp4")
    code = "import sys; from jobs.cli import main; sys.exit(main(sys.argv[1:]) or 'torch' in sys.modules)"
    options = ["--input", tmp_path / "a.mp4", "--output", tmp_path / "out", "--dry-run"]
    options += ["--networks", "coarse", "--gpus-per-task", "0.5"]
    subprocess.run(
        [sys.executable, "-c", code, "stabilize", *options], cwd=Path(__file__).parents[2], check=True
    )
