"""Running a job's items with the shared options."""

import platform
from collections.abc import Callable, Mapping, Sequence
from importlib import metadata
from pathlib import Path
from typing import Any

from cluster.driver import check_space_for_copies, run_plan, select_items_to_run
from cluster.errors import StartupError, is_uri, redact_credentials
from cluster.execution.preflight import run_preflight_checks
from cluster.execution.ray_session import is_in_uploaded_directory, is_submitted_job, open_ray_session
from cluster.faults.policy import RetryPolicy
from cluster.job import Item, Job
from cluster.messages import describe_plan, describe_run
from cluster.output.ownership import FencedOutput
from cluster.plan import make_plan
from cluster.storage import Location, parse_location
from jobs.command.main import EXIT_FAILURE, EXIT_SUCCESS
from jobs.command.options import JobOptions, RunOptions


def locate_output(options: JobOptions) -> Location:
    """Return the location of `options.output`. Raise `StartupError` if Ray would delete it with the job."""
    output = parse_location(options.output)
    is_relative = not is_uri(options.output) and not Path(options.output).expanduser().is_absolute()
    if is_submitted_job() and (is_relative or is_in_uploaded_directory(f"{output.resolve_symlinks()}/")):
        raise StartupError(
            f"--output {redact_credentials(options.output)} is in the job's temporary directory, which Ray "
            "deletes; use an absolute path that every node can access, or a URI"
        )
    return output


def build_retry_policy(options: RunOptions) -> RetryPolicy:
    """Return the retry policy for the scratch directory and the timeouts in `options`."""
    return RetryPolicy(
        scratch_directory=str(Path(options.scratch).expanduser().absolute()) if options.scratch else None,
        timeout_scale=options.deadline_scale,
        store_wait_s=options.store_wait_s,
    )


def run_batch[T: Item](
    job: Job[T],
    items: Sequence[T],
    options: RunOptions,
    all_options: Mapping[str, Any],
    on_start: Callable[[FencedOutput], None] | None = None,
) -> int:
    """Run `job` on `items`, print the summary (for a dry run, the plan) and return the exit status.

    Args:
        options: The output, the cluster, and which items to run.
        all_options: Every option's value by name, for run.json.
        on_start: Called once the run is validated and owns the output, before any result changes.
    """
    plan = make_plan(job, items, locate_output(options), overwrite=options.overwrite, redo=options.redo)
    if options.dry_run:
        selected_items = select_items_to_run(plan, options.sample)
        check_space_for_copies(plan, selected_items)
        print(describe_plan(plan, options.sample))
        return EXIT_FAILURE if any(item.problem for item in selected_items) else EXIT_SUCCESS
    summary = run_plan(
        plan,
        lambda: run_preflight_checks(
            open_ray_session(options.ray_address, options.cpus),
            plan.pending,
            plan.output.root,
            cpus_per_task=options.cpus_per_task,
            task_gpus=job.task_gpu_fraction,
        ),
        sample=options.sample,
        cpus_per_task=options.cpus_per_task,
        options=all_options,
        policy=build_retry_policy(options),
        on_start=on_start,
    )
    print(describe_run(plan, summary))
    return EXIT_FAILURE if summary.failures else EXIT_SUCCESS


def get_software_versions(*distributions: str) -> dict[str, str]:
    """Return the versions of Python, the core packages and `distributions`, omitting any not installed."""
    versions = {"python": platform.python_version()}
    for name in ("steadytrack", "ray", "pyarrow", *distributions):
        for distribution in metadata.distributions(name=name):
            versions.setdefault(name, distribution.version)
    return versions
