from contextlib import nullcontext
from functools import partial

import pytest

from cluster.execution.executor import SerialExecutor
from jobs import cli
from jobs.command import batch


@pytest.fixture
def steadytrack(monkeypatch):
    """A function that runs the command in this process, without Ray, and returns its exit status."""
    monkeypatch.setattr(batch, "open_ray_session", lambda address, cpu_count: nullcontext(SerialExecutor()))

    def run_cli(*arguments):
        try:
            return cli.main(list(map(str, arguments)))
        except SystemExit as error:
            return error.code

    return run_cli


@pytest.fixture
def stabilize(steadytrack):
    return partial(steadytrack, "stabilize")
