"""The tables that `sweep` writes."""

from jobs.command.tables import (
    FLOAT64,
    INT64,
    STATUS_COLUMNS,
    STRING,
    Columns,
    declare_table,
    require_columns,
)

CLEANING = "cleaning"
"""The subdirectory of a sweep's output that holds the cleaning stage's output."""
SCORED = ("precision", "normalized_precision", "success_auc")
COMPARED = ("precision", "success_auc")
_INTERVALS = ("difference", "seeds_low", "seeds_high", "sequences_low", "sequences_high")

_CELL = require_columns("cell", STRING, "`baseline`, `default` or `SMOOTHER-WINDOW-THRESHOLDpx`")
_SEED = require_columns("seed", INT64, "of the initial weights and the samples")
_VIDEO = require_columns("video", STRING, "path relative to its input")
_SCORES = Columns(" ".join(SCORED), FLOAT64, "as in `scores`, on the original test labels")

TABLE_1 = declare_table(
    "table_1",
    "One row per cell of the last sweep's grid, baseline first. Scores are means over the finished seeds. "
    "Differences are null for the baseline, and an interval needs two pairs.",
    [
        _CELL,
        require_columns("method", STRING, "`baseline`, `default`, or the smoother of the paper's method"),
        Columns("window_frames", INT64, "the smoother's window"),
        Columns("threshold_px", FLOAT64, "the paper's threshold"),
        require_columns("replaced_share", FLOAT64, "fraction of all training rows, absent ones included"),
        require_columns("seeds paired_seeds", INT64, "finished runs; those whose baseline finished too"),
        _SCORES,
        Columns(
            " ".join(f"{score}_{suffix}" for score in COMPARED for suffix in _INTERVALS),
            FLOAT64,
            "this cell minus the baseline, with 95% intervals paired by seed and by test sequence",
        ),
    ],
)
RUNS = declare_table(
    "runs",
    "One row per cell and seed, including those of earlier grids.",
    [
        _CELL,
        _SEED,
        *STATUS_COLUMNS,
        Columns("weights", STRING, "path relative to OUTPUT"),
        _SCORES,
        Columns("final_loss", FLOAT64, "training loss over the last logged steps"),
        Columns("data_wait_s update_s evaluate_s", FLOAT64, "wall time; evaluation includes decoding"),
    ],
)
RUN_SEQUENCES = declare_table(
    "run_sequences",
    "One row per `ok` run and test sequence.",
    [
        _CELL,
        _SEED,
        require_columns("sequence", STRING, "its name"),
        require_columns("weight", FLOAT64, "as in `sequence_scores`"),
        _SCORES,
    ],
)
SWEPT_VIDEOS = declare_table(
    "swept_videos",
    "Under `cleaning/`: one row per video of the sweep.",
    [
        _VIDEO,
        require_columns("role", STRING, "`training` or `test`"),
        *STATUS_COLUMNS,
        Columns(
            "frame_sha256", STRING, "of the middle frame, to find duplicates; null if blank or unreadable"
        ),
    ],
)
REPLACEMENTS = declare_table(
    "replacements",
    "Under `cleaning/`: one row per training video and cell.",
    [_VIDEO, _CELL, require_columns("boxes boxes_replaced", INT64, "all rows; those changed after rounding")],
)
