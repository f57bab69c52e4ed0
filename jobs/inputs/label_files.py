"""Listing the label files of a data set that are selected for scoring. Reads no boxes."""

import posixpath
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace

from cluster import formatting
from cluster.errors import StartupError
from cluster.job import Item
from cluster.storage import Location, escape_surrogates, parse_location, translate_storage_errors
from jobs.inputs.datasets import build_item, find_dataset
from jobs.inputs.filesystem import CachedFileSystem, InputFileSystem
from trackclean.datasets import LabelError, Video
from trackclean.datasets.layouts import mot, uav123
from trackclean.datasets.text.parser import read_names

_PREFERRED_SPLITS = ("test", "benchmark", "val")


@dataclass(frozen=True)
class LabelFileRef:
    video: Video
    name: str
    """A key of `video.labels`."""

    @property
    def is_multi_target(self) -> bool:
        """Whether the file has several sequences, whose names are known only after reading it."""
        return self.video.layout == mot.NAME

    @property
    def dataset(self) -> str:
        """The name by which scores are averaged. UAV20L is a separate data set in UAV123's layout."""
        label_set = posixpath.dirname(self.name) if self.video.layout == uav123.NAME else ""
        return label_set.lower().replace("/", "-") or self.video.layout


@dataclass(frozen=True, kw_only=True)
class LabelFileItem(Item):
    label_file: LabelFileRef
    source: str
    """The label file's path, relative to the input."""
    file_system: InputFileSystem


def list_label_files(
    source: Location, output: Location, split: str, sequences: str | None, *, include_frames: bool = True
) -> list[LabelFileItem]:
    """Return an item for each selected label file, or raise `StartupError` if the selection is invalid.

    Args:
        source: The data set.
        output: The run's output, which is excluded.
        split: A split's name, `all`, or `auto` for each data set's first of test, benchmark and val.
        sequences: The path or URI of a list of sequence names. It overrides `auto`.
        include_frames: Whether frames are required, and covered by the fingerprints.
    """
    with translate_storage_errors(f"read the input {source}"):
        videos = find_dataset(file_system := CachedFileSystem(source, output)).videos
        available = [LabelFileRef(video, name) for video in videos for name in video.labels]
        selected = [file for file in available if split in ("auto", "all", file.video.split)]
        if not selected:
            raise StartupError(f"the input has no {split} split, only {format_split_counts(available)}")
        if sequences:
            selected = _select_listed_files(selected, parse_location(sequences))
        elif split == "auto":
            selected = _select_preferred_splits(selected)
        if include_frames and not any(file.video.frames for file in selected):
            raise StartupError(f"{source}: it has labels but no frames; only --results can be scored without")
        items = []
        for file in selected:
            item = build_item(file_system, file.video if include_frames else replace(file.video, frames=None))
            key = escape_surrogates(item.get_output_path(file.video.labels[file.name]))
            fields = {**item.source_fields, "file_system": item.file_system}
            items.append(LabelFileItem(key=key, source=key, label_file=file, **fields))
        return items


def format_split_counts(files: Iterable[LabelFileRef]) -> str:
    counts = Counter((file.dataset, file.video.split or "no split") for file in files)
    return ", ".join(f"{count:,} of {dataset} ({split})" for (dataset, split), count in counts.items())


def _select_preferred_splits(files: list[LabelFileRef]) -> list[LabelFileRef]:
    splits = defaultdict(set)
    for file in files:
        splits[file.dataset].add(file.video.split)
    preferred = {
        name: next(filter(own.__contains__, _PREFERRED_SPLITS), None) for name, own in splits.items()
    }
    return [file for file in files if preferred[file.dataset] in (None, file.video.split)]


def _select_listed_files(files: list[LabelFileRef], name_list: Location) -> list[LabelFileRef]:
    try:
        requested = read_names(InputFileSystem(name_list), name_list.path)
    except LabelError as error:
        raise StartupError(str(error)) from None
    if not requested:
        raise StartupError(f"{name_list} names no sequence")
    aliases = [{posixpath.basename(file.name).lower(), file.video.name.lower()} for file in files]
    if unknown := formatting.join_truncated(sorted(requested.difference(*aliases)), 5, ", "):
        raise StartupError(f"{name_list} names sequences that were not found: {unknown}")
    return [file for file, names in zip(files, aliases, strict=True) if names & requested]
