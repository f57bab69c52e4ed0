"""Reading, writing and measuring clips."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.clips import Size, count_frames
from benchmarks.convert import reencode_clip
from benchmarks.ffmpeg import transcode_with_ffmpeg
from benchmarks.stabilize_speed import ENCODER
from benchmarks.suite import baselines
from benchmarks.suite.case import Baseline, Case, Comparison, build_loop, consume_items
from benchmarks.suite.inputs import CLIP_FRAME_COUNTS, Inputs
from vstab import stabilize_file
from vstab.metrics import measure_files, measure_frames
from vstab.video.reader import VideoReader
from vstab.video.track_plan import output_name

_FRAME_COUNT = 30


def list_cases() -> Iterator[Case]:
    for size in CLIP_FRAME_COUNTS:
        yield Case("VideoReader", size, _prepare_reader, size)
        yield Case("VideoReader + VideoWriter", size, _prepare_reencode, size, False)
    yield Case("VideoReader + VideoWriter", "1080p, 10-bit", _prepare_reencode, "1080p", True)
    for size in ("360p", "1080p"):
        yield Case("VideoReader", f"{size}, a directory of JPEGs", _prepare_directory_reader, size)
        yield Case("output_name", f"{size}, named .avi", _prepare_output_name, size)
        yield Case("measure_files", size, _prepare_measure_files, size)
        yield Case("measure_frames", size, _prepare_measure_frames, size)


def _read_frames(source: Path) -> None:
    with VideoReader(source) as reader:
        consume_items(reader)


def _prepare_reader(inputs: Inputs, size: Size) -> Comparison:
    baseline = baselines.build_video_decode(clips := inputs.get_clips(size))
    return Comparison(build_loop(_read_frames, clips), [baseline], sum(map(count_frames, clips)), "frame")


def _prepare_directory_reader(inputs: Inputs, size: Size) -> Comparison:
    files = inputs.get_frame_files(size, _FRAME_COUNT)
    return baselines.compare_with_image_decode(build_loop(_read_frames, files.keys()), *files.values())


def _prepare_reencode(inputs: Inputs, size: Size, is_10_bit: bool) -> Comparison:
    clips = inputs.get_10_bit_clips(size, _FRAME_COUNT) if is_10_bit else inputs.get_clips(size)
    subject = baselines.build_conversion(reencode_clip, clips, inputs.scratch)
    lower_bound = baselines.build_transcode(clips, inputs.scratch)
    peer = Baseline("ffmpeg", baselines.build_conversion(transcode_with_ffmpeg, clips, inputs.scratch), True)
    return Comparison(subject, [lower_bound, peer], sum(map(count_frames, clips)), "frame")


def _prepare_output_name(inputs: Inputs, size: Size) -> Comparison:
    """Use an .avi name, for which the output container depends on the content, so the file is opened."""
    (link := inputs.scratch / f"{size}.avi").symlink_to(inputs.get_clips(size)[0].resolve())
    return Comparison(partial(output_name, link), [Baseline("a plain read", link.read_bytes)])


def _get_stabilized_pairs(inputs: Inputs, size: Size) -> list[tuple[Path, Path]]:
    pairs = [(clip, inputs.scratch / f"stabilized-{clip.name}") for clip in inputs.get_clips(size)]
    for source, stabilized in pairs:
        if not stabilized.exists():
            stabilize_file(source, stabilized, encoder=ENCODER)
    return pairs


def _prepare_measure_files(inputs: Inputs, size: Size) -> Comparison:
    pairs = _get_stabilized_pairs(inputs, size)
    baseline = baselines.build_video_decode(clip for pair in pairs for clip in pair)
    frame_count = sum(count_frames(source) for source, _ in pairs)
    return Comparison(build_loop(lambda pair: measure_files(*pair), pairs), [baseline], frame_count, "frame")


def _prepare_measure_frames(inputs: Inputs, size: Size) -> Comparison:
    baseline = baselines.build_video_decode(pair := _get_stabilized_pairs(inputs, size)[0])
    with VideoReader(pair[0]) as source, VideoReader(pair[1]) as stabilized:
        before, after = list(source), list(stabilized)
    return Comparison(partial(measure_frames, before, after), [baseline], len(before), "frame")
