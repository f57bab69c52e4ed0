"""Frames rewritten in place, and outputs that store the directory fingerprints of version 0.2.0."""

import os
from contextlib import contextmanager, nullcontext
from dataclasses import replace

import pytest

from cluster.execution.executor import SerialExecutor
from cluster.output import commit
from cluster.storage import parse_location
from jobs.inputs import datasets
from jobs.sweep import driver
from tests import labelled
from tests.tracking_data import write_lasot
from trackclean.siamfc.task import SiamFCTask

TRAINING = ["--steps=4", "--batch-size=2", "--checkpoint-steps=2"]
SWEEP = ["--smoothers", "moving_average", "--thresholds-px", "8", "--no-default-method", "--seeds=1"]


def list_items(directory):
    return datasets.list_dataset_items(
        parse_location(str(directory)), parse_location(str(directory.parent / "out"))
    )


def test_rewritten_frame_changes_fingerprint_in_large_dataset(tmp_path):
    files = {"groundtruth.txt": "1,2,3,4\n", "img/00000001.jpg": "frame"}
    labelled.write_files(
        tmp_path / "in",
        {f"v{index:03}/{name}": text for index in range(201) for name, text in files.items()},
    )
    before = list_items(tmp_path / "in")
    os.utime(tmp_path / "in/v007/img/00000001.jpg", (1, 1))
    pairs = list(zip(before, list_items(tmp_path / "in"), strict=True))
    assert [new.key for old, new in pairs if old.fingerprint != new.fingerprint] == ["v007"]
    assert all(old.directory_fingerprint == new.directory_fingerprint for old, new in pairs)


@contextmanager
def store_directory_fingerprints():
    build_item = datasets.build_item

    def build_released_item(*arguments):
        item = build_item(*arguments)
        return replace(item, fingerprint=item.directory_fingerprint or item.fingerprint)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(datasets, "build_item", build_released_item)
        patch.setattr(commit, "FORMAT_VERSION", 1)
        yield


@pytest.mark.parametrize(
    ("command", "expected_steps"), [(["train-tracker"], [2, 3]), (["sweep", *SWEEP], [2, 3, 0, 1, 2, 3])]
)
def test_directory_fingerprints_resume_and_migrate(
    steadytrack, without_ray, interrupted_once, tmp_path, monkeypatch, command, expected_steps
):
    monkeypatch.setattr(driver, "open_ray_session", lambda address, cpu_count: nullcontext(SerialExecutor()))
    write_lasot(tmp_path / "in")
    arguments = [*command, "--input", tmp_path / "in", "--output", tmp_path / "out", *TRAINING]
    with store_directory_fingerprints():
        assert steadytrack(*arguments) == 130
    (tmp_path / "out/_steadytrack/first_data.json").unlink(missing_ok=True)  # 0.2.0 does not write it.

    steps, build_batch = [], SiamFCTask.batch

    def record_step(task, step, *remaining_arguments):
        steps.append(step)
        return build_batch(task, step, *remaining_arguments)

    monkeypatch.setattr(SiamFCTask, "batch", record_step)
    assert (steadytrack(*arguments), steadytrack(*arguments), steps) == (0, 0, expected_steps)
    os.utime(min(tmp_path.glob("in/kite/kite-21/img/*")), (1, 1))
    assert steadytrack(*arguments) == 2
