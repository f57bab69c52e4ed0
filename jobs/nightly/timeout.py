"""The timeout of a whole run."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager

from cluster.errors import RunAbortedError

_REPEAT_INTERVAL_S = 60
"""The interrupt repeats, in case a library suppresses the first one or the cleanup also hangs."""


@contextmanager
def enforce_timeout(timeout_minutes: float) -> Iterator[None]:
    """Interrupt the block after `timeout_minutes`, and raise `RunAbortedError`. Main thread only."""
    has_expired = False

    def handle_alarm(*_: object) -> None:
        nonlocal has_expired
        has_expired = True
        raise KeyboardInterrupt  # The only exception that interrupts a blocking call in Ray.

    previous_handler = signal.signal(signal.SIGALRM, handle_alarm)
    try:
        try:
            signal.setitimer(signal.ITIMER_REAL, 60 * timeout_minutes, _REPEAT_INTERVAL_S)
            yield
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
            signal.signal(signal.SIGALRM, previous_handler)
    except BaseException:
        if not has_expired:
            raise
    if has_expired:
        raise RunAbortedError(f"the run timed out (deadline_minutes = {timeout_minutes:g})")
