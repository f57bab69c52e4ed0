from functools import partial

import numpy as np
import pytest
import torch

from trackclean.frames import ArrayFrames
from trackclean.siamfc.config import SiamConfig
from trackclean.siamfc.dataset import (
    CacheBudget,
    CachedFrames,
    LabelledVideo,
    augment_pair,
    compute_context_side_px,
    sample_pair,
    sample_rows,
)
from trackclean.siamfc.network import ARCHITECTURES
from trackclean.siamfc.task import SiamFCTask
from trackclean.track import Track
from vstab.training.checkpoints import TrainingError


class RecordingFrames(ArrayFrames):
    def __init__(self, images):
        super().__init__(images)
        self.reductions = []

    def read_frame(self, index, reduction=1, *, colour=False):
        self.reductions.append(reduction)
        return super().read_frame(index, reduction, colour=colour)


def build_square_video(side_px=24, visible=True, label_shift_px=0):
    """Return BGR frames of a red square moving over black, labelled from the third frame."""
    images, boxes = np.zeros((6, 400, 500, 3), np.uint8), np.zeros((6, 4))
    for index, image in enumerate(images):
        left, top = 100 + 16 * index, 150 - 8 * index
        image[top : top + side_px, left : left + side_px, 2] = 255
        boxes[index] = left + label_shift_px, top, side_px, side_px
    track = Track(boxes=boxes[2:], visible=np.full(4, visible), first_frame=2)
    return LabelledVideo(RecordingFrames(images), [track])


def compute_centroid_px(crop):
    """Return the intensity centroid relative to the centre of `crop`."""
    mass, coordinates = crop.sum(2, dtype=float), np.arange(len(crop)) - (len(crop) - 1) / 2
    return np.array([coordinates @ mass.sum(0), coordinates @ mass.sum(1)]) / mass.sum()


def test_context_side_includes_padding():
    assert compute_context_side_px(np.array([30.0, 30.0])) == 60
    assert compute_context_side_px(np.array([70.0, 10.0])) == pytest.approx((110 * 50) ** 0.5)


def test_sampled_rows_are_usable_and_within_gap():
    boxes, visible = np.tile([5.0, 5, 20, 20], (12, 1)), np.ones(12, bool)
    visible[[2, 9]] = False
    boxes[4], boxes[5, 2], boxes[7, 3], boxes[10] = np.nan, -1, 1, 0
    track, rng = Track(boxes=boxes, visible=visible), np.random.default_rng(0)
    samples = {sample_rows(track, 2, rng) for _ in range(300)}
    assert samples == {None, (0, 1), (1, 0), (1, 3), (3, 1), (6, 8), (8, 6)}


@pytest.mark.parametrize(
    ("size", "side_px", "reduction"), [("small", 24, 1), ("small", 120, 4), ("full", 160, 2)]
)
def test_target_offset_is_correct_at_every_reduction(size, side_px, reduction):
    video, architecture, rng = build_square_video(side_px), ARCHITECTURES[size], np.random.default_rng(0)
    for _ in range(6):
        pair = sample_pair(video, architecture, 3, rng)
        assert not pair.exemplar[..., 1:].any()
        assert (pair.exemplar[..., 0] / 255).mean() == pytest.approx(0.25, rel=0.25)
        for exemplar, search, target_px in (pair, augment_pair(pair, rng)):
            assert compute_centroid_px(exemplar) == pytest.approx([0, 0], abs=0.2)
            assert compute_centroid_px(search) == pytest.approx(target_px, abs=0.2)
            assert exemplar.sum((0, 1)).argmax() == search.sum((0, 1)).argmax()
    assert set(video.frames.reductions) == {reduction}


def test_sample_depends_only_on_seed_step_and_slot():
    def sample_search_crops(seed=0, step=3, slots=range(4), cache_mb=10):
        task = SiamFCTask(
            training=[build_square_video], seed=seed, config=SiamConfig(frame_cache_mb=cache_mb)
        )
        return task.batch(step, slots, 4)["search"]

    assert torch.equal(sample_search_crops()[2:], sample_search_crops(slots=range(2, 4), cache_mb=0))
    assert not torch.equal(sample_search_crops(), sample_search_crops(seed=1)) and not torch.equal(
        sample_search_crops(), sample_search_crops(step=4)
    )


@pytest.mark.parametrize("unusable_options", [{"visible": False}, {"label_shift_px": 600}])
def test_unusable_video_is_skipped_or_raises(unusable_options):
    batch = SiamFCTask(training=[partial(build_square_video, **unusable_options), build_square_video]).batch(
        0, range(8), 8
    )
    assert batch["exemplar"].flatten(1).any(1).all()
    with pytest.raises(TrainingError, match="no two readable frames"):
        SiamFCTask(training=[partial(build_square_video, **unusable_options)]).batch(0, range(1), 1)


def test_cache_stops_at_budget():
    frames = RecordingFrames(np.zeros((3, 10, 10), np.uint8))
    cached = CachedFrames(frames, CacheBudget(250))
    for index in (0, 1, 2) * 3:
        cached.read_frame(index)
    assert len(frames.reductions) == 2 + 3
