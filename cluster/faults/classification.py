"""Classification of errors as out-of-space or transient. Libraries wrap both in their own exceptions."""

import errno
import re
from collections.abc import Iterator

_OUT_OF_SPACE_ERRNOS = (errno.ENOSPC, errno.EDQUOT)
_OUT_OF_SPACE_PATTERN = re.compile(
    r"No space left on device|Disk quota exceeded|StorageFull|QuotaExceeded|InsufficientStorage"
)
_TRANSIENT_ERRNOS = (
    errno.ECONNABORTED,
    errno.ECONNREFUSED,
    errno.ECONNRESET,
    errno.EHOSTDOWN,
    errno.EHOSTUNREACH,
    errno.EIO,
    errno.ENETDOWN,
    errno.ENETUNREACH,
    errno.ENOTCONN,
    errno.ESTALE,
    errno.ETIMEDOUT,
)
# pyarrow's object store errors have no errno, only the message of the store's client library.
_OBJECT_STORE_PATTERN = re.compile(r"AWS Error|google::cloud::Status|Azure Error")
_PERMANENT_PATTERN = re.compile(r"ACCESS_DENIED|PERMISSION_DENIED|NO_SUCH_KEY|InvalidObjectState")


def iterate_causes(error: BaseException | None) -> Iterator[BaseException]:
    """Yield `error` and its chained exceptions, even if it was raised `from None`."""
    while error is not None:
        yield error
        error = error.__cause__ or error.__context__


def is_out_of_space_error(error: BaseException) -> bool:
    return any(
        getattr(cause, "errno", None) in _OUT_OF_SPACE_ERRNOS or _OUT_OF_SPACE_PATTERN.search(str(cause))
        for cause in iterate_causes(error)
    )


def is_transient_error(error: BaseException) -> bool:
    """Return whether `error` means that storage was unavailable, rather than that it rejected a request."""
    return any(
        # PyAV's errors have an errno too, but it describes the file's content.
        (cause.errno in _TRANSIENT_ERRNOS and type(cause).__module__ == "builtins")
        or (_OBJECT_STORE_PATTERN.search(str(cause)) and not _PERMANENT_PATTERN.search(str(cause)))
        for cause in iterate_causes(error)
        if isinstance(cause, OSError)
    )
