import inspect
import json
import re
import subprocess
import sys
from dataclasses import is_dataclass
from importlib import import_module
from pathlib import Path

import pytest

from benchmarks.__main__ import Options, select_cases, time_case
from benchmarks.suite.case import Baseline, Case, Comparison
from benchmarks.suite.results import print_rows
from jobs.cli import VERBS
from vstab import Warp

ROOT = Path(__file__).parents[2]
PACKAGES = ("vstab", "vstab.metrics", "trackclean", "trackclean.datasets")


def list_public_calls():
    """Yield the names that the packages export or the manual imports, except exceptions and record types."""
    imports = {(package, name) for package in PACKAGES for name in import_module(package).__all__}
    for page in ROOT.glob("docs/**/*.md"):
        for module, names in re.findall(
            r"^from ((?:vstab|trackclean)\S*) import (.+)", page.read_text(), re.M
        ):
            imports |= {(module, name) for name in names.split(", ")}
    for module, name in imports:
        member = getattr(import_module(module), name)
        if inspect.isfunction(member) or not (is_dataclass(member) or issubclass(member, Exception | tuple)):
            yield name
    yield from (name for name in vars(Warp) if re.match("points_|boxes_|filled_", name))


@pytest.fixture(scope="module")
def cases():
    return select_cases(Options())


def test_cases_cover_all_subcommands(cases):
    assert {case.name.split()[1] for group, case in cases if group == "jobs"} == set(VERBS)


def test_cases_cover_all_public_calls(cases):
    calls = set(list_public_calls())
    assert {"stabilize_file", "VideoReader", "boxes_to_steady"} <= calls
    timed = {word for group, case in cases if group != "startup" for word in re.findall(r"\w+", case.name)}
    assert calls - timed == set()


def test_command_prints_table_and_writes_json(tmp_path):
    options = ["--groups", "datasets", "--cases", "read_video, LaSOT, 10 videos", "--seconds", "0"]
    options += ["--work", tmp_path, "--json", tmp_path / "rows.json"]
    command = [sys.executable, "-m", "benchmarks", *options]
    stdout = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True).stdout
    (row,) = json.loads((tmp_path / "rows.json").read_text())
    assert (row["case"], row["rival"], row["units"]) == ("read_video", "numpy.loadtxt", 10)
    assert row["ratio"] == pytest.approx(row["ours_cpu_s"] / row["rival_cpu_s"])
    assert f"| {row['ratio']:.2f} |" in stdout


def test_failed_workload_reports_error_in_row(capsys):
    def raise_error():
        raise SystemExit("it is not installed")

    peer = Baseline("peer", raise_error, is_peer=True)
    failing_peer = Case("one", "none", lambda inputs: Comparison(list, [peer]))
    failing_subject = Case("two", "none", lambda inputs: Comparison(raise_error, [Baseline("bound", list)]))
    rows = [row for case in (failing_peer, failing_subject) for row in time_case("group", case, None, 0)]
    print_rows("group", rows)
    assert [row.ours_cpu_s is None for row in rows] == [False, True]
    assert capsys.readouterr().out.count("not timed: it is not installed") == 2
