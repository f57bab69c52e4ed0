import cv2
import numpy as np
import pytest

from trackclean.boxes import get_centres
from trackclean.frames import ArrayFrames
from trackclean.paper.alignment import LinkType, align
from trackclean.paper.homography import project_points
from trackclean.synthetic import SequenceConfig, SyntheticSequence
from trackclean.track import Track


@pytest.fixture(scope="module")
def static_sequence():
    """A sequence whose target is fixed in the scene, so its boxes give the camera motion."""
    return SyntheticSequence(SequenceConfig(frames=20, path="still", pan_px=0, size_px=(643, 361)))


def compute_errors_px(alignment, points):
    return np.linalg.norm(project_points(alignment["homographies"][1:], points[:-1]) - points[1:], axis=1)


class RecordingFrames(ArrayFrames):
    def __init__(self, images):
        super().__init__(images)
        self.images, self.indices = images, []

    def read_frame(self, index, reduction=1, *, colour=False):
        self.indices.append(index)
        return None if self.images[index] is None else super().read_frame(index, reduction, colour=colour)


def test_keypoints_ignore_large_unlabelled_object(static_sequence):
    config = SequenceConfig(frames=20, pan_px=0, size_px=(643, 361), target_px=(150, 120), look_alike=True)
    sequence = SyntheticSequence(config)
    alignment = align(sequence.frames, [sequence.track])
    assert alignment["links"].tolist() == [LinkType.NONE] + 19 * [LinkType.KEYPOINTS]
    assert compute_errors_px(alignment, get_centres(static_sequence.boxes)).max() < 0.6


def test_ecc_covers_frames_without_keypoints(static_sequence):
    images = list(static_sequence)
    for index in (8, 9):
        x, y, width, height = static_sequence.boxes[index].astype(int)
        region = np.s_[y - 8 : y + height + 8, x - 8 : x + width + 8]
        blank = np.full_like(images[index], 128)
        blank[region] = cv2.GaussianBlur(images[index], (0, 0), 2)[region]
        images[index] = blank
    alignment = align(ArrayFrames(images), [static_sequence.track])
    assert np.flatnonzero(alignment["links"] != LinkType.KEYPOINTS).tolist() == [0, 8, 9]
    assert (alignment["links"][8:10] == LinkType.ECC).all()
    assert compute_errors_px(alignment, get_centres(static_sequence.boxes)).max() < 1.5
    # The keypoints from before the gap cancel the ECC error, even far from the template.
    chained = np.linalg.multi_dot(alignment["homographies"][10:7:-1])
    expected = np.linalg.multi_dot(
        align(static_sequence.frames, [static_sequence.track])["homographies"][10:7:-1]
    )
    corner = np.array([50.0, 50.0])
    assert project_points(chained, corner) == pytest.approx(project_points(expected, corner), abs=1)


def test_failure_ends_only_spanning_tracks(static_sequence):
    images = list(static_sequence)
    images[6] = np.zeros_like(images[6])
    later = Track(boxes=static_sequence.boxes[12:], visible=static_sequence.visible[12:], first_frame=12)
    frames = RecordingFrames(images)
    links = align(frames, [static_sequence.track, later])["links"]
    assert links.tolist()[5:] == [
        LinkType.KEYPOINTS,
        LinkType.FAILED,
        *6 * [LinkType.NONE],
        *7 * [LinkType.KEYPOINTS],
    ]
    assert frames.indices == list(range(20))


def test_unreadable_or_resized_frame_splits_without_failure(static_sequence):
    images = [image if index < 12 else image[:200, :400] for index, image in enumerate(static_sequence)]
    images[5] = None
    alignment = align(RecordingFrames(images), [static_sequence.track])
    assert np.flatnonzero(alignment["links"] == LinkType.NONE).tolist() == [0, 5, 6, 12]
    assert LinkType.FAILED not in alignment["links"]
    assert alignment["sizes_px"][[4, 5, 12]].tolist() == [[643, 361], [0, 0], [400, 200]]


@pytest.mark.parametrize("box", [(-90, -90, 5, 5), (900, 900, 1e12, 1e12), (0, 0, 1, 1), (np.nan,) * 4])
@pytest.mark.parametrize("side_px", [1, 64])
def test_blank_frames_fail_for_any_box(box, side_px):
    track = Track(boxes=np.array([box] * 3, float), visible=np.ones(3, bool))
    links = align(ArrayFrames(np.zeros((3, side_px, side_px), np.uint8)), [track])["links"]
    assert links.tolist() == [LinkType.NONE, LinkType.FAILED, LinkType.NONE]
