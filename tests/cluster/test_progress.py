import sys

from cluster.job import Item
from cluster.progress import ProgressReporter

ITEMS = [Item(key=key, sources=(), fingerprint="", size_bytes=10) for key in "ab"]


def show_progress():
    progress = ProgressReporter(ITEMS, "clip")
    progress.report_item(ITEMS[0], None)
    progress.report_item(ITEMS[1], "b: empty")
    progress.close()


def test_log_has_one_line_per_item(capsys):
    show_progress()
    first_line, second_line = capsys.readouterr().err.removesuffix("\n").split("\n")
    assert first_line.startswith("[1/2 clips] ok: a (about ")
    assert second_line == "[2/2 clips] failed: b: empty"


def test_terminal_shows_bar_and_only_failures(capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    show_progress()
    stderr = capsys.readouterr().err
    assert "ETA" in stderr and "failed: b: empty" in stderr and "ok: a" not in stderr
