"""Frame side data: display orientation and HDR metadata."""

import struct
from dataclasses import dataclass
from typing import Self

import numpy as np
from av import VideoFrame

_UNSUPPORTED_METADATA = {
    "DOVI_METADATA": "Dolby Vision metadata",
    "DYNAMIC_HDR_PLUS": "HDR10+ metadata",
    "DYNAMIC_HDR_VIVID": "HDR Vivid metadata",
    "AMBIENT_VIEWING_ENVIRONMENT": "the ambient viewing environment",
    "A53_CC": "closed captions inside the video track",
    "ICC_PROFILE": "the ICC profile",
    "SPHERICAL": "the 360-degree projection",
    "STEREO3D": "the stereo 3D layout",
}


@dataclass(frozen=True, kw_only=True)
class SideData:
    """The side data of a clip's first frame."""

    display_matrix: tuple[int, ...] | None
    """Rotation and mirroring, in FFmpeg's layout."""
    mastering_display: tuple[float, ...] | None
    """Chromaticity x and y of red, green, blue and white, then minimum and maximum luminance in nits."""
    content_light_nits: tuple[int, ...] | None
    """Maximum pixel light level (MaxCLL) and maximum frame average (MaxFALL)."""
    unsupported_metadata: tuple[str, ...]
    """Descriptions of the side data that is present and cannot be written to any output."""

    @classmethod
    def from_frame(cls, frame: VideoFrame) -> Self:
        entries = {kind.name: data for kind, data in frame.side_data.items()}

        def unpack_entry(name: str, struct_format: str) -> tuple[int, ...] | None:
            return struct.unpack_from(struct_format, bytes(entries[name])) if name in entries else None

        mastering_display = None
        fields = unpack_entry("MASTERING_DISPLAY_METADATA", "22i")  # Ten rationals, then two "is set" flags.
        if fields and all(fields[20:]) and all(fields[1:20:2]):
            mastering_display = tuple(fields[index] / fields[index + 1] for index in range(0, 20, 2))
        return cls(
            display_matrix=unpack_entry("DISPLAYMATRIX", "9i"),
            mastering_display=mastering_display,
            content_light_nits=unpack_entry("CONTENT_LIGHT_LEVEL", "2I"),
            unsupported_metadata=tuple(
                text for name, text in _UNSUPPORTED_METADATA.items() if name in entries
            ),
        )


Orientation = tuple[int, int, int, int]
"""FFmpeg's (a, b, c, d): the stored direction (x, y) is displayed as (a x + c y, b x + d y)."""

IDENTITY_ORIENTATION: Orientation = (1, 0, 0, 1)


def parse_orientation(matrix: tuple[int, ...] | None) -> Orientation:
    """Return the orientation in FFmpeg's display `matrix`. Ignore angles that are not multiples of 90°."""
    a, b, c, d = (int(np.sign(matrix[index])) for index in (0, 1, 3, 4)) if matrix else IDENTITY_ORIENTATION
    is_axis_aligned = (abs(a), abs(b), abs(c), abs(d)) in ((1, 0, 0, 1), (0, 1, 1, 0))
    return (a, b, c, d) if is_axis_aligned else IDENTITY_ORIENTATION


def apply_orientation(pixels: np.ndarray, orientation: Orientation) -> np.ndarray:
    """Return a view of the stored `pixels`, of shape (height, width, ...), in display `orientation`."""
    a, b, c, d = orientation
    return pixels[::d, ::a] if a else pixels.swapaxes(0, 1)[::b, ::c]
