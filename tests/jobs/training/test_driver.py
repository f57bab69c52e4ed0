"""The training driver, without Ray."""

import hashlib
import itertools
import json
import tempfile
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from cluster.output.layout import OutputDirectory
from cluster.output.ownership import OwnerToken
from cluster.storage import parse_location
from jobs.command.main import parse_options
from jobs.training import driver
from jobs.training.tables import CURVES
from tests.cluster.fake_store import locate_in_fake_store
from tests.cluster.text_job import write_files
from tests.jobs.training import toy_job
from tests.toy_task import ToyTask


@pytest.fixture
def run_training(tmp_path, without_ray, monkeypatch):
    monkeypatch.setattr(toy_job, "build_task", lambda options, _: ToyTask(nan_at_step=options.nan_at_step))
    write_files(tmp_path / "in", {"a": "one", "b": "two", "c": "three"})
    common_flags = (
        f"--input {tmp_path}/in --output {tmp_path}/out --steps 12 --checkpoint-steps 4 --log-steps 3"
    )
    return lambda flags="": toy_job.main(f"{common_flags} {flags}".split())


def read_report(tmp_path):
    return json.loads((tmp_path / "out/run.json").read_text())


def read_files(directory):
    return {file: file.read_bytes() for file in directory.rglob("*") if file.is_file()}


@pytest.mark.parametrize("is_remote", [False, True])
def test_stopped_run_resumes_and_finished_run_is_skipped(
    run_training, tmp_path, capsys, monkeypatch, is_remote
):
    output = tmp_path / "out"
    if is_remote:
        monkeypatch.setattr(driver, "locate_output", lambda run: locate_in_fake_store(run.output))
    assert run_training("--nan-at-step 7") == 1
    assert "the loss is nan at step 8" in capsys.readouterr().err
    assert (read_report(tmp_path)["state"], read_report(tmp_path)["weights"]) == ("stopped", None)
    assert max(pq.read_table(output / "tables/curves")["step"].to_pylist()) == 4

    assert run_training() == 0
    assert read_report(tmp_path)["counts"] == {
        "training": 2,
        "validation": 1,
        "resumed_from_step": 4,
        "restarts": 0,
    }
    weights = (output / "weights.safetensors").read_bytes()
    assert read_report(tmp_path)["weights"]["sha256"] == hashlib.sha256(weights).hexdigest()
    table = pq.read_table(output / "tables/curves")
    assert (table.schema, table.schema.metadata[b"format_version"]) == (CURVES.schema, b"1")
    rows = table.to_pylist()
    assert [row["step"] for row in rows if row["name"] == "update_s"] == [3, 4, 6, 8, 9, 12]
    means_s = [row["value"] for row in rows if row["name"] == "update_s"]
    total_s = sum(mean_s * count for mean_s, count in zip(means_s, [3, 1, 2, 2, 1, 3], strict=True))
    assert read_report(tmp_path)["timings"]["update_s"] == pytest.approx(total_s, abs=1e-5)

    expected_files = read_files(output)
    assert (run_training(), read_files(output)) == (0, expected_files)
    (output / "weights.safetensors").write_bytes(b"damaged")
    assert (run_training(), (output / "weights.safetensors").read_bytes()) == (0, weights)


def test_changed_options_or_data_require_overwrite(run_training, tmp_path, capsys):
    assert run_training() == 0
    expected_files = read_files(tmp_path / "out")
    assert run_training("--steps 4") == 2
    assert "steps was 12, now 4" in capsys.readouterr().err
    (tmp_path / "in/a").unlink()
    write_files(tmp_path / "in", {"b": "longer", "d": "four"})
    assert run_training() == 2
    assert "a was removed; b was modified; d was added" in capsys.readouterr().err
    assert (run_training("--steps 4 --overwrite --dry-run"), read_files(tmp_path / "out")) == (
        0,
        expected_files,
    )
    assert run_training("--steps 4 --overwrite") == 0
    assert [file.name for file in tmp_path.rglob("step-*")] == ["step-000000004.safetensors"]


def test_output_without_checkpoint_accepts_new_options(run_training):
    assert run_training("--nan-at-step 1") == 1
    assert run_training("--learning-rate 0.0001") == 0


