"""Selects the boxes to review, and builds review.js's data: a card per box, with a panel per image."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cluster.job import Row
from jobs.clean.decisions import Box, parse_finite_box
from jobs.clean.tables import BOXES, DECISIONS
from jobs.command.tables import list_box_columns
from jobs.reporting.run import Columns, RunOutput, select_columns
from jobs.reporting.site import SiteBuilder
from jobs.reporting.thumbnails import FrameLoader, compute_crop_window, encode_crop, encode_thumbnail
from trackclean.datasets import LabelError
from trackclean.paper.success import success_curve
from trackclean.track import Issue
from vstab.video.errors import VideoError

type Card = dict[str, Any]

_SORT_KEYS = [
    ("decided", "ascending"),
    ("severity", "descending"),
    ("sequence", "ascending"),
    ("frame", "ascending"),
]
_REASONS = {
    Issue.IMPOSSIBLE: "The box has no area, or is entirely outside the frame.",
    Issue.MISSING: "The target is visible, and has no box.",
    Issue.JUMP: "The box moves or resizes more abruptly than the rest of the track predicts.",
    Issue.MISPLACED: "The box's position differs from the target's.",
    Issue.WRONG_SIZE: "The box's size differs from the target's.",
    Issue.STALE: "The box is static while the target moves.",
    Issue.MISTIMED: "The box belongs to an earlier or later frame.",
    Issue.OFF_PATH: "The box's centre is too far from the smoothed path.",
    Issue.ALIGNMENT_FAILED: "The frame could not be aligned with the previous frame.",
    Issue.UNREADABLE_FRAME: "The frame cannot be decoded.",
    Issue.FRAME_SIZE_CHANGED: "The frame's size differs from the previous frame's.",
    Issue.FROZEN_FRAME: "The frame duplicates the first frame.",
}


@dataclass(frozen=True, kw_only=True)
class BoxSummary:
    queue: list[Row]
    """By decreasing severity. Undecided rows come first, so that successive reports advance the review."""
    reviewable_count: int
    issue_counts: Counter[str]
    success_curve: tuple[np.ndarray, np.ndarray] | None
    """Thresholds in pixels, and the fraction of all distances below each."""


def summarize_boxes(run: RunOutput, max_queue_length: int) -> BoxSummary:
    """Summarize the boxes table of `run` in one pass, holding one batch and the queue in memory."""
    decisions = [row for row in run.read_rows(DECISIONS) if row["fate"] != "original_changed"]
    decided_keys = _build_row_keys(pa.Table.from_pylist(decisions, DECISIONS.schema))
    queue: Sequence[pa.Table] = ()
    issue_counts: Counter[str] = Counter()
    reviewable_count, distance_count, success_counts = 0, 0, np.zeros(1)
    for batch in run.read_batches(BOXES):
        if len(distances_px := batch["distance_px"].drop_null().to_numpy()):
            thresholds_px, fractions = success_curve(distances_px)
            distance_count += len(distances_px)
            success_counts = success_counts + fractions * len(distances_px)
        issue_counts.update(batch["issue"].drop_null().to_pylist())
        # A row whose target is not visible is never rewritten, so it needs no decision.
        is_reviewable = pc.and_(batch["visible"], pc.or_(batch["issue"].is_valid(), batch["changed"]))
        rows = pa.table(batch.filter(is_reviewable))
        reviewable_count += len(rows)
        rows = rows.append_column("decided", pc.is_in(_build_row_keys(rows), decided_keys))
        queue = [pa.concat_tables([*queue, rows]).sort_by(_SORT_KEYS)[:max_queue_length]]
    return BoxSummary(
        queue=queue[0].to_pylist() if queue else [],
        reviewable_count=reviewable_count,
        issue_counts=issue_counts,
        success_curve=(thresholds_px, success_counts / distance_count) if distance_count else None,
    )


def _build_row_keys(rows: pa.Table) -> pa.ChunkedArray:
    return pc.binary_join_element_wise(rows["sequence"], rows["frame"].cast(pa.string()), ":")


def build_cards(
    queue: list[Row], boxes: pa.Table, sequences: dict[str, Row], loader: FrameLoader, site: SiteBuilder
) -> list[Card]:
    """Return a card per row of `queue`, adding its images to `site`. `boxes` has those sequences' rows."""
    indices_by_sequence = defaultdict(list)
    for index, row in enumerate(queue):
        indices_by_sequence[row["sequence"]].append(index)
    cards: dict[int, Card] = {}
    for name, indices in indices_by_sequence.items():
        track = select_columns(boxes, "sequence", name)
        cards |= {index: _build_card(queue[index], track, sequences[name]) for index in indices}
        _add_images([cards[index] for index in indices], sequences[name], loader, site)
    return [cards[index] for index in range(len(queue))]


def _build_card(row: Row, track: Columns, sequence: Row) -> Card:
    index = row["frame"] - int(track["frame"][0])
    panels = {
        offset: {"frame": row["frame"] + offset, **_get_boxes(track, index + offset)}
        for offset in (-1, 0, 1)
        if 0 <= index + offset < len(track["frame"])
    }
    original, proposed = panels[0]["old"], panels[0]["new"]
    original_boxes = [panel["old"] for panel in panels.values()]
    window = compute_crop_window([original, proposed]) or compute_crop_window(original_boxes)
    return {name: row[name] for name in ("sequence", "frame", "severity", "changed")} | {
        "issue": row["issue"] or "changed",
        "reason": _REASONS.get(row["issue"], ""),
        "protected": sequence["protected"],
        "original": original,
        "proposed": proposed,
        "panels": [{**panel, "window": window} for panel in panels.values() if window],
    }


def _get_boxes(track: Columns, index: int) -> dict[str, Box | None]:
    """Return the source box at `index` as "old", and the changed or suggested box as "new"."""
    if not track["visible"][index]:
        return {"old": None, "new": None}
    old, after, suggested = (
        parse_finite_box(track[name][index] for name in list_box_columns(prefix))
        for prefix in ("before", "after", "suggested")
    )
    new = after if track["changed"][index] else suggested if track["issue"][index] else None
    return {"old": old, "new": [round(value, 4) for value in new] if new and min(new[2:]) > 0 else None}


def _add_images(cards: list[Card], sequence: Row, loader: FrameLoader, site: SiteBuilder) -> None:
    """Add crops and a full-frame panel to `cards`, or else an error. Decode each frame once, in order."""
    panels_by_frame, cards_by_frame = defaultdict(list), {card["frame"]: card for card in cards}
    for panel in (panel for card in cards for panel in card["panels"]):
        panels_by_frame[panel["frame"]].append(panel)
    frames = sorted({*panels_by_frame, *cards_by_frame})
    try:
        with site.create_scratch_directory() as scratch:
            for frame, pixels, origin_px in loader.load_frames(sequence, frames, Path(scratch)):
                for panel in panels_by_frame[frame]:
                    panel["image"] = site.add_file(encode_crop(pixels, panel["window"], origin_px), ".jpg")
                if card := cards_by_frame.get(frame):
                    panel = {"frame": frame, "old": card["original"], "new": card["proposed"]}
                    panel |= {"is_full_frame": True, "window": [origin_px, origin_px, *pixels.shape[1::-1]]}
                    card["panels"].append(panel | {"image": site.add_file(encode_thumbnail(pixels), ".jpg")})
    except (LabelError, VideoError, OSError) as error:
        message = site.record_image_error(error)
        for card in cards:
            card["image_error"] = message
