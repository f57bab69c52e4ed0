"""Each subcommand end to end, on an embedded Ray with one CPU. Start-up dominates the small inputs."""

import json
from collections.abc import Iterator
from pathlib import Path

from benchmarks.clips import Size
from benchmarks.convert import stabilize_clip
from benchmarks.stabilize_speed import ENCODER, STUB_FRAME_COUNT
from benchmarks.suite import baselines, training
from benchmarks.suite.case import Baseline, Case, Comparison, ComparisonFactory, PythonCommand
from benchmarks.suite.inputs import LABEL_SHAPES, Inputs, SequenceSize
from benchmarks.suite.tracking import build_toolkit_scoring

_COPY_COUNTS: dict[Size, int] = {"360p": 1, "1080p": 8}
"""Copies of each clip. With fewer, the 1 s variation of Ray's start-up would dominate the ratio."""
_TRACKER_STEPS: dict[SequenceSize, int] = {"360p": 10, "720p": 150}
_STABILIZER_STEPS: dict[Size, int] = {"360p": 2, "1080p": 20}
_SWEEP_STEPS, _SWEEP_RUN_COUNT = 20, 3
_SWEEP_GRID = "--smoothers", "gaussian", "--thresholds-px", 10, "--seeds", 1
_LABEL_SHAPE = LABEL_SHAPES[-1]


def list_cases() -> Iterator[Case]:
    for size, copy_count in _COPY_COUNTS.items():
        yield Case("steadytrack stabilize", f"{size}, each clip {copy_count}x", _prepare_stabilize, size)
        yield Case("steadytrack report", f"that run at {size}", _prepare_report, _prepare_stabilize, size)
        yield Case("steadytrack nightly", f"a suite of the {size} clips", _prepare_nightly, size)
        label = f"{size}, {_STABILIZER_STEPS[size]} steps"
        yield Case("steadytrack train-stabilizer", label, _prepare_train_stabilizer, size)
    yield Case("steadytrack stabilize --metrics", "360p", _prepare_metrics)
    for name, step_count in _TRACKER_STEPS.items():
        yield Case("steadytrack clean", f"{name}, JPEG", _prepare_sequences, name)
        label = f"{name}, {step_count} steps"
        yield Case("steadytrack train-tracker", label, _prepare_tracker, name, "train-tracker", step_count)
        label = f"{name}, {_SWEEP_RUN_COUNT} runs of {_SWEEP_STEPS} steps"
        yield Case("steadytrack sweep", label, _prepare_tracker, name, "sweep", _SWEEP_STEPS)
    yield Case("steadytrack report", "the cleaning at 720p", _prepare_report, _prepare_sequences, "720p")
    yield Case("steadytrack clean --labels-only", f"LaSOT, {_LABEL_SHAPE}", _prepare_labels_only)
    arguments = "360p", "evaluate-tracker", "--tracker", "static", "--split", "all"
    yield Case("steadytrack evaluate-tracker --tracker static", "360p, JPEG", _prepare_sequences, *arguments)
    yield Case("steadytrack evaluate-tracker --results", f"LaSOT, {_LABEL_SHAPE}", _prepare_scoring)


def _build_job(inputs: Inputs, verb: str, source: Path, *options: object) -> PythonCommand:
    output = inputs.scratch / f"{verb}-of-{source.name}"
    arguments = "--input", source, "--output", output, *(() if verb == "report" else ("--cpus", 1)), *options
    return PythonCommand(("-m", "jobs.cli", verb, *arguments), output)


def _build_stabilize_job(inputs: Inputs, name: str, clips: list[Path], *options: str) -> PythonCommand:
    encoding = "--encoder-preset", ENCODER.encoder_preset, "--crf", ENCODER.crf
    return _build_job(inputs, "stabilize", inputs.copy_clips(name, clips), *encoding, *options)


