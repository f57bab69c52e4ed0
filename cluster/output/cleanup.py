"""Archiving, replacing, restoring and migrating earlier results without losing any.

A result that cannot be recomputed goes to `superseded/NAME/`. Its record, rows and links go to
`_steadytrack/superseded/NAME/`, so that it can be restored if its unchanged source reappears.
"""

import posixpath
import uuid
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cache, partial
from typing import Self

from cluster.faults.storage_retry import StorageRetrier
from cluster.job import Item, Job
from cluster.listing import SYMLINK_SIZE, list_file_sizes
from cluster.output.layout import ARCHIVE, LABELS, RECORDS, ROWS, SUPERSEDED, OutputDirectory, compute_digest
from cluster.output.records import FORMAT_VERSION, Record, read_record, write_record
from cluster.storage import Location


@dataclass(frozen=True)
class Archive:
    """One plan's subdirectory of `SUPERSEDED` and of `ARCHIVE`."""

    output: OutputDirectory
    name: str

    @classmethod
    def from_output(cls, output: OutputDirectory) -> Self:
        return cls(output, f"{datetime.now(UTC):%Y%m%dT%H%M%SZ}-{uuid.uuid4().hex[:4]}")

    def get_visible_path(self, path: str) -> str:
        return f"{SUPERSEDED}/{self.name}/{path}"

    def get_hidden_path(self, path: str) -> str:
        return f"{ARCHIVE}/{self.name}/{path}"

    def add_file(self, path: str, *, hidden: bool = False) -> None:
        with suppress(FileNotFoundError):  # A concurrent run, or an earlier attempt, may have moved it.
            self.output.move_file(path, self.get_hidden_path(path) if hidden else self.get_visible_path(path))

    def add_record(self, record: Record) -> None:
        """Move the rows of `record`, then the record itself."""
        for path in (*record.files.keys() - record.product_paths, record.path):
            self.add_file(path, hidden=True)

    def list_visible_paths(self) -> list[str]:
        return sorted(map(self.get_visible_path, list_file_sizes(self.output.root / SUPERSEDED / self.name)))


@dataclass(frozen=True, kw_only=True)
class Restoration:
    """A superseded result whose source exists again."""

    record: Record
    moves: dict[str, str]
    """The destination of each archived file by its current path. The record's own file is last."""


def find_restorations(
    job: Job, output: OutputDirectory, items: Iterable[Item], is_current: Callable[[Record, Item], bool]
) -> tuple[list[Restoration], list[str]]:
    """Find the complete, unedited archived results of `items` that `is_current` accepts.

    Also return the hidden files of archives whose visible directory the user has deleted.
    """
    hidden_sizes = {
        f"{ARCHIVE}/{path}": size for path, size in list_file_sizes(output.root / ARCHIVE).items()
    }
    items_by_digest = {compute_digest(item.key): item for item in items} if hidden_sizes else {}

    @cache
    def list_visible_sizes(name: str) -> dict[str, int]:
        return list_file_sizes(output.root / SUPERSEDED / name)

    def find_file(archive: Archive, record: Record, path: str) -> str | None:
        is_visible = list_visible_sizes(archive.name).get(path) == record.files[path]
        stored_path = archive.get_visible_path(path) if is_visible else archive.get_hidden_path(path)
        if not is_visible and hidden_sizes.get(stored_path) != record.files[path]:
            return None
        expected = None if job.is_media_path(path) else record.checksums.get(path)
        is_edited = expected and (output.root / stored_path).compute_checksum() != expected
        return None if is_edited else stored_path

    restorations: dict[str, Restoration] = {}
    expired_paths = []
    has_visible_directory = cache(lambda name: (output.root / SUPERSEDED / name).exists())
    for hidden_path in sorted(hidden_sizes):
        name, _, path = hidden_path.removeprefix(f"{ARCHIVE}/").partition("/")
        if not has_visible_directory(name):
            expired_paths.append(hidden_path)
        elif (
            path.startswith(f"{RECORDS}/")
            and (item := items_by_digest.get(posixpath.basename(path).partition(".")[0]))
            and (record := read_record(output, hidden_path))
            and is_current(record, item)
        ):
            archive = Archive(output, name)
            moves = {source: path for path in record.files if (source := find_file(archive, record, path))}
            if len(moves) == len(record.files):
                restorations[item.key] = Restoration(record=record, moves=moves | {hidden_path: record.path})
    return list(restorations.values()), expired_paths


