"""`clean --decisions`, with a stub cleaner that shifts each track's second box."""

import json
import re

import numpy as np
import pytest

from jobs.command.tables import list_box_columns
from jobs.reporting import driver
from tests import labelled
from tests.cluster.fake_store import locate_in_fake_store
from tests.jobs.clean.conftest import LABEL_PATH, build_decision
from tests.labelled import BOXES, LAYOUT_BUILDERS, ROWS


def read_statuses(job):
    return [row["fate"] for row in job.read_rows("decisions")]


def read_review_queue(site):
    (page,) = (text for file in site.glob("pages/*.html") if 'id="queue"' in (text := file.read_text()))
    return json.loads(re.search(r'id="queue"[^>]*>(.*)</script>', page)[1])["cards"]


@pytest.mark.parametrize("layout", [*LAYOUT_BUILDERS, "video_file"])
def test_rejecting_review_queue_restores_labels(job, steadytrack, tmp_path, layout):
    job.write_layout(layout)
    assert job.run() == 0 and job.list_changed_paths()
    assert steadytrack("report", "--input", job.output, "--output", tmp_path / "site", "--worst=0") == 0
    cards = read_review_queue(tmp_path / "site")
    assert all([bool(panel.get("image")) for panel in card["panels"]] == [True] * 4 for card in cards)
    assert job.run({}, *job.write_decisions(*({**card, "action": "reject"} for card in cards))) == 0
    assert not job.list_changed_paths() and set(read_statuses(job)) == {"applied"}


@pytest.mark.usefixtures("fake_object_store")
def test_report_reads_object_store_and_lists_undecided_boxes_first(job, steadytrack, tmp_path, monkeypatch):
    monkeypatch.setattr(driver, "parse_location", locate_in_fake_store)
    files = labelled.build_lasot() | labelled.build_lasot("kite-22")
    assert job.run(files, *job.write_decisions(build_decision(2, "reject"))) == 0
    location_options = ["--input", job.output, "--output", tmp_path / "site", "--source", job.input]
    assert steadytrack("report", *location_options, "--worst=0") == 0
    cards = read_review_queue(tmp_path / "site")
    assert [card["sequence"] for card in cards] == ["kite-22", "kite-21"] and "image" in cards[0]["panels"][0]


def test_decisions_persist_and_reprocess_only_their_video(job, capsys):
    assert job.run(labelled.build_lasot() | labelled.build_lasot("kite-22")) == 0
    unaffected_mtime_ns = (job.dataset / "kite/kite-22/groundtruth.txt").stat().st_mtime_ns
    decisions = (
        build_decision(2, "reject"),
        build_decision(3, "redraw", [5, 6, 7.2, 8]),
        build_decision(4, "accept", [9, 9, 9, 9]),
    )
    assert job.run({}, *job.write_decisions(*decisions)) == 0
    expected_lines = [*ROWS.split()[:2], "5,6,7,8", "9,9,9,9"]
    assert job.read_label_lines() == expected_lines and len(job.measured_track_counts) == 2
    assert (job.dataset / "kite/kite-22/groundtruth.txt").stat().st_mtime_ns == unaffected_mtime_ns
    after_boxes = [[row[name] for name in list_box_columns("after")] for row in job.read_rows("boxes")[:4]]
    assert np.array_equal(after_boxes, np.loadtxt(expected_lines, delimiter=","))
    for options in ([], ["--method=paper", "--overwrite"], ["--labels-only", "--overwrite"]):
        assert job.run({}, *options) == 0 and job.read_label_lines() == expected_lines
    assert job.run({}, "--overwrite", *job.write_decisions()) == 0
    assert job.read_label_lines()[1:] == ["14,25,30,20", *ROWS.split()[2:]]
    assert "3 earlier decisions" in capsys.readouterr().out


def test_mismatched_decisions_are_reported_and_not_applied(job, capsys):
    files = labelled.build_lasot(rows=ROWS.replace("11,21", "11,20"), occluded="0,0,0,1")
    decisions = [
        build_decision(1, "redraw", [10.1, 20, 30, 20]),
        build_decision(2, "reject"),
        build_decision(4, "accept", [1, 1, 9, 9]),
    ]
    decisions += [build_decision(0, "reject"), build_decision(2, "reject", sequence="kite-9")]
    assert job.run(files, *job.write_decisions(*decisions)) == 0
    assert job.read_label_lines() == ["10,20,30,20", "14,24,30,20", *ROWS.split()[2:]]
    assert read_statuses(job) == ["original_changed", "no_effect", "original_changed", "original_changed"]
    message = capsys.readouterr().out
    assert "5 decisions: 0 applied" in message
    assert "kite-21 frame 2" in message and "kite-9 frame 2" in message


def test_decisions_change_evaluation_split_only_with_option(job):
    files = labelled.build_lasot() | {"testing_set.txt": "kite-21\n"}
    assert (
        job.run(
            files,
            *job.write_decisions(build_decision(2, "reject"), build_decision(3, "redraw", [5, 6, 7, 8])),
        )
        == 0
    )
    assert not job.list_changed_paths() and read_statuses(job) == ["applied", "held_back"]
    assert job.run({}, "--change-evaluation-splits", "--overwrite") == 0
    assert job.read_label_lines()[1:3] == ["11,21,30,20", "5,6,7,8"]


@pytest.mark.parametrize(
    ("decisions", "cause"),
    [
        ([build_decision(2, "keep")], "decision 1: action: Input should be 'accept'"),
        ([build_decision(2, "redraw")], "box must have an area"),
        ([build_decision(2, "redraw", [1, 1, float("nan"), 1])], "box: Input should be a finite number"),
        ([build_decision(2, "redraw", [1, 1, 0, 1])], "must have an area"),
        ([build_decision(2, "reject") | {"frame": "2"}], "frame: Input should be a valid integer"),
        (
            [build_decision(2, "reject"), build_decision(2, "accept", [1, 1, 1, 1])],
            "decision 2: kite-21 frame 2 has another",
        ),
        ([{}], "sequence: Field required"),
    ],
)
def test_invalid_file_error_names_file_and_cause(job, capsys, decisions, cause):
    assert job.run(labelled.build_lasot(), *job.write_decisions(*decisions)) == 2
    message = capsys.readouterr().err
    assert "decisions.json" in message and cause in message and not job.output.exists()


def test_missing_and_impossible_boxes_are_redrawn_after_audit(steadytrack, tmp_path):
    source = labelled.write_files(
        tmp_path / "in", labelled.build_lasot(rows="10,20,30,20\nnan,nan,nan,nan\n1,1,-1,0\n13,23,30,20\n")
    )
    audit_arguments = ["clean", "--input", source, "--output", tmp_path / "out", "--labels-only"]
    assert steadytrack(*audit_arguments) == 0
    assert steadytrack("report", "--input", tmp_path / "out", "--output", tmp_path / "site", "--worst=1") == 0
    cards = read_review_queue(tmp_path / "site")
    assert {card["issue"]: card["original"] for card in cards} == {
        "missing": None,
        "impossible": [1, 1, -1, 0],
    }
    assert all(len(card["panels"]) == 4 for card in cards)
    decisions = [{**card, "action": "redraw", "box": BOXES[card["frame"] - 1].tolist()} for card in cards]
    (tmp_path / "decisions.json").write_text(json.dumps({"format_version": 1, "decisions": decisions}))
    assert steadytrack(*audit_arguments, "--decisions", tmp_path / "decisions.json") == 0
    assert (tmp_path / "out/dataset" / LABEL_PATH).read_text() == ROWS
