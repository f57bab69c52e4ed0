"""Compare a trained SiamFC with the same network untrained, a static box, CSRT and KCF.

They track a data set's test split. Speed is in CPU time on one thread, without decoding.
"""

import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
import torch
import tyro

from benchmarks.tables import Cell, print_table
from trackclean.datasets import LabelledSequence, read_sequences
from trackclean.frames import ImageFrames
from trackclean.siamfc.network import SiamNet, load_network, save_network
from trackclean.tracking.comparison import paired_difference
from trackclean.tracking.metrics import Scores, average
from trackclean.tracking.naming import SIAMFC, Tracker, make_tracker
from trackclean.tracking.one_pass import read_rgb_images, run_one_pass
from trackclean.tracking.scoring import score_sequence


@dataclass(frozen=True, kw_only=True)
class Options:
    dataset: Path
    """A data set written by benchmarks.tracking_dataset."""
    weights: Path
    seed: int = 0
    """The training seed, so that the untrained network equals training's initial one."""


def evaluate_tracker(tracker: Tracker, sequences: list[LabelledSequence]) -> tuple[list[Scores], float]:
    """Return the scores of `tracker` on each of `sequences`, and its frames per CPU second."""
    scores, cpu_s = [], 0.0
    for sequence in sequences:
        images = list(read_rgb_images(ImageFrames(sequence.frame_paths), range(len(sequence.track))))
        start_s = time.process_time()
        boxes = run_one_pass(tracker, images, sequence.track.boxes[0]).boxes
        cpu_s += time.process_time() - start_s
        scores.append(score_sequence(sequence, boxes))
    return scores, sum(len(sequence.track) for sequence in sequences) / cpu_s


def measure_rows(trackers: dict[str, Tracker], sequences: list[LabelledSequence]) -> Iterator[list[Cell]]:
    reference_aucs = None
    for name, tracker in trackers.items():
        scores, fps = evaluate_tracker(tracker, sequences)
        aucs, mean, difference = np.array([score.success_auc for score in scores]), average(scores), None
        if reference_aucs is None:
            reference_aucs = aucs
        else:
            difference = "{:+.3f} ({:+.3f} to {:+.3f})".format(*paired_difference(reference_aucs, aucs)[:3])
        yield [name, mean.success_auc, mean.precision, mean.normalized_precision, difference, round(fps)]


def main(options: Options) -> None:
    cv2.setNumThreads(1)
    torch.set_num_threads(1)
    sequences = [sequence for sequence in read_sequences(options.dataset) if sequence.split == "test"]
    if not sequences:
        raise SystemExit(f"--dataset must have a test split; {options.dataset} has none")
    size = load_network(options.weights).size
    with tempfile.TemporaryDirectory() as scratch_directory:
        torch.manual_seed(options.seed)
        save_network(SiamNet(size), untrained_path := Path(scratch_directory, "untrained.safetensors"))
        trackers = {
            "SiamFC, trained": make_tracker(SIAMFC, options.weights),
            "SiamFC, untrained": make_tracker(SIAMFC, untrained_path),
            **{name: make_tracker(name) for name in ("static", "kcf", "csrt")},
        }
    title = f"{len(sequences)} test sequences, {sum(len(sequence.track) for sequence in sequences):,} frames"
    header = [
        "tracker",
        "AUC",
        "precision",
        "normalized",
        "trained SiamFC's AUC gain",
        "frames per CPU second",
    ]
    print_table(title, header, measure_rows(trackers, sequences), decimals=3)


if __name__ == "__main__":
    main(tyro.cli(Options, description=__doc__))
