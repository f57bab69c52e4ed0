"""End-to-end tests of `stabilize` on small data sets whose boxes are centred on markers."""

import json
import os
from functools import cache
from pathlib import Path

import cv2
import numpy as np
import pytest
from got10k import datasets as toolkit

from cluster import storage
from cluster.storage import parse_location
from jobs.command import batch
from jobs.evaluate.listing import list_evaluations
from jobs.evaluate.options import SelectionOptions
from jobs.evaluate.trackers import TrackerSpec
from jobs.inputs.filesystem import CachedFileSystem
from jobs.stabilize.dataset.listing import list_dataset
from tests import labelled
from tests.cluster.fake_store import locate_in_fake_store
from tests.cluster.text_job import read_rows
from tests.markers import measure_marker_errors, render_marker_frames
from tests.media import decode_frames, write_video
from trackclean.datasets import read_sequences
from vstab import WarpFile

FRAME_COUNT = 8


@cache
def render_marker_video():
    return render_marker_frames(FRAME_COUNT, shake_px=5)


def encode_image_files(directory, digits=8):
    return {
        f"{directory}/{number:0{digits}d}.jpg": cv2.imencode(".jpg", image[..., ::-1])[1].tobytes()
        for number, image in enumerate(render_marker_video()[0], 1)
    }


def format_box_rows(origin=0, marker=1, decimals=4):
    boxes = [(x - 12 + origin, y - 10 + origin, 24, 20) for x, y in render_marker_video()[1][:, marker]]
    return "".join(",".join(f"{value:.{decimals}f}" for value in box) + "\n" for box in boxes)


def build_lasot_files(name, text=None):
    flags = ",".join("0" * FRAME_COUNT)
    directory = f"{name.rpartition('-')[0]}/{name}"
    return {
        **labelled.build_lasot(name, text or format_box_rows(1, decimals=0), flags, flags),
        **encode_image_files(f"{directory}/img"),
    }


def build_got10k_files():
    directory, zeros = "train/GOT-10k_Train_000001", "0\n" * FRAME_COUNT
    files = labelled.build_got10k(absence=zeros, cover="8\n" * FRAME_COUNT) | labelled.build_got10k("val")
    return (
        files
        | encode_image_files(directory)
        | {f"{directory}/groundtruth.txt": format_box_rows(), f"{directory}/cut_by_image.label": zeros}
    )


def measure_max_error_px(images, boxes, origin=0):
    images = [
        cv2.imread(str(image))[..., ::-1] if isinstance(image, str | Path) else image for image in images
    ]
    centres = boxes[:, :2] + boxes[:, 2:] / 2 - origin
    return max(
        measure_marker_errors(image, [centre])[0] for image, centre in zip(images, centres, strict=True)
    )


class ToolkitLaSOT(toolkit.LaSOT):
    """The toolkit's loader for one video. In release 0.1.3, the base constructor always raises TypeError."""

    def __init__(self, directory):
        self.seq_dirs, self.anno_files = [str(directory / "img")], [str(directory / "groundtruth.txt")]
        self.return_meta = True


@pytest.fixture
def run_stabilize(stabilize, tmp_path):
    def write_and_stabilize(files, *options):
        labelled.write_files(tmp_path / "in", files)
        return stabilize("--input", tmp_path / "in", "--output", tmp_path / "out", *options)

    return write_and_stabilize


def test_got10k_output_loads_in_toolkit_with_aligned_boxes(run_stabilize, tmp_path, capsys):
    files = build_got10k_files() | {"train/GOT-10k_Train_000001/preview.jpeg": "x"}
    assert run_stabilize(files, "--save-masks", "--metrics") == 0
    source, output = tmp_path / "in", tmp_path / "out"
    images, boxes, meta = toolkit.GOT10k(str(output / "dataset"), "train", return_meta=True)[0]
    source_boxes = toolkit.GOT10k(str(source), "train")[0][1]
    assert measure_max_error_px(images, boxes) < 0.5 < measure_max_error_px(images, source_boxes)
    assert np.ptp(boxes[:, :2], axis=0).max() < np.ptp(source_boxes[:, :2], axis=0).max() / 2
    assert meta["absence"].tolist() == [0] * FRAME_COUNT
    assert labelled.read_files(output / "dataset/val") == labelled.read_files(source / "val")
    assert (
        labelled.read_files(output / "dataset/train").keys() == labelled.read_files(source / "train").keys()
    )

    train, val = read_rows(output, "carried_sequences")
    assert (train["status"], train["boxes_carried"], val["status"]) == ("ok", FRAME_COUNT, "held_back")
    assert WarpFile(output / train["warps"])[3].boxes_to_source(boxes[3]) == pytest.approx(
        source_boxes[3], abs=0.05
    )
    assert [row["after_x_px"] for row in read_rows(output, "carried_boxes")] == boxes[:, 0].tolist()
    assert read_rows(output, "frames")[1]["time_s"] == 0.1
    (clip,) = read_rows(output, "clips")
    assert clip["shake_after_px"] < clip["shake_before_px"]
    assert "Not stabilized: 1 evaluation sequence" in capsys.readouterr().out

    assert run_stabilize({}, "--save-masks", "--metrics") == 0
    assert "2 already done" in capsys.readouterr().out
    assert run_stabilize({}, "--input-kind", "clips", "--overwrite") == 2
    assert "contains dataset/ from an earlier run" in capsys.readouterr().err


