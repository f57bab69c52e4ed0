"""Planning: compare the items with an output's records and files, without writing anything."""

import posixpath
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from itertools import chain, compress

from pyarrow.fs import FileType, LocalFileSystem

from cluster.errors import StartupError, is_uri
from cluster.job import Item, Job
from cluster.listing import SYMLINK_SIZE, list_files, map_requests, stat_many
from cluster.output import metadata, validation
from cluster.output.cleanup import Cleanup, find_restorations
from cluster.output.layout import RECORDS, ROWS, OutputDirectory, compute_digest
from cluster.output.records import Record, list_records, read_records
from cluster.storage import Location, translate_storage_errors


@dataclass(frozen=True, kw_only=True)
class _Request:
    job: Job
    output: OutputDirectory
    items: list[Item]
    """All listed items, largest first."""
    overwrite: bool
    redo_keys: frozenset[str]


@dataclass(frozen=True, kw_only=True)
class Plan(_Request):
    """The difference between the actual and the expected content of an output."""

    pending: list[Item]
    """The items that are missing, changed or failed, largest first."""
    valid_records: dict[str, Record]
    """Results that are kept, by key: of listed items, and of unlisted items whose sources still exist."""
    retained: dict[str, list[Record]]
    """Stale records of listed items, by key. Their files stay until a worker has the replacement."""
    outdated: dict[str, Record]
    """The records of `retained` that are committed and intact, and whose rows therefore stay valid."""
    edited_paths: set[str]
    """Published files that no longer match their records."""
    cleanup: Cleanup
    records: dict[str, Record | None]
    """All records in the output, by path. None for a corrupt record."""
    settings_history: metadata.SettingsHistory

    @property
    def listed_count(self) -> int:
        return sum(not item.auxiliary for item in self.items)

    @property
    def already_done_count(self) -> int:
        return self.listed_count - sum(not item.auxiliary for item in self.pending)

    @property
    def restored_count(self) -> int:
        return sum(not restoration.record.auxiliary for restoration in self.cleanup.restorations)

    @property
    def older_count(self) -> int:
        """The number of valid results that an older version of the algorithm computed."""
        counts = Counter(each.settings_digest for each in self.valid_records.values() if not each.auxiliary)
        history = self.settings_history
        return sum(counts[key] for key in history if metadata.is_older_algorithm(self.job, history[key]))

    def is_outdated(self) -> bool:
        """Return whether another run may have committed a record since this plan was computed."""
        has_uncommitted = any(record and not record.is_committed for record in self.records.values())
        return has_uncommitted or list_records(self.output) != self.records.keys()


def make_plan(
    job: Job, items: Sequence[Item], root: Location, *, overwrite: bool = False, redo: Collection[str] = ()
) -> Plan:
    """Return the plan for running `job` on `items` into the output directory `root`.

    `redo` selects items to recompute even if they are complete: by key, by parent directory or by glob.
    Raise `StartupError` if the run would be unsafe, or would mix options without `overwrite`.
    """
    output = OutputDirectory(root)
    items = sorted(validation.mark_name_collisions(items), key=lambda item: (-item.size_bytes, item.key))
    if duplicates := [key for key, count in Counter(item.key for item in items).items() if count > 1]:
        raise ValueError(f"item keys must be unique, but several items have the key {duplicates[0]}")
    with translate_storage_errors(f"read the output {root}"):
        validation.check_sources_outside_output(
            job, output, [each for item in items for each in item.sources]
        )
        validation.check_no_foreign_files(job, output)
        redo_keys = _match_redo_keys(job, items, redo)
        request = _Request(job=job, output=output, items=items, overwrite=overwrite, redo_keys=redo_keys)
        return _Planner(request, {}, None, check_settings=True).build_plan()


def recompute_plan(plan: Plan, run_id: str | None, *, check_settings: bool) -> Plan:
    """Return `plan` for the output's current state. Commits of the run `run_id` are valid, even failures."""
    return _Planner(plan, plan.records, run_id, check_settings).build_plan()


def _match_redo_keys(job: Job, items: Sequence[Item], patterns: Collection[str]) -> frozenset[str]:
    keys, redo_keys = {item.key for item in items}, set()
    for pattern in patterns:
        prefix = f"{pattern.rstrip('/')}/"
        candidates = (key for key in keys if key.startswith(prefix) or fnmatchcase(key, pattern))
        matches = {pattern} if pattern in keys else set(candidates)
        if not matches:
            example = f"; expected a name such as {min(keys)}" if keys else ""
            raise StartupError(f"--redo {pattern} names no {job.noun} of this input{example}")
        redo_keys |= matches
    return frozenset(redo_keys)


