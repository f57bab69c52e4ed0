from contextlib import nullcontext

import pyarrow.parquet as pq
import pytest

from cluster.execution.executor import SerialExecutor
from jobs.nightly import batch, page

STABILIZE_CASE = "[stabilize.a]\ngenerated = { frames = 20, width_px = 192 }\nspeed_repeats = 0\n"
CLEAN_CASE = '[clean.a]\ngenerated = { frames = 30, width_px = 256 }\nfaults = ["spike"]\n'
TRACK_CASE = '[track.a]\ngenerated = { frames = 12, width_px = 160 }\ntracker = "static"\n'


@pytest.fixture
def run_suite(steadytrack, monkeypatch, tmp_path):
    """Return a function that runs a suite's TOML into tmp_path/out, without Ray or plots."""
    monkeypatch.setattr(batch, "open_ray_session", lambda address, cpus: nullcontext(SerialExecutor()))
    monkeypatch.setattr(page, "plot_trend", lambda rows: "")

    def run_command(suite, *flags):
        (tmp_path / "suite.toml").write_bytes(suite if isinstance(suite, bytes) else suite.encode())
        return steadytrack(
            "nightly", "--input", tmp_path / "suite.toml", "--output", tmp_path / "out", *flags
        )

    return run_command


@pytest.fixture
def read_last_run(tmp_path):
    """Return a function that reads the latest run's history rows, by metric."""

    def read_rows():
        rows = pq.read_table(tmp_path / "out/tables/history").to_pylist()
        return {row["metric"]: row for row in rows if row["run"] == max(row["run"] for row in rows)}

    return read_rows
