"""End-to-end tests: run a job, generate its report and load the pages in a browser."""

import shutil
from contextlib import nullcontext

import pytest

from cluster.execution.executor import SerialExecutor
from jobs.sweep import driver
from tests.jobs.training.conftest import without_ray  # noqa: F401
from tests.media import write_images, write_video
from tests.tracking_data import write_lasot

MARKUP_NAME = "<img src=x onerror=alert(1)> #%20?.avi"


def test_player_with_and_without_source(browser, stabilize, generate_site, tmp_path):
    (tmp_path / "in").mkdir()
    write_video(tmp_path / "in" / MARKUP_NAME, codec="mpeg4")
    write_images(tmp_path / "in/images")
    (tmp_path / "in/broken.mp4").write_text("not a video")
    assert stabilize("--input", tmp_path / "in", "--output", tmp_path / "out") == 1

    def play_preview(site, row_number=1):
        browser.open_site(site)
        browser.open_link(f"tbody tr:nth-child({row_number}) a")
        browser.run_script("document.querySelector('video').play()")
        browser.wait_until(
            lambda: browser.run_script("return document.querySelector('video').currentTime > 0")
        )
        return browser.find_element("h1").text, browser.run_script(
            "return document.querySelector('video').videoWidth"
        )

    site = generate_site()
    (tmp_path / "in").rename(tmp_path / "moved_input")
    assert {play_preview(site, 1), play_preview(site, 2)} == {(MARKUP_NAME, 192), ("images", 192)}
    assert play_preview(generate_site("--worst=1"))[1] == 96
    assert "no longer exists" in browser.find_element(".warning").text
    assert (
        len(list(generate_site("--worst=1", "--source", tmp_path / "moved_input").glob("pages/*.png"))) == 2
    )
    shutil.rmtree(tmp_path / "out/videos")
    browser.open_site(site := generate_site("--worst=1"))
    assert browser.read_table("Failures")[0][0] == "broken.mp4" and not list(site.glob("pages/*.webm"))


@pytest.mark.usefixtures("without_ray")
def test_training_evaluation_and_sweep_pages(browser, steadytrack, generate_site, tmp_path, monkeypatch):
    monkeypatch.setattr(driver, "open_ray_session", lambda address, cpus: nullcontext(SerialExecutor()))
    write_lasot(tmp_path / "in")

    def open_report(command, options):
        assert (
            steadytrack(command, "--input", tmp_path / "in", "--output", tmp_path / command, *options.split())
            == 0
        )
        browser.open_site(generate_site(output=command))
        return [image.get_attribute("alt") for image in browser.find_elements(".plots img")]

    training_options = "--steps=2 --batch-size=2"
    assert open_report("train-tracker", training_options)[0] == "loss"
    assert open_report("evaluate-tracker", "--tracker static")[:2] == [
        "success on lasot",
        "precision on lasot",
    ]
    assert browser.read_table("Scores")[0][:3] == ["static", "lasot", "ok"]
    grid_options = "--smoothers moving_average --thresholds-px 8 --no-default-method --seeds=1"
    assert open_report("sweep", f"{training_options} {grid_options}") == ["differences in precision"]
    lines = (tmp_path / "sweep/table_1.txt").read_text().splitlines()[2:4]
    assert browser.read_table("Table I") == [
        [cell.strip() for cell in line.split("|")[1:-1]] for line in lines
    ]
