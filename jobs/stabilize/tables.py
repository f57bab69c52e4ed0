"""The tables that `stabilize` writes."""

from jobs.command.tables import (
    FLOAT32,
    FLOAT64,
    INT32,
    INT64,
    STATUS_COLUMNS,
    STRING,
    STRING_LIST,
    Columns,
    declare_table,
    require_columns,
)

CLIPS = declare_table(
    "clips",
    "One row per input clip. `estimated_` columns come from the stabilizer's motion estimates. Those from "
    "`cropping_ratio` to `measured_share` are measured on pixels, and are null without `--metrics`. "
    "Shake and wobble are in pixels per frame squared, at 640 px on the long side.",
    [
        require_columns("source", STRING, "path relative to the input; the key"),
        require_columns("source_uri", STRING, "absolute path, or URI without credentials"),
        Columns("output", STRING, "path relative to OUTPUT"),
        *STATUS_COLUMNS,
        Columns("frames", INT64, "frame count"),
        Columns("width_px height_px", INT32, "as stored, before any rotation flag"),
        Columns("duration_s", FLOAT64, "video duration"),
        Columns("notes", STRING_LIST, "warnings, such as a dropped stream"),
        Columns("estimated_shake_before_px estimated_shake_after_px", FLOAT64, "null if never tracked"),
        Columns("estimated_cropping_ratio estimated_distortion", FLOAT64, "1 for no zoom and no stretch"),
        Columns("cropping_ratio", FLOAT64, "mean fraction of the source width that the output spans"),
        Columns("distortion", FLOAT64, "minimum over maximum stretch, in the worst frame"),
        Columns("stability stability_before", FLOAT64, "low-frequency fraction of the camera motion"),
        Columns("shake_before_px shake_after_px", FLOAT64, "mean image acceleration"),
        Columns("wobble_before_px wobble_after_px", FLOAT64, "the shake that no similarity explains"),
        Columns("detail_kept", FLOAT64, "gradient energy of the output over that of the source"),
        Columns("measured_share", FLOAT64, "fraction of measured source frames also measured in the output"),
        require_columns("source_bytes", INT64, "size of the source file, or of all its images"),
        Columns("output_bytes", INT64, "size of the result"),
        Columns("stabilize_s measure_s", FLOAT64, "wall time with decoding and encoding; for `--metrics`"),
        Columns("threads", INT32, "CPUs assigned to the clip"),
        Columns("algorithm_version", INT32, "of the stabilizer; absent in format version 1"),
    ],
    version=2,
)

FRAMES = declare_table(
    "frames",
    "One row per frame of an `ok` clip. Translation is right and down in stored pixels, and rotation is "
    "clockwise about the centre.",
    [
        require_columns("source", STRING, "as in `clips`"),
        require_columns("frame", INT64, "from 0"),
        require_columns("time_s", FLOAT64, "presentation time"),
        require_columns(
            "motion_model", STRING, "`smooth_flow`, `rigid`, `still` (negligible), `none`, `start` or `cut`"
        ),
        require_columns(
            "motion_x_px motion_y_px motion_angle_deg motion_scale", FLOAT32, "since the last frame"
        ),
        require_columns(
            "correction_x_px correction_y_px correction_angle_deg correction_scale", FLOAT32, "as applied"
        ),
        require_columns("filled_share", FLOAT32, "fraction of output pixels outside the source frame"),
        require_columns("invented_share", FLOAT32, "the part of those that no neighbour covers: inpainted"),
    ],
)
