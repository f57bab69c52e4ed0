"""Table I: each cell's fraction of replaced boxes, its scores, and their differences from the baseline."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from cluster.driver import select_items_to_run
from cluster.formatting import format_count, pad_columns
from cluster.job import Row
from cluster.plan import Plan
from jobs.command.scores import TABLE_HEADER, TABLE_NOTE, format_table_row, get_precision_interval
from jobs.sweep.grid import BASELINE, Cell
from jobs.sweep.options import SweepOptions
from jobs.sweep.split import TrainTestSplit
from jobs.sweep.tables import COMPARED, SCORED
from trackclean.tracking.comparison import paired_difference


def build_table(
    cells: Sequence[Cell], seeds: range, replacements: Sequence[Row], run_sequences: Sequence[Row]
) -> list[Row]:
    """Return Table I from `replacements` and `run_sequences`. Ignore runs outside `cells` and `seeds`."""
    runs_by_cell: dict[str, dict[int, list[Row]]] = {cell.name: {} for cell in cells}
    for row in sorted(run_sequences, key=lambda row: row["sequence"]):
        if row["cell"] in runs_by_cell and row["seed"] in seeds:
            runs_by_cell[row["cell"]].setdefault(row["seed"], []).append(row)
    table, baseline_runs = [], runs_by_cell[BASELINE.name]
    for cell in cells:
        runs, counts = runs_by_cell[cell.name], [row for row in replacements if row["cell"] == cell.name]
        paired_seeds = sorted(runs.keys() & baseline_runs.keys())
        row = cell.columns | {
            "replaced_share": sum(row["boxes_replaced"] for row in counts)
            / sum(row["boxes"] for row in counts),
            "seeds": len(runs),
            "paired_seeds": len(paired_seeds),
        }
        if runs:
            weights = _stack_column(runs, runs.keys(), "weight")[0]
            for name in SCORED:
                row[name] = float(np.average(_stack_column(runs, runs.keys(), name), 1, weights).mean())
        if paired_seeds and cell != BASELINE:
            for name in COMPARED:
                scores = _stack_column(runs, paired_seeds, name)
                row |= _compare_scores(
                    name, scores, _stack_column(baseline_runs, paired_seeds, name), weights
                )
        table.append(row)
    return table


def _stack_column(rows_by_seed: Mapping[int, list[Row]], seeds: Iterable[int], name: str) -> np.ndarray:
    """Return the column `name` as an array of shape (seeds, sequences)."""
    return np.array([[row[name] for row in rows_by_seed[seed]] for seed in seeds])


def _compare_scores(name: str, scores: np.ndarray, baseline: np.ndarray, weights: np.ndarray) -> Row:
    by_seed = paired_difference(np.average(scores, 1, weights), np.average(baseline, 1, weights))
    by_sequence = paired_difference(scores.mean(0), baseline.mean(0), weights)
    row = {f"{name}_difference": by_seed.mean}
    for axis, interval in (("seeds", by_seed), ("sequences", by_sequence)):
        if interval.pairs > 1:
            row |= {f"{name}_{axis}_low": interval.low, f"{name}_{axis}_high": interval.high}
    return row


def describe_dry_run(options: SweepOptions, split: TrainTestSplit, cleaning: Plan, training: Plan) -> str:
    """Return the pending runs of the `training` plan, and the sizes of both stages."""
    pending, grid = select_items_to_run(training, options.run.sample), options.grid
    steps = format_count(options.training.steps, "step")
    return "\n".join(
        [
            *(f"would do: {trial.key}" for trial in pending),
            f"{format_count(len(split.training), 'video')} to train on and {len(split.test):,} to test on: "
            f"{len(cleaning.pending):,} still to clean or check.",
            f"{format_count(len(grid.cells), 'cell')} x {format_count(grid.seeds, 'seed')} = "
            f"{format_count(training.listed_count, 'run')} of {steps}: "
            f"{len(pending):,} to do, {training.already_done_count:,} already done. Nothing was written.",
        ]
    )


def format_table(table: Sequence[Row]) -> str:
    """Return `table` as Markdown with aligned columns, followed by notes on its intervals."""
    header, *rows = pad_columns([TABLE_HEADER, *map(format_table_row, table)])
    lines = [f"| {' | '.join(row)} |" for row in (header, ["-" * len(title) for title in header], *rows)]
    if intervals := [interval for row in table if (interval := get_precision_interval(row, "seeds"))]:
        zero_count = sum(low <= 0 <= high for low, high in intervals)
        note = f"Intervals over seeds that include zero: {zero_count} of {len(intervals)}."
    else:
        note = "An interval over seeds needs two of them, for a cell and for the baseline."
    return "\n".join([*lines, "", TABLE_NOTE, note])
