"""Reruns never lose a result: replacing, superseding, restoring and upgrading."""

import itertools
import os
import shutil
from collections import namedtuple
from contextlib import nullcontext
from dataclasses import replace

import pyarrow as pa
import pytest

from cluster.driver import run_plan
from cluster.errors import StartupError
from cluster.execution.executor import SerialExecutor
from cluster.messages import describe_plan, describe_run
from cluster.output import commit, validation
from cluster.output.layout import OutputDirectory
from cluster.plan import make_plan
from cluster.storage import parse_location
from tests.cluster.corpus import EXPECTED_TEXTS, TEXTS, Corpus, make_recording_job
from tests.cluster.text_job import (
    DIRECTORIES,
    WORDS,
    list_items,
    make_job,
    read_files,
    read_rows,
    write_files,
)

SUFFIXED_TEXTS = {path: f"{text}!" for path, text in EXPECTED_TEXTS.items()}


def make_failing_job(ending):
    return replace(make_job(ending), process_item=lambda item, context: 1 / 0)


def test_overwrite_with_sample_keeps_other_results(corpus):
    corpus.run_job()
    summary = corpus.run_job(make_job("!"), overwrite=True, sample=1)
    assert corpus.read_texts() == EXPECTED_TEXTS | {
        path: SUFFIXED_TEXTS[path] for path in ("a/1.txt", "a/2.txt")
    }
    assert (list(corpus.read_rows()), corpus.read_superseded(), summary.outdated_count) == (
        list("abc"),
        [],
        2,
    )
    assert "earlier results of 2 folders are kept" in describe_run(corpus.make_plan(make_job("!")), summary)

    summary = corpus.run_job(make_job("!"))
    assert (summary.succeeded_count, summary.outdated_count) == (2, 0)
    assert (corpus.read_texts(), corpus.read_superseded()) == (SUFFIXED_TEXTS, [])
    assert len(list((corpus.output / "_steadytrack/records").iterdir())) == 3


def test_aggregated_tables_omit_outdated_rows(corpus):
    corpus.run_job()
    corpus.run_job(replace(make_job("!"), aggregates_rows=True), overwrite=True, sample=1)
    assert (list(corpus.read_rows()), len(corpus.read_texts())) == (["a"], 4)


def test_failed_overwrite_keeps_every_result(corpus):
    corpus.run_job()
    summary = corpus.run_job(make_failing_job("!"), overwrite=True)
    assert (len(summary.failures), corpus.read_texts(), corpus.read_superseded()) == (3, EXPECTED_TEXTS, [])
    assert all("the earlier result is kept" in row["error"] for row in corpus.read_rows().values())

    assert corpus.run_job(overwrite=True).already_done_count == 3
    assert [row["error"] for row in corpus.read_rows().values()] == [None] * 3


def test_kill_during_overwrite_loses_no_file(corpus, monkeypatch):
    corpus.run_job(only={"a"})
    kill_count = 0
    for _ in corpus.iterate_killed_runs(monkeypatch, job=make_job("!"), only={"a"}, overwrite=True):
        kill_count += 1
        stored = {*corpus.read_texts().values(), *corpus.read_superseded()}
        assert stored >= {"ONE", "TWO WORDS"} or set(corpus.read_texts().values()) == {"ONE!", "TWO WORDS!"}
        assert (
            not corpus.read_rows() or len({text.endswith("!") for text in corpus.read_texts().values()}) == 1
        )
        corpus.run_job(make_job("!"), only={"a"}, overwrite=True)
        assert (sorted(corpus.read_texts().values()), list(corpus.read_rows())) == (
            ["ONE!", "TWO WORDS!"],
            ["a"],
        )
    assert kill_count > 15


@pytest.mark.parametrize("modified_s", [1, 4e9], ids=["old time", "new time"])
def test_same_size_edit_is_superseded(corpus, modified_s):
    corpus.run_job()
    write_files(corpus.output / "texts", {"a/1.txt": "UNO"})
    os.utime(corpus.output / "texts/a/1.txt", (modified_s, modified_s))
    summary = corpus.run_job(redo=["a"] if modified_s == 1 else [])
    assert (corpus.read_texts(), corpus.read_superseded()) == (EXPECTED_TEXTS, ["UNO"])
    assert "Moved 1 outdated or edited file" in describe_run(corpus.make_plan(), summary)


def test_copied_output_with_new_times_is_valid(corpus):
    corpus.run_job()
    for path in EXPECTED_TEXTS:
        os.utime(corpus.output / "texts" / path, (4e9, 4e9))
    assert corpus.run_job().already_done_count == 3


