"""Choosing a sample of items, and extrapolating its cost to the whole input."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from cluster.job import Item
from cluster.listing import SYMLINK_SIZE
from cluster.output.layout import ROWS
from cluster.output.records import Record


@dataclass(frozen=True, kw_only=True)
class Projection:
    """Estimates for the whole input, assuming time and storage proportional to source bytes."""

    measured_items: int
    cpu_s: float
    output_bytes: int
    remaining_s: float | None
    """Wall time for the pending items. None if no cluster was started, so that its size is unknown."""


def choose_sample(items_by_size: Sequence[Item], item_count: int) -> list[Item]:
    """Return up to `item_count` items at evenly spaced ranks of `items_by_size`, deterministically."""
    candidates = [item for item in items_by_size if not item.problem and _is_representative(item)]
    item_count = min(item_count, len(candidates))
    return [candidates[(2 * index + 1) * len(candidates) // (2 * item_count)] for index in range(item_count)]


def estimate_totals(
    items: Sequence[Item], records: Mapping[str, Record], item_cpus: Mapping[str, int], cpu_count: int | None
) -> Projection | None:
    """Extrapolate `records` to all `items` on `cpu_count` CPUs. Return None if no item has succeeded."""
    passthrough_bytes = sum(item.passthrough_bytes or 0 for item in items)
    items = list(filter(_is_representative, items))
    measured = [record for item in items if (record := records.get(item.key)) and record.status == "ok"]
    if not measured:
        return None
    measured_bytes = max(sum(record.source_bytes for record in measured), 1)
    remaining = [item for item in items if item.key not in records and not item.problem]
    remaining_bytes = sum(item.size_bytes for item in remaining)
    cpu_s_per_byte = sum(record.elapsed_s * record.cpus for record in measured) / measured_bytes
    stored_bytes = sum(
        size_bytes * (2 if path.startswith(f"{ROWS}/") else 1)  # Rows are stored again in their table.
        for record in measured
        for path, size_bytes in record.files.items()
        if size_bytes != SYMLINK_SIZE
    )
    remaining_s = None
    if cpu_count:
        longest_bytes = max((item.size_bytes / item_cpus[item.key] for item in remaining), default=0)
        remaining_s = cpu_s_per_byte * max(remaining_bytes / cpu_count, longest_bytes)
    return Projection(
        measured_items=len(measured),
        cpu_s=cpu_s_per_byte * (measured_bytes + remaining_bytes),
        output_bytes=round(stored_bytes * (1 + remaining_bytes / measured_bytes)) + passthrough_bytes,
        remaining_s=remaining_s,
    )


def _is_representative(item: Item) -> bool:
    return not item.auxiliary and item.passthrough_bytes is None
