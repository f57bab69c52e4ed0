"""Score each cleaning method on labels with seeded noise, and on correct labels.

"repaired" is the fraction of gross errors whose 1 - IoU was at least halved, and "degraded" the fraction of
the other frames whose IoU fell by more than 0.05. Frames of all sequences and seeds are pooled. For
keyframes, IoU is that of the filled frames, and "before" is linear interpolation between the keyframes.
"""

import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import get_args

import numpy as np
import tyro

from benchmarks.labelled import cache_jpegs, find_clips, load_clip
from benchmarks.tables import Cell, print_table
from trackclean import clean_track, faults
from trackclean.config import CleanConfig, Method
from trackclean.frames import ImageFrames
from trackclean.synthetic import SequenceConfig, SyntheticSequence
from trackclean.track import Track

REGRESSION_IOU = 0.001
"""A run counts as a regression if its mean IoU falls by more than this."""

SYNTHETIC_SEQUENCES = {
    "wandering": SequenceConfig(frames=200, seed=1),
    "back_and_forth": SequenceConfig(frames=200, path="back_and_forth", seed=2),
    "resizing": SequenceConfig(frames=200, size_change=0.5, seed=3),
    "small_and_fast": SequenceConfig(frames=200, target_px=(30, 40), speed_px=7, pan_px=4, seed=4),
}


@dataclass(frozen=True)
class Case:
    noise_type: faults.NoiseType
    frame_stride: int = 1
    """3 keeps every third frame, which approximates GOT-10k's 10 fps."""
    sequence_config: SequenceConfig | None = None
    """A synthetic sequence that replaces `--clips`, for a case that needs specific image content."""
    has_visibility_flags: bool = True
    """Whether the labels mark the frames in which the target is hidden."""


CASES = {
    **{str(noise_type): Case(noise_type) for noise_type in faults.FAULTS},
    "mixed_third": Case("mixed", frame_stride=3),
    "clean_third": Case("clean", frame_stride=3),
    "look_alike": Case("jump", sequence_config=SequenceConfig(frames=200, look_alike=True)),
    "occlusion": Case("jitter", sequence_config=SequenceConfig(occluder=True)),
    "unflagged_occlusion": Case(
        "jitter", sequence_config=SequenceConfig(occluder=True), has_visibility_flags=False
    ),
    "long": Case("mixed", sequence_config=SequenceConfig(frames=10_000, size_change=0.3)),
}


@dataclass(frozen=True, kw_only=True)
class Options:
    clips: Path | None = None
    """A directory of NAME.mp4 and NAME.txt pairs, with 1-based boxes. Default: synthetic sequences."""
    names: tuple[str, ...] = ()
    """Use only the clips with these names."""
    cases: tuple[str, ...] = tuple(CASES)
    methods: tuple[Method, ...] = get_args(Method)
    seeds: tuple[int, ...] = (0, 1, 2, 3, 4)
    frames: int | None = None
    """Maximum number of frames per sequence."""
    config: CleanConfig = field(default_factory=CleanConfig)
    """Cleaner settings. Each row overrides `method` and `fill_missing`."""
    work: Path = Path("build/benchmarks")
    """Directory that caches the frames as JPEGs between runs."""


@dataclass(frozen=True, eq=False)
class InputSequence:
    name: str
    frame_paths: list[Path]
    true_track: Track
    distractor_boxes: np.ndarray | None = None


def generate_sequence(options: Options, name: str, config: SequenceConfig) -> InputSequence:
    config = replace(config, frames=min(config.frames, options.frames or config.frames))
    sequence = SyntheticSequence(config)
    frame_paths = cache_jpegs(sequence, len(sequence), options.work, config)
    return InputSequence(name, frame_paths, sequence.track, sequence.look_alike_boxes)


def load_case_sequences(options: Options, case_name: str) -> list[InputSequence]:
    if (config := CASES[case_name].sequence_config) is not None:
        return [generate_sequence(options, case_name, config)]
    if options.clips is None:
        return [generate_sequence(options, *item) for item in SYNTHETIC_SEQUENCES.items()]
    clips = find_clips(options.clips, options.names)
    return [InputSequence(clip.stem, *load_clip(clip, options.frames, options.work)) for clip in clips]


def score_case(case: Case, sequence: InputSequence, seed: int, config: CleanConfig) -> faults.RepairScore:
    """Corrupt the labels of `sequence` as `case` specifies, clean them and return the score."""
    rows = np.s_[:: case.frame_stride]
    true_boxes, visible = sequence.true_track.boxes[rows], sequence.true_track.visible[rows]
    # With the same seed, all sequences would have their errors in the same frames.
    seed = zlib.crc32(f"{sequence.name} {seed}".encode())
    labels = faults.corrupt_labels(
        true_boxes, case.noise_type, seed=seed, distractor=sequence.distractor_boxes
    )
    boxes = faults.hold_last_visible_box(labels.boxes, visible)
    if not case.has_visibility_flags:
        labels = faults.CorruptedLabels.from_boxes(true_boxes, boxes, ~visible)
        visible = np.ones_like(visible)
    cleaned = clean_track(ImageFrames(sequence.frame_paths[rows]), boxes, visible, config)
    return faults.score_repairs(true_boxes, labels, cleaned.boxes, visible)


def measure_rows(options: Options) -> Iterator[list[Cell]]:
    for case_name in options.cases:
        case, sequences = CASES[case_name], load_case_sequences(options, case_name)
        seeds = options.seeds[:1] if case.noise_type in ("clean", "keyframes") else options.seeds
        for method in options.methods:
            config = replace(options.config, method=method, fill_missing=case.noise_type == "keyframes")
            runs = [(item.name, score_case(case, item, seed, config)) for item in sequences for seed in seeds]
            total = faults.RepairScore.from_scores(score for _, score in runs)
            regressed = [name for name, score in runs if score.iou_after < score.iou_before - REGRESSION_IOU]
            metrics = total.repaired_fraction, total.degraded_fraction, total.iou_before, total.iou_after
            cells = [None if np.isnan(value) else value for value in metrics]
            regressions = f"{len(regressed)} of {len(runs)}", ", ".join(dict.fromkeys(regressed)) or None
            yield [case_name, method, int(total.gross_errors.sum()), *cells, *regressions]


def main(options: Options) -> None:
    if unknown := [name for name in options.cases if name not in CASES]:
        raise SystemExit(f"--cases must be among {', '.join(CASES)}; got {', '.join(unknown)}")
    if not options.seeds:
        raise SystemExit("--seeds must have at least one value; got none")
    title = f"Cleaning {options.clips or 'synthetic sequences'}, seeds {', '.join(map(str, options.seeds))}"
    metric_names = "gross errors", "repaired", "degraded", "IoU before", "IoU after"
    header = ["case", "method", *metric_names, "regressions", "regressed sequences"]
    print_table(title, header, measure_rows(options), decimals=3)


if __name__ == "__main__":
    main(tyro.cli(Options, description=__doc__))
