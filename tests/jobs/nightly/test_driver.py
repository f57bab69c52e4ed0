import dataclasses
import itertools
import json
import shutil
import threading
from types import SimpleNamespace

import numpy as np
import pyarrow.parquet as pq
import pytest

from cluster.output.layout import OutputDirectory
from cluster.storage import parse_location
from jobs.command.worker_resources import CheckpointStore
from jobs.nightly import driver, measurement
from jobs.nightly.batch import measure_items
from jobs.nightly.regression import METRICS
from jobs.synthetic_data import write_labelled_video
from tests.jobs.nightly.conftest import CLEAN_CASE, STABILIZE_CASE, TRACK_CASE
from tests.jobs.training.conftest import without_ray  # noqa: F401
from tests.media import write_images, write_video
from tests.s3_server import ACCESS_KEY
from tests.tracking_data import write_lasot
from trackclean.repair import decision
from trackclean.tracking.baselines import Static
from vstab import files


def test_unchanged_code_passes_and_regression_names_metric(
    run_suite, read_last_run, monkeypatch, tmp_path, capsys
):
    suite = STABILIZE_CASE + CLEAN_CASE + TRACK_CASE
    assert [run_suite(suite) for _ in range(6)] == [0] * 6
    assert {name: row["verdict"] for name, row in read_last_run().items()} == dict.fromkeys(
        METRICS.keys() - {"cpu_ratio"}, "ok"
    )
    assert len(read_last_run()["shake_left"]["weights_sha256"]) == 64

    stabilize_frames = files.stabilize_frames

    def stabilize_weakly(frames, config, **options):
        return stabilize_frames(frames, dataclasses.replace(config, strength=0.05), **options)

    for replacement, case_name, metric in [
        ((files, "stabilize_frames", stabilize_weakly), "stabilize.a", "shake_left"),
        ((decision, "MIN_REPAIR_LOG_ODDS", np.inf), "clean.a", "repaired"),
    ]:
        capsys.readouterr()
        with monkeypatch.context() as patch:
            patch.setattr(*replacement)
            assert run_suite(suite) == 1
        assert f"  {case_name}: {metric} is " in capsys.readouterr().out
        assert {row["part"] for row in read_last_run().values() if row["verdict"] == "worse"} == {case_name}
    assert len(set(pq.read_table(tmp_path / "out/tables/history")["run"].to_pylist())) == 8


@pytest.mark.usefixtures("without_ray")
def test_tracker_checkpoint_regression_fails(run_suite, steadytrack, read_last_run, tmp_path, capsys):
    from vstab.training import checkpoints

    write_lasot(tmp_path / "in")
    flags = ["--steps=2", "--batch-size=2", "--validation-share=0"]
    assert steadytrack("train-tracker", "--input", tmp_path / "in", "--output", tmp_path / "run", *flags) == 0
    suite = TRACK_CASE.replace('"static"', '"siamfc"\ntraining_run = "run"')
    assert run_suite(suite) == 0
    baseline_row = read_last_run()["success_auc"]
    trained_sha256 = json.loads((tmp_path / "run/run.json").read_text())["weights"]["sha256"]
    assert (baseline_row["checkpoint_step"], baseline_row["weights_sha256"]) == (2, trained_sha256)

    store = CheckpointStore(OutputDirectory(parse_location(str(tmp_path / "run"))))
    checkpoint = checkpoints.load_latest_checkpoint(store)
    zeroed_tensors = {name: tensor * 0 for name, tensor in checkpoint.tensors.items()}
    checkpoints.save_checkpoint(store, dataclasses.replace(checkpoint, step=3, tensors=zeroed_tensors))
    assert run_suite(suite) == 1
    assert "  track.a: success_auc is " in capsys.readouterr().out
    assert read_last_run()["success_auc"]["checkpoint_step"] == 3

    assert run_suite(STABILIZE_CASE + 'training_run = "run"') == 1
    assert "is not an output of `steadytrack train-stabilizer`" in capsys.readouterr().out


