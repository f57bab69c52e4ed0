"""Filename rules: video and image detection, frame order and output names.

Imports nothing heavy and opens no file, so that it can be applied to the listing of an object store.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from itertools import pairwise
from typing import NamedTuple

MUXERS = {".mp4": "mp4", ".m4v": "mp4", ".mov": "mov", ".mkv": "matroska"}
"""FFmpeg's muxer name for each writable suffix."""

VIDEO_SUFFIXES = frozenset(
    {*MUXERS, ".3g2", ".3gp", ".asf", ".avi", ".divx", ".dv", ".f4v", ".flv", ".h264", ".h265", ".hevc"}
    | {".m2t", ".m2ts", ".mpeg", ".mpg", ".mts", ".mxf", ".ogv", ".qt", ".ts", ".vob", ".webm", ".wmv"}
    | {".y4m"}
)
IMAGE_SUFFIXES = frozenset({".bmp", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"})

_LAST_NUMBER_PATTERN = re.compile(r"(.*?)([0-9]+)([^0-9]*)", re.DOTALL)
_CAMERA_PHOTO_PATTERN = re.compile(r"(IMG[_-]|_MG_|_?DSC|PXL_|DJI_|GOPR|SAM_|CIMG|IMGP|PICT|P[0-9A-C]{7}$)")
_NON_VIDEO_PATTERN = re.compile(r"thumb|screenshot|poster|cover|photo", re.IGNORECASE)
_MIN_FRAMES_PER_SIBLING_VIDEO = 25
_MIN_TIMESTAMPED_FRAMES = 25


class _NumberedImage(NamedTuple):
    number: int
    name: str


def get_suffix(name: str) -> str:
    """Return the suffix of `name`, which may be a relative path, in lower case."""
    return _split_suffix(name)[1].lower()


def is_video_name(name: str) -> bool:
    """Return whether `name` has a video suffix and is not hidden, as macOS's `._clip.mp4` is."""
    return _is_visible_with_suffix(name, VIDEO_SUFFIXES)


def is_image_name(name: str) -> bool:
    """Return whether `name` has an image suffix and is not hidden."""
    return _is_visible_with_suffix(name, IMAGE_SUFFIXES)


def sort_numbered_images(names: Iterable[str]) -> list[str]:
    """Return the numbered series that contains most of the images in `names`, sorted by number, or []."""
    return [image.name for image in _find_main_series(names)]


def detect_frame_sequence(names: Iterable[str]) -> list[str]:
    """Return `sort_numbered_images(names)` if a directory with these filenames is a clip, otherwise [].

    For directories found by a recursive listing, in which thumbnails and photos must be skipped.
    """
    names = list(names)
    series = _find_main_series(names)
    if len(series) < max(2, _MIN_FRAMES_PER_SIBLING_VIDEO * sum(map(is_video_name, names))):
        return []
    stem, _ = _split_suffix(series[0].name)
    if _CAMERA_PHOTO_PATTERN.match(stem) or _NON_VIDEO_PATTERN.search(stem):
        return []
    step_counts = Counter(later.number - earlier.number for earlier, later in pairwise(series))
    modal_step, modal_count = step_counts.most_common(1)[0]
    is_sequential = modal_count > step_counts.total() / 2 and (modal_step == 1 or modal_count > 1)
    is_timestamped = stem.isdigit() and len(series) >= _MIN_TIMESTAMPED_FRAMES
    return [image.name for image in series] if is_sequential or is_timestamped else []


def list_output_names(name: str, *, is_directory: bool = False) -> tuple[str, ...]:
    """Return the possible output names for the input `name`, which may be a relative path, default first."""
    if is_directory:
        return (f"{name}.mp4",)
    return (name,) if get_suffix(name) in MUXERS else (f"{name}.mp4", f"{name}.mkv")


def _split_suffix(path: str) -> tuple[str, str]:
    """Return the stem and suffix as `PurePosixPath` does, which is too slow for millions of filenames."""
    name = path.rpartition("/")[2]
    while name in ("", ".") and path:
        path = path.rpartition("/")[0]
        name = path.rpartition("/")[2]
    stem, _, extension = name.rpartition(".")
    return (stem, f".{extension}") if stem and extension else (name, "")


def _is_visible_with_suffix(name: str, suffixes: frozenset[str]) -> bool:
    stem, suffix = _split_suffix(name)
    return suffix.lower() in suffixes and not stem.startswith(".")


def _find_main_series(names: Iterable[str]) -> list[_NumberedImage]:
    images = sorted(filter(is_image_name, names))
    by_pattern = defaultdict(list)
    for name in images:
        if match := _LAST_NUMBER_PATTERN.fullmatch(_split_suffix(name)[0]):
            by_pattern[match[1], match[3]].append(_NumberedImage(int(match[2]), name))
    series = max(by_pattern.values(), key=len, default=[])
    if len(series) <= len(images) / 2:
        return []
    if len({image.number for image in series}) < len(series):
        # Masks or previews often have the same numbers as the frames, with another suffix.
        modal_suffix = Counter(get_suffix(image.name) for image in series).most_common(1)[0][0]
        series = [image for image in series if get_suffix(image.name) == modal_suffix]
    return sorted(series)
