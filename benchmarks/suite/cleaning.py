"""The cleaner as a library, on labels with mixed noise."""

from collections.abc import Iterator
from functools import partial

from benchmarks.suite.baselines import build_video_decode, compare_with_image_decode
from benchmarks.suite.case import Case, Comparison, build_loop, consume_items
from benchmarks.suite.inputs import SEQUENCE_SIZES_PX, Inputs, SequenceSize
from trackclean import CleanConfig, clean_track
from trackclean.faults import NoiseType, corrupt_labels
from trackclean.frames import ImageFrames
from trackclean.paper.alignment import align
from trackclean.synthetic import SequenceConfig, SyntheticSequence
from trackclean.tracking.one_pass import read_rgb_images
from vstab.video.reference_codec import write_rgb_video


def list_cases() -> Iterator[Case]:
    for size in SEQUENCE_SIZES_PX:
        label = f"{size}, JPEG"
        yield Case("clean_track", label, _prepare_images, size, CleanConfig())
        yield Case("clean_track, method paper", label, _prepare_images, size, CleanConfig(method="paper"))
        yield Case("clean_track, fill missing", label, _prepare_images, size, CleanConfig(fill_missing=True))
        yield Case("clean_track", f"{size}, a video file", _prepare_video, size)
        yield Case("align", label, _prepare_alignment, size)
        yield Case("SyntheticSequence", size, _prepare_synthesis, size)


def _prepare_images(inputs: Inputs, size: SequenceSize, config: CleanConfig) -> Comparison:
    noise_type: NoiseType = "keyframes" if config.fill_missing else "mixed"
    calls = [
        (jpegs, corrupt_labels(track.boxes, noise_type, seed=inputs.seed).boxes, track.visible, config)
        for _, jpegs, track in inputs.get_sequences(size)
    ]
    subject = build_loop(lambda arguments: clean_track(*arguments), calls)
    return compare_with_image_decode(subject, *(jpegs for jpegs, *_ in calls))


def _prepare_video(inputs: Inputs, size: SequenceSize) -> Comparison:
    _, jpegs, track = inputs.get_sequences(size)[0]
    images = read_rgb_images(ImageFrames(jpegs), range(len(jpegs)))
    write_rgb_video(video := inputs.scratch / "labelled.mp4", images, SEQUENCE_SIZES_PX[size])
    boxes = corrupt_labels(track.boxes, "mixed", seed=inputs.seed).boxes
    subject = partial(clean_track, video, boxes, track.visible)
    return Comparison(subject, [build_video_decode([video])], len(jpegs), "frame")


def _prepare_alignment(inputs: Inputs, size: SequenceSize) -> Comparison:
    _, jpegs, track = inputs.get_sequences(size)[0]
    return compare_with_image_decode(partial(align, ImageFrames(jpegs), [track]), jpegs)


def _prepare_synthesis(inputs: Inputs, size: SequenceSize) -> Comparison:
    jpegs = inputs.get_sequences(size)[0][1][:30]
    config = SequenceConfig(frames=len(jpegs), size_px=SEQUENCE_SIZES_PX[size], seed=inputs.seed)
    return compare_with_image_decode(lambda: consume_items(SyntheticSequence(config)), jpegs)
