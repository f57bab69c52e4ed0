"""Helpers for the servers that tests start: loopback port allocation and readiness polling."""

import socket
import time
from contextlib import ExitStack, suppress


def find_free_ports(count):
    with ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [listener.getsockname()[1] for listener in sockets]


def wait_for_server(condition, process, log):
    """Poll until `condition()` is true, ignoring `OSError`. Fail with `log` if `process` exits first."""
    end_s = time.monotonic() + 180
    while True:
        with suppress(OSError):
            if condition():
                return
        assert process.poll() is None and time.monotonic() < end_s, log.read_text()[-3000:]
        time.sleep(0.1)
