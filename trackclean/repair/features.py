"""Colour and gradient features of a box's content, on a grid of cells."""

import numpy as np

from trackclean.pyramid import ImagePyramid
from vstab.simd import kernel

CHANNELS = 9
CONTEXT, CELLS = 2.2, 32
"""Search features cover `CONTEXT` times the box, with `CELLS` cells per side."""
_DESCRIPTOR_CONTEXT, _DESCRIPTOR_CELLS = 1.3, 12
_CELL_PX, _DESCRIPTOR_CELL_PX = 2, 3
_WEAK_EDGE = np.float32(60)
"""Gradient magnitude, in grey levels, that has half the weight of the strongest edge."""


def _build_taper(cells: int) -> np.ndarray:
    side = np.hanning(cells + 2)[1:-1]
    return np.outer(side, side).astype(np.float32)


_TAPER, _DESCRIPTOR_TAPER = _build_taper(CELLS), _build_taper(_DESCRIPTOR_CELLS) ** 0.25


def compute_features(pyramid: ImagePyramid, box: np.ndarray) -> np.ndarray:
    """Return the search features of `box`: (rows, channels, columns), tapered towards the edges."""
    return _extract_search_features(_crop_with_border(pyramid, box, CONTEXT, CELLS * _CELL_PX))


def compute_descriptor(pyramid: ImagePyramid, box: np.ndarray) -> np.ndarray:
    """Return a unit vector for `box`. The dot product of two is their similarity, lower if misaligned."""
    crop = _crop_with_border(pyramid, box, _DESCRIPTOR_CONTEXT, _DESCRIPTOR_CELLS * _DESCRIPTOR_CELL_PX)
    features = _extract_descriptor_features(crop).ravel()
    return features / ((features @ features) ** 0.5 + 1e-9)


def _crop_with_border(pyramid: ImagePyramid, box: np.ndarray, context: float, side_px: int) -> np.ndarray:
    """Crop `box` with a border of one pixel, for the gradients."""
    return pyramid.crop_box(box, context * (side_px + 2) / side_px, side_px + 2)


# Each size is compiled separately, since only loops of constant length are unrolled and vectorized.
@kernel
def _extract_search_features(crop: np.ndarray) -> np.ndarray:
    return _extract_features(crop, _TAPER, CELLS, _CELL_PX)


@kernel
def _extract_descriptor_features(crop: np.ndarray) -> np.ndarray:
    return _extract_features(crop, _DESCRIPTOR_TAPER, _DESCRIPTOR_CELLS, _DESCRIPTOR_CELL_PX)


@kernel
def _split_planes(crop: np.ndarray) -> np.ndarray:
    """Return the grey plane and the first and third colour planes of `crop`."""
    side, values = len(crop), crop.ravel()
    planes = np.empty((3, side * side), np.float32)
    for index in range(side * side):
        first, second = np.float32(values[3 * index]), np.float32(values[3 * index + 1])
        third = np.float32(values[3 * index + 2])
        planes[0, index] = (first + second + second + third) * np.float32(0.25)
        planes[1, index], planes[2, index] = first, third
    return planes.reshape(3, side, side)


@kernel(inline="always")
def _extract_features(crop: np.ndarray, taper: np.ndarray, cells: int, cell_px: int) -> np.ndarray:
    """Return 9 channels per cell: 3 colours, 4 unsigned edge orientations and 2 signed gradients."""
    planes, features = _split_planes(crop), np.empty((cells, CHANNELS, cells), np.float32)
    zero, cell_weight = np.float32(0), np.float32(cell_px**-2.0)
    for row in range(cells):
        for column in range(cells):
            grey = first = third = vertical = horizontal = falling = rising = sum_x = sum_y = zero
            for inner_y in range(cell_px):
                for inner_x in range(cell_px):
                    y, x = row * cell_px + inner_y + 1, column * cell_px + inner_x + 1
                    grey += planes[0, y, x]
                    first, third = first + planes[1, y, x], third + planes[2, y, x]
                    dx = planes[0, y, x + 1] - planes[0, y, x - 1]
                    dy = planes[0, y + 1, x] - planes[0, y - 1, x]
                    magnitude = np.sqrt(dx * dx + dy * dy) + np.float32(1e-3)
                    weight = cell_weight / ((magnitude + _WEAK_EDGE) * magnitude)
                    axial = (dx * dx - dy * dy) * weight
                    diagonal = (dx + dx) * dy * weight
                    vertical, horizontal = vertical + max(axial, zero), horizontal + max(-axial, zero)
                    falling, rising = falling + max(diagonal, zero), rising + max(-diagonal, zero)
                    sum_x += np.float32(0.6) * dx * weight * magnitude
                    sum_y += np.float32(0.6) * dy * weight * magnitude
            features[row, 0, column] = grey
            features[row, 1, column], features[row, 2, column] = 2 * (first - grey), 2 * (third - grey)
            features[row, 3, column], features[row, 4, column] = vertical, horizontal
            features[row, 5, column], features[row, 6, column] = falling, rising
            features[row, 7, column], features[row, 8, column] = sum_x, sum_y
    _normalize_features(features, taper, cells, cell_px)
    return features


@kernel(inline="always")
def _normalize_features(features: np.ndarray, taper: np.ndarray, cells: int, cell_px: int) -> None:
    """Subtract each channel's mean, normalize the colour contrast and apply `taper`, in place."""
    means, squares = np.empty(CHANNELS, np.float32), np.float32(0)
    for channel in range(CHANNELS):
        total = np.float32(0)
        for row in range(cells):
            for column in range(cells):
                total += features[row, channel, column]
        means[channel] = total / cells**2
    for row in range(cells):
        for channel in range(3):
            for column in range(cells):
                squares += (features[row, channel, column] - means[channel]) ** 2
    colour_scale = np.float32(0.1 / (np.sqrt(squares / (3 * cells**2)) + 4 * cell_px**2))
    for row in range(cells):
        for channel in range(CHANNELS):
            mean, scale = means[channel], colour_scale if channel < 3 else np.float32(1)
            for column in range(cells):
                centred = features[row, channel, column] - mean
                features[row, channel, column] = centred * scale * taper[row, column]
