"""Encoding frames to a file that preserves the source's timestamps, metadata and other streams."""

import math
import os
from contextlib import AbstractContextManager, ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Self, cast, get_args

import av
from av import Packet, VideoStream
from av.video.reformatter import ChromaLocation

from vstab.atomic import write_atomically
from vstab.frame import Frame
from vstab.video.config import EncoderConfig, Preset
from vstab.video.demuxing import build_file_url, translate_ffmpeg_errors
from vstab.video.errors import VideoError, WarningLog
from vstab.video.filenames import MUXERS, get_suffix
from vstab.video.hardware import build_nvenc_options, get_nvenc_format, select_nvenc_layout
from vstab.video.pixels import ChromaResampler, FrameConverter, PixelLayout, build_video_frame
from vstab.video.reader import VideoReader
from vstab.video.remux import StreamCopier

_ENCODERS = {"h264": "libx264", "hevc": "libx265", "av1": "libsvtav1", "ffv1": "ffv1"}
_MAX_BIT_DEPTH = {"h264": 10, "hevc": 12, "av1": 10, "ffv1": 16}
_LOW_MEMORY_PRESETS = ("ultrafast", "superfast", "veryfast")
_LARGE_FRAME_PIXELS = 1_600_000
_AV1_PRESETS = dict(zip(get_args(Preset), (12, 11, 10, 9, 8, 6, 5, 4, 2), strict=True))
_AV1_MAX_PARALLELISM = 6
_COSITED_LOCATIONS = (ChromaLocation.LEFT, ChromaLocation.TOPLEFT, ChromaLocation.BOTTOMLEFT)
_AV1_LOCATIONS = (ChromaLocation.LEFT, ChromaLocation.TOPLEFT)
_MATROSKA_LOCATIONS = (*_AV1_LOCATIONS, ChromaLocation.CENTER, ChromaLocation.TOP)


