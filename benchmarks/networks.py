"""Compare each network with its classical baseline, on synthetic shots with known motion and margins.

Motion error is the mean distance of the estimated background motion from the true one. Shake is the mean
acceleration of the true background in the stabilized frames. Both are geometric means over the shots, in
pixels. The seeds differ from those of training, but the generator is the same.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean

import cv2
import numpy as np
import tyro

from benchmarks.tables import Cell, print_table
from vstab.config import SHIPPED_WEIGHTS, StabilizerConfig
from vstab.frame import Frame
from vstab.geometry import get_extent, get_mesh_vertices, sample_field
from vstab.motion.analysis import MotionFrame, analyze_frames
from vstab.motion.estimator import MotionEstimator
from vstab.motion.flow import get_cell_centres
from vstab.networks.inference import InferenceBackend, get_inference_backend
from vstab.path.planner import Planner
from vstab.render.neighbours import NEIGHBOUR_RADIUS
from vstab.render.renderer import plan_fills, render_frame
from vstab.render.sampler import warp_plane
from vstab.training.stabilizer.samples import read_snippets
from vstab.training.stabilizer.scenes import Scene

MOTION_CONFIGS = {
    "least squares": StabilizerConfig(networks=()),
    "Coarse-Net": StabilizerConfig(networks=("coarse",)),
    "Fine-Net": StabilizerConfig(networks=("fine",)),
    "both": StabilizerConfig(networks=("coarse", "fine")),
    "paper": StabilizerConfig(networks=("coarse", "fine"), method="paper"),
}
_EXTENT, _MARGIN_PX = 720 + 440j, 40
_CROP = np.s_[_MARGIN_PX:-_MARGIN_PX, _MARGIN_PX:-_MARGIN_PX]


@dataclass(frozen=True, kw_only=True)
class Options:
    covers: tuple[float, ...] = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6)
    """Fractions of the frame that moving subjects cover."""
    shots: int = 20
    """Number of shots per fraction."""
    frames: int = 24
    textures: tuple[Path, ...] = ()
    """Clips to sample the scenes' textures from, preferably not in the training set."""
    weights: Path = SHIPPED_WEIGHTS


def compute_shake_px(true_flows: list[np.ndarray], meshes: list[np.ndarray], extent: complex) -> float:
    """Return the shake after warping by `meshes`. `true_flows[i]` is the background flow into frame i + 1."""
    points, velocities = get_cell_centres(extent), []
    for flow, previous_mesh, mesh in zip(true_flows, meshes, meshes[1:], strict=False):
        source_points = points + sample_field(previous_mesh, points, extent)
        output_points = moved_points = source_points + sample_field(flow, source_points, extent)
        for _ in range(4):
            output_points = moved_points - sample_field(mesh, output_points, extent)
        velocities.append(output_points - points)
    return float(abs(np.diff(velocities, axis=0)).mean())


def compute_margin_psnr_db(
    images: list[np.ndarray],
    frames: list[MotionFrame],
    meshes: list[np.ndarray],
    backend: InferenceBackend | None,
) -> float:
    """Return the PSNR of the filled margins of `frames` against the uncropped `images`."""
    errors, vertices = [], get_mesh_vertices(_EXTENT)
    plans = plan_fills(frames, 0, meshes, NEIGHBOUR_RADIUS, backend)
    for image, frame, mesh, plan in zip(images, frames, meshes, plans, strict=True):
        uncropped_mesh = sample_field(mesh, vertices, frame.motion.extent)
        warp_plane(image, uncropped_mesh, _EXTENT, 255, expected := np.empty_like(image))
        source_mask = np.pad(np.pad(0 * image[_CROP], _MARGIN_PX - 2, constant_values=1), 2)
        warp_plane(source_mask, uncropped_mesh, _EXTENT, 1, margin_mask := np.empty_like(source_mask))
        output = render_frame(frame, mesh, plan).frame.planes[0]
        errors.append(cv2.absdiff(output, expected[_CROP])[margin_mask[_CROP] > 0])
    return float(10 * np.log10(255**2 / (np.concatenate([*errors, [1]]) ** 2.0).mean()))


def score_scene(scene: Scene, frame_count: int, backend: InferenceBackend | None) -> list[float]:
    """Return each config's motion error, then each one's shake, then margin PSNR without and with the net."""
    images = [scene.render_frame(index) for index in range(frame_count)]
    analyzed = list(analyze_frames(Frame(planes=(image[_CROP].copy(),), time_s=0) for image in images))
    extent = get_extent(images[0][_CROP])
    vertices = get_mesh_vertices(extent)
    true_flows = [scene.compute_background_flow(index, vertices) for index in range(1, frame_count)]
    errors_px, shakes_px, psnrs_db = [], [], []
    for name, config in MOTION_CONFIGS.items():
        frames = MotionEstimator(config, backend).estimate_motion(analyzed)
        motions = [frame.motion for frame in frames]
        meshes = Planner(config, extent).plan_meshes(motions, frame_count, 30, is_final=True)
        flows = np.array([motion.map_points(vertices) - vertices for motion in motions[1:]])
        errors_px.append(float(abs(flows - true_flows).mean()))
        shakes_px.append(compute_shake_px(true_flows, meshes, extent))
        if name == "both":
            psnrs_db = [compute_margin_psnr_db(images, frames, meshes, item) for item in (None, backend)]
    return [*errors_px, *shakes_px, *psnrs_db]


def measure_rows(options: Options) -> Iterator[list[Cell]]:
    # The "paper" method uses every network output.
    backend = get_inference_backend(StabilizerConfig(weights=options.weights, method="paper"))
    textures = [snippet[0] for clip in options.textures for snippet in read_snippets(clip, 60, seed=0)]
    for coverage in options.covers:
        rngs = (np.random.default_rng([round(100 * coverage), shot]) for shot in range(options.shots))
        scenes = (Scene(rng, _EXTENT, options.frames, coverage, textures) for rng in rngs)
        *motion, copied, blended = np.transpose([score_scene(s, options.frames, backend) for s in scenes])
        yield [f"{coverage:.0%}", *map(geometric_mean, motion), copied.mean(), blended.mean()]


def main(options: Options) -> None:
    motion_columns = [f"{metric}, {name}" for metric in ("motion error", "shake") for name in MOTION_CONFIGS]
    header = ["coverage", *motion_columns, "margins copied, dB", "Margin-Net, dB"]
    print_table(f"{options.shots} synthetic shots per row", header, measure_rows(options), decimals=3)


if __name__ == "__main__":
    main(tyro.cli(Options, description=__doc__))
