"""Planning, committing and resuming, run serially on a local disk and on a store that cannot rename."""

import json
import os
import shutil
from contextlib import nullcontext
from dataclasses import replace

import pyarrow.parquet as pq
import pytest

from cluster.driver import run_plan
from cluster.errors import StartupError
from cluster.execution.executor import SerialExecutor
from cluster.job import Result
from cluster.messages import describe_plan, describe_run
from cluster.output import tables
from tests.cluster.corpus import EXPECTED_TEXTS, TEXTS
from tests.cluster.text_job import make_job, read_files, read_rows, write_files


def test_run_publishes_files_tables_and_report(corpus):
    summary = corpus.run_job()
    assert (summary.succeeded_count, summary.failures) == (3, {})
    assert corpus.read_texts() == EXPECTED_TEXTS
    assert [row["word"] for row in read_rows(corpus.output, "words")][:3] == ["one", "two", "words"]
    assert pq.read_table(corpus.output / "tables/words").schema.metadata[b"format_version"] == b"1"
    report = json.loads((corpus.output / "run.json").read_text())
    assert (report["state"], report["counts"]["ok"], report["settings"]["ending"]) == ("finished", 3, "")


def test_largest_items_run_first(local_corpus):
    local_corpus.run_job()
    assert sorted(local_corpus.read_rows(), key=lambda key: local_corpus.read_rows()[key]["at_ns"]) == [
        "b",
        "a",
        "c",
    ]


def test_noop_rerun_starts_no_workers(corpus):
    corpus.run_job()
    summary = run_plan(corpus.make_plan(), lambda: pytest.fail("workers were started"))
    assert (summary.already_done_count, summary.succeeded_count) == (3, 0)


def test_cpu_count_and_input_location_invalidate_nothing(local_corpus):
    local_corpus.run_job()
    local_corpus.input = local_corpus.input.rename(local_corpus.input.with_name("moved"))
    assert local_corpus.run_job(cpus=8).already_done_count == 3


@pytest.mark.parametrize(
    ("change", "superseded"),
    [
        (lambda corpus: (corpus.input / "a/2.txt").write_text("new"), ["TWO WORDS"]),
        (lambda corpus: (corpus.input / "a/3.txt").write_text("added"), []),
        (lambda corpus: (corpus.input / "a/2.txt").unlink(), ["TWO WORDS"]),
        (lambda corpus: os.utime(corpus.input / "a/1.txt", (1, 1)), []),
        (lambda corpus: (corpus.output / "texts/a/1.txt").unlink(), []),
    ],
    ids=["edited", "added", "removed", "touched", "output deleted"],
)
def test_rerun_recomputes_only_changed_items(corpus, change, superseded):
    corpus.run_job()
    before = corpus.read_rows()
    change(corpus)
    corpus.run_job()
    assert [key for key, row in corpus.read_rows().items() if row != before[key]] == ["a"]
    assert corpus.read_texts() == {path: text.upper() for path, text in read_files(corpus.input).items()}
    assert corpus.read_superseded() == superseded


def test_corrupt_records_and_tables_are_rebuilt(corpus):
    corpus.run_job()
    next((corpus.output / "_steadytrack/index").iterdir()).write_text("not gzip")
    next((corpus.output / "_steadytrack/records").iterdir()).write_text('{"key": ')
    (corpus.output / "tables/words/part-0.parquet").write_text("")
    assert corpus.run_job().succeeded_count == 1
    assert (corpus.read_texts(), len(read_rows(corpus.output, "words"))) == (EXPECTED_TEXTS, 9)


def test_failures_are_reported_and_retried(corpus):
    write_files(corpus.input, {"a/2.txt": "bad", "c/1.txt": "bug"})
    summary = corpus.run_job()
    assert summary.failures == {"a": "a: bad text", "c": "c: KeyError: 'oops'"}
    assert {key: row["error"] for key, row in corpus.read_rows().items()} == {**summary.failures, "b": None}
    assert list(corpus.read_texts()) == ["b/1.txt"]
    assert "failed: a: bad text" in describe_run(corpus.make_plan(), summary)
    assert [item.key for item in corpus.make_plan().pending] == ["a", "c"]


