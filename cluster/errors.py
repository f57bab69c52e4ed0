"""Errors that a user can act on. Only their message is printed, with no traceback."""

import re


class StartupError(Exception):
    """Validation failed before any work was done."""


class ItemError(Exception):
    """One item is invalid. It is recorded as a failed row, and the run continues."""


class GpuOutOfMemoryError(Exception):
    """The GPU ran out of memory. The item is retried with a whole GPU."""


class RunAbortedError(Exception):
    """The run started but could not finish. Committed results are kept."""


class NonRetryableError(RunAbortedError):
    """The run was aborted by an error that a rerun would repeat."""


class OwnershipLostError(NonRetryableError):
    """A later run owns the same output, and completes the work."""


class OutputFullError(OSError):
    """The output is out of space, as opposed to the scratch disk, which has the same errno."""


# Removal of credentials from messages. Option parsing imports this, so it must import nothing heavy.

_URI_SCHEME = r"[A-Za-z][A-Za-z0-9+]+://"


def is_uri(text: str) -> bool:
    return re.match(_URI_SCHEME, text) is not None


def redact_credentials(text: str) -> str:
    """Return `text` without the user, password and query string of any URI in it."""
    text = re.sub(rf"({_URI_SCHEME})(?:[^/\s]*:\S*|[^/\s]*)@", r"\1", text)
    # A password with spaces, or a URI whose `//` was collapsed by path normalization.
    text = re.sub(rf"({_URI_SCHEME}?)[^/\s:]*:[^/\s][^/\n]*@", r"\1", text)
    return re.sub(rf"({_URI_SCHEME}?[^?\n]*)\?[^\s'\"]*", r"\1", text)


def redact_argument(text: str) -> str:
    """Return `text` without credentials, and without the path of any HTTP URL: a webhook's secret."""
    return re.sub(r"(?i)(https?://[^/\s]*/)[^\s'\"]+", r"\1...", redact_credentials(text))
