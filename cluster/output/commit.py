"""A worker's side of the commit protocol: work in scratch space, publish whole files, write the record."""

import functools
import os
import posixpath
import shutil
import time
import traceback
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from cluster.errors import GpuOutOfMemoryError, ItemError, RunAbortedError, redact_credentials
from cluster.faults.policy import RetryPolicy
from cluster.faults.scratch import create_scratch_directory, remove_stale_scratch
from cluster.faults.storage_retry import StorageRetrier
from cluster.job import Item, Job, Result, TaskContext
from cluster.listing import SYMLINK_SIZE, map_requests
from cluster.output.cleanup import Archive, Replacement
from cluster.output.layout import LABELS, OutputDirectory, compute_digest, get_record_path, get_rows_path
from cluster.output.ownership import OwnerToken
from cluster.output.records import FORMAT_VERSION, Record, Status, read_record, write_record
from cluster.output.tables import encode_rows
from cluster.storage import escape_surrogates, parse_location

_MAX_NAME_BYTES = 255


@dataclass(frozen=True)
class RunContext:
    """The state that all attempts of a run have in common."""

    job: Job
    owner_token: OwnerToken
    policy: RetryPolicy
    archive: Archive


@dataclass(frozen=True)
class EarlierResult:
    """The records that earlier runs wrote for an item that is to be recomputed."""

    record_paths: tuple[str, ...] = ()
    is_kept_on_failure: bool = False
    """Whether it is an intact result of the same source, which is kept if the item now fails."""


def run_attempt(
    context: RunContext,
    *,
    item: Item,
    cpu_count: int,
    earlier_result: EarlierResult | None = None,
    error: str | None = None,
) -> Record:
    """Process `item`, commit it as ok or failed, and return its record. Given an `error`, only commit that.

    Raise `RunAbortedError`, `GpuOutOfMemoryError` or `MemoryError` for errors that the item did not cause,
    and any other exception only if the failure cannot be stored either.
    """
    job, run_id, output = context.job, context.owner_token.run_id, context.owner_token.output
    _clear_scratch_once(context.policy.scratch_directory, run_id)
    storage = StorageRetrier(context.owner_token, context.policy, item.sources)
    stored = storage.call_with_retry(lambda: read_record(output, get_record_path(item.key, run_id)))
    if stored and stored.is_committed:  # Its worker died between the commit and the reply.
        return stored
    earlier_result, error = earlier_result or EarlierResult(), error or item.problem
    earlier_records = storage.call_with_retry(
        lambda: [record for path in earlier_result.record_paths if (record := read_record(output, path))]
    )
    record = Record(
        key=item.key,
        run_id=run_id,
        status="publishing",
        error=error and _sanitize_text(error),
        sources=[str(source) for source in item.sources],
        source_fingerprint=item.fingerprint,
        source_bytes=item.size_bytes,
        settings_digest=compute_digest(job.identity),
        cpus=cpu_count,
        auxiliary=item.auxiliary,
        format_version=FORMAT_VERSION,
        data_fingerprint=item.data_fingerprint,
        replaces=[each.path for each in earlier_records if each.is_committed],
    )
    replacement = Replacement(job, item, context.archive, earlier_records)
    transaction = _Transaction(job, item, storage, replacement, earlier_result.is_kept_on_failure, stored)
    if record.error is None:
        try:
            if job.warm_up:
                storage.call_with_retry(job.warm_up)
            return transaction.commit_item(record)
        except RunAbortedError, GpuOutOfMemoryError, MemoryError:
            raise
        except ItemError as exception:
            record = replace(record, error=_sanitize_text(str(exception)))
        except Exception as exception:
            error = _sanitize_text(f"{item.key}: {type(exception).__name__}: {exception}")
            record = replace(record, error=error, traceback=_sanitize_text(traceback.format_exc()))
    return transaction.commit_item(record)


def _sanitize_text(text: str) -> str:
    return escape_surrogates(redact_credentials(text))


@functools.cache
def _clear_scratch_once(scratch_root: str | None, run_id: str) -> None:
    """Clear once per worker and run. Each crash starts a new worker, which removes the dead one's files."""
    remove_stale_scratch(scratch_root)


