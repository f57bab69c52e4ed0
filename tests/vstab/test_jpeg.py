import re
from io import BytesIO

import cv2
import numpy as np
import pytest
from PIL import Image

from vstab.jpeg import CorruptJpegError, decode_jpeg, validate_jpeg

EOI = b"\xff\xd9"
OPENCV_FLAGS = {
    1: cv2.IMREAD_GRAYSCALE,
    2: cv2.IMREAD_REDUCED_GRAYSCALE_2,
    4: cv2.IMREAD_REDUCED_GRAYSCALE_4,
    8: cv2.IMREAD_REDUCED_GRAYSCALE_8,
}
ENCODINGS = {
    "baseline": {},
    "optimized": {"optimize": True},
    "progressive": {"progressive": True},
    "restart_markers": {"restart_marker_rows": 1},
    "4:2:2": {"subsampling": 1},
    "rgb": {"keep_rgb": True},
    "grey": {"mode": "L"},
    "cmyk": {"mode": "CMYK"},
}


def encode_jpeg(size=(203, 157), mode="RGB", seed=0, **options):
    noise = np.random.default_rng(seed).integers(0, 256, (40, 50, 3), np.uint8)
    Image.fromarray(cv2.resize(noise, size)).convert(mode).save(content := BytesIO(), "JPEG", **options)
    return content.getvalue()


def decode_with_opencv(content, reduction=1, colour=True):
    return cv2.imdecode(np.frombuffer(content, np.uint8), OPENCV_FLAGS[reduction] | cv2.IMREAD_COLOR * colour)


def insert_segment(content, marker, payload):
    return content[:2] + bytes((0xFF, marker)) + (len(payload) + 2).to_bytes(2) + payload + content[2:]


def zero_spectral_selection(content):
    end = content.index(b"\xff\xda") + 14
    return content[: end - 3] + bytes(3) + content[end:]


DEVIATIONS = {
    "none": lambda content: content,
    "trailing_bytes": lambda content: content + b"camera trailer" + bytes(500),
    "appended_image": lambda content: content + encode_jpeg((32, 24)),
    "thumbnail": lambda content: insert_segment(content, 0xE1, b"Exif\0\0" + encode_jpeg((32, 24))),
    "malformed_icc": lambda content: insert_segment(content, 0xE2, b"ICC_PROFILE\0\5\1data"),
    "header_padding": lambda content: content.replace(b"\xff\xdb", b"\0\1\2\xff\xdb", 1),
    "jfif_version": lambda content: content.replace(b"JFIF\0\1", b"JFIF\0\2"),
    "spectral_selection": zero_spectral_selection,
    "zero_padding": lambda content: content[:-2] + bytes(300) + EOI,
    "fill_bytes": lambda content: content[:-2] + b"\xff" * 30 + EOI,
    "alignment_padding": lambda content: re.sub(rb"(?=\xff[\xd0-\xd7\xd9])", b"\x55\x55", content),
    "missing_eoi": lambda content: content[:-2],
}
CORRUPTIONS = {
    "truncated": lambda content, offset: content[:offset],
    "truncated_before_eoi": lambda content, offset: content[:offset] + EOI,
    "zeroed": lambda content, offset: content[:offset].ljust(len(content), b"\0"),
    "zeroed_before_eoi": lambda content, offset: content[:offset].ljust(len(content) - 2, b"\0") + EOI,
    "missing_bytes": lambda content, offset: content[:offset] + content[offset + 200 :],
}


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("size", [(203, 157), (9, 3), (5, 3)])
def test_pixels_equal_opencv_at_every_reduction(encoding, size):
    content = encode_jpeg(size, **ENCODINGS[encoding])
    for reduction in OPENCV_FLAGS:
        for colour in (False, True):
            expected = decode_with_opencv(content, reduction, colour)
            np.testing.assert_array_equal(decode_jpeg(content, reduction, colour=colour), expected)


@pytest.mark.parametrize("deviation", DEVIATIONS)
@pytest.mark.parametrize("encoding", ["baseline", "restart_markers"])
def test_camera_deviations_decode_to_same_pixels(encoding, deviation):
    for seed in range(10):
        content = encode_jpeg(seed=seed, **ENCODINGS[encoding])
        actual = decode_jpeg(DEVIATIONS[deviation](content), colour=True)
        np.testing.assert_array_equal(actual, decode_with_opencv(content))


def test_unusual_sampling_factors_are_decoded_and_validated():
    header = re.compile(rb"(\xff\xc0\x00\x11\x08.{4}\x03\x01).", re.DOTALL)
    Image.new("RGB", (96, 64), (128, 128, 128)).save(buffer := BytesIO(), "JPEG")
    content = header.sub(b"\\g<1>\x31", buffer.getvalue())  # 3x1 luma blocks per MCU.
    luma_block, chroma_block = "001010", "0000"  # A zero DC difference and EOB, in the standard tables.
    bits = (3 * luma_block + 2 * chroma_block) * 4 * 8
    scan_offset = content.index(b"\xff\xda") + 14
    content = content[:scan_offset] + int(bits, 2).to_bytes(len(bits) // 8) + EOI
    np.testing.assert_array_equal(decode_jpeg(content, colour=True), np.full((64, 96, 3), 128))
    with pytest.raises(CorruptJpegError):
        validate_jpeg(content[:-50])


@pytest.mark.parametrize("corruption", CORRUPTIONS)
@pytest.mark.parametrize("encoding", ENCODINGS)
def test_corrupt_data_is_rejected(encoding, corruption):
    content = encode_jpeg(**ENCODINGS[encoding])
    with pytest.raises(CorruptJpegError, match="truncated or corrupt"):
        validate_jpeg(CORRUPTIONS[corruption](content, len(content) // 2))


@pytest.mark.parametrize("corruption", CORRUPTIONS)
@pytest.mark.parametrize("deviation", DEVIATIONS)
def test_harmless_warning_does_not_hide_corruption(deviation, corruption):
    content = encode_jpeg()
    with pytest.raises(CorruptJpegError):
        validate_jpeg(CORRUPTIONS[corruption](DEVIATIONS[deviation](content), len(content) // 2))


@pytest.mark.parametrize("corruption", ["truncated", "truncated_before_eoi", "zeroed", "zeroed_before_eoi"])
def test_padded_restart_intervals_do_not_hide_lost_data(corruption):
    content = DEVIATIONS["alignment_padding"](encode_jpeg(restart_marker_rows=1))
    with pytest.raises(CorruptJpegError):
        validate_jpeg(CORRUPTIONS[corruption](content, len(content) * 3 // 4))


@pytest.mark.parametrize("content", [b"", b"\xff\xd8", b"\xff\xd8\xff\xda\0\0", b"not an image"])
def test_missing_header_is_rejected(content):
    with pytest.raises(CorruptJpegError):
        validate_jpeg(content)
