"""Container-level integrity checks: truncation, and corrupt packet headers.

FFmpeg's demuxers treat the end of the file as the end of the clip, and resynchronize after corrupt data
without an error. The frames in between are lost silently, and the timestamps cannot distinguish that from a
variable frame rate. Each parser here parses one container's chain of packet headers instead.
"""

import mmap
import os
import re
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from av.container import InputContainer

from vstab.video.errors import VideoError

_HEAD_BYTES = 1024
_MATROSKA_SEGMENT, _MATROSKA_CLUSTER = b"\x18\x53\x80\x67", b"\x1f\x43\xb6\x75"
_MATROSKA_BLOCK_GROUP, _MATROSKA_BLOCKS = b"\xa0", (b"\xa1", b"\xa3")
_MP4_FIRST_BOXES = (b"ftyp", b"moov", b"mdat", b"wide", b"free", b"skip")
_TS_SYNC = b"\x47"
# (packet size, offset of the sync byte): plain, AVCHD, and with error correction.
_TS_LAYOUTS = ((188, 0), (192, 4), (204, 0))
_TS_PACKETS_PER_READ = 4096
_START_CODE, _PS_PACK, _PS_END = b"\0\0\1", 0xBA, 0xB9
# Video CDs contain empty sectors, and 20 zero bytes after each audio pack.
_VCD_SECTOR_BYTES, _VCD_AUDIO_PADDING_BYTES = 2324, 20
_DVD_SECTOR_BYTES = 2048
_FLV_TAG_TYPES = (8, 9, 15, 18)
_ASF_HEADER = bytes.fromhex("3026b2758e66cf11a6d900aa0062ce6c")
_ASF_FILE_PROPERTIES = bytes.fromhex("a1dcab8c47a9cf118ee400c00c205365")
_ASF_FIELD_BYTES = (0, 1, 2, 4)
_MXF_KEY_PREFIX = b"\x06\x0e\x2b\x34"
_BIT_REVERSAL = bytes(int(f"{value:08b}"[::-1], 2) for value in range(256))


@dataclass(frozen=True)
class ContainerDamage:
    """The first structural error in a file."""

    offset: int
    is_truncation: bool = False

    def __str__(self) -> str:
        return "truncated" if self.is_truncation else f"damaged at byte {self.offset:,}"


class _File:
    """Random access to a file's bytes."""

    def __init__(self, stream: BinaryIO) -> None:
        self._stream = stream
        self.size = os.fstat(stream.fileno()).st_size
        self.truncation = ContainerDamage(self.size, is_truncation=True)

    def read_bytes(self, offset: int, byte_count: int) -> bytes:
        self._stream.seek(min(offset, self.size))
        return self._stream.read(byte_count)

    def find_pattern(self, pattern: bytes, offset: int) -> int:
        """Return the offset of the first match of the regex `pattern` from `offset` on, or `size` if none."""
        with mmap.mmap(self._stream.fileno(), 0, access=mmap.ACCESS_READ) as content:
            match = re.compile(pattern).search(content, offset)
            return match.start() if match else self.size

    def classify_invalid_header(self, offset: int, sync_pattern: bytes) -> ContainerDamage | None:
        """Return damage at `offset`, or None for a trailer: non-zero data with no later `sync_pattern`."""
        has_data = any(self.read_bytes(offset, 4))
        is_trailer = has_data and self.find_pattern(sync_pattern, offset + 1) == self.size
        return None if is_trailer else ContainerDamage(offset)


def check_file(path: Path) -> None:
    """Raise `VideoError` unless `path` is a non-empty regular file."""
    if not path.is_file():
        raise VideoError(f"{path}: " + ("not a regular file" if path.exists() else "no such file"))
    if not path.stat().st_size:
        raise VideoError(f"{path}: the file is empty")


