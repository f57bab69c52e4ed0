import cv2
import numpy as np
import pytest

from jobs.reporting.thumbnails import encode_crop


@pytest.mark.parametrize("origin_px", [0, 1])
def test_crop_uses_label_coordinates(origin_px):
    pixels = np.zeros((48, 64, 3), np.uint8)
    pixels[20:30, 10:30] = 255
    crop = encode_crop(pixels, [2 + origin_px, 8 + origin_px, 36, 36], origin_px)
    mask = cv2.imdecode(np.frombuffer(crop, np.uint8), cv2.IMREAD_GRAYSCALE) > 127
    assert cv2.boundingRect(mask.astype(np.uint8)) == (64, 96, 160, 80)
