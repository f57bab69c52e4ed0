import io
import pickle

import pytest

from cluster.errors import StartupError, redact_credentials
from cluster.listing import list_file_sizes, list_files, stat_many
from cluster.storage import parse_location
from tests.cluster.fake_store import locate_in_fake_store
from tests.cluster.text_job import read_files, write_files


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("s3://key:secret@bucket/a.mp4", "s3://bucket/a.mp4"),
        ("s3://key:sec/ret@bucket/a.mp4", "s3://bucket/a.mp4"),
        ("cannot open 'abfs://account/box?sig=secret&x=1': no", "cannot open 'abfs://account/box': no"),
        ("s3://bucket/a b?token=secret", "s3://bucket/a b"),
        ("s3://bucket/me@home.mp4", "s3://bucket/me@home.mp4"),
        ("/clips/why?@:.mp4", "/clips/why?@:.mp4"),
    ],
)
def test_redaction_removes_only_credentials(text, expected):
    assert redact_credentials(text) == expected


def test_location_hides_credentials(monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    location = parse_location(
        "s3://key:secret@bucket/my clips/[ab]*.mp4?region=x&scheme=http&endpoint_override=127.0.0.1:9"
    )
    assert str(pickle.loads(pickle.dumps(location))) == "s3://bucket/my clips/[ab]*.mp4"
    assert "secret" not in repr(location)


@pytest.mark.parametrize(
    "uri", ["nothing://key:secret@bucket/a", "s3://key:sec/ret@bucket/a", "s3://[secret@a"]
)
def test_invalid_uri_error_hides_credentials(uri):
    with pytest.raises(StartupError, match="cannot be opened") as caught:
        parse_location(uri)
    assert "sec" not in str(caught.value)


@pytest.mark.parametrize("name", ["s3:a.mp4", "100%25 é.mp4", "-a.gz", "a?b#c"])
def test_local_name_is_not_parsed_as_uri_or_compressed(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    parse_location(name).write(io.BytesIO(b"text"), parse_location("staging"))
    assert read_files(tmp_path) == {name: "text"}
    assert parse_location((tmp_path / name).as_uri()).read_bytes() == b"text"


class _FailingSource(io.BytesIO):
    """Returns one chunk, then calls `on_failure` and raises `OSError`."""

    def read(self, size):
        if self.tell():
            self.on_failure()
            raise OSError("the disk is unavailable")
        return super().read(size)


def test_partial_local_write_is_never_visible(tmp_path):
    write_files(tmp_path, {"videos/a": "old"})
    content, snapshots = _FailingSource(b"new"), []
    content.on_failure = lambda: snapshots.append(read_files(tmp_path / "videos"))
    with pytest.raises(OSError, match="is unavailable"):
        parse_location(str(tmp_path / "videos/a")).write(content, parse_location(str(tmp_path / "staging")))
    assert snapshots == [{"a": "old"}]
    assert read_files(tmp_path) == {"videos/a": "old"}


def test_failed_upload_is_removed(tmp_path):
    content = _FailingSource(b"new")
    content.on_failure = lambda: None
    with pytest.raises(OSError, match="is unavailable"):
        locate_in_fake_store(tmp_path / "a").write(content, locate_in_fake_store(tmp_path / "staging"))
    assert read_files(tmp_path) == {}


def test_store_and_disk_listings_match(tmp_path):
    write_files(tmp_path, {"z": "1", "a/b/c/d": "22", "a/e": "333", "f/g": ""})
    assert sorted(list_files(locate_in_fake_store(tmp_path))) == sorted(
        list_files(parse_location(str(tmp_path)))
    )
    assert list_file_sizes(locate_in_fake_store(tmp_path)) == {"z": 1, "a/b/c/d": 2, "a/e": 3, "f/g": 0}
    assert (
        list_file_sizes(locate_in_fake_store(tmp_path / "missing"))
        == list_file_sizes(parse_location(str(tmp_path / "missing")))
        == {}
    )


def test_rejected_upload_keeps_earlier_object(tmp_path):
    class FailingUpload(io.BytesIO):
        def close(self):
            if not self.closed:
                super().close()
                raise OSError("the store is unavailable")

    location = locate_in_fake_store(write_files(tmp_path, {"a": "old"}) / "a")
    location.filesystem.open_output_stream = lambda path, compression: FailingUpload()
    with pytest.raises(OSError, match="is unavailable"):
        location.write(io.BytesIO(b"new"), location.parent)
    assert read_files(tmp_path) == {"a": "old"}


def test_stat_many_raises_on_transient_error(tmp_path):
    def raise_network_error(path):
        raise OSError("AWS Error NETWORK_CONNECTION during HeadObject operation")

    location = locate_in_fake_store(tmp_path / "a")
    location.filesystem.get_file_info = raise_network_error
    with pytest.raises(OSError, match="NETWORK_CONNECTION"):
        stat_many([location])