class VideoWriter:
    """Context manager that encodes a reader's frames with the source's timestamps, tags and other streams.

    `destination` is replaced atomically when the block ends without an error. If the reader was not
    exhausted, the other streams end at the last frame written.

    Args:
        destination: An .mp4, .m4v, .mov or .mkv path, other than the source.
        reader: The source of the frames.
        config: Codec and quality.
        threads: Encoder thread count.
        nvenc_gpu: Index of the GPU that encodes if `config.nvenc` is set.
    """

    def __init__(
        self,
        destination: str | os.PathLike[str],
        reader: VideoReader,
        config: EncoderConfig | None = None,
        *,
        threads: int = 1,
        nvenc_gpu: int = 0,
    ) -> None:
        self.path = Path(destination)
        resolved_path = self.path.resolve()  # "new/../a.mp4" does not exist until "new" is created.
        if resolved_path.exists() and resolved_path.samefile(reader.path):
            raise ValueError(f"destination {self.path} is the source, which is never overwritten")
        if get_suffix(self.path.name) not in MUXERS:
            raise ValueError(f"destination {self.path} must end in one of {', '.join(MUXERS)}")
        self._reader, self._config, self._thread_count = reader, config or EncoderConfig(), threads
        self._nvenc_gpu, self._warnings = nvenc_gpu, WarningLog()
        self._copier: StreamCopier | None = None
        self._last_pts: int | None = None
        self._frame_count = 0
        # A frame's duration depends on the next timestamp, so its packets are buffered until then.
        self._pending_packets: list[Packet] = []
        self._durations: dict[int | None, int] = {}

    @property
    def notes(self) -> tuple[str, ...]:
        """Warnings about source properties that the output does not preserve."""
        return tuple(self._warnings)

    def __enter__(self) -> Self:
        with ExitStack() as cleanup, self._translate_errors():
            self._open_output(cleanup)
            self._cleanup = cleanup.pop_all()
        return self

    def write(self, frame: Frame) -> None:
        """Encode the next `frame`, which must have the plane shapes and `time_s` that the reader yielded."""
        reader = self._reader
        actual = (frame.width_px, frame.height_px, frame.planes[0].dtype)
        if actual != (expected := (reader.width_px, reader.height_px, reader.layout.dtype)):
            raise ValueError(f"frame (width, height, dtype) must be {expected}, not {actual}")
        pts = self._convert_to_ticks(frame.time_s)
        if self._last_pts is not None:
            if pts <= self._last_pts:
                previous_s = float(self._last_pts * reader.time_base)
                raise ValueError(f"frame.time_s must exceed the previous {previous_s}, not {frame.time_s}")
            with self._translate_errors():
                self._mux_pending_packets(pts)
        # The scaler reads past the ends of rows, so it needs FFmpeg's padded memory.
        skips_scaler = self._stream.cctx.pix_fmt == reader.layout.name and not self._chroma_resampler
        av_frame = build_video_frame(frame.planes, reader.layout, share_memory=skips_scaler)
        reader.colour.tag_frame(av_frame)
        if self._chroma_resampler:
            av_frame = self._chroma_resampler.upsample_chroma(av_frame)
        av_frame = self._converter(av_frame)
        av_frame.pts, av_frame.time_base = pts, reader.time_base
        self._last_pts = pts
        self._frame_count += 1
        self._pending_packets = self._stream.encode(av_frame)

    def __exit__(self, error_type: type[BaseException] | None, *details: Any) -> None:
        if error_type is not None:
            self._cleanup.__exit__(error_type, *details)
            return
        with self._cleanup, self._translate_errors():
            self._finish_output()

    def _translate_errors(self) -> AbstractContextManager[None]:
        cause = f"its streams or timestamps cannot be stored as {get_suffix(self.path.name)}"
        return translate_ffmpeg_errors(self._reader.path, cause, is_writing=True)

    def _open_output(self, cleanup: ExitStack) -> None:
        reader, muxer = self._reader, MUXERS[get_suffix(self.path.name)]
        options = {"fflags": "+bitexact"}  # No random identifiers, so the output is deterministic.
        if muxer != "matroska":
            # The default unit of an edit list is 1 ms, which would shift a late start.
            options |= {"movflags": "+faststart", "movie_timescale": str(reader.time_base.denominator)}
        self.path.parent.mkdir(parents=True, exist_ok=True)
        # On error the file is deleted before it is closed, or closing would rewrite it to move its index.
        final_cleanup = cleanup.enter_context(ExitStack())
        temporary_path = cleanup.enter_context(write_atomically(self.path))
        self._output = av.open(build_file_url(temporary_path), "w", format=muxer, container_options=options)
        final_cleanup.callback(self._close_quietly)
        self._stream, layout = self._add_video_stream(muxer)
        self._converter = FrameConverter(layout, reader.colour, (reader.width_px, reader.height_px))
        location = self._stream.cctx.chroma_sample_location
        needs_resampling = layout.is_subsampled and location != reader.colour.chroma_location
        self._chroma_resampler = ChromaResampler(reader.layout, location) if needs_resampling else None
        if reader.stream_index is not None:
            self._copier = StreamCopier(reader, self._output, self._warnings)
            cleanup.callback(self._copier.close)
            self._copier.add_streams(self._stream)
        self._output.start_encoding()

    def _add_video_stream(self, muxer: str) -> tuple[VideoStream, PixelLayout]:
        """Add a stream with the source's metadata, open its encoder, and return it with its layout."""
        reader, config, warnings = self._reader, self._config, self._warnings
        codec: str = config.codec
        if codec == "auto":
            codec = "hevc" if reader.layout.bit_depth > 8 else "h264"
        if codec in ("av1", "ffv1") and muxer == "mov":
            raise VideoError(f"{reader.path}: codec must be h264 or hevc for a MOV file, not {codec}")
        name = f"{codec}_nvenc" if config.nvenc else codec
        layout = _select_layout(codec, name, reader, warnings)
        stream = cast(VideoStream, self._output.add_stream(_ENCODERS.get(name, name), reader.frame_rate))
        encoder = stream.cctx
        encoder.width, encoder.height = reader.width_px, reader.height_px
        stream.time_base = encoder.time_base = reader.time_base
        encoder.sample_aspect_ratio = reader.pixel_aspect
        encoder.color_range, encoder.colorspace = reader.colour.range, reader.colour.matrix
        encoder.color_primaries, encoder.color_trc = reader.colour.primaries, reader.colour.transfer
        encoder.chroma_sample_location = _select_chroma_location(name, muxer, layout, reader, warnings)
        encoder.thread_count, encoder.thread_type = self._thread_count, "AUTO"
        if config.nvenc:
            encoder.pix_fmt = get_nvenc_format(layout)
            options = build_nvenc_options(config.encoder_preset, config.get_crf(codec), self._nvenc_gpu)
        else:
            encoder.pix_fmt = layout.name
            options = _build_options(codec, config, reader, self._thread_count)
        encoder.options.update(options)
        if codec == "hevc" and muxer != "matroska":
            encoder.codec_tag = "hvc1"  # Apple's players reject FFmpeg's default, hev1.
        stream.set_display_matrix(reader.side_data.display_matrix)
        with translate_ffmpeg_errors(
            reader.path, f"{name} cannot encode {reader.width_px}x{reader.height_px} {layout.name}"
        ):
            encoder.open()

        for description in reader.side_data.unsupported_metadata:
            warnings.add(f"not kept: {description}")
        has_mastering = reader.side_data.mastering_display or reader.side_data.content_light_nits
        if has_mastering and (codec == "ffv1" or config.nvenc):
            warnings.add("not kept: HDR mastering metadata")
        # PyAV cannot set it in the Matroska header, and these two bitstreams do not store it.
        if codec in ("av1", "ffv1") and muxer == "matroska" and reader.pixel_aspect != 1:
            warnings.add(f"not kept: the pixel aspect ratio of {reader.pixel_aspect}")
        return stream, layout

    def _convert_to_ticks(self, time_s: float) -> int:
        return round(time_s * self._reader.time_base.denominator)

    def _mux_pending_packets(self, end_pts: int) -> None:
        assert self._last_pts is not None
        self._durations[self._last_pts] = end_pts - self._last_pts
        for packet in self._pending_packets:
            packet.duration = self._durations.pop(packet.pts)
            if self._copier is not None and packet.dts is not None:
                self._copier.copy_packets_until(packet.dts / self._reader.time_base.denominator)
            self._output.mux(packet)

    def _finish_output(self) -> None:
        if self._last_pts is None:
            raise ValueError(f"{self.path}: no frame was written")
        reader = self._reader
        if (end_s := reader.end_s) is None:
            end_s = float(self._last_pts * reader.time_base + 1 / reader.frame_rate)
        self._pending_packets += self._stream.encode(None)
        if self._frame_count <= 2:  # No reordering is possible, and x265 leaves the DTS unset.
            for packet in self._pending_packets:
                packet.dts = packet.pts
        self._mux_pending_packets(self._convert_to_ticks(end_s))
        if self._copier is not None:
            self._copier.copy_packets_until(end_s if reader.end_s is None else math.inf)
        self._output.close()

    def _close_quietly(self) -> None:
        with suppress(av.FFmpegError):
            self._output.close()


