"""`clean` with a stub cleaner, so that the expected labels and rows are exact."""

import json
import os
import shutil

import numpy as np
import pytest
from got10k import datasets as toolkit

from tests import labelled
from tests.jobs.clean.conftest import LABEL_PATH, SHIFT_PX, VIDEO_PATH
from tests.labelled import BOXES, JPEG, LAYOUT_BUILDERS, ROWS, read_files, write_files
from trackclean import cleaner, frames

REPAIRED_BOXES = BOXES + np.outer([0, 1, 0, 0], SHIFT_PX)


@pytest.mark.parametrize("mode", ["link", "copy"])
@pytest.mark.parametrize("layout", LAYOUT_BUILDERS)
def test_only_label_file_changes(job, layout, mode):
    extra_files = {
        "README.md": "notes",
        "cover.jpg": JPEG,
        "zips/a.zip": "zip",
        **labelled.build_image_files("unlabelled"),
    }
    assert job.run({**LAYOUT_BUILDERS[layout](), **extra_files}, "--frames", mode) == 0
    assert job.list_changed_paths() == sorted({row["source"] for row in job.read_rows("sequences")})
    assert any(path.is_symlink() for path in job.dataset.rglob("*")) == (mode == "link")
    assert job.measured_track_counts == [2 if layout == "mot" else 1]
    assert job.run(None, "--frames", mode) == 0
    counts = json.loads((job.output / "run.json").read_text())["counts"]
    assert (counts["listed"], counts["already_done"], counts["kept_from_other_inputs"]) == (1, 1, 0)


def test_frame_subdirectories_are_copied_without_parent_links(job, steadytrack):
    nested_files = {
        f"{VIDEO_PATH}/img/masks/00000001.png": "mask",
        f"{VIDEO_PATH}/img/masks/old/notes.txt": "notes",
    }
    write_files(job.input, {**LAYOUT_BUILDERS["lasot"](), **nested_files})
    (job.input / VIDEO_PATH / "img/masks/up").symlink_to(job.input)
    arguments = ("clean", "--input", job.input, "--output", job.output)
    assert steadytrack(*arguments, "--frames", "copy") == 0
    assert [(job.dataset / path).read_text() for path in nested_files] == ["mask", "notes"]
    assert not (job.dataset / VIDEO_PATH / "img/masks/up").exists()
    for mode in ("link", "copy"):
        assert steadytrack(*arguments, "--frames", mode, "--overwrite") == 0
        assert [(job.dataset / path).read_text() for path in nested_files] == ["mask", "notes"]


def test_tables_match_written_labels(job, capsys):
    job.run(labelled.build_lasot(rows=f"x,y,w,h\n{ROWS}", occluded="0,0,0,1"))
    boxes = job.read_rows("boxes")
    # The third box moved by less than the label file's precision.
    assert [(row["frame"], row["line"], row["changed"], row["issue"]) for row in boxes] == [
        (1, 2, False, None),
        (2, 3, True, "misplaced"),
        (3, 4, False, None),
        (4, 5, False, None),
    ]
    assert [boxes[1][f"{prefix}_x_px"] for prefix in ("before", "after", "suggested")] == [11, 14, 14]
    assert (boxes[1]["distance_px"], boxes[3]["distance_px"], boxes[3]["visible"]) == (5, None, False)
    (row,) = job.read_rows("sequences")
    assert (row["sequence"], row["status"], row["frames"], row["visible_frames"]) == ("kite-21", "ok", 4, 3)
    assert (row["boxes_flagged"], row["boxes_changed"], job.read_rows("success_curves")) == (1, 1, [])
    assert "4 boxes in 1 sequence: 1 flagged, 1 changed" in capsys.readouterr().out


def test_paper_method_writes_success_curve(job):
    job.run(labelled.build_lasot(), "--method", "paper")
    curve = {
        row["threshold_px"]: (row["frames_within"], row["frames_measured"])
        for row in job.read_rows("success_curves")
    }
    assert (curve[1], curve[6]) == ((3, 4), (4, 4))


