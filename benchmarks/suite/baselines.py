"""Peers and lower bounds that several groups use."""

from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path

import av
import numpy as np

from benchmarks import clean_speed
from benchmarks.convert import Converter
from benchmarks.ffmpeg import Vidstab, find_vidstabs
from benchmarks.stabilize_speed import ENCODER
from benchmarks.suite.case import Baseline, Comparison, Workload, build_loop, consume_items
from vstab.video.reference_codec import transcode_video


def build_conversion(convert: Converter, clips: list[Path], scratch: Path) -> Workload:
    """Return a workload that converts `clips` with x264 ultrafast, which minimizes the encoder's cost."""
    return build_loop(lambda clip: convert(clip, scratch / "converted.mp4", ENCODER), clips)


def build_transcode(clips: list[Path], scratch: Path) -> Baseline:
    return Baseline("a plain transcode", build_conversion(transcode_video, clips, scratch))


def build_vidstabs(clips: list[Path], scratch: Path, transcode: Workload | None = None) -> list[Baseline]:
    """Return a peer per vid.stab version; given our `transcode`, also one net of each side's transcode."""
    peers = []
    for vidstab in _find_installed_vidstabs():
        workload = build_conversion(vidstab.stabilize_clip, clips, scratch)
        peers.append(Baseline(vidstab.name, workload, is_peer=True))
        if transcode:
            overheads = transcode, build_conversion(vidstab.transcode_clip, clips, scratch)
            peers.append(Baseline(f"{vidstab.name}, added cost", workload, is_peer=True, overheads=overheads))
    return peers or [Baseline("vid.stab", _raise_missing_vidstab, is_peer=True)]


def build_video_decode(clips: Iterable[Path]) -> Baseline:
    def decode_clip(clip: Path) -> None:
        with av.open(clip) as container:
            container.streams.video[0].cctx.thread_count = 1
            consume_items(container.decode(video=0))

    return Baseline("a plain decode", build_loop(decode_clip, clips))


def build_image_decode(sequences: Iterable[list[Path]]) -> Baseline:
    return Baseline("a plain image decode", build_loop(clean_speed.decode_images, sequences))


def compare_with_image_decode(subject: Workload, *sequences: list[Path]) -> Comparison:
    """Return the per-frame comparison of `subject` with decoding the image files of `sequences`."""
    return Comparison(subject, [build_image_decode(sequences)], sum(map(len, sequences)), "frame")


def build_label_load(root: Path) -> Baseline:
    """Return a baseline that parses every label file of the LaSOT data set at `root`."""
    files = root.glob("*/*/*.txt")
    return Baseline("numpy.loadtxt", build_loop(lambda file: np.loadtxt(file, delimiter=","), files))


@cache
def _find_installed_vidstabs() -> list[Vidstab]:
    with suppress(SystemExit):  # ffmpeg is not installed.
        return find_vidstabs()
    return []


def _raise_missing_vidstab() -> None:
    raise FileNotFoundError("no ffmpeg with vid.stab is installed")
