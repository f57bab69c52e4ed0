"""NVIDIA's decoder and encoder, NVDEC and NVENC. Frames are transferred through host memory."""

from dataclasses import replace
from fractions import Fraction
from typing import cast, get_args

import av
from av import VideoCodecContext, VideoFrame
from av.codec.hwaccel import HWAccel

from vstab.devices import DeviceError
from vstab.video.config import Preset
from vstab.video.pixels import PixelLayout

_PRESETS = dict(zip(get_args(Preset), (1, 2, 3, 3, 4, 4, 5, 6, 7), strict=True))
_HIGH_DEPTH_FORMATS = {"420": "p010le", "444": "yuv444p16le"}
_PROBE_SIDE_PX = 256


class NvdecError(DeviceError):
    """NVDEC failed on a clip. Only software decoding can determine whether the clip is corrupt."""


def create_nvdec(gpu: int, *, allow_fallback: bool = True) -> HWAccel:
    return HWAccel("cuda", device=str(gpu), allow_software_fallback=allow_fallback)


def select_nvenc_layout(codec: str, layout: PixelLayout) -> PixelLayout:
    """Return the layout closest to `layout` that every NVENC version supports for `codec`."""
    chroma = {"gray": "420", "422": "444"}.get(layout.chroma, layout.chroma)
    return replace(layout, chroma=chroma, bit_depth=min(layout.bit_depth, 8 if codec == "h264" else 10))  # type: ignore[arg-type]


def get_nvenc_format(layout: PixelLayout) -> str:
    """Return NVENC's input pixel format for a `layout` from `select_nvenc_layout`."""
    return layout.name if layout.bit_depth == 8 else _HIGH_DEPTH_FORMATS[layout.chroma]


def build_nvenc_options(preset: Preset, quality: float, gpu: int) -> dict[str, str]:
    # NVENC interprets cq=0 as automatic.
    rate_control = {"rc": "vbr", "cq": str(max(quality, 1)), "b": "0"}
    return {"preset": f"p{_PRESETS[preset]}", **rate_control, "gpu": str(gpu)}


def check_nvenc(codec: str, gpu: int) -> None:
    """Raise `DeviceError` unless `gpu` encodes a frame as `codec`. FFmpeg lists NVENC even without a GPU."""
    for name in ("h264", "hevc") if codec == "auto" else (codec,):
        try:
            _encode_probe(f"{name}_nvenc", build_nvenc_options("veryfast", 20, gpu))
        except (av.FFmpegError, ValueError) as error:
            raise DeviceError(
                f"NVENC cannot encode {name} on GPU {gpu} ({error}): "
                "the GPU has no such encoder, or its driver is missing or too old"
            ) from None


def check_nvdec(gpu: int) -> None:
    """Raise `DeviceError` unless `gpu` decodes an H.264 frame."""
    packets = _encode_probe("libx264", {"preset": "ultrafast"})
    try:
        decoder = av.CodecContext.create("h264", "r", hwaccel=create_nvdec(gpu, allow_fallback=False))
        frames = [frame for packet in (*packets, None) for frame in decoder.decode(packet)]
        if not frames or not decoder.is_hwaccel:
            raise ValueError("no frame was decoded in hardware")
    except (av.FFmpegError, ValueError) as error:
        raise DeviceError(
            f"NVDEC cannot decode on GPU {gpu} ({error}): "
            "the GPU has no decoder, or its driver is missing or too old"
        ) from None


def _encode_probe(name: str, options: dict[str, str]) -> list[av.Packet]:
    encoder = cast(VideoCodecContext, av.CodecContext.create(name, "w"))
    encoder.width = encoder.height = _PROBE_SIDE_PX
    encoder.pix_fmt, encoder.time_base, encoder.options = "yuv420p", Fraction(1, 30), {**options}
    frame = VideoFrame(_PROBE_SIDE_PX, _PROBE_SIDE_PX, "yuv420p")
    for plane in frame.planes:
        plane.update(bytes(plane.buffer_size))
    return [*encoder.encode(frame), *encoder.encode(None)]