def test_exported_stabilizer_checkpoint_matches_weights_file(tmp_path):
    from jobs.nightly.checkpoints import TRAIN_STABILIZER, export_latest_checkpoint
    from vstab.config import SHIPPED_WEIGHTS
    from vstab.networks.models import load_networks
    from vstab.training import checkpoints
    from vstab.training.stabilizer.model import ModelWithLoss

    output = OutputDirectory(parse_location(str(tmp_path)))
    output.write_json({"job": TRAIN_STABILIZER}, "_steadytrack/settings.json")
    tensors = ModelWithLoss(load_networks()).state_dict(prefix="trainee/")
    checkpoint = checkpoints.Checkpoint(step=7, identity={}, curves=[], tensors=tensors)
    checkpoints.save_checkpoint(CheckpointStore(output), checkpoint)
    assert export_latest_checkpoint(output.root, TRAIN_STABILIZER, tmp_path / "weights") == 7
    assert (tmp_path / "weights").read_bytes() == SHIPPED_WEIGHTS.read_bytes()


def test_gradual_drift_fails_until_accepted(run_suite, read_last_run, monkeypatch, tmp_path):
    suite = TRACK_CASE + "tolerances = { success_auc = 0.1, precision = 1, normalized_precision = 1 }"
    statuses, values = [], []
    for run_index in range(5):
        monkeypatch.setattr(
            Static, "update", lambda self, image, n=run_index: self._box * (1, 1, 1 - n / 8, 1)
        )
        statuses.append(run_suite(suite))
        values.append(read_last_run()["success_auc"]["value"])
    assert max(abs(np.diff(values))) < 0.1
    assert (statuses[:2], statuses[-1]) == ([0, 0], 1)
    assert read_last_run()["success_auc"]["baseline"] == values[0]
    assert run_suite(suite, "--accept=latest", "--dry-run") == 0
    assert run_suite(suite) == 1
    assert run_suite(suite, "--accept=yesterday") == 2
    assert run_suite(suite, "--accept=latest") == 0
    assert run_suite(suite) == 0

    (tmp_path / "out/baseline.json").write_text("{")
    assert run_suite(suite) == 2
    (tmp_path / "out/baseline.json").unlink()
    assert run_suite(suite) == 1


def test_cpu_ratio_uses_minimum_times(run_suite, read_last_run, monkeypatch):
    def run_with_cpu_times(*durations_s):
        times_s = itertools.accumulate(step for duration_s in durations_s for step in (0, duration_s))
        monkeypatch.setattr(measurement, "time", SimpleNamespace(process_time=lambda: next(times_s)))
        status = run_suite(STABILIZE_CASE.replace("repeats = 0", "repeats = 2").replace("20", "10"))
        return status, read_last_run()["cpu_ratio"]["value"]

    assert run_with_cpu_times(1, 4, 1, 4) == (0, 4)
    assert run_with_cpu_times(2, 30, 3, 8) == (0, 4)
    assert run_with_cpu_times(1, 8, 1, 8) == (1, 8)


def test_missing_baseline_metric_fails(run_suite, monkeypatch, capsys):
    assert run_suite(TRACK_CASE) == 0
    monkeypatch.setattr(measurement, "TRACKER_METRICS", ["precision"])
    assert run_suite(TRACK_CASE) == 1
    assert "success_auc can no longer be measured" in capsys.readouterr().out


def test_digest_covers_data_and_settings_but_not_location(run_suite, read_last_run, tmp_path, capsys):
    write_lasot(tmp_path / "in")
    suite = '[track.a]\ninput = "in"\ntracker = "static"\n'
    assert run_suite(suite) == 0
    shutil.copytree(tmp_path / "in", tmp_path / "copy", copy_function=shutil.copy)
    assert (
        run_suite("deadline_minutes = 9\n" + suite.replace('"in"', '"copy"') + "tolerances.precision = 0")
        == 0
    )
    assert run_suite(suite.replace("static", "kcf")) == 1
    assert {row["verdict"] for row in read_last_run().values()} == {"no_baseline"}

    for label_file in (tmp_path / "in").rglob("groundtruth.txt"):
        label_file.write_text("".join(reversed(label_file.read_text().splitlines(keepends=True))))
    capsys.readouterr()
    assert run_suite(suite) == 1
    assert "track.a has no baseline" in capsys.readouterr().out
    assert read_last_run()["precision"]["baseline"] is None


