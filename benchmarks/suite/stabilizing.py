"""The stabilizer as a library: video files, directories of images, and frame streams."""

from collections.abc import Iterator
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import cv2

from benchmarks.clips import Size, count_frames
from benchmarks.convert import reencode_clip, stabilize_clip
from benchmarks.suite.baselines import build_conversion, build_transcode, build_vidstabs
from benchmarks.suite.case import Baseline, Case, Comparison, build_loop, consume_items
from benchmarks.suite.inputs import CLIP_FRAME_COUNTS, Inputs
from vstab import StabilizerConfig, stabilize_arrays, stabilize_frames, stabilize_images
from vstab.video.config import DEFAULT_JPEG_QUALITY
from vstab.video.reader import VideoReader

_FRAME_COUNTS: dict[Size, int] = {"360p": 120, "1080p": 30}
_LIVE = StabilizerConfig(lookahead_s=0)
_VARIANTS = {
    "method paper": StabilizerConfig(method="paper"),
    "margins crop": StabilizerConfig(margins="crop"),
    "no networks": StabilizerConfig(networks=()),
}


def list_cases() -> Iterator[Case]:
    for size in CLIP_FRAME_COUNTS:
        yield Case("stabilize_file", size, _prepare_file, size)
    # vid.stab accepts only 8-bit video, so this case has no peer.
    yield Case("stabilize_file", "1080p, 10-bit", _prepare_variant, "1080p", StabilizerConfig(), True)
    for size in _FRAME_COUNTS:
        for name, config in _VARIANTS.items():
            yield Case(f"stabilize_file, {name}", size, _prepare_variant, size, config, False)
        yield Case("stabilize_file", f"{size}, a directory of JPEGs", _prepare_directory, size)
        yield Case("stabilize_images", f"{size}, JPEG", _prepare_images, size, ".jpg")
        yield Case("stabilize_frames", size, _prepare_frames, size, StabilizerConfig())
        yield Case("stabilize_frames, live", size, _prepare_frames, size, _LIVE)
        yield Case("stabilize_arrays, live", f"{size}, RGB", _prepare_arrays, size)
    yield Case("stabilize_images", "360p, PNG", _prepare_images, "360p", ".png")


def _compare_clips(inputs: Inputs, clips: list[Path], config: StabilizerConfig | None = None) -> Comparison:
    subject = build_conversion(partial(stabilize_clip, config=config), clips, inputs.scratch)
    frame_count = sum(map(count_frames, clips))
    return Comparison(subject, [build_transcode(clips, inputs.scratch)], frame_count, "frame")


def _prepare_file(inputs: Inputs, size: Size) -> Comparison:
    comparison = _compare_clips(inputs, clips := inputs.get_clips(size))
    comparison.baselines.extend(build_vidstabs(clips, inputs.scratch, comparison.baselines[0].workload))
    return comparison


def _prepare_variant(inputs: Inputs, size: Size, config: StabilizerConfig, is_10_bit: bool) -> Comparison:
    get_clips = inputs.get_10_bit_clips if is_10_bit else inputs.get_clips
    return _compare_clips(inputs, get_clips(size, _FRAME_COUNTS[size]), config)


def _prepare_directory(inputs: Inputs, size: Size) -> Comparison:
    files = inputs.get_frame_files(size, _FRAME_COUNTS[size])
    subject = build_conversion(stabilize_clip, list(files), inputs.scratch)
    baseline = Baseline(
        "reading and encoding them", build_conversion(reencode_clip, list(files), inputs.scratch)
    )
    return Comparison(subject, [baseline], sum(map(len, files.values())), "frame")


def _prepare_images(inputs: Inputs, size: Size, suffix: str) -> Comparison:
    sequences = inputs.get_frame_files(size, _FRAME_COUNTS[size], suffix).values()
    quality = (cv2.IMWRITE_JPEG_QUALITY, DEFAULT_JPEG_QUALITY) if suffix == ".jpg" else ()

    def reencode_image(file: Path) -> None:
        cv2.imwrite(str(inputs.scratch / f"copy{suffix}"), cv2.imread(str(file)), quality)  # type: ignore[arg-type]

    subject = build_loop(partial(stabilize_images, folder=inputs.scratch / "images"), sequences)
    baseline = Baseline("a plain decode and encode", build_loop(reencode_image, chain(*sequences)))
    return Comparison(subject, [baseline], sum(map(len, sequences)), "frame")


def _prepare_frames(inputs: Inputs, size: Size, config: StabilizerConfig) -> Comparison:
    with VideoReader(inputs.get_clips(size, _FRAME_COUNTS[size])[0]) as reader:
        frames = list(reader)
    bounds = _build_warp_baselines([plane for frame in frames for plane in frame.planes])
    return Comparison(lambda: consume_items(stabilize_frames(frames, config)), bounds, len(frames), "frame")


def _prepare_arrays(inputs: Inputs, size: Size) -> Comparison:
    files, *_ = inputs.get_frame_files(size, _FRAME_COUNTS[size]).values()
    images: list[Any] = [cv2.imread(str(file)) for file in files]
    bounds = _build_warp_baselines(images)
    return Comparison(lambda: consume_items(stabilize_arrays(images, _LIVE)), bounds, len(images), "frame")


def _build_warp_baselines(images: list) -> list[Baseline]:
    warp_image = partial(cv2.warpAffine, M=cv2.getRotationMatrix2D((0, 0), 0.5, 1), flags=cv2.INTER_CUBIC)
    workload = build_loop(lambda image: warp_image(image, dsize=image.shape[1::-1]), images)
    return [Baseline("OpenCV's bicubic warp alone", workload)]
