"""Tables, warp files, weights and checkpoints written by version 0.2.0 open, report and resume."""

import io
import json

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file

from cluster.output.tables import read_rows
from cluster.storage import parse_location
from jobs.clean.tables import SEQUENCES
from jobs.stabilize.tables import CLIPS
from trackclean.siamfc.network import load_network
from vstab import WarpFile
from vstab.networks.models import load_networks


def read_curves(output):
    return pq.read_table(output / "tables/curves").to_pylist()


def test_tables_are_read_whole(root, expected):
    row_counts = {path: pq.read_table(root / path).num_rows for path in expected["row_counts"]}
    assert row_counts == expected["row_counts"] and row_counts["cleaned/tables/boxes"] == 48
    clips = read_rows(parse_location(str(root / "stabilized")), CLIPS)
    assert [(row["source"], row["status"], row["frames"]) for row in clips] == [
        ("broken.mp4", "failed", None),
        ("day/second.mp4", "ok", 16),
        ("first.mp4", "ok", 16),
    ]
    sequences = read_rows(parse_location(str(root / "cleaned")), SEQUENCES)
    assert [(row["boxes_changed"], row["boxes_held_back"]) for row in sequences] == [(1, 0), (1, 0), (0, 1)]


@pytest.mark.parametrize(
    ("name", "source", "expected_texts"),
    [
        ("stabilized", "clips", ["day/second.mp4", "not a video", "<video"]),
        ("stabilized_dataset", "labelled", ["kite-21", "kite-22", "<video"]),
        ("cleaned", None, ["kite-23", "misplaced", '"image"']),
        ("reviewed", None, ["kite-21", "misplaced", '"image"']),
        ("tracker", None, ["gradient_norm"]),
        ("stabilizer_interrupted", None, ["stopped"]),
        ("evaluated", None, ["siamfc", "kite-22", "0.53"]),
        ("swept", None, ["moving_average-11-8px", "0.81"]),
    ],
)
def test_report_shows_the_stored_results(steadytrack, root, name, source, expected_texts):
    flags = ["--source", root / source] if source else []
    assert steadytrack("report", "--input", root / name, "--output", root / "site", "--worst=1", *flags) == 0
    html = "".join(page.read_text() for page in (root / "site").rglob("*.html"))
    assert [text for text in expected_texts if text not in html] == []


def test_warp_files_map_points_to_the_stored_values(root, expected):
    points_px = expected["points_px"]
    assert len(expected["warps"]) == 4
    for path, frames in expected["warps"].items():
        for warp, frame in zip(WarpFile(root / path), frames, strict=True):
            np.testing.assert_allclose(warp.points_to_steady(points_px), frame["stabilized_px"], atol=1e-3)
            np.testing.assert_allclose(warp.points_to_source(frame["stabilized_px"]), points_px, atol=1e-2)
            assert warp.filled_mask().sum() == pytest.approx(frame["filled_pixel_count"], abs=2)


def test_stored_masks_equal_the_recomputed_masks(root):
    file = root / "stabilized/videos/first.mp4.warps.parquet"
    masks = np.array([Image.open(io.BytesIO(png)) for png in pq.read_table(file)["filled_png"].to_pylist()])
    assert masks.any()
    assert np.mean(masks != [warp.filled_mask() for warp in WarpFile(file)]) < 1e-4


def test_tracker_weights_give_the_stored_response(root, expected):
    search = torch.from_numpy(np.random.RandomState(0).randint(0, 256, (1, 95, 95, 3), np.uint8))
    with torch.no_grad():
        logits = load_network(root / "tracker/weights.safetensors")(search[:, 24:71, 24:71], search)[0]
    np.testing.assert_allclose(logits[len(logits) // 2], expected["tracker_logits"], atol=1e-5)


def test_stabilizer_weights_load_and_stabilize(steadytrack, root):
    weights = root / "stabilizer/weights.safetensors"
    torch.testing.assert_close(dict(load_networks(weights).state_dict()), load_file(weights), rtol=0, atol=0)
    paths = ["--input", root / "new/clips", "--output", root / "out", "--weights", weights]
    assert steadytrack("stabilize", *paths) == 0
    trained, used = (json.loads((root / name / "run.json").read_text()) for name in ("stabilizer", "out"))
    assert used["settings"]["weights_sha256"] == trained["weights"]["sha256"]
    assert pq.read_table(root / "out/tables/frames").num_rows == 16


@pytest.mark.usefixtures("without_ray")
@pytest.mark.parametrize("name", ["tracker", "stabilizer"])
def test_finished_training_is_not_repeated(rerun, root, name, capsys):
    weights = root / name / "weights.safetensors"
    mtime_ns = weights.stat().st_mtime_ns
    assert rerun(name) == 0
    assert "Already trained" in capsys.readouterr().out and weights.stat().st_mtime_ns == mtime_ns


@pytest.mark.usefixtures("without_ray")
@pytest.mark.parametrize("name", ["tracker_interrupted", "stabilizer_interrupted"])
def test_interrupted_training_resumes_from_the_stored_step(rerun, root, name):
    output = root / name
    (first_file,) = output.rglob("step-*.safetensors")
    first, first_bytes = load_file(first_file), first_file.read_bytes()
    header = json.loads(first_bytes[8 : 8 + int.from_bytes(first_bytes[:8], "little")])
    stored_curves = json.loads(header["__metadata__"]["run"])["curves"]

    assert rerun(name) == 0
    assert json.loads((output / "run.json").read_text())["counts"]["resumed_from_step"] == 1
    # Step 1 includes wall times, which a restart from step 0 could not reproduce.
    assert [list(row.values()) for row in read_curves(output) if row["step"] <= 1] == stored_curves
    assert max(row["step"] for row in read_curves(output)) == 2
    second = load_file(first_file.with_name("step-000000002.safetensors"))
    assert second.keys() == first.keys() and second["optimizer/0/step"] == 2
    # One AdamW update moves a parameter by about the learning rate, which is at most 0.0015 at this step.
    parameters = [key for key in first if key.startswith("trainee/") and key.endswith(("weight", "bias"))]
    assert 0 < max((second[key] - first[key]).abs().max() for key in parameters) < 0.002
    (load_network if name.startswith("tracker") else load_networks)(output / "weights.safetensors")
