"""Validation of the run and the destination, and replacement of an earlier site."""

import json
from unittest.mock import Mock

import pytest

from cluster.errors import StartupError
from cluster.output.layout import OutputDirectory
from cluster.storage import parse_location
from jobs.reporting.driver import publish_site
from tests import labelled
from tests.jobs.reporting.test_site import write_run


def test_failed_publication_keeps_earlier_site(tmp_path, monkeypatch):
    destination = tmp_path / "site"
    locations = parse_location(str(destination)), parse_location(str(tmp_path / "out"))
    for name in ("old", "new"):
        labelled.write_files(tmp_path / name, {"index.html": name, "pages/1.html": name})
    publish_site(tmp_path / "old", *locations)
    with monkeypatch.context() as patch, pytest.raises(StartupError):
        patch.setattr(OutputDirectory, "publish_file", Mock(side_effect=OSError("disk failure")))
        publish_site(tmp_path / "new", *locations)
    assert [path.read_text() for path in destination.rglob("*.html")] == ["old", "old"]
    publish_site(tmp_path / "new", *locations)
    assert [path.read_text() for path in destination.rglob("*.html")] == ["new", "new"]
    assert not (destination / "superseded").exists()


@pytest.mark.parametrize("method", ["write_bytes", "publish_file"])
def test_write_failure_exits_with_2(steadytrack, tmp_path, monkeypatch, capsys, method):
    run = write_run(tmp_path / "out")
    monkeypatch.setattr(OutputDirectory, method, Mock(side_effect=OSError("disk failure")))
    assert steadytrack("report", "--input", run, "--output", tmp_path / "site", "--worst=0") == 2
    assert "disk failure" in capsys.readouterr().err


def test_unrelated_files_at_job_paths_are_accepted(steadytrack, tmp_path):
    files = dict.fromkeys(("run.json", "tables/a.csv", "superseded/a.txt"), "user data")
    run, site = write_run(tmp_path / "out"), labelled.write_files(tmp_path / "site", files)
    assert steadytrack("report", "--input", run, "--output", site, "--worst=0") == 0
    assert (site / "index.html").exists() and {name: (site / name).read_text() for name in files} == files


def test_site_replaces_only_report_files(steadytrack, tmp_path):
    run, site = write_run(tmp_path / "out"), tmp_path / "out/site"
    assert steadytrack("report", "--input", run, "--output", site, "--worst=1") == 0
    (site / "decisions.json").write_text("user data")
    assert list(site.glob("pages/*.svg"))
    assert steadytrack("report", "--input", run, "--output", site, "--worst=0") == 0
    assert not list(site.glob("pages/*.svg")) and (site / "decisions.json").read_text() == "user data"


@pytest.mark.parametrize(
    ("files", "output", "expected_message"),
    [
        ({"site/index.html": "user data"}, "site", "no report created it"),
        ({"site/pages/1.html": "user data"}, "site", "no report created it"),
        ({"out/_steadytrack/settings.json": "{}"}, "out", "no report created it"),
        ({}, "out/videos/site", "in the run's results"),
        ({"out/run.json": "{"}, "site", "run.json is missing or corrupt"),
        (
            {"out/run.json": json.dumps({"format_version": 2, "job": "", "state": "", "options": {}})},
            "site",
            "format_version 2; expected 1",
        ),
        ({"out/tables/clips/part-0.parquet": "truncated"}, "site", "part-0.parquet"),
    ],
)
def test_invalid_run_or_destination_is_rejected(
    steadytrack, tmp_path, capsys, files, output, expected_message
):
    write_run(tmp_path / "out")
    expected_files = labelled.read_files(labelled.write_files(tmp_path, files))
    assert steadytrack("report", "--input", tmp_path / "out", "--output", tmp_path / output) == 2
    assert expected_message in capsys.readouterr().err and labelled.read_files(tmp_path) == expected_files
