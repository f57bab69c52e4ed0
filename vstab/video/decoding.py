"""Frame sources: a video file, or a directory of numbered images."""

from collections.abc import Iterator
from contextlib import closing
from fractions import Fraction
from itertools import islice
from pathlib import Path
from typing import cast

import av
from av import Packet, VideoCodecContext, VideoFrame
from av.container import InputContainer
from av.format import Flags
from av.stream import Discard

from vstab.jpeg import CorruptJpegError, validate_jpeg
from vstab.video.config import DEFAULT_FRAME_RATE
from vstab.video.demuxing import (
    DECODER_OPTIONS,
    SIZE_LIMIT_TEXT,
    convert_rational,
    open_demuxer,
    select_video_stream,
    translate_ffmpeg_errors,
)
from vstab.video.errors import DamagedVideoError, VideoError, WarningLog
from vstab.video.filenames import is_image_name, sort_numbered_images
from vstab.video.frame_loss import FrameLossCounter
from vstab.video.hardware import NvdecError, create_nvdec
from vstab.video.timestamps import restore_frame_order
from vstab.video.truncation import find_container_damage, find_index_damage

# Keyed by magic bytes, because scraped data sets contain many PNG files named .jpg.
_IMAGE_DECODERS = {
    b"\xff\xd8": "mjpeg",
    b"\x89P": "png",
    b"BM": "bmp",
    b"II": "tiff",
    b"MM": "tiff",
    b"RI": "webp",
    b"P5": "pgm",
    b"P6": "ppm",
}
_FIELD_ORDERS = {2: "tff", 3: "bff", 4: "tff", 5: "bff"}  # By FFmpeg's AVFieldOrder.


class VideoFileSource:
    """Decoder of a file's main video stream. The arguments are as for `VideoReader`."""

    def __init__(
        self, path: Path, threads: int, warnings: WarningLog, nvdec_gpu: int | None, salvage: bool
    ) -> None:
        self._path, self._warnings, self._uses_nvdec = path, warnings, nvdec_gpu is not None
        self._salvage, self._thread_count = salvage, threads
        self._container = _open_input(path, nvdec_gpu, salvage=salvage)
        try:
            damage = find_container_damage(path) or find_index_damage(self._container, path)
            if damage and not any(stream.cctx for stream in self._container.streams.video):
                raise VideoError(f"{path}: {damage}, and its header has no usable video stream")
            self._stream = select_video_stream(self._container, path)
            self._losses = FrameLossCounter(self._container, self._stream, damage)
        except BaseException:
            self._container.close()
            raise
        for stream in self._container.streams:
            if stream is not self._stream:
                stream.discard = Discard.all
        decoder = self._stream.cctx
        decoder.options = {**DECODER_OPTIONS}
        decoder.thread_count, decoder.thread_type = threads, "AUTO"
        self._is_mjpeg = decoder.name == "mjpeg"

        self.stream_index: int | None = self._stream.index
        self.time_base = convert_rational(self._stream.time_base, Fraction(1, av.time_base))
        flags = Flags(self._container.format.flags)
        # For a bare bitstream the average is only FFmpeg's default.
        average_rate = None if Flags.no_timestamps in flags else self._stream.average_rate
        self.frame_rate = convert_rational(average_rate or self._stream.guessed_rate, DEFAULT_FRAME_RATE)
        self.pixel_aspect = convert_rational(self._stream.sample_aspect_ratio)
        # Capture codecs such as HuffYUV signal interlacing only in the container.
        self.field_order = _FIELD_ORDERS.get(decoder.field_order) if decoder.codec.intra_only else None
        # MPEG timestamps start at an arbitrary value, which MP4 would store as an initial delay.
        start_time_us = self._container.start_time if Flags.ts_discont in flags else None
        self.start_s = Fraction(start_time_us or 0, av.time_base)

    def decode_frames(self) -> Iterator[VideoFrame]:
        frames = self._decode_stream()
        # AVI has no presentation timestamps to sort by.
        needs_reordering = self._salvage and self._container.format.name != "avi"
        return restore_frame_order(frames) if needs_reordering else frames

    def _decode_stream(self) -> Iterator[VideoFrame]:
        losses = self._losses
        for packet in self._read_packets():
            frames = self._decode_packet(packet)
            # After an error, the rest is decoded only to count its frames.
            if self._salvage or not losses.has_errors:
                yield from frames
        if self._thread_count != 1 and losses.is_last_frame_missing:
            # With frame threads, an error in one of the last packets ends the flush without an exception.
            with closing(VideoFileSource(self._path, 1, self._warnings, None, self._salvage)) as fallback:
                yield from islice(fallback._decode_stream(), losses.decoded_count, None)
            return
        damage = losses.describe_damage()
        if not losses.decoded_count:
            raise VideoError(
                f"{self._path}: no frame can be decoded: the stream is empty, truncated, damaged, "
                f"encrypted or over {SIZE_LIMIT_TEXT}"
            )
        if damage and not self._salvage:
            raise DamagedVideoError(f"{self._path}: {damage}")
        if damage:
            self._warnings.add(f"salvaged: the source is {damage}")
        elif losses.leading_packet_count:
            self._warnings.add(f"the source starts {losses.leading_packet_count:,} packets before a keyframe")

    def _read_packets(self) -> Iterator[Packet | None]:
        """Yield the stream's non-empty packets, and then None, which flushes the decoder."""
        has_advanced = True
        while has_advanced:
            has_advanced = False
            try:
                for packet in self._container.demux(self._stream):
                    if packet.size:
                        has_advanced = True
                        self._losses.record_packet(packet)
                        yield packet
                break
            except av.FFmpegError as error:
                self._record_error(error)
        yield None

    def _decode_packet(self, packet: Packet | None) -> list[VideoFrame]:
        try:
            frames = self._stream.decode(packet)
        except av.FFmpegError as error:
            self._record_error(error)
            return []
        for frame in frames:
            # FFmpeg's MJPEG decoder accepts most corrupt entropy-coded data.
            is_corrupt_jpeg = self._is_mjpeg and packet is not None and _is_corrupt_jpeg(bytes(packet))
            self._losses.record_frame(frame, is_corrupt=frame.is_corrupt or is_corrupt_jpeg)
        return frames

    def _record_error(self, error: av.FFmpegError) -> None:
        if self._uses_nvdec:  # The cause may be the GPU and not the file.
            decoded_count = self._losses.decoded_count
            raise NvdecError(f"NVDEC failed after {decoded_count} frames ({error.strerror})") from error
        if isinstance(error, MemoryError):
            raise error
        self._losses.record_error()

    def close(self) -> None:
        self._container.close()