def test_lasot_test_split_changes_only_with_flag_and_loads_in_toolkit(run_stabilize, tmp_path):
    files = build_lasot_files("airplane-1") | {"airplane/airplane-1/img/masks/1.txt": "kept"}
    assert run_stabilize(files) == 0
    source, dataset = tmp_path / "in", tmp_path / "out/dataset"
    assert labelled.read_files(dataset) == labelled.read_files(source)
    before = labelled.read_files(source)

    assert run_stabilize({}, "--change-evaluation-splits", "--overwrite") == 0
    images, boxes, meta = ToolkitLaSOT(dataset / "airplane/airplane-1")[0]
    # Integer labels add up to 0.5 px of rounding error per axis, in both the source and the output.
    source_boxes = np.loadtxt(format_box_rows(1).split(), delimiter=",")
    assert measure_max_error_px(images, boxes, 1) < 1.5 < measure_max_error_px(images, source_boxes)
    assert meta["out_of_view"].tolist() == [0] * FRAME_COUNT
    assert (dataset / "airplane/airplane-1/img/masks/1.txt").read_text() == "kept"
    assert labelled.read_files(source) == before


@pytest.mark.parametrize("mode", ["link", "copy"])
def test_sample_excludes_held_out_videos(run_stabilize, tmp_path, mode):
    held_out = build_lasot_files("airplane-1") | build_lasot_files("airplane-9")
    files = held_out | build_lasot_files("kite-21")
    assert run_stabilize(files, "--sample", 1, "--unchanged-frames", mode) == 0
    assert [row["status"] for row in read_rows(tmp_path / "out", "carried_sequences")] == ["ok"]
    projected_bytes = json.loads((tmp_path / "out/run.json").read_text())["projection"]["output_bytes"]

    assert run_stabilize({}, "--unchanged-frames", mode) == 0
    paths = (
        Path(directory, name) for directory, _, names in os.walk(tmp_path / "out/dataset") for name in names
    )
    stored_bytes = sum(path.stat().st_size for path in paths if not path.is_symlink())
    assert stored_bytes < projected_bytes < stored_bytes + 50_000  # The margin covers the tables.


def test_box_outside_crop_is_flagged(run_stabilize, tmp_path):
    files = build_lasot_files("kite-21", "1,1,2,2\n" * FRAME_COUNT)
    assert run_stabilize(files, "--margins", "crop", "--lookahead-s", 0) == 0
    issues = [row["issue"] for row in read_rows(tmp_path / "out", "carried_boxes")]
    (sequence,) = read_sequences(tmp_path / "out/dataset")
    assert "left_picture" in issues
    assert [issue != "left_picture" for issue in issues] == sequence.track.visible.tolist()


def test_failed_videos_pass_through_until_repaired(run_stabilize, tmp_path):
    damaged = {"kite/kite-22/img/00000006.jpg": "invalid JPEG"}
    files = build_lasot_files("kite-21", "1,2,3,4\n5,6,7,8\n") | build_lasot_files("kite-22") | damaged
    assert run_stabilize(files) == 1
    assert labelled.read_files(tmp_path / "out/dataset") == labelled.read_files(tmp_path / "in")
    first, second = (row["error"] for row in read_rows(tmp_path / "out", "carried_sequences"))
    assert "has 2 rows" in first and "00000006.jpg: not an image" in second

    repaired = build_lasot_files("kite-21") | build_lasot_files("kite-22")
    assert run_stabilize(repaired) == 0
    assert not (tmp_path / "out/dataset/kite/kite-22/img").is_symlink()
    image = "kite/kite-22/img/00000006.jpg"
    assert (
        (tmp_path / "in" / image).read_bytes()
        == repaired[image]
        != (tmp_path / "out/dataset" / image).read_bytes()
    )


def test_mot_tracks_and_detections_are_warped_in_object_store(stabilize, tmp_path, monkeypatch):
    def format_mot_rows(marker, track_id):
        return "".join(
            f"{n},{track_id},{row},1,1,1\n" for n, row in enumerate(format_box_rows(1, marker).split(), 1)
        )

    files = {
        "a/gt/gt.txt": "".join(format_mot_rows(n, n + 1) for n in range(5)),
        "a/det/det.txt": format_mot_rows(2, -1),
    }
    labelled.write_files(tmp_path / "in", files | encode_image_files("a/img1", 6))
    for module in (storage, batch):
        monkeypatch.setattr(module, "parse_location", lambda name: locate_in_fake_store(tmp_path) / name)
    assert stabilize("--input", "in", "--output", "out") == 0
    sequences = list(read_sequences(tmp_path / "out/dataset"))
    errors_px = [measure_max_error_px(sequence.frame_paths, sequence.track.boxes) for sequence in sequences]
    assert [error_px < 0.5 for error_px in errors_px] == [True] * 5
    detections = np.loadtxt(tmp_path / "out/dataset/a/det/det.txt", delimiter=",")
    assert detections[:, 2:6] == pytest.approx(sequences[2].track.boxes + np.array([1, 1, 0, 0]))


