import os
import subprocess
import sys
from pathlib import Path

import pytest

from jobs.cli import VERBS
from jobs.command.main import parse_options
from jobs.command.options import flatten_options
from jobs.stabilize.options import StabilizeOptions

CHECKOUT = Path(__file__).parents[2]


def test_config_file_matches_flags_and_command_line_overrides(tmp_path):
    text = '\ufeffinput = "-in"\r\noutput = "out"\r\n'
    text += "lookahead-s = 1\r\nmax_zoom = 1.5\r\ntripod = true\r\nmetrics = true\r\ncrf = 20"
    (tmp_path / "run.toml").write_bytes(text.encode())
    from_file = parse_options(
        StabilizeOptions, ["--max-zoom", "1.1", "--config", str(tmp_path / "run.toml"), "--no-metrics"]
    )
    flags = "--input=-in --output out --lookahead-s 1 --max-zoom 1.1 --tripod --crf 20"
    assert flatten_options(from_file) | {"config": None} == flatten_options(
        parse_options(StabilizeOptions, flags.split())
    )
    assert (from_file.clip.stabilizer.tripod, from_file.clip.encoder.crf) == (True, 20)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"strenght = 2", "did you mean strength?"),
        (b'strength = "2"', "strength must be a valid number, not '2'"),
        (b"sample = 1.5", "sample must be a valid integer"),
        (b"tripod = 1", "tripod must be a valid boolean"),
        (b'margins = "black"', "'fill' or 'crop'"),
        (b"strength = 99", "from 0 to 10"),
        (b"[stabilizer]\nstrength = 2", "not under [stabilizer]"),
        (b"max_zoom = 1\nmax-zoom = 2", "given twice"),
        (b"strength = 1,5", "line 1"),
        ("crf = 1".encode("utf-16"), "save it as UTF-8"),
        (None, "No such file"),
    ],
)
def test_invalid_config_error_names_file_and_cause(stabilize, tmp_path, capsys, content, cause):
    if content:
        (tmp_path / "run.toml").write_bytes(content)
    assert stabilize("--input", "in", "--output", "out", "--config", tmp_path / "run.toml") == 2
    message = capsys.readouterr().err
    assert "run.toml" in message and cause in message


@pytest.mark.parametrize(
    ("command", "options"),
    [
        (["-m", "jobs.cli", "stabilize"], ["--lookahead-s", "--encoder-preset"]),
        (["jobs/stabilize_corpus.py"], ["--lookahead-s", "--encoder-preset"]),
        (["-m", "jobs.cli", "clean"], ["--labels-only", "--motion-from"]),
        (["jobs/clean_annotations.py"], ["--labels-only", "--motion-from"]),
        (["-m", "jobs.cli", "train-stabilizer"], ["--workers", "--start-from"]),
        (["jobs/train_stabilizer.py"], ["--workers", "--start-from"]),
        (["jobs/train_tracker.py"], ["--workers", "--max-gap-frames"]),
        (["jobs/sweep_thresholds.py"], ["--thresholds-px", "--gpus-per-task"]),
        (["jobs/report.py"], ["--review-boxes", "--source"]),
        (["jobs/nightly_eval.py"], ["--accept", "--webhook-file"]),
        (["jobs/evaluate_tracker.py"], ["--results", "--gpus-per-task"]),
    ],
)
def test_help_lists_options_without_heavy_imports(command, options):
    result = subprocess.run(
        [sys.executable, "-X", "importtime", *command, "--help"],
        cwd=CHECKOUT,
        capture_output=True,
        text=True,
        check=True,
    )
    assert all(option in result.stdout for option in options)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "tyro" in imported
    assert imported.isdisjoint({"av", "cv2", "numba", "numpy", "pyarrow", "ray", "torch"})


@pytest.mark.parametrize("unbuffered", ["", "1"])
def test_closed_stdout_exits_silently(unbuffered):
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer) as pipe:
        result = subprocess.run(
            [sys.executable, "-m", "jobs.cli", "stabilize", "--help"],
            cwd=CHECKOUT,
            env={**os.environ, "PYTHONUNBUFFERED": unbuffered},
            stdout=pipe,
            stderr=subprocess.PIPE,
        )
    assert (result.returncode, result.stderr) == (141, b"")


@pytest.mark.parametrize("verb", VERBS)
def test_script_is_executable(verb):
    assert os.access(CHECKOUT / f"{VERBS[verb][0].replace('.', '/')}.py", os.X_OK)
