"""Encoder options. Imports nothing heavy, so that `--help` is fast."""

from dataclasses import dataclass
from typing import Literal, get_args

Codec = Literal["auto", "h264", "hevc", "av1", "ffv1"]
Preset = Literal[
    "ultrafast", "superfast", "veryfast", "faster", "fast", "medium", "slow", "slower", "veryslow"
]

DEFAULT_FRAME_RATE = 30.0
DEFAULT_JPEG_QUALITY = 95
_DEFAULT_CRF = {"h264": 16, "hevc": 16, "av1": 20}


@dataclass(frozen=True, kw_only=True)
class EncoderConfig:
    """Output video encoding."""

    codec: Codec = "auto"
    """auto is H.264, or HEVC above 8 bits. ffv1 is lossless, and its files are many times larger."""
    encoder_preset: Preset = "veryfast"
    """Slower presets use more CPU time and memory, and produce smaller files."""
    crf: float | None = None
    """Constant rate factor: 0 to 51, or 1 to 63 for AV1. Lower values give higher quality and larger files.
    The default suits training data: 16 for H.264 and HEVC, 20 for AV1."""
    frame_rate: float = DEFAULT_FRAME_RATE
    """Frames per second for a directory of images. Video files keep their timestamps."""
    nvenc: bool = False
    """Encode on an NVIDIA GPU, with `crf` as its target quality. Some, such as the H100, have no encoder."""

    def __post_init__(self) -> None:
        for name, choices in (("codec", get_args(Codec)), ("encoder_preset", get_args(Preset))):
            if getattr(self, name) not in choices:
                raise ValueError(f"{name} must be one of {', '.join(choices)}, not {getattr(self, name)!r}")
        if self.crf is not None:
            if self.codec == "ffv1":
                raise ValueError(f"crf must be unset for the lossless codec ffv1, not {self.crf}")
            min_crf, max_crf = (1, 63) if self.codec == "av1" else (0, 51)
            if not min_crf <= self.crf <= max_crf:
                raise ValueError(f"crf must be from {min_crf} to {max_crf}, not {self.crf}")
        if self.nvenc and self.codec == "ffv1":
            raise ValueError("nvenc cannot encode ffv1; codec must be auto, h264, hevc or av1")
        check_frame_rate(self.frame_rate)

    def get_crf(self, codec: str) -> float:
        """Return `crf`, or the default of `codec` (h264, hevc or av1) if it is unset."""
        return _DEFAULT_CRF[codec] if self.crf is None else self.crf


def check_frame_rate(frame_rate: float) -> None:
    """Raise `ValueError` unless `frame_rate` is from 0.01 to 1000 frames per second."""
    if not 0.01 <= frame_rate <= 1000:
        raise ValueError(f"frame_rate must be from 0.01 to 1000, not {frame_rate}")
