"""Inputs small enough that the job's overhead dominates the library's processing time."""

import shutil
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

from trackclean.faults import corrupt_labels
from trackclean.synthetic import SequenceConfig, SyntheticSequence
from vstab.synthetic import generate_shaky_path, render_frames
from vstab.video.reference_codec import write_rgb_video

_SIZE_PX = 96, 64
_UNIQUE_CLIP_COUNT = 32


def write_clips(root: Path, clip_count: int, *, frame_count: int, invalid_period: int | None = None) -> Path:
    """Write 100 clips per subdirectory and return `root`. Every `invalid_period`-th file is not a video."""
    paths = [root / f"{index // 100:03d}/{index:05d}.mp4" for index in range(clip_count)]
    for index, path in enumerate(paths):
        path.parent.mkdir(parents=True, exist_ok=True)
        if invalid_period and (index + 1) % invalid_period == 0:
            path.write_text("not a video")
        elif index < _UNIQUE_CLIP_COUNT:
            poses = generate_shaky_path(frame_count, seed=index, shake_px=1)
            write_rgb_video(path, render_frames(poses, *_SIZE_PX, seed=index), _SIZE_PX)
        else:
            shutil.copyfile(paths[index % min(_UNIQUE_CLIP_COUNT, (invalid_period or clip_count) - 1)], path)
    return root


def write_sequences(root: Path, sequence_count: int, *, frame_count: int) -> Path:
    """Write image directories with noisy labels and return `root`. The last label file is unparsable."""
    config = SequenceConfig(frames=frame_count, size_px=(192, 128), target_px=(36, 28), speed_px=1)
    for index in range(sequence_count):
        sequence = SyntheticSequence(replace(config, seed=index))
        (directory := root / f"video-{index:03d}").mkdir(parents=True)
        for frame_number, image in enumerate(sequence, 1):
            cv2.imwrite(str(directory / f"{frame_number:04d}.jpg"), image)
        boxes = corrupt_labels(sequence.boxes, "mixed", seed=index).boxes
        np.savetxt(directory / "groundtruth.txt", boxes, fmt="%.0f", delimiter=",")
    (directory / "groundtruth.txt").write_text("not boxes\n" * frame_count)
    return root
