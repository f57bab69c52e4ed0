from jobs.nightly import page
from jobs.nightly.page import plot_trend
from tests.jobs.nightly.conftest import TRACK_CASE
from tests.jobs.reporting.conftest import browser  # noqa: F401

HTML_CASE_NAME = "<img src=x onerror=alert(1)>"


def test_page_plots_trends_escapes_names_and_becomes_stale(
    run_suite,
    browser,  # noqa: F811
    monkeypatch,
    tmp_path,
    capsys,
):
    suite = "stale_after_hours = 2\n" + TRACK_CASE.replace("track.a", f'track."{HTML_CASE_NAME}"')
    assert run_suite(suite) == 0
    (tmp_path / "out/tables/history/0.parquet").write_text("corrupt")
    monkeypatch.setattr(page, "plot_trend", plot_trend)
    assert run_suite(suite + '[clean.a]\ninput = "<b>missing"') == 1
    assert "0.parquet cannot be read" in capsys.readouterr().err

    def read_page_text(elapsed_hours):
        script = {"source": f"const now = Date.now(); Date.now = () => now + {elapsed_hours} * 3600000;"}
        script_handle = browser.driver.execute_cdp_cmd("Page.addScriptToEvaluateOnNewDocument", script)
        browser.open_site(tmp_path / "out")
        browser.driver.execute_cdp_cmd("Page.removeScriptToEvaluateOnNewDocument", script_handle)
        return browser.find_element("body").text

    assert "Stale." in read_page_text(2.1)
    text = read_page_text(1)
    assert "Stale." not in text
    assert all(
        phrase in text
        for phrase in ("The last run failed.", f"track.{HTML_CASE_NAME}", "<b>missing: no such file")
    )
    assert len(browser.find_elements("figure img")) == 3
