import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pyarrow.parquet as pq
import pytest

from tests.jobs.nightly.conftest import TRACK_CASE

SECRET = "s3cr3t-t0ken"


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Yield a loopback HTTP server that responds with its `status`, or disconnects if that is None."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            server.posts.append((self.path, json.loads(self.rfile.read(int(self.headers["Content-Length"])))))
            if server.status:
                self.send_response(server.status, SECRET)
                self.send_header("Location", self.path)
                self.end_headers()

        def log_message(self, *_):
            pass

    monkeypatch.setenv("no_proxy", "*")
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.posts, server.status, server.url = [], 200, f"http://127.0.0.1:{server.server_port}/{SECRET}"
        (tmp_path / "hook").write_text(f"\ufeff{server.url}\r\n")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_webhook_posts_only_failures_and_never_leaks_url(run_suite, server, tmp_path, capsys):
    flag, failing_suite = (
        f"--webhook-file={tmp_path / 'hook'}",
        TRACK_CASE + '[clean."<!all>"]\ninput = "missing"',
    )
    assert (run_suite(TRACK_CASE, flag), server.posts) == (0, [])
    assert run_suite(failing_suite, flag) == 1
    ((path, message),) = server.posts
    assert path == f"/{SECRET}" and message["problems"][0].startswith("clean.<!all> could not run")
    assert "<" not in message["text"]
    assert run_suite("not a suite", flag) == 2
    assert "not valid TOML" in server.posts[1][1]["text"]
    for server.status in (500, 302, None):
        assert run_suite(failing_suite, flag) == 1
    assert run_suite(TRACK_CASE, f"--webhook-file={server.url}") == 2
    (tmp_path / "hook").write_text(f"url = {server.url}")
    assert run_suite(TRACK_CASE, flag) == 2

    console_output = "".join(capsys.readouterr())
    assert all(warning in console_output for warning in ("status 500", "status 302", "request failed"))
    assert SECRET not in console_output
    for file in (file for file in (tmp_path / "out").rglob("*") if file.is_file()):
        content = (
            str(pq.read_table(file).to_pylist()).encode() if file.suffix == ".parquet" else file.read_bytes()
        )
        assert SECRET.encode() not in content