def test_other_sources_at_same_paths_supersede_results(corpus):
    corpus.run_job()
    first_input = corpus.input.rename(corpus.input.with_name("first"))
    write_files(corpus.input, {path: f"second {text}" for path, text in TEXTS.items()})
    assert describe_plan(corpus.make_plan(), None).count("would move to superseded/") == 3
    corpus.run_job()
    assert corpus.read_superseded() == sorted(EXPECTED_TEXTS.values())

    shutil.rmtree(corpus.input)
    first_input.rename(corpus.input)
    assert (corpus.run_job(make_failing_job("")).restored_count, corpus.read_texts()) == (3, EXPECTED_TEXTS)
    assert corpus.read_superseded() == sorted(f"SECOND {text}" for text in EXPECTED_TEXTS.values())


@pytest.fixture
def remounted_corpus(corpus):
    """A corpus that was run once with and once without its directory `a`, which now exists again."""
    corpus.run_job()
    corpus.rows_before = corpus.read_rows()
    moved = (corpus.input / "a").rename(corpus.input.with_name("moved"))
    corpus.run_job()
    assert corpus.read_superseded() == ["ONE", "TWO WORDS"]
    moved.rename(corpus.input / "a")
    return corpus


def test_results_are_restored_with_sources(remounted_corpus):
    assert "would restore from superseded/: 1 folder" in describe_plan(remounted_corpus.make_plan(), None)
    job, processed_keys = make_recording_job(lambda key: None)
    summary = remounted_corpus.run_job(job)
    assert (processed_keys, summary.restored_count, summary.already_done_count) == ([], 1, 3)
    assert (
        remounted_corpus.read_texts(),
        remounted_corpus.read_rows(),
        remounted_corpus.read_superseded(),
    ) == (
        EXPECTED_TEXTS,
        remounted_corpus.rows_before,
        [],
    )
    assert len(read_rows(remounted_corpus.output, "words")) == 9


@pytest.mark.parametrize("change", ["source", "superseded file", "deleted archive"])
def test_changed_results_are_recomputed_instead_of_restored(remounted_corpus, change):
    if change == "source":
        os.utime(remounted_corpus.input / "a/1.txt", (1, 1))
    elif change == "superseded file":
        next((remounted_corpus.output / "superseded").rglob("1.txt")).write_text("UNO")
    else:
        shutil.rmtree(remounted_corpus.output / "superseded")
    assert (remounted_corpus.run_job().succeeded_count, remounted_corpus.read_texts()) == (1, EXPECTED_TEXTS)
    if change == "deleted archive":
        assert not any(
            path.is_file() for path in (remounted_corpus.output / "_steadytrack/superseded").rglob("*")
        )


def test_upgrade_keeps_finished_items_and_records_versions(corpus):
    schema = DIRECTORIES.schema.append(pa.field("algorithm_version", pa.int32()))
    old = replace(make_job(), settings={"algorithm_version": 1})
    tables = (replace(DIRECTORIES, format_version=2, schema=schema), WORDS)
    new = replace(old, settings={"algorithm_version": 2}, tables=tables)
    corpus.run_job(old, only={"a", "b"})
    for expected_count in (1, 0):
        summary = corpus.run_job(new)
        assert (summary.succeeded_count, summary.older_count) == (expected_count, 2)
        assert [row["algorithm_version"] for row in corpus.read_rows().values()] == [1, 1, 2]
    assert "2 folders made by an older version" in describe_run(corpus.make_plan(new), summary)

    summary = corpus.run_job(new, overwrite=True)
    assert (summary.succeeded_count, summary.older_count) == (2, 0)
    assert [row["algorithm_version"] for row in corpus.read_rows().values()] == [2, 2, 2]


def test_input_derived_from_output_is_rejected(tmp_path):
    stages = [Corpus(tmp_path / name, parse_location) for name in "abc"]
    for before, after in itertools.pairwise(stages):
        after.input = before.output / "texts"
    for stage in stages:
        stage.run_job()
    for stage in stages[1:]:
        stages[0].input = stage.output / "texts"
        with pytest.raises(StartupError, match="the input was derived from"):
            stages[0].make_plan()
    assert stages[2].run_job().already_done_count == 3


@pytest.mark.parametrize("linked", ["d", "d/1.txt"])
def test_input_linked_through_output_is_rejected(local_corpus, tmp_path, linked):
    local_corpus.run_job()
    outside = write_files(tmp_path / "outside", {"d/1.txt": "outside"})
    (local_corpus.output / "texts/link").symlink_to(outside)
    (local_corpus.input / linked).parent.mkdir(exist_ok=True)
    (local_corpus.input / linked).symlink_to(f"{local_corpus.input}/../out/texts/link/{linked}")
    with pytest.raises(StartupError, match="could overwrite it"):
        local_corpus.make_plan()