@pytest.mark.parametrize(
    "files", [labelled.build_lasot("tiger-6"), labelled.build_got10k("val"), labelled.build_otb("Crossing")]
)
def test_evaluation_split_changes_only_with_option(job, capsys, files):
    assert (job.run(files), job.list_changed_paths()) == (0, [])
    assert [row["issue"] for row in job.read_rows("boxes") if row["issue"] or row["changed"]] == ["misplaced"]
    assert (
        job.read_rows("sequences")[0]["boxes_held_back"] > 0 == job.read_rows("sequences")[0]["boxes_changed"]
    )
    assert "--change-evaluation-splits" in capsys.readouterr().out
    assert job.run(None, "--change-evaluation-splits") == 2
    assert job.run(None, "--change-evaluation-splits", "--overwrite") == 0
    assert (len(job.list_changed_paths()), job.measured_track_counts) == (1, [1])


def test_labels_are_restored_when_video_joins_test_split(job):
    job.run(labelled.build_lasot())
    job.run({"testing_set.txt": "kite-21\n"})
    assert job.list_changed_paths() == [] and read_files(job.output / "labels") == {}


def test_failed_sequence_passes_through(job, capsys):
    invalid_path = "train/GOT-10k_Train_000002/groundtruth.txt"
    assert job.run({**labelled.build_got10k(numbers=(3, 1, 2)), invalid_path: "1,2,3,4\n1,2,x,4\n"}) == 1
    assert job.list_changed_paths() == [invalid_path.replace("2/", f"{number}/") for number in (1, 3)]
    error = f"{job.input / invalid_path}, line 2: 'x' is not a number"
    assert [row["error"] for row in job.read_rows("sequences")] == [None, error, None]
    assert error in capsys.readouterr().out


def test_invalid_label_file_fails_only_its_sequence(job):
    files = {"Pair/groundtruth_rect.1.txt": "1,2", "Pair/groundtruth_rect.2.txt": ROWS}
    assert job.run({**files, **labelled.build_image_files("Pair/img")}) == 1
    assert {row["sequence"]: row["status"] for row in job.read_rows("sequences")} == {
        "Pair.1": "failed",
        "Pair.2": "ok",
    }
    assert job.list_changed_paths() == ["Pair/groundtruth_rect.2.txt"]


def test_video_passes_through_after_cleaner_exception(job, monkeypatch):
    monkeypatch.setattr(cleaner, "clean_tracks", lambda *_: 1 / 0)
    assert (job.run(labelled.build_lasot()), job.list_changed_paths()) == (1, [])
    assert "ZeroDivisionError" in job.read_rows("sequences")[0]["error"]


def test_labels_only_validates_frame_count_if_available(job, capsys):
    files = {path: content for path, content in labelled.build_lasot().items() if "/img/" not in path}
    assert job.run(files) == 2 and "--labels-only" in capsys.readouterr().err
    assert (job.run(None, "--labels-only"), job.list_changed_paths(), len(job.read_rows("boxes"))) == (
        0,
        [],
        4,
    )
    assert job.run(labelled.build_image_files(f"{VIDEO_PATH}/img", [1, 2, 3]), "--labels-only") == 1
    assert "has 4 rows" in job.read_rows("sequences")[0]["error"] and job.measured_track_counts == []


def test_single_box_is_not_measured(job):
    assert (job.run(labelled.build_got10k("test")), job.list_changed_paths(), job.measured_track_counts) == (
        0,
        [],
        [],
    )
    assert (job.read_rows("sequences")[0]["frames"], job.read_rows("sequences")[0]["video_frames"]) == (1, 4)


