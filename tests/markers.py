"""Shaky video with markers at known coordinates, and a marker detector that is independent of warps."""

import cv2
import numpy as np

from vstab.synthetic import generate_shaky_path, render_frames

_DISC_PX, _SPOT_PX, _DARK = 11, 1.8, 40


def render_marker_frames(frame_count=16, size=(256, 160), seed=0, shake_px=3.0):
    """Return RGB images, and the (frame_count, 5, 2) coordinates of scene-fixed markers in them."""
    poses = generate_shaky_path(frame_count, shake_px=shake_px, shake_deg=0.8, seed=seed)
    width, height = size
    in_scene = np.array([0, -0.27 - 0.2j, 0.3 - 0.22j, -0.3 + 0.21j, 0.25 + 0.18j])
    in_scene = in_scene.real * width + 1j * in_scene.imag * height
    y, x = np.mgrid[:height, :width] + 0.5
    images, coordinates = [], []
    for (point_x, point_y, angle_deg), image in zip(
        poses, render_frames(poses, *size, seed=seed), strict=True
    ):
        points = (in_scene - complex(point_x, point_y)) * np.exp(-1j * np.radians(angle_deg)) + complex(
            *size
        ) / 2
        distances = abs((x + 1j * y)[..., None] - points).min(-1, keepdims=True)
        spots = _DARK + 200 * np.exp(-((distances / _SPOT_PX) ** 2) / 2)
        images.append(np.where(distances < _DISC_PX, spots.round(), image).astype(np.uint8))
        coordinates.append(np.stack([points.real, points.imag], -1))
    return images, np.array(coordinates)


def measure_marker_errors(image, points):
    """Return the distance from each of `points` to the centre of the nearest marker, or inf if none."""
    grey = (image if image.ndim == 2 else cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)).astype(float)
    y, x = np.mgrid[: grey.shape[0], : grey.shape[1]] + 0.5
    errors = []
    for point_x, point_y in points:
        near = np.hypot(x - point_x, y - point_y) < 6
        weights = np.maximum(grey[near] - 2 * _DARK, 0)
        if not 0 < np.count_nonzero(weights) < 0.6 * near.sum():
            errors.append(np.inf)
            continue
        centre = np.average([x[near], y[near]], axis=1, weights=weights)
        errors.append(np.hypot(*(centre - (point_x, point_y))))
    return np.array(errors)
