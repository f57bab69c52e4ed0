"""Measurements of a video's frames, cached in the output under a digest of all their inputs."""

import hashlib
import io
import zipfile
import zlib
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from cluster.errors import StartupError
from cluster.job import TaskContext
from cluster.listing import compute_fingerprint
from cluster.output.layout import CACHE, OutputDirectory, compute_digest
from cluster.storage import Location, parse_location, translate_storage_errors
from jobs.inputs.datasets import DatasetItem, stat_frames
from jobs.inputs.download import LocalVideo
from trackclean.config import ALGORITHM_VERSION, CleanConfig
from trackclean.datasets.sequence import FrameList
from trackclean.datasets.types import LabelError
from trackclean.track import Track

type Arrays = Mapping[str, np.ndarray]


@dataclass(frozen=True)
class MotionCache:
    """A cache of arrays in `output`, with `earlier_output` as a read-only fallback."""

    output: Location
    earlier_output: Location | None = None

    @classmethod
    def from_outputs(cls, output: Location, motion_from: str | None) -> Self:
        """Return the cache of `output`. Raise `StartupError` if the output `motion_from` has no cache."""
        if motion_from is None:
            return cls(output)
        earlier_output = parse_location(motion_from)
        with translate_storage_errors(f"read {earlier_output}"):
            if (earlier_output / CACHE).exists():
                return cls(output, earlier_output)
        raise StartupError(f"--motion-from {earlier_output} is not the output of a run that measured motion")

    def get_arrays(
        self, key: Any, compute_arrays: Callable[[], Arrays], scratch_directory: Path
    ) -> tuple[Arrays, bool]:
        """Return the arrays for the JSON value `key`, computed on a miss, and whether they were cached."""
        path = f"{CACHE}/{compute_digest(key)}.npz"
        if (arrays := _load_arrays(self.output / path)) is not None:
            return arrays, True
        arrays = _load_arrays(self.earlier_output / path) if self.earlier_output else None
        file = scratch_directory / "arrays.npz"
        np.savez_compressed(file, allow_pickle=False, **(compute_arrays() if arrays is None else arrays))
        OutputDirectory(self.output).publish_file(file, path)
        # Read the file back, so that a cache miss and a cache hit return identical values.
        return _deserialize_arrays(file.read_bytes()), arrays is not None


def _load_arrays(location: Location) -> Arrays | None:
    """Return the arrays in the file `location`, or None if it is missing or corrupt."""
    with suppress(FileNotFoundError, ValueError, EOFError, zipfile.BadZipFile, zlib.error):
        return _deserialize_arrays(location.read_bytes())
    return None


def _deserialize_arrays(content: bytes) -> Arrays:
    with np.load(io.BytesIO(content), allow_pickle=False) as archive:
        return dict(archive)


class MotionLoader:
    """Loads the frame count and motion of one video, downloading and decoding it only on a cache miss.

    The driver imports this module, so the decoders load lazily.
    """

    def __init__(
        self, item: DatasetItem, config: CleanConfig, cache: MotionCache, context: TaskContext
    ) -> None:
        self._item, self._config, self._cache, self._context = item, config, cache, context
        self._video = LocalVideo(item.file_system, item.video, context.scratch_directory)

    @cached_property
    def frame_list(self) -> FrameList:
        if self._item.video.frames_in != "video_file":
            return self._video.list_frames()
        if self._config.labels_only and not self._video.location.is_local:
            return FrameList(notes=("its frames were not counted, which would mean fetching the video",))
        key = ["count", self._fingerprint]
        arrays, _ = self._cache.get_arrays(key, self._count_frames, self._context.scratch_directory)
        return FrameList(location=str(self._video.location), count=int(arrays["frames"]))

    def load_motion(self, tracks: Sequence[Track]) -> tuple[Arrays | None, bool | None]:
        """Return the measurements of `tracks` and whether they were cached; both None if none are needed."""
        from trackclean.cleaner import get_measurement_settings

        if self._config.labels_only or all(len(track) < 2 for track in tracks):
            return None, None
        if not self.frame_list.count:
            raise LabelError(f"{self._video.location}: no frames were found; use --labels-only to audit it")
        label_hash = hashlib.sha256()
        for track in tracks:
            label_hash.update(f"{track.first_frame},{len(track)}".encode() + track.frame_indices.tobytes())
            label_hash.update(track.boxes.tobytes() + track.visible.tobytes())
        settings = get_measurement_settings(self._config)
        key = [label_hash.hexdigest(), self._fingerprint, ALGORITHM_VERSION, settings]
        return self._cache.get_arrays(
            key, lambda: self._measure_tracks(tracks), self._context.scratch_directory
        )

    @cached_property
    def _fingerprint(self) -> str:
        return compute_fingerprint(stat_frames(self._item.file_system, self._item.video))

    def _count_frames(self) -> Arrays:
        return {"frames": np.array(self._video.list_frames().count)}

    def _measure_tracks(self, tracks: Sequence[Track]) -> Arrays:
        import cv2

        from trackclean.cleaner import measure_tracks

        cv2.setNumThreads(self._context.thread_count)
        return measure_tracks(self._video.open_frames(self.frame_list), tracks, self._config)
