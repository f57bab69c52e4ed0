"""The sweep, without Ray."""

import shutil
from contextlib import nullcontext
from unittest.mock import Mock

import pyarrow.parquet as pq
import pytest
from scipy import stats

from cluster.execution.executor import SerialExecutor
from cluster.output.layout import OutputDirectory
from cluster.output.ownership import OwnerToken
from cluster.storage import parse_location
from jobs.sweep import driver, runs
from jobs.sweep.grid import Grid
from jobs.sweep.results import build_table, format_table
from jobs.sweep.tables import SCORED
from tests import labelled
from tests.tracking_data import FRAME_COUNT, write_lasot
from trackclean import cleaner
from vstab.training.checkpoints import TrainingError

TRAINING = ["--steps=3", "--batch-size=8"]
GRID = ["--smoothers", "moving_average", "--thresholds-px", "8", "--no-default-method"]


@pytest.fixture
def run_sweep(steadytrack, tmp_path, monkeypatch):
    monkeypatch.setattr(driver, "open_ray_session", lambda address, cpu_count: nullcontext(SerialExecutor()))
    write_lasot(tmp_path / "in")
    return lambda *flags: steadytrack(
        "sweep", "--input", tmp_path / "in", "--output", tmp_path / "out", *TRAINING, *flags
    )


@pytest.fixture
def record_calls(monkeypatch):
    """Return a function that patches `module.name` and returns the list of its calls' arguments."""

    def patch_function(module, name):
        calls, function = [], getattr(module, name)
        monkeypatch.setattr(
            module, name, lambda *args, **kwargs: calls.append(args) or function(*args, **kwargs)
        )
        return calls

    return patch_function


def read_rows(output, table):
    return pq.read_table(output / "tables" / table).to_pylist()


def test_dry_run_counts_default_grid(run_sweep, tmp_path, capsys):
    assert run_sweep("--dry-run") == 0
    assert "18 cells x 10 seeds = 180 runs" in capsys.readouterr().out
    assert not (tmp_path / "out").exists()


def test_trial_matches_clean_train_and_evaluate_commands(run_sweep, steadytrack, without_ray, tmp_path):
    assert run_sweep(*GRID, "--seeds=1", "--seed=3") == 0
    paper_flags = ["--method=paper", "--smoother=moving_average", "--threshold-px=8"]
    assert (
        steadytrack("clean", "--input", tmp_path / "in", "--output", tmp_path / "cleaned", *paper_flags) == 0
    )
    sweep_weights = []
    for source, run in zip(("in", "cleaned"), read_rows(tmp_path / "out", "runs"), strict=True):
        path_flags = ["--input", tmp_path / source, "--output", tmp_path / run["cell"]]
        assert steadytrack("train-tracker", *path_flags, *TRAINING, "--seed=3", "--validation-share=0") == 0
        sweep_weights.append((tmp_path / "out" / run["weights"]).read_bytes())
        assert sweep_weights[-1] == (tmp_path / run["cell"] / "weights.safetensors").read_bytes()
    assert sweep_weights[0] != sweep_weights[1]

    path_flags = ["--input", tmp_path / "in", "--output", tmp_path / "scored"]
    weights = tmp_path / "out" / run["weights"]
    assert steadytrack("evaluate-tracker", *path_flags, "--tracker", "siamfc", "--weights", weights) == 0
    (scores,), (baseline, cell) = (
        read_rows(tmp_path / "scored", "scores"),
        read_rows(tmp_path / "out", "table_1"),
    )
    assert [cell[name] for name in SCORED] == pytest.approx([scores[name] for name in SCORED], abs=0.002)
    assert (baseline["replaced_share"], cell["replaced_share"]) == (0, 1 / FRAME_COUNT)
    assert "moving_average-11-8px | 5.00%" in (tmp_path / "out/table_1.txt").read_text()


def test_rerun_reuses_measurements_and_finished_trials(
    run_sweep, tmp_path, record_calls, monkeypatch, capsys
):
    measure_calls, fit_calls = record_calls(cleaner, "measure_tracks"), record_calls(runs, "fit_model")
    with monkeypatch.context() as patch:
        fit_model = runs.fit_model

        def fit_or_fail(task, config, *arguments, **keywords):
            if config.seed == 1:
                raise TrainingError("the loss is nan")
            return fit_model(task, config, *arguments, **keywords)

        patch.setattr(runs, "fit_model", fit_or_fail)
        assert run_sweep(*GRID, "--seeds=2") == 1
    assert [row["status"] for row in read_rows(tmp_path / "out", "runs")] == ["ok", "ok", "failed", "failed"]
    assert [row["precision_seeds_low"] for row in read_rows(tmp_path / "out", "table_1")] == [None, None]
    assert run_sweep(*GRID, "--seeds=2", "--thresholds-px", "8", "4", "--sample=1") == 0
    assert "Projected" in capsys.readouterr().out and len(fit_calls) <= 3
    assert run_sweep(*GRID, "--seeds=2", "--thresholds-px", "8", "4") == 0
    assert (len(measure_calls), len(fit_calls)) == (2, 6)
    assert [row["seeds"] for row in read_rows(tmp_path / "out", "table_1")] == [2, 2, 2]
    assert run_sweep(*GRID, "--seeds=1") == 0
    assert len(fit_calls) == 6 and [row["seeds"] for row in read_rows(tmp_path / "out", "table_1")] == [1, 1]

    assert run_sweep(*GRID, "--steps=4") == 2
    (tmp_path / "in/kite/kite-21/nlp.txt").write_text("changed")
    assert run_sweep(*GRID) == 2
    message = capsys.readouterr().err
    assert "steps was 3, now 4" in message and "training_data was" in message


