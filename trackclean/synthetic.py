"""A generated sequence with exact ground-truth boxes, for the demo, tests and benchmarks."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, get_args

import cv2
import numpy as np

from trackclean.boxes import build_boxes, get_centres
from trackclean.frames import ArrayFrames
from trackclean.track import Track
from vstab.synthetic import generate_shaky_path, make_scene, render_view

TargetPath = Literal["wander", "back_and_forth", "still"]

_OSCILLATION_FRAMES = 8
_RESIZE_FRAMES = 150
_HIDDEN_FRAMES = 12
_OCCLUDER_SPEED_PX = 5.0


@dataclass(frozen=True, kw_only=True)
class SequenceConfig:
    frames: int = 120
    size_px: tuple[int, int] = (640, 360)
    """The frame's width and height."""
    target_px: tuple[int, int] = (72, 56)
    path: TargetPath = "wander"
    """`back_and_forth` adds to `wander` an oscillation of half the target's width every 8 frames."""
    speed_px: float = 4.0
    """Approximate displacement of the target per frame."""
    size_change: float = 0.0
    """The target's scale varies slowly between 1 / (1 + size_change) and 1 + size_change."""
    shake_px: float = 3.0
    pan_px: float = 1.0
    """Maximum camera pan per frame. The pan oscillates, so that the scene stays small."""
    look_alike: bool = False
    """Add a distractor with the same texture, which orbits the target without overlapping it."""
    occluder: bool = False
    """Add a vertical bar that hides the target for about 12 frames in the middle of the sequence."""
    seed: int = 0

    def __post_init__(self) -> None:
        if self.path not in get_args(TargetPath):
            raise ValueError(f"path must be one of {', '.join(get_args(TargetPath))}, not {self.path!r}")
        if min(self.frames, *self.size_px, *self.target_px) < 1:
            sizes = self.frames, self.size_px, self.target_px
            raise ValueError(f"frames, size_px and target_px must be at least 1, not {sizes}")


