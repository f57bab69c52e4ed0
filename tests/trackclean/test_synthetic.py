import cv2
import numpy as np
import pytest

from trackclean.boxes import compute_iou, get_centres
from trackclean.synthetic import SequenceConfig, SyntheticSequence


def crop_box(image, box, inset=0.2):
    scale = box[2:] * (1 - 2 * inset) / 32
    to_image = np.column_stack([np.diag(scale), box[:2] + inset * box[2:] + scale / 2 - 0.5])
    return cv2.warpAffine(image, to_image, (32, 32), flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP)


def compute_difference(first, second):
    return cv2.absdiff(first, second).mean()


def test_boxes_match_texture_under_motion_and_scaling():
    sequence = SyntheticSequence(SequenceConfig(size_change=0.4, path="back_and_forth", look_alike=True))
    first = crop_box(sequence[0], sequence.boxes[0])
    assert sequence.boxes[37, 2] == pytest.approx(1.4 * 72, abs=0.1)
    for index in (5, 37, 110):
        assert compute_difference(first, crop_box(sequence[index], sequence.boxes[index])) < 4
        assert compute_difference(first, crop_box(sequence[index], sequence.look_alike_boxes[index])) < 4
        assert compute_difference(first, crop_box(sequence[index], sequence.boxes[index] + (2, 0, 0, 0))) > 8
    assert not compute_iou(sequence.boxes, sequence.look_alike_boxes).any()


def test_occluder_hides_target_on_invisible_frames():
    sequence = SyntheticSequence(SequenceConfig(occluder=True))
    hidden = np.flatnonzero(~sequence.visible)
    assert hidden.tolist() == list(range(54, 67))
    first = crop_box(sequence[0], sequence.boxes[0])
    assert compute_difference(first, crop_box(sequence[60], sequence.boxes[60])) > 30
    assert compute_difference(first, crop_box(sequence[119], sequence.boxes[119])) < 4


def test_long_sequence_is_in_bounds_and_deterministic():
    config = SequenceConfig(frames=10_000, pan_px=3, size_change=0.3)
    sequence = SyntheticSequence(config)
    assert (sequence.boxes[:, :2] > 0).all()
    assert (sequence.boxes[:, :2] + sequence.boxes[:, 2:] < config.size_px).all()
    assert np.array_equal(sequence[9_999], SyntheticSequence(config)[9_999])
    assert sequence.frames.read_frame(9_999, 2).pixels.shape == (180, 320)


def test_back_and_forth_period_is_eight_frames():
    config = SequenceConfig(frames=81, path="back_and_forth", speed_px=0, shake_px=0)
    steps = np.diff(get_centres(SyntheticSequence(config).boxes)[:, 0])
    assert np.count_nonzero(np.diff(np.sign(steps))) == 20


def test_unknown_path_is_rejected():
    with pytest.raises(ValueError, match="path must be one of"):
        SequenceConfig(path="spiral")
