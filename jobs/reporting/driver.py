"""Reads a run's output, generates its site and publishes it."""

import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import SimpleNamespace

from cluster.errors import StartupError
from cluster.listing import list_file_sizes
from cluster.output.layout import SETTINGS, OutputDirectory, list_managed_directories
from cluster.output.ownership import open_output
from cluster.storage import Location, parse_location, translate_storage_errors
from jobs.command.batch import locate_output
from jobs.command.main import EXIT_SUCCESS
from jobs.command.options import JobOptions
from jobs.inputs.filesystem import DATASET, VIDEOS
from jobs.reporting import cleaning, experiments, stabilizing
from jobs.reporting.options import ReportOptions
from jobs.reporting.run import RunOutput
from jobs.reporting.site import INDEX, PAGES, SiteBuilder

_PRODUCER = SimpleNamespace(
    name="report", product_path=PAGES, identity={"job": "report", "format_version": 1}
)
_WRITERS: dict[str, Callable[[RunOutput, SiteBuilder, ReportOptions], None]] = {
    "stabilize": stabilizing.write_stabilization_report,
    "clean": cleaning.write_cleaning_report,
    "train-stabilizer": experiments.write_training_report,
    "train-tracker": experiments.write_training_report,
    "evaluate-tracker": experiments.write_evaluation_report,
    "sweep": experiments.write_sweep_report,
}
_REMEDY = "choose another output directory"


def generate_report(options: ReportOptions) -> int:
    """Publish the site of the run `options.input` at `options.output`, and return the exit status."""
    run = RunOutput.from_location(parse_location(options.input))
    if (job := str(run.metadata["job"])) not in _WRITERS:
        raise StartupError(f"{run.root} is the output of `{job}`; expected one of {', '.join(_WRITERS)}")
    destination = locate_output(JobOptions(input=options.input, output=options.output))
    check_destination(destination, run.root)
    if options.source:
        with translate_storage_errors(f"read the source {(source := parse_location(options.source))}"):
            if not source.exists():
                raise StartupError(f"--source {source}: no such file or directory")
    with tempfile.TemporaryDirectory(prefix="steadytrack-") as scratch:
        site = SiteBuilder(Path(scratch), run)
        _WRITERS[job](run, site, options)
        publish_site(site.directory, destination, run.root)
    if site.image_errors:
        print(f"Some images could not be rendered; the pages list the errors. First: {site.image_errors[0]}")
    print(f"Open {destination / INDEX}")
    return EXIT_SUCCESS


def check_destination(destination: Location, run_root: Location) -> None:
    """Raise `StartupError` if a site at `destination` could overwrite a user's files or a run's results."""
    with translate_storage_errors(f"read the output {destination}"):
        if destination.get_info().is_file:
            raise StartupError(f"the output {destination} is a file; expected a directory")
        resolved = destination.resolve_symlinks()
        for results in (run_root / name for name in (DATASET, *list_managed_directories(VIDEOS))):
            if results.is_prefix_of(destination) or results.resolve_symlinks().is_prefix_of(resolved):
                raise StartupError(f"the output {destination} is in the run's results, {results}; {_REMEDY}")
        if not resolved.is_prefix_of((destination / PAGES).resolve_symlinks()):
            raise StartupError(f"{destination / PAGES} points outside the output; remove the link")
        if OutputDirectory(destination).read_json(SETTINGS) != _PRODUCER.identity:
            for location in (destination / name for name in (INDEX, PAGES, SETTINGS)):
                if location.exists():
                    raise StartupError(f"{location} already exists and no report created it; {_REMEDY}")


def publish_site(site: Path, destination: Location, run_root: Location) -> None:
    """Replace the site at `destination` by the directory `site`. A storage error raises `StartupError`."""
    validate = partial(check_destination, destination, run_root)
    with (
        open_output(_PRODUCER, OutputDirectory(destination), validate=validate, check_files=False) as output,
        translate_storage_errors(f"write to the output {destination}"),
    ):
        # The index is moved first and written last, so that no page shows another report's images.
        output.move_to_backup([INDEX, *(f"{PAGES}/{name}" for name in list_file_sizes(destination / PAGES))])
        for file in (site / PAGES).iterdir():
            output.publish_file(file, f"{PAGES}/{file.name}")
        output.publish_file(site / INDEX, INDEX)
        output.delete_backups()
