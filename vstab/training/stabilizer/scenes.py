"""Synthetic shots with exactly known background motion: parallax, rolling shutter and foreground objects."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
from scipy.ndimage import gaussian_filter1d

from vstab.synthetic import make_scene

_GRID_PX = 20
_LONG_SHOT_FRAME_COUNT = 8
_PADDING_PX = 48
"""Textures extend this far past each edge, and are reflected beyond that."""


class _Layer(NamedTuple):
    texture: np.ndarray
    """Grey levels, and for a foreground layer its opacity in a second channel."""
    shifts: np.ndarray
    """(frames, rows, columns) offsets from a point of each frame to the texture point that it shows."""


def sample_log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def sample_random_walk(rng: np.random.Generator, frame_count: int, drift: float, shake: float) -> np.ndarray:
    """Return a complex path through 0 at its middle frame, with a speed of about `drift`, plus `shake`."""
    pairs = gaussian_filter1d(rng.normal(size=(frame_count + 16, 2)), rng.uniform(0.4, 2.5), axis=0)
    noise = pairs @ (1, 1j)
    velocities = shake * noise[8:-8] / abs(noise).mean() + drift * complex(*rng.normal(0, 0.8, 2))
    path = np.cumsum(velocities)
    return path - path[frame_count // 2]


class Scene:
    """A greyscale shot in which independently moving objects cover the fraction `coverage` of the image.

    Textures are cropped from `images`, or generated. Both sides of `extent` must be multiples of 20. With
    `is_cluttered`, depth varies too finely for a smooth field, so that frames align only approximately.
    """

    def __init__(
        self,
        rng: np.random.Generator,
        extent: complex,
        frame_count: int,
        coverage: float,
        images: Sequence[np.ndarray] = (),
        *,
        is_cluttered: bool = False,
    ) -> None:
        self._rng, self._extent, self._frame_count, self._images = rng, extent, frame_count, images
        self._size = width, height = int(extent.real), int(extent.imag)
        self._canvas = width + 2 * _PADDING_PX, height + 2 * _PADDING_PX
        xs, ys = (((np.arange(n := size // _GRID_PX) + 0.5) / n - 0.5) * size for size in self._size)
        self._points = xs + 1j * ys[:, None]
        camera = self._sample_camera_motion()
        texture = self._sample_texture(is_background=True)
        self._layers = [_Layer(texture, camera + self._sample_parallax(is_cluttered))]
        count = int(rng.choice([1, 2, 3], p=(0.55, 0.3, 0.15))) if coverage else 0
        for _ in range(count):
            self._layers.append(self._sample_foreground(1 - (1 - coverage) ** (1 / count), camera))
        self._blurs_px = rng.uniform(0, sample_log_uniform(rng, 0.3, 2.5), frame_count)
        self._motion_blurs = np.gradient(camera.mean((1, 2))) * sample_log_uniform(rng, 0.05, 0.9)
        noise = rng.standard_normal((height + 32, width + 32), np.float32)
        self._noise = noise * sample_log_uniform(rng, 0.3, 4)
        # Codecs freeze noise in flat regions, and sensors have fixed patterns. Both resemble a static scene.
        self._noise_offsets = rng.permutation(32)[:, None] * (1, 7) % 32 * (rng.random() < 0.6)

    def render_frame(self, index: int) -> np.ndarray:
        """Return the uint8 (height, width) image of frame `index`."""
        maps = ((layer.texture, self._compute_map(layer, index)) for layer in self._layers)
        background, *foregrounds = (
            cv2.remap(*args, None, cv2.INTER_LINEAR, None, cv2.BORDER_REFLECT) for args in maps
        )
        image: np.ndarray = background.astype(np.float32)
        for foreground in foregrounds:
            image += (foreground[..., 0] - image) * (foreground[..., 1] * np.float32(1 / 255))
        image = cv2.GaussianBlur(image, (7, 7), self._blurs_px[index] + 0.01)
        blur = self._motion_blurs[index]
        image = cv2.blur(image, [int(abs(length) / 2) * 2 + 1 for length in (blur.real, blur.imag)])
        top, left = self._noise_offsets[index % 32]
        return cv2.convertScaleAbs(image + self._noise[top:, left:][: self._size[1], : self._size[0]])

    def compute_background_flow(self, index: int, points: np.ndarray) -> np.ndarray:
        """Return the background's motion from frame `index - 1` to `index`, at a 2-D array of points."""
        before, after = (self._compute_map(self._layers[0], i) for i in (index - 1, index))
        target, moved = self._sample_map(before, points), points
        for _ in range(6):
            moved = moved + target - self._sample_map(after, moved)
        return moved - points

    def compute_background_mask(self, index: int, points: np.ndarray) -> np.ndarray:
        """Return True at each of a 2-D array of `points` that no foreground covers in frame `index - 1`."""
        mask = np.ones(points.shape, bool)
        for layer in self._layers[1:]:
            coordinates = self._sample_map(self._compute_map(layer, index - 1), points)
            maps = coordinates.real.astype(np.float32), coordinates.imag.astype(np.float32)
            mask &= cv2.remap(layer.texture, *maps, cv2.INTER_NEAREST, None, cv2.BORDER_REFLECT)[..., 1] == 0
        return mask

    def _compute_map(self, layer: _Layer, index: int) -> np.ndarray:
        """Return the (x, y) texture coordinates of `layer` for each pixel of frame `index`."""
        coordinates = layer.shifts[index] + self._points + (complex(*self._canvas) - 1 - 1j) / 2
        # Extrapolate linearly past the edges, so that upsampling does not flatten the outer cells.
        coordinates = np.pad(coordinates, 1, mode="reflect", reflect_type="odd").astype(np.complex64)
        (rows, columns), (width, height) = self._points.shape, self._size
        x, y = width // columns, height // rows
        channels = coordinates.view(np.float32).reshape(*coordinates.shape, 2)
        return cv2.resize(channels, (width + 2 * x, height + 2 * y))[y:-y, x:-x]

    def _sample_map(self, pixel_map: np.ndarray, points: np.ndarray) -> np.ndarray:
        pixels = points + (self._extent - 1 - 1j) / 2
        inside = pixels.real.clip(0, self._size[0] - 1) + 1j * pixels.imag.clip(0, self._size[1] - 1)
        values = cv2.remap(pixel_map, np.float32(inside.real), np.float32(inside.imag), cv2.INTER_LINEAR)  # type: ignore[call-overload]
        return values @ (1, 1j) + pixels - inside

    def _sample_path(self, drift: float, shake: float) -> np.ndarray:
        return sample_random_walk(self._rng, self._frame_count, drift, shake)[:, None, None]

    def _sample_smooth_field(self, cell_count: int) -> np.ndarray:
        """Return a smooth random field of about unit magnitude, with `cell_count` knots along each axis."""
        coarse = self._rng.normal(size=(cell_count, cell_count, 2))
        return cv2.resize(coarse, self._points.shape[::-1], interpolation=cv2.INTER_CUBIC) @ (1, 1j)

    def _sample_camera_motion(self) -> np.ndarray:
        rng = self._rng
        shake_px = sample_log_uniform(rng, 0.15, 10)
        pan_px = sample_log_uniform(rng, 6, 35) if rng.random() < 0.15 else sample_log_uniform(rng, 0.05, 6)
        shift = self._sample_path(pan_px, shake_px)
        rotation = self._sample_path(0, shake_px * sample_log_uniform(rng, 1e-4, 2e-3))
        zoom = self._sample_path(sample_log_uniform(rng, 1e-5, 0.01), 0).real
        coordinates = self._points.real / self._extent.real, self._points.imag / self._extent.imag
        scan = coordinates[rng.random() < 0.75]
        shutter = np.gradient(shift, axis=0) * scan * rng.uniform(-0.3, 0.9)
        if rng.random() < 0.35:  # Vibration faster than the rolling shutter ripples the image.
            phases = rng.uniform(0, 2 * np.pi, (self._frame_count, 1, 1))
            ripple = np.sin(2 * np.pi * rng.uniform(0.3, 1.5) * scan + phases)
            shutter = shutter + ripple * complex(*rng.normal(0, sample_log_uniform(rng, 0.05, 1.5), 2))
        # Camera rotation moves the edges of a wide-angle view further than its centre.
        focal_px = abs(self._extent) * sample_log_uniform(rng, 0.5, 2.5)
        perspective = self._points * (self._points.conj() * shift).real / focal_px**2
        return shift + (1j * rotation.real + zoom) * self._points + shutter + perspective

    def _sample_parallax(self, is_cluttered: bool) -> np.ndarray:
        rng, points = self._rng, self._points / abs(self._extent) * 2
        direction = rng.choice([1j, 1j, -1j, 1, -1]) * np.exp(0.3j * rng.normal())
        ground = np.logaddexp(0, 8 * (points / direction).real + rng.normal(0, 1.5)) / 4
        walls = np.logaddexp(0, 8 * abs((points / direction).imag + rng.normal(0, 0.2)) - 3) / 4
        field = self._sample_smooth_field(int(rng.integers(3, 8)))
        objects = np.tanh(field.real * sample_log_uniform(rng, 0.3, 3))
        components = np.array([ground, walls, 0.5 * objects]).swapaxes(0, 1)
        disparity = rng.uniform(0, 1, 3) ** (1, 2, 2) @ components
        speed_px = sample_log_uniform(rng, 0.1, 20)
        if self._frame_count >= _LONG_SHOT_FRAME_COUNT:  # Slower, so that the mapping stays invertible.
            speed_px = sample_log_uniform(rng, 0.4, 5)
        if is_cluttered:
            disparity += rng.uniform(0, 0.35) * np.tanh(2 * self._sample_smooth_field(14).real)
        drift_px = speed_px * rng.random() ** 2
        lateral = self._sample_path(drift_px, speed_px * sample_log_uniform(rng, 0.05, 0.5))
        return disparity * (lateral + self._sample_path(1.5 * speed_px, speed_px / 10).real * points)

    def _sample_texture(self, *, is_background: bool) -> np.ndarray:
        rng, (width, height) = self._rng, self._canvas
        if self._images and rng.random() < 0.75:
            image = self._images[int(rng.integers(len(self._images)))]
            image = np.rot90(image, int(rng.integers(4))).copy()
        else:
            image = make_scene(320, 240, seed=int(rng.integers(2**31)))[..., 1].copy()
        centre = rng.random(2) * image.shape[::-1]
        matrix = cv2.getRotationMatrix2D(tuple(centre), rng.normal(0, 15), rng.uniform(0.7, 1.6))
        matrix[:, 2] += np.array([width, height]) / 2 - centre
        texture = cv2.warpAffine(image, matrix, self._canvas, borderMode=cv2.BORDER_REFLECT)
        # Real scenes have textureless regions, such as skies and walls.
        knots = (rng.uniform(0.1, 1.5) + rng.normal(0, 0.6, (3, 4))).clip(0.02, 1.5)
        contrast: np.ndarray = cv2.resize(knots.astype(np.float32), self._canvas)
        if is_background and rng.random() < 0.35:
            sky = np.rot90(contrast, int(rng.integers(4)))
            skyline = cv2.resize(rng.normal(rng.uniform(0.25, 0.6), 0.1, (1, 9)), (sky.shape[1], 1))
            sky[np.arange(len(sky))[:, None] < skyline * len(sky)] *= 0.01
        mean = np.float32(texture.mean())
        return ((texture - mean) * contrast + mean).clip(0, 255).astype(np.uint8)

    def _sample_foreground(self, coverage: float, camera: np.ndarray) -> _Layer:
        rng, opacity = self._rng, np.zeros(self._canvas[::-1], np.uint8)
        count = int(rng.choice([1, 1, 1, 2, 4, 8]))
        radius_px = np.sqrt(coverage * self._size[0] * self._size[1] / count / np.pi)
        centres = (0.5 + rng.normal(0, 0.13 if count == 1 else 0.27, (count, 2))) * self._canvas
        stretch = np.exp(rng.normal(0, 0.3) * np.array([1, -1]))
        for part in range(200):
            centre = centres[part % count] + rng.normal(0, 0.35 + part / 100, 2) * radius_px * stretch
            axes = radius_px * stretch * rng.uniform(0.4, 1.2, 2)
            ellipse = tuple(centre), tuple(axes), rng.normal(0, 30)
            cv2.ellipse(opacity, ellipse, 255, cv2.FILLED, cv2.LINE_AA)
            if opacity[_PADDING_PX:-_PADDING_PX:4, _PADDING_PX:-_PADDING_PX:4].mean() >= 255 * coverage:
                break
        speed_px, mode = sample_log_uniform(rng, 0.3, 8), rng.random()
        motion = self._sample_path(speed_px, speed_px * rng.random())
        motion = motion + self._sample_path(speed_px / 600, 0) * self._points
        field = self._sample_smooth_field(3 + count)
        deformation = field * self._sample_path(speed_px * sample_log_uniform(rng, 0.02, 0.5), 0)
        if mode < 0.07:  # A caption, or part of the vehicle.
            shifts = 0 * camera
        else:  # The subject of a selfie moves with the camera, and a pedestrian does not.
            shifts = camera * (rng.uniform(0, 0.8) if mode < 0.3 else 1) + motion + deformation
        return _Layer(np.dstack([self._sample_texture(is_background=False), opacity]), shifts)