class _Planner:
    """Classifies the records and files in one snapshot of an output."""

    def __init__(
        self, request: _Request, cached: Mapping[str, Record | None], run_id: str | None, check_settings: bool
    ) -> None:
        self._request, self._run_id, self._job, output = request, run_id, request.job, request.output
        self._items = {item.key: item for item in request.items}
        validation.check_same_job(self._job, output)
        self._records = read_records(output, cached)
        self._results = _select_results([record for record in self._records.values() if record])
        if check_settings and not request.overwrite and any(each.status == "ok" for each in self._results):
            validation.check_same_settings(self._job, output)
        self._history = metadata.read_settings_history(self._job, output)
        self._accepted_digests = {compute_digest(self._job.identity)}
        for key, previous in self._history.items():
            if not request.overwrite and not metadata.list_conflicting_options(self._job, previous):
                self._accepted_digests.add(key)
        self._commits_ns = {f"{RECORDS}/{name}": ns for name, _, ns in list_files(output.root / RECORDS)}
        self._sizes, self._edited_paths = _scan_output(self._job, output, self._results, self._commits_ns)
        self._key_counts = Counter(record.key for record in self._results)
        self._path_counts = Counter(path for record in self._results for path in record.files)

    def build_plan(self) -> Plan:
        request, job, valid = self._request, self._job, self._find_valid_records()
        unfinished = [item for item in request.items if item.key not in valid]
        restorations, expired_paths = find_restorations(job, request.output, unfinished, self._is_current)
        restored = {each.record.key: each.record for each in restorations}
        target_paths = self._list_target_paths(unfinished).union(*(each.files for each in restored.values()))
        stale = [record for record in self._results if valid.get(record.key) is not record]
        removed_keys = restored.keys() | self._find_removed_keys(stale, unfinished, target_paths)
        retained = defaultdict(list)
        for record in stale:
            if record.key not in removed_keys:
                retained[record.key].append(record)
        removed = [record for record in stale if record.key in removed_keys]
        self._check_links(target_paths, removed, chain(*retained.values()))
        cleanup = self._build_cleanup(chain(valid.values(), *retained.values()), removed, target_paths)
        return Plan(
            **{name: getattr(request, name) for name in _Request.__dataclass_fields__},
            pending=[item for item in unfinished if item.key not in restored],
            valid_records=valid | restored,
            retained=dict(retained),
            outdated={key: records[0] for key, records in retained.items() if self._is_intact(records[0])},
            edited_paths=self._edited_paths,
            cleanup=replace(cleanup, restorations=restorations, expired_paths=expired_paths),
            records=self._records,
            settings_history=self._history,
        )

    def _find_valid_records(self) -> dict[str, Record]:
        target_paths = self._list_target_paths(self._request.items)
        unlisted = [each for each in self._results if each.status == "ok" and each.key not in self._items]
        orphaned_keys = _find_keys_with_missing_sources(unlisted, self._request.items)

        def is_valid(record: Record) -> bool:
            if record.run_id == self._run_id:
                return True
            if item := self._items.get(record.key):
                return self._is_current(record, item)
            is_accepted = record.status == "ok" and record.settings_digest in self._accepted_digests
            return is_accepted and record.key not in orphaned_keys and target_paths.isdisjoint(record.files)

        valid = {record.key: record for record in filter(self._is_intact, self._results) if is_valid(record)}
        failures = filter(_is_row_only_failure, filter(None, self._records.values()))
        return valid | {record.key: record for record in failures if record.run_id == self._run_id}

    def _is_intact(self, record: Record) -> bool:
        # If two runs wrote a key or a path, it is unknown whose file was stored last.
        return (
            record.is_committed
            and self._key_counts[record.key] == 1
            and all(self._path_counts[path] == 1 for path in record.files)
            and record.files.items() <= self._sizes.items()
            and self._edited_paths.isdisjoint(record.files)
        )

    def _is_current(self, record: Record, item: Item) -> bool:
        fingerprints = [item.fingerprint]
        if record.format_version == 1 and item.modified_ns <= self._commits_ns.get(record.path, 0):
            fingerprints.append(item.directory_fingerprint or item.fingerprint)
        return (
            record.status == "ok"
            and record.settings_digest in self._accepted_digests
            and item.key not in self._request.redo_keys
            and item.problem is None
            and record.source_fingerprint in fingerprints
            and (SYMLINK_SIZE not in record.files.values() or record.sources == list(map(str, item.sources)))
        )

    def _find_removed_keys(self, stale: list[Record], unfinished: list[Item], targets: set[str]) -> set[str]:
        """Return the keys of the `stale` records that no worker can replace, so that the driver must."""
        writers = {path: item.key for item in unfinished for path in _prefix_paths(self._job, item.outputs)}

        def is_replaceable(record: Record) -> bool:
            if record.key not in self._items or record.run_id == self._run_id:
                return False
            directories = set(_prefix_paths(self._job, self._items[record.key].output_directories))
            return all(
                writers[path] == record.key
                if path in writers
                else path not in targets or path in directories or posixpath.dirname(path) in directories
                for path in record.product_paths
            )

        keys_by_path = defaultdict(set)  # Neither worker may move a path that records of two keys list.
        for record in stale:
            for path in record.files:
                if self._path_counts[path] > 1:
                    keys_by_path[path].add(record.key)
        conflicting_keys = {key for keys in keys_by_path.values() if len(keys) > 1 for key in keys}
        return conflicting_keys | {record.key for record in stale if not is_replaceable(record)}

    def _check_links(self, targets: set[str], removed: list[Record], retained: Iterable[Record]) -> None:
        """Raise `StartupError` if a path in `targets` is below a link that the run does not remove."""
        links = {path for path, size in self._sizes.items() if size == SYMLINK_SIZE}
        links -= self._find_foreign_paths(targets)
        links.difference_update(*(record.files for record in chain(removed, retained)))
        validation.check_no_linked_parent(self._request.output, targets, links)

    def _build_cleanup(self, kept: Iterable[Record], removed: list[Record], targets: set[str]) -> Cleanup:
        archived, sizes = [record for record in removed if record.status == "ok"], self._sizes
        kept = [*kept, *archived]
        links = {path for record in removed for path, size in record.files.items() if size == SYMLINK_SIZE}
        links = {path for path in links if sizes.get(path) == SYMLINK_SIZE}
        archived_links = links.intersection(path for record in archived for path in record.files)
        removed_paths = {path for record in removed for path in record.product_paths if path in sizes}
        stale_rows = {path for path in sizes if path.startswith(f"{ROWS}/")}
        stale_rows.difference_update(*(record.files for record in kept))
        return Cleanup(
            superseded_paths=sorted((removed_paths - links) | self._find_foreign_paths(targets)),
            archived_links=sorted(archived_links),
            archived_records=archived,
            deleted_paths=sorted((links - archived_links) | stale_rows),
            deleted_records=sorted(self._records.keys() - {record.path for record in kept}),
        )

    def _find_foreign_paths(self, targets: set[str]) -> set[str]:
        return {path for path in targets if path in self._sizes and path not in self._path_counts}

    def _list_target_paths(self, items: Sequence[Item]) -> set[str]:
        """Return the outputs of `items`, their output directories, and the files now in those."""
        paths = {path for item in items for path in _prefix_paths(self._job, item.outputs)}
        if directories := {
            path for item in items for path in _prefix_paths(self._job, item.output_directories)
        }:
            paths |= directories | {path for path in self._sizes if path.rpartition("/")[0] in directories}
        return paths


