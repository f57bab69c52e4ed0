"""OTB: VIDEO/ with img/ and groundtruth_rect.txt, or groundtruth_rect.N.txt for each of several targets."""

import re
from dataclasses import replace

from trackclean.datasets import published
from trackclean.datasets.layouts.layout import DirectoryListing, LabelSource
from trackclean.datasets.sequence import Labels
from trackclean.datasets.text.boxes import Dialect
from trackclean.datasets.text.parser import read_lines, strip_comment
from trackclean.datasets.types import LabelError, Video

NAME = "otb"
_DIALECT = Dialect(origin_px=1)
_LABEL_NAME = re.compile(r"groundtruth_rect(\.[0-9]+)?\.txt")


def find_videos(listing: DirectoryListing) -> list[Video]:
    if not (names := tuple(filter(_LABEL_NAME.fullmatch, listing.files))):
        return []
    if len(names) > 1:  # Human4's first file is empty.
        names = tuple(name for name in names if not _is_blank(listing, name)) or names
    split = "benchmark" if listing.name.lower() in published.OTB else listing.parent_split
    labels = {
        listing.name + name.removeprefix("groundtruth_rect").removesuffix(".txt"): listing.join_path(name)
        for name in names
    }
    return [replace(listing.build_video(NAME, split, "img"), labels=labels)]


def read_labels(source: LabelSource) -> Labels:
    image_range = published.OTB_RANGES.get(source.video.name.lower())
    return source.build_single_target_labels(source.read_boxes(_DIALECT), image_range=image_range)


def _is_blank(listing: DirectoryListing, name: str) -> bool:
    try:
        return not any(map(strip_comment, read_lines(listing.file_system, listing.join_path(name))))
    except LabelError:  # `read_labels` reports the error.
        return False