def test_invalid_items_are_listed_before_writing(run_training, tmp_path, capsys):
    write_files(tmp_path / "in", {"a": "bad", "c": "bad"})
    assert run_training() == 2
    assert "a: bad text\n  c: bad text" in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_corrupt_checkpoints_are_rejected(run_training, tmp_path, capsys):
    run_training("--nan-at-step 9")
    for file in tmp_path.rglob("step-*"):
        file.write_bytes(b"")
    assert run_training() == 2
    assert "is damaged" in capsys.readouterr().err


def test_foreign_weights_are_not_overwritten(run_training, tmp_path):
    write_files(tmp_path / "out", {"weights.safetensors": "mine"})
    assert run_training("--overwrite") == 2


def test_batch_size_below_worker_count_is_rejected(run_training, capsys):
    assert run_training("--workers 3 --batch-size 2") == 2
    assert "--batch-size" in capsys.readouterr().err


@pytest.mark.parametrize(("value", "expected"), [('["a", "b c"]', ("a", "b c")), ('"a"', ("a",))])
def test_config_file_accepts_single_or_multiple_inputs(tmp_path, value, expected):
    (tmp_path / "run.toml").write_text(f'input = {value}\noutput = "out"')
    arguments = ["--config", str(tmp_path / "run.toml")]
    assert parse_options(toy_job.ToyOptions, arguments).run.input == expected
    assert parse_options(toy_job.ToyOptions, [*arguments, "--input", "z"]).run.input == ("z",)


def test_worker_removes_stale_scratch(run_training, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    write_files(tmp_path, {"steadytrack-scratch-killed/clip.mp4": "a copy"})
    assert run_training() == 0
    assert not list(tmp_path.glob("steadytrack-*"))


@pytest.mark.parametrize("nan_at_step", [1, 7])
def test_failed_overwrite_keeps_earlier_run(run_training, tmp_path, capsys, nan_at_step):
    output = tmp_path / "out"
    assert run_training() == 0
    earlier_files = {path.relative_to(output): content for path, content in read_files(output).items()}
    del earlier_files[Path("_steadytrack/owner.json")]
    earlier_weights = earlier_files[Path("weights.safetensors")]

    assert run_training(f"--steps 8 --overwrite --nan-at-step {nan_at_step}") == 1
    (backup,) = output.glob("superseded/before-*")
    assert {
        path.relative_to(backup): content for path, content in read_files(backup).items()
    } == earlier_files
    assert (output / "weights.safetensors").read_bytes() == earlier_weights
    assert read_report(tmp_path)["weights"] is None

    assert run_training("--steps 8") == 0
    assert "Already trained" not in capsys.readouterr().out
    assert (output / "weights.safetensors").read_bytes() != earlier_weights
    assert not (output / "superseded").exists()


@pytest.mark.parametrize("write_count", range(9))  # Up to the first checkpoint.
def test_overwrite_killed_at_any_write_never_reports_earlier_weights(
    run_training, tmp_path, monkeypatch, write_count
):
    weights_file = tmp_path / "out/weights.safetensors"
    assert run_training() == 0
    earlier_weights = weights_file.read_bytes()
    check_indices = itertools.count()

    def interrupt_after_write_count(owner_token):
        if next(check_indices) > write_count:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(OwnerToken, "verify_ownership", interrupt_after_write_count)
        assert run_training("--steps 8 --overwrite") == 130
    assert weights_file.read_bytes() == earlier_weights
    assert run_training("--steps 8 --overwrite") == 0
    assert weights_file.read_bytes() != earlier_weights
    assert read_report(tmp_path)["counts"]["resumed_from_step"] == 0


@pytest.mark.parametrize("takeover_step", [0, 5, 11])
def test_run_writes_nothing_after_takeover(run_training, tmp_path, monkeypatch, capsys, takeover_step):
    build_batch, expected_files = ToyTask.batch, {}

    def take_over_at_step(task, step, *arguments):
        if step == takeover_step:
            OwnerToken.from_output(OutputDirectory(parse_location(str(tmp_path / "out")))).claim_output()
            expected_files.update(read_files(tmp_path / "out"))
        return build_batch(task, step, *arguments)

    monkeypatch.setattr(ToyTask, "batch", take_over_at_step)
    assert run_training() == 1
    assert "another run has taken over" in capsys.readouterr().err
    assert read_files(tmp_path / "out") == expected_files
