import re
import shlex
from pathlib import Path

import pytest
import yaml

from cluster.faults.policy import compute_work_timeout_s
from cluster.storage import parse_location
from jobs.command.main import parse_options
from jobs.nightly.cases import prepare_case
from jobs.nightly.options import NightlyOptions
from jobs.nightly.regression import METRICS
from jobs.nightly.suite import Suite, read_suite
from tests import labelled
from tests.jobs.nightly.conftest import CLEAN_CASE, STABILIZE_CASE, TRACK_CASE

REPOSITORY_ROOT = Path(__file__).parents[3]
MANUAL = REPOSITORY_ROOT / "docs/guides/nightly.md"


@pytest.mark.parametrize(
    ("suite", "expected_message"),
    [
        ("", "expected at least one [stabilize.NAME]"),
        ("deadline_minutes = 1,5", "line 1"),
        (TRACK_CASE.encode("utf-16"), "save it as UTF-8"),
        ('[stabilize]\ninput = "a"', "stabilize.input: expected a table"),
        (TRACK_CASE + "wieghts = 1", "track.a.wieghts: unknown key"),
        (TRACK_CASE + 'input = "a"', "exactly one of input and generated"),
        (TRACK_CASE + "tolerances.sucess = 1", "unknown metric sucess"),
        (TRACK_CASE + "tolerances.precision = nan", "track.a.tolerances.precision"),
        (TRACK_CASE + 'tolerances.precision = "0.1"', "track.a.tolerances.precision"),
        (TRACK_CASE + "tolerances.harmed = 0.1", "harmed is not a metric of track.a"),
        (TRACK_CASE.replace("static", "siamfc"), "siamfc requires weights or training_run"),
        (TRACK_CASE + 'weights = "a"', "static does not accept weights"),
        (STABILIZE_CASE + "options.strength = 99", "from 0 to 10"),
        (STABILIZE_CASE + "options.strenght = 2", "options.strenght: unknown option"),
        (CLEAN_CASE + "options.flag_only = true", "options.flag_only must be false"),
    ],
)
def test_invalid_suite_error_names_file_and_cause(run_suite, tmp_path, capsys, suite, expected_message):
    assert run_suite(suite) == 2
    message = capsys.readouterr().err
    assert "suite.toml" in message and expected_message in message
    assert not (tmp_path / "out").exists()


def test_default_and_documented_suites_are_valid(tmp_path):
    assert all(case.generated for case in read_suite("default").cases.values())
    (example,) = re.findall(r"```toml\n(.*?)```", MANUAL.read_text(), re.DOTALL)
    (tmp_path / "suite.toml").write_text("\ufeff" + example, newline="\r\n")
    suite = read_suite(str(tmp_path / "suite.toml"))
    assert suite.tolerances["track.ours"] == {"cpu_ratio": 0.75, "success_auc": 0.01}
    assert suite.resolve_path("clips") == str(tmp_path / "clips")


def test_measurement_item_keeps_input_timeout(tmp_path):
    suite = '[track.a]\ninput = "in"\ntracker = "static"\n'
    labelled.write_files(tmp_path, {"suite.toml": suite})
    labelled.write_files(tmp_path / "in", labelled.build_lasot())
    (item,) = prepare_case(
        read_suite(str(tmp_path / "suite.toml")), "track.a", parse_location(str(tmp_path / "out"))
    ).items
    assert item.timeout_s == compute_work_timeout_s(item.size_bytes) > 0


def test_relative_path_keeps_suite_uri_query():
    unused_fields = dict.fromkeys(
        ["deadline_minutes", "stale_after_hours", "cases", "definitions", "tolerances"]
    )
    suite = Suite(source="s3://bucket/a/suite.toml?region=x", **unused_fields)
    assert suite.resolve_path("../b/100% c") == "s3://bucket/b/100%25%20c?region=x"


def test_manual_lists_default_tolerances():
    rows = re.findall(r"^\| (`.+`) \| ([+-][\d.]+%?) \|$", MANUAL.read_text(), re.MULTILINE)
    documented = [(name.strip("`"), tolerance) for names, tolerance in rows for name in names.split(", ")]
    expected = []
    for name, metric in METRICS.items():
        magnitude = f"{metric.tolerance:.0%}" if metric.is_relative else str(metric.tolerance)
        expected.append((name, f"{'-' if metric.higher_is_better else '+'}{magnitude}"))
    assert sorted(documented) == sorted(expected)


def test_schedules_use_valid_options_and_forbid_overlap():
    cron_job = yaml.safe_load((REPOSITORY_ROOT / "cluster/deploy/nightly-cronjob.yaml").read_text())["spec"]
    job = cron_job["jobTemplate"]["spec"]
    assert (cron_job["concurrencyPolicy"], job["backoffLimit"]) == ("Forbid", 0)
    cron_line = shlex.split((REPOSITORY_ROOT / "cluster/deploy/nightly.crontab").read_text().splitlines()[-1])
    assert cron_line[5:7] == ["flock", "--nonblock"]
    for command in (
        job["template"]["spec"]["containers"][0]["command"],
        cron_line[-1].partition(">")[0].split(),
    ):
        assert "--no-wait" not in command
        assert parse_options(NightlyOptions, command[command.index("nightly") + 1 :]).input.count(".toml")
