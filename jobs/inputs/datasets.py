"""Listing a tracking data set: an item per video, and per directory of other files. Reads no boxes."""

import posixpath
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import cast

from pyarrow.fs import FileType

from cluster.errors import StartupError
from cluster.faults.policy import compute_work_timeout_s
from cluster.job import Item, Row
from cluster.listing import FileMetadata, compute_fingerprint
from cluster.output.layout import STATE, compute_digest
from cluster.storage import Location, escape_surrogates, parse_location, translate_storage_errors
from jobs.inputs.filesystem import DATASET, CachedFileSystem, InputFileSystem
from trackclean.datasets.discovery import DatasetIndex
from trackclean.datasets.filesystem import walk_directories
from trackclean.datasets.types import EVALUATION_SPLITS, FileGroup, LabelError, Video
from vstab.video.filenames import is_image_name


@dataclass(frozen=True, kw_only=True)
class DatasetItem(Item):
    """A labelled video or, if `auxiliary`, the files of a directory that belong to no video."""

    file_system: InputFileSystem
    base_directory: str
    """The input directory that OUTPUT/dataset corresponds to."""
    group: FileGroup
    nested_files: tuple[str, ...] = ()
    """The files in subdirectories of the frame directory."""

    @property
    def video(self) -> Video:
        """`group`, for an item that is not `auxiliary`."""
        return cast(Video, self.group)

    def measure_source_bytes(self) -> int | None:
        if not self.file_system.root.is_local:
            return None
        files = stat_paths(self.file_system, (*self.group.files, *self.nested_files))
        return sum(file.size_bytes for file in files + stat_frames(self.file_system, self.group))

    def get_output_path(self, path: str) -> str:
        return get_relative_path(path, self.base_directory)

    def get_identity_columns(self, name: str) -> Row:
        """Return the columns that identify the label file `name` without reading it."""
        source, video = escape_surrogates(self.get_output_path(self.video.labels[name])), self.video
        return {
            "sequence": escape_surrogates(name),
            "source": source,
            "layout": video.layout,
            "split": video.split,
        }


def list_dataset_items(source: Location, output: Location) -> list[DatasetItem]:
    """Return the items of the data set `source`, excluding `output`. Only workers validate label files."""
    with translate_storage_errors(f"read the input {source}"):
        index = find_dataset(file_system := CachedFileSystem(source, output))
        return [build_item(file_system, group) for group in (*index.videos, *index.auxiliary_groups)]


def list_labelled_videos(inputs: Sequence[str], output: Location) -> list[DatasetItem]:
    """Return each video of `inputs` once, sorted by key. With several inputs, keys start with `1/`, `2/`...

    A cleaning run's output is read as the data set that it contains.
    """
    by_location: dict[str, DatasetItem] = {}
    for input_number, source in enumerate(map(parse_location, inputs), 1):
        with translate_storage_errors(f"read the input {source}"):
            is_output = (source / STATE).exists() and (source / DATASET).exists()
        for item in list_dataset_items(source / DATASET if is_output else source, output):
            if not item.auxiliary:
                key = f"{input_number}/{item.key}" if len(inputs) > 1 else item.key
                location = item.file_system.get_location(item.group.path).resolve_symlinks()
                by_location.setdefault(str(location), replace(item, key=key))
    return sorted(by_location.values(), key=lambda item: item.key)


def select_training_videos(items: Iterable[DatasetItem]) -> list[DatasetItem]:
    """Return the `items` outside evaluation splits, or raise `StartupError` if there are none."""
    if selected := [item for item in items if item.video.split not in EVALUATION_SPLITS]:
        return selected
    raise StartupError(
        "the input has only evaluation videos (val, test or a published benchmark), which training excludes"
    )


