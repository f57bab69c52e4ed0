import cv2
import numpy as np
import pytest
import torch

from tests.synthetic_frames import render_grey_frames
from vstab.geometry import Similarity
from vstab.motion.flow import get_cell_centres
from vstab.networks.models import load_networks
from vstab.render.margin_features import EARLIER, OWN
from vstab.synthetic import generate_shaky_path
from vstab.training.config import TrainingConfig
from vstab.training.loop import train
from vstab.training.stabilizer import samples
from vstab.training.stabilizer.samples import SNIPPET_FRAME_COUNT, read_snippets
from vstab.training.stabilizer.scenes import Scene
from vstab.training.stabilizer.task import StabilizerTask

SNIPPET = np.array(render_grey_frames(generate_shaky_path(SNIPPET_FRAME_COUNT), (320, 288)))


def write_frame_directory(directory, images):
    directory.mkdir()
    for index, image in enumerate(images):
        cv2.imwrite(str(directory / f"{index:03d}.png"), image)
    return lambda: directory


def test_scene_motion_matches_lucas_kanade():
    errors_px = []
    for seed in range(8):
        scene = Scene(np.random.default_rng(seed), 320 + 200j, 9, coverage=0)
        starts = cv2.goodFeaturesToTrack(scene.render_frame(4), 30, 0.05, 8).reshape(-1, 2)
        points = starts[None] @ (1, 1j) - (159.5 + 99.5j)
        ends = cv2.calcOpticalFlowPyrLK(scene.render_frame(4), scene.render_frame(5), starts, None)[0]
        measured = (ends.reshape(-1, 2) - starts) @ (1, 1j)
        errors_px.append(np.median(abs(measured - scene.compute_background_flow(5, points).ravel())))
    assert np.median(errors_px) < 0.15


@pytest.mark.parametrize("coverage", [0.1, 0.6])
def test_foreground_matches_requested_coverage(coverage):
    scenes = (Scene(np.random.default_rng(seed), 320 + 200j, 4, coverage) for seed in range(10))
    background_fraction = np.mean(
        [scene.compute_background_mask(3, get_cell_centres(320 + 200j)) for scene in scenes]
    )
    assert 1 - background_fraction == pytest.approx(coverage, abs=0.06)


def test_patch_pose_maps_first_target_to_image():
    generated = [samples.generate_patch_sample(np.random.default_rng(seed), SNIPPET) for seed in range(20)]
    poses = np.array([sample["pose"] for sample in generated])
    assert abs(poses).max(0) / (50, 50, np.radians(30)) == pytest.approx(0.85, abs=0.15)
    min_rotation_sample = generated[abs(poses[:, 2]).argmin()]
    assert min_rotation_sample["targets"].shape == (5, 256, 256)
    assert Similarity(*min_rotation_sample["initial_motion"][0]).pose == pytest.approx(
        min_rotation_sample["pose"], abs=0.1
    )


def test_margin_truth_matches_source_and_neighbours():
    generated = [
        item
        for seed in range(4)
        for item in samples.generate_margin_samples(np.random.default_rng(seed), SNIPPET)
    ]
    blocks, is_valid = (
        np.concatenate([sample[name] for sample in generated]) for name in ("blocks", "is_valid")
    )
    for source, mask, tolerance in ((OWN, True, 0.3), (EARLIER, ~is_valid[..., OWN], 4)):
        pairs = blocks[is_valid[..., source] & is_valid[..., -1] & mask].astype(float)
        assert np.median(abs(pairs[:, source] - pairs[:, -1]).mean(1)) < tolerance


def test_batch_slots_are_independent(tmp_path):
    first, second = (
        write_frame_directory(tmp_path / name, SNIPPET[::stride]) for name, stride in (("a", 1), ("b", -1))
    )
    full_task = StabilizerTask(training=[first, second])
    full_task.batch(0, range(2), 2)
    partial_batch = StabilizerTask(training=[lambda: tmp_path / "missing", second]).batch(7, range(1, 2), 2)
    for name, tensor in full_task.batch(7, range(2), 2).items():
        assert torch.equal(
            tensor if name == "scene_extent" else tensor[len(tensor) // 2 :], partial_batch[name]
        )


def test_short_small_clip_yields_padded_snippet(tmp_path):
    (snippet,) = read_snippets(write_frame_directory(tmp_path / "a", SNIPPET[:3, :50, :60])(), 900, seed=0)
    assert snippet.shape == (SNIPPET_FRAME_COUNT, 288, 288)


def test_blank_clip_has_finite_gradients(tmp_path):
    task = StabilizerTask(training=[write_frame_directory(tmp_path / "a", 0 * SNIPPET[:1])])
    model = task.trainee()
    model(task.batch(0, range(3), 3))["loss"].backward()
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())


def test_training_reduces_loss_and_saves_weights(tmp_path):
    task = StabilizerTask(training=[write_frame_directory(tmp_path / "a", SNIPPET)])
    train(task, TrainingConfig(steps=30, batch_size=2, learning_rate=0.004), tmp_path / "run")
    model, batch = task.trainee(), task.batch(29, range(2), 2)
    before = model(batch)["loss"].item()
    model.networks = load_networks(tmp_path / "run" / "weights.safetensors")
    assert model(batch)["loss"].item() < 0.9 * before
