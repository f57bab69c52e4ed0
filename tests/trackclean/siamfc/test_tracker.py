from functools import partial

import numpy as np
import pytest

from trackclean.boxes import compute_iou, get_centres
from trackclean.frames import ArrayFrames
from trackclean.siamfc.dataset import LabelledVideo
from trackclean.siamfc.task import SiamFCTask
from trackclean.siamfc.tracker import SCALES, SiamFC, find_peak
from trackclean.synthetic import SequenceConfig, SyntheticSequence
from trackclean.track import Track
from trackclean.tracking.one_pass import run_one_pass
from vstab.training.config import TrainingConfig
from vstab.training.loop import train


def build_responses(heights, column=6.0, row=6.0):
    y, x = np.mgrid[:13, :13]
    gaussian = np.exp(-((x - column) ** 2 + (y - row) ** 2) / 2)
    return (np.array(heights)[:, None, None] * gaussian).astype(np.float32)


@pytest.mark.parametrize("offset", [0, -50])
def test_peak_is_subcell_and_scale_change_is_penalized(offset):
    scale, displacement = find_peak(build_responses([1.01, 1, 0.5], column=8.4, row=5) + offset)
    assert scale == 1 and displacement == pytest.approx([2.4, -1], abs=0.15)
    assert find_peak(build_responses([0.5, 1, 1.05]) + offset)[0] == SCALES[2] > 1
    assert find_peak(build_responses([1.05, 1, 0.5]) + offset)[0] == SCALES[0] < 1


def test_nearer_peak_wins_and_flat_response_is_zero_offset():
    assert find_peak(build_responses([1, 1, 1], column=1) + build_responses([1, 1, 1], column=8))[
        1
    ] == pytest.approx([2, 0], abs=0.15)
    scale, displacement = find_peak(build_responses([0, 0, 0]))
    assert (scale, *displacement) == (1, 0, 0)


def generate_sequence(seed, frame_count=12, **options):
    config = SequenceConfig(frames=frame_count, size_px=(240, 160), target_px=(36, 28), seed=seed, **options)
    return SyntheticSequence(config)


@pytest.fixture(scope="module")
def tracker(tmp_path_factory):
    videos = [
        partial(LabelledVideo, ArrayFrames(list(video)), [Track(boxes=video.boxes, visible=video.visible)])
        for video in map(generate_sequence, range(4))
    ]
    directory = tmp_path_factory.mktemp("run")
    train(SiamFCTask(training=videos), TrainingConfig(steps=100, batch_size=4, learning_rate=3e-3), directory)
    return SiamFC(directory / "weights.safetensors")


def test_trained_tracker_tracks_unseen_target(tracker):
    sequence = generate_sequence(9, frame_count=40)
    boxes = run_one_pass(tracker, sequence, sequence.boxes[0]).boxes
    assert compute_iou(sequence.boxes[0], sequence.boxes).mean() < 0.4
    assert compute_iou(boxes, sequence.boxes).mean() > 0.7


def test_known_shift_is_recovered_after_reinit(tracker):
    sequence = generate_sequence(8)
    image, box = sequence[0], sequence.boxes[0]
    for shift_px in ((7, -4), (-9, 0)):
        tracker.init(image, box)
        moved = tracker.update(np.roll(image, shift_px, (1, 0)))
        assert get_centres(moved) - get_centres(box) == pytest.approx(shift_px, abs=2)
