"""Listing the clips of a file, directory, glob or manifest, from names and metadata alone."""

import logging
import posixpath
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath

from pyarrow.fs import FileInfo, FileType, LocalFileSystem

from cluster.errors import StartupError, is_uri, redact_credentials
from cluster.job import Item
from cluster.listing import FileMetadata, compute_fingerprint, stat_many
from cluster.storage import Location, escape_surrogates, parse_location, translate_storage_errors
from jobs.inputs.filesystem import CachedFileSystem
from jobs.inputs.manifest import MANIFEST_SUFFIXES, read_manifest
from trackclean.datasets.filesystem import walk_directories
from vstab.video import filenames

logger = logging.getLogger(__name__)

_UNSUPPORTED_MANIFEST_SUFFIXES = (".json", ".jsonl", ".ods", ".parquet", ".xls", ".xlsx", ".yaml", ".yml")
_WILDCARD = re.compile(r"[*?\[]")


@dataclass(frozen=True, kw_only=True)
class Clip(Item):
    """A video file, or a directory of numbered images."""

    is_directory: bool = False
    unopened_source: Location | None = None
    """A URI that no file system could open, for display only. `sources` is then empty."""

    @property
    def source(self) -> Location:
        return self.unopened_source or self.sources[0]

    def measure_source_bytes(self) -> int | None:
        return (self.source.get_info().size or 0) if self.source.is_local and not self.is_directory else None


def list_clips(path_or_uri: str, output: Location) -> list[Clip]:
    """Return `find_clips` of the input `path_or_uri`, excluding the directory `output`."""
    return find_clips(CachedFileSystem(parse_location(path_or_uri), output))


def find_clips(file_system: CachedFileSystem) -> list[Clip]:
    """Return the clips of `file_system.root`, or raise `StartupError`. An invalid clip has a `problem`."""
    with translate_storage_errors(f"read the input {file_system.root}"):
        if clips := _deduplicate_clips(_list_root(file_system)):
            return clips
    raise StartupError(f"{file_system.root}: no video files or directories of numbered images were found")


def _list_root(file_system: CachedFileSystem) -> Iterable[Clip]:
    root, info, suffix = file_system.root, file_system.root_info, filenames.get_suffix(file_system.root.name)
    if info.type == FileType.Directory:
        return _list_directory_clips(file_system, "")
    if info.type == FileType.NotFound:
        directory, pattern = _split_glob(root)
        return _walk_clips(CachedFileSystem(directory, file_system.output), "", pattern)
    if suffix in MANIFEST_SUFFIXES:
        return _list_manifest_clips(root, file_system.output)
    if suffix in _UNSUPPORTED_MANIFEST_SUFFIXES:
        raise StartupError(
            f"{root}: unsupported manifest format; save it as .txt, one path per line, or as .csv"
        )
    return [_build_clip(root, root.name, [FileMetadata.from_info(info)])]


def _list_directory_clips(file_system: CachedFileSystem, root_key: str) -> list[Clip]:
    if clips := list(_walk_clips(file_system, root_key, ())):
        return clips
    # In a directory that the user named and that has no other clip, photo-like names also form a clip.
    root = file_system.root
    files = _stat_regular_files(file_system, root.path, file_system.list_directory(root.path).files)
    images = [files[name] for name in filenames.sort_numbered_images(files)]
    return [_build_clip(root, root_key or root.name, images, is_directory=True)] if images else []


def _walk_clips(file_system: CachedFileSystem, root_key: str, pattern: Sequence[str]) -> Iterator[Clip]:
    def log_skipped(path: str) -> None:
        logger.warning("Skipping %s: permission denied", file_system.format_path(path))

    root, view = file_system.root, file_system.create_clip_view()
    for directory, entries in walk_directories(view, root.path, on_permission_error=log_skipped):
        parts = PurePosixPath(directory.removeprefix(root.path).lstrip("/")).parts
        entries.directories[:] = [
            name for name in entries.directories if _is_glob_match((*parts, name), pattern, is_prefix=True)
        ]
        location, key = view.get_location(directory), posixpath.join(root_key, *parts)
        files = _stat_regular_files(view, directory, entries.files)
        matches = {name for name in files if _is_glob_match((*parts, name), pattern, is_prefix=False)}
        for name, file in files.items():
            if name in matches and filenames.is_video_name(name):
                yield _build_clip(location / name, posixpath.join(key, name), [file])
        if (frames := filenames.detect_frame_sequence(files)) and matches.issuperset(frames):
            yield _build_clip(location, key or root.name, [files[name] for name in frames], is_directory=True)


def _stat_regular_files(
    file_system: CachedFileSystem, directory: str, names: list[str]
) -> dict[str, FileMetadata]:
    """Return metadata by name, without pipes and devices, whose size is always 0."""
    files = file_system.stat_files(directory, names)
    if file_system.root.is_local:
        files = (f for f in files if f.size_bytes or f.error or Path(directory, f.name).is_file())
    return {file.name: file for file in files}


