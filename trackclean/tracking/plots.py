"""The benchmarks' success and precision plots."""

import io
import warnings
from collections.abc import Mapping

import matplotlib
from matplotlib.figure import Figure

from trackclean.tracking.metrics import (
    DISTANCE_THRESHOLDS_PX,
    NORMALIZED_THRESHOLDS,
    OVERLAP_THRESHOLDS,
    Scores,
)

KINDS = {
    "success": (OVERLAP_THRESHOLDS, "overlap threshold", "success_auc"),
    "precision": (DISTANCE_THRESHOLDS_PX, "centre distance threshold (px)", "precision"),
    "normalized_precision": (NORMALIZED_THRESHOLDS, "normalized distance threshold", "normalized_precision"),
}
"""Each plot's thresholds, its x-axis label, and the metric that its legend shows and is sorted by."""


def render_plot(kind: str, scores: Mapping[str, Scores], dataset: str) -> bytes:
    """Render one curve per tracker, with a legend sorted by score.

    Args:
        kind: A key of `KINDS`.
        scores: Each tracker's scores, by the name to show in the legend.
        dataset: The data set's name, for the title.

    Returns:
        An SVG file. Names are stored as text, and `$` does not start mathtext.
    """
    thresholds, x_label, metric = KINDS[kind]
    values = {name: getattr(scores[name], metric) for name in scores}
    ranked = sorted(values, key=values.__getitem__, reverse=True)
    buffer = io.BytesIO()
    with (
        matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": kind, "text.parse_math": False}),
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("ignore", "Glyph .* missing")  # The viewer's fonts draw them.
        figure = Figure(figsize=(6, 4.5), layout="constrained")
        axes = figure.subplots()
        lines = {name: axes.plot(thresholds, getattr(scores[name], f"{kind}_curve"))[0] for name in scores}
        axes.legend([lines[name] for name in ranked], [f"[{values[name]:.3f}] {name}" for name in ranked])
        axes.set(title=f"{kind.replace('_', ' ').capitalize()} on {dataset}", xlabel=x_label)
        axes.set(ylabel="share of frames", xlim=(0, thresholds[-1]), ylim=(0, 1))
        axes.grid(alpha=0.3)
        figure.savefig(buffer, format="svg", metadata={"Date": None})
    return buffer.getvalue()