def test_container_change_preserves_label_pairing(run_stabilize, tmp_path):
    write_video(tmp_path / "in/a.avi", render_marker_video()[0])
    assert run_stabilize({"a.txt": format_box_rows()}) == 0
    assert sorted(labelled.read_files(tmp_path / "out/dataset")) == ["a.mp4", "a.txt"]
    assert read_rows(tmp_path / "out", "clips")[0]["source_bytes"] == (tmp_path / "in/a.avi").stat().st_size
    (sequence,) = read_sequences(tmp_path / "out/dataset")
    images = [frame.to_ndarray(format="rgb24") for frame in decode_frames(Path(sequence.video.frames))]
    assert measure_max_error_px(images, sequence.track.boxes) < 0.5


@pytest.mark.parametrize(
    ("files", "options", "expected_text"),
    [
        ({"a.mp4": "", "a.txt": "A dog runs.\n"}, [], "1 clip:"),
        ({"a.mp4": "", "b.mp4": "", **labelled.build_plain()}, [], "Ignoring the labels of 1 video"),
        (
            {"a.mp4": "", "b.mp4": "", **labelled.build_plain()},
            ["--input-kind=dataset"],
            "passed through unchanged: 2",
        ),
        (labelled.build_otb(), [], "tracking data set (otb)"),
        (labelled.build_otb(), ["--input-kind=clips"], "1 clip:"),
        ({"a.mp4": ""}, ["--input-kind=dataset"], "no labelled videos were found"),
    ],
)
def test_input_kind_is_detected_or_overridden(run_stabilize, capsys, files, options, expected_text):
    run_stabilize(files, "--dry-run", *options)
    assert expected_text in "".join(capsys.readouterr())


def test_unlabelled_clip_saves_warps_as_sidecar(run_stabilize, tmp_path):
    write_video(tmp_path / "in/a.avi", render_marker_video()[0])
    assert run_stabilize({}, "--save-warps") == 0
    warp = WarpFile(tmp_path / "out/videos/a.avi.mp4.warps.parquet")[-1]
    image = decode_frames(tmp_path / "out/videos/a.avi.mp4")[-1].to_ndarray(format="rgb24")
    assert measure_marker_errors(image, warp.points_to_steady(render_marker_video()[1][-1])).max() < 0.5


def test_clips_with_same_label_file_pass_through_with_siblings(stabilize, tmp_path):
    files = {"a.avi": "1", "a.mp4": "2", "a.txt": format_box_rows(), "list.txt": "a\n"}
    source, output = labelled.write_files(tmp_path / "in", files), tmp_path / "out"
    assert stabilize("--input", source, "--output", output, "--input-kind=dataset") == 1
    assert {path.name: path.read_text() for path in (output / "dataset").iterdir()} == files


def test_output_name_collision_fails_and_passes_through(run_stabilize, tmp_path):
    source, dataset = tmp_path / "in", tmp_path / "out/dataset"
    write_video(source / "a.avi", render_marker_video()[0])
    assert run_stabilize({"a.txt": format_box_rows()}) == 0
    write_video(source / "a.mp4", render_marker_video()[0][::-1])
    assert run_stabilize({"a.mp4.txt": "10,20,30,20\n" * FRAME_COUNT}) == 1
    before, after = labelled.read_files(source), labelled.read_files(dataset)
    assert after.keys() == before.keys()
    assert [name for name in sorted(before) if before[name] == after[name]] == ["a.avi", "a.txt"]
    assert "a.mp4 is needed for a.mp4" in read_rows(tmp_path / "out", "clips")[0]["error"]


def test_modified_frame_changes_fingerprint_in_large_dataset(tmp_path):
    files = {path: content for n in range(201) for path, content in labelled.build_lasot(f"kite-{n}").items()}
    source = parse_location(str(labelled.write_files(tmp_path / "in", files)))
    output = parse_location(str(tmp_path / "out"))

    def list_fingerprints():
        trackers, selection = [TrackerSpec(name="static", kind="static")], SelectionOptions(split="all")
        listings = (
            list_dataset(CachedFileSystem(source, output), has_warp_output=False),
            list_evaluations(source, output, trackers, selection),
        )
        return {(item.key, item.fingerprint) for items in listings for item in items}

    before = list_fingerprints()
    os.utime(tmp_path / "in/kite/kite-7/img/00000002.jpg", (1, 1))
    assert {key for key, _ in list_fingerprints() - before} == {
        "kite/kite-7",
        "static/kite/kite-7/groundtruth.txt",
    }
