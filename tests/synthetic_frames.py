"""Synthetic frames, and motion measurement that is independent of the stabilizer."""

import cv2
import numpy as np

from vstab import Frame, StabilizerConfig, stabilize_frames
from vstab.geometry import get_extent
from vstab.motion.analysis import InterframeMotion, MotionFrame
from vstab.motion.letterbox import Letterbox
from vstab.synthetic import render_frames

WIDTH, HEIGHT = 320, 192


def render_grey_frames(poses, size=(WIDTH, HEIGHT), seed=0):
    return [
        np.ascontiguousarray(image[..., 1])
        for image in render_frames(np.asarray(poses, float), *size, seed=seed)
    ]


def add_noise(images, sigma=2.0):
    rng = np.random.default_rng(0)
    return [(image + rng.normal(0, sigma, image.shape)).clip(0, 255).astype(np.uint8) for image in images]


def wrap_images(images, frame_rate=30):
    return (Frame(planes=(image,), time_s=index / frame_rate) for index, image in enumerate(images))


def run_stabilizer(images, frame_rate=30, **options):
    """Return the stabilized images and their reports."""
    results = list(stabilize_frames(wrap_images(images, frame_rate), StabilizerConfig(**options)))
    return [frame.planes[0] for frame, _ in results], [report for _, report in results]


def measure_shift(first, second, region=np.s_[30:-30, 30:-30]):
    """Return the median (x, y) displacement of the corners in `region`."""
    mask = np.zeros_like(first)
    mask[region] = 1
    points = cv2.goodFeaturesToTrack(first, 60, 0.02, 5, mask=mask).reshape(-1, 2)
    moved = cv2.calcOpticalFlowPyrLK(first, second, points, None, winSize=(15, 15), maxLevel=3)[0]
    return np.median(moved.reshape(-1, 2) - points, axis=0)


def measure_velocities(images, region=np.s_[30:-30, 30:-30]):
    return np.array([measure_shift(images[n], images[n + 1], region) for n in range(len(images) - 1)])


def measure_shake(images, region=np.s_[30:-30, 30:-30]):
    """Return the mean acceleration of `region`, in pixels per frame squared."""
    return np.linalg.norm(np.diff(measure_velocities(images, region), axis=0), axis=1).mean()


def make_motion_frame(frame):
    """Wrap `frame` as the first frame of a shot, analyzed at full size."""
    motion = InterframeMotion.from_identity("start", get_extent(frame.planes[0]))
    return MotionFrame(frame, Letterbox(), frame, frame.planes[0], motion)
