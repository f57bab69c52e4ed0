"""Large tables and the site's package data."""

import tomllib
from pathlib import Path

from cluster import storage
from cluster.output.layout import OutputDirectory
from cluster.output.tables import publish_rows
from jobs import reporting
from jobs.stabilize.tables import CLIPS


def write_run(root, clip_count=3):
    output = OutputDirectory(storage.parse_location(str(root)))
    output.write_json(
        {"format_version": 1, "job": "stabilize", "state": "stopped", "options": {}}, "run.json"
    )
    shared_columns = {
        "source_uri": "s3://missing/a",
        "output": "videos/a",
        "status": "ok",
        "source_bytes": 1,
        "frames": 9,
    }
    rows = [
        {
            **shared_columns,
            "source": f"</script>{index}",
            "estimated_shake_after_px": index * 37 % clip_count or None,
        }
        for index in range(clip_count)
    ]
    publish_rows(output, CLIPS, rows)
    return root


def test_large_table_pagination_sorting_and_filtering(browser, generate_site, tmp_path):
    write_run(tmp_path / "out", 10_000)
    browser.open_site(generate_site("--worst=1"))
    assert "has not finished" in browser.find_element(".warning").text
    assert [row[1] for row in browser.read_table("Clips")] == [f"{9999 - index:,}" for index in range(50)]
    browser.find_element("th:nth-child(2) button").click()
    browser.find_element(".pager button:last-child").click()
    assert browser.read_table("Clips")[0][1] == "51"
    browser.find_element("input").send_keys(">9999")
    assert [row[0] for row in browser.read_table("Clips")] == ["</script>9999"]


def test_templates_and_scripts_are_package_data():
    package = Path(reporting.__file__).parent
    setuptools = tomllib.loads((package.parents[1] / "pyproject.toml").read_text())["tool"]["setuptools"]
    packaged_files = {
        file for pattern in setuptools["package-data"]["jobs.reporting"] for file in package.glob(pattern)
    }
    assert packaged_files == {file for file in package.rglob("*.*") if file.suffix not in (".py", ".pyc")}
