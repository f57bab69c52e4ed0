"""A video file, with a box file of the same name in the same directory."""

from collections import defaultdict
from pathlib import PurePosixPath

from trackclean.datasets.layouts import plain
from trackclean.datasets.layouts.layout import DirectoryListing, parse_split
from trackclean.datasets.types import Video
from vstab.video.filenames import is_video_name

NAME = "video_file"
_LABEL_SUFFIXES = (".txt", ".csv")

read_labels = plain.read_labels


def find_videos(listing: DirectoryListing) -> list[Video]:
    names_by_lower_case = {name.lower(): name for name in listing.files}
    files, clips_by_label = set(listing.files), defaultdict(list)
    for clip in filter(is_video_name, listing.files):
        names = (f"{stem}{suffix}" for stem in (clip, PurePosixPath(clip).stem) for suffix in _LABEL_SUFFIXES)
        matches = (name if name in files else names_by_lower_case.get(name.lower()) for name in names)
        if label_name := next(filter(None, matches), None):
            clips_by_label[label_name].append(clip)
    return [_build_video(listing, label_name, *clips) for label_name, clips in clips_by_label.items()]


def _build_video(listing: DirectoryListing, label_name: str, clip: str, *other_clips: str) -> Video:
    label_path, problem = listing.join_path(label_name), None
    if other_clips:
        problem = (
            f"{listing.file_system.format_path(label_path)} could belong to {clip} or {other_clips[0]}; "
            f"include the video's extension in its name, such as {clip}.txt"
        )
    return Video(
        layout=NAME,
        name=(name := PurePosixPath(label_name).stem),
        path=listing.join_path(clip),
        split=parse_split(listing.list_ancestor_names(0)),
        labels={name: label_path},
        files=(label_path,),
        frames=listing.join_path(clip),
        frames_in="video_file",
        problem=problem,
    )
