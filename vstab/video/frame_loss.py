"""Accounting of the frames that a decode of one video stream lost or had to conceal."""

import math
import re
from array import array

import numpy as np
from av import Packet, VideoFrame, VideoStream
from av.container import InputContainer
from av.format import Flags

from vstab.video.truncation import ContainerDamage

_FULLY_INDEXED_FORMATS = ("avi", "mov")
# These decoders turn a zeroed disk block inside a packet into wrong pixels, without an error. A run of zeros
# that ends the packet or precedes a start code is padding.
_CODECS_THAT_DECODE_ZEROS = ("h264", "vp8", "vp9", "hevc", "msmpeg4v3", "wmv1", "wmv2")
_ZERO_RUN = bytes(2048)
_NON_ZERO_BYTE = re.compile(rb"[^\0]")


class FrameLossCounter:
    """Decides from demuxer and decoder errors whether a stream is damaged, and counts the frames affected.

    Gaps between timestamps only estimate the count. They are not evidence alone, because variable frame
    rates and frames dropped during capture leave the same gaps. Nor is the difference between packets and
    frames, which field pictures, edit lists, open GOPs and hidden reference frames all cause.
    """

    def __init__(
        self, container: InputContainer, stream: VideoStream, damage: ContainerDamage | None
    ) -> None:
        self._container, self._stream, self._container_damage = container, stream, damage
        self._format_name = container.format.name.partition(",")[0]
        # An MPEG stream can start at any packet, and can be a concatenation of recordings.
        self._is_mpeg_stream = bool(Flags(container.format.flags) & (Flags.ts_discont | Flags.no_timestamps))
        self._indexed_count = sum(entry.size > 0 and not entry.is_discard for entry in stream.index_entries)
        self._checks_zero_runs = stream.cctx.codec.canonical_name in _CODECS_THAT_DECODE_ZEROS
        self._timestamps = array("q")
        self._packet_count = self._error_count = self._corrupt_count = self._last_packet_offset = 0
        self.decoded_count = self._corrupt_packet_count = self._restart_count = 0
        self._previous_dts: int | None = None
        self._is_last_packet_corrupt = False
        self._max_packet_pts = self._frames_end_pts = -math.inf
        self.leading_packet_count = 0
        """Packets before the first keyframe, in a stream that starts inside a GOP."""

    @property
    def has_errors(self) -> bool:
        """Whether damage has been found so far."""
        return bool(self._container_damage or self._error_count or self._corrupt_count)

    @property
    def is_last_frame_missing(self) -> bool:
        """Whether the latest packet has produced no frame. An intact stream can end like this too."""
        if self.decoded_count >= self._packet_count:
            return False
        return not self._timestamps or self._max_packet_pts >= self._frames_end_pts

    def record_packet(self, packet: Packet) -> None:
        precedes_keyframe = not packet.is_keyframe and self._packet_count == self.leading_packet_count
        if self._is_mpeg_stream and precedes_keyframe:
            self.leading_packet_count += 1
        self._packet_count += not packet.is_discard
        if packet.pts is not None and not packet.is_discard:
            self._max_packet_pts = max(self._max_packet_pts, packet.pts)
        self._last_packet_offset = packet.pos or self._last_packet_offset
        self._corrupt_count += self._checks_zero_runs and _has_zeroed_block(bytes(packet))
        self._corrupt_packet_count += packet.is_corrupt
        if packet.dts is not None:
            self._restart_count += self._previous_dts is not None and packet.dts < self._previous_dts
            self._previous_dts = packet.dts
        self._is_last_packet_corrupt = packet.is_corrupt

    def record_frame(self, frame: VideoFrame, *, is_corrupt: bool) -> None:
        self.decoded_count += 1
        self._corrupt_count += is_corrupt
        if frame.pts is not None:
            self._timestamps.append(frame.pts)
            # The second field of an interlaced frame can be a packet of its own.
            end_pts = frame.pts + 1 + (frame.duration if frame.interlaced_frame else 0)
            self._frames_end_pts = max(self._frames_end_pts, end_pts)

    def record_error(self) -> None:
        """Count a packet that could not be read or decoded."""
        self._error_count += bool(self.decoded_count or not self.leading_packet_count)

    def describe_damage(self) -> str | None:
        """Return the cause and the frame counts, or None for an intact stream. Call after the last packet."""
        damage = self._container_damage
        # Concatenated transport streams also have a continuity error, where their timestamps restart or
        # continue without a gap.
        has_lost_packets = self._is_last_packet_corrupt or (
            self._corrupt_packet_count > self._restart_count
            and (not self._is_mpeg_stream or self._estimate_missing_count() > 0)
        )
        is_indexed = self._format_name in _FULLY_INDEXED_FORMATS and self._indexed_count >= self._packet_count
        has_unread_packets = is_indexed and self._indexed_count > self._packet_count
        if not (self.has_errors or has_lost_packets or has_unread_packets):
            return None
        # A fragmented MP4's index ends at the first damaged fragment.
        if has_unread_packets or (is_indexed and (not damage or self._format_name == "avi")):
            total_count, approximation = self._indexed_count, ""
        else:
            total_count = self.decoded_count + max(self._estimate_missing_count(), self._error_count)
            approximation = "about "
        count_text = f"{self.decoded_count:,}"
        if total_count > self.decoded_count:
            count_text = f"only {count_text} of {approximation}{total_count:,}"
        corrupt_text = f", {self._corrupt_count:,} of them with errors" if self._corrupt_count else ""
        return f"{damage or 'truncated or damaged'}: {count_text} frames decode{corrupt_text}"

    def _estimate_missing_count(self) -> int:
        """Return the number of frame periods that have no frame."""
        timestamps = np.unique(self._timestamps)
        intervals = np.diff(timestamps)
        if not len(intervals):
            return 0
        period = intervals[intervals < 1.5 * np.median(intervals)].mean()
        missing_count = np.maximum(np.round(intervals / period) - 1, 0).sum()
        if self._container_damage and self._container_damage.offset >= self._last_packet_offset:
            missing_count += max(round((self._get_declared_end() - timestamps[-1]) / period) - 1, 0)
        return int(missing_count)

    def _get_declared_end(self) -> float:
        """Return the header's end time in the stream's time base, or 0 if it declares none."""
        stream = self._stream
        if stream.duration:
            return (stream.start_time or 0) + stream.duration
        return (self._container.duration or 0) / 1e6 / float(stream.time_base)


def _has_zeroed_block(content: bytes) -> bool:
    offset = content.find(_ZERO_RUN)
    next_byte = _NON_ZERO_BYTE.search(content, offset) if offset >= 0 else None
    return next_byte is not None and next_byte[0] != b"\1"
