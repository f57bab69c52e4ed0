import cv2
import numpy as np
import pytest

from trackclean.boxes import compute_iou
from trackclean.frames import ImageFrames
from trackclean.tracking.naming import TrackerError, make_tracker
from trackclean.tracking.one_pass import read_rgb_images, run_one_pass

SCENE = cv2.resize(np.random.default_rng(0).integers(0, 256, (24, 32, 3), np.uint8), (160, 120))
PANNING_FRAMES = [np.roll(SCENE, 2 * step, axis=1) for step in range(8)]
BOX = np.array([50.0, 40, 32, 32])


class DriftingTracker:
    def init(self, image, box):
        self.box = box

    def update(self, image):
        self.box += 1
        return self.box


@pytest.mark.parametrize(("name", "is_tracked"), [("static", False), ("csrt", True), ("kcf", True)])
def test_baselines_on_panning_video(name, is_tracked):
    boxes, seconds = run_one_pass(make_tracker(name), PANNING_FRAMES, BOX)
    assert (compute_iou(boxes[-1], BOX + np.array([14, 0, 0, 0])) > 0.7) == is_tracked
    assert len(boxes) == len(seconds) == len(PANNING_FRAMES)


@pytest.mark.parametrize("name", ["csrt", "kcf"])
@pytest.mark.parametrize("box", [[-9, -9, 30, 30], [158, 118, 30, 30], [20, 20, 0.4, 1], [0, 0, 160, 120]])
def test_opencv_accepts_tiny_and_truncated_boxes(name, box):
    assert np.isfinite(run_one_pass(make_tracker(name), PANNING_FRAMES[:3], np.array(box)).boxes).all()


def test_mutated_box_does_not_change_earlier_rows():
    assert run_one_pass(DriftingTracker(), PANNING_FRAMES[:3], BOX).boxes[:, 0].tolist() == [50, 51, 52]


def test_invalid_result_reports_frame():
    tracker = DriftingTracker()
    tracker.update = lambda image: (True, (1, 2, 3, 4))
    with pytest.raises(TrackerError, match=r"for frame 2, update\(\) returned \(True"):
        run_one_pass(tracker, PANNING_FRAMES, BOX)


def test_images_are_rgb_and_corrupt_image_raises(tmp_path):
    cv2.imwrite(tmp_path / "1.png", np.full((4, 4, 3), (0, 0, 255), np.uint8))
    (tmp_path / "2.png").write_text("no image")
    images = read_rgb_images(ImageFrames([tmp_path / "1.png", tmp_path / "2.png"]), range(2))
    assert next(images)[0, 0].tolist() == [255, 0, 0]
    with pytest.raises(TrackerError, match="frame 2 cannot be decoded"):
        next(images)
