"""A directory with groundtruth.txt and its frames, which matches no specific data set's layout."""

from dataclasses import replace

from trackclean.datasets.layouts import mot
from trackclean.datasets.layouts.layout import GROUNDTRUTH, DirectoryListing, LabelSource
from trackclean.datasets.sequence import Labels
from trackclean.datasets.text.boxes import BoxFile, Dialect
from trackclean.datasets.text.parser import read_numbers
from trackclean.datasets.types import Video
from vstab.video.filenames import is_video_name

NAME = "plain"
_DIALECT = Dialect(origin_px=0, allows_polygons=True)
_FRAME_DIRECTORIES = ("img", "imgs", "images", "frames")


def find_videos(listing: DirectoryListing) -> list[Video]:
    if GROUNDTRUTH not in listing.files:
        return []
    frame_directory = next((name for name in _FRAME_DIRECTORIES if name in listing.directories), "")
    video = listing.build_video(NAME, listing.parent_split, frame_directory)
    clips = list(filter(is_video_name, video.files))
    if len(clips) == 1 and not frame_directory and len(listing.images) < 2:
        paths = (*video.files, *map(listing.join_path, listing.images))
        files = tuple(path for path in paths if path != clips[0])
        video = replace(video, files=files, frames=clips[0], frames_in="video_file")
    return [video]


def read_labels(source: LabelSource) -> Labels:
    numbers = read_numbers(source.file_system, source.path)
    if mot.has_mot_rows(numbers):
        return mot.read_rows(source, numbers)
    return source.build_single_target_labels(BoxFile.from_numbers(numbers, _DIALECT))
