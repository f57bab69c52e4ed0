"""The tables that `clean` writes."""

from jobs.command.tables import (
    BOOL,
    BOX_CHANGE_COLUMNS,
    BOX_KEY_COLUMNS,
    FLOAT32,
    FLOAT64,
    INT32,
    INT64,
    SEQUENCE_COLUMNS,
    STATUS_COLUMNS,
    STRING,
    STRING_LIST,
    Columns,
    declare_table,
    list_box_columns,
    require_columns,
)
from trackclean.track import Issue

SEQUENCES = declare_table(
    "sequences",
    "One row per labelled track. A MOT file that fails has one row for all its tracks.",
    [
        *SEQUENCE_COLUMNS,
        Columns("object_class", STRING, "from LaSOT's name, GOT-10k's `meta_info.ini` or MOT's class number"),
        *STATUS_COLUMNS,
        Columns("frames", INT64, "frames that the track spans"),
        Columns("video_frames", INT64, "frames in the video; null if they are missing"),
        Columns("first_image", STRING, "the image of the first box"),
        Columns("visible_frames", INT64, "frames not marked absent"),
        Columns("boxes_flagged boxes_changed", INT64, "rows with an issue; rows that differ in the new file"),
        Columns("boxes_held_back", INT64, "rows that would differ outside an evaluation split"),
        Columns("worst_severity", FLOAT32, "maximum over the track"),
        Columns("notes", STRING_LIST, "warnings, such as an extra image"),
        Columns("motion_reused", BOOL, "whether the motion was cached; null if none was needed"),
        Columns("algorithm_version", INT32, "of the cleaner; absent in format version 1"),
    ],
    version=2,
)

BOXES = declare_table(
    "boxes",
    "One row per frame of an `ok` track; a long gap in a MOT track has one row. Boxes are in the label "
    "file's coordinates, so LaSOT's start at 1. A polygon is given as its bounding box, and no box as nulls.",
    [
        *BOX_KEY_COLUMNS,
        require_columns("visible", BOOL, "false where the data set marks the target absent"),
        *BOX_CHANGE_COLUMNS,
        require_columns("changed", BOOL, "whether the row differs in the new file"),
        Columns("issue", STRING, ", ".join(f"`{issue}`" for issue in Issue) + " or null"),
        require_columns("severity", FLOAT32, "from 0 to 1: about the fraction of the box that is wrong"),
        Columns(" ".join(list_box_columns("suggested")), FLOAT32, "the method's box, applied or not"),
        Columns("distance_px", FLOAT32, "between the source and suggested centres, on visible frames"),
    ],
)

SUCCESS_CURVES = declare_table(
    "success_curves",
    "The annotation paper's Fig. 4 for each sequence; empty unless `--method paper`.",
    [
        require_columns("sequence", STRING, "as in `sequences`"),
        require_columns("threshold_px", FLOAT64, "each integer from 0 to 100"),
        require_columns("frames_within", INT64, "frames whose `distance_px` is below the threshold"),
        require_columns("frames_measured", INT64, "frames with a `distance_px`"),
        require_columns("success_rate", FLOAT64, "their ratio"),
    ],
)

DECISIONS = declare_table(
    "decisions",
    "One row per review decision on an `ok` track.",
    [
        *BOX_KEY_COLUMNS[:2],
        require_columns("action", STRING, "`accept`, `reject` or `redraw`"),
        require_columns("fate", STRING, "`applied`, `original_changed`, `held_back` or `no_effect`"),
    ],
)
