"""The table that training writes."""

from jobs.command.tables import FLOAT64, INT64, STRING, declare_table, require_columns

CURVES = declare_table(
    "curves",
    "One row per logged value, rewritten at each checkpoint. `training` has `loss` and its terms, "
    "`gradient_norm` before clipping and `learning_rate`; `timing` has `data_wait_s` and `update_s`. "
    "Both are per-step means since the previous row. `validation` has the losses at each checkpoint.",
    [
        require_columns("step", INT64, "optimizer updates so far"),
        require_columns("split", STRING, "`training`, `validation` or `timing`"),
        require_columns("name", STRING, "the metric"),
        require_columns("value", FLOAT64, "its mean over all workers"),
    ],
)