def test_failed_item_publishes_fallback_files(corpus):
    def pass_through_files(item, context, error):
        return Result(files={path: corpus.input / path for path in item.outputs})

    write_files(corpus.input, {"c/1.txt": "bad"})
    corpus.run_job(replace(make_job(), process_failure=pass_through_files))
    assert corpus.read_texts()["c/1.txt"] == (corpus.input / "c/1.txt").read_text() == "bad"


@pytest.mark.parametrize(
    ("result", "cause"),
    [
        (Result(rows={"words": [{"wrod": "x"}]}), "no column wrod"),
        (Result(rows={"words": [{"word": 1}]}), "ArrowTypeError"),
        (Result(files={"../x": None}), "not among the item's outputs"),
    ],
)
def test_invalid_result_fails_item(local_corpus, result, cause):
    assert cause in local_corpus.run_job(replace(make_job(), process_item=lambda *_: result)).failures["a"]


@pytest.mark.parametrize("source_state", ["missing", "bad"])
def test_missing_source_supersedes_result(corpus, source_state):
    corpus.run_job()
    shutil.rmtree(corpus.input / "c")
    if source_state == "bad":
        write_files(corpus.input, {"c/1.txt": "bad"})
    summary = corpus.run_job()
    assert "c/1.txt" not in corpus.read_texts()
    assert [key for key, row in corpus.read_rows().items() if not row["error"]] == ["a", "b"]
    assert {row["key"] for row in read_rows(corpus.output, "words")} == {"a", "b"}
    assert [(corpus.output / path).read_text() for path in summary.superseded_paths] == ["C"]


def test_unlisted_results_with_sources_are_kept(corpus):
    corpus.run_job(only={"a"})
    summary = corpus.run_job(only={"b", "c"})
    assert (corpus.read_texts(), list(corpus.read_rows()), summary.unlisted_count) == (
        EXPECTED_TEXTS,
        list("abc"),
        1,
    )


def test_key_collision_supersedes_result(local_corpus, tmp_path):
    local_corpus.run_job()
    local_corpus.input = write_files(tmp_path / "other", {"c/1.txt": "other"})
    local_corpus.run_job()
    assert (local_corpus.read_texts()["c/1.txt"], local_corpus.read_superseded()) == ("OTHER", ["C"])


def test_user_files_are_superseded(corpus):
    corpus.run_job(only={"a"})
    write_files(corpus.output / "texts", {"a/1.txt": "edited", "c/1.txt": "mine"})
    corpus.run_job()
    assert (corpus.read_texts(), corpus.read_superseded()) == (EXPECTED_TEXTS, ["edited", "mine"])


def test_changed_options_require_overwrite(corpus):
    corpus.run_job()
    with pytest.raises(StartupError, match=r'ending was "", now "!".*--overwrite'):
        corpus.run_job(make_job("!"))
    corpus.run_job(make_job("!"), only={"a", "b"}, overwrite=True)
    assert corpus.read_texts() == {
        path: f"{text}!" for path, text in EXPECTED_TEXTS.items() if path != "c/1.txt"
    }
    assert (list(corpus.read_rows()), corpus.read_superseded()) == (["a", "b"], ["C"])


def test_changed_options_accepted_without_successes(local_corpus):
    write_files(local_corpus.input, {"c/1.txt": "bad"})
    local_corpus.run_job(only={"c"})
    assert local_corpus.run_job(make_job("!")).succeeded_count == 2


def test_overwrite_rejects_other_job_output(local_corpus):
    local_corpus.run_job()
    with pytest.raises(StartupError, match="output of `uppercase`"):
        local_corpus.make_plan(replace(make_job(), name="other"), overwrite=True)


@pytest.mark.parametrize("path", ["texts/mine.txt", "tables/mine.csv", "run.json"])
def test_foreign_files_reject_output(corpus, path):
    write_files(corpus.output, {path: "mine"})
    with pytest.raises(StartupError, match="no run created it"):
        corpus.make_plan(overwrite=True)


