"""The standard streams omit credentials, and only a closed stdout gives exit status 141."""

import os
import subprocess
import sys
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from cluster.errors import redact_credentials

URI = f"s3://user:{'hunter2' * 20}@bucket/clips?token=hunter2"
WEBHOOK_URL = "https://hooks.invalid/services/hunter2"
SCRIPT = """
import logging, sys
from dataclasses import dataclass
from jobs.command.main import run_command

@dataclass
class Options:
    code: str

sys.exit(run_command(Options, lambda options: exec(options.code) or 0))
"""


def run_script(code, **streams):
    return subprocess.run(
        [sys.executable, "-c", SCRIPT, "--code", code],
        cwd=Path(__file__).parents[2],
        text=True,
        **{"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **streams},
    )


@pytest.mark.parametrize("secret", [URI, WEBHOOK_URL])
@pytest.mark.parametrize(
    "template",
    [
        "{}",
        "stabilize --inptu {} --output out",
        "stabilize --input in --output out --inptu={}",
        "stabilize --input in --output out {}",
        "stabilize --input in --output out --sample {}",
        "stabilize --input in --output out --margins {}",
        "nightly --output out --webhook {}",
        "nightly --output out --webhook-file {}",
    ],
)
def test_option_errors_omit_credentials(steadytrack, capsys, template, secret):
    assert steadytrack(*template.format(secret).split()) == 2
    message = "".join(capsys.readouterr())
    assert message and "hunter2" not in message


@pytest.mark.parametrize("line", ['input = ["{}"]', 'sample = "{}"', '"{}" = 1', 'margins = "{}"', None])
def test_config_errors_omit_credentials(stabilize, tmp_path, capsys, line):
    config_file = tmp_path / "run.toml"
    config_file.write_text((line or "").format(URI))
    assert stabilize("--config", config_file if line else URI) == 2
    message = capsys.readouterr().err
    assert "s3://bucket/clips" in message and "hunter2" not in message


@pytest.mark.parametrize(
    ("text", "expected"),
    [("s3://key:two words@bucket/a", "s3://bucket/a"), ("/cwd/s3:/key:secret@b/a?sig=x", "/cwd/s3:/b/a")],
)
def test_malformed_uris_are_redacted(text, expected):
    assert redact_credentials(text) == expected


def test_prints_logs_and_tracebacks_omit_credentials():
    result = run_script(f"uri = {URI!r}; print(uri); logging.warning('%s', uri); raise ValueError(uri)")
    assert (result.returncode, result.stdout) == (1, "s3://bucket/clips\n")
    assert "root:s3://bucket/clips\n" in result.stderr and "ValueError: s3://bucket/clips\n" in result.stderr
    assert "hunter2" not in result.stderr


def test_other_broken_pipe_is_reported():
    result = run_script("import os; reader, writer = os.pipe(); os.close(reader); os.write(writer, b'x')")
    assert result.returncode == 1 and "BrokenPipeError" in result.stderr


@pytest.mark.parametrize(("stream_name", "expected_status"), [("stdout", 141), ("stderr", 0)])
def test_only_closed_stdout_exits_with_141(stream_name, expected_status):
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer) as pipe:
        result = run_script(f"print('text', file=sys.{stream_name})", **{stream_name: pipe})
    assert result.returncode == expected_status


def test_unsupported_manifest_uris_become_failed_rows(stabilize, tmp_path, capsys):
    (tmp_path / "local.mp4").write_text("not a video")
    uris = ["http://user:hunter2@host.invalid/a.mp4?sig=hunter2", "ftp://host.invalid/b.mp4", "http://[bad"]
    (tmp_path / "list.txt").write_text("\n".join(["local.mp4", *uris]))
    assert stabilize("--input", tmp_path / "list.txt", "--output", tmp_path / "out") == 1
    rows = {row["source"]: row for row in pq.read_table(tmp_path / "out/tables/clips").to_pylist()}
    assert sorted(rows) == ["[bad", "host.invalid/a.mp4", "host.invalid/b.mp4", "local.mp4"]
    row = rows["host.invalid/a.mp4"]
    assert (row["status"], row["source_uri"]) == ("failed", "http://host.invalid/a.mp4")
    assert "cannot be opened" in row["error"]
    assert "hunter2" not in f"{rows}{capsys.readouterr()}"
    assert not any(b"hunter2" in path.read_bytes() for path in tmp_path.glob("out/**/*.json"))
