import gzip
import json
import os
import tarfile
from contextlib import nullcontext
from pathlib import Path

import pytest

from cluster.execution.executor import SerialExecutor
from jobs.nightly import batch as nightly_batch
from jobs.sweep import driver as sweep_driver
from tests.jobs.conftest import steadytrack  # noqa: F401
from tests.jobs.training.conftest import without_ray  # noqa: F401

ARCHIVE = Path(__file__).with_name("release-0.2.0.tar.xz")
ARCHIVED_ROOT = "/data/"


@pytest.fixture
def root(tmp_path):
    """The extracted archive, as if version 0.2.0 had run in this directory instead of `ARCHIVED_ROOT`.

    Link targets and paths in JSON state are rewritten. Parquet files are not, since records hold their sizes.
    """
    root = tmp_path.resolve() / "data"

    def relocate_link(member, destination):
        target = member.linkname.replace(ARCHIVED_ROOT, f"{root}/")
        return tarfile.tar_filter(member.replace(linkname=target, uid=None, gid=None), destination)

    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(root, filter=relocate_link)
    for file in [*root.rglob("*.json"), *root.rglob("*.json.gz")]:
        open_file, mtime_ns = gzip.open if file.suffix == ".gz" else open, file.stat().st_mtime_ns
        with open_file(file, "rt") as stream:
            text = stream.read()
        with open_file(file, "wt") as stream:
            stream.write(text.replace(f'"{ARCHIVED_ROOT}', f'"{root}/'))
        os.utime(file, ns=(mtime_ns, mtime_ns))
    return root


@pytest.fixture
def expected(root):
    """The command lines and values that generate_archive.py stored."""
    return json.loads((root / "expected.json").read_text())


@pytest.fixture
def rerun(steadytrack, expected, monkeypatch):  # noqa: F811
    """Repeat the command that wrote an output, with extra flags and no Ray. Returns the exit status."""
    for module in (nightly_batch, sweep_driver):
        monkeypatch.setattr(module, "open_ray_session", lambda address, cpus: nullcontext(SerialExecutor()))
    return lambda name, *flags: steadytrack(*expected["commands"][name], *flags)
