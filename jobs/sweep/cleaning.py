"""The cleaning stage: measures each training video once per method, and derives every cell's labels."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from cluster.errors import ItemError
from cluster.job import Item, Job, Result, TaskContext
from cluster.output.layout import compute_digest
from jobs.clean.motion_cache import MotionCache, MotionLoader
from jobs.clean.task import import_cleaner
from jobs.inputs.datasets import DatasetItem
from jobs.inputs.download import read_labelled_video
from jobs.sweep.grid import Cell
from jobs.sweep.labels import LABELS, get_labels_path, save_changes
from jobs.sweep.split import TrainTestSplit
from jobs.sweep.tables import REPLACEMENTS, SWEPT_VIDEOS
from trackclean.config import ALGORITHM_VERSION
from trackclean.datasets import LabelError, LabelledSequence, Labels
from trackclean.datasets.sequence import find_changed_boxes


@dataclass(frozen=True, kw_only=True)
class VideoItem(Item):
    video: DatasetItem
    role: str
    cells: tuple[Cell, ...]
    """Empty for a test video, which is only validated."""


def list_items(split: TrainTestSplit, cells: Sequence[Cell]) -> list[VideoItem]:
    """Return an item for each video of `split`. Only training videos are cleaned, for each of `cells`."""
    all_names = [cell.name for cell in cells]
    return [
        VideoItem(
            key=f"{role}/{video.key}",
            sources=video.sources,
            fingerprint=compute_digest([video.fingerprint, cell_names]),
            data_fingerprint=video.fingerprint,
            directory_fingerprint=compute_digest([video.directory_fingerprint, cell_names]),
            modified_ns=video.modified_ns,
            size_bytes=video.size_bytes if cell_names else 0,
            timeout_s=video.timeout_s,
            outputs=(get_labels_path(video),) if cell_names else (),
            problem=video.problem,
            video=video,
            role=role,
            cells=tuple(cells) if cell_names else (),
        )
        for role, videos, cell_names in (("training", split.training, all_names), ("test", split.test, []))
        for video in videos
    ]


def build_job(cache: MotionCache) -> Job[VideoItem]:
    return Job(
        name="sweep-cleaning",
        noun="video",
        product_path=LABELS,
        tables=(SWEPT_VIDEOS, REPLACEMENTS),
        settings={"algorithm_version": ALGORITHM_VERSION},
        process_item=partial(_process_video, cache),
        process_failure=_build_failure_result,
        warm_up=import_cleaner,
        aggregates_rows=True,
    )


def _process_video(cache: MotionCache, item: VideoItem, context: TaskContext) -> Result:
    try:
        frames, files = read_labelled_video(item.video, context.scratch_directory)
        if item.role == "test" and any(sequence.first_box_only for sequence in _list_sequences(files)):
            raise LabelError(f"{item.video.key}: only its first frame has a box, so it cannot be scored")
        result = _clean_video(cache, item, files, context) if item.cells else Result()
    except LabelError as error:
        raise ItemError(str(error)) from None
    # The middle frame, because unrelated videos often start with a black frame.
    middle = frames.read_frame(len(frames) // 2)
    digest = hashlib.sha256(middle.pixels.tobytes()).hexdigest() if middle and np.ptp(middle.pixels) else None
    row = {"video": item.video.key, "role": item.role, "status": "ok", "frame_sha256": digest}
    return replace(result, rows={**result.rows, SWEPT_VIDEOS.name: [row]})


def _clean_video(cache: MotionCache, item: VideoItem, files: list[Labels], context: TaskContext) -> Result:
    from trackclean.cleaner import clean_tracks

    video = item.video
    tracks = [sequence.track for sequence in _list_sequences(files)]
    source_boxes = np.concatenate([track.boxes for track in tracks])
    configs = {cell.name: cell.config for cell in item.cells if cell.config}
    measurements = {
        method: MotionLoader(video, config, cache, context).load_motion(tracks)[0]
        for method, config in {config.method: config for config in configs.values()}.items()
    }
    boxes = {}
    for name, config in configs.items():
        cleaned_tracks = iter(clean_tracks(tracks, measurements[config.method], config))
        # Apply the label file's rounding, so that training uses the boxes that `steadytrack clean` writes.
        boxes[name] = np.concatenate(
            [
                written_boxes - file.file.dialect.offset_px
                for file in files
                for written_boxes in file.rewrite([next(cleaned_tracks).boxes for _ in file.sequences]).boxes
            ]
        )
    save_changes(path := context.scratch_directory / "changes.npz", tracks, boxes)
    rows = [
        {
            "video": video.key,
            "cell": cell.name,
            "boxes": len(source_boxes),
            "boxes_replaced": int(find_changed_boxes(source_boxes, boxes.get(cell.name, source_boxes)).sum()),
        }
        for cell in item.cells
    ]
    return Result(files={get_labels_path(video): path}, rows={REPLACEMENTS.name: rows})


def _list_sequences(files: list[Labels]) -> list[LabelledSequence]:
    return [sequence for file in files for sequence in file.sequences]


def _build_failure_result(item: VideoItem, context: TaskContext, error: str) -> Result:
    row = {"video": item.video.key, "role": item.role, "status": "failed", "error": error}
    return Result(rows={SWEPT_VIDEOS.name: [row]})
