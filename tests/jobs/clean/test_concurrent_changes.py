"""Sources and outputs that change or become unreadable while `clean` runs."""

import json
import os
import shutil

import pytest

from cluster import driver
from cluster.storage import parse_location
from jobs.inputs.datasets import list_dataset_items
from tests import labelled


def call_before_items(monkeypatch, change):
    run_items = driver._Run._run_items

    def change_and_run_items(*arguments):
        monkeypatch.setattr(driver._Run, "_run_items", run_items)
        change()
        run_items(*arguments)

    monkeypatch.setattr(driver._Run, "_run_items", change_and_run_items)


def test_input_unmounted_during_run_keeps_earlier_results(job, steadytrack, monkeypatch):
    assert job.run(labelled.build_got10k() | labelled.build_got10k("val")) == 0
    expected, unmounted = labelled.read_files(job.dataset), job.input.with_name("unmounted")
    call_before_items(monkeypatch, lambda: job.input.rename(unmounted))
    assert steadytrack("clean", "--input", job.input, "--output", job.output, "--redo", "*") == 1
    assert labelled.read_files(job.dataset) == expected


def test_unreadable_file_fails_and_is_copied_by_next_run(job, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(os, "access", lambda path, mode: not str(path).endswith("meta_info.ini"))
        assert job.run(labelled.build_got10k("val")) == 1
    assert job.run() == 0
    assert job.list_changed_paths() == []


def test_partial_failure_keeps_earlier_result(job, monkeypatch):
    assert job.run(labelled.build_lasot()) == 0
    expected = labelled.read_files(job.dataset)
    monkeypatch.setattr(os, "access", lambda path, mode: not str(path).endswith("nlp.txt"))
    assert job.run(None, "--redo", "kite") == 1
    assert labelled.read_files(job.dataset) == expected


def test_file_created_during_run_is_superseded(job, monkeypatch):
    path = "dataset/kite/kite-21/groundtruth.txt"
    call_before_items(monkeypatch, lambda: labelled.write_files(job.output, {path: "manual"}))
    assert job.run(labelled.build_lasot()) == 0
    assert [file.read_text() for file in job.output.glob(f"superseded/*/{path}")] == ["manual"]


def test_frame_edited_with_same_size_and_mtime_is_superseded(job):
    assert job.run(labelled.build_lasot()) == 0
    frame = job.dataset / "kite/kite-21/img/00000001.jpg"
    status, edited = frame.stat(), labelled.JPEG[::-1]
    frame.write_bytes(edited)
    os.utime(frame, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert job.run(None, "--redo", "kite") == 0
    assert [file.read_bytes() for file in job.output.glob("superseded/**/*.jpg")] == [edited]


@pytest.mark.parametrize("is_rewritten", [False, True])
def test_directory_fingerprint_of_release_misses_no_rewritten_frame(job, is_rewritten):
    assert job.run(labelled.build_lasot()) == 0
    (item,) = list_dataset_items(parse_location(str(job.input)), parse_location(str(job.output)))
    (path,) = (job.output / "_steadytrack/records").iterdir()
    record = json.loads(path.read_text())
    path.write_text(
        json.dumps(record | {"format_version": 1, "source_fingerprint": item.directory_fingerprint})
    )
    shutil.rmtree(job.output / "_steadytrack/index")
    if is_rewritten:
        os.utime(job.input / "kite/kite-21/img/00000001.jpg", (4e9, 4e9))
    assert job.run() == 0
    assert json.loads((job.output / "run.json").read_text())["counts"]["already_done"] == (not is_rewritten)
