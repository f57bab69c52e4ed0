import hashlib
import json
import zipfile
from contextlib import nullcontext
from xml.etree import ElementTree

import numpy as np
import pyarrow.parquet as pq
import pytest
from got10k import experiments

from cluster.execution.executor import SerialExecutor
from jobs.command import batch, worker_resources
from jobs.evaluate import driver, trackers
from tests import labelled
from tests.cluster.fake_store import locate_in_fake_store
from tests.labelled import LAYOUT_BUILDERS, ROWS, read_files, write_files
from trackclean.siamfc.network import SiamNet, save_network
from trackclean.tracking import plots

DIAGONAL = f"{__name__}:DiagonalTracker"
TWO_TEST_VIDEOS = {
    **labelled.build_lasot("kite-4"),
    **labelled.build_lasot("kite-6"),
    **labelled.build_lasot("kite-1"),
}
ORIGINAL_RENDER_PLOT = plots.render_plot


class DiagonalTracker:
    """A tracker that moves 1 px in x and y per frame, as the test labels do."""

    def init(self, image, box):
        self.box = box

    def update(self, image):
        self.box = self.box + np.array([1, 1, 0, 0])
        return self.box


class GpuTracker(DiagonalTracker):
    def __init__(self, device="cpu"):
        assert device == "torch-cpu"


class EvaluationRunner:
    def __init__(self, directory, steadytrack):
        self.input, self.output, self._steadytrack = directory / "in", directory / "out", steadytrack

    def run_job(self, files, *options):
        original_files = read_files(write_files(self.input, files))
        status = self._steadytrack(
            "evaluate-tracker", "--input", self.input, "--output", self.output, *options
        )
        assert read_files(self.input) == original_files
        return status

    def read_column(self, name, table="scores"):
        return pq.read_table(self.output / "tables" / table)[name].to_pylist()


@pytest.fixture
def runner(tmp_path, steadytrack, monkeypatch):
    monkeypatch.setattr(plots, "render_plot", lambda *_: b"")  # Rendering would dominate the test time.
    return EvaluationRunner(tmp_path, steadytrack)


@pytest.mark.parametrize("layout", LAYOUT_BUILDERS)
def test_written_results_rescore_identically(runner, tmp_path, layout):
    assert runner.run_job(LAYOUT_BUILDERS[layout](), "--tracker", DIAGONAL, "static") == 0
    overlaps = runner.read_column("average_overlap")
    assert overlaps[0] == 1 > overlaps[1] or layout == "mot"
    directories = [runner.output / "results" / name for name in ("DiagonalTracker", "static")]
    runner.output = tmp_path / "rescored"
    assert runner.run_job({}, "--results", *directories) == 0
    assert (runner.read_column("tracker"), runner.read_column("average_overlap")) == (
        ["DiagonalTracker", "static"],
        overlaps,
    )


def test_split_defaults_to_test_and_is_selectable(runner, tmp_path):
    assert runner.run_job(TWO_TEST_VIDEOS, "--tracker", DIAGONAL) == 0
    assert runner.read_column("sequence", "sequence_scores") == ["kite-4", "kite-6"]
    assert (
        np.loadtxt(runner.output / "results/DiagonalTracker/kite-4.txt", delimiter=",").tolist()
        == labelled.BOXES.tolist()
    )
    assert runner.run_job({}, "--tracker", DIAGONAL, "--split", "all") == 0
    assert runner.read_column("sequences") == [3]
    write_files(tmp_path, {"list.txt": "Kite-1\r\n"})
    assert runner.run_job({}, "--tracker", DIAGONAL, "--sequences", tmp_path / "list.txt") == 0
    assert runner.read_column("sequences") == [1]


