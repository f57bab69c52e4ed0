"""Reads snippets, short sequences of downscaled greyscale frames, from the user's clips."""

import cmath
from dataclasses import replace
from itertools import batched, islice
from pathlib import Path

import cv2
import numpy as np

from vstab.config import StabilizerConfig
from vstab.frame import Frame, downscale_luma
from vstab.geometry import Similarity, get_extent, get_mesh_vertices, sample_field
from vstab.motion.analysis import InitialFit, analyze_frames
from vstab.motion.estimator import MotionEstimator
from vstab.motion.fit import fit_similarity
from vstab.motion.flow import build_pyramid, get_cell_centres, measure_flow
from vstab.motion.residual import ResidualFlow
from vstab.motion.robust import compute_inlier_weights, fit_robust_similarity
from vstab.networks.features import compute_coarse_features, compute_fine_features
from vstab.path.planner import Planner
from vstab.render.margin_features import CELL_PX, MARGIN_CHANNEL_COUNT, MarginFeatures, sample_cells
from vstab.render.neighbours import align_neighbours
from vstab.training.stabilizer.scenes import Scene, sample_log_uniform, sample_random_walk
from vstab.video.reader import VideoReader

SNIPPET_FRAME_COUNT = 20
_MIN_SIZE_PX = 288
_SNIPPETS_PER_CLIP = 8


def read_snippets(path: Path, max_frame_count: int, seed: int) -> list[np.ndarray]:
    """Return up to 8 snippets from the first `max_frame_count` frames of `path`, selected by `seed`.

    Each is (SNIPPET_FRAME_COUNT, height, width). A shorter clip is padded in time by reflection.
    """
    rng = np.random.default_rng(seed)
    reservoir: list[tuple[float, np.ndarray]] = []
    with VideoReader(path) as reader:
        lumas = (_upscale_to_minimum(downscale_luma(frame)) for frame in islice(reader, max_frame_count))
        for chunk in batched(lumas, SNIPPET_FRAME_COUNT):
            if reservoir and len(chunk) < SNIPPET_FRAME_COUNT:
                break
            snippet = np.pad(chunk, ((0, SNIPPET_FRAME_COUNT - len(chunk)), (0, 0), (0, 0)), mode="reflect")
            reservoir.append((rng.random(), snippet))
            reservoir = sorted(reservoir, key=lambda pair: pair[0])[:_SNIPPETS_PER_CLIP]
    return [snippet for _, snippet in reservoir]


def _upscale_to_minimum(luma: np.ndarray) -> np.ndarray:
    return cv2.resize(luma, tuple(max(size, _MIN_SIZE_PX) for size in luma.shape[::-1]))


# The three kinds of training sample, each generated from a snippet by the stabilizer's own code.

type Sample = dict[str, np.ndarray]

PATCH_PX, _NEIGHBOUR_RADIUS = 256, 2
MAX_ROTATION_RAD, MAX_SHIFT_PX = np.radians(30), 50
SCENE_PAIR_COUNT, MARGIN_SAMPLE_COUNT = 3, 16
_MARGIN_CELLS = (8, 40)
_CROP_PX = 32
"""Cropped from each side of a frame before stabilization, so that its margin has a ground truth."""
_NO_NETWORKS = StabilizerConfig(networks=())


