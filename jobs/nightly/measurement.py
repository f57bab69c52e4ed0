"""Measures one clip or label file on a worker, always on one thread."""

import time
import zlib
from collections.abc import Callable
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import cast

import av
import cv2
import numpy as np

from cluster.errors import ItemError
from cluster.job import Row, TaskContext
from cluster.storage import escape_surrogates
from jobs.command.worker_resources import Weights
from jobs.evaluate.listing import build_evaluation
from jobs.evaluate.tables import SEQUENCE_SCORES
from jobs.evaluate.task import evaluate_item
from jobs.evaluate.trackers import TrackerSpec
from jobs.inputs.clips import Clip
from jobs.inputs.download import LocalVideo, download_clip, translate_video_errors
from jobs.inputs.label_files import LabelFileItem
from jobs.nightly.regression import TRACKER_METRICS, MetricSample
from jobs.nightly.suite import CleanCase, StabilizeCase
from trackclean import faults
from trackclean.cleaner import clean_tracks, measure_tracks
from trackclean.datasets import LabelError
from trackclean.datasets.reading import read_labels
from trackclean.frames import FrameSource
from trackclean.track import Track
from vstab.files import stabilize_file
from vstab.metrics import measure_files
from vstab.video.config import EncoderConfig
from vstab.video.reference_codec import transcode_video

_ENCODER = EncoderConfig(encoder_preset="ultrafast", crf=16)
"""The fastest preset, so that encoding masks little of the stabilizer's CPU time."""
_DIRECT_METRICS = ("cropping_ratio", "distortion", "detail_kept", "measured_share")


def measure_stabilizer(
    case: StabilizeCase, weights: Weights | None, clip: Clip, context: TaskContext
) -> list[MetricSample]:
    """Stabilize `clip` with `weights` and the options of `case`, and return its quality and speed samples."""
    source, result = download_clip(clip, context.scratch_directory), context.scratch_directory / "result.mkv"
    config = replace(case.options, weights=weights.ensure_local_file() if weights else None)
    stabilize_clip = partial(stabilize_file, source, result, config, _ENCODER)
    with translate_video_errors(source, clip.source):
        stabilize_clip()  # Not timed: the first call also imports, compiles and loads the weights.
        values = asdict(measure_files(source, result))
    transcoded = context.scratch_directory / "transcoded.mkv"
    return [
        _build_ratio_sample("shake_left", values["shake_after_px"], values["shake_before_px"]),
        _build_ratio_sample("wobble_left", values["wobble_after_px"], values["wobble_before_px"]),
        *(MetricSample(name, values[name]) for name in _DIRECT_METRICS),
        *_measure_cpu_ratio(stabilize_clip, source, transcoded, case.speed_repeats),
    ]


def _build_ratio_sample(metric: str, numerator: float | None, denominator: float | None) -> MetricSample:
    """Weight by `denominator`, so that the mean is a ratio of sums, robust to static or short clips."""
    if numerator is None or not denominator:
        return MetricSample(metric, None)
    return MetricSample(metric, numerator / denominator, denominator)


def _measure_cpu_ratio(
    stabilize_clip: Callable[[], object], source: Path, transcoded: Path, repeat_count: int
) -> list[MetricSample]:
    """Return the CPU time of `stabilize_clip` over that of transcoding `source`, or no sample."""
    if not repeat_count or source.is_dir():
        return []
    transcode = partial(transcode_video, source, transcoded, _ENCODER)
    try:
        pairs = [(_measure_cpu_s(transcode), _measure_cpu_s(stabilize_clip)) for _ in range(repeat_count)]
    except av.FFmpegError, ValueError:  # A direct x264 encode rejects some clips, such as odd-sized ones.
        return []
    # Use the minimum of the interleaved runs, since contention only increases a time.
    transcode_s, stabilize_s = map(min, zip(*pairs, strict=True))
    return [_build_ratio_sample("cpu_ratio", stabilize_s, transcode_s)]


def _measure_cpu_s(function: Callable[[], object]) -> float:
    start_s = time.process_time()
    function()
    return time.process_time() - start_s


def measure_cleaner(case: CleanCase, item: LabelFileItem, context: TaskContext) -> list[MetricSample]:
    """Corrupt and clean the labels of `item`, and return samples scored against the original labels."""
    cv2.setNumThreads(1)
    label_file = item.label_file
    video = LocalVideo(item.file_system, label_file.video, context.scratch_directory)
    try:
        frame_listing = video.list_frames()
        sequences = read_labels(label_file.video, label_file.name, frame_listing, item.file_system).sequences
        frames = video.open_frames(frame_listing)
    except LabelError as error:
        raise ItemError(str(error)) from None
    scores = [
        _score_cleaning(case, frames, sequence.track, noise_type, _derive_seed(sequence.name, seed))
        for sequence in sequences
        if sequence.track.usable.sum() > 1
        for noise_type in case.faults
        for seed in range(case.seeds)
    ]
    if not scores:
        raise ItemError(f"{item.source}: it has fewer than 2 boxes; injecting label noise needs at least 2")
    score = faults.RepairScore.from_scores(scores)
    return [
        MetricSample("repaired", score.repaired_fraction, int(score.gross_errors.sum())),
        MetricSample("harmed", score.degraded_fraction, int((~score.gross_errors).sum())),
        MetricSample("iou_after", score.iou_after, len(score.after)),
    ]


def _derive_seed(sequence_name: str, seed: int) -> int:
    """Return a per-sequence seed. Sequences with equal seeds would be corrupted in the same frames."""
    return zlib.crc32(f"{escape_surrogates(sequence_name)} {seed}".encode())


def _score_cleaning(
    case: CleanCase, frames: FrameSource, track: Track, noise_type: faults.NoiseType, seed: int
) -> faults.RepairScore:
    # Noise is derived from neighbouring boxes, so every row needs a box. Filled rows are marked not visible.
    start = int(track.usable.argmax())
    visible = track.usable[start:]
    true_boxes = faults.hold_last_visible_box(track.boxes[start:], visible)
    corrupted = faults.corrupt_labels(true_boxes, noise_type, seed=seed)
    tracks = [Track(boxes=np.array(corrupted.boxes), visible=visible, first_frame=track.first_frame + start)]
    config = replace(case.options, fill_missing=case.options.fill_missing or noise_type == "keyframes")
    (cleaned,) = clean_tracks(tracks, measure_tracks(frames, tracks, config), config)
    return faults.score_repairs(true_boxes, corrupted, cleaned.boxes, visible)


def measure_tracker(tracker: TrackerSpec, item: LabelFileItem, context: TaskContext) -> list[MetricSample]:
    """Run `tracker` on the sequences of `item`, and return a sample per sequence and metric."""
    result = evaluate_item({tracker.name: tracker}, build_evaluation(tracker.name, item), context)
    rows = cast(list[Row], result.rows[SEQUENCE_SCORES.name])
    if any("weight" not in row for row in rows):
        raise ItemError(f"{item.source}: only the first frame has a label; scoring needs at least one more")
    return [MetricSample(name, row[name], row["weight"]) for row in rows for name in TRACKER_METRICS]
