"""Checks that a run cannot damage a source, a user's files or earlier results."""

import fcntl
import os
import posixpath
import shutil
import sys
import tempfile
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from json import dumps
from pathlib import Path, PurePosixPath

from pyarrow.fs import FileType

from cluster import formatting
from cluster.errors import StartupError, is_uri
from cluster.job import Item, Job, Producer
from cluster.listing import list_files, map_requests
from cluster.output.layout import RUN_REPORT, SETTINGS, STATE, OutputDirectory, list_managed_directories
from cluster.output.metadata import list_conflicting_options, list_differences, normalize_settings
from cluster.output.records import list_records, read_record
from cluster.storage import Location, parse_location

_SAMPLED_RECORD_COUNT = 32
"""Records read from each upstream output. All records of a run have the same input."""
_REMEDY = "choose another output directory"


def check_no_foreign_files(job: Producer, output: OutputDirectory) -> None:
    """Raise `StartupError` if `output` is a file, or has files that no run wrote at the paths of `job`."""
    if output.root.get_info().type == FileType.File:
        raise StartupError(f"the output {output.root} is a file; expected a directory")
    if (output.root / STATE).exists():
        return
    for name in _list_managed_names(job):
        location = output.root / name
        if location.get_info().type == FileType.File or any(list_files(location)):
            raise StartupError(f"{location} already exists and no run created it; {_REMEDY}")


def check_sources_outside_output(job: Producer, output: OutputDirectory, sources: Sequence[Location]) -> None:
    """Raise `StartupError` if a source is in `output`, resolves through it, or was derived from it."""
    managed = [(output.root / name).resolve_symlinks() for name in _list_managed_names(job)]
    prefixes = tuple(f"{location}/" for location in managed)
    # A link can resolve through the output, and a run can have read it, only if it holds results.
    has_results = (output.root / STATE).exists()
    tracer = _LinkTracer()
    for source in sources:
        paths = tracer.list_visited_paths(source) if has_results else [str(source.resolve_symlinks())]
        if path := next((path for path in paths if f"{path}/".startswith(prefixes)), None):
            relation = "is in" if path == str(source) else f"resolves through {path}, in"
            problem = (
                f"the input {source} {relation} the output {output.root}, where a run could overwrite it"
            )
            raise StartupError(f"{problem}; {_REMEDY}")
    for ancestor in _list_ancestor_sources(sources) if has_results else ():
        if f"{ancestor.resolve_symlinks()}/".startswith(prefixes):
            problem = f"the input was derived from {ancestor}, which a run into {output.root} would replace"
            raise StartupError(f"{problem}; {_REMEDY}")


def check_free_space(output: OutputDirectory, required_bytes: int, source: Location) -> None:
    """Raise `StartupError` if a local `output` lacks `required_bytes` and cannot clone `source`."""
    if not output.root.is_local:
        return
    root = Path(output.root.path)
    directory = next(path for path in (root, *root.parents) if path.exists())
    free_bytes = shutil.disk_usage(directory).free
    if required_bytes > free_bytes and not _can_clone(source, directory):
        raise StartupError(
            f"copying the frames needs {formatting.format_size(required_bytes)}, but {output.root} has "
            f"{formatting.format_size(free_bytes)} free; {_REMEDY}, or link to the source's frames "
            "with `clean --frames link` or `stabilize --unchanged-frames link`"
        )


def _can_clone(source: Location, directory: Path) -> bool:
    if sys.platform != "linux" or not source.is_local:
        return False
    try:
        with Path(source.path).open("rb") as original, tempfile.TemporaryFile(dir=directory) as clone:
            fcntl.ioctl(clone, fcntl.FICLONE, original.fileno())
    except OSError:
        return False
    return True


def _list_managed_names(job: Producer) -> tuple[str, ...]:
    other_products = job.product_directories[1:] if isinstance(job, Job) else ()
    return (*list_managed_directories(job.product_path), *other_products, RUN_REPORT)


def check_no_linked_parent(output: OutputDirectory, paths: Iterable[str], links: Collection[str]) -> None:
    """Raise `StartupError` if one of `links` is a parent of one of `paths`, and would redirect a write."""
    for directory in {posixpath.dirname(path) for path in paths}:
        while directory:
            if directory in links:
                link = output.root / directory
                raise StartupError(
                    f"{link} points outside the output, to {link.resolve_symlinks()}; remove the link"
                )
            directory = posixpath.dirname(directory)


