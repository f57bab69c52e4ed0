"""Builds a site in a scratch directory. Files are numbered, so that a user's names never become paths."""

import math
import shutil
from collections.abc import Mapping, Sequence
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from cluster.errors import redact_credentials
from cluster.job import Row
from cluster.storage import escape_surrogates
from jobs.command.rendering import create_template_environment
from jobs.reporting.run import RunOutput

INDEX = "index.html"
PAGES = "pages"
"""The directory of every file except the index. Pages refer to its files by name alone."""

_PACKAGE_DIRECTORY = Path(__file__).parent


class SiteBuilder:
    """Writes the site of `run` into `directory`. Each `add_` method returns the new file's name."""

    def __init__(self, scratch: Path, run: RunOutput) -> None:
        self.directory, self._scratch, self._file_numbers = scratch / "site", scratch, count(1)
        self.image_errors: list[str] = []
        shutil.copytree(_PACKAGE_DIRECTORY / "static", self.directory / PAGES, copy_function=shutil.copyfile)
        (self.directory / PAGES).chmod(0o700)  # An installed package may be read-only.
        self._templates = create_template_environment(_PACKAGE_DIRECTORY / "templates")
        self._templates.globals.update(run=run.metadata, run_name=run.root.name)

    def allocate_path(self, suffix: str) -> Path:
        return self.directory / PAGES / f"{next(self._file_numbers)}{suffix}"

    def add_file(self, content: bytes, suffix: str) -> str:
        (file := self.allocate_path(suffix)).write_bytes(content)
        return file.name

    def add_page(self, template: str, **context: Any) -> str:
        return self.add_file(self._render_template(template, base="", **context), ".html")

    def write_index(self, template: str, **context: Any) -> None:
        (self.directory / INDEX).write_bytes(self._render_template(template, base=f"{PAGES}/", **context))

    def create_scratch_directory(self) -> TemporaryDirectory[str]:
        return TemporaryDirectory(dir=self._scratch)

    def record_image_error(self, error: object) -> str:
        """Record the `error` that prevented an image, and return its text without credentials."""
        self.image_errors.append(redact_credentials(str(error)))
        return self.image_errors[-1]

    def _render_template(self, template: str, **context: Any) -> bytes:
        return escape_surrogates(self._templates.get_template(template).render(context)).encode()


def build_table(
    title: str, rows: Sequence[Row], headings: Mapping[str, str], links: Sequence[str] = (), note: str = ""
) -> dict[str, Any]:
    """Return a table for tables.js. `headings` is by column name; `links` are the first rows' pages."""
    cells = [[_serialize_cell(row[name]) for name in headings] for row in rows]
    return {"title": title, "note": note, "headings": list(headings.values()), "rows": cells, "links": links}


def build_failure_table(rows: Sequence[Row], *key_columns: str, title: str = "Failures") -> dict[str, Any]:
    failed_rows = [row for row in rows if row["status"] != "ok"]
    return build_table(title, failed_rows, {name: name for name in key_columns} | {"error": "cause"})


def _serialize_cell(value: Any) -> Any:
    if isinstance(value, float):
        return round(value, 5) if math.isfinite(value) else None
    return "; ".join(value) if isinstance(value, list) else value
