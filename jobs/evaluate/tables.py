"""The tables that `evaluate-tracker` writes."""

import pyarrow as pa

from jobs.command.tables import (
    FLOAT64,
    INT64,
    STATUS_COLUMNS,
    STRING,
    Columns,
    declare_table,
    require_columns,
)
from trackclean.tracking.metrics import METRICS

CURVE_COLUMNS = ("success_curve", "precision_curve", "normalized_precision_curve")

_TRACKER = require_columns("tracker", STRING, "its name")
_DATASET = require_columns("dataset", STRING, "the layout; `uav20l` is separate from `uav123`")
_METRICS = (
    Columns(" ".join(METRICS), FLOAT64, "by the benchmark's own protocol; null unless `status` is `ok`"),
    Columns(
        " ".join(CURVE_COLUMNS),
        pa.list_(FLOAT64),
        "at IoU 0, 0.05, ..., 1; at 0, 1, ..., 50 px; at 0, 0.01, ..., 0.5",
    ),
)

SEQUENCE_SCORES = declare_table(
    "sequence_scores",
    "One row per tracker and sequence, including those of earlier runs into this output. A sequence with "
    "only its first box has no scores.",
    [
        _TRACKER,
        require_columns("sequence", STRING, "its name; with `tracker`, the key"),
        require_columns("source", STRING, "the label file, relative to the input"),
        _DATASET,
        Columns("split", STRING, "as in `sequences`"),
        *STATUS_COLUMNS,
        Columns("output", STRING, "the result file, relative to OUTPUT; null with `--results`"),
        Columns("frames repeats", INT64, "frames in the sequence; result files scored"),
        Columns("timed_frames", INT64, "frames with a timing, over all repeats"),
        Columns("tracker_s", FLOAT64, "the sum of those timings"),
        Columns("weight", FLOAT64, "in `scores`: counted frames in GOT-10k, else 1; 0 if no frame counts"),
        *_METRICS,
    ],
)

SCORES = declare_table(
    "scores",
    "One row per tracker and data set of the last evaluation.",
    [
        _TRACKER,
        _DATASET,
        require_columns(
            "status", STRING, "`ok`, `incomplete`, or `unlabelled` if one has only its first box"
        ),
        require_columns("sequences", INT64, "selected sequences"),
        require_columns(
            "sequences_lacking", INT64, "those that failed or are pending; a MOT file counts once"
        ),
        Columns("frames_per_s", FLOAT64, "without decoding; null without timings"),
        *_METRICS,
    ],
)

DIFFERENCES = declare_table(
    "differences",
    "One row per metric and pair of trackers with scores on a data set.",
    [
        require_columns("tracker baseline", STRING, "the tracker named later; the one named earlier"),
        _DATASET,
        require_columns("metric", STRING, "a column of `scores`"),
        require_columns("sequences", INT64, "paired sequences"),
        require_columns("difference", FLOAT64, "the tracker's score minus the baseline's"),
        Columns("low high", FLOAT64, "its 95% interval; null for one sequence"),
    ],
)