@pytest.mark.parametrize("input_subpath", ["kite", VIDEO_PATH])
def test_input_subdirectory_keeps_video_name(job, input_subpath):
    assert job.run(labelled.build_lasot(), input_subpath=input_subpath) == 0
    assert np.array_equal(np.loadtxt(job.dataset / "kite-21/groundtruth.txt", delimiter=","), REPAIRED_BOXES)


def test_motion_cache_depends_on_labels_frames_and_method(job):
    job.run(labelled.build_lasot(), "--method", "paper")
    job.run(None, "--method", "paper", "--threshold-px", "3", "--smoother", "lowess", "--overwrite")
    earlier_output, job.output = job.output, job.output.with_name("second")
    job.run(None, "--method", "paper", "--motion-from", earlier_output)
    assert (len(job.measured_track_counts), len(job.list_changed_paths())) == (1, 1)
    assert job.read_rows("sequences")[0]["motion_reused"] is True
    job.run(None, "--overwrite")
    job.run({LABEL_PATH: ROWS.replace("13", "14")})
    job.run({f"{VIDEO_PATH}/img/00000002.jpg": JPEG + b" "})
    assert len(job.measured_track_counts) == 4
    assert job.run(None, "--motion-from", job.input) == 2


def test_corrupt_motion_cache_is_recomputed(job):
    job.run(labelled.build_lasot())
    (file,) = (job.output / "_steadytrack/cache").iterdir()
    file.write_bytes(file.read_bytes()[:50])
    assert (job.run(None, "--min-iou", "0.5", "--overwrite"), len(job.measured_track_counts)) == (0, 2)


def test_frame_mtime_invalidates_result(job):
    job.run(labelled.build_lasot())
    os.utime(job.input / VIDEO_PATH / "img/00000001.jpg", (1, 1))
    assert (job.run(), len(job.measured_track_counts)) == (0, 2)
    assert (job.run(None, "--check-frames"), len(job.measured_track_counts)) == (0, 2)


@pytest.mark.parametrize("layout", ["lasot", "got10k"])
def test_changing_frames_mode_preserves_source(job, layout):
    job.write_layout(layout)
    for mode in ("link", "copy", "link", "none", "link"):
        assert job.run(None, "--frames", mode, "--overwrite") == 0
        assert sum(path.endswith(".jpg") for path in read_files(job.dataset)) == (0 if mode == "none" else 4)
    assert not (job.output / "superseded").exists()


def test_video_file_is_decoded_once_and_corrupt_file_passes_through(job, monkeypatch):
    job.write_layout("video_file")
    assert job.run({"corrupt.mp4": "text", "corrupt.txt": ROWS}) == 1
    assert (
        job.list_changed_paths() == ["kite.txt"] and "corrupt.mp4" in job.read_rows("sequences")[0]["error"]
    )
    monkeypatch.setattr(frames, "VideoReader", None)
    assert job.run(None, "--flag-only", "--overwrite", input_subpath="kite.mp4") == 0
    assert ((job.dataset / "kite.txt").read_text(), job.measured_track_counts) == (ROWS, [1])


@pytest.mark.parametrize("layout", [*LAYOUT_BUILDERS, "video_file"])
def test_object_store_gets_frame_copies_by_default(job, fake_object_store, layout):
    job.write_layout(layout)
    assert job.run() == 0
    assert len(job.list_changed_paths()) == 1
    assert job.run(None, "--frames", "link", "--overwrite") == 2
    assert (job.run(None, "--frames", "none", "--overwrite"), len(job.measured_track_counts)) == (0, 1)
    assert not any(path.endswith((".jpg", ".mp4")) for path in read_files(job.dataset))


def test_nested_output_is_excluded_from_input(job, steadytrack):
    options = ("clean", "--input", write_files(job.input, labelled.build_lasot()), "--output")
    assert [steadytrack(*options, job.input / name) for name in ("a", "a", "b")] == [0, 0, 0]
    assert read_files(job.input / "a/dataset") == read_files(job.input / "b/dataset")
    assert steadytrack(*options, job.input / VIDEO_PATH / "img/out") == 2


