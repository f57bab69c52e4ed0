"""Load the labelled clips that the cleaner's and the tracker's benchmarks run on."""

import hashlib
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

import cv2
import numpy as np

from trackclean.boxes import has_area
from trackclean.frames import VideoFrames
from trackclean.track import Track


def find_clips(directory: Path, names: tuple[str, ...] = ()) -> list[Path]:
    """Return each NAME.mp4 in `directory` that has a sibling NAME.txt, or only those in `names`."""
    clips = {
        path.stem: path for path in sorted(directory.glob("*.mp4")) if path.with_suffix(".txt").is_file()
    }
    if not clips:
        raise SystemExit(f"{directory} contains no pair of NAME.mp4 and NAME.txt")
    if unknown := [name for name in names if name not in clips]:
        raise SystemExit(f"--names must be among {', '.join(clips)}; got {', '.join(unknown)}")
    return [clips[name] for name in names or clips]


def read_track(clip: Path, max_frames: int | None) -> Track:
    """Read up to `max_frames` comma-separated, 1-based boxes from the sibling .txt file of `clip`."""
    boxes = np.loadtxt(clip.with_suffix(".txt"), delimiter=",", ndmin=2)[:max_frames] - (1, 1, 0, 0)
    return Track(boxes=boxes, visible=has_area(boxes))


def read_images(clip: Path, frame_count: int) -> Iterator[np.ndarray]:
    video = VideoFrames(clip, frame_count)
    for index in range(frame_count):
        if (frame := video.read_frame(index, colour=True)) is None:
            raise SystemExit(f"{clip} has {index} frames; expected {frame_count}, one per box")
        yield frame.pixels


def cache_jpegs(images: Iterable[np.ndarray], frame_count: int, cache_root: Path, key: object) -> list[Path]:
    """Write `frame_count` of `images` as numbered JPEGs, once per `key`, and return their paths."""
    directory = cache_root / "jpegs" / hashlib.sha256(repr(key).encode()).hexdigest()[:12]
    paths = [directory / f"{index + 1:08}.jpg" for index in range(frame_count)]
    completion_marker = directory / f"{frame_count}.done"
    if not completion_marker.exists():
        directory.mkdir(parents=True, exist_ok=True)
        for path, image in zip(paths, islice(images, frame_count), strict=True):
            path.write_bytes(cv2.imencode(".jpg", image, (cv2.IMWRITE_JPEG_QUALITY, 90))[1].tobytes())
        completion_marker.touch()
    return paths


def load_clip(clip: Path, max_frames: int | None, cache_root: Path) -> tuple[list[Path], Track]:
    """Return the frames of `clip` as cached JPEGs at their original size, and its track."""
    track = read_track(clip, max_frames)
    return cache_jpegs(read_images(clip, len(track)), len(track), cache_root, get_cache_key(clip)), track


def get_cache_key(clip: Path) -> tuple[str, int]:
    return str(clip.resolve()), clip.stat().st_mtime_ns
