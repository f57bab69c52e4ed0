"""A rerun on an output of version 0.2.0 keeps its finished items and does only the new ones."""

import json
import re
import shutil

import pyarrow.parquet as pq
import pytest

import trackclean.config
import vstab.config
from trackclean import cleaner

RELEASED_ALGORITHM_VERSION = 2
SEQUENCE_NAMES = ["kite-21", "kite-22", "kite-23"]


def read_table(output, name):
    return pq.read_table(output / "tables" / name).to_pylist()


def read_counts(output):
    return json.loads((output / "run.json").read_text())["counts"]


def snapshot_files(directory):
    """Return each regular file's content and modification time. Links to directories are not followed."""
    files = (file for file in directory.rglob("*") if file.is_file() and not file.is_symlink())
    return {file: (file.read_bytes(), file.stat().st_mtime_ns) for file in files}


def read_labels(dataset, name):
    return (dataset / "kite" / name / "groundtruth.txt").read_text().splitlines()


def add_new_inputs(root):
    shutil.copytree(root / "new", root, dirs_exist_ok=True)


@pytest.mark.parametrize(
    ("name", "directory", "table", "key", "new_key", "config", "older_count", "status"),
    [
        ("stabilized", "videos", "clips", "source", "third.mp4", vstab.config, 2, 1),
        ("stabilized_dataset", "dataset", "clips", "source", "kite/kite-24", vstab.config, 3, 0),
        ("cleaned", "dataset", "sequences", "sequence", "kite-24", trackclean.config, 3, 0),
    ],
    ids=["clips", "dataset", "clean"],
)
def test_rerun_does_only_the_new_item_and_overwrite_redoes_the_older_ones(
    rerun, root, capsys, name, directory, table, key, new_key, config, older_count, status
):
    output = root / name

    def read_ok_rows():
        return {row[key]: row for row in read_table(output, table) if row["status"] == "ok"}

    old_rows, old_files = read_ok_rows(), snapshot_files(output / directory)
    add_new_inputs(root)
    assert rerun(name) == status
    assert old_files.items() <= snapshot_files(output / directory).items()
    counts = read_counts(output)
    assert (counts["already_done"], counts["ok"]) == (older_count, older_count + 1)
    rows = read_ok_rows()
    (new_row,) = (rows.pop(found) for found in rows.keys() - old_rows.keys())
    assert new_row[key].startswith(new_key) and new_row["frames"] == 16
    assert new_row["algorithm_version"] == config.ALGORITHM_VERSION > RELEASED_ALGORITHM_VERSION
    for old_key, old_row in old_rows.items():
        assert {column: rows[old_key][column] for column in old_row} == old_row
        assert rows[old_key]["algorithm_version"] == RELEASED_ALGORITHM_VERSION
    (notice,) = (line for line in capsys.readouterr().out.splitlines() if "older" in line)
    assert re.search(rf"\b{older_count} (clips|videos)", notice) and "--overwrite" in notice

    assert rerun(name, "--overwrite") == status
    versions = {found: row["algorithm_version"] for found, row in read_ok_rows().items()}
    assert versions == dict.fromkeys([*old_rows, new_row[key]], config.ALGORITHM_VERSION)
    assert read_counts(output)["already_done"] <= 1
    assert "older" not in capsys.readouterr().out


@pytest.mark.parametrize("name", ["cleaned", "stabilized_dataset"])
def test_default_rerun_replaces_links_by_copies(rerun, root, name):
    dataset, source_files = root / name / "dataset", snapshot_files(root / "labelled")
    links = [path for path in dataset.rglob("*") if path.is_symlink()]
    assert links
    assert rerun(name) == 0
    assert read_counts(root / name)["already_done"] == 3
    assert not any(path.is_symlink() for path in dataset.rglob("*"))
    frames = sorted((root / "labelled/kite/kite-23/img").iterdir())
    for frame in frames:
        copy = dataset / frame.relative_to(root / "labelled")
        assert copy.read_bytes() == frame.read_bytes()
        copy.write_bytes(b"edited")
    assert len(frames) == 16 and snapshot_files(root / "labelled") == source_files


@pytest.mark.parametrize("name", ["cleaned", "reviewed"])
def test_default_rerun_fills_labels_without_cleaning_again(rerun, root, monkeypatch, name):
    output = root / name
    expected_labels = {sequence: read_labels(output / "dataset", sequence) for sequence in SEQUENCE_NAMES[:2]}
    monkeypatch.setattr(cleaner, "clean_tracks", lambda *_, **__: pytest.fail("a sequence was cleaned again"))
    assert rerun(name) == 0
    assert read_counts(output)["already_done"] == 3
    assert len(snapshot_files(output / "labels")) == 2
    for sequence, lines in expected_labels.items():
        assert read_labels(output / "labels", sequence) == lines != read_labels(root / "labelled", sequence)


@pytest.mark.parametrize(
    ("name", "flags"),
    [("reviewed", []), ("reviewed", ["--overwrite"]), ("cleaned", ["--decisions", "decisions.json"])],
    ids=["kept", "overwritten", "given"],
)
def test_decisions_still_apply(rerun, root, monkeypatch, name, flags):
    monkeypatch.chdir(root)
    assert rerun(name, *flags) == 0
    expected_lines = read_labels(root / "labelled", "kite-21")  # The repair of frame 9 is rejected.
    expected_lines[2] = "50,30,28,22"
    for directory in ("dataset", "labels"):
        assert read_labels(root / name / directory, "kite-21") == expected_lines
    fates = [(row["frame"], row["fate"]) for row in read_table(root / name, "decisions")]
    assert fates == [(3, "applied"), (9, "applied")]


def test_evaluation_keeps_its_results_and_scores_the_new_sequence(rerun, root):
    output = root / "evaluated"
    old_rows = read_table(output, "sequence_scores")
    old_files = {
        file: state for file, state in snapshot_files(output / "results").items() if "kite-" in file.name
    }
    add_new_inputs(root)
    assert rerun("evaluated") == 0
    assert old_files and old_files.items() <= snapshot_files(output / "results").items()
    rows = [{column: row[column] for column in old_rows[0]} for row in read_table(output, "sequence_scores")]
    assert [row for row in rows if row["sequence"] != "kite-24"] == old_rows and len(rows) == 8
    assert [(row["status"], row["sequences"]) for row in read_table(output, "scores")] == [("ok", 4)] * 2


def test_sweep_keeps_its_runs_and_trains_only_the_new_seed(rerun, root):
    output = root / "swept"
    old_rows, old_files = read_table(output, "runs"), snapshot_files(output / "weights")
    assert rerun("swept", "--seeds", "2") == 0
    files = snapshot_files(output / "weights")
    assert len(files) == 4 and old_files.items() < files.items()
    rows = [{column: row[column] for column in old_rows[0]} for row in read_table(output, "runs")]
    assert [row for row in rows if row["seed"] == 0] == old_rows
    assert [row["seeds"] for row in read_table(output, "table_1")] == [2, 2]


def test_nightly_compares_with_the_stored_baseline(rerun, root):
    baseline = read_table(root / "nightly", "history")
    assert rerun("nightly") == 0
    rows = [row for row in read_table(root / "nightly", "history") if row["run"] != baseline[0]["run"]]
    assert [(row["metric"], row["baseline_run"], row["baseline"], row["verdict"]) for row in rows] == [
        (row["metric"], row["run"], row["value"], "ok") for row in baseline
    ]
