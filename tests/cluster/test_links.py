"""Publishing links and copies of sources, without ever changing a source through one."""

import shutil
from contextlib import nullcontext
from dataclasses import replace

import pytest

from cluster.driver import run_plan
from cluster.errors import StartupError
from cluster.execution.executor import SerialExecutor
from cluster.job import Result
from cluster.output.layout import OutputDirectory
from cluster.plan import make_plan
from cluster.storage import parse_location
from tests.cluster.text_job import list_items, make_job, read_files, write_files

TEXTS = {"a/1.txt": "one", "a/2.txt": "two", "b/1.txt": "three"}


def link_source(item, context):
    return Result(links={item.key: item.sources[0]})


def copy_source(item, context):
    return Result(copies={f"{item.key}/1.txt": item.sources[0] / "1.txt"})


@pytest.fixture
def run_job(tmp_path):
    write_files(tmp_path / "in", TEXTS)

    def run_job(process, source="in", auxiliary=(), sample=None):
        items = [
            replace(item, outputs=(), output_directories=(item.key,), auxiliary=item.key in auxiliary)
            for item in list_items(parse_location(str(tmp_path / source)))
        ]
        job = replace(make_job(process.__name__), process_item=process)
        plan = make_plan(job, items, parse_location(str(tmp_path / "out")), overwrite=True)
        return run_plan(plan, lambda: nullcontext(SerialExecutor()), sample=sample)

    return run_job


def test_links_and_copies_replace_each_other(run_job, tmp_path):
    for process in (link_source, copy_source, link_source):
        assert run_job(process).succeeded_count == 2
        assert (tmp_path / "out/texts/a").is_symlink() == (process is link_source)
        assert (tmp_path / "out/texts/a/1.txt").read_text() == "one"
        assert run_job(process).already_done_count == 2
        assert read_files(tmp_path / "in") == TEXTS
    assert not (tmp_path / "out/superseded").exists()


def test_links_track_moved_and_deleted_sources(run_job, tmp_path):
    run_job(link_source)
    (tmp_path / "in").rename(tmp_path / "moved")
    shutil.rmtree(tmp_path / "moved/b")
    assert run_job(link_source, "moved").succeeded_count == 1
    assert [path.readlink() for path in (tmp_path / "out/texts").iterdir()] == [tmp_path / "moved/a"]


def test_user_link_replacing_copies_is_superseded(run_job, tmp_path):
    run_job(copy_source)
    shutil.rmtree(tmp_path / "out/texts/a")
    (tmp_path / "out/texts/a").symlink_to(tmp_path / "in/a")
    assert len(run_job(copy_source).superseded_paths) == 1
    assert read_files(tmp_path / "in") == TEXTS and not (tmp_path / "out/texts/a").is_symlink()


def test_user_file_at_link_path_is_superseded(run_job, tmp_path):
    run_job(copy_source)
    write_files(tmp_path / "out/texts", {"a/mine.txt": "mine"})
    assert run_job(link_source).failures == {}
    assert list(read_files(tmp_path / "out/superseded").values()) == ["mine"]


def test_item_below_existing_link_is_rejected(run_job, tmp_path):
    run_job(link_source)
    write_files(tmp_path / "other", {"a/deeper/1.txt": "other"})
    with pytest.raises(StartupError, match="points outside the output"):
        run_job(link_source, "other")


def test_changes_through_links_are_rejected(run_job, tmp_path):
    run_job(link_source)
    output, source = (
        OutputDirectory(parse_location(str(tmp_path / "out"))),
        parse_location(str(tmp_path / "in/b/1.txt")),
    )
    for change in (
        lambda: output.delete_file("texts/a/1.txt"),
        lambda: output.move_file("texts/a/1.txt", "superseded/1.txt"),
        lambda: output.copy_file(source, "texts/a/1.txt"),
        lambda: output.create_link(source, "texts/a/new/1.txt"),
    ):
        with pytest.raises(OSError, match="is a link"):
            change()
    assert read_files(tmp_path / "in") == TEXTS


def test_auxiliary_item_runs_with_sample_and_counts_only_on_failure(run_job, tmp_path):
    summary = run_job(link_source, auxiliary={"b"}, sample=1)
    assert (summary.listed_count, summary.succeeded_count, summary.remaining_count) == (1, 1, 0)
    assert (tmp_path / "out/texts/b").is_symlink()

    def fail_partially(item, context):
        return replace(copy_source(item, context), error="partial" if item.auxiliary else None)

    summary = run_job(fail_partially, auxiliary={"b"})
    assert (summary.listed_count, summary.failures, summary.remaining_count) == (
        2,
        {"b": "partial (the earlier result is kept)"},
        0,
    )
    assert (tmp_path / "out/texts/b/1.txt").read_text() == "three"
