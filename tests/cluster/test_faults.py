"""Full disks, storage outages, failed attempts and concurrent runs, without Ray."""

import errno
import shutil
import subprocess
import sys
from contextlib import nullcontext
from dataclasses import replace

import pytest

from cluster import driver
from cluster.driver import run_plan
from cluster.errors import ItemError, OwnershipLostError, RunAbortedError, StartupError
from cluster.execution.executor import OUT_OF_MEMORY, SerialExecutor, TaskFailure
from cluster.faults import storage_retry
from cluster.faults.policy import BASE_TIMEOUT_S, RetryPolicy
from cluster.faults.scratch import create_scratch_directory, remove_stale_scratch
from cluster.job import Item, Result
from cluster.output.layout import OutputDirectory
from cluster.storage import Location
from tests.cluster.corpus import EXPECTED_TEXTS, make_recording_job
from tests.cluster.text_job import make_job, read_rows, write_files

CRASH, TIMEOUT = TaskFailure("crashed", "crash"), TaskFailure("timed out", "deadline")
NETWORK_ERROR = "AWS Error NETWORK_CONNECTION during PutObject operation"


@pytest.fixture(autouse=True)
def short_backoff(monkeypatch):
    monkeypatch.setattr(storage_retry, "_INITIAL_BACKOFF_S", 0.001)


def inject_errors(monkeypatch, method, get_error):
    """Make the `Location` method `method` raise `get_error(location)`, unless that is falsy."""

    def call_method(location, *arguments):
        if error := get_error(location):
            raise error
        return method(location, *arguments)

    monkeypatch.setattr(Location, method.__name__, call_method)


def run_with_failures(corpus, failures, job=None, cpu_count=1):
    """Run with `failures` as the first outcomes of item b. Return the summary and the calls for b."""
    failures, calls_for_b = list(failures), []

    class FailingExecutor(SerialExecutor):
        def run_calls(self, calls, on_poll=None):
            for index, call in enumerate(calls):
                if (item := call.function.keywords.get("item")) and item.key == "b":
                    calls_for_b.append(call)
                    if failures:
                        yield index, failures.pop(0)
                        continue
                yield index, next(super().run_calls([call]))[1]

    return run_plan(
        corpus.make_plan(job), lambda: nullcontext(FailingExecutor(cpu_count)), cpus_per_task=1
    ), calls_for_b


def test_error_row_lists_all_failure_causes(local_corpus):
    summary, calls = run_with_failures(local_corpus, [TIMEOUT, CRASH, CRASH, CRASH])
    assert local_corpus.read_rows()["b"]["error"] == "b: timed out; then crashed (3 times)"
    assert (summary.succeeded_count, local_corpus.read_report()["progress"]["attempts_lost"]["crash"]) == (
        2,
        3,
    )
    assert [call.is_batchable for call in calls] == [True, False, False, False, False]


def test_retry_increases_timeout_and_cpus(local_corpus):
    summary, calls = run_with_failures(local_corpus, [TIMEOUT, OUT_OF_MEMORY, OUT_OF_MEMORY], cpu_count=8)
    assert (summary.failures, [call.cpu_count for call in calls]) == ({}, [1, 1, 4, 8])
    assert calls[1].timeout_s == 4 * calls[0].timeout_s


@pytest.mark.parametrize(("crash_count", "expected_flags"), [(3, [False]), (5, [True]), (6, [])])
def test_crashing_item_passthrough_fallback(local_corpus, crash_count, expected_flags):
    problem_flags = []
    job = replace(
        make_job(), process_failure=lambda item, *_: problem_flags.append(bool(item.problem)) or Result()
    )
    summary, _ = run_with_failures(local_corpus, [CRASH] * crash_count, job)
    assert problem_flags == expected_flags
    assert ("no row could be written" in summary.failures["b"]) == (not expected_flags)


def test_commit_is_not_repeated_after_lost_result(local_corpus):
    class ResultDroppingExecutor(SerialExecutor):
        def run_calls(self, calls, on_poll=None):
            for index, value in super().run_calls(calls):
                yield index, CRASH if calls[index].is_batchable else value

    job, attempted_keys = make_recording_job(lambda key: None)
    assert (
        run_plan(local_corpus.make_plan(job), lambda: nullcontext(ResultDroppingExecutor())).succeeded_count
        == 3
    )
    assert sorted(attempted_keys) == ["a", "b", "c"]


def test_timeout_scales_with_size_and_option():
    item = Item(key="a", sources=(), fingerprint="", size_bytes=10**7)
    assert RetryPolicy(timeout_scale=2).compute_timeout_s(item) == 2 * (BASE_TIMEOUT_S + 1200)
    assert RetryPolicy().compute_timeout_s(replace(item, timeout_s=5)) == BASE_TIMEOUT_S + 5
    assert RetryPolicy(timeout_scale=0).compute_timeout_s(item) is None