def test_datasets_are_scored_separately(runner):
    files = {**labelled.build_uav123(), "anno/UAV20L/kite1.txt": ROWS, **labelled.build_otb()}
    assert runner.run_job(files, "--tracker", "static") == 0
    assert runner.read_column("dataset") == ["otb", "uav123", "uav20l"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "has no result for kite-6"),
        (ROWS[:24], "it has 2 boxes, but kite-6 has 4"),
        ("", "holds no boxes"),
    ],
)
def test_missing_or_short_result_removes_average(runner, tmp_path, capsys, content, cause):
    results = write_files(tmp_path / "custom", {"kite-4.txt": ROWS, "kite-6.txt": ROWS})
    assert runner.run_job(TWO_TEST_VIDEOS, "--results", results) == 0
    assert runner.read_column("precision") == [1] and list(runner.output.glob("results/*.svg"))
    (results / "kite-6.txt").unlink()
    write_files(results, {} if content is None else {"kite-6.txt": content})
    assert runner.run_job({}, "--results", results) == 1
    assert cause in capsys.readouterr().out
    assert (runner.read_column("status"), runner.read_column("precision")) == (["incomplete"], [None])
    assert not list(runner.output.glob("results/*.svg"))


def test_corrupt_frame_or_sample_gives_no_average(runner):
    assert runner.run_job(TWO_TEST_VIDEOS, "--tracker", "static", "--sample", 1) == 0
    assert runner.read_column("success_auc") == [None]
    assert runner.run_job({"kite/kite-6/img/00000003.jpg": "cut"}, "--tracker", "static") == 1
    assert runner.read_column("success_auc") == [None]
    assert "frame 3 cannot be decoded" in runner.read_column("error", "sequence_scores")[1]


def test_interrupt_backs_up_scores_and_rejection_keeps_them(runner, monkeypatch):
    assert runner.run_job(TWO_TEST_VIDEOS, "--tracker", "static") == 0
    assert runner.run_job({}, "--tracker", "kcf") == 2
    assert runner.read_column("tracker") == ["static"]

    def raise_interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(SerialExecutor, "run_calls", raise_interrupt)
    assert runner.run_job({}, "--tracker", "kcf", "--overwrite") == 130
    assert not list(runner.output.glob("tables/scores/*"))
    assert len(list(runner.output.glob("superseded/before-*/tables/scores/*"))) == 1


@pytest.mark.parametrize("resource_option", ["--cpus-per-task=1000", "--gpus-per-task=1"])
def test_unschedulable_run_keeps_earlier_scores(runner, resource_option):
    assert runner.run_job(labelled.build_otb(), "--tracker", "static") == 0
    original_files = read_files(runner.output)
    assert runner.run_job({}, "--tracker", f"{__name__}:GpuTracker", "--overwrite", resource_option) == 2
    assert read_files(runner.output) == original_files


def test_unlabelled_split_writes_archive_without_scores(runner, capsys):
    files = labelled.build_got10k("test") | labelled.build_got10k("val")
    assert runner.run_job(files, "--tracker", "static") == 0
    assert "no scores" in capsys.readouterr().out and runner.read_column("status") == ["unlabelled"]
    stem = "GOT-10k_Test_000001/GOT-10k_Test_000001"
    with zipfile.ZipFile(runner.output / "results/static-got10k.zip") as archive:
        assert archive.namelist() == [f"{stem}_001.txt", f"{stem}_time.txt"]
        assert archive.read(f"{stem}_001.txt") == b"10.000,20.000,30.000,20.000\n" * 4