def test_invalid_input_fails_only_its_case(run_suite, read_last_run, tmp_path, capsys):
    write_video(tmp_path / "clips/odd.mkv", size=(97, 65), codec="ffv1")
    write_images(tmp_path / "clips/images")
    write_lasot(tmp_path / "labelled")
    write_video(tmp_path / "bad/good.mp4")
    (tmp_path / "bad/empty.mp4").write_text("no video")
    suite = "".join(f'[stabilize.{name}]\ninput = "{name}"\n' for name in ("clips", "bad", "missing"))
    suite += '[clean.a]\ninput = "labelled"\nfaults = ["keyframes"]\n'
    assert run_suite(suite, "--dry-run") == 1
    assert not (tmp_path / "out").exists()
    assert run_suite(suite) == 1
    stdout = capsys.readouterr().out
    assert f"stabilize.bad could not run: {tmp_path}/bad/empty.mp4" in stdout
    assert f"stabilize.missing could not run: {tmp_path}/missing: no such file" in stdout
    assert {row["part"] for name, row in read_last_run().items() if name} == {"stabilize.clips", "clean.a"}
    assert run_suite(suite, "--accept=latest") == 2
    assert not (tmp_path / "out/baseline.json").exists()


def test_timeout_is_recorded_in_history(run_suite, read_last_run, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(Static, "update", lambda *_: threading.Event().wait(60))
        assert run_suite("deadline_minutes = 0.01\n" + TRACK_CASE) == 1
    assert "timed out (deadline_minutes = 0.01)" in read_last_run()[None]["error"]
    assert run_suite(TRACK_CASE) == 0
    assert read_last_run()["precision"]["verdict"] == "first"


def test_foreign_page_is_not_overwritten(run_suite, tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/index.html").write_text("user content")
    assert run_suite(TRACK_CASE) == 2
    assert (tmp_path / "out/index.html").read_text() == "user content"


def test_overlapping_runs_are_both_recorded(run_suite, monkeypatch, tmp_path):
    def measure_after_second_run(*arguments):
        monkeypatch.setattr(driver, "measure_items", measure_items)
        assert run_suite(TRACK_CASE) == 0
        return measure_items(*arguments)

    assert run_suite(TRACK_CASE) == 0
    monkeypatch.setattr(driver, "measure_items", measure_after_second_run)
    assert run_suite(TRACK_CASE) == 0
    assert len(set(pq.read_table(tmp_path / "out/tables/history")["run"].to_pylist())) == 3


def test_write_error_prints_metrics_and_fails(run_suite, tmp_path, capsys):
    assert run_suite(TRACK_CASE) == 0
    (tmp_path / "out/index.html").unlink()
    (tmp_path / "out/index.html/directory").mkdir(parents=True)
    capsys.readouterr()
    assert run_suite(TRACK_CASE.replace("track.a", "track.b")) == 1
    stdout, stderr = capsys.readouterr()
    assert "success_auc" in stdout
    assert "cannot write to the output" in stderr and "track.b has no baseline" in stderr


def test_output_file_is_rejected(run_suite, tmp_path, capsys):
    (tmp_path / "out").write_text("user content")
    assert run_suite(TRACK_CASE) == 2
    assert "is a file; expected a directory" in capsys.readouterr().err


def test_cleaner_scores_only_labelled_frames(run_suite, read_last_run, tmp_path):
    write_labelled_video(tmp_path / "0.mp4", 40, (256, 144), 0)
    boxes = np.loadtxt(tmp_path / "0.txt", delimiter=",")
    boxes[[0, 1, 20, 21]] = np.nan
    np.savetxt(tmp_path / "0.txt", boxes, fmt="%.2f", delimiter=",")
    assert run_suite('[clean.a]\ninput = "0.mp4"\nfaults = ["burst"]') == 0
    (readings,) = (tmp_path / "out/runs").glob("*/tables/readings")
    assert {row["metric"]: row["weight"] for row in pq.read_table(readings).to_pylist()}["iou_after"] == 36
    assert read_last_run()["iou_after"]["value"] > 0.85


@pytest.mark.usefixtures("run_suite")
def test_suite_data_and_output_on_s3(steadytrack, s3, tmp_path):
    write_lasot(tmp_path / "labelled", training=(), testing=("kite-23",))
    (tmp_path / "suite.toml").write_text('[track.a]\ninput = "labelled"\ntracker = "static"')
    s3.upload_directory(tmp_path, "nightly-in")
    location_flags = [
        "--input",
        s3.build_uri("nightly-in/suite.toml"),
        "--output",
        s3.build_uri("nightly-out"),
    ]
    assert [steadytrack("nightly", *location_flags, *flags) for flags in ([], [], ["--accept=latest"])] == [
        0
    ] * 3
    objects = s3.read_objects("nightly-out")
    assert objects["index.html"].count(b"<td>passed</td>") == 2
    assert not [key for key, content in objects.items() if ACCESS_KEY.encode() in content]
