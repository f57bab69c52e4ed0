import gc
import weakref

import av
import cv2
import numpy as np
import pytest
from PIL import Image

from tests.targets import OptionalFrames, write_video
from trackclean.frames import (
    FRAME_ISSUES,
    ArrayFrames,
    CheckedFrameSource,
    DecodedFrame,
    ImageFrames,
    VideoFrames,
    count_frames,
)
from trackclean.pyramid import ImagePyramid
from trackclean.track import Issue


def make_marker_image(width=206, height=126):
    """Return an image with a bright square whose centre is at (176, 96)."""
    image = np.zeros((height, width, 3), np.uint8)
    image[80:112, 160:192] = 240
    return image


def locate_marker(frame):
    moments = cv2.moments(np.atleast_3d(frame.pixels)[..., 0].copy())
    return (np.array([moments["m10"], moments["m01"]]) / moments["m00"] + 0.5) * frame.reduction


def save_image(path, image, **options):
    Image.fromarray(image).save(path, **options)
    return ImageFrames([path])


@pytest.mark.parametrize("source", ["array", "grey array", "a.jpg", "a.png", "a.bmp"])
def test_reduction_preserves_coordinates(tmp_path, source):
    arrays = {"array": make_marker_image(), "grey array": make_marker_image()[..., 0]}
    frames = (
        ArrayFrames([arrays[source]])
        if source in arrays
        else save_image(tmp_path / source, make_marker_image())
    )
    for reduction in (1, 2, 4, 8):
        for colour in (False, True):
            frame = frames.read_frame(0, reduction, colour=colour)
            assert (frame.size_px, frame.pixels.ndim) == ((206, 126), 2 + colour)
            assert locate_marker(frame) == pytest.approx((176, 96), abs=0.3)


@pytest.mark.parametrize("name", ["a.jpg", "a.png"])
def test_image_smaller_than_reduction_is_read(tmp_path, name):
    frame = save_image(tmp_path / name, np.zeros((3, 5, 3), np.uint8)).read_frame(0, 8)
    assert (frame.size_px, frame.pixels.shape) == ((5, 3), (1, 1))