def test_full_scratch_disk_aborts_run_despite_wrapped_error(local_corpus, tmp_path):
    def fill_disk(key):
        if key == "a":
            try:
                with open("/dev/full", "wb", buffering=0) as full_device:  # noqa: PTH123
                    full_device.write(b"x")
            except OSError:
                raise ItemError("a: cannot be encoded") from None

    job, attempted_keys = make_recording_job(fill_disk)
    with pytest.raises(RunAbortedError, match=f"scratch space {tmp_path}/work on .* is full"):
        local_corpus.run_job(job, policy=RetryPolicy(scratch_directory=f"{tmp_path}/work"))
    report = local_corpus.read_report()
    assert (attempted_keys, report["state"], report["counts"]["failed"]) == (["b", "a"], "stopped", 0)
    assert "is full" in report["stop_reason"] and not list((tmp_path / "work").iterdir())
    assert local_corpus.run_job().already_done_count == 1


@pytest.mark.parametrize(
    ("error", "message"),
    [
        (OSError(errno.ENOSPC, "No space left on device"), "the output .* is full"),
        (OSError(errno.EROFS, "Read-only file system"), "cannot write to the output .*Read-only"),
        (
            OSError(NETWORK_ERROR),
            r"timed out after 0.1 s \(--store-wait-s\): cannot write to the output .*NETWORK",
        ),
    ],
)
def test_unwritable_output_aborts_run(corpus, monkeypatch, error, message):
    job, attempted_keys = make_recording_job(lambda key: None)
    with monkeypatch.context() as patch, pytest.raises(RunAbortedError, match=message):
        inject_errors(patch, Location.write, lambda location: "a" in attempted_keys and error)
        corpus.run_job(job, policy=RetryPolicy(store_wait_s=0.1))
    assert attempted_keys == ["b", "a"]
    assert (corpus.run_job().already_done_count, corpus.read_texts()) == (1, EXPECTED_TEXTS)


def test_deleted_output_aborts_run(local_corpus):
    job, _ = make_recording_job(lambda key: shutil.rmtree(local_corpus.output))
    with pytest.raises(RunAbortedError, match="is missing"):
        local_corpus.run_job(job, policy=RetryPolicy(store_wait_s=0))
    assert not local_corpus.output.exists()


def test_output_outage_repeats_no_work(corpus, monkeypatch):
    errors = []
    job, attempted_keys = make_recording_job(lambda key: errors.extend([OSError(NETWORK_ERROR)] * 6))
    inject_errors(monkeypatch, Location.write, lambda location: errors and errors.pop())
    assert (corpus.run_job(job).failures, corpus.read_texts(), attempted_keys) == (
        {},
        EXPECTED_TEXTS,
        ["b", "a", "c"],
    )


@pytest.mark.parametrize("failure_count", [1, 8, 10**6])
def test_input_outage_never_fails_item(local_corpus, monkeypatch, failure_count):
    errors = []
    job, attempted_keys = make_recording_job(
        lambda key: attempted_keys == ["b"] and errors.extend([OSError(NETWORK_ERROR)] * failure_count)
    )
    for method in (Location.read_bytes, Location.get_info):
        inject_errors(
            monkeypatch, method, lambda location: "/in/" in location.path and errors and errors.pop()
        )
    if failure_count < 10**6:
        assert (local_corpus.run_job(job).failures, local_corpus.read_texts()) == ({}, EXPECTED_TEXTS)
    else:
        with pytest.raises(RunAbortedError, match="cannot read the input's store"):
            local_corpus.run_job(job, policy=RetryPolicy(store_wait_s=0.05))
        assert local_corpus.read_report()["counts"]["failed"] == 0


@pytest.mark.parametrize(
    "error", [ItemError("b: bad"), PermissionError(13, "denied"), OSError("AWS Error ACCESS_DENIED")]
)
def test_permanent_error_is_not_retried(local_corpus, monkeypatch, error):
    job, attempted_keys = make_recording_job(lambda key: None)
    inject_errors(monkeypatch, Location.read_bytes, lambda location: "/in/b" in location.path and error)
    assert (list(local_corpus.run_job(job).failures), attempted_keys) == (["b"], ["b", "a", "c"])


def test_run_stops_writing_after_ownership_loss(corpus):
    job, attempted_keys = make_recording_job(
        lambda key: key == "a" and corpus.run_job(make_job("!"), overwrite=True)
    )
    with pytest.raises(OwnershipLostError):
        corpus.run_job(job)
    assert (attempted_keys, corpus.read_report()["state"]) == (["b", "a"], "finished")
    assert corpus.read_texts() == {path: f"{text}!" for path, text in EXPECTED_TEXTS.items()}
    assert corpus.make_plan(make_job("!")).pending == []


def test_rejected_run_does_not_take_ownership(local_corpus):
    other_plan = local_corpus.make_plan(make_job("!"))

    def start_other_run(key):
        if key == "a":
            with pytest.raises(StartupError, match="other options"):
                run_plan(other_plan, lambda: nullcontext(SerialExecutor()))

    assert local_corpus.run_job(make_recording_job(start_other_run)[0]).succeeded_count == 3


