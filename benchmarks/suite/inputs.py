"""The clips, labelled sequences and data sets that cases run on, created on first use."""

import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from benchmarks import clean_speed
from benchmarks.clips import ClipOptions, Size, count_frames
from benchmarks.ffmpeg import build_input_args, build_x264_args, run_ffmpeg
from benchmarks.labelled import cache_jpegs
from benchmarks.tracking_dataset import write_lasot
from trackclean.synthetic import SequenceConfig, SyntheticSequence
from trackclean.track import Track

CLIP_FRAME_COUNTS: dict[Size, int] = {"360p": 240, "1080p": 90, "4k": 24}

type SequenceSize = Literal["360p", "720p"]
SEQUENCE_SIZES_PX: dict[SequenceSize, tuple[int, int]] = {"360p": (640, 360), "720p": clean_speed.SIZE_PX}
_MAX_SEQUENCE_FRAMES: dict[SequenceSize, int] = {"360p": 60, "720p": 200}
_GENERATED_SEQUENCE_COUNT = 3


class DatasetShape(NamedTuple):
    video_count: int
    frame_count: int

    def __str__(self) -> str:
        return f"{self.video_count:,} videos of {self.frame_count:,} frames"


LABEL_SHAPES = DatasetShape(10, 100), DatasetShape(280, 2500)
"""The second approximates LaSOT's test split."""


@dataclass(frozen=True, kw_only=True)
class InputOptions:
    clips: tuple[Path, ...] = ()
    """Unstabilized video files, or directories of them, scaled to each size. Default: a generated clip."""
    tracking: Path | None = None
    """A directory of at least two NAME.mp4 and NAME.txt pairs. Default: generated sequences."""
    seed: int = 1
    """Random seed of all generated inputs."""
    work: Path = Path("build/benchmarks")
    """Directory that caches clips and JPEGs for later runs."""


class Inputs:
    """Creates a run's inputs. Those in the `scratch` directory are removed when the run ends."""

    def __init__(self, options: InputOptions, scratch: Path) -> None:
        self._options, self.seed, self.scratch = options, options.seed, scratch

    def get_clips(self, size: Size, frame_count: int | None = None) -> list[Path]:
        options = self._build_clip_options(frame_count or CLIP_FRAME_COUNTS[size])
        if options.clips:
            return [options.prepare_clip(source, size) for source in options.list_sources()]
        source = options.list_sources()[-1]
        is_unchanged = size == "360p" and options.frames == count_frames(source)  # Then ffmpeg is not needed.
        return [source if is_unchanged else options.prepare_clip(source, size)]

    def get_10_bit_clips(self, size: Size, frame_count: int) -> list[Path]:
        encoding = "-pix_fmt", "yuv420p10le", *build_x264_args("veryfast", 18)
        options, clips = self._build_clip_options(frame_count), self.get_clips(size, frame_count)
        return [options.derive_clip(clip, "10", *build_input_args(clip), *encoding) for clip in clips]

    def get_frame_files(self, size: Size, frame_count: int, suffix: str = ".jpg") -> dict[Path, list[Path]]:
        """Return each clip's frames as sorted image files, keyed by their directory."""
        files = {}
        for clip in self.get_clips(size, frame_count):
            if not (directory := self.scratch / f"{clip.stem}{suffix}.frames").exists():
                directory.mkdir()
                run_ffmpeg(*build_input_args(clip), "-q:v", 3, f"%06d{suffix}", cwd=str(directory))
            files[directory] = sorted(directory.iterdir())
        return files

    def copy_clips(self, name: str, clips: list[Path]) -> Path:
        """Copy `clips` to the scratch subdirectory `name`, and return that directory."""
        (directory := self.scratch / name).mkdir(exist_ok=True)
        for index, clip in enumerate(clips):
            shutil.copyfile(clip, directory / f"{index}.mp4")
        return directory

    def get_sequences(self, size: SequenceSize) -> list[tuple[str, list[Path], Track]]:
        """Return each labelled sequence's name, JPEG files and ground truth."""
        options, size_px, frame_count = self._options, SEQUENCE_SIZES_PX[size], _MAX_SEQUENCE_FRAMES[size]
        if options.tracking:
            source = clean_speed.Options(clips=options.tracking, frames=frame_count, work=options.work)
            return list(clean_speed.load_sequences(source, size_px))
        generated = []
        for index in range(_GENERATED_SEQUENCE_COUNT):
            config = SequenceConfig(
                frames=frame_count,
                size_px=size_px,
                target_px=(size_px[0] // 8, size_px[1] // 6),
                speed_px=size_px[0] / 160,
                size_change=0.1 * index,
                seed=_GENERATED_SEQUENCE_COUNT * self.seed + index,
            )
            sequence = SyntheticSequence(config)
            jpegs = cache_jpegs(sequence, frame_count, options.work, config)
            generated.append((f"generated{index}", jpegs, sequence.track))
        return generated

    def get_dataset(self, size: SequenceSize) -> Path:
        """Return the root of the sequences in LaSOT's layout, with noise in the training labels."""
        if not (root := self.scratch / f"lasot-{size}").exists():
            write_lasot(root, self.get_sequences(size), "mixed", self.seed)
        return root

    def generate_boxes(self, frame_count: int, index: int = 0) -> np.ndarray:
        """Return random walk number `index` of a box within 1280x720, rounded to whole pixels."""
        rng = np.random.default_rng([self.seed, index])
        steps = rng.normal(0, (0.01, 0.01, 0.004, 0.004), (frame_count, 4))
        return np.round((500, 280, 120, 90) + (400, 220, 60, 45) * np.sin(steps.cumsum(0)))

    def get_labels(self, shape: DatasetShape) -> tuple[Path, Path]:
        """Return the root of a LaSOT data set without frames, and a directory of tracker results for it."""
        root, results = (self.scratch / f"{kind}-{shape.video_count}" for kind in ("labels", "results"))
        if not root.exists():
            results.mkdir()
            rng, visible, videos = np.random.default_rng(self.seed), np.ones(shape.frame_count, bool), []
            for index in range(shape.video_count):
                boxes = self.generate_boxes(shape.frame_count, index)
                videos.append((f"item{index}", list[Path](), Track(boxes=boxes, visible=visible)))
                np.savetxt(results / f"item{index}-1.txt", boxes + rng.normal(0, 8, boxes.shape), "%.3f", ",")
            write_lasot(root, videos, "clean", self.seed)
        return root, results

    def _build_clip_options(self, frame_count: int) -> ClipOptions:
        options = self._options
        return ClipOptions(clips=options.clips, frames=frame_count, seed=options.seed, work=options.work)
