"""Copying a source's audio, subtitles, chapters and tags to the output."""

from collections.abc import Generator, Iterator
from contextlib import contextmanager
from fractions import Fraction
from itertools import chain
from typing import cast

import av
from av import AudioResampler, AudioStream, Packet
from av.container import OutputContainer
from av.stream import Discard, Disposition, Stream

from vstab.video.demuxing import convert_rational, is_cover_art, open_demuxer, translate_ffmpeg_errors
from vstab.video.errors import DamagedVideoError, WarningLog
from vstab.video.reader import VideoReader
from vstab.video.timestamps import TimestampNormalizer
from vstab.video.track_plan import get_codec_name, select_action

# These describe the source's encoding. Matroska's statistics tags may end in a language, as in "BPS-eng".
_STALE_TAGS = ("major_brand", "minor_version", "compatible_brands", "encoder", "duration")
_STALE_TAG_PREFIXES = ("bps", "duration-", "number_of_", "_statistics_")
_STANDARD_MP4_TAGS = frozenset({"artist", "album", "comment", "copyright", "creation_time", "date", "title"})
_AAC_BITS_PER_S_PER_CHANNEL = 128_000
_AAC_MAX_CHANNELS = 8


class StreamCopier:
    """Adds the source's other streams to `output`, and interleaves their packets with the video.

    It has its own demuxer, which skips the video, so no packet is buffered for the stabilizer's look-ahead.
    """

    def __init__(self, reader: VideoReader, output: OutputContainer, warnings: WarningLog) -> None:
        self._reader, self._output, self._warnings = reader, output, warnings
        self._source = open_demuxer(reader.path, salvage=reader.salvage)
        self._routes: dict[int, _CopyRoute | _AacRoute] = {}
        self._packets = self._read_packets()
        self._pending: list[Packet] = []

    def add_streams(self, video: Stream) -> None:
        output = self._output
        output.metadata.update(_filter_tags(self._source.metadata))
        output.set_chapters(chapters := self._source.chapters())
        for stream in self._source.streams:
            if stream.index == self._reader.stream_index:
                video.metadata.update(_filter_tags(stream.metadata))
                video.disposition = Disposition.default
            elif stream.type == "data" and "timecode" in stream.metadata:
                video.metadata.setdefault("timecode", stream.metadata["timecode"])  # The muxer rebuilds it.
            elif not (chapters and stream.discard == Discard.all):  # Skips the chapter title stream.
                self._add_stream(stream)
            stream.discard = Discard.default if stream.index in self._routes else Discard.all
        # MP4 stores custom tags only in a metadata box that cannot contain cover art.
        custom_tags = sorted(set(output.metadata) - _STANDARD_MP4_TAGS)
        if custom_tags and output.format.name != "matroska":
            if any(is_cover_art(stream) for stream in output.streams):
                self._warnings.add(f"beside cover art, these tags may not be kept: {', '.join(custom_tags)}")
            else:
                output.container_options["movflags"] += "+use_metadata_tags"

    def copy_packets_until(self, time_s: float) -> None:
        """Mux the remaining packets whose DTS is at most `time_s`."""
        pending, self._pending = self._pending, []
        for packet in chain(pending, self._packets):
            if packet.dts is not None and packet.dts * float(packet.time_base) > time_s:
                self._pending = [packet]
                return
            self._output.mux(packet)

    def close(self) -> None:
        self._packets.close()
        self._source.close()

    def _add_stream(self, stream: Stream) -> None:
        kind = "cover art" if is_cover_art(stream) else stream.type
        label = f"track {stream.index} ({kind}, {get_codec_name(stream)})"
        route: _CopyRoute | _AacRoute
        match select_action(stream, self._output.format.name):
            case "drop":
                self._warnings.add(f"not kept: {label}")
                return
            case "attach":
                self._attach_cover(stream)
                return
            case "copy":
                route = _CopyRoute(stream, self._output, self._reader.start_s)
            case "re-encode":
                self._warnings.add(f"{label} was re-encoded as AAC, because the container cannot hold it")
                route = _AacRoute(cast(AudioStream, stream), self._output, self._reader.start_s)
        route.target.metadata.update(_filter_tags(stream.metadata))
        route.target.disposition = stream.disposition
        if stream.type != "attachment":  # Its content is in the header.
            self._routes[stream.index] = route

    def _attach_cover(self, stream: Stream) -> None:
        with (
            open_demuxer(self._reader.path) as source,
            translate_ffmpeg_errors(self._reader.path, "damaged cover art"),
        ):
            image = bytes(next(source.demux(source.streams[stream.index])))
        subtype = get_codec_name(stream).replace("mjpeg", "jpeg")
        filename = stream.metadata.get("filename", f"cover.{subtype}")
        self._output.add_attachment(filename, f"image/{subtype}", image)

    def _read_packets(self) -> Generator[Packet, None, None]:
        if not self._routes:
            return
        with self._handle_damage():
            for packet in self._source.demux([self._source.streams[index] for index in self._routes]):
                assert packet.stream is not None
                with self._handle_damage():
                    yield from self._routes[packet.stream.index].convert_packet(packet)

    @contextmanager
    def _handle_damage(self) -> Iterator[None]:
        """Translate a demuxer or decoder error into `DamagedVideoError`, or with `salvage` into a warning."""
        try:
            yield
        except av.FFmpegError as error:
            if isinstance(error, MemoryError):
                raise
            cause = f"a stream other than the video is damaged ({error.strerror})"
            if not self._reader.salvage:
                raise DamagedVideoError(f"{self._reader.path}: {cause}") from error
            self._warnings.add(f"salvaged: {cause}")