def _select_layout(codec: str, name: str, reader: VideoReader, warnings: WarningLog) -> PixelLayout:
    layout = replace(reader.layout, bit_depth=min(reader.layout.bit_depth, _MAX_BIT_DEPTH[codec]))
    if name.endswith("_nvenc"):
        layout = select_nvenc_layout(codec, layout)
    reason = f"{name} cannot hold {reader.layout.name}"
    if codec == "av1":
        layout = replace(layout, chroma="420")
    elif codec != "ffv1" and not layout.is_size_aligned(reader.width_px, reader.height_px):
        layout = replace(layout, chroma="444")
        reason += " at an odd size"
    if layout != reader.layout:
        warnings.add(f"stored as {layout.name}, because {reason}")
    return layout


def _select_chroma_location(
    encoder: str, muxer: str, layout: PixelLayout, reader: VideoReader, warnings: WarningLog
) -> int:
    """Return the source's location if the output can signal it, otherwise left, the resampling target."""
    location = reader.colour.chroma_location
    if not layout.is_subsampled:
        return ChromaLocation.UNSPECIFIED
    if not reader.layout.is_subsampled:
        return ChromaLocation.LEFT
    if location in (ChromaLocation.UNSPECIFIED, ChromaLocation.LEFT):
        return location
    if encoder == "ffv1":  # Only the container can signal it, and resampling would not be lossless.
        if muxer != "matroska" or location not in _MATROSKA_LOCATIONS:
            warnings.add(f"not kept: the chroma location tag ({ChromaLocation(location).name.lower()})")
        return location
    if layout.chroma == "422":  # H.264 and HEVC define 4:2:2 chroma as horizontally co-sited with luma.
        can_signal = location in _COSITED_LOCATIONS
    else:
        can_signal = encoder in ("h264", "hevc") or (encoder == "av1" and location in _AV1_LOCATIONS)
    return location if can_signal else ChromaLocation.LEFT


