import os
import shutil

import pytest
from selenium import webdriver
from selenium.webdriver.support.wait import WebDriverWait

CHROMIUM_FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --window-size=1280,1000"
)


class Browser:
    def __init__(self, driver, download_directory):
        self.driver, self.download_directory = driver, download_directory

    def open_site(self, site):
        self.driver.get((site / "index.html").as_uri())
        self.assert_page_valid()

    def open_link(self, selector):
        self.driver.get(self.find_element(selector).get_attribute("href"))
        self.assert_page_valid()

    def assert_page_valid(self):
        """Assert that every image loaded, no error was logged, and no name was parsed as markup."""
        assert self.driver.get_log("browser") == []
        assert self.run_script("return [...document.images].every((image) => image.naturalWidth)")
        assert not self.find_elements("[onerror]")

    def run_script(self, script):
        return self.driver.execute_script(script)

    def find_elements(self, selector):
        return self.driver.find_elements("css selector", selector)

    def find_element(self, selector):
        return self.driver.find_element("css selector", selector)

    def read_table(self, title):
        return self.driver.execute_script(
            """const section = [...document.querySelectorAll(".data-table")]
                .find((table) => table.querySelector("h2").textContent.startsWith(arguments[0]));
            return [...section.querySelectorAll("tbody tr")]
                .map((row) => [...row.cells].map((cell) => cell.innerText));
            """,
            title,
        )

    def wait_until(self, condition):
        return WebDriverWait(self.driver, 30, 0.05).until(lambda _: condition())

    def save_decisions(self, file):
        self.find_element("#save").click()
        saved = self.download_directory / "decisions.json"
        self.wait_until(lambda: list(self.download_directory.iterdir()) == [saved] and saved.stat().st_size)
        return shutil.move(saved, file)


@pytest.fixture(scope="session")
def browser(tmp_path_factory):
    chromium, chromedriver = shutil.which("chromium"), shutil.which("chromedriver")
    if not chromium or not chromedriver:
        pytest.skip("needs chromium and chromedriver")
    options, download_directory = webdriver.ChromeOptions(), tmp_path_factory.mktemp("downloads")
    options.binary_location = chromium
    for flag in (*CHROMIUM_FLAGS.split(), f"--user-data-dir={tmp_path_factory.mktemp('profile')}"):
        options.add_argument(flag)
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        options.add_argument("--no-sandbox")
    options.add_experimental_option("prefs", {"download.default_directory": str(download_directory)})
    options.set_capability("goog:loggingPrefs", {"browser": "SEVERE"})
    # With the driver's path given, Selenium downloads nothing and sends no telemetry.
    with webdriver.Chrome(options, webdriver.ChromeService(chromedriver)) as driver:
        yield Browser(driver, download_directory)


@pytest.fixture
def generate_site(steadytrack, tmp_path):
    """Return a function that generates a run's site and moves it, to test that it is relocatable."""

    def run_report(*options, output="out"):
        assert (
            steadytrack("report", "--input", tmp_path / output, "--output", tmp_path / "site", *options) == 0
        )
        shutil.rmtree(tmp_path / "moved #1", ignore_errors=True)
        return (tmp_path / "site").rename(tmp_path / "moved #1")

    return run_report
