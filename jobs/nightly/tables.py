"""The tables that `nightly` writes."""

import pyarrow as pa

from jobs.command.tables import (
    FLOAT64,
    INT64,
    STRING,
    Columns,
    declare_table,
    require_columns,
)

_VALUE = Columns("value", FLOAT64, "null if it could not be measured")
_METRIC = Columns("metric", STRING, "its name")

HISTORY = declare_table(
    "history",
    "One row per run, suite part and metric. A part that could not run has one row without a metric, and a "
    "run that could not has one without a part. Each run adds one file.",
    [
        require_columns("run", STRING, "its name, which sorts by time"),
        require_columns(
            "started_at stale_at", pa.timestamp("ms", "UTC"), "its start; when the next is overdue"
        ),
        Columns("version commit", STRING, "of steadytrack; git's HEAD, null outside a checkout"),
        require_columns("code_sha256", STRING, "of the driver's Python files, uncommitted edits included"),
        Columns("part", STRING, "such as `stabilize.NAME`"),
        Columns("part_digest", STRING, "of its settings and data; values compare only where it is equal"),
        Columns("weights_sha256", STRING, "of the weights file"),
        Columns("checkpoint_step", INT64, "with `training_run`, the step of those weights"),
        _METRIC,
        _VALUE,
        Columns("baseline_run", STRING, "the run that it is compared with"),
        Columns("baseline worst_allowed", FLOAT64, "that run's value; the same moved by the tolerance"),
        require_columns(
            "verdict", STRING, "`ok`, `better`, `first` pass; `worse`, `no_baseline`, `failed` fail"
        ),
        Columns("error", STRING, "the cause of `failed`"),
    ],
)

READINGS = declare_table(
    "readings",
    "Under `runs/RUN/`: one row per clip or sequence and metric, or one for an item that failed.",
    [
        require_columns("part", STRING, "as in `history`"),
        require_columns("item", STRING, "the clip or label file, relative to the part's input"),
        _METRIC,
        _VALUE,
        Columns("weight", FLOAT64, "in the part's weighted mean"),
        Columns("error", STRING, "the file and the cause of a failure"),
    ],
)