def _open_input(path: Path, nvdec_gpu: int | None, *, salvage: bool) -> InputContainer:
    if nvdec_gpu is None:
        return open_demuxer(path, salvage=salvage)
    try:
        return open_demuxer(path, create_nvdec(nvdec_gpu), salvage=salvage)
    except (VideoError, MemoryError, RuntimeError) as error:
        raise NvdecError("NVDEC could not open the file") from error


class ImageDirectorySource:
    """Decoder of numbered images at a constant `frame_rate`. The arguments are as for `VideoReader`."""

    def __init__(self, path: Path, frame_rate: float, warnings: WarningLog, salvage: bool) -> None:
        self._path, self._warnings, self._salvage = path, warnings, salvage
        names = [entry.name for entry in path.iterdir()]
        self._image_paths = [path / name for name in sort_numbered_images(names)]
        if not self._image_paths:
            raise VideoError(f"{path}: the directory does not contain exactly one series of numbered images")
        if skipped_count := sum(map(is_image_name, names)) - len(self._image_paths):
            warnings.add(f"images outside the numbered series were left out: {skipped_count}")
        self._decoders: dict[str, VideoCodecContext] = {}

        self.stream_index: int | None = None
        self.frame_rate = Fraction(frame_rate).limit_denominator(1001)
        self.time_base = 1 / self.frame_rate
        self.pixel_aspect = Fraction(1)
        self.field_order: str | None = None
        self.start_s = Fraction(0)

    def decode_frames(self) -> Iterator[VideoFrame]:
        first_error, decoded_count = None, 0
        for index, image_path in enumerate(self._image_paths):
            try:
                frame = self._decode_image(image_path)
            except VideoError as error:
                if not self._salvage:
                    raise DamagedVideoError(str(error)) from error
                first_error = first_error or (image_path, error)
                continue
            frame.pts, frame.duration = index, 1
            decoded_count += 1
            yield frame
        if first_error:
            image_path, cause = first_error
            if not decoded_count:
                raise cause
            self._warnings.add(
                f"salvaged: only {decoded_count:,} of {len(self._image_paths):,} images decode; "
                f"the first that does not is {image_path.name}"
            )

    def close(self) -> None:
        self._decoders.clear()

    def _decode_image(self, image_path: Path) -> VideoFrame:
        content = image_path.read_bytes() if image_path.is_file() else b""
        codec = _IMAGE_DECODERS.get(content[:2])
        if codec is None:
            raise VideoError(f"{image_path}: not an image")
        if codec not in self._decoders:
            decoder = self._decoders[codec] = cast(VideoCodecContext, av.CodecContext.create(codec, "r"))
            # Without "explode", the decoder leaves the missing part of a truncated JPEG unwritten.
            decoder.options = {**DECODER_OPTIONS, "err_detect": "explode" if codec == "mjpeg" else "0"}
            decoder.thread_count = 1
        cause = f"the image is truncated, damaged or over {SIZE_LIMIT_TEXT}"
        packet = av.Packet(len(content))  # Decoders read into the padding that this adds.
        packet.update(content)
        packet.is_keyframe = True  # Otherwise a PNG is decoded as a delta from the previous image.
        with translate_ffmpeg_errors(image_path, cause):
            frames = self._decoders[codec].decode(packet)
        if not frames or (codec == "mjpeg" and _is_corrupt_jpeg(content)):
            raise VideoError(f"{image_path}: {cause}")
        return frames[0]


def _is_corrupt_jpeg(content: bytes) -> bool:
    """Return whether libjpeg rejects `content`. Decode it with FFmpeg first, to enforce the size limit."""
    try:
        validate_jpeg(content)
    except CorruptJpegError:
        return True
    return False
