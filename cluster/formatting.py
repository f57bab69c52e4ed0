"""Human-readable formatting of quantities, lists and tables."""

from collections.abc import Sequence

from tqdm import tqdm


def format_count(number: int, noun: str) -> str:
    suffix = "" if number == 1 else "es" if noun.endswith("x") else "s"
    return f"{number:,} {noun}{suffix}"


def format_size(size_bytes: int) -> str:
    return f"{size_bytes} B" if size_bytes < 1000 else tqdm.format_sizeof(size_bytes, "B")


def format_duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.1f} min" if seconds < 6000 else f"{seconds / 3600:,.1f} h"


def join_truncated(texts: Sequence[str], max_count: int, separator: str) -> str:
    """Join the first `max_count` of `texts` with `separator`, and append the number omitted."""
    omitted = [f"and {len(texts) - max_count:,} more"] if len(texts) > max_count else []
    return separator.join([*texts[:max_count], *omitted])


def pad_columns(rows: Sequence[Sequence[str]]) -> list[list[str]]:
    """Return `rows` with each cell padded to its column's width."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [list(map(str.ljust, row, widths, strict=True)) for row in rows]
