"""Running the job on a data set, and summarizing its input and its warped labels."""

import functools
from dataclasses import replace
from typing import cast

from cluster.errors import StartupError
from cluster.formatting import format_count
from cluster.job import Job
from cluster.output.layout import TABLES
from cluster.output.tables import read_rows
from cluster.storage import Location
from jobs.command.batch import get_software_versions, run_batch
from jobs.command.options import flatten_options
from jobs.inputs.datasets import DatasetItem
from jobs.inputs.filesystem import DATASET, CachedFileSystem
from jobs.inputs.passthrough import enable_link_migration
from jobs.stabilize.dataset.listing import list_dataset
from jobs.stabilize.dataset.tables import CARRIED_BOXES, CARRIED_SEQUENCES
from jobs.stabilize.dataset.task import build_failure_result, is_held_out, process_item
from jobs.stabilize.options import DatasetOptions, StabilizeOptions
from jobs.stabilize.task import Stabilizer, build_job
from trackclean.datasets import Video
from vstab.video.filenames import is_video_name

_LABEL_WARPING_VERSION = 1
"""Increment whenever the same labels and warps would produce different files."""


def stabilize_dataset(
    stabilizer: Stabilizer, options: StabilizeOptions, file_system: CachedFileSystem, output: Location
) -> int:
    """Stabilize the data set in `file_system` into `output`, print a summary and return the exit status."""
    dataset_options = _resolve_unchanged_frames(options.dataset, file_system.root, output)
    job = _build_dataset_job(stabilizer, dataset_options)
    is_copying = dataset_options.unchanged_frames == "copy"
    items = [
        replace(item, passthrough_bytes=item.size_bytes * is_copying)
        if is_held_out(item, dataset_options)
        else item
        for item in list_dataset(file_system, has_warp_output=options.clip.has_warp_output)
    ]
    file_system.clear_cache()
    if is_copying:  # A stabilized video is about as large as a copy.
        items = [replace(item, copy_bytes=item.size_bytes) for item in items]
    print(_describe_input(items))
    status = run_batch(job, items, options.run, flatten_options(options))
    if not options.run.dry_run:
        print(_describe_labels(output))
    return status


def _resolve_unchanged_frames(options: DatasetOptions, source: Location, output: Location) -> DatasetOptions:
    if options.unchanged_frames == "link" and not (source.is_local and output.is_local):
        raise StartupError(f"--unchanged-frames link requires {source} and {output} to be local; use copy")
    return replace(options, unchanged_frames="copy") if options.unchanged_frames == "auto" else options


def _build_dataset_job(stabilizer: Stabilizer, options: DatasetOptions) -> Job[DatasetItem]:
    job = cast(Job[DatasetItem], build_job(stabilizer))
    job = replace(
        job,
        noun="video",
        product_path=DATASET,
        tables=(CARRIED_SEQUENCES, CARRIED_BOXES, *job.tables),
        settings={**job.settings, **flatten_options(options), "carrying_version": _LABEL_WARPING_VERSION},
        process_item=functools.partial(process_item, stabilizer, options),
        process_failure=functools.partial(build_failure_result, options),
        versions={**job.versions, **get_software_versions("pillow")},
    )
    return enable_link_migration(job, "unchanged_frames")


def _describe_input(items: list[DatasetItem]) -> str:
    layouts = ", ".join(sorted({item.group.layout for item in items if isinstance(item.group, Video)}))
    text = f"The input is a tracking data set ({layouts}); --input-kind clips would ignore its labels."
    groups = [item.group for item in items if item.auxiliary]
    if unlabelled_count := sum(bool(group.frames) + sum(map(is_video_name, group.files)) for group in groups):
        text += f"\nUnlabelled videos and image directories, passed through unchanged: {unlabelled_count:,}."
    return text


def _describe_labels(output: Location) -> str:
    columns = ["boxes_carried", "boxes_cut", "boxes_left"]
    rows = read_rows(output, CARRIED_SEQUENCES, ["status", *columns])
    ok_rows = [row for row in rows if row["status"] == "ok"]
    warped_count, truncated_count, outside_count = (sum(row[name] for row in ok_rows) for name in columns)
    text = (
        f"{format_count(warped_count, 'box')} warped in {format_count(len(ok_rows), 'sequence')}: "
        f"{truncated_count:,} truncated by the frame edge, {outside_count:,} outside the frame"
    )
    if truncated_count or outside_count:
        text += f" (see the column issue in {TABLES}/{CARRIED_BOXES.name})"
    if held_out_count := sum(row["status"] == "held_back" for row in rows):
        text += (
            f"\nNot stabilized: {format_count(held_out_count, 'evaluation sequence')} (val, test or a "
            "published benchmark), since scores on modified frames are not comparable with published ones.\n"
            "To stabilize them, run again with --change-evaluation-splits --overwrite."
        )
    return text
