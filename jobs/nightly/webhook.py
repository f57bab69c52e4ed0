"""Failure notification by webhook. The URL is a secret, so no message quotes it or an exception's text."""

import html
import json
import sys
import urllib.request
from dataclasses import dataclass, field
from http.client import HTTPException
from pathlib import Path
from urllib.error import HTTPError, URLError

from cluster.errors import StartupError
from jobs.command.config_file import decode_text

_TIMEOUT_S = 20


class _NoRedirectHandler(urllib.request.HTTPRedirectHandler):
    """Disables redirects: urllib would send a GET without the body, and report success."""

    def redirect_request(self, *_: object, **__: object) -> None:
        return None


@dataclass(frozen=True)
class Webhook:
    url: str = field(repr=False)

    def post_problems(self, run_name: str | None, problems: list[str]) -> None:
        """POST `problems` as JSON. Only warn on an error, since the exit status reports the failed run."""
        # Chat services parse `text` as markup, in which <...> is a link or a mention.
        text = html.escape("\n".join(["steadytrack nightly failed:", *problems]), quote=False)
        body = json.dumps({"format_version": 1, "text": text, "run": run_name, "problems": problems}).encode()
        try:
            request = urllib.request.Request(self.url, body, {"Content-Type": "application/json"})
            urllib.request.build_opener(_NoRedirectHandler).open(request, timeout=_TIMEOUT_S).close()
        except HTTPError as error:
            print(f"warning: the webhook returned HTTP status {error.code}", file=sys.stderr)
        except (OSError, ValueError, HTTPException) as error:
            cause = error.reason if isinstance(error, URLError) else error
            print(f"warning: the webhook request failed: {type(cause).__name__}", file=sys.stderr)


def read_webhook(path: str) -> Webhook:
    """Return the webhook whose URL is in the file `path`. Errors omit `path`, which may be the URL itself."""
    try:
        tokens = decode_text(Path(path).expanduser().read_bytes(), "--webhook-file").split()
    except OSError as error:
        raise StartupError(f"--webhook-file must be a file that contains the URL: {error.strerror}") from None
    if len(tokens) != 1 or not tokens[0].startswith(("https://", "http://")):
        raise StartupError("--webhook-file must contain one https:// or http:// URL, and nothing else")
    return Webhook(tokens[0])
