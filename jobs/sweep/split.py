"""The disjoint training and test videos of a sweep."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from cluster import formatting
from cluster.errors import StartupError
from cluster.output.layout import compute_digest
from cluster.storage import Location
from jobs.inputs.datasets import DatasetItem, list_labelled_videos, select_training_videos
from trackclean.datasets.layouts import got10k, trackingnet
from trackclean.datasets.types import EVALUATION_SPLITS

_MAX_LISTED_OVERLAPS = 10


@dataclass(frozen=True)
class TrainTestSplit:
    training: list[DatasetItem]
    test: list[DatasetItem]

    @property
    def identity(self) -> dict[str, str]:
        return self._compute_digests(lambda item: item.fingerprint)

    @property
    def directory_identity(self) -> dict[str, str]:
        """The `identity` that version 0.2.0 stored for a local data set of more than 200 videos."""
        return self._compute_digests(lambda item: item.directory_fingerprint or item.fingerprint)

    def _compute_digests(self, get_fingerprint: Callable[[DatasetItem], str]) -> dict[str, str]:
        return {
            name: compute_digest([[item.key, get_fingerprint(item)] for item in items])
            for name, items in (("training_data", self.training), ("test_data", self.test))
        }


def choose_split(source: str, test: str | None, output: Location) -> TrainTestSplit:
    """Return the training videos of `source` and the test videos of `test`, by default of `source`.

    Raises `StartupError` if either set is empty, or they overlap.
    """
    videos = list_labelled_videos([source], output)
    split = TrainTestSplit(
        select_training_videos(videos),
        _select_test_videos(list_labelled_videos([test], output) if test else videos, test),
    )
    check_no_overlap(_index_videos(split.training), _index_videos(split.test))
    return split


def check_no_overlap(training: Mapping[str, str], test: Mapping[str, str]) -> None:
    """Raise `StartupError` on a common identifier. Both map a name, location or hash to a video's key."""
    pairs = {(training[identifier], test[identifier]) for identifier in training.keys() & test.keys()}
    if names := sorted(key if key == test_key else f"{key} (as {test_key})" for key, test_key in pairs):
        raise StartupError(
            f"{formatting.format_count(len(names), 'video')} would be both trained and tested on, with the "
            f"same name or frames: {formatting.join_truncated(names, _MAX_LISTED_OVERLAPS, ', ')}"
        )


def _select_test_videos(videos: list[DatasetItem], test: str | None) -> list[DatasetItem]:
    videos = [item for item in videos if not _has_private_labels(item)]
    for splits in [("test",), EVALUATION_SPLITS, ("train", None)] if test else [("test",)]:
        if selected := [item for item in videos if item.video.split in splits]:
            if len(layouts := sorted({item.video.layout for item in selected})) > 1:
                raise StartupError(
                    f"the test videos are of {' and '.join(layouts)}, whose scores cannot be averaged; "
                    "pass one data set as --test"
                )
            return selected
    raise StartupError(
        f"{test or 'the input'} has no test split whose labels are public; "
        "pass a labelled data set or split as --test"
    )


def _has_private_labels(item: DatasetItem) -> bool:
    """Return whether only the benchmark's server has the boxes of `item`."""
    return item.video.split == "test" and item.video.layout in (got10k.NAME, trackingnet.NAME)


def _index_videos(items: list[DatasetItem]) -> dict[str, str]:
    """Map each video's name, and the resolved location of its frames, to its key."""
    keys = {}
    for item in items:
        frames = item.file_system.get_location(item.group.frames or item.group.path)
        keys[item.video.name.lower()] = keys[str(frames.resolve_symlinks())] = item.key
    return keys