def find_container_damage(path: Path) -> ContainerDamage | None:
    """Return the first invalid packet header in `path`, or None if it has none or no parser exists."""
    with path.open("rb") as stream:
        file = _File(stream)
        damage = _select_parser(file.read_bytes(0, _HEAD_BYTES))(file)
        # An interrupted download has its full length, and ends in zeros.
        if damage and file.find_pattern(rb"[^\0]", damage.offset) == file.size:
            return ContainerDamage(damage.offset, is_truncation=True)
        return damage


def find_index_damage(container: InputContainer, path: Path) -> ContainerDamage | None:
    """Return a truncation if the index of `container` lists data past the end of `path`."""
    size = path.stat().st_size
    last_entries = (entry for stream in container.streams for entry in stream.index_entries[-1:])
    is_truncated = any(entry.pos + entry.size > size for entry in last_entries)
    return ContainerDamage(size, is_truncation=True) if is_truncated else None


def _select_parser(head: bytes) -> Callable[[_File], ContainerDamage | None]:
    if head.startswith(b"RIFF") and head[8:12] == b"AVI ":
        return _parse_avi
    if head[4:8] in _MP4_FIRST_BOXES:
        return _parse_mp4
    parsers = {
        b"\x1a\x45\xdf\xa3": _parse_matroska,
        _START_CODE + bytes([_PS_PACK]): _parse_program_stream,
        bytes(_HEAD_BYTES): _parse_program_stream,  # No other format may start with this many zeros.
        b"FLV": _parse_flv,
        _ASF_HEADER: _parse_asf,
        b"OggS": _parse_ogg,
        _MXF_KEY_PREFIX: _parse_mxf,
    }
    matches = (parser for magic, parser in parsers.items() if head.startswith(magic))
    return next(matches, _parse_transport_stream)


def _parse_mp4(file: _File) -> ContainerDamage | None:
    offset, box_type, is_fragmented = 0, b"", False
    while offset + 8 <= file.size:
        header = file.read_bytes(offset, 16)
        length = int.from_bytes(header[8:] if header[:4] == b"\0\0\0\1" else header[:4])
        if is_fragmented and not header[4:8].replace(b" ", b"").isalnum():
            return file.classify_invalid_header(offset, b"moof")
        if length < 8:  # The box extends to the end of the file.
            return None
        box_type = header[4:8]
        is_fragmented = box_type == b"moof" or (is_fragmented and box_type != b"mfra")
        offset += length
    # Phones append data that is not a box, so only media and index boxes are checked.
    is_truncated = box_type == b"moof" or (offset > file.size and box_type in (b"mdat", b"moov"))
    return file.truncation if is_truncated else None


def _parse_avi(file: _File) -> ContainerDamage | None:
    offset = 0
    while (header := file.read_bytes(offset, 8)).startswith(b"RIFF"):
        length = int.from_bytes(header[4:], "little")
        # A file that was written to a pipe has no length.
        end = file.size if length in (0, 0xFFFFFFFF) else offset + 8 + length
        if end > file.size:
            return file.truncation
        offset += 12
        while offset + 8 <= end and not (header := file.read_bytes(offset, 12)).startswith(b"idx1"):
            if not any(header[:4]):
                return ContainerDamage(offset)
            length = int.from_bytes(header[4:8], "little")
            has_packets = header.startswith(b"LIST") and header[8:] in (b"movi", b"rec ")
            offset += 12 if has_packets else 8 + length + length % 2
        offset = end + end % 2
    return None