class SyntheticSequence(Sequence[np.ndarray]):
    """The RGB frames that `config` describes, by index. Each is rendered on access, and none is stored."""

    boxes: np.ndarray
    """The target's true boxes, also while it is hidden."""
    visible: np.ndarray
    """False while the occluder hides all of the target."""
    look_alike_boxes: np.ndarray | None
    poses: np.ndarray
    """The camera poses, in the format of `vstab.synthetic.generate_shaky_path`."""

    def __init__(self, config: SequenceConfig) -> None:
        self.config = config
        rng = np.random.default_rng(config.seed)
        times = np.arange(config.frames)
        size_px = np.array(config.size_px)

        sweep_px = size_px[0] / 2
        pan_px = np.outer(sweep_px * np.sin(times * config.pan_px / sweep_px), (1, 0))
        shake_px = config.shake_px
        self.poses = generate_shaky_path(
            config.frames, shake_px=shake_px, shake_deg=shake_px / 10, seed=config.seed
        )
        self.poses[:, :2] += pan_px
        margin_px = 2 * np.ceil(np.abs(self.poses[:, :2]).max(0)).astype(int) + 64
        self._scene = make_scene(*(size_px + margin_px).tolist(), seed=config.seed)

        # The target moves with the pan, so it stays in the frame.
        in_scene_px = pan_px + _sample_target_path(config, rng)
        scales = (1 + config.size_change) ** np.sin(2 * np.pi * times / _RESIZE_FRAMES)
        sizes = np.outer(scales, config.target_px)
        self.boxes = build_boxes(_project_points(self.poses, in_scene_px) + size_px / 2, sizes)
        self._sprite = _create_sprite(config.target_px, rng)

        self.look_alike_boxes = None
        if config.look_alike:
            angles = 0.6 * np.sin(times / 25) + np.pi * rng.integers(2)
            offsets_px = 1.7 * sizes * np.stack([np.cos(angles), np.sin(angles)], 1)
            self.look_alike_boxes = build_boxes(get_centres(self.boxes) + offsets_px, sizes)

        self.visible = np.ones(config.frames, bool)
        self._occluder_boxes = None
        if config.occluder:
            bar_px = int(sizes[config.frames // 2, 0] + _HIDDEN_FRAMES * _OCCLUDER_SPEED_PX), 2 * size_px[1]
            lead_px = _OCCLUDER_SPEED_PX * (times - config.frames // 2)
            bar_centres = get_centres(self.boxes) + np.outer(lead_px, (1, 0))
            self._occluder_boxes = build_boxes(bar_centres, np.broadcast_to(bar_px, sizes.shape))
            self._occluder = cv2.cvtColor(make_scene(*bar_px, seed=config.seed + 1) // 2, cv2.COLOR_RGB2RGBA)
            self.visible = 2 * np.abs(lead_px) + sizes[:, 0] > bar_px[0]

    @property
    def frames(self) -> ArrayFrames:
        return ArrayFrames(self)

    @property
    def track(self) -> Track:
        return Track(boxes=self.boxes.copy(), visible=self.visible.copy())

    def __len__(self) -> int:
        return self.config.frames

    def __getitem__(self, index: int) -> np.ndarray:  # type: ignore[override]
        image = render_view(self._scene, self.poses[index], *self.config.size_px)
        if self.look_alike_boxes is not None:
            _draw_sprite(image, self._sprite, self.look_alike_boxes[index])
        _draw_sprite(image, self._sprite, self.boxes[index])
        if self._occluder_boxes is not None:
            _draw_sprite(image, self._occluder, self._occluder_boxes[index])
        return image


def _sample_target_path(config: SequenceConfig, rng: np.random.Generator) -> np.ndarray:
    """Return (frames, 2) offsets from the frame's centre: the sum of two slow sinusoids per axis."""
    times = np.arange(config.frames)
    if config.path == "still":
        return np.zeros((config.frames, 2))
    radius_px = np.array(config.size_px) / 8
    rates = config.speed_px * rng.uniform(0.6, 1.2, (2, 2)) / radius_px * (1, 0.5)
    path_px = radius_px * np.sin(times[:, None, None] * rates + rng.uniform(0, 2 * np.pi, (2, 2))).sum(1)
    if config.path == "back_and_forth":
        path_px[:, 0] += config.target_px[0] / 4 * np.sin(2 * np.pi * times / _OSCILLATION_FRAMES)
    return path_px


def _project_points(poses: np.ndarray, points_px: np.ndarray) -> np.ndarray:
    """Map `points_px` from scene to frame coordinates, both centred: the inverse of the sampling map."""
    projected = ((points_px - poses[:, :2]) @ (1, 1j)) * np.exp(-1j * np.radians(poses[:, 2]))
    return np.stack([projected.real, projected.imag], 1)


def _create_sprite(size_px: tuple[int, int], rng: np.random.Generator) -> np.ndarray:
    """Return an RGBA texture with rounded corners, so that its box contains background, as real ones do."""
    patches = rng.integers(0, 256, (7, 9, 3)) * 0.4 + rng.integers(0, 256, (7, 9, 1)) * 0.6
    colours = cv2.resize(patches.astype(np.uint8), size_px, interpolation=cv2.INTER_NEAREST)
    xs, ys = (np.abs(2 * (np.arange(side_px) + 0.5) / side_px - 1) for side_px in size_px)
    inside = xs**3 + ys[:, None] ** 3 <= 1
    return np.dstack([cv2.GaussianBlur(colours, (0, 0), 0.8), 255 * inside.astype(np.uint8)])


def _draw_sprite(image: np.ndarray, sprite: np.ndarray, box: np.ndarray) -> None:
    """Blend the RGBA `sprite` into `image` in place, scaled to `box` with subpixel accuracy."""
    start = np.maximum(np.floor(box[:2]).astype(int) - 1, 0)
    stop = np.minimum(np.ceil(box[:2] + box[2:]).astype(int) + 1, image.shape[1::-1])
    if (stop <= start).any():
        return
    scales = box[2:] / sprite.shape[1::-1]
    to_region = np.column_stack([np.diag(scales), box[:2] - start + (scales - 1) / 2])
    size_px = tuple((stop - start).tolist())
    colours = cv2.warpAffine(sprite[..., :3], to_region, size_px, borderMode=cv2.BORDER_REPLICATE)
    opacity = cv2.warpAffine(sprite[..., 3], to_region, size_px).astype(np.float32) / 255
    region = image[start[1] : stop[1], start[0] : stop[0]]
    region[:] = cv2.blendLinear(colours, region, opacity, 1 - opacity)
