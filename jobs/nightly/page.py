"""The trend page: one self-contained HTML file."""

import base64
import io
from collections import defaultdict
from datetime import UTC
from pathlib import Path

from matplotlib import dates
from matplotlib.axes import Axes

from cluster.job import Row
from cluster.output.layout import OutputDirectory
from jobs.command.rendering import (
    NEUTRAL_COLOUR,
    NEW_COLOUR,
    OLD_COLOUR,
    create_template_environment,
    open_svg_figure,
)
from jobs.nightly import history
from jobs.nightly.regression import Baseline, format_value, list_problems

PAGE = "index.html"

_MAX_RUN_COUNT = 90


def write_page(output: OutputDirectory, baseline: Baseline | None) -> None:
    """Render the most recent runs in `output`, and `baseline`, to `PAGE`."""
    runs = history.read_recent_runs(output, _MAX_RUN_COUNT)
    series: dict[tuple[str, str, str], list[Row]] = defaultdict(list)
    for row in (row for run in runs for row in run if row["value"] is not None):
        series[row["part"], row["part_digest"], row["metric"]].append(row)
    # If the latest run has no metrics, show the trends up to the last run that has any.
    last_measured_run = next((run for run in reversed(runs) if any(row["metric"] for row in run)), [])
    trends: dict[str, list[tuple[Row, str]]] = defaultdict(list)
    for row in (row for row in last_measured_run if row["metric"]):
        comparable_rows = series[row["part"], row["part_digest"], row["metric"]]
        trends[row["part"]].append((row, plot_trend(comparable_rows) if comparable_rows else ""))

    environment = create_template_environment(Path(__file__).parent)
    environment.filters.update(format_value=format_value, format_time="{:%Y-%m-%d %H:%M} UTC".format)
    html = environment.get_template("page.html").render(
        runs=[(run[0], list_problems(run)) for run in reversed(runs)], trends=trends, baseline=baseline
    )
    output.write_bytes(html.encode(), PAGE)


def plot_trend(rows: list[Row]) -> str:
    """Return an SVG data URI that plots one metric's history `rows` against time."""
    with open_svg_figure(svg := io.BytesIO(), 3.6, 1.9) as figure:
        _draw_trend(figure.subplots(), rows)
    return f"data:image/svg+xml;base64,{base64.b64encode(svg.getvalue()).decode()}"


def _draw_trend(axes: Axes, rows: list[Row]) -> None:
    """Draw each row's value, with the baseline and the threshold that applied to its run."""
    times = [dates.date2num(row["started_at"]) for row in rows]
    values = [row["value"] for row in rows]
    for column, colour in (("baseline", NEUTRAL_COLOUR), ("worst_allowed", OLD_COLOUR)):
        levels = [float("nan") if row[column] is None else row[column] for row in rows]
        axes.plot(times, levels, "_--", color=colour, linewidth=0.8, markersize=4, drawstyle="steps-post")
    axes.plot(times, values, color=NEW_COLOUR, linewidth=1)
    axes.scatter(
        times, values, 12, [OLD_COLOUR if row["verdict"] == "worse" else NEW_COLOUR for row in rows], zorder=3
    )
    margin_days = max(0.04 * (times[-1] - times[0]), 0.001)
    axes.set_xlim(times[0] - margin_days, times[-1] + margin_days)
    axes.xaxis.set_major_locator(locator := dates.AutoDateLocator(UTC, minticks=2, maxticks=6))
    axes.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator, UTC, show_offset=False))
    axes.ticklabel_format(axis="y", useOffset=False)
    axes.tick_params(labelsize=8)
    axes.spines[["top", "right"]].set_visible(False)
