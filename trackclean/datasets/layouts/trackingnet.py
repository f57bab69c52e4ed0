"""TrackingNet: CHUNK/anno/VIDEO.txt and CHUNK/frames/VIDEO/."""

from trackclean.datasets.layouts.layout import DirectoryListing, LabelSource, parse_split
from trackclean.datasets.sequence import Labels
from trackclean.datasets.text.boxes import Dialect
from trackclean.datasets.types import Video

NAME = "trackingnet"
_DIALECT = Dialect(origin_px=0)


def find_videos(listing: DirectoryListing) -> list[Video]:
    if "anno" not in listing.directories:
        return []
    frame_directories = set(listing.list_entries("frames").directories)
    split = parse_split(listing.list_ancestor_names(0))
    return [
        Video(
            layout=NAME,
            name=(name := file_name.removesuffix(".txt")),
            path=(label_path := listing.join_path("anno", file_name)),
            split=split,
            labels={name: label_path},
            files=(label_path,),
            frames=listing.join_path("frames", name) if name in frame_directories else None,
        )
        for file_name in listing.list_entries("anno").files
        if file_name.endswith(".txt")
    ]


def read_labels(source: LabelSource) -> Labels:
    return source.build_single_target_labels(source.read_boxes(_DIALECT))
