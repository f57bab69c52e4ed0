"""Retries of storage operations. A storage failure delays or aborts the run, and never fails an item."""

import itertools
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from cluster import formatting
from cluster.errors import GpuOutOfMemoryError, OutputFullError, RunAbortedError, redact_credentials
from cluster.faults.classification import is_out_of_space_error, is_transient_error, iterate_causes
from cluster.faults.policy import RetryPolicy
from cluster.faults.scratch import describe_scratch
from cluster.output.layout import PROBE
from cluster.output.ownership import OwnerFileMissingError, OwnerToken
from cluster.storage import Location

_MAX_ATTEMPTS = 4
_INITIAL_BACKOFF_S, _MAX_BACKOFF_S = 0.5, 5.0


@dataclass(frozen=True)
class StorageRetrier:
    """Retries operations on the output, and on the stores that hold `sources`."""

    owner_token: OwnerToken
    policy: RetryPolicy
    sources: Sequence[Location] = ()
    log_message: Callable[[str], None] = lambda message: None

    def call_with_retry[T](self, action: Callable[[], T]) -> T:
        """Call the idempotent `action`, up to 4 times with exponential backoff on transient storage errors.

        Raise `RunAbortedError` for a full disk, unavailable storage or lost ownership. Re-raise other errors.
        """
        for attempt_count in itertools.count(1):
            try:
                return action()
            except RunAbortedError, GpuOutOfMemoryError, MemoryError:
                raise
            except Exception as error:
                self._abort_if_out_of_space(error)
                was_unavailable = self.wait_until_available()
                if was_unavailable and attempt_count == _MAX_ATTEMPTS:
                    limits = f"{attempt_count} attempts (--store-wait-s={self.policy.store_wait_s:g})"
                    raise RunAbortedError(
                        redact_credentials(f"storage unavailable after {limits}: {error}")
                    ) from None
                is_transient = (
                    was_unavailable or is_transient_error(error) or isinstance(error, OwnerFileMissingError)
                )
                if attempt_count == _MAX_ATTEMPTS or not is_transient:
                    raise
            self._sleep_with_backoff(attempt_count)
        raise AssertionError

    def wait_until_available(self) -> bool:
        """Wait until the output and the sources respond, and return whether any was unavailable."""
        timeout_s, attempt_count = self.policy.store_wait_s, 0
        end_s, timeout = time.monotonic() + timeout_s, formatting.format_duration(timeout_s)
        while error := self._probe_output() or self._probe_sources():
            if time.monotonic() >= end_s:
                raise RunAbortedError(
                    redact_credentials(f"timed out after {timeout} (--store-wait-s): {error}")
                )
            if not attempt_count:
                self.log_message(redact_credentials(f"Waiting up to {timeout}: {error}"))
            self._sleep_with_backoff(attempt_count := attempt_count + 1)
        return attempt_count > 0

    def _sleep_with_backoff(self, attempt_count: int) -> None:
        backoff_s = _INITIAL_BACKOFF_S * 2 ** min(attempt_count - 1, 10)
        time.sleep(min(backoff_s, _MAX_BACKOFF_S, self.policy.store_wait_s))

    def _probe_output(self) -> str | None:
        try:
            self.owner_token.verify_ownership()
            self.owner_token.output.write_bytes(b"probe", PROBE)
        except OSError as error:
            self._abort_if_out_of_space(error)
            message = f"cannot write to the output {self.owner_token.output.root}: {error}"
            if is_transient_error(error) or isinstance(error, OwnerFileMissingError | FileNotFoundError):
                return message
            raise RunAbortedError(redact_credentials(message)) from None
        return None

    def _probe_sources(self) -> str | None:
        for source in {source.prefix: source for source in self.sources}.values():
            try:
                source.get_info()
            except (OSError, UnicodeEncodeError) as error:  # No store accepts a name that is not UTF-8.
                if isinstance(error, OSError) and is_transient_error(error):
                    return f"cannot read the input's store: {error}"
        return None

    def _abort_if_out_of_space(self, error: Exception) -> None:
        if any(isinstance(cause, OutputFullError) for cause in iterate_causes(error)):
            raise RunAbortedError(
                f"the output {self.owner_token.output.root} is full; free some space"
            ) from None
        if is_out_of_space_error(error):
            scratch = describe_scratch(self.policy.scratch_directory)
            raise RunAbortedError(f"{scratch} is full; free some space, or set --scratch") from None