@dataclass
class _Transaction:
    job: Job
    item: Item
    storage: StorageRetrier
    replacement: Replacement
    is_kept_on_failure: bool
    uncommitted: Record | None
    """The uncommitted record that is in the output now. The earlier files were archived before it."""

    def commit_item(self, record: Record) -> Record:
        started_s, call_with_retry = time.perf_counter(), self.storage.call_with_retry
        keep_earlier = record.error is not None and self.is_kept_on_failure and not self.uncommitted
        if keep_earlier := keep_earlier and call_with_retry(self.replacement.has_all_files):
            record = replace(record, error=f"{record.error} (the earlier result is kept)", replaces=[])
        with create_scratch_directory(self.storage.policy.scratch_directory) as directory:
            result = call_with_retry(lambda: self._process_item(record, directory / "work"))
            if keep_earlier:
                result = Result(rows=result.rows)
            if result.error is not None and record.error is None:
                if self.is_kept_on_failure and not self.uncommitted:
                    raise ItemError(result.error)
                record = replace(record, error=_sanitize_text(result.error))
            _check_paths_declared(self.item, result)
            # Retried separately, so that a storage outage here does not repeat the processing.
            published = call_with_retry(lambda: self._publish_result(record, result, keep_earlier))
        status: Status = "ok" if record.error is None else "failed"
        committed = replace(published, status=status, elapsed_s=time.perf_counter() - started_s)
        call_with_retry(lambda: write_record(self.storage.owner_token.output, committed))
        if not keep_earlier:
            with suppress(OSError):  # The commit is valid, and the driver also removes replaced records.
                call_with_retry(lambda: self.replacement.remove_earlier_result(committed))
        return committed

    def _process_item(self, record: Record, scratch_directory: Path) -> Result:
        if scratch_directory.exists():
            shutil.rmtree(scratch_directory)
        scratch_directory.mkdir()
        context = TaskContext(scratch_directory=scratch_directory, thread_count=record.cpus)
        if record.error is None:
            result = self.job.process_item(self.item, context)
            if (size_bytes := self.item.measure_source_bytes()) not in (None, self.item.size_bytes):
                sizes = f"from {self.item.size_bytes} to {size_bytes} bytes"
                raise ItemError(f"{self.item.key}: its source changed during the run, {sizes}; run again")
            return result
        return self.job.process_failure(self.item, context, record.error)

    def _publish_result(self, record: Record, result: Result, keep_earlier: bool) -> Record:
        """Publish the files and rows of `result`, and return `record` listing them, still uncommitted."""
        job, output = self.job, self.storage.owner_token.output
        tables = {table.name: table for table in job.tables}
        parts = {
            get_rows_path(record.key, record.run_id, name): encode_rows(rows, tables[name])
            for name, rows in result.rows.items()
        }
        files = {
            f"{job.product_path}/{path}": parse_location(str(file)) for path, file in result.files.items()
        }
        files |= {f"{LABELS}/{path}": files[f"{job.product_path}/{path}"] for path in result.changed_labels}
        contents = files | {f"{job.product_path}/{path}": source for path, source in result.copies.items()}
        links = {f"{job.product_path}/{path}": source for path, source in result.links.items()}
        _check_name_lengths(self.item, output, [*contents, *links])

        def inspect_file(path: str) -> tuple[str, int, str | None]:
            is_hashed = path in files or not job.is_media_path(path)
            return (
                path,
                contents[path].get_info().size,
                contents[path].compute_checksum() if is_hashed else None,
            )

        source_store = next(iter(result.copies.values()), parse_location("/"))
        inspected = list(map_requests(inspect_file, contents, source_store))
        sizes = {path: len(content) for path, content in parts.items()} | dict.fromkeys(links, SYMLINK_SIZE)
        sizes |= {path: size_bytes for path, size_bytes, _ in inspected}
        checksums = {path: checksum for path, _, checksum in inspected if checksum}
        record = replace(record, files=sizes, checksums=checksums)

        self.storage.owner_token.verify_ownership()
        if self.uncommitted:
            self.replacement.discard_files(self.uncommitted.files.keys() - sizes.keys())
        elif not keep_earlier:
            self.replacement.archive_files(contents)
        if sizes:
            write_record(output, record)
            self.uncommitted = record
        new_paths = [path for path in contents if path not in self.replacement.identical_paths]
        output.run_requests(lambda path: output.copy_file(contents[path], path), new_paths)
        for path, source in links.items():
            output.create_link(source, path)
        for path, content in parts.items():
            output.write_bytes(content, path)
        return record


def _check_name_lengths(item: Item, output: OutputDirectory, paths: Iterable[str]) -> None:
    for name in map(posixpath.basename, paths if output.root.is_local else ()):
        if (length := len(os.fsencode(name))) > _MAX_NAME_BYTES:
            problem = f"its output name {name} has {length} bytes, and the limit is {_MAX_NAME_BYTES}"
            raise ItemError(f"{item.key}: {problem}; shorten the source's name")


def _check_paths_declared(item: Item, result: Result) -> None:
    # Only declared paths were checked against the sources and the other items.
    paths = {*result.files, *result.copies, *result.links}.difference(item.outputs, item.output_directories)
    if undeclared := [path for path in paths if posixpath.dirname(path) not in item.output_directories]:
        raise ValueError(f"not among the item's outputs: {', '.join(sorted(undeclared))}")
