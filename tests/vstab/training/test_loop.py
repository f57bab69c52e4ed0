from dataclasses import replace

import pytest
import safetensors.torch
import torch

from tests.toy_task import ToyTask
from vstab.training import checkpoints
from vstab.training.checkpoints import CheckpointError, TrainingError
from vstab.training.config import TrainingConfig
from vstab.training.loop import train

TASK = ToyTask(dropout=0.2, validation_batches=2)
CONFIG = TrainingConfig(steps=30, batch_size=8, learning_rate=0.05, checkpoint_steps=8, log_steps=5)


def read_weights(directory):
    return (directory / "weights.safetensors").read_bytes()


def drop_timings(records):
    return [record for record in records if record.split != "timing"]


def select_metric(records, split, name):
    return {record.step: record.value for record in records if (record.split, record.name) == (split, name)}


def train_until_interrupt(directory, at_step):
    def raise_interrupt(records):
        if records[0].step == at_step:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train(TASK, CONFIG, directory, on_points=raise_interrupt)
    return sorted((directory / "checkpoints").iterdir())


def resume_training(directory, config=CONFIG):
    """Return all metric records, and the first step that the resumed run logged."""
    steps = []
    return train(TASK, config, directory, on_points=lambda records: steps.append(records[0].step)), steps[0]


@pytest.fixture(scope="module")
def reference_run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("reference_run")
    records = train(TASK, CONFIG, directory)
    return read_weights(directory), records


def test_training_reduces_loss_and_logs_metrics(reference_run):
    _, records = reference_run
    losses = select_metric(records, "validation", "loss")
    assert list(losses) == [0, 8, 16, 24, 30]
    assert losses[30] < losses[0] / 5
    for split, name in [("training", "auxiliary"), ("timing", "data_wait_s"), ("timing", "update_s")]:
        assert list(select_metric(records, split, name)) == [5, 8, 10, 15, 16, 20, 24, 25, 30]


def test_learning_rate_warmup_and_decay():
    config = TrainingConfig(steps=110, learning_rate=2, warmup_share=0.095)
    rates = [config.compute_learning_rate(step) for step in (0, 9, 10, 60, 109)]
    assert rates == pytest.approx([0.2, 2, 2, 1, 0], abs=1e-3)


def test_resumed_run_is_exact(tmp_path, reference_run):
    paths = train_until_interrupt(tmp_path, at_step=25)
    assert [file.name for file in paths] == ["step-000000016.safetensors", "step-000000024.safetensors"]
    assert not (tmp_path / "weights.safetensors").exists()
    records, first_logged = resume_training(tmp_path)
    assert first_logged == 25
    assert (read_weights(tmp_path), drop_timings(records)) == (
        reference_run[0],
        drop_timings(reference_run[1]),
    )


def test_loaders_and_intervals_do_not_change_weights(tmp_path, reference_run):
    train_until_interrupt(tmp_path, at_step=10)
    resume_training(tmp_path, replace(CONFIG, loaders=1, checkpoint_steps=7, log_steps=3))
    assert read_weights(tmp_path) == reference_run[0]


@pytest.mark.parametrize(
    "corrupt",
    [
        lambda content: content[:-9],
        lambda content: b"",
        lambda content: content[:-1] + bytes([content[-1] ^ 1]),
    ],
    ids=["truncated", "empty", "one bit"],
)
def test_damaged_checkpoint_falls_back_to_previous(tmp_path, reference_run, caplog, corrupt):
    newest = train_until_interrupt(tmp_path, at_step=20)[-1]
    newest.write_bytes(corrupt(newest.read_bytes()))
    assert resume_training(tmp_path)[1] == 10
    assert newest.name in caplog.text
    assert read_weights(tmp_path) == reference_run[0]


def test_all_checkpoints_damaged_raises(tmp_path):
    for file in train_until_interrupt(tmp_path, at_step=20):
        safetensors.torch.save_file({"other": torch.zeros(1)}, file)
    with pytest.raises(CheckpointError, match="damaged"):
        resume_training(tmp_path)


def test_changed_options_or_format_version_raise(tmp_path, monkeypatch):
    train_until_interrupt(tmp_path, at_step=10)
    with pytest.raises(CheckpointError, match="seed was 0, now 1"):
        resume_training(tmp_path, replace(CONFIG, seed=1))
    monkeypatch.setattr(checkpoints, "FORMAT_VERSION", 2)
    with pytest.raises(CheckpointError, match="format version 1"):
        resume_training(tmp_path)


def test_non_finite_loss_raises(tmp_path):
    with pytest.raises(TrainingError, match="the loss is nan at step 4"):
        train(ToyTask(nan_at_step=3), CONFIG, tmp_path)
    assert not list(tmp_path.iterdir())


def test_validation_is_optional(tmp_path):
    records = train(ToyTask(validation_batches=0), CONFIG, tmp_path)
    assert {record.split for record in records} == {"training", "timing"}


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
def test_training_reduces_loss_on_gpu(tmp_path):
    losses = select_metric(train(TASK, CONFIG, tmp_path, device="cuda"), "validation", "loss")
    assert losses[30] < losses[0] / 5
