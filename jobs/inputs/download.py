"""Local access to clips and labelled videos on a worker. Drivers import this, so decoders load lazily.

A `cache` is a local directory that processes may share. A remote source is downloaded into it at most once.
"""

import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from cluster.errors import ItemError
from cluster.output.layout import compute_digest
from cluster.storage import Location
from jobs.inputs.clips import Clip
from jobs.inputs.datasets import DatasetItem
from jobs.inputs.filesystem import InputFileSystem
from trackclean.datasets import LabelError, Labels, Video
from trackclean.datasets.reading import list_frames, read_labels
from trackclean.datasets.sequence import FrameList
from vstab.video.errors import DamagedVideoError, VideoError
from vstab.video.filenames import sort_numbered_images

if TYPE_CHECKING:
    from trackclean.frames import DecodedFrame, FrameSource, Reduction
    from trackclean.siamfc.dataset import LabelledVideo

_JPEG_QUALITY = 95


def download_file(source: Location, cache: Path) -> Path:
    """Return the path of `source` if it is local, or else of its copy in `cache`."""
    return _download_files(source.parent, [source.name], cache, str(source)) / source.name


def download_clip(clip: Clip, cache: Path) -> Path:
    """Return the local path of the video file or image directory of `clip`."""
    return (download_image_directory if clip.is_directory else download_file)(clip.source, cache)


def download_image_directory(source: Location, cache: Path) -> Path:
    """Return a local directory that has the main series of numbered images in `source`."""

    def list_images() -> Iterator[str]:  # Lazy, so that a local or cached directory is not listed.
        yield from sort_numbered_images(InputFileSystem(source).list_directory(source.path).files)

    return _download_files(source, list_images(), cache, str(source))


def _download_files(source: Location, names: Iterable[str], cache: Path, key: object) -> Path:
    """Return a local directory with the files `names` of the directory `source`."""
    if source.is_local:
        return Path(source.path)
    return _create_cached_directory(
        cache, key, lambda new: [(source / name).ensure_local_copy(new) for name in names]
    )


def _create_cached_directory(cache: Path, key: object, populate: Callable[[Path], object]) -> Path:
    """Return the directory for the JSON value `key`, creating it atomically with `populate` if missing."""
    if not (directory := cache / compute_digest(key)).exists():
        with tempfile.TemporaryDirectory(dir=cache) as staging:
            (staged := Path(staging, "staged")).mkdir()
            populate(staged)
            with suppress(OSError):  # Another process created it first.
                staged.rename(directory)
    return directory


@contextmanager
def translate_video_errors(
    local_path: Path, source: Location, *, can_salvage: bool = False
) -> Iterator[None]:
    """Convert a `VideoError` to an `ItemError` that names `source` instead of its copy `local_path`."""
    try:
        yield
    except VideoError as error:
        message = str(error).replace(str(local_path), str(source))
        if can_salvage and isinstance(error, DamagedVideoError):
            message += "; --salvage keeps the frames that decode"
        raise ItemError(message) from None


class LocalVideo:
    """The frames of a labelled video, downloaded into `cache` on first use."""

    def __init__(self, file_system: InputFileSystem, video: Video, cache: Path) -> None:
        self._file_system, self._video, self._cache = file_system, video, cache
        self.location = file_system.get_location(video.frames or video.path)

    def list_frames(self) -> FrameList:
        """Return the frame list, decoding a video file to count its frames. May raise `LabelError`."""
        if self._video.frames_in != "video_file":
            return list_frames(self._video, self._file_system)
        from trackclean.frames import count_frames

        path = download_file(self.location, self._cache)
        try:
            return FrameList(location=str(self.location), count=count_frames(path))
        except VideoError as error:
            raise LabelError(str(error).replace(str(path), str(self.location))) from None

    def download_images(self, names: Sequence[str]) -> list[Path]:
        directory = _download_files(self.location, names, self._cache, [str(self.location), list(names)])
        return [directory / name for name in names]

    def open_frames(self, frame_list: FrameList) -> FrameSource:
        from trackclean.frames import ImageFrames, VideoFrames

        if self._video.frames_in == "video_file":
            return VideoFrames(download_file(self.location, self._cache), frame_list.count)
        return ImageFrames(self.download_images(frame_list.names))


class _StreamedImages:
    """The images of a directory. A remote one is downloaded for each read, so that the disk cannot fill."""

    def __init__(self, directory: Location, names: Sequence[str]) -> None:
        self._directory = directory
        self._names = np.array([name.encode(errors="surrogateescape") for name in names])  # LaSOT: millions.

    def __len__(self) -> int:
        return len(self._names)

    def read_frame(
        self, index: int, reduction: Reduction = 1, *, colour: bool = False
    ) -> DecodedFrame | None:
        from trackclean.frames import ImageFrames

        image = self._directory / self._names[index].decode(errors="surrogateescape")
        if image.is_local:
            return ImageFrames([image.path]).read_frame(0, reduction, colour=colour)
        with tempfile.TemporaryDirectory(prefix="steadytrack-") as cache:
            return ImageFrames([download_file(image, Path(cache))]).read_frame(0, reduction, colour=colour)


def read_labelled_video(item: DatasetItem, cache: Path) -> tuple[FrameSource, list[Labels]]:
    """Return the frames and labels of `item`, or raise `LabelError`. Read a video file's frames in order."""
    video = LocalVideo(item.file_system, item.video, cache)
    if not (frame_list := video.list_frames()).count:
        raise LabelError(f"{video.location}: no frames were found")
    label_files = [read_labels(item.video, name, frame_list, item.file_system) for name in item.video.labels]
    if item.video.frames_in == "video_file":
        return video.open_frames(frame_list), label_files
    return _StreamedImages(video.location, frame_list.names), label_files


def open_training_video(item: DatasetItem, cache: Path) -> LabelledVideo:
    """Return the frames and tracks of `item` for random access. A video file is extracted into `cache`."""
    from trackclean.frames import ImageFrames
    from trackclean.siamfc.dataset import LabelledVideo

    frames, label_files = read_labelled_video(item, cache)
    tracks = [sequence.track for file in label_files for sequence in file.sequences]
    if item.video.frames_in != "video_file":
        return LabelledVideo(frames, tracks)
    directory = _create_cached_directory(
        cache, ["frames", item.key], lambda new: _extract_frames(frames, new)
    )
    return LabelledVideo(ImageFrames([directory / f"{index}.jpg" for index in range(len(frames))]), tracks)


def _extract_frames(frames: FrameSource, directory: Path) -> None:
    import cv2

    for index in range(len(frames)):
        if frame := frames.read_frame(index, colour=True):
            _, jpeg = cv2.imencode(".jpg", frame.pixels, (cv2.IMWRITE_JPEG_QUALITY, _JPEG_QUALITY))
            (directory / f"{index}.jpg").write_bytes(jpeg.tobytes())
