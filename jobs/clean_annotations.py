#!/usr/bin/env python3
"""Audit and repair a tracking data set's labels. The manual is docs/guides/clean.md."""

import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

if __name__ == "__main__" and not __package__:  # Run as a script: import from the checkout, not from jobs/.
    sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from jobs.clean.options import CleanOptions
from jobs.command.main import run_command
from jobs.command.options import flatten_options


def clean_dataset(options: CleanOptions) -> int:
    """Run the job that `options` describes, print its summary and return the exit status."""
    # Imported lazily, to keep `--help` fast.
    from cluster.errors import StartupError
    from cluster.storage import parse_location
    from jobs.clean.decisions import read_decisions, read_stored_decisions, store_decisions
    from jobs.clean.motion_cache import MotionCache
    from jobs.clean.review import attach_decisions
    from jobs.clean.summary import describe_decisions, describe_findings
    from jobs.clean.task import build_job, resolve_frames_mode
    from jobs.command.batch import locate_output, run_batch
    from jobs.inputs.datasets import list_dataset_items

    source, output = parse_location(options.run.input), locate_output(options.run)
    frames_mode = resolve_frames_mode(options.result.frames, source, output, overwrite=options.run.overwrite)
    result_options = replace(options.result, frames=frames_mode)
    job = build_job(result_options, MotionCache.from_outputs(output, options.motion_from))
    stored_decisions = read_stored_decisions(output)
    decisions = read_decisions(parse_location(options.decisions)) if options.decisions else stored_decisions
    items = list_dataset_items(source, output)
    has_frames = any(item.video.frames for item in items if not item.auxiliary)
    if not has_frames and not result_options.cleaner.labels_only:
        raise StartupError(f"--input {source} has labels but no frames; use --labels-only to audit them")
    if frames_mode == "copy":
        items = [replace(item, copy_bytes=item.size_bytes) for item in items]
    status = run_batch(job, attach_decisions(items, decisions), options.run, flatten_options(options))
    if not options.run.dry_run:
        if decisions != stored_decisions:
            store_decisions(output, decisions)
        print(describe_findings(output, result_options))
        if decisions or stored_decisions:
            print(describe_decisions(output, decisions, stored_decisions))
    return status


def main(arguments: Sequence[str] | None = None, program: str | None = None) -> int:
    return run_command(CleanOptions, clean_dataset, arguments, program)


if __name__ == "__main__":
    sys.exit(main())
