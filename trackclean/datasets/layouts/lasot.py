"""LaSOT: CLASS/CLASS-N/ with img/, groundtruth.txt, full_occlusion.txt and out_of_view.txt."""

import posixpath
import re

import numpy as np

from trackclean.datasets import published
from trackclean.datasets.layouts.layout import GROUNDTRUTH, DirectoryListing, LabelSource, parse_split
from trackclean.datasets.sequence import Labels
from trackclean.datasets.text.boxes import Dialect, read_flags
from trackclean.datasets.types import Split, Video

NAME = "lasot"
OUT_OF_VIEW = "out_of_view.txt"
_DIALECT = Dialect(origin_px=1, clips_to_image=True)
_FLAG_FILES = ("full_occlusion.txt", OUT_OF_VIEW)
_PUBLISHED_TEST = frozenset(map(str.lower, published.LASOT_TEST))
_VIDEO_NAME = re.compile(r"(.+)-([0-9]+)")


def find_videos(listing: DirectoryListing) -> list[Video]:
    has_flags = any(name in listing.files for name in _FLAG_FILES)
    match = _VIDEO_NAME.fullmatch(listing.name)
    has_class_directory = bool(match and match[1] == posixpath.basename(listing.join_path("..")))
    has_lasot_name = match and (has_class_directory or "img" in listing.directories)
    is_lasot = has_lasot_name or "nlp.txt" in listing.files
    if not has_flags and not (GROUNDTRUTH in listing.files and is_lasot):
        return []
    return [listing.build_video(NAME, _detect_split(listing, has_class_directory), "img")]


def read_labels(source: LabelSource) -> Labels:
    video, file = source.video, source.read_boxes(_DIALECT)
    visible, notes = np.ones(len(file.boxes), bool), []
    if any(video.find_sibling_file(name) for name in _FLAG_FILES):
        for name in _FLAG_FILES:
            visible &= read_flags(source.file_system, posixpath.join(video.path, name), file.numbers) == 0
    else:
        notes.append(f"with no {' or '.join(_FLAG_FILES)}, every frame was taken as visible")
    class_name = match[1] if (match := _VIDEO_NAME.fullmatch(video.name)) else None
    return source.build_single_target_labels(
        file, visible=visible, notes=tuple(notes), object_class=class_name
    )


def _detect_split(listing: DirectoryListing, has_class_directory: bool) -> Split | None:
    def is_listed(list_name: str) -> bool:
        return listing.is_listed_in(f"../{list_name}") or listing.is_listed_in(f"../../{list_name}")

    if listing.name.lower() in _PUBLISHED_TEST or is_listed("testing_set.txt"):
        return "test"
    if is_listed("training_set.txt"):
        return "train"
    return parse_split(listing.list_ancestor_names(2 if has_class_directory else 1)[1:])
