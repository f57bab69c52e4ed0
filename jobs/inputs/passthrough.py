"""Copying or linking the files that a job does not change into its output data set."""

import os
import posixpath
from collections.abc import Mapping
from dataclasses import replace
from typing import Literal

from cluster.job import Job, Result
from cluster.storage import Location, escape_surrogates
from jobs.inputs.datasets import DatasetItem
from vstab.video.filenames import get_suffix, is_image_name, is_video_name

_ARCHIVE_SUFFIXES = (".7z", ".bz2", ".gz", ".rar", ".tar", ".tgz", ".xz", ".zip", ".zst")


def enable_link_migration(job: Job[DatasetItem], setting: str) -> Job[DatasetItem]:
    """Let `job` keep results made with links, which it replaces by copies, if `setting` is now `copy`."""
    return replace(
        job,
        is_media=_is_media_name,
        list_source_files=list_source_files,
        migratable_settings={setting: "link"} if job.settings[setting] == "copy" else {},
    )


def list_source_files(item: DatasetItem) -> Mapping[str, Location]:
    """Return the readable files of `item` by output path."""
    return build_passthrough_result(item, "copy").copies


def build_passthrough_result(item: DatasetItem, mode: Literal["auto", "link", "copy", "none"]) -> Result:
    """Return the result that publishes `item` unchanged, with its media files transferred by `mode`.

    Labels are always copied, so that editing them cannot modify the source.
    """
    if item.problem:
        return Result()
    group, file_system = item.group, item.file_system
    media_paths = list(filter(_is_media_name, group.files))
    if group.frames and mode != "none":
        if group.frames_in == "video_file" or (group.frames_in == "own_folder" and mode == "link"):
            media_paths.append(group.frames)
        else:
            names = file_system.list_directory(group.frames).files
            if group.frames_in == "shared_folder":
                names = list(filter(is_image_name, names))
            media_paths += [*(posixpath.join(group.frames, name) for name in names), *item.nested_files]

    def map_outputs(paths: list[str]) -> dict[str, Location]:
        return {
            item.get_output_path(p): file_system.get_location(p) for p in paths if escape_surrogates(p) == p
        }

    copied_paths = [path for path in group.files if not _is_media_name(path)] + media_paths * (mode == "copy")
    unreadable = {path for path in copied_paths if file_system.root.is_local and not os.access(path, os.R_OK)}
    # A repaired link changes the fingerprint. A permission change does not, so the item must be retried.
    denied_path = min(filter(os.path.exists, unreadable), default=None)
    return Result(
        copies=map_outputs([path for path in copied_paths if path not in unreadable]),
        links=map_outputs(media_paths) if mode == "link" else {},
        error=denied_path and f"{denied_path}: Permission denied",
    )


def _is_media_name(path: str) -> bool:
    """Return whether `path` names an image, a video or an archive, to which `--frames` applies."""
    return is_image_name(path) or is_video_name(path) or get_suffix(path) in _ARCHIVE_SUFFIXES
