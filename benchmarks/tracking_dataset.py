"""Convert NAME.mp4 and NAME.txt pairs to LaSOT's layout, with a fixed split and optional label noise.

Sorted by name, every third clip from the second is in the test split. Test labels are never corrupted.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import tyro

from benchmarks.labelled import find_clips, load_clip
from trackclean.faults import NoiseType, corrupt_labels
from trackclean.track import Track


@dataclass(frozen=True, kw_only=True)
class Options:
    clips: Path
    """The directory of pairs. Boxes are comma-separated and 1-based."""
    output: Path
    """The output directory, which must not exist."""
    fault: NoiseType = "clean"
    """The noise applied to the training labels."""
    seed: int = 0
    work: Path = Path("build/benchmarks")
    """Directory that caches the JPEGs, which the data set links to."""


def write_lasot(
    root: Path, videos: Iterable[tuple[str, list[Path], Track]], noise_type: NoiseType, seed: int
) -> None:
    """Write `videos` under `root`. Each is a class name, its JPEG paths (may be empty) and its true track."""
    split_files = {"training_set.txt": "", "testing_set.txt": ""}
    for index, (name, jpeg_paths, track) in enumerate(videos):
        is_test = index % 3 == 1
        directory = root / name / f"{name}-1"
        (directory / "img" if jpeg_paths else directory).mkdir(parents=True)
        # Link each file, because the cache directory may contain more frames than the track.
        for path in jpeg_paths:
            (directory / "img" / path.name).symlink_to(path.resolve())
        boxes = corrupt_labels(track.boxes, "clean" if is_test else noise_type, seed=seed + index).boxes
        np.savetxt(directory / "groundtruth.txt", boxes + np.array([1, 1, 0, 0]), "%.0f", ",")
        for stem, flags in (("full_occlusion", ~track.visible), ("out_of_view", np.zeros(len(track)))):
            np.savetxt(directory / f"{stem}.txt", [flags], "%d", ",")
        split_files["testing_set.txt" if is_test else "training_set.txt"] += f"{directory.name}\n"
    for name, text in split_files.items():
        (root / name).write_text(text)


def main(options: Options) -> None:
    if options.output.exists():
        raise SystemExit(f"--output must be a new directory; {options.output} already exists")
    videos = ((clip.stem, *load_clip(clip, None, options.work)) for clip in find_clips(options.clips))
    write_lasot(options.output, videos, options.fault, options.seed)


if __name__ == "__main__":
    main(tyro.cli(Options, description=__doc__))
