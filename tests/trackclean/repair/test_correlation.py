"""The filter's matrix DFT, compared with a full FFT and with known shifts."""

import numpy as np
import pytest

from tests.targets import generate_sequence
from trackclean.frames import ArrayFrames
from trackclean.pyramid import ImagePyramid
from trackclean.repair.correlation import CorrelationFilter, compute_spectrum
from trackclean.repair.features import compute_features


@pytest.fixture(scope="module")
def target():
    _, images, true_boxes = generate_sequence(frames=30)
    return ImagePyramid(ArrayFrames(images).read_frame(0, colour=True)), true_boxes[0]


def test_spectrum_matches_low_fft_frequencies(target):
    full_spectrum = np.fft.fft2(compute_features(*target), axes=(0, 2))
    values, mean_energy = compute_spectrum(*target)
    assert values == pytest.approx(full_spectrum[range(-11, 12), :, :12], abs=1e-3)
    assert mean_energy == pytest.approx((abs(full_spectrum) ** 2).sum(1).mean(), rel=1e-4)


@pytest.mark.parametrize("shift_px", [(0, 0), (7, 0), (-5.5, 4), (2, -6)])
def test_target_is_located_from_shifted_box(target, shift_px):
    pyramid, box = target
    search_box = box + np.array([*shift_px, 0, 0])
    located, score = CorrelationFilter(compute_spectrum(pyramid, box)).locate_target(
        compute_spectrum(pyramid, search_box), search_box
    )
    assert located == pytest.approx(box, abs=0.5) and 0.6 < score <= 1
