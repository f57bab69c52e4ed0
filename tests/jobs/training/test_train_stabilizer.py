import json

import pytest

from tests.media import truncate_file, write_images, write_video
from vstab.networks.models import load_networks


@pytest.fixture
def run_training(steadytrack, without_ray, tmp_path):
    write_video(tmp_path / "in/video.mp4")
    write_images(tmp_path / "in/frames", 3)
    arguments = [
        "train-stabilizer",
        "--input",
        tmp_path / "in",
        "--steps=1",
        "--batch-size=1",
        "--validation-share=0",
    ]
    return lambda output, *flags: steadytrack(*arguments, "--output", tmp_path / output, *flags)


def test_weights_load_and_initialize_another_run(run_training, tmp_path):
    assert run_training("first") == 0
    weights = tmp_path / "first/weights.safetensors"
    (tmp_path / "run.toml").write_text(f'start_from = "{weights}"\nseed = 1\nlearning_rate = 1e-9')
    assert run_training("second", "--config", tmp_path / "run.toml") == 0
    first, second = (json.loads((tmp_path / name / "run.json").read_text()) for name in ("first", "second"))
    assert second["settings"]["start_from"] == first["weights"]["sha256"]
    pairs = zip(
        load_networks(weights).parameters(),
        load_networks(tmp_path / "second/weights.safetensors").parameters(),
        strict=True,
    )
    assert all(before.allclose(after, atol=1e-6) for before, after in pairs)
    assert run_training("first", "--overwrite", "--start-from", weights) == 2
    assert weights.exists()


def test_invalid_weights_and_clips_are_reported_before_training(run_training, tmp_path, capsys):
    (tmp_path / "bad.safetensors").write_text("not weights")
    for name in ("bad.safetensors", "missing.safetensors"):
        assert run_training("out", "--start-from", tmp_path / name) == 2
        assert name in capsys.readouterr().err
    truncate_file(write_video(tmp_path / "in/truncated.mp4"))
    assert run_training("out") == 2
    assert "truncated.mp4" in capsys.readouterr().err
    assert not (tmp_path / "out").exists()
