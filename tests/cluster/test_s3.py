"""Storage against a real S3 server."""

import io
import pickle
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import replace

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from cluster.driver import run_plan
from cluster.execution.executor import SerialExecutor
from cluster.listing import list_file_sizes, stat_many
from cluster.plan import make_plan
from cluster.storage import Location, parse_location
from jobs.inputs.clips import list_clips
from tests.cluster.text_job import list_items, make_job

NAMES = [f"{index:04d}.mp4" for index in range(1100)]


@pytest.fixture(scope="module")
def object_names(s3):
    """More keys in one directory than one listing page holds, and a few in separate directories."""
    names = [*NAMES, "a b+c%20é&#.mp4", *(f"day{day}/clip.mp4" for day in range(30))]
    s3.put_objects({f"large/{name}": b"clip" for name in names})
    return names


def test_bucket_listing_is_paginated(s3, object_names, tmp_path):
    initial_count = s3.count_requests()
    clips = list_clips(s3.build_uri("large"), parse_location(str(tmp_path)))
    assert 0 < s3.count_requests() - initial_count <= 5
    assert {clip.key: clip.size_bytes for clip in clips} == dict.fromkeys(object_names, 4)
    assert {clip.source.read_bytes() for clip in clips if "%" in clip.key} == {b"clip"}


def test_manifest_stats_are_batched(s3, object_names, tmp_path):
    manifest_names = [*NAMES[100:], "day1/clip.mp4"]
    s3.put_objects({"large/list.txt": "\n".join([*manifest_names, "missing.mp4"]).encode()})
    initial_count = s3.count_requests()
    clips = {
        clip.key: clip for clip in list_clips(s3.build_uri("large/list.txt"), parse_location(str(tmp_path)))
    }
    assert s3.count_requests() - initial_count <= 10
    assert clips.pop("missing.mp4").problem == "s3://bucket/large/missing.mp4: no such file"
    listed_clips = {
        clip.key: clip for clip in list_clips(s3.build_uri("large"), parse_location(str(tmp_path)))
    }
    assert clips == {name: listed_clips[name] for name in manifest_names}


def test_stat_many_omits_forbidden_location(s3, object_names):
    allowed = parse_location(s3.build_uri("large/0000.mp4"))
    forbidden = parse_location(s3.build_uri("large/day1/clip.mp4", secret_key="wrong"))
    assert list(stat_many([allowed, forbidden])) == [allowed]


def test_small_write_is_one_request_and_large_write_is_complete(s3):
    directory, large = parse_location(s3.build_uri("sizes")), bytes(range(256)) * 50_000
    initial_count = s3.count_requests()
    for _ in range(20):
        (directory / "small").write(io.BytesIO(b"small"), directory)
    assert 10 < s3.count_requests() - initial_count < 30  # The server counts a request after responding.
    (directory / "large").write(io.BytesIO(large), directory)
    (directory / "small").move_to(directory / "moved")
    assert s3.read_objects("sizes") == {"moved": b"small", "large": large}
    assert list_file_sizes(directory) == {"moved": 5, "large": len(large)}


def test_client_is_cached_per_process_and_credentials(s3):
    first, second, other = (
        pickle.loads(pickle.dumps(parse_location(uri)))
        for uri in (s3.build_uri("ready"), s3.build_uri("b"), s3.build_uri("ready", secret_key="wrong"))
    )
    assert first.filesystem is second.filesystem
    assert first.read_bytes() == b"yes"
    with pytest.raises(OSError, match="ACCESS_DENIED"):
        other.read_bytes()


def test_run_survives_server_restart(s3):
    s3.put_objects({f"texts/{name}/1.txt": name.encode() for name in "abc"})
    job, attempted_keys = make_job(), []

    with ThreadPoolExecutor(1) as pool:
        restarts = []

        def process_item(item, context):
            result = job.process_item(item, context)
            attempted_keys.append(item.key)
            if attempted_keys == ["a", "b"]:
                s3.kill()
                restarts.append(pool.submit(s3.start))
            return result

        items = list_items(parse_location(s3.build_uri("texts")))
        plan = make_plan(
            replace(job, process_item=process_item), items, parse_location(s3.build_uri("output"))
        )
        summary = run_plan(plan, lambda: nullcontext(SerialExecutor()))
        restarts[0].result()

    assert (summary.succeeded_count, summary.failures, attempted_keys) == (3, {}, ["a", "b", "c"])
    assert s3.read_objects("output/texts") == {f"{name}/1.txt": name.upper().encode() for name in "abc"}
    (table,) = s3.read_objects("output/tables/folders").values()
    assert pq.read_table(pa.BufferReader(table))["key"].to_pylist() == ["a", "b", "c"]


@pytest.mark.parametrize("readable_bytes", [100, 20_000_000])
def test_failed_source_read_keeps_earlier_object(s3, readable_bytes):
    class FailingSource(io.BytesIO):
        def read(self, size):
            if chunk := super().read(size):
                return chunk
            raise OSError("the source failed")

    directory = parse_location(s3.build_uri(f"atomic{readable_bytes}"))
    (directory / "file").write(io.BytesIO(b"earlier"), directory / "staging")
    with pytest.raises(OSError, match="the source failed"):
        (directory / "file").write(FailingSource(bytes(readable_bytes)), directory / "staging")
    assert s3.read_objects(f"atomic{readable_bytes}") == {"file": b"earlier"}

    (directory / "file").write(io.BytesIO(bytes(readable_bytes)), directory / "staging")
    assert s3.read_objects(f"atomic{readable_bytes}") == {"file": bytes(readable_bytes)}


def test_copy_within_store_is_server_side(s3, monkeypatch):
    s3.put_objects({"copies/a b+é.jpg": b"frame"})
    monkeypatch.setattr(Location, "open", lambda location: pytest.fail("the object was downloaded"))
    parse_location(s3.build_uri("copies/a b+é.jpg")).copy_to(
        parse_location(s3.build_uri("copies/b.jpg")), parse_location(s3.build_uri("staging"))
    )
    assert s3.read_objects("copies") == {"a b+é.jpg": b"frame", "b.jpg": b"frame"}
