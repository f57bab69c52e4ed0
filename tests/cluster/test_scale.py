"""Cost with many items: task batching, the record index and incremental table updates."""

import shutil

import pyarrow.parquet as pq
import pytest

from cluster import driver
from cluster.execution.executor import Call
from cluster.execution.ray_executor import PendingQueue
from cluster.output import tables
from cluster.storage import Location
from tests.cluster.corpus import make_recording_job
from tests.cluster.text_job import make_job, read_rows, write_files


@pytest.fixture
def opened_paths(monkeypatch):
    """The paths of the files that are read."""
    paths, open_file = [], Location.open
    monkeypatch.setattr(Location, "open", lambda location: paths.append(location.path) or open_file(location))
    return paths


def make_texts(item_count):
    return {f"m{index:03d}/1.txt": " ".join([f"w{index}"] * (index % 4)) for index in range(item_count)}


def test_only_short_repeatable_equal_calls_are_batched():
    short = Call(print, is_batchable=True)
    queue = PendingQueue(
        [*[short] * 30, Call(print), short, Call(print, 2, is_batchable=True), *[short] * 100]
    )
    assert queue.pop_batch(cpu_count=1) == [0]
    queue.record_duration(0.05)
    assert [len(queue.pop_batch(cpu_count=1)) for _ in range(5)] == [20, 9, 1, 1, 1]
    assert len(queue.pop_batch(cpu_count=5)) == 5
    queue.requeue_indices([3, 4])
    queue.record_duration(10)
    assert queue.pop_batch(cpu_count=1) == [3]


def test_resume_reads_records_from_index(corpus, opened_paths):
    write_files(corpus.input, make_texts(50))
    corpus.run_job()
    opened_paths.clear()
    assert corpus.run_job().already_done_count == 53
    assert not [path for path in opened_paths if "/records/" in path] and len(opened_paths) < 15


def test_resume_after_kill_reads_only_unindexed_records(local_corpus, opened_paths, monkeypatch):
    monkeypatch.setattr(driver, "HEARTBEAT_S", 0)
    monkeypatch.setattr(driver, "_RECORDS_PER_INDEX_PART", 10)
    write_files(local_corpus.input, make_texts(50))
    single_reads = []

    def make_plan_during_run(key):
        if len(processed_keys) == 44:
            opened_paths.clear()
            assert local_corpus.make_plan().already_done_count == 43
            single_reads.extend(path for path in opened_paths if "/records/" in path)

    job, processed_keys = make_recording_job(make_plan_during_run)
    assert (local_corpus.run_job(job).failures, len(single_reads)) == ({}, 3)
    assert len(list((local_corpus.output / "_steadytrack/index").iterdir())) == 1


def test_table_update_reads_only_new_parts(corpus, opened_paths, monkeypatch):
    monkeypatch.setattr(tables, "_ROW_GROUP_SIZE", 7)
    monkeypatch.setattr(tables, "_MAX_PENDING_BATCHES", 2)
    write_files(corpus.input, make_texts(30))
    corpus.run_job()
    write_files(corpus.input, {"m010/1.txt": "now three words", "m0105/1.txt": "new"})
    shutil.rmtree(corpus.input / "m021")
    opened_paths.clear()
    corpus.run_job()
    assert len([path for path in opened_paths if "/rows/" in path]) == 4
    updated = read_rows(corpus.output, "words")
    assert [row["word"] for row in updated] == [
        word for path in sorted(corpus.input.rglob("*.txt")) for word in path.read_text().split()
    ]


def test_truncated_table_is_not_reused(local_corpus):
    local_corpus.run_job()
    file = local_corpus.output / "tables/words/part-0.parquet"
    pq.write_table(pq.read_table(file)[2:], file)
    local_corpus.run_job(make_job(), redo=["c"])
    assert len(read_rows(local_corpus.output, "words")) == 9