def test_links_between_input_and_output_are_rejected(local_corpus):
    local_corpus.run_job(only={"b"})
    (local_corpus.output / "texts/a").symlink_to(local_corpus.input / "a")
    with pytest.raises(StartupError, match="points outside the output"):
        local_corpus.make_plan()
    (local_corpus.output / "texts/a").unlink()
    (local_corpus.input / "d").symlink_to(local_corpus.output / "texts/b")
    with pytest.raises(StartupError, match="could overwrite it"):
        local_corpus.make_plan()


@pytest.mark.parametrize("link", [os.link, os.symlink])
def test_link_at_output_path_preserves_source(local_corpus, link):
    local_corpus.run_job(only={"b"})
    (local_corpus.output / "texts/c").mkdir()
    link(local_corpus.input / "c/1.txt", local_corpus.output / "texts/c/1.txt")
    local_corpus.run_job()
    assert (read_files(local_corpus.input), local_corpus.read_texts()) == (TEXTS, EXPECTED_TEXTS)


def test_sample_estimates_totals_and_is_reused(local_corpus):
    shutil.rmtree(local_corpus.input)
    write_files(local_corpus.input, {f"{size}/1.txt": "x" * size * 100_000 for size in range(1, 7)})
    job = replace(
        make_job(),
        process_item=lambda item, _: Result(files={item.outputs[0]: local_corpus.input / item.outputs[0]}),
    )
    summary = local_corpus.run_job(job, sample=2)
    assert (sorted(local_corpus.read_texts()), summary.remaining_count) == (["2/1.txt", "5/1.txt"], 4)
    assert summary.projection.output_bytes == 2_100_000
    assert summary.projection.remaining_s == pytest.approx(summary.projection.cpu_s * 14 / 21)
    assert "2.10MB of storage" in describe_run(local_corpus.make_plan(job), summary)
    assert local_corpus.run_job(job, sample=2).succeeded_count == 0
    assert local_corpus.run_job(job).succeeded_count == 4


def test_planning_writes_nothing(corpus):
    assert "3 folders: 3 to do" in describe_plan(corpus.make_plan(), None)
    assert not corpus.output.exists()


def test_excess_cpus_per_task_rejected_before_writing(local_corpus):
    with pytest.raises(StartupError, match="largest node has 2 CPUs"):
        run_plan(local_corpus.make_plan(), lambda: nullcontext(SerialExecutor(2)), cpus_per_task=3)
    assert not local_corpus.output.exists()


def test_table_has_row_groups(local_corpus, monkeypatch):
    monkeypatch.setattr(tables, "_ROW_GROUP_SIZE", 3)
    local_corpus.run_job()
    metadata = pq.read_metadata(local_corpus.output / "tables/words/part-0.parquet")
    assert (metadata.num_rows, metadata.num_row_groups) == (9, 3)


def test_kill_at_any_write_is_consistent_and_resumable(corpus, monkeypatch):
    """The interrupted run has a changed, a deleted and a new source. The new one is then deleted too."""
    corpus.run_job()
    shutil.rmtree(corpus.input / "c")
    write_files(corpus.input, {"a/1.txt": "changed"})
    expected = {path: text.upper() for path, text in read_files(corpus.input).items()}

    def add_source():
        write_files(corpus.input, {"d/1.txt": "new", "d/2.txt": "newer"})

    kill_count = 0
    for _ in corpus.iterate_killed_runs(monkeypatch, add_source):
        kill_count += 1
        for row in read_rows(corpus.output, "words"):
            texts = [text for path, text in corpus.read_texts().items() if path.startswith(row["key"])]
            assert row["word"].upper() in " ".join(texts).split()
        assert all(f"{key}/1.txt" in corpus.read_texts() for key in corpus.read_rows())

        shutil.rmtree(corpus.input / "d")
        assert corpus.run_job().already_done_count >= 1
        assert (corpus.read_texts(), list(corpus.read_rows())) == (expected, ["a", "b"])
        assert "C" in corpus.read_superseded()
    assert kill_count > 20
