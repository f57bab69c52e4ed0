"""The history table: one write-once Parquet file per run, so killed or overlapping runs corrupt no other."""

import hashlib
import subprocess
import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from cluster.errors import StartupError
from cluster.job import Row
from cluster.listing import list_file_sizes
from cluster.output.layout import TABLES, OutputDirectory
from cluster.output.tables import build_versioned_schema, encode_rows
from jobs.command.batch import get_software_versions
from jobs.nightly.tables import HISTORY

_SOURCE_ROOT = Path(__file__).resolve().parents[2]
_PACKAGES = ("cluster", "jobs", "trackclean", "vstab")
_DIRECTORY = f"{TABLES}/{HISTORY.name}"
_SCHEMA = build_versioned_schema(HISTORY)


def append_run(output: OutputDirectory, rows: list[Row]) -> None:
    content = encode_rows(rows, replace(HISTORY, schema=_SCHEMA))
    output.write_bytes(content, f"{_DIRECTORY}/{rows[0]['run']}.parquet")


def list_run_names(output: OutputDirectory) -> list[str]:
    """Return the names of the runs in `output`, oldest first."""
    files = list_file_sizes(output.root / _DIRECTORY)
    return sorted(name.removesuffix(".parquet") for name in files if name.endswith(".parquet"))


def read_run(output: OutputDirectory, name: str) -> list[Row]:
    """Return the rows of the run `name`. Raise `StartupError` for a corrupt or incompatible file."""
    location = output.root / f"{_DIRECTORY}/{name}.parquet"
    try:
        table = pq.ParquetFile(pa.BufferReader(location.read_bytes())).read()
    except (OSError, pa.ArrowException) as error:
        raise StartupError(f"{location} cannot be read: {error}") from None
    if table.schema.metadata != _SCHEMA.metadata or not len(table):
        raise StartupError(f"{location} is not a run in format version {HISTORY.format_version}")
    return table.to_pylist()


def read_recent_runs(output: OutputDirectory, run_count: int) -> list[list[Row]]:
    """Return the rows of the last `run_count` runs, oldest first, skipping unreadable files."""
    runs = []
    for name in list_run_names(output)[-run_count:]:
        try:
            runs.append(read_run(output, name))
        except StartupError as error:  # One corrupt file must not fail every later run.
            print(f"warning: {error}", file=sys.stderr)
    return runs


def compute_version_columns() -> dict[str, str | None]:
    """Return the columns that identify the code. The hash also works without git: in a wheel or a Ray job."""
    code_hash = hashlib.sha256()
    for file in sorted(file for package in _PACKAGES for file in (_SOURCE_ROOT / package).rglob("*.py")):
        content = bytes(file.relative_to(_SOURCE_ROOT)) + b"\0" + file.read_bytes()
        code_hash.update(hashlib.sha256(content).digest())
    version = get_software_versions().get("steadytrack")
    return {"version": version, "commit": _read_git_commit(), "code_sha256": code_hash.hexdigest()}


def _read_git_commit() -> str | None:
    if (_SOURCE_ROOT / ".git").exists():
        with suppress(OSError, subprocess.SubprocessError):
            command = ["git", "rev-parse", "HEAD"]
            return subprocess.check_output(command, cwd=_SOURCE_ROOT, text=True, timeout=30).strip()
    return None