def generate_patch_sample(rng: np.random.Generator, snippet: np.ndarray) -> Sample:
    """Return the paper's sample: a patch I, with a random rigid transform T(I) and I's neighbours as targets.

    Flow and poses map from a target to I, so that they warp I backwards into the target.
    """
    radius = _NEIGHBOUR_RADIUS
    centre = int(rng.integers(radius, len(snippet) - radius))
    flip_axes = tuple(axis for axis in (1, 2) if rng.random() < 0.5)
    frames = np.flip(snippet[centre - radius : centre + radius + 1], flip_axes)
    top, left = (rng.integers(size - PATCH_PX + 1) for size in frames.shape[1:])
    patches = list(frames[:, top : top + PATCH_PX, left : left + PATCH_PX].copy())
    patch = patches.pop(radius)
    # Half of the poses are scaled down, since real shake is mostly far below the paper's bounds.
    scale = 1 if rng.random() < 0.5 else sample_log_uniform(rng, 0.02, 1)
    pose = scale * rng.uniform(-1, 1, 3) * (MAX_SHIFT_PX, MAX_SHIFT_PX, MAX_ROTATION_RAD)
    targets = [_warp_image(patch, Similarity.from_pose(*pose), cv2.BORDER_CONSTANT), *patches]
    pyramid = build_pyramid(patch)
    fits = [InitialFit.from_flow(measure_flow(build_pyramid(target), pyramid)) for target in targets]
    inputs = [_compute_inputs(fit, ResidualFlow(fit, fit.similarity, fit.history)) for fit in fits]
    motions = np.array([(fit.similarity.factor, fit.similarity.shift) for fit in fits], np.complex64)
    sample = {name: np.array([item[name] for item in inputs]) for name in inputs[0]}
    sample |= {"image": patch, "targets": np.array(targets)}
    return sample | {"pose": pose.astype(np.float32), "initial_motion": motions}


def generate_scene_samples(rng: np.random.Generator, snippet: np.ndarray, extent: complex) -> list[Sample]:
    """Return the flow of a synthetic scene of size `extent` with foreground objects, and its true motion."""
    coverage = 0 if rng.random() < 0.3 else rng.uniform(0.03, 0.62)
    scene, points = (
        Scene(rng, extent, SCENE_PAIR_COUNT + 1, coverage, list(snippet)),
        get_cell_centres(extent),
    )
    pyramids = [build_pyramid(scene.render_frame(index)) for index in range(SCENE_PAIR_COUNT + 1)]
    samples, history = [], None
    for index in range(1, len(pyramids)):
        fit = InitialFit.from_flow(flow := measure_flow(pyramids[index - 1], pyramids[index]), history)
        truth = scene.compute_background_flow(index, points)
        # The tolerance grows with the flow's noise, so that blurred background is still labelled background.
        weights = fit.quality * scene.compute_background_mask(index, points)
        is_background = compute_inlier_weights(flow.offsets - truth, weights, 6.0)
        coarse = fit_robust_similarity(flow, fit.quality * is_background)
        # Scenes are short, so the history imitates a later frame's, which mostly marks the background.
        history_fit = replace(fit, similarity=coarse if rng.random() < 0.4 else fit.similarity)
        history = history_fit.compute_next_history(rng.uniform(0, 0.6))
        if rng.random() < 0.25:  # Fine-Net must also correct the error of Coarse-Net's direct output.
            coarse = Similarity.from_pose(*np.multiply(coarse.pose, rng.normal(1, 0.15, 3)))
        residual = ResidualFlow(fit, coarse, is_background)
        factor, shift = fit_similarity(points, truth, np.ones(points.shape))
        labels = {
            "quality": fit.quality,
            "offsets": flow.offsets,
            "truth": truth,
            "is_background": is_background,
            "residual": residual.offsets,
            "pose": np.array([shift.real, shift.imag, cmath.phase(factor)]),
        }
        samples.append(_compute_inputs(fit, residual) | labels)
    return samples


