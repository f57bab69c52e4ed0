"""SVG plots and HTML templates, for reports and the nightly trend page."""

import io
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import jinja2
import matplotlib
import numpy as np
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

OLD_COLOUR, NEW_COLOUR, NEUTRAL_COLOUR = "#e8590c", "#1c7ed6", "#495057"
"""The colours of style.css, which are distinguishable with colour blindness."""

type Points = tuple[ArrayLike, ArrayLike]


@dataclass(frozen=True)
class Panel:
    y_label: str
    lines: Mapping[str, Points]
    """By legend label. The first line is drawn in `OLD_COLOUR` and the second in `NEW_COLOUR`."""
    markers: Mapping[str, Points] = field(default_factory=dict)


def render_line_plot(x_label: str, *panels: Panel, width_in: float = 11) -> bytes:
    """Return an SVG of `panels`, stacked with a common x axis. `width_in` is in inches."""
    content = io.BytesIO()
    with open_svg_figure(content, width_in, 1.6 + 1.5 * len(panels)) as figure:
        all_axes = figure.subplots(len(panels), sharex=True, squeeze=False)[:, 0]
        for axes, panel in zip(all_axes, panels, strict=True):
            axes.set_prop_cycle(color=[OLD_COLOUR, NEW_COLOUR, NEUTRAL_COLOUR])
            for name, points in panel.lines.items():
                is_single_point = np.size(points[0]) == 1  # A line through one point is invisible.
                axes.plot(*points, ".-" if is_single_point else "-", label=name, linewidth=1.3)
            for name, points in panel.markers.items():
                axes.plot(*points, "o", label=name, color=NEUTRAL_COLOUR, markersize=4, fillstyle="none")
            axes.set_ylabel(panel.y_label)
            axes.grid(alpha=0.3)
        all_axes[0].legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=3, frameon=False)
        all_axes[-1].set_xlabel(x_label)
        all_axes[-1].locator_params("x", integer=True)
    return content.getvalue()


def render_interval_plot(
    x_label: str, values: Mapping[str, tuple[float, tuple[float, float] | None]]
) -> bytes:
    """Return an SVG with a row for each name in `values`: its value and optional interval, relative to 0."""
    content = io.BytesIO()
    with open_svg_figure(content, 8, 1.2 + 0.25 * len(values)) as figure:
        axes = figure.subplots()
        axes.axvline(0, color=NEUTRAL_COLOUR, linewidth=1)
        for row, (value, interval) in enumerate(values.values()):
            axes.plot(value, row, "o", color=NEW_COLOUR)
            if interval:
                axes.plot(interval, (row, row), color=NEW_COLOUR)
        axes.set_yticks(range(len(values)), list(values))
        axes.set(xlabel=x_label, ylim=(len(values) - 0.5, -0.5))
    return content.getvalue()


@contextmanager
def open_svg_figure(content: io.BytesIO, width_in: float, height_in: float) -> Iterator[Figure]:
    """Yield a figure of the given size in inches, then write it to `content` as a reproducible SVG."""
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "plot", "text.parse_math": False}):
        yield (figure := Figure(figsize=(width_in, height_in), layout="tight"))
        figure.savefig(content, format="svg", metadata={"Date": None})


def create_template_environment(directory: Path) -> jinja2.Environment:
    """Return a Jinja environment for `directory` that escapes values and rejects undefined names."""
    return jinja2.Environment(
        loader=jinja2.FileSystemLoader(directory),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
