"""End-to-end tests of `stabilize` on small encoded clips."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import av
import cv2
import duckdb
import pandas as pd
import pytest

import vstab.metrics
from cluster import storage
from jobs.command import batch
from tests.cluster.fake_store import locate_in_fake_store
from tests.cluster.text_job import read_rows
from vstab.synthetic import generate_shaky_path, render_frames

FRAME_COUNT = 10


def render_images():
    return render_frames(generate_shaky_path(FRAME_COUNT, shake_px=2, seed=0), 160, 96, seed=0)


def write_clip(path, codec="libx264"):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file, av.open(file, "w", format=path.suffix[1:].lower()) as container:
        video = container.add_stream(codec, 30, width=160, height=96)
        for image in render_images():
            container.mux(video.encode(av.VideoFrame.from_ndarray(image, format="rgb24")))
        container.mux(video.encode())


def count_frames_by_video(output):
    frame_counts = {}
    for path in filter(Path.is_file, (output / "videos").rglob("*")):
        with path.open("rb") as file, av.open(file) as container:
            frame_counts[path.relative_to(output).as_posix()] = sum(1 for _ in container.decode(video=0))
    return frame_counts


def read_clip_rows(output):
    return {row["source"]: row for row in read_rows(output, "clips")}


@pytest.fixture
def corpus(tmp_path):
    root = tmp_path / "in"
    write_clip(root / "a.mp4")
    write_clip(root / "a.avi", "mpeg4")
    write_clip(root / "-é 100%d:x/b.MOV")
    (root / "frames").mkdir()
    for number, image in enumerate(render_images(), 5):
        cv2.imwrite(str(root / f"frames/{number}.png"), image)
    (root / "notes.txt").write_text("not a clip")
    return root


@pytest.mark.parametrize("backend", ["disk", "store"])
def test_mixed_corpus_produces_videos_and_tables(stabilize, corpus, tmp_path, capsys, monkeypatch, backend):
    if backend == "store":
        for module in (batch, storage):
            monkeypatch.setattr(module, "parse_location", locate_in_fake_store)
    (corpus / "empty.mp4").touch()
    (corpus / "text.mkv").write_text("not a video at all")
    output = tmp_path / "out"
    assert stabilize("--input", corpus, "--output", output, "--metrics") == 1

    expected = {
        "a.mp4": "a.mp4",
        "a.avi": "a.avi.mp4",
        "frames": "frames.mp4",
        "-é 100%d:x/b.MOV": "-é 100%d:x/b.MOV",
    }
    assert count_frames_by_video(output) == {f"videos/{name}": FRAME_COUNT for name in expected.values()}
    rows, summary = read_clip_rows(output), capsys.readouterr().out
    for source, name in expected.items():
        row = rows.pop(source)
        assert (row["status"], row["error"]) == ("ok", None)
        assert (row["output"], row["frames"]) == (f"videos/{name}", FRAME_COUNT)
        assert row["output_bytes"] == (output / row["output"]).stat().st_size
        assert row["estimated_shake_after_px"] < row["estimated_shake_before_px"]
        assert row["shake_after_px"] < row["shake_before_px"]
    assert list(rows) == ["empty.mp4", "text.mkv"]
    for source, row in rows.items():
        assert (row["status"], row["output"]) == ("failed", None)
        assert f"{corpus / source}: " in row["error"] and row["error"] in summary

    assert len(pd.read_parquet(output / "tables/frames")) == 4 * FRAME_COUNT
    query = f"select source, count(distinct frame) from '{output}/tables/frames/*.parquet' group by source"
    assert dict(duckdb.sql(query).fetchall()) == dict.fromkeys(expected, FRAME_COUNT)
    report = json.loads((output / "run.json").read_text())
    assert (report["counts"]["ok"], report["counts"]["failed"], report["options"]["metrics"]) == (4, 2, True)
    assert report["versions"]["av"] == av.__version__


def test_dry_run_sample_resume_and_overwrite(stabilize, corpus, capsys, monkeypatch):
    output = corpus / "stabilized"
    arguments = ("--input", corpus, "--output", output)
    with monkeypatch.context() as patch:
        patch.setattr(batch, "open_ray_session", lambda *_: pytest.fail("Ray was started"))
        assert stabilize(*arguments, "--dry-run") == 0
    assert "4 clips: 4 to do" in capsys.readouterr().out
    assert not output.exists()

    assert stabilize(*arguments, "--sample", 1) == 0
    assert "of storage" in capsys.readouterr().out
    assert len(count_frames_by_video(output)) == 1

    assert stabilize(*arguments) == 0
    assert "4 clips: 3 done now, 1 already done" in capsys.readouterr().out
    before = read_clip_rows(output)
    assert before["a.mp4"]["shake_after_px"] is None

    assert stabilize(*arguments, "--crf", 40) == 2
    assert "crf was null, now 40" in capsys.readouterr().err
    assert read_clip_rows(output) == before
    assert stabilize(*arguments, "--crf", 40, "--strength", 0, "--overwrite") == 0
    assert read_clip_rows(output)["a.mp4"]["output_bytes"] < before["a.mp4"]["output_bytes"] * 0.75
    assert max(abs(row["correction_x_px"]) for row in read_rows(output, "frames")) < 0.01


def test_measurement_error_keeps_clip_ok(stabilize, corpus, tmp_path, monkeypatch):
    def raise_error(*_, **__):
        raise ValueError("too dark")

    monkeypatch.setattr(vstab.metrics, "measure_files", raise_error)
    assert stabilize("--input", corpus / "a.mp4", "--output", tmp_path / "out", "--metrics") == 0
    row = read_clip_rows(tmp_path / "out")["a.mp4"]
    assert (row["status"], row["stability"]) == ("ok", None)
    assert row["notes"] == ["could not be measured: too dark"]


@pytest.mark.parametrize(
    ("source", "output", "cause"),
    [
        ("nothing", "out", "nothing: no such file or directory"),
        ("in/*.webm", "out", "no video files"),
        ("in", "in/notes.txt", "is a file"),
        ("in", "in/notes.txt/out", "notes.txt"),
        ("videos", ".", "could overwrite it"),
        ("videos/a.mp4", ".", "could overwrite it"),
        ("in", "linked", "could overwrite it"),
    ],
)
def test_startup_error_reports_cause_and_writes_nothing(
    stabilize, corpus, tmp_path, monkeypatch, capsys, source, output, cause
):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(corpus, "videos")
    Path("linked").mkdir()
    Path("linked/videos").symlink_to(corpus)
    before = sorted(tmp_path.rglob("*"))
    assert stabilize("--input", source, "--output", output) == 2
    assert cause in capsys.readouterr().err
    assert sorted(tmp_path.rglob("*")) == before


def test_submitted_job_rejects_temporary_output(stabilize, corpus, monkeypatch, capsys):
    monkeypatch.chdir(corpus)
    monkeypatch.setenv("RAY_JOB_CONFIG_JSON_ENV_VAR", "{}")
    assert stabilize("--input", corpus, "--output", "out") == 2
    assert "absolute path" in capsys.readouterr().err
    assert stabilize("--input", corpus, "--output", corpus / "runtime_resources/working_dir_files/a/out") == 2
    assert "temporary directory" in capsys.readouterr().err


def test_files_and_messages_omit_credentials(stabilize, corpus, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(storage, "_open_store", lambda uri: locate_in_fake_store(tmp_path))
    (corpus / "empty.mp4").touch()
    uri = "s3://user:hunter2@bucket/{}?token=hunter2"
    assert stabilize("--input", uri.format("in/empty.mp4"), "--output", uri.format("out")) == 1
    assert json.loads((tmp_path / "out/run.json").read_text())["options"]["output"] == "s3://bucket/out"
    contents = [path.read_text() for path in (tmp_path / "out").rglob("*.json")]
    assert "hunter2" not in repr([contents, read_clip_rows(tmp_path / "out"), capsys.readouterr()])


def test_demo_runs_and_resumes_on_embedded_ray(tmp_path):
    command = [sys.executable, "-m", "jobs.demo", str(tmp_path)]
    for expected in ("3 done now", "3 already done"):
        demo = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
        assert demo.returncode == 0, demo.stderr
        assert expected in demo.stdout and str(tmp_path / "steady/videos/walking.mp4") in demo.stdout
    assert all(
        row["shake_after_px"] < row["shake_before_px"] / 3
        for row in read_clip_rows(tmp_path / "steady").values()
    )
    iou_matches = re.findall(r"([\d.]+) -> ([\d.]+)  \S+ \((train|test)\)", demo.stdout)
    assert sorted(split for _, _, split in iou_matches) == ["test", "train", "train"]
    assert all(float(after) > float(before) for before, after, split in iou_matches if split == "train")
    assert all(after == before for before, after, split in iou_matches if split == "test")