def test_train_test_overlap_is_rejected(run_sweep, tmp_path, capsys, record_calls):
    fit_calls = record_calls(runs, "fit_model")
    write_lasot(tmp_path / "same_name", training=(), testing=("kite-21",), first_seed=7)
    (tmp_path / "linked/kite").mkdir(parents=True)
    (tmp_path / "linked/kite/kite-30").symlink_to(tmp_path / "in/kite/kite-21")
    shutil.copytree(tmp_path / "in/kite/kite-21", tmp_path / "copied/kite/kite-30")
    for test in ("in/kite/kite-21", "same_name", "linked", "copied"):
        assert not (tmp_path / "out").exists()
        assert run_sweep(*GRID, "--test", tmp_path / test) == 2
        assert "1 video would be both trained and tested on" in capsys.readouterr().err
    assert not fit_calls


def test_missing_or_invalid_test_labels_are_rejected(run_sweep, tmp_path, capsys):
    labelled.write_files(tmp_path / "got10k", labelled.build_got10k("test"))
    assert run_sweep(*GRID, "--test", tmp_path / "got10k") == 2
    assert "no test split whose labels are public" in capsys.readouterr().err
    (tmp_path / "in/kite/kite-23/groundtruth.txt").write_text("1,2,3,4\n" * 3)
    assert run_sweep(*GRID) == 1
    captured = capsys.readouterr()
    assert "kite-23" in captured.out and "nothing was trained" in captured.err
    labelled.write_files(tmp_path / "got10k", labelled.build_got10k("val"))
    assert run_sweep(*GRID, "--seeds=1", "--test", tmp_path / "got10k") == 0
    assert {row["sequence"] for row in read_rows(tmp_path / "out", "run_sequences")} == {"GOT-10k_Val_000001"}


def test_gpu_fraction_without_gpu_is_rejected(run_sweep, capsys):
    assert run_sweep(*GRID, "--gpus-per-task=0.25") == 2
    assert "finds no GPU" in capsys.readouterr().err


def test_table_pairs_runs_by_seed_and_sequence():
    cells = Grid(smoothers=()).cells
    precisions = {
        "baseline": {0: (0.1, 0.3), 1: (0.5, 0.7), 2: (0.3, 0.5), 3: (0.9, 0.9)},
        "default": {2: (0.32, 0.56), 0: (0.12, 0.34), 1: (0.52, 0.78), 7: (0, 0)},
    }
    scores = [
        {"cell": cell, "seed": seed, "sequence": name, "weight": 1, **dict.fromkeys(SCORED, value)}
        for cell, runs in precisions.items()
        for seed, values in runs.items()
        for name, value in zip("ab", values, strict=True)
    ]
    counts = [
        {"cell": cell, "boxes": boxes, "boxes_replaced": 5 * (cell == "default")}
        for cell in precisions
        for boxes in (50, 150)
    ]
    baseline, default = table = build_table(cells, range(4), counts, scores)
    assert (baseline["precision"], default["precision"]) == pytest.approx((0.525, 0.44))
    assert (default["replaced_share"], default["seeds"], default["paired_seeds"]) == (0.05, 3, 3)
    assert default["precision_difference"] == pytest.approx(0.04)
    for axis, differences in (("seeds", [0.03, 0.05, 0.04]), ("sequences", [0.02, 0.06])):
        interval = default[f"precision_{axis}_low"], default[f"precision_{axis}_high"]
        assert interval == pytest.approx(tuple(stats.ttest_1samp(differences, 0).confidence_interval()))
    text = format_table(table)
    assert "+0.015 to +0.065" in text and "include zero: 0 of 1" in text


def test_interrupted_sweep_keeps_earlier_table(run_sweep, tmp_path, monkeypatch):
    assert run_sweep(*GRID, "--seeds=1") == 0
    expected_text = (tmp_path / "out/table_1.txt").read_text()
    with monkeypatch.context() as patch:
        patch.setattr(runs, "fit_model", Mock(side_effect=KeyboardInterrupt))
        assert run_sweep(*GRID, "--seeds=2") == 130
    (backup,) = tmp_path.glob("out/**/table_1.txt")
    assert (backup.parent.parent.name, backup.read_text()) == ("superseded", expected_text)
    assert run_sweep(*GRID, "--seeds=1") == 0
    assert list(tmp_path.glob("out/**/table_1.txt")) == [tmp_path / "out/table_1.txt"]


def test_sweep_writes_no_checkpoint_after_takeover(run_sweep, tmp_path, monkeypatch, capsys):
    fit_model = runs.fit_model

    def take_over_and_fit(*arguments, **keywords):
        OwnerToken.from_output(OutputDirectory(parse_location(str(tmp_path / "out")))).claim_output()
        fit_model(*arguments, **keywords)
        pytest.fail("a checkpoint was written")

    monkeypatch.setattr(runs, "fit_model", take_over_and_fit)
    assert run_sweep(*GRID, "--seeds=1") == 1
    assert "another run has taken over" in capsys.readouterr().err
    assert not list(tmp_path.rglob("step-*"))
