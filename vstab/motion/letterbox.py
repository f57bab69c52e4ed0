"""Letterbox and pillarbox detection. Only the active area between the black bars is stabilized."""

from dataclasses import dataclass, replace
from math import ceil
from typing import Self

import numpy as np

from vstab.frame import Frame

_BLACK_LEVEL = 26
"""On an 8-bit scale: video black is 16, plus a margin for encoder ringing."""
_MAX_BAR_FRACTION = 0.4
"""Maximum thickness of one bar, as a fraction of the frame's side."""
_SAMPLE_COUNT = 64
_EDGE_PX = 2
"""Scaling and chroma subsampling blur a bar's edge by about this much."""


@dataclass(frozen=True)
class Letterbox:
    """Bar thicknesses in luma pixels. They are even, so that they align with chroma samples."""

    top: int = 0
    bottom: int = 0
    left: int = 0
    right: int = 0

    @classmethod
    def from_frame(cls, frame: Frame) -> Self:
        """Detect the bars of `frame`."""
        return cls(*(_measure_thickness(side, _get_black_level(frame)) for side in _sample_sides(frame)))

    @property
    def is_centred(self) -> bool:
        """Whether two opposite bars are equally thick, which is rare in a scene that is only dark."""
        pairs = (self.top, self.bottom), (self.left, self.right)
        return any(min(pair) > 2 * _EDGE_PX and max(pair) - min(pair) <= 2 * _EDGE_PX for pair in pairs)

    def matches_frame(self, frame: Frame) -> bool:
        """Return False if `frame` has image content at a bar's inner edge. Subtitles in a bar are ignored."""
        thicknesses = (self.top, self.bottom, self.left, self.right)
        # Very thin bars always match: they are negligible, and encoders blur the image into them.
        min_px, threshold = 2 * _EDGE_PX, 1.5 * _get_black_level(frame)
        return not any(thicknesses) or all(
            thickness <= min_px or (side[thickness - min_px] > threshold).mean() < 0.3
            for side, thickness in zip(_sample_sides(frame), thicknesses, strict=True)
        )

    def crop_frame(self, frame: Frame) -> Frame:
        """Return a view of the active area of `frame`."""
        if self == Letterbox():
            return frame
        planes = []
        for plane in frame.planes:
            step_y, step_x = round(frame.height_px / plane.shape[0]), round(frame.width_px / plane.shape[1])
            bottom = ceil((frame.height_px - self.bottom) / step_y)
            right = ceil((frame.width_px - self.right) / step_x)
            planes.append(plane[self.top // step_y : bottom, self.left // step_x : right])
        return replace(frame, planes=tuple(planes))


def _get_black_level(frame: Frame) -> int:
    return _BLACK_LEVEL << (frame.bit_depth - 8)


def _sample_sides(frame: Frame) -> list[np.ndarray]:
    """Return subsampled luma lines, ordered inwards from the top, bottom, left and right."""
    luma = frame.planes[0]
    rows, columns = (lines[:, :: max(1, lines.shape[1] // _SAMPLE_COUNT)] for lines in (luma, luma.T))
    return [rows, rows[::-1], columns, columns[::-1]]


def _measure_thickness(lines: np.ndarray, black_level: int) -> int:
    if lines[0].max() > black_level:
        return 0
    fractions = (lines[: int(_MAX_BAR_FRACTION * len(lines))] > black_level).mean(axis=1)
    # A bar ends abruptly along a straight line, whereas a dark scene brightens locally.
    edges = np.flatnonzero((fractions[: -_EDGE_PX - 1] == 0) & (fractions[_EDGE_PX + 1 :] > 0.45))
    if not edges.size or (fractions[: edges[-1]] > 0.45).any():
        return 0
    edge = edges[-1] + 1 + int(np.argmax(fractions[edges[-1] + 1 :] > 0.45))
    return int(edge + edge % 2)
