"""Standard streams that redact credentials, and distinguish a closed stdout from other broken pipes."""

import io
import os
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import Any, TextIO, cast

from cluster.errors import redact_credentials


class StdoutClosedError(BrokenPipeError):
    """The reader of standard output has exited, as under `| head`."""


class _RedactingStream:
    """A proxy for `stream`. A broken pipe raises only if `is_stdout`: a closed stderr aborts no run."""

    def __init__(self, stream: TextIO, *, is_stdout: bool) -> None:
        self._stream, self._is_stdout = stream, is_stdout

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        self._call_stream_method(self._stream.write, redact_credentials(text))
        return len(text)

    def flush(self) -> None:
        self._call_stream_method(self._stream.flush)

    def _call_stream_method(self, method: Callable[..., object], *arguments: str) -> None:
        try:
            method(*arguments)
        except BrokenPipeError as error:
            # Otherwise the interpreter's flush at exit fails again, and changes the exit status.
            with open(os.devnull, "wb") as null_device:  # noqa: PTH123
                os.dup2(null_device.fileno(), self._stream.fileno())
            if self._is_stdout:
                raise StdoutClosedError(*error.args) from None


@contextmanager
def redact_standard_streams() -> Iterator[None]:
    """Redact what is printed or logged, and the traceback of an exception that ends the process."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # An unencodable file name must not abort a run.
        sys.stdout.reconfigure(errors="backslashreplace")
    with (
        redirect_stdout(sys.stdout and cast(TextIO, _RedactingStream(sys.stdout, is_stdout=True))),
        redirect_stderr(sys.stderr and cast(TextIO, _RedactingStream(sys.stderr, is_stdout=False))),
    ):
        try:
            yield
        except Exception:
            sys.excepthook = _print_redacted_traceback
            raise


def _print_redacted_traceback(_type: object, error: BaseException, _traceback: object) -> None:
    print(redact_credentials("".join(traceback.format_exception(error))), end="", file=sys.stderr)