def test_dry_run_and_unlabelled_input_write_nothing(job, capsys):
    assert job.run({"notes.txt": "hello"}) == 2 and "no labelled videos" in capsys.readouterr().err
    assert job.run(labelled.build_lasot(), "--dry-run") == 0 and "1 video: 1 to do" in capsys.readouterr().out
    assert not job.output.exists()


def test_removed_video_is_removed_from_dataset(job):
    job.run({**labelled.build_lasot(), **labelled.build_lasot("kite-22")})
    shutil.rmtree(job.input / VIDEO_PATH)
    job.run()
    assert [path.name for path in (job.dataset / "kite").iterdir()] == ["kite-22"]


def test_got10k_output_is_compatible_with_toolkit_and_pytracking(job):
    job.run(
        {
            **labelled.build_got10k(numbers=(2, 1)),
            **labelled.build_got10k("val"),
            **labelled.build_got10k("test"),
        }
    )
    train = toolkit.GOT10k(str(job.dataset), "train", return_meta=True)
    images, boxes, metadata = train[0]
    assert train.seq_names == ["GOT-10k_Train_000002", "GOT-10k_Train_000001"]
    assert boxes == pytest.approx(REPAIRED_BOXES, abs=0.011) and metadata["resolution"] == "(64, 48)"
    assert [int(os.path.basename(path)[:-4]) for path in images] == [1, 2, 3, 4]  # noqa: PTH119
    assert np.array_equal(toolkit.GOT10k(str(job.dataset), "val")[0][1], BOXES)
    assert toolkit.GOT10k(str(job.dataset), "test")[0][1].shape == (1, 4)
    directory = job.dataset / "train" / train.seq_names[0]
    assert [int(line) for line in (directory / "cover.label").read_text().splitlines()] == [8] * 4
    assert (directory / "meta_info.ini").read_text().splitlines()[5] == "object_class: box kite"


def test_lasot_output_is_compatible_with_pytracking(job):
    job.run(labelled.build_lasot(occluded="0,0,0,1"))
    directory = job.dataset / VIDEO_PATH
    assert np.array_equal(np.loadtxt(directory / "groundtruth.txt", int, delimiter=","), REPAIRED_BOXES)
    flags = (directory / "full_occlusion.txt").read_text().splitlines()[0].split(",")
    assert list(map(int, flags)) == [0, 0, 0, 1]
    assert all((directory / f"img/{row:08d}.jpg").is_file() for row in range(1, 5))


@pytest.mark.parametrize(
    ("files", "load_dataset"),
    [
        (labelled.build_otb("Crossing"), lambda root: toolkit.OTB(root, download=False)),
        (labelled.build_vot(), lambda root: toolkit.VOT(root, anno_type="default", download=False)),
    ],
    ids=["otb", "vot"],
)
def test_benchmark_output_loads_in_got10k_toolkit(job, files, load_dataset):
    job.run(files, "--change-evaluation-splits")
    (_, before), (images, after) = load_dataset(str(job.input))[0], load_dataset(str(job.dataset))[0]
    assert (len(images), after.shape) == (4, before.shape)
    assert (after - before)[1, :2] == pytest.approx(SHIFT_PX[:2])


def test_uav123_output_loads_in_got10k_toolkit(job):
    files = {"anno/UAV123/uav6.txt": ROWS * 27 + "NaN,NaN,NaN,NaN\n", "ReadMe.txt": "", "configSeqs.m": ""}
    job.run(
        {**files, **labelled.build_image_files("data_seq/UAV123/uav6", range(1, 110), 6)},
        "--change-evaluation-splits",
    )
    images, boxes = toolkit.UAV123(str(job.dataset))["uav6"]
    assert np.array_equal(boxes[:4], REPAIRED_BOXES) and np.isnan(boxes[-1]).all()
    assert all(map(os.path.exists, images))
