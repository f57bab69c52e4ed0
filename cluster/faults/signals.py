"""Conversion of SIGTERM to `KeyboardInterrupt`, so that it stops a run as Ctrl-C does."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType


class SigtermHandler:
    """Records that it was called, since Ray re-raises any interrupt as a plain `KeyboardInterrupt`."""

    is_triggered = False

    def __call__(self, signal_number: int, frame: FrameType | None) -> None:
        if not self.is_triggered:  # Schedulers repeat the signal, which must not interrupt the cleanup.
            self.is_triggered = True
            raise KeyboardInterrupt


_active_handlers: list[SigtermHandler] = []


@contextmanager
def install_sigterm_handler(handler: SigtermHandler) -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    _active_handlers.append(handler)
    previous_handler = signal.signal(signal.SIGTERM, handler)
    try:
        yield
    finally:
        _active_handlers.pop()
        signal.signal(signal.SIGTERM, previous_handler)


def restore_sigterm_handler() -> None:
    """Reinstall the active handler, which `ray.init` replaces with its own."""
    if _active_handlers and threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, _active_handlers[-1])
