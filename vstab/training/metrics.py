"""Training, validation and timing metrics of a run."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from itertools import pairwise
from typing import Literal, NamedTuple, Self

Phase = Literal["training", "validation", "timing"]


class MetricRecord(NamedTuple):
    """One value of one metric."""

    step: int
    """Number of completed optimizer steps."""
    split: Phase
    name: str
    value: float


class MetricAccumulator:
    """Weighted means of named values."""

    def __init__(self) -> None:
        self._sums: defaultdict[tuple[Phase, str], float] = defaultdict(float)
        self._weights: Counter[tuple[Phase, str]] = Counter()

    def add_values(self, phase: Phase, values: Mapping[str, float], weight: int = 1) -> None:
        """Add `values`, keyed by metric name, to the means of `phase`, each with `weight`."""
        for name, value in values.items():
            self._sums[phase, name] += weight * value
            self._weights[phase, name] += weight

    @classmethod
    def compute_means(cls, step: int, accumulators: Iterable[Self]) -> list[MetricRecord]:
        """Return a record at `step` for each metric, with its weighted mean over all `accumulators`."""
        total = cls()
        for accumulator in accumulators:
            total._weights.update(accumulator._weights)
            for key, value in accumulator._sums.items():
                total._sums[key] += value
        return [MetricRecord(step, *key, value / total._weights[key]) for key, value in total._sums.items()]


def sum_timing_s(records: Iterable[MetricRecord], name: str) -> float:
    """Return the total seconds of the timing metric `name`.

    Each of its `records` is a mean per step, over the steps since the previous record.
    """
    timings = [record for record in records if (record.split, record.name) == ("timing", name)]
    spans = pairwise([0, *(record.step for record in timings)])
    return sum(record.value * (end - start) for record, (start, end) in zip(timings, spans, strict=True))
