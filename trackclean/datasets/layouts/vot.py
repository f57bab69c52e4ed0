"""VOT: list.txt, and VIDEO/ with groundtruth.txt and the frames, either next to it or in color/."""

import posixpath
import re
from dataclasses import replace

from trackclean.datasets.layouts.layout import GROUNDTRUTH, DirectoryListing, LabelSource
from trackclean.datasets.sequence import Labels
from trackclean.datasets.text.boxes import Dialect
from trackclean.datasets.types import LabelError, Video

NAME = "vot"
SETTINGS = "sequence"
_DIALECT = Dialect(origin_px=0, nan_is_absent=True, allows_polygons=True, allows_vot_regions=True)
_TAG_SUFFIXES = (".tag", ".label")
_CHALLENGE_DIRECTORY = re.compile(r"vot[a-z_-]*(20)?[12][0-9]([^0-9].*)?", re.IGNORECASE)
_MASK_NOTE = "its masks are audited by their patches, and never changed"


def find_videos(listing: DirectoryListing) -> list[Video]:
    if GROUNDTRUTH not in listing.files:
        return []
    is_in_challenge = any(map(_CHALLENGE_DIRECTORY.fullmatch, listing.list_ancestor_names(2)[1:]))
    if not (
        is_in_challenge
        or "color" in listing.directories
        or any(name == SETTINGS or name.endswith(_TAG_SUFFIXES) for name in listing.files)
        or listing.is_listed_in("../list.txt")
    ):
        return []
    # Published videos change yearly and have generic names such as "car", so attribute files identify them.
    has_attributes = any(f"camera_motion{suffix}" in listing.files for suffix in _TAG_SUFFIXES)
    split = "benchmark" if is_in_challenge or has_attributes else listing.parent_split
    try:
        settings = listing.read_settings(SETTINGS)
    except LabelError as error:
        return [replace(listing.build_video(NAME, split, "color"), problem=str(error))]
    return [listing.build_video(NAME, split, posixpath.dirname(settings.get("channels.color", "color/")))]


def read_labels(source: LabelSource) -> Labels:
    file = source.read_boxes(_DIALECT)
    frames, row_count = source.frames, len(file.boxes)
    # Frames are numbered from 1, so 00000000.jpg is not a frame.
    image_range = (1, row_count) if frames.count == row_count + 1 and frames.numbers[0] == 0 else None
    notes = (_MASK_NOTE,) if file.numbers.is_mask.any() else ()
    return source.build_single_target_labels(file, image_range=image_range, notes=notes)