def _split_glob(location: Location) -> tuple[Location, Sequence[str]]:
    """Return the directory before the first wildcard, and the remaining path components.

    A directory that exists under its literal name, such as `trip [2024]`, is not a pattern.
    """
    parts = PurePosixPath(location.path).parts
    for index, part in enumerate(parts):
        directory = replace(location, path=str(PurePosixPath(*parts[:index])))
        if _WILDCARD.search(part) and not (directory / part).exists():
            return directory, parts[index:]
    raise StartupError(f"{location}: no such file or directory")


def _is_glob_match(parts: Sequence[str], pattern: Sequence[str], *, is_prefix: bool) -> bool:
    """Return whether `pattern` matches `parts` or an ancestor, or with `is_prefix` may match a descendant."""
    if not pattern or not parts:
        return not pattern or is_prefix
    if pattern[0] == "**":
        return any(_is_glob_match(parts[i:], pattern[1:], is_prefix=is_prefix) for i in range(len(parts) + 1))
    return fnmatchcase(parts[0], pattern[0]) and _is_glob_match(parts[1:], pattern[1:], is_prefix=is_prefix)


def _list_manifest_clips(manifest: Location, output: Location) -> list[Clip]:
    entries, unopened_clips = [], []
    for entry in read_manifest(manifest):
        try:
            entries.append(_resolve_entry(entry, manifest.parent))
        except StartupError as error:
            unopened_clips.append(_build_unopened_clip(entry, str(error)))
    infos = stat_many(source for source, _ in entries)
    clips = [clip for source, key in entries for clip in _list_entry(source, key, infos.get(source), output)]
    clips += unopened_clips
    if clips and all(clip.problem for clip in clips):
        raise StartupError(
            f"{manifest}: none of its entries can be used; the first is {clips[0].problem} "
            "(paths are relative to the manifest's directory)"
        )
    return clips


def _build_unopened_clip(uri: str, problem: str) -> Clip:
    scheme, separator, path = redact_credentials(uri).partition("://")
    return Clip(
        key="/".join(part for part in path.split("/") if part not in ("", ".", "..")) or scheme,
        sources=(),
        unopened_source=Location(LocalFileSystem(), path, scheme + separator),
        fingerprint=compute_fingerprint([]),
        size_bytes=0,
        problem=problem,
    )


def _resolve_entry(entry: str, directory: Location) -> tuple[Location, str]:
    """Return the location and the key of `entry`, for a manifest in `directory`."""
    if "\\" in entry and (is_uri(entry) or not (directory / entry).exists()):
        entry = entry.replace("\\", "/")
    is_absolute = is_uri(entry) or entry.startswith(("/", "~/"))
    source = parse_location(entry) if is_absolute else directory / entry
    # A key depends only on its own entry, so that adding a line to the manifest changes no other key.
    if directory.is_prefix_of(source):
        return source, source.path.removeprefix(directory.path).strip("/")
    parts = PurePosixPath(posixpath.normpath(source.path if is_absolute else entry).lstrip("/")).parts
    return source, "/".join(part for part in parts if part != "..")


def _list_entry(source: Location, key: str, info: FileInfo | None, output: Location) -> list[Clip]:
    try:
        info = info or source.get_info()
        if info.type == FileType.File:
            return [_build_clip(source, key, [FileMetadata.from_info(info)])]
        file_system = CachedFileSystem(source, output)
        if info.type == FileType.Directory and (clips := _list_directory_clips(file_system, key)):
            return clips
        problem = "no such file" if info.type == FileType.NotFound else "no clips were found in it"
    except OSError as error:
        problem = str(error)
    return [_build_clip(source, key or source.name, [FileMetadata(source.name, 0, None, problem)])]


def _build_clip(source: Location, key: str, files: list[FileMetadata], *, is_directory: bool = False) -> Clip:
    invalid = next((file for file in files if file.error), None)
    problem = f"{source / invalid.name if is_directory else source}: {invalid.error}" if invalid else None
    if escape_surrogates(str(source)) != str(source):
        key, problem = escape_surrogates(key), f"{source}: its name is not valid UTF-8; rename it"
    return Clip(
        key=key,
        sources=(source,),
        fingerprint=compute_fingerprint(files),
        size_bytes=sum(file.size_bytes for file in files),
        outputs=() if problem else filenames.list_output_names(key, is_directory=is_directory),
        problem=problem and escape_surrogates(problem),
        is_directory=is_directory,
    )


def _deduplicate_clips(clips: Iterable[Clip]) -> list[Clip]:
    """Keep one clip per source. A duplicate key becomes the full path; its output names still conflict."""
    by_source: dict[Location, Clip] = {}
    keys = set()
    for clip in clips:
        key = escape_surrogates(str(clip.source)) if clip.key in keys else clip.key
        if clip.source not in by_source:
            by_source[clip.source] = clip if key == clip.key else replace(clip, key=key)
            keys.add(clip.key)
    return list(by_source.values())