def _select_results(records: list[Record]) -> list[Record]:
    replaced = {path for record in records if record.is_committed for path in record.replaces}
    return [record for record in records if record.path not in replaced and not _is_row_only_failure(record)]


def _is_row_only_failure(record: Record) -> bool:
    """Return whether `record` failed without files. It conflicts with nothing, and later runs retry it."""
    return record.status == "failed" and not record.product_paths


def _scan_output(
    job: Job, output: OutputDirectory, records: list[Record], commits_ns: Mapping[str, int]
) -> tuple[dict[str, int], set[str]]:
    """Return the size of each published file by path, and the paths of the edited files.

    A file of the recorded size is hashed only if it is newer than its record and is not a media file.
    """
    hashed = {path: record for record in records for path in record.checksums if not job.is_media_path(path)}
    sizes, newer_paths = {}, []
    for directory in (*job.product_directories, ROWS):
        for name, size_bytes, modified_ns in list_files(output.root / directory):
            path = f"{directory}/{name}"
            sizes[path], record = size_bytes, hashed.get(path)
            if record and size_bytes == record.files[path] and modified_ns > commits_ns.get(record.path, 0):
                newer_paths.append(path)

    def is_edited(path: str) -> bool:
        with suppress(FileNotFoundError):  # A concurrent run may have moved it.
            return (output.root / path).compute_checksum() != hashed[path].checksums[path]
        return False

    resized = {path for each in records for path, size in each.files.items() if sizes.get(path, size) != size}
    return sizes, resized.union(compress(newer_paths, map_requests(is_edited, newer_paths, output.root)))


def _prefix_paths(job: Job, paths: Sequence[str]) -> list[str]:
    return [f"{directory}/{path}".rstrip("/") for directory in job.product_directories for path in paths]


def _find_keys_with_missing_sources(records: Sequence[Record], items: Sequence[Item]) -> set[str]:
    """Query only the local disk and the stores of `items`, because records hold no credentials."""
    filesystems = {source.prefix: source.filesystem for item in items for source in item.sources}
    filesystems.setdefault("", LocalFileSystem())
    locations = [
        (record.key, Location(filesystem, source.removeprefix(prefix), prefix))
        for prefix, filesystem in filesystems.items()
        for record in records
        for source in record.sources
        if (source.startswith(prefix) if prefix else not is_uri(source))
    ]
    remote_infos, keys = stat_many(location for _, location in locations), set()
    for key, location in locations:
        with suppress(OSError):  # An unreachable source is not known to be missing.
            info = location.get_info() if location.is_local else remote_infos.get(location)
            if info and info.type == FileType.NotFound:
                keys.add(key)
    return keys
