"""The tables that stabilizing a data set adds to `clips` and `frames`."""

from jobs.command.tables import (
    BOOL,
    BOX_CHANGE_COLUMNS,
    BOX_KEY_COLUMNS,
    FLOAT32,
    INT64,
    SEQUENCE_COLUMNS,
    STRING,
    STRING_LIST,
    Columns,
    declare_table,
    require_columns,
)

CARRIED_SEQUENCES = declare_table(
    "carried_sequences",
    "One row per labelled track of a stabilized data set. A row that is not `ok` covers a whole MOT file.",
    [
        *SEQUENCE_COLUMNS,
        require_columns("clip", STRING, "its video's `source` in `clips`"),
        require_columns("status", STRING, "`ok`, `failed`, or `held_back` for an evaluation split"),
        Columns("error", STRING, "the file, the line and the cause of a failure"),
        Columns("frames", INT64, "frames that the track spans"),
        Columns("first_frame", INT64, "video frame of the first box, from 0"),
        Columns("boxes_carried", INT64, "warped boxes"),
        Columns("boxes_cut boxes_left", INT64, "boxes with the issue `cut_by_edge`; `left_picture`"),
        Columns("warps", STRING, "the warp file, relative to OUTPUT; null unless saved"),
        Columns("notes", STRING_LIST, "warnings, such as a first box outside the frame"),
    ],
)

CARRIED_BOXES = declare_table(
    "carried_boxes",
    "One row per frame of an `ok` track, with the conventions of `boxes`.",
    [
        *BOX_KEY_COLUMNS,
        require_columns("carried", BOOL, "false if the target is absent or the box has no area"),
        *BOX_CHANGE_COLUMNS,
        Columns("inside_share_before inside_share_after", FLOAT32, "fraction inside the frame, unclipped"),
        Columns("issue", STRING, "`cut_by_edge`, `left_picture` or null"),
    ],
)
