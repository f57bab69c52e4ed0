"""Writing synthetic clips, labelled videos and data sets to disk, as ordinary job input."""

import shutil
from pathlib import Path

import cv2
import numpy as np

from trackclean.faults import corrupt_labels, hold_last_visible_box
from trackclean.synthetic import SequenceConfig, SyntheticSequence
from vstab.synthetic import generate_shaky_path, render_frames
from vstab.video.reference_codec import write_rgb_video

_CAMERA_MOTIONS = ({"shake_px": 3.0}, {"shake_px": 6.0, "shake_deg": 0.8}, {"shake_px": 3.0, "pan_px": 2.0})
_SEQUENCES_BY_SPLIT_FILE = {
    "training_set.txt": {
        "patch-1": SequenceConfig(seed=1, occluder=True),
        "patch-2": SequenceConfig(seed=2, path="back_and_forth", size_change=0.2),
    },
    "testing_set.txt": {"patch-3": SequenceConfig(seed=3)},
}


def write_shaky_clip(path: Path, frame_count: int, size_px: tuple[int, int], seed: int) -> None:
    """Write an MP4 of `size_px` (width, height) to `path`. `seed` selects the scene and the camera motion."""
    poses = generate_shaky_path(frame_count, seed=seed, **_CAMERA_MOTIONS[seed % len(_CAMERA_MOTIONS)])
    write_rgb_video(path, render_frames(poses, *size_px, seed=seed), size_px)


def write_labelled_video(path: Path, frame_count: int, size_px: tuple[int, int], seed: int) -> None:
    """Write an MP4 of one moving target to `path`, and its true boxes to a sibling `.txt` file."""
    config = SequenceConfig(
        frames=frame_count,
        size_px=size_px,
        target_px=(size_px[0] // 8, size_px[0] // 10),
        size_change=0.2 * (seed % 2),
        look_alike=seed % 3 == 2,
        seed=seed,
    )
    sequence = SyntheticSequence(config)
    write_rgb_video(path, sequence, size_px)
    np.savetxt(path.with_suffix(".txt"), sequence.boxes, fmt="%.2f", delimiter=",")


def write_dataset(root: Path) -> dict[str, np.ndarray]:
    """Write the missing parts of a noisy LaSOT-layout data set in `root`. Return the true boxes by video."""
    true_boxes = {}
    for split_filename, configs in _SEQUENCES_BY_SPLIT_FILE.items():
        for name, config in configs.items():
            sequence = SyntheticSequence(config)
            true_boxes[name] = sequence.boxes
            if not (directory := root / "patch" / name).exists():
                _write_lasot_video(directory, sequence)
        if not (root / split_filename).exists():
            (root / split_filename).write_text("".join(f"{name}\n" for name in configs))
    return true_boxes


def _write_lasot_video(directory: Path, sequence: SyntheticSequence) -> None:
    staging = directory.with_name(f".{directory.name}")
    shutil.rmtree(staging, ignore_errors=True)
    (staging / "img").mkdir(parents=True)
    for index in range(len(sequence)):
        _, jpeg = cv2.imencode(".jpg", cv2.cvtColor(sequence[index], cv2.COLOR_RGB2BGR))
        (staging / "img" / f"{index + 1:08d}.jpg").write_bytes(jpeg.tobytes())
    noisy_boxes = corrupt_labels(sequence.boxes, "mixed", seed=sequence.config.seed).boxes
    one_based_boxes = hold_last_visible_box(noisy_boxes, sequence.visible) + np.array([1, 1, 0, 0])
    np.savetxt(staging / "groundtruth.txt", one_based_boxes, fmt="%.0f", delimiter=",")
    np.savetxt(staging / "full_occlusion.txt", [~sequence.visible], fmt="%d", delimiter=",")
    np.savetxt(staging / "out_of_view.txt", np.zeros((1, len(sequence))), fmt="%d", delimiter=",")
    (staging / "nlp.txt").write_text("a patchwork moving over a generated scene")
    staging.rename(directory)
