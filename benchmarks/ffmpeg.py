"""Find and run the installed ffmpeg executables and their vid.stab filters."""

import re
import shutil
import subprocess
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from vstab.video.config import EncoderConfig


@cache
def find_executables() -> list[str]:
    """Return the ffmpeg on PATH and the one in the imageio-ffmpeg wheel, whichever are installed."""
    paths = [shutil.which("ffmpeg")]
    with suppress(ImportError):
        from imageio_ffmpeg import get_ffmpeg_exe

        paths.append(shutil.which(get_ffmpeg_exe()))
    if not any(paths):
        raise SystemExit("The benchmarks need ffmpeg: pip install -e '.[benchmarks]'")
    return list(dict.fromkeys(filter(None, paths)))


def run_ffmpeg(*arguments: object, executable: str | None = None, cwd: str | None = None) -> None:
    command = [executable or find_executables()[0], "-y", "-v", "error", *map(str, arguments)]
    subprocess.run(command, stdin=subprocess.DEVNULL, cwd=cwd, check=True)


def build_input_args(source: Path) -> tuple[object, ...]:
    """Return the ffmpeg arguments that read each video frame of `source` once, without rotation."""
    # With a coarse time base, the timestamps of variable-rate frames collide after rounding.
    timing = "-fps_mode", "passthrough", "-enc_time_base", "1/90000"
    return "-noautorotate", "-i", source.resolve(), "-map", "0:V:0", *timing


def build_x264_args(preset: str, crf: float) -> tuple[object, ...]:
    return "-c:v", "libx264", "-preset", preset, "-crf", crf


@dataclass(frozen=True)
class Vidstab:
    """An ffmpeg build with vid.stab. Its codecs and filters run on one thread."""

    executable: str
    name: str

    def transcode_clip(self, source: Path, destination: Path, encoder: EncoderConfig) -> None:
        self._run_pass(
            source, *build_x264_args(encoder.encoder_preset, encoder.get_crf("h264")), destination.resolve()
        )

    def stabilize_clip(self, source: Path, destination: Path, encoder: EncoderConfig) -> None:
        """Run both passes at their defaults. They exchange the motion in a file in the working directory."""
        codec = build_x264_args(encoder.encoder_preset, encoder.get_crf("h264"))
        with tempfile.TemporaryDirectory() as cwd:
            self._run_pass(source, "-vf", "vidstabdetect", "-f", "null", "-", cwd=cwd)
            self._run_pass(source, "-vf", "vidstabtransform", *codec, destination.resolve(), cwd=cwd)

    def _run_pass(self, source: Path, *output_arguments: object, cwd: str | None = None) -> None:
        arguments = (
            "-filter_threads",
            1,
            "-threads",
            1,
            *build_input_args(source),
            "-threads",
            1,
            *output_arguments,
        )
        run_ffmpeg(*arguments, executable=self.executable, cwd=cwd)


def transcode_with_ffmpeg(source: Path, destination: Path, encoder: EncoderConfig) -> None:
    """Transcode `source` to `destination` with the newest ffmpeg, which need not have vid.stab."""
    Vidstab(find_executables()[-1], "ffmpeg").transcode_clip(source, destination, encoder)


def find_vidstabs() -> list[Vidstab]:
    """Return one ffmpeg build per installed version of vid.stab."""
    builds = {}
    for executable in find_executables():
        command = [executable, "-v", "verbose", "-f", "lavfi", "-i", "testsrc2=duration=0.1"]
        command += ["-vf", "vidstabdetect", "-f", "null", "-"]
        with tempfile.TemporaryDirectory() as cwd:
            log = subprocess.run(command, input="", capture_output=True, text=True, cwd=cwd).stderr
        if version := re.search(r"vidstabdetect filter: init v?([\d.]+)", log):
            builds[version[1]] = Vidstab(executable, f"vid.stab {version[1]}")
    return list(builds.values())
