"""The paper's four path smoothers."""

import numpy as np
from scipy.ndimage import correlate1d, gaussian_filter1d, uniform_filter1d

from trackclean.config import Smoother


def smooth_path(path: np.ndarray, smoother: Smoother, window_frames: int) -> np.ndarray:
    """Smooth `path`, (frames, axes) without gaps. Constant velocity is preserved exactly, up to both ends."""
    if len(path) < 3:
        return path.copy()
    fitted_frames = min(window_frames, len(path))
    if smoother == "savitzky_golay":
        from scipy.signal import savgol_filter  # Slow to import, so imported lazily.

        odd_frames = fitted_frames - 1 + fitted_frames % 2
        return savgol_filter(path, odd_frames, min(2, odd_frames - 2), axis=0)
    if smoother == "lowess":
        return _smooth_lowess(path, fitted_frames)

    radius = window_frames // 2
    before = _extrapolate_path(path[:fitted_frames], np.arange(-radius, 0))
    after = _extrapolate_path(path[-fitted_frames:], fitted_frames + np.arange(radius))
    padded = np.concatenate([before, path, after])
    if smoother == "gaussian":
        return gaussian_filter1d(padded, window_frames / 5, axis=0, radius=radius)[radius:-radius]
    return uniform_filter1d(padded, window_frames, axis=0)[radius:-radius]


def _smooth_lowess(path: np.ndarray, window_frames: int) -> np.ndarray:
    """Apply LOWESS to `path`. statsmodels takes quadratic time, so it fits only the ends.

    Between them the window is symmetric, so the local linear fit equals the tricube-weighted mean.
    """
    from statsmodels.nonparametric.smoothers_lowess import lowess  # Slow to import.

    def fit_window(window: np.ndarray) -> np.ndarray:
        times = np.arange(window_frames, dtype=float)
        return np.stack([lowess(axis, times, 1, it=0, is_sorted=True)[:, 1] for axis in window.T], 1)

    if window_frames == len(path):
        return fit_window(path)
    radius = window_frames // 2
    weights = (1 - abs(np.linspace(-1, 1, window_frames)) ** 3) ** 3
    middle = correlate1d(path, weights / weights.sum(), axis=0)[radius:-radius]
    head, tail = fit_window(path[:window_frames]), fit_window(path[-window_frames:])
    return np.vstack([head[:radius], middle, tail[-radius:]])


def _extrapolate_path(path: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Evaluate the least-squares line of `path` at `times`. Edge padding would bias a moving target."""
    return np.vander(times, 2) @ np.polyfit(np.arange(len(path)), path, 1)
