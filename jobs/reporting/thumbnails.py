"""Loads the frames of a review, and encodes their crops and thumbnails."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

import cv2
import numpy as np

from cluster.job import Row
from cluster.storage import Location
from jobs.clean.decisions import Box
from jobs.inputs.datasets import get_relative_path
from jobs.inputs.download import LocalVideo
from jobs.inputs.filesystem import CachedFileSystem, InputFileSystem
from trackclean.boxes import has_area
from trackclean.datasets import LabelError, Video
from trackclean.datasets.reading import read_labels
from trackclean.datasets.sequence import FrameList

_CROP_SIDE_PX, _MAX_THUMBNAIL_SIDE_PX, _MIN_WINDOW_SIDE_PX = 288, 640, 48
_CONTEXT_FACTOR = 1.8
"""The ratio of a crop window's side to the extent of its boxes."""


class FrameLoader:
    """Searches `roots` in order, and lists one only if a video is missing from all earlier ones."""

    def __init__(self, roots: Sequence[Location], run_root: Location) -> None:
        self._roots = roots
        self._index_videos = cache(lambda root: _index_videos(root, run_root))

    def load_frames(
        self, sequence: Row, frames: list[int], scratch: Path
    ) -> Iterator[tuple[int, np.ndarray, int]]:
        """Yield the number, BGR pixels and label origin of each of the ascending `frames` that decodes.

        `sequence` is a row of the sequences table. Raise `LabelError`, `VideoError` or `OSError` on failure.
        """
        name, frame_count = sequence["sequence"], sequence["video_frames"]
        for root in self._roots:
            if video := self._index_videos(root).get(sequence["source"]):
                local_video = LocalVideo(file_system := InputFileSystem(root), video, scratch)
                is_file = video.frames_in == "video_file"
                frame_list = FrameList(count=frame_count or 0) if is_file else local_video.list_frames()
                if frame_list.count and frame_list.count == frame_count:
                    break
        else:
            raise LabelError(f"the frames of {name} were not found; set --source to their data set")
        label_name = next(key for key, path in video.labels.items() if path.endswith(sequence["source"]))
        tracks = read_labels(video, label_name, frame_list, file_system).sequences
        track_name = f"{label_name}/{name.rpartition('/')[2]}"
        track = next((track for track in tracks if track.name == track_name), tracks[0])
        indices = [frame - track.first_number + track.track.first_frame for frame in frames]
        if not is_file:  # Download only the requested images.
            frame_list = replace(frame_list, names=[frame_list.names[index] for index in indices])
        frame_source = local_video.open_frames(frame_list)
        for frame, index in zip(frames, indices if is_file else range(len(frames)), strict=True):
            if decoded := frame_source.read_frame(index, colour=True):
                yield frame, decoded.pixels, track.origin_px


def _index_videos(root: Location, run_root: Location) -> dict[str, Video]:
    """Return the videos in `root` that have frames, by label file path as in the sequences table."""
    if not root.exists():
        return {}
    dataset_index = CachedFileSystem(root, run_root).dataset_index
    return {
        get_relative_path(path, dataset_index.base_directory): video
        for video in dataset_index.videos
        for path in video.labels.values()
        if video.frames
    }


def compute_crop_window(boxes: Sequence[Box | None]) -> Box | None:
    """Return a square that contains `boxes` with a margin, or None if no box has an area."""
    valid_boxes = np.array([box for box in boxes if box]).reshape(-1, 4)
    if not len(valid_boxes := valid_boxes[has_area(valid_boxes)]):
        return None
    top_left, bottom_right = valid_boxes[:, :2].min(0), (valid_boxes[:, :2] + valid_boxes[:, 2:]).max(0)
    side_px = max(_CONTEXT_FACTOR * (bottom_right - top_left).max(), _MIN_WINDOW_SIDE_PX)
    return [*map(float, (top_left + bottom_right - side_px) / 2), float(side_px), float(side_px)]


def encode_crop(pixels: np.ndarray, window: Box, origin_px: int) -> bytes:
    """Return a JPEG of `window`, which is in the label file's coordinates and may extend beyond `pixels`."""
    scale = _CROP_SIDE_PX / window[2]
    if scale < 0.5:  # Warping alone would alias.
        pixels = cv2.blur(pixels, (min(round(1 / scale), 16),) * 2)
    # The first pixel's centre is at 0 in OpenCV, and at 0.5 in box coordinates.
    left, top = (origin_px - np.array(window[:2]) + 0.5) * scale - 0.5
    matrix = np.array([[scale, 0, left], [0, scale, top]])
    return _encode_jpeg(cv2.warpAffine(pixels, matrix, (_CROP_SIDE_PX,) * 2, borderValue=(40, 40, 40)))


def encode_thumbnail(pixels: np.ndarray) -> bytes:
    scale = min(1, _MAX_THUMBNAIL_SIDE_PX / max(pixels.shape))
    size_px = [max(1, round(side * scale)) for side in pixels.shape[1::-1]]
    return _encode_jpeg(cv2.resize(pixels, size_px, interpolation=cv2.INTER_AREA))


def _encode_jpeg(pixels: np.ndarray) -> bytes:
    return cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, 85])[1].tobytes()
