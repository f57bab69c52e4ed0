"""The labels passed between the two stages: one file per video, with the boxes that each cell changes."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from cluster.storage import Location
from jobs.inputs.datasets import DatasetItem
from jobs.inputs.download import open_training_video
from jobs.sweep.grid import BASELINE, Cell
from trackclean.datasets.sequence import find_changed_boxes
from trackclean.siamfc.dataset import LabelledVideo
from trackclean.track import Track

LABELS = "labels"


def get_labels_path(video: DatasetItem) -> str:
    return f"{video.key}.npz"


def _list_dense_rows(tracks: Sequence[Track]) -> np.ndarray:
    """Return each box's index in the concatenated tracks, counting the frames that sparse tracks omit."""
    starts = np.cumsum([0, *(track.frame_count for track in tracks[:-1])])
    return np.concatenate(
        [start + track.frame_indices - track.first_frame for start, track in zip(starts, tracks, strict=True)]
    )


def save_changes(path: Path, tracks: Sequence[Track], boxes: Mapping[str, np.ndarray]) -> None:
    """Write the changed rows of `boxes` to `path`. It maps a cell's name to the boxes of all `tracks`."""
    source_boxes, dense_rows = np.concatenate([track.boxes for track in tracks]), _list_dense_rows(tracks)
    arrays: dict[str, Any] = {}
    for name, cell_boxes in boxes.items():
        rows = np.flatnonzero(find_changed_boxes(source_boxes, cell_boxes))
        arrays |= {f"{name}.rows": dense_rows[rows], f"{name}.boxes": cell_boxes[rows]}
    np.savez_compressed(path, allow_pickle=False, **arrays)


def open_cleaned_video(video: DatasetItem, cell: Cell, root: Location, cache: Path) -> LabelledVideo:
    """Open `video` with the labels of `cell` from the cleaning output `root`. Download into `cache`."""
    frames, tracks = open_training_video(video, cache)
    boxes = np.concatenate([track.boxes for track in tracks])
    if cell != BASELINE:
        with (
            (root / LABELS / get_labels_path(video)).open() as file,
            np.load(file, allow_pickle=False) as changes,
        ):
            rows = np.searchsorted(_list_dense_rows(tracks), changes[f"{cell.name}.rows"])
            boxes[rows] = changes[f"{cell.name}.boxes"]
    parts = np.split(boxes, np.cumsum([len(track) for track in tracks[:-1]], dtype=int))
    return LabelledVideo(
        frames, [replace(track, boxes=part) for track, part in zip(tracks, parts, strict=True)]
    )
