"""Small cached synthetic sequences with known boxes, and helpers that supply their frames."""

from functools import cache

import av
import numpy as np

from trackclean.frames import ArrayFrames
from trackclean.synthetic import SequenceConfig, SyntheticSequence

_DEFAULT_OPTIONS = {"size_px": (320, 180), "target_px": (40, 32), "speed_px": 3.0, "seed": 1}


def generate_sequence(**options):
    """Return the sequence for `options`, and copies of its image list and its true boxes."""
    sequence, images = _render_sequence(**options)
    return sequence, list(images), sequence.boxes.copy()


@cache
def _render_sequence(**options):
    sequence = SyntheticSequence(SequenceConfig(**_DEFAULT_OPTIONS | options))
    return sequence, [sequence[index] for index in range(len(sequence))]


def shift_boxes(boxes, rows, fraction=0.6):
    """Return a copy of `boxes` with `rows` shifted right by `fraction` of their width."""
    result = boxes.copy()
    result[rows, 0] += fraction * result[rows, 2]
    return result


def get_issues(cleaned):
    return {row: issue for row, issue in enumerate(cleaned.issue) if issue}


def get_changed_rows(cleaned):
    return np.flatnonzero(cleaned.changed).tolist()


class OptionalFrames(ArrayFrames):
    """Frames in which None represents an image that cannot be decoded."""

    def read_frame(self, index, reduction=1, *, colour=False):
        return None if self._images[index] is None else super().read_frame(index, reduction, colour=colour)


def write_video(path, images, pixel_format="yuv420p", rotation_deg=0, mirrored=False):
    height, width = images[0].shape[:2]
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", 30, {"preset": "veryfast", "crf": "12"})
        stream.cctx.width, stream.cctx.height, stream.cctx.pix_fmt = width, height, pixel_format
        if rotation_deg or mirrored:
            stream.set_display_rotation(rotation_deg, hflip=mirrored)
        for image in images:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(image, format="rgb24")))
        container.mux(stream.encode())
    return path
