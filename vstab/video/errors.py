"""Errors and warnings about input videos."""

from collections.abc import Iterator


class VideoError(Exception):
    """An input video is unusable. The message names the file and the cause.

    System failures, such as a full disk, raise `OSError` instead.
    """


class DamagedVideoError(VideoError):
    """Some frames are missing, corrupt or of another size. `salvage=True` keeps those that decode."""


class WarningLog:
    """Unique warnings about a clip that was processed successfully, in insertion order."""

    def __init__(self) -> None:
        self._messages: dict[str, None] = {}

    def add(self, message: str) -> None:
        self._messages[message] = None

    def __iter__(self) -> Iterator[str]:
        return iter(self._messages)