def _build_options(codec: str, config: EncoderConfig, reader: VideoReader, threads: int) -> dict[str, str]:
    if codec == "ffv1":
        return {"level": "3", "g": "1"}
    crf = config.get_crf(codec)
    preset: str = config.encoder_preset
    display = reader.side_data.mastering_display
    light_levels = ",".join(map(str, reader.side_data.content_light_nits or ()))
    if codec == "h264":
        params_option = "x264-params"
        params = {
            "mastering-display": _format_mastering_display(display, in_sei_units=True),
            "cll": light_levels,
            # Timestamps are preserved, but rate control ignores frame durations.
            "force-cfr": "1",
            # Otherwise the output is nondeterministic with AVX-512.
            "cpu-independent": "1",
        }
        if preset == "veryfast" and reader.width_px * reader.height_px > _LARGE_FRAME_PIXELS:
            params["rc-lookahead"] = "4"  # The default is 10. At 1080p each frame uses about 8 MB.
    elif codec == "hevc":
        params_option = "x265-params"
        params = {
            "master-display": _format_mastering_display(display, in_sei_units=True),
            "max-cll": light_levels,
            "log-level": "none",
            # x265 sizes its thread pool by the CPU count, and ignores FFmpeg's thread count.
            "pools": str(threads) if threads > 1 else "none",
            "frame-threads": str(min(1 + threads // 4, 4)),
        }
        if preset in _LOW_MEMORY_PRESETS:  # At 1080p, each B-frame with its look-ahead costs about 50 MB.
            params |= {"rc-lookahead": "2", "bframes": "1"}
    else:
        os.environ.setdefault("SVT_LOG", "0")  # No encoder option disables SVT-AV1's banner.
        params_option, preset, crf = "svtav1-params", str(_AV1_PRESETS[preset]), round(crf)
        params = {
            "mastering-display": _format_mastering_display(display, in_sei_units=False),
            "content-light": light_levels,
            "lp": str(min(threads.bit_length(), _AV1_MAX_PARALLELISM)),
        }
    params_text = ":".join(f"{name}={value}" for name, value in params.items() if value)
    return {"preset": preset, "crf": str(crf), params_option: params_text}


def _format_mastering_display(display: tuple[float, ...] | None, *, in_sei_units: bool) -> str:
    if display is None:
        return ""
    if in_sei_units:
        chromaticities = (round(xy * 50_000) for xy in display[:8])
        display = (*chromaticities, *(round(nits * 10_000) for nits in display[8:]))
    return "G({2},{3})B({4},{5})R({0},{1})WP({6},{7})L({9},{8})".format(*display)
