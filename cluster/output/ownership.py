"""Output ownership: the last run to start may write. There is no lock, so none can become stale."""

import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Self

from pyarrow.fs import FileSelector, FileType

from cluster.errors import OwnershipLostError, RunAbortedError, redact_credentials
from cluster.job import Producer
from cluster.listing import list_file_sizes
from cluster.output import validation
from cluster.output.layout import OWNER, SUPERSEDED, OutputDirectory
from cluster.output.metadata import write_settings
from cluster.storage import translate_storage_errors

_BACKUP_PREFIX = "before-"


class OwnerFileMissingError(OSError):
    """The output was deleted or unmounted."""


@dataclass(frozen=True)
class OwnerToken:
    """A run's fencing token for `output`."""

    output: OutputDirectory
    run_id: str
    previous_run_id: str | None

    @classmethod
    def from_output(cls, output: OutputDirectory, run_id: str | None = None) -> Self:
        """Return a token for `output`, with a random `run_id` by default. Write nothing."""
        return cls(output, run_id or uuid.uuid4().hex[:16], output.read_json(OWNER))

    def claim_output(self) -> None:
        self.output.write_json(self.run_id, OWNER)

    def verify_ownership(self) -> None:
        """Raise `OwnershipLostError` if a later run has claimed the output."""
        if (owner := self.output.read_json(OWNER)) is None:
            raise OwnerFileMissingError(f"{OWNER} is missing")
        # A network filesystem's cache can briefly show another node the previous owner.
        if owner not in (self.run_id, self.previous_run_id):
            raise OwnershipLostError(
                f"another run has taken over the output {self.output.root}, so this one stopped"
            )


@dataclass(frozen=True)
class FencedOutput(OutputDirectory):
    """Verifies ownership before each change. For writes outside the commit protocol."""

    owner_token: OwnerToken

    @property
    def backup_directory(self) -> str:
        return f"{SUPERSEDED}/{_BACKUP_PREFIX}{self.owner_token.run_id}"

    def move_to_backup(self, paths: Iterable[str]) -> None:
        """Move those of `paths` that exist into `backup_directory`, in order."""
        for path in paths:
            if (self.root / path).exists():
                self.move_file(path, f"{self.backup_directory}/{path}")

    def delete_backups(self) -> None:
        """Delete every run's backup directory. Call this only after the replacement is committed."""
        selector = FileSelector((self.root / SUPERSEDED).path, allow_not_found=True)
        for info in self.root.filesystem.get_file_info(selector):
            if info.type == FileType.Directory and info.base_name.startswith(_BACKUP_PREFIX):
                directory = f"{SUPERSEDED}/{info.base_name}"
                for name in list_file_sizes(self.root / directory):
                    self.delete_file(f"{directory}/{name}")
                    self.remove_empty_parents([f"{directory}/{name}"])

    @contextmanager
    def _guard_change(self) -> Iterator[None]:
        self.owner_token.verify_ownership()
        with super()._guard_change():
            yield


@contextmanager
def open_output(
    producer: Producer,
    output: OutputDirectory,
    *,
    validate: Callable[[], object] = lambda: None,
    initialize: Callable[[FencedOutput], object] = lambda output: None,
    on_error: Callable[[BaseException], object] = lambda error: None,
    exclusive: bool = True,
    check_files: bool = True,
) -> Iterator[FencedOutput]:
    """Validate, claim and initialise `output` for `producer`, and yield it fenced.

    Args:
        validate: Further checks. They precede the claim, so that a rejected run stops no other.
        initialize: Called after the claim, while the stored settings are still the earlier run's.
        on_error: Records an error of the block, unless ownership is lost. Its storage errors are ignored.
        exclusive: If false, runs of `producer` share one token and the staging directory, and may overlap.
        check_files: If false, `validate` replaces the check for a user's files at a job's standard paths.

    Raises:
        StartupError: The output is not the producer's, or a storage error occurred before the block.
        RunAbortedError: The block raised `OSError`.
    """
    with translate_storage_errors(f"write to the output {output.root}"):
        validate()
        if check_files:
            validation.check_no_foreign_files(producer, output)
        validation.check_same_job(producer, output)
        (owner_token := OwnerToken.from_output(output, None if exclusive else producer.name)).claim_output()
        fenced_output = FencedOutput(output.root, owner_token)
        if exclusive:
            output.clear_staging()
        initialize(fenced_output)
        write_settings(producer, fenced_output)
    try:
        try:
            yield fenced_output
        except OSError as error:
            raise RunAbortedError(
                redact_credentials(f"cannot write to the output {output.root}: {error}")
            ) from None
    except BaseException as error:
        if not isinstance(error, OwnershipLostError):
            with suppress(OSError, OwnershipLostError):
                on_error(error)
        raise
