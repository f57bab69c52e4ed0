"""The job's GPU path, emulated with torch on the CPU."""

from contextlib import nullcontext

import pytest
import torch

from cluster.execution.executor import SerialExecutor
from jobs.command import batch, worker_resources
from tests.jobs.test_stabilize import FRAME_COUNT, read_clip_rows, write_clip
from vstab.devices import TORCH_CPU
from vstab.render.batched.renderer import TorchRenderer

requires_no_gpu = pytest.mark.skipif(torch.cuda.is_available(), reason="requires a machine without a GPU")


@pytest.fixture
def run_stabilize(stabilize, tmp_path):
    write_clip(tmp_path / "in/a.mp4")
    return lambda *options: stabilize("--input", tmp_path / "in", "--output", tmp_path / "out", *options)


@pytest.fixture
def gpu_fractions(run_stabilize, monkeypatch):
    """Simulate one GPU, and return the list that records each call's `gpu_fraction`."""
    fractions = []

    class RecordingExecutor(SerialExecutor):
        def run_calls(self, calls, on_poll=None):
            return super().run_calls((fractions.append(call.gpu_fraction) or call for call in calls), on_poll)

    monkeypatch.setattr(
        batch, "open_ray_session", lambda address, cpus: nullcontext(RecordingExecutor(gpu_count=1))
    )
    return fractions


@pytest.fixture
def emulated_gpu(gpu_fractions, monkeypatch):
    monkeypatch.setattr(worker_resources, "get_device_name", lambda gpu: TORCH_CPU)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--gpus-per-task 0.5", "Ray finds no GPU"),
        ("--gpus-per-task 1.5", "from 0.01 to 1"),
        ("--nvdec", "require --gpus-per-task"),
        ("--nvenc", "require --gpus-per-task"),
        ("--gpus-per-task 1 --nvenc --codec ffv1", "cannot encode ffv1"),
    ],
)
def test_invalid_gpu_options_are_rejected(run_stabilize, tmp_path, capsys, options, cause):
    assert run_stabilize(*options.split()) == 2
    assert cause in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


@requires_no_gpu
def test_unavailable_cuda_device_is_rejected(run_stabilize, gpu_fractions, tmp_path, capsys):
    assert run_stabilize("--gpus-per-task", 0.5) == 2
    assert "there is no device cuda:0" in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


@requires_no_gpu
@pytest.mark.parametrize(("option", "cause"), [("--nvdec", "NVDEC cannot"), ("--nvenc", "NVENC cannot")])
def test_missing_hardware_codec_is_rejected(run_stabilize, emulated_gpu, tmp_path, capsys, option, cause):
    assert run_stabilize("--gpus-per-task", 0.5, option) == 2
    assert cause in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("errors", "expected_fractions", "cause"),
    [
        ([torch.OutOfMemoryError()], [0.25, 1], None),
        ([RuntimeError("CUDA error: out of memory")], [0.25, 1], None),
        ([torch.OutOfMemoryError()] * 9, [0.25, 1], "a.mp4: the GPU ran out of memory (2 times)"),
        ([RuntimeError("a bug")], [0.25], "a.mp4: RuntimeError: a bug"),
    ],
)
def test_gpu_oom_retries_once_with_whole_gpu(
    run_stabilize, gpu_fractions, emulated_gpu, tmp_path, monkeypatch, errors, expected_fractions, cause
):
    errors, render = list(errors), TorchRenderer.__call__

    def render_or_raise(*arguments):
        if errors:
            raise errors.pop()
        return render(*arguments)

    monkeypatch.setattr(TorchRenderer, "__call__", render_or_raise)
    assert run_stabilize("--gpus-per-task", 0.25) == int(cause is not None)
    assert [fraction for fraction in gpu_fractions[1:] if fraction] == expected_fractions
    assert read_clip_rows(tmp_path / "out")["a.mp4"]["error"] == cause
    assert run_stabilize() == 0
    assert read_clip_rows(tmp_path / "out")["a.mp4"]["frames"] == FRAME_COUNT