class _CopyRoute:
    def __init__(self, stream: Stream, output: OutputContainer, start_s: Fraction) -> None:
        self.target = output.add_stream_from_template(stream, opaque=True)
        self._normalizer = TimestampNormalizer(convert_rational(stream.time_base), start_s)
        self._previous_dts: int | None = None
        # MP4 fills the gaps between subtitles with empty cues, and the muxer inserts them again.
        self._empty_cue_bytes = 2 if get_codec_name(stream) == "mov_text" else 0

    def convert_packet(self, packet: Packet) -> Iterator[Packet]:
        if packet.size <= self._empty_cue_bytes:
            return
        timestamp = packet.pts if packet.dts is None else packet.dts
        packet.dts = self._normalizer.normalize_pts(timestamp, packet.duration or 0)
        # Muxers reject timestamps that do not increase after rounding to their time base.
        scale = convert_rational(packet.time_base) / convert_rational(self.target.time_base)
        dts = round(packet.dts * scale)
        if self.target.type == "subtitle":  # A negative timestamp would delay all other streams.
            dts = max(dts, 0)
        if self._previous_dts is not None:
            may_overlap = self.target.container.format.name == "matroska"
            dts = max(dts, self._previous_dts + (not may_overlap))
        duration = round((packet.duration or 0) * scale)
        packet.stream, packet.time_base = self.target, self.target.time_base
        packet.pts = packet.dts = self._previous_dts = dts
        packet.duration = duration
        yield packet


class _AacRoute:
    def __init__(self, stream: AudioStream, output: OutputContainer, start_s: Fraction) -> None:
        source_rate = stream.cctx.sample_rate
        rate = source_rate if source_rate in (av.Codec("aac", "w").audio_rates or ()) else 48_000
        channel_count = min(stream.cctx.channels, _AAC_MAX_CHANNELS)
        bit_rate = _AAC_BITS_PER_S_PER_CHANNEL * channel_count
        self.target = output.add_stream("aac", rate, layout=f"{channel_count}c", bit_rate=bit_rate)
        self._stream, self._start_s, self._sample_rate = stream, start_s, rate
        self._resampler = AudioResampler(self.target.cctx.format, self.target.cctx.layout, rate)
        self._next_sample: int | None = None

    def convert_packet(self, packet: Packet) -> Iterator[Packet]:
        is_last = not packet.size
        for frame in [*self._stream.decode(packet), *([None] if is_last else [])]:
            for resampled in self._resampler.resample(frame):
                # Audio frames are contiguous, except that source gaps over 50 ms are preserved.
                start_sample = round(((resampled.time or 0) - self._start_s) * self._sample_rate)
                if self._next_sample is None or start_sample - self._next_sample > self._sample_rate / 20:
                    self._next_sample = start_sample
                resampled.pts, resampled.time_base = self._next_sample, Fraction(1, self._sample_rate)
                self._next_sample += resampled.samples
                yield from self.target.encode(resampled)
        if is_last:
            yield from self.target.encode(None)


def _filter_tags(tags: dict[str, str]) -> dict[str, str]:
    return {
        # FFmpeg joins the values of an MP4 that has this in both its movie header and its metadata keys.
        name: value.partition(";")[0] if name == "creation_time" else value
        for name, value in tags.items()
        if name.lower() not in _STALE_TAGS and not name.lower().startswith(_STALE_TAG_PREFIXES)
    }
