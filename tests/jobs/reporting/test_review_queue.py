"""End-to-end test of the review queue, with a browser and the cleaner."""

import json
import shutil

import cv2
import numpy as np
import pytest
from selenium.webdriver import ActionChains

from tests import labelled
from tests.targets import generate_sequence, shift_boxes

MARKUP_NAME = "<img src=x onerror=alert(1)> \"'&{{7}}<!--<script>$x$-1"
CORRUPTED_ROWS = [20, 50, 90]


@pytest.fixture
def run_clean(steadytrack, tmp_path):
    _, images, true_boxes = generate_sequence()
    boxes = shift_boxes(true_boxes + np.array([1, 1, 0, 0]), CORRUPTED_ROWS)
    rows, flags = (
        "".join(",".join(f"{value:.0f}" for value in box) + "\r\n" for box in boxes),
        ",".join("0" * len(boxes)),
    )
    files = labelled.build_lasot(MARKUP_NAME, rows, flags, flags)
    for number, image in enumerate(images, 1):
        files[f"{MARKUP_NAME[:-2]}/{MARKUP_NAME}/img/{number:08d}.jpg"] = cv2.imencode(".jpg", image)[
            1
        ].tobytes()
    labelled.write_files(
        tmp_path / "in", files | labelled.build_lasot("bad-1", rows="</script><img src=x onerror=1>\n")
    )

    def clean_labels(*options):
        assert steadytrack("clean", "--input", tmp_path / "in", "--output", tmp_path / "out", *options) == 1
        path = f"{MARKUP_NAME[:-2]}/{MARKUP_NAME}/groundtruth.txt"
        return [(tmp_path / root / path).read_bytes().splitlines(True) for root in ("in", "out/dataset")]

    return clean_labels


def find_card(browser, row_index):
    return next(card for card in browser.find_elements(".card") if f"· frame {row_index + 1}\n" in card.text)


def test_review_decisions_round_trip(browser, run_clean, generate_site, tmp_path):
    original, repaired = run_clean()
    assert original[20] != repaired[20] and original[90] != repaired[90]
    browser.open_site(site := generate_site())
    assert (
        browser.read_table("Sequences")[0][0] == MARKUP_NAME
        and browser.read_table("Failures")[0][0] == "bad-1"
    )
    browser.open_link("tbody a")
    assert browser.find_element("h1").text == MARKUP_NAME
    browser.open_site(site)
    browser.open_link("#review")
    assert (
        browser.find_element(".card bdi").text == MARKUP_NAME
        and len(browser.find_elements(".card image")) == 3 * 4
    )

    find_card(browser, 20).find_element("css selector", ".reject").click()
    find_card(browser, 90).send_keys("a")
    # Drag a box 20% wider than the original, to test the mapping from screen to label coordinates.
    outline = find_card(browser, 50).find_element("css selector", ".current rect.before")
    browser.driver.execute_script("arguments[0].scrollIntoView({block: 'center'})", outline)
    width, height = outline.rect["width"], outline.rect["height"]
    drag = ActionChains(browser.driver, 0).move_to_element_with_offset(outline, -width / 2, -height / 2)
    drag.click_and_hold().move_by_offset(1.2 * width, height).release().perform()
    browser.driver.refresh()
    assert browser.find_element("#progress").text == "3 of 3 decided"
    browser.assert_page_valid()

    _, reviewed = run_clean("--decisions", browser.save_decisions(tmp_path / "first.json"))
    assert reviewed == [*original[:50], reviewed[50], *repaired[51:]]
    original_box, drawn_box = np.loadtxt([original[50], reviewed[50]], delimiter=",")
    assert drawn_box == pytest.approx(original_box * [1, 1, 1.2, 1], abs=1.5)

    # A later review preserves decisions that are not in its queue, and needs no frames.
    shutil.rmtree(tmp_path / "in")
    shutil.rmtree(tmp_path / "out/dataset")  # It has copies of the frames.
    browser.open_site(generate_site("--review-boxes=1"))
    browser.open_link("#review")
    assert "were not found" in browser.find_element(".card .warning").text and browser.find_elements(
        ".card rect.after"
    )
    browser.find_element(".undo").click()
    assert len(json.loads(browser.save_decisions(tmp_path / "second.json").read_text())["decisions"]) == 2
    browser.find_element("#load").send_keys(str(tmp_path / "first.json"))
    browser.wait_until(
        lambda: browser.find_element("#progress").text.startswith("1 of 1 decided, and 2 from other reviews")
    )
    browser.find_element("#load").send_keys(str(tmp_path / "out/run.json"))
    browser.wait_until(lambda: "run.json was not added" in browser.find_element("#warning").text)