def _parse_matroska(file: _File) -> ContainerDamage | None:
    offset, segment_end = 0, None
    while offset < (segment_end or file.size):
        header = file.read_bytes(offset, 13).ljust(17, b"\0")
        # The leading zero bits of an element's ID and of its length encode the width of each.
        id_bytes = 9 - header[0].bit_length()
        if id_bytes > 4 or not header[id_bytes]:
            if segment_end:
                return ContainerDamage(offset)
            return file.classify_invalid_header(offset, _MATROSKA_CLUSTER)
        element_id, length_bytes = header[:id_bytes], 9 - header[id_bytes].bit_length()
        header_bytes = id_bytes + length_bytes
        unknown_length = (1 << 7 * length_bytes) - 1
        length = int.from_bytes(header[id_bytes:header_bytes]) & unknown_length
        end = offset + header_bytes + length
        if length != unknown_length and end > file.size:
            return ContainerDamage(offset) if segment_end else file.truncation
        if element_id in _MATROSKA_BLOCKS and not header[header_bytes]:  # The track number is never 0.
            return ContainerDamage(offset)
        if element_id == _MATROSKA_SEGMENT and length != unknown_length:
            segment_end = end
        is_parent = element_id in (_MATROSKA_SEGMENT, _MATROSKA_CLUSTER, _MATROSKA_BLOCK_GROUP)
        offset = offset + header_bytes if is_parent else end
    return None


def _parse_transport_stream(file: _File) -> ContainerDamage | None:
    head = file.read_bytes(0, 2 * _HEAD_BYTES)
    for packet_bytes, sync_offset in _TS_LAYOUTS:
        # A capture can start inside a packet.
        for first_sync in (sync_offset, *range(packet_bytes)):
            if head[first_sync::packet_bytes].startswith(_TS_SYNC * (4 if first_sync == sync_offset else 8)):
                is_truncated = (file.size - first_sync + sync_offset) % packet_bytes != 0
                damage = _find_sync_loss(file, first_sync, packet_bytes)
                return damage or (file.truncation if is_truncated else None)
    return None


def _find_sync_loss(file: _File, first_sync: int, packet_bytes: int) -> ContainerDamage | None:
    chunk_bytes = packet_bytes * _TS_PACKETS_PER_READ
    for offset in range(first_sync, file.size, chunk_bytes):
        sync_bytes = file.read_bytes(offset, chunk_bytes)[::packet_bytes]
        if remainder := sync_bytes.lstrip(_TS_SYNC):
            return ContainerDamage(offset + (len(sync_bytes) - len(remainder)) * packet_bytes)
    return None


def _parse_program_stream(file: _File) -> ContainerDamage | None:
    offset, code = 0, 0
    pack_header = _START_CODE + bytes([_PS_PACK])
    while offset < file.size:
        header = file.read_bytes(offset, 14).ljust(14, b"\0")
        if header.startswith(_START_CODE) and header[3] >= _PS_END:
            code = header[3]
            if code == _PS_PACK:
                is_mpeg2 = header[4] >> 6 == 1
                offset += 14 + (header[13] & 7) if is_mpeg2 else 12
            else:
                offset += 4 if code == _PS_END else 6 + int.from_bytes(header[4:6])
        elif code == _PS_END:  # Padding, and then another stream if files were concatenated.
            offset = file.find_pattern(pack_header, offset)
        else:
            data_offset = file.find_pattern(rb"[^\0]", offset)
            if data_offset == file.size and data_offset - offset < _DVD_SECTOR_BYTES:
                return None
            padding_bytes = data_offset - offset - (2 if data_offset < file.size else 0)
            if padding_bytes <= 0 or padding_bytes % _VCD_SECTOR_BYTES > _VCD_AUDIO_PADDING_BYTES:
                return file.classify_invalid_header(offset, pack_header)
            offset += padding_bytes
    return file.truncation if offset > file.size else None


def _parse_flv(file: _File) -> ContainerDamage | None:
    offset = int.from_bytes(file.read_bytes(5, 4)) + 4
    while offset < file.size:
        header = file.read_bytes(offset, 11)
        if header.startswith(b"FLV"):  # Concatenated files.
            offset += 13
        elif header[0] & 0x1F not in _FLV_TAG_TYPES or any(header[8:]):
            # A video tag's header: type, size, timestamp, and a stream ID of 0.
            return file.classify_invalid_header(offset, rb"(?s)\x09.{7}\0\0\0")
        else:
            offset += 11 + int.from_bytes(header[1:4]) + 4
    # The 4 bytes that repeat the last tag's size are optional.
    return file.truncation if offset - 4 > file.size else None


