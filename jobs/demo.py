"""`python -m jobs.demo DIRECTORY`: generate shaky clips and noisy labels, and run the jobs on them."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from cluster.output.tables import read_rows
from cluster.storage import parse_location
from jobs import clean_annotations, stabilize_corpus
from jobs.command.main import EXIT_STARTUP_ERROR, EXIT_SUCCESS
from jobs.inputs.filesystem import DATASET
from jobs.stabilize.tables import CLIPS
from jobs.synthetic_data import write_dataset, write_shaky_clip
from trackclean.boxes import compute_iou
from trackclean.datasets import read_sequences
from vstab.atomic import write_atomically

_SIZE_PX, _FRAME_COUNT = (480, 270), 75
_CLIP_NAMES = ("handheld.mp4", "walking.mp4", "panning.mp4")


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        "python -m jobs.demo", description="Stabilize a few generated clips, and clean a generated data set."
    )
    parser.add_argument("directory", type=Path, help="where to write shaky/, steady/, labelled/ and cleaned/")
    root = parser.parse_args(arguments).directory
    clip_root, dataset_root = root / "shaky", root / "labelled"
    try:
        clip_root.mkdir(parents=True, exist_ok=True)
        for seed, name in enumerate(_CLIP_NAMES):
            if not (clip_root / name).exists():
                with write_atomically(clip_root / name) as temporary_path:
                    write_shaky_clip(temporary_path, _FRAME_COUNT, _SIZE_PX, seed)
        true_boxes = write_dataset(dataset_root)
    except OSError as error:
        print(f"error: cannot write to {root}: {error.strerror}", file=sys.stderr)
        return EXIT_STARTUP_ERROR
    print("After installing, each job first compiles its pixel kernels, which takes a minute.\n", flush=True)
    status = _run_stabilize(clip_root, root / "steady")
    return status or _run_clean(dataset_root, root / "cleaned", true_boxes)


def _build_arguments(source: Path, output: Path) -> list[str]:
    # --overwrite, because another version may have written `output`.
    return [f"--input={source}", f"--output={output.absolute()}", "--overwrite", "--ray-address=local"]


def _run_stabilize(source: Path, output: Path) -> int:
    status = stabilize_corpus.main([*_build_arguments(source, output), "--metrics"])
    if status == EXIT_SUCCESS:
        print("\nShake in pixels, measured before and after. Play each pair side by side:")
        for row in read_rows(parse_location(str(output.absolute())), CLIPS):
            shakes_px = row["shake_before_px"], row["shake_after_px"]
            before, after = ("    ?" if shake_px is None else f"{shake_px:5.2f}" for shake_px in shakes_px)
            print(f"  {before} -> {after}  {source / row['source']}  {output / row['output']}")
    return status


def _run_clean(source: Path, output: Path, true_boxes: dict[str, np.ndarray]) -> int:
    print(flush=True)
    status = clean_annotations.main(_build_arguments(source, output))
    if status == EXIT_SUCCESS:
        print("\nMinimum IoU with the true boxes, before and after:")
        for pair in zip(read_sequences(source), read_sequences(output / DATASET), strict=True):
            before, after = (
                compute_iou(sequence.track.boxes, true_boxes[sequence.name])[sequence.track.visible].min()
                for sequence in pair
            )
            print(f"  {before:.2f} -> {after:.2f}  {pair[1].name} ({pair[1].split})")
    return status


if __name__ == "__main__":
    sys.exit(main())
