"""Synthetic video with exactly known camera motion, for the demo, tests and benchmarks."""

from collections.abc import Iterator

import cv2
import numpy as np
from scipy.ndimage import gaussian_filter1d


def make_scene(width_px: int, height_px: int, *, seed: int = 0) -> np.ndarray:
    """Return a random RGB image of the given size, with detail at every scale and no black pixels."""
    rng = np.random.default_rng(seed)
    colours = rng.integers(70, 200, (height_px // 96 + 2, width_px // 96 + 2, 3), dtype=np.uint8)
    scene = cv2.resize(colours, (width_px, height_px), interpolation=cv2.INTER_CUBIC)
    for size_px in np.sort(3 + rng.exponential(9, width_px * height_px // 700))[::-1].astype(int).tolist():
        x, y = int(rng.integers(width_px)), int(rng.integers(height_px))
        colour = rng.integers(50, 225, 3).tolist()
        if rng.random() < 0.5:
            cv2.circle(scene, (x, y), size_px, colour, cv2.FILLED, cv2.LINE_AA)
        else:
            cv2.rectangle(scene, (x, y), (x + 2 * size_px, y + size_px), colour, cv2.FILLED)
    grain = rng.normal(0, 6, (height_px, width_px, 1)).astype(np.float32)
    return cv2.GaussianBlur(scene + grain, (0, 0), 0.8).clip(40, 235).astype(np.uint8)


def generate_shaky_path(
    frame_count: int, *, shake_px: float = 4.0, shake_deg: float = 0.4, pan_px: float = 0.0, seed: int = 0
) -> np.ndarray:
    """Return camera poses as rows of (x px, y px, rotation in degrees).

    `shake_px` and `shake_deg` are standard deviations of the shake; `pan_px` is the x velocity per frame.
    """
    noise = np.random.default_rng(seed).normal(size=(frame_count + 64, 3))
    shake = gaussian_filter1d(noise, 1.0, axis=0) - gaussian_filter1d(noise, 5.0, axis=0)
    poses = (shake / shake.std(axis=0) * (shake_px, shake_px, shake_deg))[:frame_count]
    poses[:, 0] += pan_px * (np.arange(frame_count) - frame_count / 2)
    return poses


def render_view(scene: np.ndarray, pose: np.ndarray, width_px: int, height_px: int) -> np.ndarray:
    """Return the image of `scene` from a camera at `pose`, which is relative to the scene's centre."""
    centre = np.array([width_px - 1, height_px - 1]) / 2
    to_scene = cv2.getRotationMatrix2D(tuple(centre), -float(pose[2]), 1.0)
    to_scene[:, 2] += (np.array(scene.shape[1::-1]) - 1) / 2 - centre + pose[:2]
    flags = cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(scene, to_scene, (width_px, height_px), flags=flags, borderMode=cv2.BORDER_REFLECT)


def render_frames(poses: np.ndarray, width_px: int, height_px: int, *, seed: int = 0) -> Iterator[np.ndarray]:
    """Yield one RGB frame of a generated scene for each row of `poses`."""
    margin_x, margin_y = (2 * np.ceil(np.abs(poses[:, :2]).max(axis=0)).astype(int) + 128).tolist()
    scene = make_scene(width_px + margin_x, height_px + margin_y, seed=seed)
    for pose in poses:
        yield render_view(scene, pose, width_px, height_px)
