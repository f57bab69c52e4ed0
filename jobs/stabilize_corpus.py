#!/usr/bin/env python3
"""Stabilize a file, directory, glob or manifest of clips, or a data set. See docs/guides/stabilize.md."""

import sys
from collections.abc import Sequence
from pathlib import Path

if __name__ == "__main__" and not __package__:  # Run as a script: import from the checkout, not from jobs/.
    sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from jobs.command.main import run_command
from jobs.command.options import flatten_options
from jobs.stabilize.options import StabilizeOptions


def stabilize_input(options: StabilizeOptions) -> int:
    """Stabilize the clips or the data set at `options.run.input`, and return the exit status."""
    # Imported lazily, to keep `--help` fast.
    from cluster.storage import parse_location
    from jobs.command.batch import locate_output, run_batch
    from jobs.inputs.clips import find_clips
    from jobs.inputs.filesystem import CachedFileSystem
    from jobs.stabilize.input_detection import is_dataset
    from jobs.stabilize.task import Stabilizer, add_warp_outputs, build_job

    stabilizer, output = Stabilizer.from_options(options.clip, options.gpu), locate_output(options.run)
    file_system = CachedFileSystem(parse_location(options.run.input), output)
    if is_dataset(options.input_kind, file_system, output):
        from jobs.stabilize.dataset.driver import stabilize_dataset

        return stabilize_dataset(stabilizer, options, file_system, output)
    clips = find_clips(file_system)
    file_system.clear_cache()
    if options.clip.has_warp_output:
        clips = list(map(add_warp_outputs, clips))
    return run_batch(build_job(stabilizer), clips, options.run, flatten_options(options))


def main(arguments: Sequence[str] | None = None, program: str | None = None) -> int:
    return run_command(StabilizeOptions, stabilize_input, arguments, program)


if __name__ == "__main__":
    sys.exit(main())