def _parse_asf(file: _File) -> ContainerDamage | None:
    def read_integer(offset: int, byte_count: int) -> int:
        return int.from_bytes(file.read_bytes(offset, byte_count), "little")

    data_offset = read_integer(16, 8)
    properties_offset = file.find_pattern(re.escape(_ASF_FILE_PROPERTIES), 0)
    packet_bytes = read_integer(properties_offset + 92, 4)
    if not packet_bytes or packet_bytes != read_integer(properties_offset + 96, 4):
        return None
    first_packet = data_offset + 50
    is_broadcast = read_integer(properties_offset + 88, 4) & 1  # Its header has no valid sizes.
    end = file.size if is_broadcast else data_offset + read_integer(data_offset + 16, 8)
    if end > file.size:
        return file.truncation
    for offset in range(first_packet, end - packet_bytes + 1, packet_bytes):
        if not _is_valid_asf_packet(file.read_bytes(offset, packet_bytes)):
            if is_broadcast:  # Without sizes, the index after the last packet looks like a corrupt packet.
                return file.classify_invalid_header(offset, rb"\x82\0\0.\x5d")
            return ContainerDamage(offset)
    return None


def _is_valid_asf_packet(packet: bytes) -> bool:
    """Return whether every payload header is inside `packet` and has a stream number."""
    offset = 1 + (packet[0] & 0xF) if packet[0] & 0x80 else 0  # Error correction data.

    def read_field(length_type: int) -> int:
        nonlocal offset
        start, offset = offset, offset + _ASF_FIELD_BYTES[length_type & 3]
        return int.from_bytes(packet[start:offset], "little")

    length_flags, property_flags = read_field(1), read_field(1)
    for shift in (5, 1, 3):  # Packet length, sequence, padding length.
        read_field(length_flags >> shift)
    offset += 6  # Send time and duration.
    payload_flags = read_field(1) if length_flags & 1 else 1
    for _ in range(payload_flags & 0x3F):
        if not read_field(1) & 0x7F:
            return False
        for shift in (4, 2):  # Media object number, and the offset into it.
            read_field(property_flags >> shift)
        replicated_bytes = read_field(property_flags)
        offset += replicated_bytes
        payload_bytes = read_field(payload_flags >> 6)
        offset += payload_bytes
    return bool(payload_flags & 0x3F) and offset <= len(packet)


def _parse_ogg(file: _File) -> ContainerDamage | None:
    offset = 0
    while offset < file.size:
        header = file.read_bytes(offset, 27)
        if not header.startswith(b"OggS"):
            return file.classify_invalid_header(offset, b"OggS")
        lacing_values = file.read_bytes(offset + 27, header[-1])
        body_bytes = header[-1] + sum(lacing_values)
        if offset + 27 + body_bytes > file.size:
            return file.truncation
        page = header[:22] + bytes(4) + header[26:] + file.read_bytes(offset + 27, body_bytes)
        # Ogg's CRC-32 is zlib's with the bit order reversed, and without the initial and final inversions.
        checksum = zlib.crc32(page.translate(_BIT_REVERSAL), 0xFFFFFFFF) ^ 0xFFFFFFFF
        if checksum.to_bytes(4).translate(_BIT_REVERSAL) != header[22:26]:
            return ContainerDamage(offset)
        offset += len(page)
    return None


def _parse_mxf(file: _File) -> ContainerDamage | None:
    offset = 0
    while offset < file.size:
        header = file.read_bytes(offset, 25).ljust(25, b"\0")
        if not header.startswith(_MXF_KEY_PREFIX):
            return file.classify_invalid_header(offset, re.escape(_MXF_KEY_PREFIX))
        length_bytes = header[16] & 0x7F if header[16] & 0x80 else 0  # BER encoding.
        length = int.from_bytes(header[17 : 17 + length_bytes]) if length_bytes else header[16]
        offset += 17 + length_bytes + length
    return file.truncation if offset > file.size else None
