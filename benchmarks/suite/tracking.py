"""Running trackers, and scoring their results."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import torch

from benchmarks.suite.baselines import compare_with_image_decode
from benchmarks.suite.case import Baseline, Case, Comparison, build_loop
from benchmarks.suite.inputs import LABEL_SHAPES, SEQUENCE_SIZES_PX, DatasetShape, Inputs, SequenceSize
from trackclean.datasets import read_sequences
from trackclean.frames import ImageFrames
from trackclean.siamfc.config import Size
from trackclean.siamfc.network import SiamNet, save_network
from trackclean.siamfc.tracker import SCALES, SiamFC
from trackclean.tracking.baselines import Static
from trackclean.tracking.metrics import average
from trackclean.tracking.one_pass import read_rgb_images, run_one_pass
from trackclean.tracking.result_files import read_boxes
from trackclean.tracking.scoring import score_sequence

_FRAME_COUNTS: dict[Size, int] = {"small": 60, "full": 10}


def list_cases() -> Iterator[Case]:
    for size in SEQUENCE_SIZES_PX:
        yield Case("run_one_pass, the static tracker", f"{size}, JPEG", _prepare_one_pass, size)
        for network_size in _FRAME_COUNTS:
            yield Case(f"SiamFC, {network_size}", size, _prepare_siamfc, size, network_size)
    for shape in LABEL_SHAPES:
        yield Case("reading and scoring results", f"LaSOT, {shape}", _prepare_scoring, shape)


def build_toolkit_scoring(root: Path, results: Path) -> Baseline:
    """Return a peer that scores `results` on the data set at `root` as the got10k OTB experiment does.

    It computes two of our three curves. The toolkit's LaSOT loader does not run.
    """

    def score_result(labels: Path) -> None:
        from got10k.utils.metrics import center_error, rect_iou

        truth, boxes = (np.loadtxt(f, delimiter=",") for f in (labels, results / f"{labels.parent.name}.txt"))
        np.mean(rect_iou(boxes, truth)[:, None] > np.linspace(0, 1, 21), axis=0)
        np.mean(center_error(boxes, truth)[:, None] <= np.arange(51), axis=0)

    return Baseline("the got10k toolkit", build_loop(score_result, root.glob("*/*/groundtruth.txt")), True)


def _prepare_one_pass(inputs: Inputs, size: SequenceSize) -> Comparison:
    _, jpegs, track = inputs.get_sequences(size)[0]

    def run_tracker() -> None:
        run_one_pass(Static(), read_rgb_images(ImageFrames(jpegs), range(len(jpegs))), track.boxes[0])

    return compare_with_image_decode(run_tracker, jpegs)


def _prepare_siamfc(inputs: Inputs, size: SequenceSize, network_size: Size) -> Comparison:
    """Use random weights, which have the same inference cost as trained ones."""
    _, jpegs, track = inputs.get_sequences(size)[0]
    images = list(read_rgb_images(ImageFrames(jpegs), range(min(len(jpegs), _FRAME_COUNTS[network_size]))))
    save_network(network := SiamNet(network_size).eval(), weights := inputs.scratch / "siamfc.safetensors")
    side_px = network.architecture.search_px
    crops = torch.zeros(len(SCALES), side_px, side_px, 3, dtype=torch.uint8)
    subject = partial(run_one_pass, SiamFC(weights), images, track.boxes[0])
    workload = build_loop(torch.no_grad()(network.embed_crops), [crops] * len(images))
    return Comparison(subject, [Baseline("the network on cached crops", workload)], len(images), "frame")


def _prepare_scoring(inputs: Inputs, shape: DatasetShape) -> Comparison:
    root, results = inputs.get_labels(shape)

    def score_results() -> None:
        average([score_sequence(s, read_boxes(f"{results}/{s.name}.txt", s)) for s in read_sequences(root)])

    return Comparison(score_results, [build_toolkit_scoring(root, results)], shape.video_count, "video")