def check_same_settings(job: Producer, output: OutputDirectory) -> None:
    """Raise `StartupError` if `output` has other settings than `job`. Only a batch job may mix versions."""
    old, new = output.read_json(SETTINGS) or {}, normalize_settings(job.identity)
    keys = list_conflicting_options(job, old) if isinstance(job, Job) else list_differences(old, new)
    changes = "; ".join(f"{key} was {dumps(old.get(key))}, now {dumps(new.get(key))}" for key in keys)
    if any(key.endswith("_version") for key in keys):  # No option restores an earlier version.
        raise StartupError(
            f"{output.root} was made by another version of steadytrack, whose results cannot be mixed with "
            f"this one's: {changes}. Choose another output directory to keep them, or add --overwrite to "
            "recompute them all"
        )
    if keys:
        raise StartupError(
            f"{output.root} holds results made with other options: {changes}. "
            "Use the earlier options, another output directory, or --overwrite to replace the results"
        )


def check_same_job(job: Producer, output: OutputDirectory) -> None:
    """Raise `StartupError` if a job other than `job` wrote `output`."""
    earlier_job = (output.read_json(SETTINGS) or {}).get("job", job.name)
    if earlier_job != job.name:
        raise StartupError(f"{output.root} is the output of `{earlier_job}`; {_REMEDY}")


def mark_name_collisions[T: Item](items: Sequence[T]) -> list[T]:
    """Return `items`, with `problem` set on output path collisions. An item whose key is the path wins."""
    owners, checked = map_directory_owners(items), []
    for item in sorted(items, key=lambda item: (item.key not in item.outputs, item.key)):
        if problem := describe_name_collision(item.key, item.outputs, owners):
            item = replace(item, problem=problem, outputs=())
        owners.update(dict.fromkeys(item.outputs, item.key))
        checked.append(item)
    return checked


def map_directory_owners(items: Sequence[Item]) -> dict[str, str]:
    """Map each directory that contains an output of `items` to the key of one such item."""
    owners = {posixpath.dirname(path): item.key for item in items for path in item.outputs}
    parents = {str(parent): key for path, key in owners.items() for parent in PurePosixPath(path).parents}
    return owners | parents


def describe_name_collision(key: str, paths: Iterable[str], owners: Mapping[str, str]) -> str | None:
    """Return an error message for the item `key` if one of its `paths` is in `owners`, else None."""
    if path := next((path for path in paths if path in owners), None):
        return f"{key}: its output name {path} is needed for {owners[path]}; rename one of them"
    return None


class _LinkTracer:
    """Resolves local paths as `os.path.realpath` does, and reports the intermediate paths."""

    def __init__(self) -> None:
        self._resolved_directories = {"/": "/"}
        self._visited_paths: list[str] = []

    def list_visited_paths(self, source: Location) -> list[str]:
        """Return the paths visited in resolving `source` and the file links directly inside it.

        Directories that an earlier call visited are not repeated.
        """
        if not source.is_local:
            return [str(source)]
        self._visited_paths = []
        path = self._resolve_path(source.path, frozenset())
        with suppress(OSError), os.scandir(path) as entries:
            for entry in entries:
                if entry.is_symlink() and entry.is_file():
                    self._resolve_path(entry.path, frozenset())
        return self._visited_paths[::-1]

    def _resolve_path(self, path: str, active_links: frozenset[str]) -> str:
        directory, name = posixpath.split(path)
        if directory not in self._resolved_directories:
            self._resolved_directories[directory] = self._resolve_path(directory, active_links)
        parent = self._resolved_directories[directory]
        path = posixpath.normpath(posixpath.join(parent, name))
        self._visited_paths.append(path)
        if path in active_links or not os.path.islink(path):  # noqa: PTH114 - called for each frame
            return path
        return self._resolve_path(posixpath.join(parent, os.readlink(path)), active_links | {path})  # noqa: PTH115


def _list_ancestor_sources(sources: Sequence[Location]) -> Iterator[Location]:
    """If `sources` are results of another run, yield that run's sources, then theirs, and so on."""
    visited: set[Location] = set()
    while sources:
        upstream: list[Location] = []
        for prefix, source in {source.prefix: source for source in sources}.items():
            common_path = posixpath.commonpath([each.path for each in sources if each.prefix == prefix])
            common = PurePosixPath(replace(source, path=common_path).resolve_symlinks().path)
            for directory in (common, *common.parents[:-1]):
                if (location := replace(source, path=str(directory))) not in visited:
                    visited.add(location)
                    upstream += _read_recorded_sources(location)
        yield from upstream
        sources = upstream


def _read_recorded_sources(directory: Location) -> list[Location]:
    """Return sources of the run that published `directory`. Empty if no run did, or it is unreadable."""
    output = OutputDirectory(directory.parent)
    with suppress(OSError):
        if output.root.path and (output.root / STATE).exists():
            paths = sorted(list_records(output))[:_SAMPLED_RECORD_COUNT]
            return [
                replace(directory, path=source.removeprefix(directory.prefix))
                if is_uri(source)
                else parse_location(source)
                for record in map_requests(lambda path: read_record(output, path), paths, output.root)
                if record and any(path.startswith(f"{directory.name}/") for path in record.files)
                for source in record.sources
                if not is_uri(source) or (directory.prefix and source.startswith(directory.prefix))
            ]
    return []
