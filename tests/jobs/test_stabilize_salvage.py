"""`stabilize` on damaged clips, with and without `--salvage`."""

import json

import pytest

from tests.cluster.text_job import read_rows
from tests.jobs.test_stabilize import read_clip_rows
from tests.media import decode_frames, truncate_file, write_images, write_video
from vstab.synthetic import generate_shaky_path, render_frames

FRAME_COUNT = 12


def render_images():
    return list(render_frames(generate_shaky_path(FRAME_COUNT, shake_px=2), 160, 96))


def zero_second_half(path):
    content = path.read_bytes()
    path.write_bytes(content[: len(content) // 2].ljust(len(content), b"\0"))


def test_rerun_with_salvage_retries_only_failed_clips(stabilize, tmp_path):
    source, output = tmp_path / "in", tmp_path / "out"
    write_video(source / "intact.mp4", render_images())
    truncate_file(write_video(source / "truncated.mkv", render_images(), options={"g": "1"}))
    zero_second_half(write_images(source / "images", render_images()) / "0005.jpg")
    arguments = ("--input", source, "--output", output, "--metrics")

    assert stabilize(*arguments) == 1
    before = read_clip_rows(output)
    decodable_count = len(decode_frames(source / "truncated.mkv"))
    assert f"only {decodable_count} of about {FRAME_COUNT} frames" in before["truncated.mkv"]["error"]
    assert "0005.jpg" in before["images"]["error"]
    assert all("--salvage" in before[name]["error"] for name in ("truncated.mkv", "images"))

    assert stabilize(*arguments, "--salvage") == 0
    after = read_clip_rows(output)
    assert after["intact.mp4"] == before["intact.mp4"]
    for name, frame_count in (("truncated.mkv", decodable_count), ("images", FRAME_COUNT - 1)):
        row = after[name]
        assert row["frames"] == len(decode_frames(output / row["output"])) == frame_count
        assert any(note.startswith("salvaged:") for note in row["notes"])
        assert row["shake_after_px"] < row["shake_before_px"]
    assert "salvage" not in json.loads((output / "run.json").read_text())["settings"]

    assert stabilize(*arguments) == 0
    assert read_clip_rows(output) == after


@pytest.mark.parametrize("frames_in", ["video", "images"])
def test_labelled_video_is_never_salvaged(stabilize, tmp_path, frames_in):
    source, output = tmp_path / "in", tmp_path / "out"
    if frames_in == "video":
        damaged = truncate_file(write_video(source / "a.mkv", render_images(), options={"g": "1"}))
        labels = source / "a.txt"
    else:
        zero_second_half(damaged := write_images(source / "a/img", render_images()) / "0005.jpg")
        labels = source / "a/groundtruth_rect.txt"
    labels.write_text("40,30,24,20\n" * FRAME_COUNT)
    assert stabilize("--input", source, "--output", output, "--salvage", "--change-evaluation-splits") == 1
    (row,) = read_rows(output, "clips")
    assert row["status"] == "failed"
    assert damaged.name in row["error"]
    assert "--salvage" not in row["error"]
    assert (output / "dataset" / labels.relative_to(source)).read_text() == labels.read_text()
