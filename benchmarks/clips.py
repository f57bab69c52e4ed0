"""Input clips of the benchmarks: listed or generated, then trimmed and scaled into the work directory."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import av

from benchmarks.ffmpeg import build_input_args, build_x264_args, run_ffmpeg
from vstab.atomic import write_atomically
from vstab.synthetic import generate_shaky_path, render_frames
from vstab.video.reference_codec import write_rgb_video

Size = Literal["360p", "1080p", "4k"]
SIZES_PX: dict[Size, tuple[int, int]] = {"360p": (640, 360), "1080p": (1920, 1080), "4k": (3840, 2160)}
LOSSLESS_ARGUMENTS = build_x264_args("ultrafast", 0)

_VIDEO_SUFFIXES = {".avi", ".m4v", ".mkv", ".mov", ".mp4", ".mts", ".webm"}
_SYNTHETIC_PANS_PX = {"handheld": 0.0, "panning": 2.0}
_SYNTHETIC_FRAME_COUNT = 240


@dataclass(frozen=True, kw_only=True)
class ClipOptions:
    clips: tuple[Path, ...] = ()
    """Video files, or directories of them. Default: synthetic clips."""
    frames: int | None = None
    """Maximum number of frames per clip."""
    seed: int = 0
    """Random seed of the synthetic clips."""
    work: Path = Path("build/benchmarks")
    """Directory for inputs and outputs. Later runs reuse the inputs."""

    def list_sources(self) -> list[Path]:
        """Return the video files of `clips`, or synthetic clips if it is empty."""
        if not self.clips:
            return [self._generate_clip(name, pan_px) for name, pan_px in _SYNTHETIC_PANS_PX.items()]
        source_paths = []
        for path in self.clips:
            files = sorted(file for file in path.glob("[!.]*") if file.suffix.lower() in _VIDEO_SUFFIXES)
            if not files and not path.is_file():
                raise SystemExit(f"--clips must be a file or a directory of videos; got {path}")
            source_paths += files or [path]
        return source_paths

    def prepare_clip(self, source: Path, size: Size | None, *, append_reversed: bool = False) -> Path:
        """Return `source` trimmed to `frames` and scaled to `size`, optionally followed by its reverse."""
        filters = [f"trim=end_frame={self.frames}"] if self.frames else []
        if append_reversed:
            filters.append("split[forward][copy];[copy]reverse[reversed];[forward][reversed]concat")
        if size:
            filters.append(_build_scale_filter(size))
        if not filters:
            return source
        encoder = build_x264_args("veryfast", 18) if size else LOSSLESS_ARGUMENTS
        return self.derive_clip(
            source, size or "own", *build_input_args(source), "-vf", ",".join(filters), *encoder
        )

    def derive_clip(self, source: Path, label: str, *arguments: object) -> Path:
        """Return the MP4 that ffmpeg writes with `arguments`, cached until they or `source` change."""
        digest = hashlib.sha256(repr((source.stat().st_mtime_ns, arguments)).encode()).hexdigest()[:6]
        path = self.make_clip_path("inputs", f"{source.stem}-{label}-{digest}")
        if not path.exists():
            with write_atomically(path) as temporary_path:
                run_ffmpeg(*arguments, "-f", "mp4", temporary_path)
        return path

    def make_clip_path(self, subdirectory: str, stem: str) -> Path:
        """Create `subdirectory` in the work directory, and return the path of `stem`.mp4 in it."""
        path = self.work.resolve() / subdirectory.replace(" ", "-") / f"{stem}.mp4"
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    def _generate_clip(self, name: str, pan_px: float) -> Path:
        path = self.make_clip_path("generated", f"{name}-{self.seed}" if self.seed else name)
        if not path.exists():
            poses = generate_shaky_path(_SYNTHETIC_FRAME_COUNT, pan_px=pan_px, seed=len(name) + self.seed)
            size_px = SIZES_PX["360p"]
            with write_atomically(path) as temporary_path:
                write_rgb_video(temporary_path, render_frames(poses, *size_px, seed=self.seed), size_px)
        return path


def count_frames(clip: Path) -> int:
    """Return the frame count in the header of `clip`, which is reliable for clips written by this module."""
    with av.open(clip) as container:
        return container.streams.video[0].frames


def _build_scale_filter(size: Size) -> str:
    long_px, short_px = SIZES_PX[size]
    shape = f"'if(gte(iw,ih),{long_px},{short_px})':'if(gte(iw,ih),{short_px},{long_px})'"
    filters = f"scale={shape}:force_original_aspect_ratio=increase:flags=lanczos,crop={shape}"
    filters += ",setsar=1,format=yuv420p"
    # Add grain: an upscaled frame is smoother than a camera's, and so cheaper to decode, encode and match.
    return filters if size == "360p" else f"{filters},noise=c0s=5:c0f=t"
