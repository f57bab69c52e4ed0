"""UAV123: anno/SET/TARGET.txt and data_seq/SET/VIDEO/. Several targets, and sets, can use one video."""

import re
from collections import defaultdict
from pathlib import PurePosixPath

from trackclean.datasets.layouts.layout import DirectoryListing, LabelSource, parse_split
from trackclean.datasets.published import UAV123_RANGES
from trackclean.datasets.sequence import Labels
from trackclean.datasets.text.boxes import Dialect
from trackclean.datasets.types import Video

NAME = "uav123"
_DIALECT = Dialect(origin_px=1, nan_is_absent=True)
_TARGET_NUMBER = re.compile(r"_[0-9]+$")


def find_videos(listing: DirectoryListing) -> list[Video]:
    if "anno" not in listing.directories:
        return []
    frame_sets = {
        name: set(listing.list_entries("data_seq", name).directories)
        for name in listing.list_entries("data_seq").directories
    }
    labels: dict[tuple[str, str], dict[str, str]] = defaultdict(dict)
    for label_set in listing.list_entries("anno").directories:
        if not frame_sets and not label_set.upper().startswith("UAV"):
            continue
        frame_set = label_set if label_set in frame_sets else next(iter(frame_sets), "UAV123")
        for file_name in listing.list_entries("anno", label_set).files:
            if file_name.endswith(".txt"):
                target = file_name.removesuffix(".txt")
                name = _get_video_name(target, frame_sets.get(frame_set, set()))
                # UAV20L reuses UAV123's target names.
                sequence_name = target if label_set == frame_set else f"{label_set}/{target}"
                labels[frame_set, name][sequence_name] = listing.join_path("anno", label_set, file_name)
    return [
        Video(
            layout=NAME,
            name=name,
            path=(directory := listing.join_path("data_seq", frame_set, name)),
            split="benchmark" if name in UAV123_RANGES else parse_split(listing.list_ancestor_names(0)),
            labels=paths,
            files=tuple(paths.values()),
            frames=directory if name in frame_sets.get(frame_set, ()) else None,
        )
        for (frame_set, name), paths in labels.items()
    ]


def read_labels(source: LabelSource) -> Labels:
    name, image_range = source.video.name, None
    if ranges := UAV123_RANGES.get(name):
        ranges_by_target = {f"{name}_{number}": bounds for number, bounds in enumerate(ranges, 1)}
        image_range = {**ranges_by_target, name: (1, ranges[-1][1])}.get(PurePosixPath(source.path).stem)
    return source.build_single_target_labels(source.read_boxes(_DIALECT), image_range=image_range)


def _get_video_name(target: str, directories: set[str]) -> str:
    stem = _TARGET_NUMBER.sub("", target)
    return stem if target not in directories and (stem in directories or stem in UAV123_RANGES) else target
