"""The manual's examples run, its links resolve, and it agrees with the code."""

import re
import runpy
from pathlib import Path
from typing import get_args

import cv2
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests import labelled
from trackclean.track import Issue
from vstab.report import MotionModel

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"
PAGES = sorted([*ROOT.glob("*.md"), *DOCS.rglob("*.md"), ROOT / "benchmarks/README.md"])


def read_examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def list_anchors(page):
    headings = re.findall(r"^#+ (.+)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def write_example_inputs(directory):
    labelled.write_files(directory / "LaSOT", labelled.build_lasot())
    video = cv2.VideoWriter(str(directory / "walk.mp4"), cv2.VideoWriter.fourcc(*"mp4v"), 30, (64, 48))
    for _ in range(12):
        video.write(cv2.imread(str(directory / "LaSOT/kite/kite-21/img/00000001.jpg")))
    video.release()
    (directory / "stabilized/tables/clips").mkdir(parents=True)
    rows = pa.table({"source": ["a.mp4"], "status": ["failed"], "error": ["empty"]})
    pq.write_table(rows, directory / "stabilized/tables/clips/part-0.parquet")


@pytest.mark.parametrize("page", list(filter(read_examples, PAGES)), ids=lambda page: page.name)
def test_python_examples_run(page, tmp_path, monkeypatch):
    write_example_inputs(tmp_path)
    monkeypatch.chdir(tmp_path)
    namespace = {}
    for example in read_examples(page):
        exec(example, namespace)
    if page.name == "python-api.md":
        assert [record.value for record in namespace["curves"] if record.split == "validation"][-1] < 1e-3
    if page.name != "evaluate.md":
        assert (tmp_path / "stabilized.mp4").stat().st_size > 0


def test_generated_pages_are_current():
    for name, render_page in runpy.run_path(str(DOCS / "generate_reference.py"))["PAGES"].items():
        assert (DOCS / "reference" / name).read_text() == render_page(), "run `make docs`"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_links_resolve(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in list_anchors(target), f"{path}#{anchor}"


def test_source_cites_existing_pages():
    sources = [path for package in ROOT.glob("*/__init__.py") for path in package.parent.rglob("*.py")]
    cited = {name for path in sources for name in re.findall(r"docs/[\w/-]+\.md", path.read_text())}
    assert cited and [name for name in cited if not (ROOT / name).exists()] == []


def test_every_issue_is_documented():
    section = (DOCS / "guides/clean.md").read_text().split("## Issues\n")[1].split("\n## ")[0]
    assert re.findall(r"^\| `(\w+)`", section, re.MULTILINE) == list(Issue)


def test_every_motion_model_is_documented():
    (line,) = re.findall(
        r"^\| `motion_model` \| `string` (.*)", (DOCS / "reference/tables.md").read_text(), re.M
    )
    assert set(re.findall(r"`(\w+)`", line)) == set(get_args(MotionModel))