def _prepare_stabilize(inputs: Inputs, size: Size) -> Comparison:
    clips = inputs.get_clips(size) * _COPY_COUNTS[size]
    peers = baselines.build_vidstabs(clips, inputs.scratch)
    if size == "1080p":  # At 360p, start-up time varies by more than the processing time.
        stub = inputs.get_clips(size, STUB_FRAME_COUNT)[:1]
        stub_job = _build_stabilize_job(inputs, "stub", stub)
        peers += [
            peer._replace(name=f"{peer.name}, both less start-up", overheads=(stub_job, stub_peer.workload))
            for peer, stub_peer in zip(peers, baselines.build_vidstabs(stub, inputs.scratch), strict=True)
        ]
    return Comparison(_build_stabilize_job(inputs, size, clips), peers)


def _prepare_metrics(inputs: Inputs) -> Comparison:
    job = _build_stabilize_job(inputs, "measured", clips := inputs.get_clips("360p"), "--metrics")
    return Comparison(job, [baselines.build_transcode(clips, inputs.scratch)])


def _prepare_report(inputs: Inputs, prepare_job: ComparisonFactory, size: str) -> Comparison:
    job = prepare_job(inputs, size).subject
    assert isinstance(job, PythonCommand) and job.output_directory
    if not (output := job.output_directory).exists():
        job()
    clips, jpegs = (sorted(output.glob(pattern)) for pattern in ("videos/*", "dataset/*/*/img/*.jpg"))
    baseline = baselines.build_video_decode(clips) if clips else baselines.build_image_decode([jpegs])
    return Comparison(_build_job(inputs, "report", output), [baseline])


def _prepare_nightly(inputs: Inputs, size: Size) -> Comparison:
    directory = inputs.copy_clips(f"nightly-{size}", clips := inputs.get_clips(size))
    suite = directory.with_suffix(".toml")
    suite.write_text(f"[stabilize.clips]\ninput = {json.dumps(str(directory))}\n")
    baseline = Baseline(
        "stabilize_file alone", baselines.build_conversion(stabilize_clip, clips, inputs.scratch)
    )
    return Comparison(_build_job(inputs, "nightly", suite), [baseline])


def _prepare_train_stabilizer(inputs: Inputs, size: Size) -> Comparison:
    task, step_count = training.build_stabilizer_task(inputs, size), _STABILIZER_STEPS[size]
    options = "--steps", step_count, "--batch-size", training.BATCH_SIZES[type(task)]
    directory = inputs.copy_clips(f"training-{size}", inputs.get_clips(size))
    job = _build_job(inputs, "train-stabilizer", directory, *options)
    return Comparison(job, [training.build_cached_steps(task, step_count)])


def _prepare_tracker(inputs: Inputs, size: SequenceSize, verb: str, step_count: int) -> Comparison:
    """Compare `verb`, "train-tracker" or "sweep", with its total number of steps on a cached batch."""
    grid, run_count = (_SWEEP_GRID, _SWEEP_RUN_COUNT) if verb == "sweep" else ((), 1)
    job = _build_job(inputs, verb, inputs.get_dataset(size), *grid, "--steps", step_count)
    task = training.build_tracker_task(inputs, size)
    return Comparison(job, [training.build_cached_steps(task, run_count * step_count)])


def _prepare_sequences(inputs: Inputs, size: SequenceSize, verb: str = "clean", *options: str) -> Comparison:
    """Compare the subcommand `verb` on the labelled sequences with decoding their frames."""
    baseline = baselines.build_image_decode(jpegs for _, jpegs, _ in inputs.get_sequences(size))
    return Comparison(_build_job(inputs, verb, inputs.get_dataset(size), *options), [baseline])


def _prepare_labels_only(inputs: Inputs) -> Comparison:
    root, _ = inputs.get_labels(_LABEL_SHAPE)
    return Comparison(_build_job(inputs, "clean", root, "--labels-only"), [baselines.build_label_load(root)])


def _prepare_scoring(inputs: Inputs) -> Comparison:
    root, results = inputs.get_labels(_LABEL_SHAPE)
    job = _build_job(inputs, "evaluate-tracker", root, "--results", results, "--split", "all")
    return Comparison(job, [build_toolkit_scoring(root, results)])
