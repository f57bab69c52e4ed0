"""Progress on standard error: a bar on a terminal, otherwise one line per item."""

import shutil
import sys
import time
from collections.abc import Sequence

from tqdm import tqdm

from cluster import formatting
from cluster.job import Item


class ProgressReporter:
    """Measures progress in source bytes: the largest items run first, so an item count would mislead."""

    def __init__(self, items: Sequence[Item], noun: str) -> None:
        self._noun = noun
        self.item_count, self._finished_count = sum(not item.auxiliary for item in items), 0
        self._total_bytes, self._finished_bytes = sum(max(item.size_bytes, 1) for item in items), 0
        self._start_s = time.monotonic()
        self._is_terminal = sys.stderr.isatty()
        terminal_size = shutil.get_terminal_size()  # tqdm draws nothing on a terminal that reports no size.
        self._bar = tqdm(
            total=self._total_bytes,
            desc=self._format_counts(),
            bar_format="{desc} {percentage:3.0f}%|{bar}| {elapsed} elapsed, ETA {remaining}",
            ncols=terminal_size.columns - 1,
            nrows=terminal_size.lines,
            miniters=1,
            smoothing=0,
            leave=False,
            disable=not self._is_terminal,
        )

    def report_item(self, item: Item, error: str | None) -> None:
        """Count `item` as finished. `error` is None if it succeeded."""
        self._finished_count += not item.auxiliary
        self._finished_bytes += (size_bytes := max(item.size_bytes, 1))
        self._bar.set_description_str(counts := self._format_counts(), refresh=False)
        self._bar.update(size_bytes)
        if error:
            self.log_message(f"[{counts}] failed: {error}")
        elif not self._is_terminal and not item.auxiliary:
            eta_s = (time.monotonic() - self._start_s) * (self._total_bytes / self._finished_bytes - 1)
            eta = f" (about {formatting.format_duration(eta_s)} left)"
            self.log_message(
                f"[{counts}] ok: {item.key}{eta if self._finished_count < self.item_count else ''}"
            )

    def log_message(self, message: str) -> None:
        tqdm.write(message, file=sys.stderr)

    def close(self) -> None:
        self._bar.close()

    def _format_counts(self) -> str:
        return f"{self._finished_count:,}/{formatting.format_count(self.item_count, self._noun)}"
