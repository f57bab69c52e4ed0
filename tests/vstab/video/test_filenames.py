import pytest

from vstab.video.filenames import (
    detect_frame_sequence,
    get_suffix,
    is_video_name,
    list_output_names,
    sort_numbered_images,
)


def format_filenames(pattern, numbers):
    return [pattern.format(number) for number in numbers]


@pytest.mark.parametrize(
    "frames",
    [
        format_filenames("{}.jpg", range(1, 13)),
        format_filenames("img_{:05d}.PNG", range(2)),
        format_filenames("cam2_frame{}_rgb.png", range(0, 60, 5)),
        format_filenames("{:08d}.jpg", [1, 2, 3, 5, 6, 7]),
        format_filenames("{}.png", [1403636579763555584 + 50_000_000 * n + n * n for n in range(30)]),
    ],
)
def test_frames_sort_numerically_among_other_files(frames):
    others = ["groundtruth.txt", ".DS_Store", f"._{frames[0]}", "Thumbs.db", "preview.jpg"]
    assert detect_frame_sequence(sorted(frames + others)) == frames


def test_preview_video_and_masks_are_ignored():
    frames = format_filenames("{:04d}.jpg", range(40))
    assert (
        detect_frame_sequence([*frames, *format_filenames("{:04d}.png", range(40)), "preview.mp4"]) == frames
    )


@pytest.mark.parametrize(
    "names",
    [
        [],
        ["0001.jpg"],
        ["beach.jpg", "hotel.jpg", "day1.jpg", "day2.jpg"],
        format_filenames("clip{}.mp4", range(3)) + format_filenames("clip{}.jpg", range(3)),
        format_filenames("thumb_{}.jpg", range(5)),
        format_filenames("IMG_{}.JPG", range(2041, 2090)),
        format_filenames("DSC{:05d}.JPG", range(9)),
        ["20240701_101502.jpg", "20240701_131844.jpg", "20240701_190003.jpg"],
        format_filenames("left{}.png", range(9)) + format_filenames("right{}.png", range(9)),
    ],
)
def test_thumbnails_and_photos_are_not_clips(names):
    assert detect_frame_sequence(names) == []


def test_explicit_time_lapse_is_accepted():
    photos = format_filenames("IMG_{}.JPG", range(2041, 2090))
    assert sort_numbered_images(photos[::-1]) == photos


def test_video_name_detection():
    names = ["a.MTS", "b/-c d.webm", "b/._a.mp4", ".DS_Store", "Thumbs.db", "a.mp4.txt", "mp4"]
    assert list(filter(is_video_name, names)) == names[:2]


def test_suffix_comes_from_last_path_component():
    suffixes = {"a.b/c.tar.GZ": ".gz", "a.mp4/b": "", "a.mp4/./": ".mp4", "a/.mp4": "", "a.": "", "": ""}
    assert {name: get_suffix(name) for name in suffixes} == suffixes


def test_candidate_output_names():
    assert list_output_names("trip/a.MOV") == ("trip/a.MOV",)
    assert list_output_names("a.avi") == ("a.avi.mp4", "a.avi.mkv")
    assert list_output_names("a.mov", is_directory=True) == ("a.mov.mp4",)