@dataclass(frozen=True, kw_only=True)
class Cleanup:
    """The changes that the driver makes to an output before any item runs."""

    superseded_paths: list[str]
    """Files that belong to no listed item, or occupy the output path of one."""
    archived_links: list[str]
    archived_records: list[Record]
    """The successful records of those files."""
    deleted_paths: list[str]
    """Links of unsuccessful records, and stale rows."""
    deleted_records: list[str]
    restorations: Sequence[Restoration] = ()
    expired_paths: Sequence[str] = ()

    def __bool__(self) -> bool:
        return any(vars(self).values())

    def apply_changes(self, storage: StorageRetrier, archive: Archive) -> None:
        """Remove records last and restore them last, so that a kill leaves no partial result."""
        output, deleted_paths = archive.output, [*self.deleted_paths, *self.expired_paths]

        def apply_to_each[T](change: Callable[[T], None], arguments: Iterable[T]) -> None:
            def apply_as_owner(argument: T) -> None:
                storage.owner_token.verify_ownership()
                change(argument)

            output.run_requests(
                storage.call_with_retry, (partial(apply_as_owner, each) for each in arguments)
            )

        def restore_result(restoration: Restoration) -> None:
            for source, destination in restoration.moves.items():
                try:
                    output.move_file(source, destination)
                except FileNotFoundError:
                    if output.stat_file(destination) is None:  # Otherwise an earlier attempt moved it.
                        raise

        apply_to_each(archive.add_file, self.superseded_paths)
        apply_to_each(partial(archive.add_file, hidden=True), self.archived_links)
        apply_to_each(output.delete_file, deleted_paths)
        apply_to_each(archive.add_record, self.archived_records)
        apply_to_each(output.delete_file, self.deleted_records)
        output.remove_empty_parents([*self.superseded_paths, *self.archived_links, *deleted_paths])
        apply_to_each(restore_result, self.restorations)
        output.remove_empty_parents(path for each in self.restorations for path in each.moves)


def has_same_source(record: Record, item: Item) -> bool:
    """Return whether `record` was computed from the data that `item` now reads, and so can be recomputed."""
    fingerprints = {item.fingerprint, item.data_fingerprint}
    if record.format_version == 1:
        fingerprints.add(item.directory_fingerprint)
    return item.problem is None and (record.data_fingerprint or record.source_fingerprint) in fingerprints


class Replacement:
    """A worker's replacement of one item's earlier files, which are deleted only after the new commit."""

    def __init__(self, job: Job, item: Item, archive: Archive, records: Collection[Record]) -> None:
        self._job, self._item, self._archive, self._records = job, item, archive, records
        self._output = archive.output
        self._paths = dict.fromkeys(path for record in records for path in record.product_paths)
        self._disposable_paths: set[str] = set()
        self.identical_paths: set[str] = set()
        """Earlier files that equal their replacements, and so are not moved."""

    def has_all_files(self) -> bool:
        """Return whether no earlier file has been moved, which an interrupted attempt may have done."""
        return all(self._output.run_requests(self._output.stat_file, self._paths))

    def archive_files(self, contents: dict[str, Location]) -> None:
        """Move the earlier files to the archive. `contents` holds the new files by their output paths."""
        # Links are moved first, so that no other path is examined through one.
        links = [
            path
            for path in self._paths
            if any(each.files.get(path) == SYMLINK_SIZE for each in self._records)
        ]
        stats = {record.path: self._output.stat_file(record.path) for record in self._records}
        commits_ns = {path: stat[1] for path, stat in stats.items() if stat}
        for paths in (links, (self._paths.keys() | contents.keys()) - set(links)):
            self._output.run_requests(partial(self._archive_file, contents, commits_ns), paths)

    def discard_files(self, paths: Iterable[str]) -> None:
        """Delete `paths`, which an interrupted attempt listed. Archive those that are still earlier files."""
        for path in paths:
            is_earlier = path in self._paths and not self._is_archived(path)
            (self._archive.add_file if is_earlier else self._output.delete_file)(path)
        self.identical_paths.clear()

    def remove_earlier_result(self, committed: Record) -> None:
        """Delete the archived files that can be recomputed, and archive or delete the earlier records."""
        output = self._output
        if committed.status == "ok":
            output.run_requests(
                output.delete_file, map(self._archive.get_visible_path, self._disposable_paths)
            )
        for record in self._records:
            is_irreplaceable = record.status == "ok" and not has_same_source(record, self._item)
            if is_irreplaceable and any(map(self._is_archived, self._paths.keys() - self.identical_paths)):
                for path in self.identical_paths & record.files.keys():
                    if not self._job.is_media_path(path):
                        output.copy_file(output.root / path, self._archive.get_hidden_path(path))
                self._archive.add_record(record)
            else:
                for path in (*(path for path in record.files if path.startswith(f"{ROWS}/")), record.path):
                    output.delete_file(path)

    def _is_archived(self, path: str) -> bool:
        return self._output.stat_file(self._archive.get_visible_path(path)) is not None

    def _archive_file(self, contents: dict[str, Location], commits_ns: dict[str, int], path: str) -> None:
        if (status := self._output.stat_file(path)) is None:
            return
        size_bytes, modified_ns = status
        owners = [record for record in self._records if record.files.get(path) == size_bytes]
        if size_bytes == SYMLINK_SIZE and owners:
            if any(has_same_source(record, self._item) for record in owners):
                self._output.delete_file(path)
            else:
                self._archive.add_file(path, hidden=True)
            return
        get_checksum = cache((self._output.root / path).compute_checksum)
        content = contents.get(path)
        if content and content.get_info().size == size_bytes and content.compute_checksum() == get_checksum():
            self.identical_paths.add(path)
            return

        def is_unedited(record: Record) -> bool:
            if path in record.checksums:
                return record.checksums[path] == get_checksum()
            if content and content.get_info().size == size_bytes:
                return False  # An unedited copy would have been identical.
            return self._job.is_media_path(path) and modified_ns <= commits_ns.get(record.path, -1)

        if any(has_same_source(record, self._item) and is_unedited(record) for record in owners):
            self._disposable_paths.add(path)
        self._archive.add_file(path)


