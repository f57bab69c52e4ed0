"""GOT-10k: SPLIT/VIDEO/ with the frames, groundtruth.txt, three .label files and meta_info.ini."""

import re

from trackclean.datasets.layouts.layout import GROUNDTRUTH, DirectoryListing, LabelSource, parse_split
from trackclean.datasets.sequence import Labels
from trackclean.datasets.text.boxes import Dialect, read_flags
from trackclean.datasets.text.parser import read_settings
from trackclean.datasets.types import LabelError, Video

NAME = "got10k"
ABSENCE, COVER, CUT, METADATA = "absence.label", "cover.label", "cut_by_image.label", "meta_info.ini"
_DIALECT = Dialect(origin_px=0)
_MAX_COVER = 8
_VIDEO_NAME = re.compile(r"GOT-10k_(Train|Val|Test)_[0-9]+", re.IGNORECASE)


def find_videos(listing: DirectoryListing) -> list[Video]:
    match = _VIDEO_NAME.fullmatch(listing.name)
    if not (match or any(name in listing.files for name in (ABSENCE, COVER, CUT, METADATA))):
        is_video = GROUNDTRUTH in listing.files and listing.images
        is_in_split = is_video and parse_split(listing.list_ancestor_names(1)[1:2])
        if not (is_in_split and listing.is_listed_in("../list.txt")):
            return []
    # A published evaluation video keeps its split in any directory.
    name_split = parse_split([match[1]]) if match else None
    split = name_split if name_split in ("val", "test") else listing.parent_split or name_split
    return [listing.build_video(NAME, split, "")]


def read_labels(source: LabelSource) -> Labels:
    file = source.read_boxes(_DIALECT)
    flags = {
        name: read_flags(source.file_system, path, file.numbers, max_value)
        for name, max_value in ((ABSENCE, 1), (COVER, _MAX_COVER), (CUT, 1))
        if (path := source.video.find_sibling_file(name))
    }
    notes = [f"it has no {ABSENCE}"] if ABSENCE not in flags and len(file.boxes) > 1 else []
    metadata = {}
    if path := source.video.find_sibling_file(METADATA):
        try:
            metadata = read_settings(source.file_system, path)
        except LabelError as error:  # The boxes do not depend on the metadata.
            notes.append(str(error))
    size_px = re.fullmatch(r"\D*([0-9]{1,6})\D+([0-9]{1,6})\D*", metadata.get("resolution", ""))
    return source.build_single_target_labels(
        file,
        visible=(flags.get(ABSENCE, 0) == 0) & (flags.get(COVER, _MAX_COVER) > 0),
        notes=tuple(notes),
        object_class=metadata.get("object_class"),
        cover=flags.get(COVER),
        resolution_px=(int(size_px[1]), int(size_px[2])) if size_px else None,
    )
