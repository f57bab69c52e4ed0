"""The analysis pass: frame issues, multiple tracks and memory use."""

import gc
import tracemalloc
import weakref

import cv2
import numpy as np
import pytest

from tests.targets import OptionalFrames, generate_sequence, get_changed_rows, get_issues, shift_boxes
from trackclean import CleanConfig, clean_track
from trackclean.boxes import compute_iou
from trackclean.cleaner import clean_tracks, measure_tracks
from trackclean.frames import ArrayFrames
from trackclean.repair import analysis
from trackclean.track import Issue, Track

CONFIG = CleanConfig()


def make_track(boxes, first_frame=0):
    return Track(boxes=boxes, visible=np.ones(len(boxes), bool), first_frame=first_frame)


class CountingFrames(OptionalFrames):
    def __init__(self, images):
        super().__init__(images)
        self.live_pixels, self.max_live_count, self.reductions = weakref.WeakValueDictionary(), 0, []

    def read_frame(self, index, reduction=1, *, colour=False):
        if frame := super().read_frame(index, reduction, colour=colour):
            frame = type(frame)(frame.pixels.copy(), frame.size_px, reduction)
            self.live_pixels[len(self.reductions)] = frame.pixels
        self.reductions.append(reduction)
        self.max_live_count = max(self.max_live_count, len(self.live_pixels))
        return frame


@pytest.fixture
def no_garbage_collector():
    gc.disable()
    yield
    gc.enable()


@pytest.mark.parametrize("row", [0, 60, 119])
def test_unreadable_frame_is_flagged_and_other_rows_repaired(row):
    _, images, true_boxes = generate_sequence()
    images[row] = None
    cleaned = clean_track(OptionalFrames(images), shift_boxes(true_boxes, [30, row, 90]))
    assert get_changed_rows(cleaned) == [30, 90] and cleaned.issue[row] == Issue.UNREADABLE_FRAME


def test_size_change_is_flagged_and_both_segments_repaired():
    _, images, true_boxes = generate_sequence()
    images[60:] = [cv2.resize(image, None, fx=1.5, fy=1.5) for image in images[60:]]
    true_boxes[60:] *= 1.5
    cleaned = clean_track(images, shift_boxes(true_boxes, [30, 90]))
    assert cleaned.issue[59:62].tolist() == [None, Issue.FRAME_SIZE_CHANGED, None]
    assert get_changed_rows(cleaned) == [30, 90] and compute_iou(cleaned.boxes, true_boxes).min() > 0.9


def test_labels_on_frozen_frames_are_unchanged():
    _, images, true_boxes = generate_sequence(frames=30)
    images[:8] = images[:1] * 8
    cleaned = clean_track(images, true_boxes)
    assert (get_issues(cleaned), get_changed_rows(cleaned)) == (
        dict.fromkeys(range(1, 8), Issue.FROZEN_FRAME),
        [],
    )


@pytest.mark.parametrize("frame_issue", ["unreadable", "resized"])
def test_fill_skips_gap_with_frame_issue(frame_issue):
    _, images, boxes = generate_sequence(frames=30)
    boxes[5:8] = boxes[15:20] = np.nan
    images[17] = None if frame_issue == "unreadable" else images[17][:150]
    cleaned = clean_track(OptionalFrames(images), boxes, config=CleanConfig(fill_missing=True))
    assert get_changed_rows(cleaned) == [5, 6, 7]


def test_labels_are_unchanged_across_blank_frames_and_cut():
    (_, images, true_boxes), (_, other_images, other_boxes) = (
        generate_sequence(frames=30),
        generate_sequence(frames=30, seed=5),
    )
    images[10:13] = [np.zeros_like(images[0])] * 3
    assert get_changed_rows(clean_track(images + other_images, np.vstack([true_boxes, other_boxes]))) == []


def test_offset_tracks_use_one_pass():
    sequence, images, true_boxes = generate_sequence(look_alike=True)
    images[70] = None
    expected_boxes = [true_boxes[5:60], sequence.look_alike_boxes[40:], true_boxes[100:101]]
    tracks = [
        make_track(shift_boxes(expected_boxes[0], 20), 5),
        make_track(shift_boxes(expected_boxes[1], 10), 40),
        make_track(expected_boxes[2], 100),
    ]
    frames = CountingFrames(images)
    results = clean_tracks(tracks, measure_tracks(frames, tracks, CONFIG), CONFIG)
    assert [*map(get_issues, results)] == [
        {20: Issue.MISPLACED},
        {10: Issue.MISPLACED, 30: Issue.UNREADABLE_FRAME},
        {},
    ]
    assert all(
        compute_iou(cleaned.boxes, boxes).min() > 0.9
        for cleaned, boxes in zip(results, expected_boxes, strict=True)
    )
    assert len(frames.reductions) <= len(images)


def test_labels_past_last_frame_are_rejected():
    _, images, true_boxes = generate_sequence(frames=30)
    with pytest.raises(ValueError, match="need 31 frames, but there are 30"):
        measure_tracks(ArrayFrames(images), [make_track(true_boxes, 1)], CONFIG)


def test_frame_buffer_is_bounded_and_released(no_garbage_collector):
    _, images, true_boxes = generate_sequence()
    indices = np.abs(np.arange(1000) % 238 - 119)
    frames, corrupt_rows = CountingFrames([images[index] for index in indices]), [*range(50, 1000, 90)]
    cleaned = clean_track(frames, shift_boxes(true_boxes[indices], corrupt_rows))
    assert get_changed_rows(cleaned) == corrupt_rows
    assert frames.max_live_count <= 2 * analysis.MAX_SEGMENT_FRAMES + 4 and not frames.live_pixels


def test_finished_tracks_release_memory():
    _, images, true_boxes = generate_sequence()
    tracks = [
        make_track(shift_boxes(true_boxes[start : start + 10], 5), start) for start in range(0, 120, 10)
    ]
    peaks = []
    for copies in (1, 1, 4):  # The first run may compile.
        tracemalloc.start()
        measure_tracks(ArrayFrames(images), tracks * copies, CONFIG)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] - peaks[1] < 50_000 * 3 * len(tracks)


@pytest.mark.parametrize("first_image", [None, np.zeros((18, 32), np.uint8)], ids=["unreadable", "small"])
def test_large_frames_are_reduced_after_atypical_first_frame(monkeypatch, first_image):
    monkeypatch.setattr(analysis, "_MAX_FRAME_PIXELS", 160 * 90)
    _, images, true_boxes = generate_sequence(frames=30)
    frames = CountingFrames([first_image, *images[1:]])
    assert get_changed_rows(clean_track(frames, shift_boxes(true_boxes, 15))) == [15]
    assert frames.reductions[-28:] == [2] * 28