def test_two_result_directories_give_difference_and_plots(runner, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(plots, "render_plot", ORIGINAL_RENDER_PLOT)
    rows_with_miss = ROWS[:36] + "900,900,9,9\n"
    write_files(tmp_path, {"a/r/kite-4.txt": rows_with_miss, "a/r/kite-6.txt": ROWS})
    special_name = "_$x^$<猫>"
    write_files(tmp_path / special_name / "r", {"kite-4.txt": ROWS, "kite-6.txt": ROWS})
    assert runner.run_job(TWO_TEST_VIDEOS, "--results", tmp_path / "a/r", tmp_path / special_name / "r") == 0
    interval = "95% interval -1.4633 to +1.7133, which includes 0"
    expected_line = f"{special_name} minus a on lasot: precision +0.1250 ({interval})"
    assert expected_line in capsys.readouterr().out
    assert runner.read_column("difference", "differences")[1] == 0.125
    texts = set(ElementTree.parse(runner.output / "results/lasot-precision.svg").getroot().itertext())
    assert {f"[1.000] {special_name}", "[0.875] a"} <= texts


def compute_toolkit_report(experiment, name):
    experiment.plot_curves = lambda *_: None
    return experiment.report([name])[name]["overall"]


def test_ao_and_sr_match_got10k_toolkit(runner, tmp_path):
    rng, files, results = np.random.default_rng(0), labelled.build_got10k("val", (1, 2, 3)), {}

    def format_rows(values):
        return "".join(",".join(map(str, np.atleast_1d(row))) + "\n" for row in values)

    for number, frame_count in ((1, 9), (2, 30), (3, 80)):
        name = f"GOT-10k_Val_{number:06d}"
        true_boxes = rng.uniform((-9, -9, 9, 9), (50, 40, 40, 40), (frame_count, 4)).round(4)
        files |= labelled.build_image_files(f"val/{name}", range(1, frame_count + 1))
        files[f"val/{name}/groundtruth.txt"] = format_rows(true_boxes)
        for label_name, max_value in (("cover", 8), ("absence", 1), ("cut_by_image", 1)):
            files[f"val/{name}/{label_name}.label"] = format_rows(rng.integers(0, max_value + 1, frame_count))
        results[f"{name}/{name}_time.txt"] = "0.1\n" * frame_count
        for repeat in range(1, number + 1):
            results[f"{name}/{name}_{repeat:03d}.txt"] = format_rows(
                true_boxes + rng.normal(0, 3, true_boxes.shape)
            )
    assert runner.run_job(files, "--results", write_files(tmp_path / "GOT-10k/custom", results)) == 0
    expected = compute_toolkit_report(
        experiments.ExperimentGOT10k(runner.input, "val", tmp_path, tmp_path / "report"), "custom"
    )
    actual = [
        runner.read_column(name)[0] for name in ("average_overlap", "success_rate_50", "success_rate_75")
    ]
    assert actual == pytest.approx([expected["ao"], expected["sr"], expected["succ_curve"][75]], abs=1e-12)


def test_got10k_toolkit_loads_got10k_results(runner, tmp_path):
    assert runner.run_job(labelled.build_got10k("val", (1, 2)), "--tracker", "static") == 0
    experiment = experiments.ExperimentGOT10k(runner.input, "val", report_dir=tmp_path / "report")
    experiment.result_dir = runner.output / "results"
    assert compute_toolkit_report(experiment, "static")["ao"] == pytest.approx(
        runner.read_column("average_overlap")[0]
    )


def test_got10k_toolkit_loads_otb_results(runner, tmp_path, monkeypatch):
    files = {"Human4/groundtruth_rect.1.txt": "", "Human4/groundtruth_rect.2.txt": ROWS}
    files |= {f"Jogging/groundtruth_rect.{number}.txt": ROWS for number in (1, 2)}
    files |= labelled.build_image_files("Human4/img") | labelled.build_image_files("Jogging/img")
    assert runner.run_job(files, "--tracker", "static") == 0
    dataset = experiments.otb.OTB
    monkeypatch.setattr(dataset, "_check_integrity", lambda *_: None)
    monkeypatch.setattr(
        experiments.otb, "OTB", lambda root, version, **_: dataset(root, version, download=False)
    )
    experiment = experiments.ExperimentOTB(str(runner.input), report_dir=tmp_path / "report")
    experiment.result_dir = runner.output / "results"
    assert len(experiment.dataset) == 3
    assert compute_toolkit_report(experiment, "static")["success_score"] == pytest.approx(
        runner.read_column("success_auc")[0]
    )


def test_all_locations_support_object_stores(runner, tmp_path, monkeypatch):
    for module in (driver, trackers, batch):
        monkeypatch.setattr(module, "parse_location", locate_in_fake_store)
    results = write_files(tmp_path / "custom", {"kite-4.txt": ROWS, "kite-6.txt": ROWS})
    assert runner.run_job(TWO_TEST_VIDEOS, "--tracker", DIAGONAL, "--results", results) == 0
    assert runner.read_column("average_overlap") == [1, 1]


def test_siamfc_runs_per_weights_file_and_rejects_invalid_file(runner, tmp_path, capsys):
    files = [tmp_path / f"{name}.safetensors" for name in ("original", "cleaned")]
    for file in files:
        save_network(SiamNet("small"), file)
    assert runner.run_job(labelled.build_otb(), "--tracker", "siamfc", "--weights", *files) == 0
    assert json.loads((runner.output / "run.json").read_text())["settings"]["trackers"] == {
        f"siamfc-{file.stem}": f"siamfc, sha256 {hashlib.sha256(file.read_bytes()).hexdigest()}"
        for file in files
    }
    files[1].write_text("no weights")
    assert runner.run_job({}, "--tracker", "siamfc", "--weights", *files) == 2
    assert f"{files[1]} cannot be read" in capsys.readouterr().err


def test_tracker_receives_assigned_gpu(runner, monkeypatch):
    monkeypatch.setattr(batch, "open_ray_session", lambda *_: nullcontext(SerialExecutor(gpu_count=1)))
    monkeypatch.setattr(worker_resources, "get_device_name", lambda gpu_index: "torch-cpu")
    assert (
        runner.run_job(labelled.build_otb(), "--tracker", f"{__name__}:GpuTracker", "--gpus-per-task", 0.5)
        == 0
    )


def test_edited_tracker_invalidates_results(runner, tmp_path, monkeypatch, capsys):
    code = "from trackclean.tracking.baselines import Static\nclass UserTracker(Static): pass\n"
    monkeypatch.chdir(write_files(tmp_path / "code", {"my_tracker.py": code}))
    monkeypatch.syspath_prepend(tmp_path)  # Makes monkeypatch restore sys.path afterwards.
    assert runner.run_job(labelled.build_otb(), "--tracker", "my_tracker:UserTracker") == 0
    write_files(tmp_path / "code", {"my_tracker.py": f"{code}SPEED = 2\n"})
    assert runner.run_job({}, "--tracker", "my_tracker:UserTracker") == 2
    assert "made with other options" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("", "--tracker or --results is required"),
        ("--tracker mosse", "there is no tracker mosse"),
        ("--tracker nowhere:UserTracker", "No module named 'nowhere'"),
        ("--tracker pathlib:Path", "is not a class with the methods"),
        ("--tracker siamfc", "require each other"),
        ("--tracker static static", "2 trackers are named static"),
        ("--tracker static --names ../up", "tracker name '../up' is empty, starts with '.'"),
        ("--tracker static --split val", "no val split, only 2 of lasot (test)"),
        ("--tracker static --sequences list.txt", "not found: kite-99"),
        ("--tracker static --gpus-per-task 0.5", "takes `device`"),
        ("--results absent", "no such directory"),
        ("--results in", "nor for any other"),
    ],
)
def test_invalid_options_are_rejected_before_writing(runner, tmp_path, monkeypatch, capsys, options, cause):
    monkeypatch.chdir(write_files(tmp_path, {"list.txt": "kite-4\nkite-99\n"}))
    files = labelled.build_lasot("kite-4") | labelled.build_lasot("kite-6")
    assert runner.run_job(files, *options.split()) == 2
    assert cause in capsys.readouterr().err and not runner.output.exists()
