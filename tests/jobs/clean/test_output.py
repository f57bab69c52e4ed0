"""The files that `clean` publishes: independent frames, changed labels and superseded edits."""

import os
import shutil

import pytest

from tests import labelled
from tests.jobs.clean.conftest import LABEL_PATH, VIDEO_PATH, build_decision
from tests.labelled import LAYOUT_BUILDERS, read_files

REDRAW_DECISION = build_decision(3, "redraw", [5, 5, 9, 9])


def read_superseded_files(job):
    directory = job.output / "superseded"
    return list(read_files(directory).values()) if directory.exists() else []


@pytest.mark.parametrize("layout", LAYOUT_BUILDERS)
def test_default_output_is_independent_of_source(job, layout):
    assert job.run(LAYOUT_BUILDERS[layout]()) == 0
    source = read_files(job.input)
    assert read_files(job.dataset).keys() == source.keys()
    changed_files = {path: read_files(job.dataset)[path] for path in job.list_changed_paths()}
    assert read_files(job.output / "labels") == changed_files != {}
    for path in source:
        with (job.dataset / path).open("r+b") as file:
            file.write(b"overwritten")
    assert read_files(job.input) == source


def test_labels_directory_omits_unchanged_files(job):
    assert job.run(labelled.build_lasot()) == 0
    assert list(read_files(job.output / "labels")) == [LABEL_PATH]
    assert job.run(None, "--flag-only", "--overwrite") == 0
    assert (read_files(job.output / "labels"), read_superseded_files(job)) == ({}, [])


def test_decisions_replace_labels_without_recopying_frames(job):
    assert job.run(labelled.build_lasot()) == 0
    frame = job.dataset / VIDEO_PATH / "img/00000001.jpg"
    inode = frame.stat().st_ino
    assert job.run(None, *job.write_decisions(REDRAW_DECISION)) == 0
    assert (job.output / "labels" / LABEL_PATH).read_text().splitlines()[2] == "5,5,9,9"
    assert (frame.stat().st_ino, read_superseded_files(job)) == (inode, [])


@pytest.mark.parametrize("frames_mode", ["auto", "link"])
@pytest.mark.parametrize("directory", ["dataset", "labels"])
@pytest.mark.parametrize("rerun_cause", ["decisions", "moved input"])
def test_same_size_correction_is_superseded(job, capsys, rerun_cause, directory, frames_mode):
    assert job.run(labelled.build_lasot(), "--frames", frames_mode) == 0
    file = job.output / directory / LABEL_PATH
    file.write_bytes(corrected := file.read_bytes().replace(b"10,20", b"19,20"))
    os.utime(file, (4e9, 4e9))
    options = job.write_decisions(REDRAW_DECISION) if rerun_cause == "decisions" else []
    if rerun_cause == "moved input":
        job.input = job.input.rename(job.input.with_name("moved"))
    assert job.run(None, "--frames", frames_mode, *options) == 0
    assert read_superseded_files(job) == [corrected]
    assert f"{directory}/{LABEL_PATH}" in capsys.readouterr().out


def test_edited_frame_is_superseded_on_redo(job):
    assert job.run(labelled.build_lasot()) == 0
    (job.dataset / VIDEO_PATH / "img/00000002.jpg").write_bytes(edited := labelled.JPEG[::-1])
    assert job.run(None, "--redo", VIDEO_PATH) == 0
    assert (read_superseded_files(job), job.list_changed_paths()) == ([edited], [LABEL_PATH])


@pytest.mark.parametrize("frames_mode", ["auto", "link"])
@pytest.mark.parametrize("mount", ["kite/kite-22", "kite/kite-22/img"])
def test_results_are_restored_after_remount(job, capsys, frames_mode, mount):
    assert job.run(labelled.build_lasot() | labelled.build_lasot("kite-22"), "--frames", frames_mode) == 0
    expected_files, expected_rows = read_files(job.dataset), job.read_rows("boxes")
    unmounted = (job.input / mount).rename(job.input.with_name("unmounted"))
    job.run(None, "--frames", frames_mode)
    assert {row["sequence"] for row in job.read_rows("boxes")} == {"kite-21"}
    unmounted.rename(job.input / mount)
    assert job.run(None, "--frames", frames_mode) == 0
    assert "Restored the results of 1 video" in capsys.readouterr().out
    assert (read_files(job.dataset), job.read_rows("boxes")) == (expected_files, expected_rows)
    assert job.measured_track_counts == [1, 1]


@pytest.mark.parametrize("layout", ["lasot", "got10k"])
def test_default_rerun_replaces_links_with_copies(job, capsys, monkeypatch, layout):
    assert job.run(LAYOUT_BUILDERS[layout](), "--frames", "link") == 0
    expected_files = read_files(job.dataset)
    with monkeypatch.context() as patch:
        patch.setattr(shutil, "disk_usage", lambda path: shutil._ntuple_diskusage(0, 0, 0))
        patch.setattr("cluster.output.validation._can_clone", lambda source, directory: False)
        assert job.run() == 0
        assert "1 video are still links" in capsys.readouterr().out
    for _ in range(2):
        assert job.run() == 0
        assert "0 done now, 1 already done" in capsys.readouterr().out
        assert not any(path.is_symlink() for path in job.dataset.rglob("*"))
        assert (read_files(job.dataset), read_superseded_files(job)) == (expected_files, [])


def test_decision_matches_row_after_long_gap(job):
    rows = "".join(f"{frame},1,10,20,30,20,1,1,1\n" for frame in (1, 2, 50_000, 50_001))
    decision = REDRAW_DECISION | {"sequence": "street/1", "frame": 50_001, "original": [10, 20, 30, 20]}
    assert job.run({"train/street/gt/gt.txt": rows}, "--labels-only", *job.write_decisions(decision)) == 0
    assert (job.dataset / "train/street/gt/gt.txt").read_text().splitlines()[3] == "50001,1,5,5,9,9,1,1,1"