def test_results_committed_during_startup_are_kept(local_corpus):
    job, attempted_keys = make_recording_job(lambda key: None)
    summary = run_plan(
        local_corpus.make_plan(job), lambda: local_corpus.run_job() and nullcontext(SerialExecutor())
    )
    assert (attempted_keys, summary.already_done_count, local_corpus.read_texts()) == ([], 3, EXPECTED_TEXTS)


def test_late_upload_from_earlier_run_is_reprocessed(corpus, monkeypatch):
    """The file has other settings and the same size, so only the second record reveals it."""
    copy_file, later_jobs = OutputDirectory.copy_file, [make_job("?")]

    def upload_late(output, file, path):
        if later_jobs:
            corpus.run_job(later_jobs.pop(), overwrite=True)
        copy_file(output, file, path)

    monkeypatch.setattr(OutputDirectory, "copy_file", upload_late)
    with pytest.raises(OwnershipLostError):
        corpus.run_job(make_job("!"))
    assert corpus.read_texts()["b/1.txt"].endswith("!")
    assert corpus.run_job(make_job("?")).succeeded_count == 1
    assert corpus.read_texts() == {path: f"{text}?" for path, text in EXPECTED_TEXTS.items()}
    assert (list(corpus.read_rows()), corpus.read_superseded()) == (["a", "b", "c"], [])


def test_late_commit_is_repaired_by_current_run(local_corpus, tmp_path):
    local_corpus.run_job(make_job("!"), only={"b"})
    late_output = shutil.copytree(
        local_corpus.output, tmp_path / "late", ignore=shutil.ignore_patterns("*[rs].json")
    )
    write_files(local_corpus.input, {"c/1.txt": "bad"})
    job, attempted_keys = make_recording_job(
        lambda key: key == "a" and shutil.copytree(late_output, local_corpus.output, dirs_exist_ok=True)
    )
    summary = local_corpus.run_job(job, overwrite=True)
    assert attempted_keys == ["b", "a", "c", "b"]
    assert (summary.succeeded_count, summary.already_done_count, summary.remaining_count) == (2, 0, 0)
    assert (
        local_corpus.read_texts()["b/1.txt"] == EXPECTED_TEXTS["b/1.txt"]
        and len(read_rows(local_corpus.output, "words")) == 8
    )


def test_redo_reruns_items_and_keeps_result_on_failure(corpus):
    corpus.run_job()
    job, attempted_keys = make_recording_job(lambda key: None)
    corpus.run_job(job, redo=["a", "[c-z]"])
    assert (attempted_keys, corpus.read_texts(), corpus.read_superseded()) == (["a", "c"], EXPECTED_TEXTS, [])
    corpus.run_job(make_recording_job(lambda key: 1 / 0)[0], redo=["c"])
    assert (corpus.read_texts(), corpus.read_superseded()) == (EXPECTED_TEXTS, [])
    with pytest.raises(StartupError, match="--redo d names no folder"):
        corpus.make_plan(redo=["d"])


def test_status_is_readable_during_run(local_corpus, monkeypatch):
    monkeypatch.setattr(driver, "HEARTBEAT_S", 0)
    write_files(local_corpus.input, {"a/2.txt": "bad"})
    reports = {}
    local_corpus.run_job(make_recording_job(lambda key: reports.update({key: local_corpus.read_report()}))[0])
    state, counts, progress = (reports["c"][name] for name in ("state", "counts", "progress"))
    assert (state, counts["ok"], counts["failed"], counts["remaining"]) == ("running", 1, 1, 1)
    assert (progress["running_items"], progress["latest_failures"]) == (["c"], ["a: bad text"])
    assert local_corpus.read_report()["progress"]["running_items"] == []


def test_only_stale_scratch_directories_are_removed(tmp_path):
    script = "import os, sys; from cluster.faults import scratch\n"
    script += f"with scratch.{create_scratch_directory.__name__}(sys.argv[1]): os.kill(os.getpid(), 9)"
    subprocess.run([sys.executable, "-c", script, tmp_path])
    (tmp_path / "unrelated").mkdir()
    with create_scratch_directory(str(tmp_path)) as active_directory:
        assert len(list(tmp_path.iterdir())) == 3
        remove_stale_scratch(str(tmp_path))
        assert set(tmp_path.iterdir()) == {active_directory, tmp_path / "unrelated"}
    assert list(tmp_path.iterdir()) == [tmp_path / "unrelated"]


def test_invalid_scratch_directory_aborts_run(local_corpus):
    with pytest.raises(RunAbortedError, match=r"cannot use the scratch space .*Not a directory"):
        local_corpus.run_job(policy=RetryPolicy(scratch_directory=f"{local_corpus.input}/c/1.txt/work"))
