"""Storing warps, and transforming points and boxes with them."""

from collections.abc import Iterator
from functools import partial
from itertools import cycle, islice
from pathlib import Path

import cv2
import numpy as np
import pyarrow.parquet as pq

from benchmarks.clips import Size
from benchmarks.suite.case import Baseline, Case, Comparison, build_loop, consume_items
from benchmarks.suite.inputs import Inputs
from vstab import Warp, WarpFile, WarpWriter, stabilize_frames
from vstab.video.reader import VideoReader

_FRAME_COUNT = 30
_HOMOGRAPHY = np.array([[1, 0.01, 3], [-0.01, 1, 2], [1e-6, 0, 1]])


def list_cases() -> Iterator[Case]:
    for frame_count in (100, 3000):
        yield Case("WarpWriter", f"{frame_count:,} frames", _prepare_writer, frame_count)
        yield Case("WarpFile", f"{frame_count:,} frames", _prepare_reader, frame_count)
    for row_count in (1, 1000):
        for method in ("points_to_steady", "points_to_source", "boxes_to_steady", "boxes_to_source"):
            yield Case(f"Warp.{method}", f"{row_count:,} a frame", _prepare_transform, method, row_count)
    for size in ("360p", "1080p"):
        yield Case("Warp.filled_mask", size, _prepare_mask, size)


def _get_warps(inputs: Inputs, size: Size = "360p") -> list[Warp]:
    if not (file := inputs.scratch / f"warps-{size}.parquet").exists():
        with VideoReader(inputs.get_clips(size, _FRAME_COUNT)[0]) as reader, WarpWriter(file) as writer:
            consume_items(stabilize_frames(reader, on_warp=writer.write))
    return list(WarpFile(file))


def _write_warps(file: Path, warps: list[Warp], frame_count: int) -> None:
    with WarpWriter(file) as writer:
        consume_items(map(writer.write, islice(cycle(warps), frame_count)))


def _prepare_writer(inputs: Inputs, frame_count: int) -> Comparison:
    file = inputs.scratch / "written.parquet"
    (subject := partial(_write_warps, file, _get_warps(inputs), frame_count))()
    workload = partial(pq.write_table, pq.read_table(file), file, compression="zstd", use_dictionary=False)
    return Comparison(subject, [Baseline("pyarrow's write of the table", workload)], frame_count, "frame")


def _prepare_reader(inputs: Inputs, frame_count: int) -> Comparison:
    _write_warps(file := inputs.scratch / "read.parquet", _get_warps(inputs), frame_count)
    baseline = Baseline("pyarrow's read of the table", partial(pq.read_table, file, use_threads=False))
    return Comparison(lambda: consume_items(WarpFile(file)), [baseline], frame_count, "frame")


def _prepare_transform(inputs: Inputs, method: str, row_count: int) -> Comparison:
    warps, boxes = _get_warps(inputs), inputs.generate_boxes(row_count) / 2
    values = boxes if method.startswith("boxes") else boxes[:, :2].copy()
    corners = np.tile(boxes[None, :, :2], (1, 4 if values is boxes else 1, 1))
    subject = build_loop(lambda warp: getattr(warp, method)(values), warps)
    workload = build_loop(lambda _: cv2.perspectiveTransform(corners, _HOMOGRAPHY), warps)
    return Comparison(subject, [Baseline("one homography", workload)], len(warps), "frame")


def _prepare_mask(inputs: Inputs, size: Size) -> Comparison:
    warps = _get_warps(inputs, size)
    mask, subject = np.ones(warps[0].size_px[::-1], np.uint8), build_loop(Warp.filled_mask, warps)
    workload = build_loop(lambda warp: cv2.warpPerspective(mask, _HOMOGRAPHY, warp.size_px), warps)
    return Comparison(subject, [Baseline("warping a mask", workload)], len(warps), "frame")
