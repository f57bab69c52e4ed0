"""Finding, reading and writing labels."""

import io
import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.suite.baselines import build_label_load
from benchmarks.suite.case import Baseline, Case, Comparison, build_loop, consume_items
from benchmarks.suite.inputs import LABEL_SHAPES, DatasetShape, Inputs
from trackclean.datasets import Labels, find_videos, read_sequences, read_video


def list_cases() -> Iterator[Case]:
    for shape in LABEL_SHAPES:
        yield Case("find_videos", f"LaSOT, {shape}", _prepare_find_videos, shape)
        yield Case("read_video", f"LaSOT, {shape}", _prepare_read_video, shape)
        yield Case("Labels.rewrite", f"LaSOT, {shape}", _prepare_rewrite, shape)
    for shape in (DatasetShape(10, 100), DatasetShape(500, 100)):
        yield Case("read_sequences", f"GOT-10k, {shape}", _prepare_read_sequences, shape)


def _prepare_find_videos(inputs: Inputs, shape: DatasetShape) -> Comparison:
    root, _ = inputs.get_labels(shape)
    baseline = Baseline("os.walk", lambda: consume_items(os.walk(root)))
    return Comparison(partial(find_videos, root), [baseline], shape.video_count, "video")


def _prepare_read_video(inputs: Inputs, shape: DatasetShape) -> Comparison:
    root, _ = inputs.get_labels(shape)
    subject = build_loop(read_video, find_videos(root))
    return Comparison(subject, [build_label_load(root)], shape.video_count, "video")


def _prepare_rewrite(inputs: Inputs, shape: DatasetShape) -> Comparison:
    """Compare rewriting the labels of ten videos with every box shifted."""
    files = [file for video in find_videos(inputs.get_labels(shape)[0])[:10] for file in read_video(video)]

    def shift_boxes(labels: Labels) -> np.ndarray:
        return labels.sequences[0].track.boxes + np.array([2, 0, 0, 0])

    subject = build_loop(lambda labels: labels.rewrite([shift_boxes(labels)]), files)
    workload = build_loop(lambda labels: np.savetxt(io.BytesIO(), shift_boxes(labels), "%d"), files)
    return Comparison(subject, [Baseline("numpy.savetxt", workload)], len(files), "video")


def _prepare_read_sequences(inputs: Inputs, shape: DatasetShape) -> Comparison:
    root = _write_got10k(inputs, shape)

    def read_with_toolkit() -> None:
        from got10k.datasets import GOT10k

        consume_items(GOT10k(str(root), "train", return_meta=True))

    peer = Baseline("the got10k toolkit", read_with_toolkit, is_peer=True)
    return Comparison(lambda: consume_items(read_sequences(root)), [peer], shape.video_count, "video")


def _write_got10k(inputs: Inputs, shape: DatasetShape) -> Path:
    """Write a GOT-10k data set and return its root. Frames are empty files, as neither reader opens them."""
    split = inputs.scratch / f"got10k-{shape.video_count}" / "train"
    names = [f"GOT-10k_Train_{index + 1:06}" for index in range(shape.video_count)]
    for index, name in enumerate(names):
        (directory := split / name).mkdir(parents=True)
        boxes = inputs.generate_boxes(shape.frame_count, index)
        np.savetxt(directory / "groundtruth.txt", boxes, "%.4f", ",")
        for attribute, value in (("absence", 0), ("cover", 8), ("cut_by_image", 0)):
            (directory / f"{attribute}.label").write_text(f"{value}\n" * shape.frame_count)
        (directory / "meta_info.ini").write_text("[METAINFO]\nobject_class: item\nresolution: (1280, 720)\n")
        for frame_index in range(shape.frame_count):
            (directory / f"{frame_index + 1:08}.jpg").touch()
    (split / "list.txt").write_text("\n".join(names))
    return split.parent
