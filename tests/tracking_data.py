"""Small generated videos in LaSOT's layout, with trackable targets."""

import cv2
import numpy as np

from tests.labelled import build_lasot, write_files
from trackclean.synthetic import SequenceConfig, SyntheticSequence

FRAME_COUNT = 20


def write_lasot(root, training=("kite-21", "kite-22"), testing=("kite-23", "kite-24"), first_seed=0):
    """Write the videos under `root`. The eleventh box of each training video is shifted by 15 px."""
    files = {"training_set.txt": "\n".join(training), "testing_set.txt": "\n".join(testing)}
    for seed, name in enumerate([*training, *testing], first_seed):
        config = SequenceConfig(
            frames=FRAME_COUNT, size_px=(192, 128), target_px=(30, 24), speed_px=1, seed=seed
        )
        sequence = SyntheticSequence(config)
        boxes = np.round(sequence.boxes).astype(int) + np.array([1, 1, 0, 0])
        boxes[10, 0] += 15 * (name in training)
        flags = ",".join("0" * FRAME_COUNT)
        files |= build_lasot(name, "".join(f"{x},{y},{w},{h}\n" for x, y, w, h in boxes), flags, flags)
        for number, image in enumerate(sequence, 1):
            files[f"kite/{name}/img/{number:08d}.jpg"] = cv2.imencode(".jpg", image)[1].tobytes()
    return write_files(root, files)
