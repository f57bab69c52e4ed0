"""The stabilizer's `TrainSpec`, and the listing of its clips without duplicates."""

import re
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from cluster.errors import StartupError
from cluster.output.layout import OutputDirectory
from cluster.output.validation import check_sources_outside_output
from cluster.storage import Location, parse_location
from jobs.command.batch import get_software_versions, locate_output
from jobs.command.options import flatten_options
from jobs.command.worker_resources import Weights, fetch_weights
from jobs.inputs.clips import Clip, list_clips
from jobs.inputs.download import download_clip
from jobs.training.spec import TrainSpec, split_items
from jobs.training.stabilizer.options import TrainStabilizerOptions
from vstab.training.stabilizer.config import TASK_VERSION, StabilizerDataConfig
from vstab.training.stabilizer.task import StabilizerTask
from vstab.video.errors import VideoError

_MIN_FRAME_COUNT = 2
_DAVIS_FRAMES = re.compile(r"(?P<root>.*)/JPEGImages/(?P<resolution>\d+p|Full-Resolution)/(?P<name>[^/]+)")
_DAVIS_MASKS = re.compile(r"(?P<root>.*)/Annotations[^/]*/.+")


def build_spec(options: TrainStabilizerOptions) -> TrainSpec:
    """Return the spec for `options`. Raise `StartupError` if there is no clip or `start_from` is unusable."""
    output, seed = locate_output(options.run), options.training.seed
    clips = list_training_clips(options.run.input, output)
    training, validation = split_items(clips, options.holdout.validation_share, seed)
    start_from = parse_location(options.task.start_from) if options.task.start_from else None
    initial_weights = fetch_weights(start_from) if start_from else None
    spec = TrainSpec(
        name="train-stabilizer",
        noun="clip",
        config=options.training,
        settings={
            **flatten_options(options.task),
            "start_from": initial_weights and initial_weights.sha256,
            **flatten_options(options.holdout),
            "course_version": TASK_VERSION,
        },
        training=training,
        validation=validation,
        build_task=partial(_build_task, training, validation, options.task, seed, initial_weights),
        find_problem=find_clip_problem,
        versions=get_software_versions(
            "av", "numpy", "opencv-contrib-python-headless", "safetensors", "torch"
        ),
    )
    if start_from and initial_weights:
        check_sources_outside_output(spec, OutputDirectory(output), [start_from])
        try:
            spec.build_task(initial_weights.ensure_local_file().parent).trainee()
        except Exception as error:
            cause = str(error).replace(str(initial_weights.ensure_local_file()), "the file")
            raise StartupError(f"cannot start from {start_from}: {cause}") from None
    return spec


def _build_task(
    training: list[Clip],
    validation: list[Clip],
    config: StabilizerDataConfig,
    seed: int,
    initial_weights: Weights | None,
    scratch_directory: Path,
) -> StabilizerTask:
    if initial_weights:
        config = replace(config, start_from=initial_weights.ensure_local_file())
    return StabilizerTask(
        training=[partial(download_clip, clip, scratch_directory) for clip in training],
        validation=[partial(download_clip, clip, scratch_directory) for clip in validation],
        config=config,
        seed=seed,
    )


def find_clip_problem(clip: Clip) -> str | None:
    """Return why `clip` is unusable, or None. Decode every frame, since any of them may be corrupt."""
    from vstab.video.reader import VideoReader

    with tempfile.TemporaryDirectory(prefix="steadytrack-") as scratch_directory:
        path = download_clip(clip, Path(scratch_directory))
        try:
            with VideoReader(path) as reader:
                frame_count = sum(1 for _ in reader)
        except VideoError as error:
            return str(error).replace(str(path), str(clip.source))
    if frame_count < _MIN_FRAME_COUNT:
        return f"{clip.source}: training needs at least {_MIN_FRAME_COUNT} frames, not {frame_count}"
    return None


def list_training_clips(inputs: Sequence[str], output: Location) -> list[Clip]:
    """Return the clips of `inputs` outside `output`, without duplicates or DAVIS masks.

    With several inputs, each key starts with its input's one-based index, since names may repeat.
    """
    clips = [
        replace(clip, key=f"{index}/{clip.key}") if len(inputs) > 1 else clip
        for index, source in enumerate(inputs, 1)
        for clip in list_clips(source, output)
    ]
    unique_clips: dict[str, Clip] = {}
    # Sorted so that DAVIS's lowest resolution is kept.
    for clip in sorted(clips, key=lambda clip: (_parse_davis_height(clip), clip.key)):
        if not _is_mask_directory(clip):
            unique_clips.setdefault(_compute_content_key(clip), clip)
    if not unique_clips:
        raise StartupError(f"{clips[0].source} contains masks; pass the JPEGImages directory as --input")
    return list(unique_clips.values())


def _compute_content_key(clip: Clip) -> str:
    """Return a key that is equal for clips of the same frames, so that none is in both splits."""
    if match := _DAVIS_FRAMES.fullmatch(str(clip.source)):
        return f"{match['root']}/JPEGImages/*/{match['name']}"
    return str(clip.source.resolve_symlinks())


def _parse_davis_height(clip: Clip) -> float:
    match = _DAVIS_FRAMES.fullmatch(str(clip.source))
    return int(match["resolution"][:-1]) if match and match["resolution"].endswith("p") else float("inf")


def _is_mask_directory(clip: Clip) -> bool:
    match = _DAVIS_MASKS.fullmatch(clip.source.path)
    return bool(
        clip.is_directory and match and replace(clip.source, path=f"{match['root']}/JPEGImages").exists()
    )