def test_exif_orientation_is_ignored(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    assert locate_marker(
        save_image(tmp_path / "a.jpg", make_marker_image(), exif=exif).read_frame(0)
    ) == pytest.approx((176, 96), abs=0.3)


@pytest.mark.parametrize("kept_bytes", [None, 0, 20, 700])
def test_missing_or_truncated_image_is_unreadable(tmp_path, kept_bytes):
    if kept_bytes is not None:
        (tmp_path / "a.jpg").write_bytes(cv2.imencode(".jpg", make_marker_image())[1].tobytes()[:kept_bytes])
    assert ImageFrames([tmp_path / "a.jpg"]).read_frame(0) is None


@pytest.mark.parametrize("image", [np.zeros((8, 8)), np.zeros((3, 8, 8), np.uint8), np.zeros(8, np.uint8)])
def test_invalid_array_is_rejected(image):
    with pytest.raises(ValueError, match="frame 0 must be uint8"):
        ArrayFrames([image]).read_frame(0)


@pytest.mark.parametrize("pixel_format", ["yuv420p", "yuv420p10le", "yuv444p"])
def test_video_supports_random_access(tmp_path, pixel_format):
    images = [np.full((48, 64, 3), 30 * index, np.uint8) for index in range(8)]
    path = write_video(tmp_path / "a.mp4", images, pixel_format)
    frames, order = VideoFrames(path, count_frames(path) + 1), [0, 1, 5, 5, 2, 7]
    for colour in (False, True):
        levels = [frames.read_frame(index, 2, colour=colour).pixels.mean() for index in order]
        assert levels == pytest.approx([30 * index for index in order], abs=2)
    assert (len(frames), frames.read_frame(8)) == (9, None)


@pytest.mark.parametrize("pixel_format", ["yuv420p", "yuv444p", "yuv420p10le"])
@pytest.mark.parametrize(
    ("colour_range", "matrix", "black", "white", "red"),
    [
        (1, 6, 16, 235, (81, 90, 240)),  # Limited range, BT.601.
        (0, 2, 16, 235, (81, 90, 240)),  # Untagged.
        (1, 1, 16, 235, (63, 102, 240)),  # Limited range, BT.709.
        (1, 9, 16, 235, (74, 97, 240)),  # Limited range, BT.2020.
        (2, 6, 0, 255, (76, 85, 255)),  # Full range, BT.601.
        (2, 1, 0, 255, (54, 99, 255)),  # Full range, BT.709.
    ],
)
def test_video_colours_use_range_and_matrix(tmp_path, pixel_format, colour_range, matrix, black, white, red):
    stripes = np.array([(black, 128, 128), red, (white, 128, 128)], np.uint8)
    planes = np.tile(stripes.T.repeat(33, 1)[:, None], (1, 35, 1))
    with av.open(tmp_path / "a.mkv", "w") as container:
        stream = container.add_stream("ffv1", 30, width=99, height=35, pix_fmt=pixel_format)
        frame = av.VideoFrame.from_ndarray(planes, "yuv444p").reformat(format=pixel_format)
        for tagged in (stream.cctx, frame):
            tagged.color_range, tagged.colorspace = colour_range, matrix
        container.mux([*stream.encode(frame), *stream.encode()])
    frames = VideoFrames(tmp_path / "a.mkv", 1)
    for reduction in (1, 2, 4):
        columns = np.array([16, 49, 82]) // reduction
        bgr, grey = (
            frames.read_frame(0, reduction, colour=colour).pixels[2, columns] for colour in (True, False)
        )
        np.testing.assert_allclose(bgr, [(0, 0, 0), (0, 0, 255), (255, 255, 255)], atol=3)
        np.testing.assert_allclose(grey[[0, 2]], [0, 255], atol=1)


def test_video_applies_display_rotation(tmp_path):
    path = write_video(tmp_path / "a.mp4", [make_marker_image(208, 128)], rotation_deg=90)
    frame = VideoFrames(path, 1).read_frame(0, 2)
    assert frame.size_px == (128, 208)
    assert frame.pixels[(208 - 176) // 2, 96 // 2] > 200


@pytest.mark.parametrize("rotation_deg", [0, 90, 180, 270])
def test_video_applies_display_mirroring(tmp_path, rotation_deg):
    path = write_video(
        tmp_path / "a.mp4", [make_marker_image(208, 128)], rotation_deg=rotation_deg, mirrored=True
    )
    expected = ArrayFrames(
        [np.rot90(make_marker_image(208, 128), rotation_deg // 90)[:, ::-1].copy()]
    ).read_frame(0)
    frame = VideoFrames(path, 1).read_frame(0, colour=True)
    assert frame.size_px == expected.size_px
    assert np.array_equal(frame.pixels[..., 0] > 128, expected.pixels > 128)


def test_partly_read_video_closes_without_gc(tmp_path):
    frames = VideoFrames(write_video(tmp_path / "a.mp4", [make_marker_image()] * 3), 3)
    frames.read_frame(0)
    reference = weakref.ref(frames)
    gc.disable()
    try:
        del frames
        assert reference() is None
    finally:
        gc.enable()


def test_pyramid_rejects_grey_frame():
    grey = DecodedFrame(pixels=np.zeros((8, 8), np.uint8), reduction=1, size_px=(8, 8))
    with pytest.raises(ValueError, match="three channels"):
        ImagePyramid(grey)


A, B = np.random.default_rng(0).integers(0, 250, (2, 32, 48), np.uint8)
FROZEN, RESIZED, UNREADABLE = Issue.FROZEN_FRAME, Issue.FRAME_SIZE_CHANGED, Issue.UNREADABLE_FRAME
A_WITH_DOT = A.copy()
A_WITH_DOT[:2, :2] = 255


@pytest.mark.parametrize(
    ("images", "expected"),
    [
        pytest.param([A], {}, id="one frame"),
        pytest.param([A, A + 1, A, B, A], {1: FROZEN, 2: FROZEN}, id="frozen start"),
        pytest.param([A, A, A], {}, id="static video"),
        pytest.param([A, B, B, A], {}, id="later duplicate"),
        pytest.param([A, A_WITH_DOT, B], {}, id="small change"),
        pytest.param([None, A, None, B], {0: UNREADABLE, 2: UNREADABLE}, id="unreadable"),
        pytest.param([A, B[:20], A[:20], B], {1: RESIZED, 3: RESIZED}, id="resized and back"),
        pytest.param([A, None, B[:20]], {1: UNREADABLE, 2: RESIZED}, id="resized while unreadable"),
    ],
)
def test_frame_issues_are_detected(images, expected):
    checked = CheckedFrameSource(OptionalFrames(images))
    skipped = [index for index in range(len(checked)) if checked.read_frame(index) is None]
    assert [(index, FRAME_ISSUES[column]) for index, column in np.argwhere(checked.issues)] == [
        *expected.items()
    ]
    assert skipped == [index for index, issue in expected.items() if issue != RESIZED]
