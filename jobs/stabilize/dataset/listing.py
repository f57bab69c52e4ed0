"""Listing a data set's items, with the additional output paths that stabilizing may write."""

import posixpath
from dataclasses import replace

from cluster.errors import StartupError
from cluster.output.layout import compute_digest
from cluster.output.validation import describe_name_collision, map_directory_owners
from cluster.storage import translate_storage_errors
from jobs.inputs.datasets import DatasetItem, build_item, find_dataset
from jobs.inputs.filesystem import CachedFileSystem
from jobs.stabilize.task import WARPS_SUFFIX
from trackclean.datasets.discovery import DatasetIndex
from trackclean.datasets.label_warping import get_detections_path
from trackclean.datasets.layouts import video_file
from trackclean.datasets.types import FileGroup, Video
from vstab.video.filenames import MUXERS, get_suffix, list_output_names

_WARPS_DIRECTORY = ".warps"
"""Hidden, so that data loaders do not read it as a video, nor a later run as input."""


def list_dataset(file_system: CachedFileSystem, *, has_warp_output: bool) -> list[DatasetItem]:
    """Return the items in `file_system`. Raise `StartupError` if no labelled video has frames."""
    with translate_storage_errors(f"read the input {file_system.root}"):
        index = find_dataset(file_system)
        if not any(video.frames for video in index.videos):
            raise StartupError(f"the input {file_system.root} has labels but no frames")
        items = [build_item(file_system, group) for group in _attach_detections(index)]
    owners = map_directory_owners(items) | {path: item.key for item in items for path in item.outputs}
    return [_reserve_outputs(item, has_warp_output, owners) for item in items]


def get_warps_output_path(item: DatasetItem) -> str:
    return f"{_WARPS_DIRECTORY}/{item.key}{WARPS_SUFFIX}"


def list_video_output_paths(item: DatasetItem, video: Video) -> tuple[str, ...]:
    """Return the possible output paths of a video file. In any container, it still pairs with its labels."""
    path = item.get_output_path(video.frames or "")
    if get_suffix(path) in MUXERS or video.layout != video_file.NAME:
        return list_output_names(path)
    stem, _ = posixpath.splitext(item.get_output_path(video.files[0]))
    return f"{stem}.mp4", f"{stem}.mkv"


def _attach_detections(index: DatasetIndex) -> list[FileGroup]:
    """Return all groups, with each detections file moved to its video, to be warped and committed with it."""
    auxiliary_paths = {path for group in index.auxiliary_groups for path in group.files}
    groups: list[FileGroup] = []
    attached_paths = set()
    for video in index.videos:
        if (path := get_detections_path(video)) and path in auxiliary_paths:
            video = replace(video, files=(*video.files, path))
            attached_paths.add(path)
        groups.append(video)
    for group in index.auxiliary_groups:
        groups.append(replace(group, files=tuple(path for path in group.files if path not in attached_paths)))
    return groups


def _reserve_outputs(item: DatasetItem, has_warp_output: bool, owners: dict[str, str]) -> DatasetItem:
    """Return `item` with its additional outputs, and add them to `owners`, the item keys by output path."""
    # A video that is known to fail passes through, so it must not reserve a sibling file's path.
    if item.problem or not isinstance(video := item.group, Video) or video.problem:
        return item
    paths = list_video_output_paths(item, video) if video.frames_in == "video_file" else ()
    new_paths = [path for path in paths if path not in item.outputs]
    if problem := describe_name_collision(item.key, new_paths, owners):
        # Set `video.problem`, because `item.problem` would prevent the pass-through.
        fingerprint = compute_digest([item.fingerprint, problem])
        return replace(item, group=replace(video, problem=problem), fingerprint=fingerprint)
    owners.update(dict.fromkeys(new_paths, item.key))
    warp_paths = [get_warps_output_path(item)] if has_warp_output else []
    return replace(item, outputs=(*item.outputs, *new_paths, *warp_paths))