def find_dataset(file_system: CachedFileSystem) -> DatasetIndex:
    """Return the index of `file_system.root`. Raise `StartupError` unless it is a usable data set."""
    source, output, file_type = file_system.root, file_system.output, file_system.root_info.type
    if file_type == FileType.NotFound:
        raise StartupError(f"{source}: no such file or directory")
    if file_type == FileType.Directory and (source / STATE).exists() and source.resolve_symlinks() != output:
        raise StartupError(f"{source} is an earlier run's output; name {source / DATASET}")
    try:
        index = file_system.dataset_index
    except LabelError as error:
        raise StartupError(str(error)) from None
    if not index.videos:
        raise StartupError(
            f"{source}: no labelled videos were found. Expected the layout of LaSOT, GOT-10k, OTB, VOT, "
            "TrackingNet, UAV123 or MOTChallenge, image directories with groundtruth.txt, "
            "or video files that each have a sibling NAME.txt"
        )
    for frames in (file_system.get_location(video.frames) for video in index.videos if video.frames):
        if frames.resolve_symlinks().is_prefix_of(output):
            raise StartupError(f"the output is inside the frame directory {frames}; choose another")
    return index


def build_item(file_system: CachedFileSystem, group: FileGroup) -> DatasetItem:
    """Return the item of `group`. Its fingerprint covers each file's and frame's size and mtime."""
    base_directory, problem = file_system.dataset_index.base_directory, None
    if escape_surrogates(group.path) != group.path:
        problem = escape_surrogates(
            f"{file_system.format_path(group.path)}: its name is not valid UTF-8; rename it"
        )
    # These depend on split lists and other videos, so they can change while the video's own files do not.
    identity = (
        [group.layout, group.split, list(group.labels), group.problem] if isinstance(group, Video) else []
    )
    metadata, directory_fingerprint = stat_paths(file_system, group.files), None
    output_files, output_directories, nested_files = [*group.files], [], []
    if group.frames:
        if file_system.root.is_local and group.frames_in != "video_file":
            directory_metadata = stat_paths(file_system, [group.frames])
            directory_fingerprint = compute_digest(
                [compute_fingerprint(metadata + directory_metadata), identity]
            )
        if group.frames_in == "own_folder":
            # A link to a parent directory would add all of that directory to the video.
            for directory, entries in walk_directories(file_system, group.frames, follow_parent_links=False):
                if directory != group.frames and entries.files:
                    nested_files += [posixpath.join(directory, name) for name in entries.files]
                    output_directories.append(directory)
            output_directories.sort()
        (output_files if group.frames_in == "video_file" else output_directories).append(group.frames)
        metadata += stat_paths(file_system, nested_files) + stat_frames(file_system, group)
    size_bytes = sum(file.size_bytes for file in metadata)

    def get_output_paths(paths: list[str]) -> tuple[str, ...]:
        return () if problem else tuple(get_relative_path(path, base_directory) for path in paths)

    return DatasetItem(
        key=escape_surrogates(get_relative_path(group.path, base_directory)),
        sources=tuple(file_system.get_location(path) for path in (*group.files, group.frames) if path),
        fingerprint=compute_digest([compute_fingerprint(metadata), identity]),
        directory_fingerprint=directory_fingerprint,
        modified_ns=max((file.modified_ns or 0 for file in metadata), default=0),
        size_bytes=size_bytes,
        timeout_s=compute_work_timeout_s(size_bytes),
        outputs=get_output_paths(output_files),
        output_directories=get_output_paths(output_directories),
        problem=problem,
        auxiliary=not isinstance(group, Video),
        file_system=InputFileSystem(file_system.root),
        base_directory=base_directory,
        group=group,
        nested_files=tuple(nested_files),
    )


def stat_frames(file_system: InputFileSystem, group: FileGroup) -> list[FileMetadata]:
    """Return the metadata of the video file of `group`, or of each of its images."""
    if group.frames is None:
        return []
    if group.frames_in == "video_file":
        return stat_paths(file_system, [group.frames])
    names = filter(is_image_name, file_system.list_directory(group.frames).files)
    return [file for file in file_system.stat_files(group.frames, names) if not file.error]


def stat_paths(file_system: InputFileSystem, paths: Iterable[str]) -> list[FileMetadata]:
    """Return the metadata of the `paths` that exist, with one object store request per directory."""
    names = defaultdict(list)
    for directory, name in map(posixpath.split, paths):
        names[directory].append(name)
    return [file for each in names.items() for file in file_system.stat_files(*each) if not file.error]


def get_relative_path(path: str, base_directory: str) -> str:
    return path.removeprefix(base_directory).lstrip("/")
