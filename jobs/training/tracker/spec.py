"""The tracker's `TrainSpec`."""

import tempfile
from functools import partial
from pathlib import Path

from jobs.command.batch import get_software_versions, locate_output
from jobs.command.options import flatten_options
from jobs.inputs.datasets import DatasetItem, list_labelled_videos, select_training_videos
from jobs.inputs.download import open_training_video, read_labelled_video
from jobs.training.spec import TrainSpec, split_items
from jobs.training.tracker.options import TrainTrackerOptions
from trackclean.datasets import LabelError
from trackclean.siamfc.config import SiamConfig
from trackclean.siamfc.task import SiamFCTask


def build_spec(options: TrainTrackerOptions) -> TrainSpec:
    """Return the spec for `options`. Raise `StartupError` if there is no training video."""
    videos = select_training_videos(list_labelled_videos(options.run.input, locate_output(options.run)))
    seed = options.training.seed
    training, validation = split_items(videos, options.holdout.validation_share, seed)
    return TrainSpec(
        name="train-tracker",
        noun="video",
        config=options.training,
        settings={**options.siam.identity, **flatten_options(options.holdout)},
        training=training,
        validation=validation,
        build_task=partial(_build_task, training, validation, options.siam, seed),
        find_problem=_find_video_problem,
        versions=get_software_versions("numpy", "opencv-contrib-python-headless", "safetensors", "torch"),
    )


def _build_task(
    training: list[DatasetItem], validation: list[DatasetItem], config: SiamConfig, seed: int, scratch: Path
) -> SiamFCTask:
    training_openers, validation_openers = (
        [partial(open_training_video, item, scratch) for item in sorted(items, key=lambda item: item.key)]
        for items in (training, validation)
    )
    return SiamFCTask(training=training_openers, validation=validation_openers, config=config, seed=seed)


def _find_video_problem(item: DatasetItem) -> str | None:
    """Return why `item` is unusable, or None. Decode none of the many images: sampling skips corrupt ones."""
    with tempfile.TemporaryDirectory(prefix="steadytrack-") as scratch:
        try:
            read_labelled_video(item, Path(scratch))
        except LabelError as error:
            return str(error)
    return None