def generate_margin_samples(rng: np.random.Generator, snippet: np.ndarray) -> list[Sample]:
    """Return crops of the margin features of a shaky shot, with the ground-truth pixels of each cell."""
    uncropped = _generate_shaky_shot(rng, snippet)
    inner = np.s_[_CROP_PX:-_CROP_PX, _CROP_PX:-_CROP_PX]
    planes = (image[inner].copy() for image in uncropped)
    analyzed = list(
        analyze_frames(Frame(planes=(plane,), time_s=index / 30) for index, plane in enumerate(planes))
    )
    samples = []
    has_cut = any(result.is_shot_start for _, result in analyzed[1:])
    if not has_cut and analyzed[0][0].luma.shape == uncropped[0][inner].shape:
        frames = MotionEstimator(_NO_NETWORKS, None).estimate_motion(analyzed)
        motions, extent = [frame.motion for frame in frames], frames[0].motion.extent
        meshes = Planner(_NO_NETWORKS, extent).plan_meshes(motions, len(frames), 30, is_final=True)
        for index in rng.choice(range(2, len(frames) - 2), MARGIN_SAMPLE_COUNT, replace=False):
            (neighbours,) = align_neighbours(frames, index, [meshes[index]])
            features = MarginFeatures(frames[index].luma, meshes[index], neighbours)
            mesh = sample_field(meshes[index], get_mesh_vertices(get_extent(uncropped[0])), extent)
            samples.append(_build_margin_sample(rng, features, uncropped[index], mesh))
    blank: Sample = {
        "channels": np.zeros((*_MARGIN_CELLS, MARGIN_CHANNEL_COUNT), np.float32),
        "blocks": np.zeros((*_MARGIN_CELLS, 4, CELL_PX**2), np.float16),
        "is_valid": np.zeros((*_MARGIN_CELLS, 4), bool),
    }
    padded = [{name: _pad_array(sample[name], blank[name]) for name in blank} for sample in samples]
    return padded or [blank]


def _compute_inputs(fit: InitialFit, residual: ResidualFlow) -> Sample:
    coarse, fine = compute_coarse_features(fit), compute_fine_features(residual)
    units_px = np.array([coarse.unit_px, fine.unit_px], np.float32)
    return {"coarse": coarse.channels, "fine": fine.channels, "units_px": units_px}


def _warp_image(image: np.ndarray, transform: Similarity, border: int) -> np.ndarray:
    flags = cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP
    matrix = transform.build_pixel_matrix(get_extent(image))
    return cv2.warpAffine(image, matrix, image.shape[::-1], None, flags, border)


def _generate_shaky_shot(rng: np.random.Generator, snippet: np.ndarray) -> list[np.ndarray]:
    if rng.random() < 0.6:
        coverage = rng.uniform(0.05, 0.5) if rng.random() < 0.6 else 0
        scene = Scene(rng, 400 + 300j, SNIPPET_FRAME_COUNT, coverage, list(snippet), is_cluttered=True)
        return [scene.render_frame(index) for index in range(SNIPPET_FRAME_COUNT)]
    shake_px = sample_log_uniform(rng, 1, 7)
    shifts, rotations = (sample_random_walk(rng, len(snippet), 0, std) for std in (shake_px, shake_px / 1000))
    top, left = (rng.integers(max(size - 400, 0) + 1) for size in snippet.shape[1:])
    crop = np.s_[top : top + 400, left : left + 400]
    return [
        _warp_image(image, Similarity(cmath.rect(1, rotation.real), shift), cv2.BORDER_REFLECT)[crop].copy()
        for image, shift, rotation in zip(snippet[:: rng.choice([1, -1])], shifts, rotations, strict=True)
    ]


def _build_margin_sample(
    rng: np.random.Generator, features: MarginFeatures, image: np.ndarray, mesh: np.ndarray
) -> Sample:
    blocks, distances = features.blocks, features.distances
    truth, is_known = np.zeros_like(blocks[0]), np.zeros_like(distances[0])
    sample_cells(image, mesh, features.corners + _CROP_PX, truth, is_known)
    start = rng.integers(max(features.cells.shape[1] - _MARGIN_CELLS[1], 0) + 1)
    shape = features.cells.shape
    arrays = {
        "channels": features.channels,
        "blocks": np.stack([*blocks, truth], 1).reshape(*shape, 4, CELL_PX**2),
        "is_valid": np.stack([*distances, is_known], 1).reshape(*shape, 4) > 0,
    }
    crop = np.s_[: _MARGIN_CELLS[0], start : start + _MARGIN_CELLS[1]]
    return {name: array[crop] for name, array in arrays.items()}


def _pad_array(array: np.ndarray, template: np.ndarray) -> np.ndarray:
    padded = template.copy()
    padded[: array.shape[0], : array.shape[1]] = array
    return padded
