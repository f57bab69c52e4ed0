"""Paired comparison of two trackers on the same sequences."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from statsmodels.regression.linear_model import WLS


class Difference(NamedTuple):
    """A mean difference, its confidence interval, and the number of pairs with a positive weight."""

    mean: float
    low: float
    """NaN, like `high`, for a single pair."""
    high: float
    pairs: int


def paired_difference(
    values: ArrayLike, baseline: ArrayLike, weights: ArrayLike | None = None, confidence: float = 0.95
) -> Difference:
    """Return the mean of `values - baseline`, paired by sequence or seed, and its `confidence` interval.

    Without `weights` this is Student's paired interval. With them, each pair is still one observation.
    """
    if np.shape(values) != np.shape(baseline) or not np.size(values):
        raise ValueError(f"{np.size(values)} values cannot be paired with {np.size(baseline)} in baseline")
    differences = np.subtract(values, baseline, dtype=float)
    weights = np.ones(len(differences)) if weights is None else np.asarray(weights, float)
    differences, weights = differences[weights > 0], weights[weights > 0]
    mean = float(np.average(differences, weights=weights))
    if len(differences) < 2:
        return Difference(mean, np.nan, np.nan, len(differences))
    fit = WLS(differences, np.ones(len(differences)), weights=weights).fit(cov_type="HC1", use_t=True)
    ((low, high),) = fit.conf_int(1 - confidence)
    return Difference(mean, float(low), float(high), len(differences))