def has_unrequested_links(job: Job, record: Record) -> bool:
    return bool(job.migratable_settings) and SYMLINK_SIZE in record.files.values()


def is_migration_required(job: Job, record: Record | None, item: Item) -> bool:
    if record is None or record.status != "ok":
        return False
    lacks_labels = job.publishes_labels and record.format_version == 1
    return lacks_labels or record.source_fingerprint != item.fingerprint or has_unrequested_links(job, record)


def migrate_result(job: Job, archive: Archive, record: Record, item: Item, copy_links: bool) -> Record:
    """Replace links by copies if `copy_links`, fill OUTPUT/labels, and store the full fingerprint.

    Return the rewritten `record`. The caller must have cleared the index, which holds the earlier version.
    """
    output, source_files = archive.output, job.list_source_files(item) if job.list_source_files else {}
    sources = {f"{job.product_path}/{path}": source for path, source in source_files.items()}
    links = {path for path, size_bytes in record.files.items() if size_bytes == SYMLINK_SIZE and copy_links}
    copies = {
        path: source
        for path, source in sources.items()
        if path in links or (path not in record.files and any(path.startswith(f"{link}/") for link in links))
    }
    if job.publishes_labels and record.format_version == 1:
        for path, labels in _find_changed_labels(job, output, record, sources).items():
            copies[path], existing = labels, output.root / path
            if output.stat_file(path) and existing.compute_checksum() != labels.compute_checksum():
                archive.add_file(path)  # Version 1 did not write OUTPUT/labels, so this is a user's file.
    sizes = {path: size for path, size in record.files.items() if path not in links}
    sizes.update(output.run_requests(lambda path: (path, copies[path].get_info().size), copies))
    migrated = replace(
        record,
        files=sizes,
        format_version=FORMAT_VERSION,
        source_fingerprint=item.fingerprint,
        data_fingerprint=item.data_fingerprint,
    )
    # After a kill, this record lists missing files, so its item is recomputed and no file is orphaned.
    write_record(output, migrated)
    for path in links:
        if (output.stat_file(path) or (0,))[0] == SYMLINK_SIZE:  # An earlier attempt may have replaced it.
            output.delete_file(path)
    output.run_requests(lambda path: output.copy_file(copies[path], path), copies)
    return migrated


def _find_changed_labels(
    job: Job, output: OutputDirectory, record: Record, sources: dict[str, Location]
) -> dict[str, Location]:
    return {
        LABELS + path.removeprefix(job.product_path): output.root / path
        for path, source in sources.items()
        if record.files.get(path, SYMLINK_SIZE) != SYMLINK_SIZE
        and not job.is_media_path(path)
        and source.compute_checksum() != (output.root / path).compute_checksum()
    }
