import numpy as np
import pytest
from PIL import Image

from tests.targets import generate_sequence, get_changed_rows, get_issues, shift_boxes, write_video
from trackclean import CleanConfig, clean_track
from trackclean.boxes import compute_iou
from trackclean.track import Issue
from vstab.video.errors import VideoError


def write_images(directory, images):
    paths = [directory / f"{index + 1}.jpg" for index in range(len(images))]
    for path, image in zip(paths, images, strict=True):
        Image.fromarray(image).save(path)
    Image.fromarray(images[0]).save(directory / "preview.jpg")
    return paths


SOURCES = {
    "list": lambda _, images: images,
    "array": lambda _, images: np.array(images),
    "reversed channels": lambda _, images: np.array(images)[..., ::-1],
    "grey": lambda _, images: np.array(images)[..., 1],
    "files": write_images,
    "directory": lambda directory, images: str(write_images(directory, images)[0].parent),
    "video": lambda directory, images: write_video(directory / "a.mp4", images),
}


@pytest.mark.parametrize("source", SOURCES)
def test_all_frame_inputs_give_same_repair(tmp_path, source):
    _, images, true_boxes = generate_sequence(frames=30)
    input_boxes = shift_boxes(true_boxes, 15)
    cleaned = clean_track(SOURCES[source](tmp_path, images), input_boxes)
    assert (get_issues(cleaned), get_changed_rows(cleaned)) == ({15: Issue.MISPLACED}, [15])
    assert compute_iou(cleaned.boxes, true_boxes).min() > 0.9
    assert np.array_equal(input_boxes, shift_boxes(true_boxes, 15))


@pytest.mark.parametrize("method", ["default", "paper"])
@pytest.mark.parametrize("row_count", range(4))
def test_short_track_is_unchanged(method, row_count):
    _, images, true_boxes = generate_sequence(frames=30)
    config = CleanConfig(method=method, fill_missing=True)
    cleaned = clean_track(images[:row_count], true_boxes[:row_count].tolist(), config=config)
    assert np.array_equal(cleaned.boxes, true_boxes[:row_count]) and not get_issues(cleaned)


def test_single_row_gap_is_filled():
    _, images, true_boxes = generate_sequence(frames=30)
    cleaned = clean_track(
        images[:3], shift_boxes(true_boxes[:3], 1, np.nan), config=CleanConfig(fill_missing=True)
    )
    assert compute_iou(cleaned.boxes, true_boxes[:3]).min() > 0.9


def test_audit_without_frames_flags_only():
    input_boxes = shift_boxes(generate_sequence(frames=30)[2], 15, 2)
    for cleaned in (
        clean_track(None, input_boxes),
        clean_track("no.mp4", input_boxes, config=CleanConfig(labels_only=True)),
    ):
        assert (get_issues(cleaned), get_changed_rows(cleaned)) == ({15: Issue.JUMP}, [])


def test_flag_only_suggests_same_repair():
    _, images, true_boxes = generate_sequence(frames=30)
    input_boxes = shift_boxes(true_boxes, 15)
    cleaned = clean_track(images, input_boxes, config=CleanConfig(flag_only=True))
    assert np.array_equal(cleaned.boxes, input_boxes) and not cleaned.changed.any()
    assert np.array_equal(cleaned.suggested[15], clean_track(images, input_boxes).boxes[15])


def test_invalid_arguments_are_rejected(tmp_path):
    _, images, true_boxes = generate_sequence(frames=30)
    with pytest.raises(ValueError, match="29 frames but 30 boxes"):
        clean_track(images[1:], true_boxes)
    with pytest.raises(ValueError, match=r"shape \(frames, 4\)"):
        clean_track(images, true_boxes.T)
    with pytest.raises(ValueError, match="30 booleans"):
        clean_track(images, true_boxes, [True])
    (tmp_path / "a.mp4").write_text("text")
    with pytest.raises(VideoError, match=r"a\.mp4"):
        clean_track(tmp_path / "a.mp4", true_boxes)
