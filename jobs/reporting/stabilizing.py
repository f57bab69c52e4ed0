"""The report of a stabilization run."""

import posixpath
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
from av import FFmpegError
from pyarrow.fs import FileType

from cluster import formatting
from cluster.job import Row
from cluster.storage import Location, parse_location
from jobs.command.rendering import Panel, render_line_plot
from jobs.inputs.download import download_file, download_image_directory
from jobs.inputs.filesystem import DATASET
from jobs.reporting.options import ReportOptions
from jobs.reporting.preview import encode_png, write_preview
from jobs.reporting.run import Columns, RunOutput, select_columns
from jobs.reporting.site import SiteBuilder, build_failure_table, build_table
from jobs.stabilize.tables import CLIPS, FRAMES
from vstab.video.errors import VideoError

_HEADINGS = {
    "source": "clip",
    "after": "shake after (px)",
    "before": "shake before (px)",
    "shake_ratio": "shake ratio",
    "crop": "cropping ratio",
    "frames": "frames",
    "stabilize_s": "run time (s)",
    "notes": "notes",
}
_AXES = {"x_px": "right (px)", "y_px": "down (px)", "angle_deg": "clockwise (°)"}


def write_stabilization_report(run: RunOutput, site: SiteBuilder, options: ReportOptions) -> None:
    """Write the overview, and a page for each of the clips with the largest residual shake, into `site`."""
    rows = run.read_rows(CLIPS)
    clips = [_add_shake_metrics(row) for row in rows if row["status"] == "ok"]
    clips.sort(key=lambda clip: (clip["after"] is None, -(clip["after"] or 0)))
    worst = clips[: options.worst]
    frames = run.read_matching_rows(FRAMES, "source", [clip["source"] for clip in worst])
    method = "measured on pixels" if run.metadata["options"].get("metrics") else "the stabilizer's estimate"
    note = f"Shake is {method}, in pixels per frame squared at 640 px."
    pages = [
        site.add_page(
            "clip.html",
            title=clip["source"],
            totals=_format_totals([clip]),
            notes=[note, *(clip["notes"] or [])],
            path=site.add_file(_plot_camera_path(select_columns(frames, "source", clip["source"])), ".svg"),
            **_add_preview(run, site, options, clip),
        )
        for clip in worst
    ]
    totals = {
        "clips done": f"{len(clips):,}",
        "failed": f"{len(rows) - len(clips):,}",
        **_format_totals(clips),
    }
    table = build_table("Clips, by residual shake", clips, _HEADINGS, pages, f"{note} Links open players.")
    tables = [build_failure_table(rows, "source"), table]
    site.write_index("overview.html", title="Stabilization", totals=totals, plots=[], tables=tables)


def _add_shake_metrics(row: Row) -> Row:
    """Return `row` with the measured shake and cropping ratio, or the estimates if a measurement is null."""
    prefix = "estimated_" if None in (row["shake_before_px"], row["shake_after_px"]) else ""
    before, after = row[f"{prefix}shake_before_px"], row[f"{prefix}shake_after_px"]
    ratio = after / before if before and after is not None else None
    return row | {
        "before": before,
        "after": after,
        "shake_ratio": ratio,
        "crop": row[f"{prefix}cropping_ratio"],
    }


def _format_totals(clips: list[Row]) -> dict[str, str]:
    totals = {
        "frames": f"{sum(clip['frames'] for clip in clips):,}",
        "of video": formatting.format_duration(sum(clip["duration_s"] or 0 for clip in clips)),
    }
    for name in ("before", "after"):
        if shakes_px := [clip[name] for clip in clips if clip[name] is not None]:
            totals[f"{'median ' * (len(clips) > 1)}shake {name}"] = f"{median(shakes_px):.2f} px"
    if untracked_count := sum(clip["after"] is None for clip in clips):
        totals["could not be tracked"] = f"{untracked_count:,}"
    return totals


def _plot_camera_path(frames: Columns) -> bytes:
    panels, times_s = [], frames["time_s"]
    for name, title in _AXES.items():
        before = np.nancumsum(frames[f"motion_{name}"])
        after = before + frames[f"correction_{name}"]
        panels.append(Panel(title, {"before": (times_s, before), "after": (times_s, after)}))
    return render_line_plot("time (s)", *panels)


def _add_preview(run: RunOutput, site: SiteBuilder, options: ReportOptions, clip: Row) -> dict[str, Any]:
    """Add a preview of whichever of the source and the result is readable. Return its template context."""
    if options.source:
        source: Location | None = parse_location(options.source) / _get_relative_source_path(clip)
    else:
        source = run.resolve_location(clip["source_uri"])
    paths, errors = {}, []
    with site.create_scratch_directory() as scratch:
        for side, location, size_bytes, hint in (
            ("before", source, clip["source_bytes"], "; set --source to the input's current directory"),
            ("after", run.root / clip["output"], clip["output_bytes"], ""),
        ):
            try:
                if location is None:
                    raise OSError(f"{clip['source_uri']} is in another object store")
                paths[side] = _download_clip(location, size_bytes, Path(scratch))
            except OSError as error:
                errors.append(site.record_image_error(f"{error}{hint}"))
        video, scans = site.allocate_path(".webm"), []
        try:
            scans = write_preview(list(paths.values()), video, options.preview_s) if paths else []
        except (VideoError, FFmpegError) as error:
            video.unlink(missing_ok=True)
            errors.append(site.record_image_error(error))
    files = {side: site.add_file(encode_png(scan), ".png") for side, scan in zip(paths, scans, strict=False)}
    return {"video": video.name, "scans": files, "errors": errors}


def _get_relative_source_path(clip: Row) -> str:
    """Return the path of `clip` in the input. In a data set, `source` names the video, not its frames."""
    top_directory, _, path = clip["output"].partition("/")
    if top_directory != DATASET:
        return clip["source"]
    return posixpath.join(posixpath.dirname(path), posixpath.basename(clip["source_uri"]))


def _download_clip(location: Location, size_bytes: int, scratch: Path) -> Path:
    """Return a local path for the image directory, or the video file of `size_bytes`, at `location`."""
    if (info := location.get_info()).type == FileType.NotFound:
        raise OSError(f"{location} no longer exists")
    if info.is_file and info.size != size_bytes:
        raise OSError(f"{location} has changed since the run: it is {info.size} bytes, expected {size_bytes}")
    return download_file(location, scratch) if info.is_file else download_image_directory(location, scratch)