def test_oversized_copies_are_rejected_before_writing(local_corpus, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: namedtuple("Usage", "free")(2_500))
    monkeypatch.setattr(validation, "_can_clone", lambda source, directory: False)
    items = [replace(item, copy_bytes=1_000) for item in list_items(parse_location(str(local_corpus.input)))]
    plan = make_plan(make_job(), items, local_corpus.root)
    with pytest.raises(StartupError, match=r"needs 3.00kB.* has 2.50kB free"):
        run_plan(plan, lambda: pytest.fail("workers were started"))
    assert not local_corpus.output.exists()
    assert run_plan(plan, lambda: nullcontext(SerialExecutor()), sample=2).succeeded_count == 2
    assert len(read_files(local_corpus.output / "texts")) == 2


def test_second_plan_keeps_superseded_files(local_corpus, tmp_path):
    """A late commit of the previous owner makes the run supersede the path of a user's edit again."""
    local_corpus.run_job(make_job("!"), only={"b"})
    late = shutil.copytree(
        local_corpus.output, tmp_path / "late", ignore=shutil.ignore_patterns("*[rs].json")
    )
    write_files(local_corpus.output, {"texts/b/1.txt": "edited"})
    job, keys = make_recording_job(
        lambda key: key == "a" and shutil.copytree(late, local_corpus.output, dirs_exist_ok=True)
    )
    summary = local_corpus.run_job(job, overwrite=True)
    assert (keys, local_corpus.read_texts()) == (list("bacb"), EXPECTED_TEXTS)
    assert "edited" in [(local_corpus.output / path).read_text() for path in summary.superseded_paths]


def inject_error(monkeypatch, owner, name, should_fail, error_type=ValueError):
    function = getattr(owner, name)

    def call_or_raise(*arguments):
        if should_fail(*arguments):
            raise error_type("injected")
        return function(*arguments)

    monkeypatch.setattr(owner, name, call_or_raise)


def test_unrecorded_failure_has_no_row_without_file(local_corpus, monkeypatch):
    local_corpus.run_job()
    inject_error(monkeypatch, commit, "write_record", lambda output, record: record.key == "c")
    summary = local_corpus.run_job(make_job("!"), overwrite=True)
    assert (list(summary.failures), summary.outdated_count, local_corpus.read_superseded()) == (
        ["c"],
        0,
        ["C"],
    )
    assert list(local_corpus.read_rows()) == ["a", "b"]


def test_failure_after_archiving_is_not_reported_as_kept(local_corpus, monkeypatch):
    local_corpus.run_job(only={"c"})
    inject_error(monkeypatch, commit, "write_record", lambda output, record: record.error is None)
    summary = local_corpus.run_job(make_job("!"), only={"c"}, overwrite=True)
    assert (summary.failures, summary.outdated_count) == ({"c": "c: ValueError: injected"}, 0)
    assert (local_corpus.read_texts(), local_corpus.read_superseded()) == ({}, ["C"])


def test_retry_after_archiving_keeps_result_restorable(local_corpus, monkeypatch):
    local_corpus.run_job(only={"c"})
    first_input = local_corpus.input
    local_corpus.input = write_files(first_input.with_name("second"), {"c/1.txt": "second"})
    calls = itertools.count()
    inject_error(monkeypatch, commit, "write_record", lambda *_: next(calls) == 0, MemoryError)
    assert local_corpus.run_job().succeeded_count == 1
    local_corpus.input = first_input
    assert (local_corpus.run_job(only={"c"}).restored_count, local_corpus.read_texts()) == (
        1,
        {"c/1.txt": "C"},
    )


def test_failed_retry_keeps_identical_earlier_file(local_corpus, monkeypatch):
    local_corpus.run_job(only={"c"})
    inject_error(
        monkeypatch,
        OutputDirectory,
        "write_bytes",
        lambda *call: call[2].endswith("words.parquet") and "/rows/" in call[2],
        MemoryError,
    )
    assert list(local_corpus.run_job(only={"c"}, redo=["c"]).failures) == ["c"]
    assert [*local_corpus.read_texts().values(), *local_corpus.read_superseded()] == ["C"]


def test_migration_supersedes_user_file_in_labels(local_corpus, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(commit, "FORMAT_VERSION", 1)
        local_corpus.run_job(only={"c"})
    write_files(local_corpus.output, {"labels/c/1.txt": "user file"})
    sources = {"c/1.txt": parse_location(str(local_corpus.input / "c/1.txt"))}
    job = replace(make_job(), publishes_labels=True, list_source_files=lambda item: sources)
    assert local_corpus.run_job(job, only={"c"}).already_done_count == 1
    assert (read_files(local_corpus.output / "labels"), local_corpus.read_superseded()) == (
        {"c/1.txt": "C"},
        ["user file"],
    )


def test_other_job_started_after_planning_is_rejected(corpus):
    plan = corpus.make_plan()
    write_files(corpus.output, {"_steadytrack/settings.json": '{"job": "other"}'})
    with pytest.raises(StartupError, match="output of `other`"):
        run_plan(plan, lambda: nullcontext(SerialExecutor()))
    assert list(read_files(corpus.output)) == ["_steadytrack/settings.json"]
