"""The success curve of the distances between labels and their smoothed path: the paper's Fig. 4."""

import numpy as np

MAX_THRESHOLD_PX = 100
"""The paper's outlier threshold."""


def success_curve(distances_px: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return thresholds in whole pixels from 0, and the fraction of `distances_px` below each.

    NaN distances are ignored. If there are no others, the fractions are NaN.
    """
    thresholds_px = np.arange(MAX_THRESHOLD_PX + 1.0)
    known_px = np.sort(distances_px[~np.isnan(distances_px)])
    return thresholds_px, np.searchsorted(known_px, thresholds_px) / (len(known_px) or np.nan)
