"""A linear correlation filter, which discriminates a target from its context and locates it.

Its response is a smooth peak, so only low frequencies matter. Two small matrix products compute those faster
than an FFT computes all frequencies.
"""

from typing import NamedTuple

import numpy as np

from trackclean.pyramid import ImagePyramid
from trackclean.repair.features import CELLS, CHANNELS, CONTEXT, compute_features
from vstab.simd import kernel

_PEAK_WIDTH = 0.09
"""As a fraction of the box."""
_REGULARISATION = 0.1
_HIGHEST_FREQUENCY = 11
"""Higher frequencies contribute under 1% of the peak."""

_FREQUENCIES_X = np.arange(_HIGHEST_FREQUENCY + 1)
_FREQUENCIES_Y = np.arange(-_HIGHEST_FREQUENCY, _HIGHEST_FREQUENCY + 1)
_DFT_X = np.exp(-2j * np.pi * np.outer(np.arange(CELLS), _FREQUENCIES_X) / CELLS).astype(np.complex64)
_DFT_Y = np.exp(-2j * np.pi * np.outer(_FREQUENCIES_Y, np.arange(CELLS)) / CELLS).astype(np.complex64)
_GAUSSIAN = np.exp(-((np.fft.fftfreq(CELLS) * CONTEXT / _PEAK_WIDTH) ** 2) / 2) / CELLS
# The inverse transform includes the peak's spectrum. Each x frequency also represents its negative.
_INVERSE_Y = (_DFT_Y.conj().T * (_DFT_Y @ _GAUSSIAN)).astype(np.complex64, order="C")
_GAINS_X = ((_GAUSSIAN @ _DFT_X) * np.where(_FREQUENCIES_X, 2, 1)).astype(np.complex64)
_INVERSE_X = (_DFT_X * _GAINS_X).view(np.float32).T.copy()


class TrackedBox(NamedTuple):
    box: np.ndarray
    score: float
    """Correlation peak: about 1 for the training image, and below 0.2 for unrelated content."""


class Spectrum(NamedTuple):
    values: np.ndarray
    """(y frequencies, channels, x frequencies)."""
    mean_energy: float
    """Over all frequencies, including the omitted ones."""


def compute_spectrum(pyramid: ImagePyramid, box: np.ndarray) -> Spectrum:
    features = compute_features(pyramid, box).ravel()
    rows = (features.reshape(-1, CELLS) @ _DFT_X.view(np.float32)).view(np.complex64)
    values = (_DFT_Y @ rows.reshape(CELLS, -1)).reshape(len(_FREQUENCIES_Y), CHANNELS, len(_FREQUENCIES_X))
    return Spectrum(values, float(features @ features))


class CorrelationFilter:
    def __init__(self, spectrum: Spectrum) -> None:
        self._template, self._mean_energy = spectrum
        self._energy = _compute_energy(spectrum.values)

    def update_template(self, spectrum: Spectrum, rate: float) -> None:
        self._template = self._template + rate * (spectrum.values - self._template)
        self._energy += rate * (_compute_energy(spectrum.values) - self._energy)
        self._mean_energy += rate * (spectrum.mean_energy - self._mean_energy)

    def locate_target(self, spectrum: Spectrum, box: np.ndarray) -> TrackedBox:
        """Return the best match near `box`, given the `spectrum` of that box."""
        ridge = _REGULARISATION * self._mean_energy + 1e-9
        filtered = _apply_filter(self._template, spectrum.values, self._energy, ridge)
        x, y, score = _find_peak((_INVERSE_Y @ filtered).view(np.float32) @ _INVERSE_X)
        left, top, width, height = box.tolist()
        cell = CONTEXT / CELLS
        return TrackedBox(np.array([left + x * cell * width, top + y * cell * height, width, height]), score)


@kernel
def _compute_energy(values: np.ndarray) -> np.ndarray:
    return _correlate_spectra(values, values).real.copy()


@kernel
def _apply_filter(template: np.ndarray, values: np.ndarray, energy: np.ndarray, ridge: float) -> np.ndarray:
    return _correlate_spectra(template, values) * (np.float32(1) / (energy + np.float32(ridge)))


@kernel
def _correlate_spectra(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the cross-power spectrum of `first` and `second`, summed over channels."""
    sums = np.zeros((len(_FREQUENCIES_Y), len(_FREQUENCIES_X)), np.complex64)
    for y in range(len(_FREQUENCIES_Y)):
        for channel in range(CHANNELS):
            for x in range(_HIGHEST_FREQUENCY + 1):
                sums[y, x] += first[y, channel, x].conjugate() * second[y, channel, x]
    return sums


@kernel
def _find_peak(response: np.ndarray) -> tuple[float, float, float]:
    """Return the subcell (x, y) position and the value of the maximum of a periodic `response`."""
    size = len(response)
    y, x = divmod(response.argmax(), size)
    peak = response[y, x]
    left, right = response[y, x - 1], response[y, (x + 1) % size]
    above, below = response[y - 1, x], response[(y + 1) % size, x]
    peak_x = (x + size // 2) % size - size // 2 + (right - left) / (2 * (2 * peak - left - right) + 1e-9)
    peak_y = (y + size // 2) % size - size // 2 + (below - above) / (2 * (2 * peak - above - below) + 1e-9)
    return peak_x, peak_y, peak
