"""Markdown tables."""

from collections.abc import Iterable, Sequence

type Cell = str | int | float | None


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[Cell]], *, decimals: int) -> None:
    """Print each of `rows` as soon as it is produced, with `decimals` digits for floats and "-" for None."""

    def print_row(cells: Iterable[Cell]) -> None:
        texts = ("-" if c is None else f"{c:.{decimals}f}" if isinstance(c, float) else str(c) for c in cells)
        print(f"| {' | '.join(texts)} |", flush=True)

    print(f"\n### {title}\n")
    print_row(header)
    print_row(["---"] * len(header))
    for row in rows:
        print_row(row)
