"""Opening an output: validation, the claim, initialisation and error handling."""

from dataclasses import replace
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from cluster.errors import OwnershipLostError, RunAbortedError, StartupError
from cluster.output.layout import SETTINGS, STAGING, OutputDirectory
from cluster.output.ownership import open_output
from tests.cluster.text_job import make_job, read_files, write_files


@pytest.fixture
def output(corpus):
    return OutputDirectory(corpus.root)


def make_producer(seed=0):
    return SimpleNamespace(name="train", product_path="weights", identity={"job": "train", "seed": seed})


def test_initialize_runs_between_claim_and_settings(corpus, output):
    with open_output(make_producer(1), output):
        write_files(corpus.output, {f"{STAGING}/partial": "x"})
    with open_output(make_producer(2), output, initialize=lambda new: new.move_to_backup([SETTINGS])) as new:
        assert output.read_json(f"{new.backup_directory}/{SETTINGS}")["seed"] == 1
        new.delete_backups()
    assert output.read_json(SETTINGS)["seed"] == 2
    assert sorted(read_files(corpus.output)) == ["_steadytrack/owner.json", SETTINGS]


@pytest.mark.parametrize("is_other_job", [True, False])
def test_rejected_run_changes_nothing(corpus, output, is_other_job):
    with open_output(make_job(), output):
        expected = read_files(corpus.output)
        job = replace(make_job("!"), name="other") if is_other_job else make_job("!")
        validate = Mock(side_effect=None if is_other_job else StartupError)
        with pytest.raises(StartupError), open_output(job, output, validate=validate):
            pytest.fail("the block ran")
        assert read_files(corpus.output) == expected


def test_foreign_files_are_rejected(corpus, output):
    write_files(corpus.output, {"weights/user.bin": "x"})
    with pytest.raises(StartupError, match="no run created it"), open_output(make_producer(), output):
        pytest.fail("the block ran")


def test_later_run_fences_every_change(corpus, output):
    on_error, source = Mock(), corpus.input / "c/1.txt"
    with pytest.raises(OwnershipLostError), open_output(make_producer(), output, on_error=on_error) as first:
        with open_output(make_producer(), output) as second:
            second.write_bytes(b"second", "weights/a")
        expected = read_files(corpus.output)
        for change in (
            lambda: first.publish_file(source, "weights/a"),
            lambda: first.copy_file(output.root / SETTINGS, "weights/a"),
            lambda: first.move_file("weights/a", "weights/b"),
            lambda: first.delete_file("weights/a"),
            first.clear_staging,
        ):
            with pytest.raises(OwnershipLostError):
                change()
        first.write_bytes(b"first", "weights/a")
    assert read_files(corpus.output) == expected
    on_error.assert_not_called()


def test_nonexclusive_runs_overlap(corpus, output):
    with open_output(make_producer(), output, exclusive=False) as first:
        write_files(corpus.output, {f"{STAGING}/partial": "x"})
        for _ in range(2):
            with open_output(make_producer(), output, exclusive=False):
                first.write_json(1, "weights/a")
    assert (output.read_json("weights/a"), (corpus.output / STAGING / "partial").exists()) == (1, True)


@pytest.mark.parametrize(("raised", "expected"), [(OSError, RunAbortedError), (KeyboardInterrupt,) * 2])
def test_error_is_recorded_and_raised(output, raised, expected):
    on_error = Mock(side_effect=OSError("the report cannot be written either"))
    with pytest.raises(expected) as caught, open_output(make_producer(), output, on_error=on_error):
        raise raised("cause")
    on_error.assert_called_once_with(caught.value)
    assert "cause" in str(caught.value)
