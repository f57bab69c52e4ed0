"""The sweep driver: runs the cleaning and training stages in one Ray session, then writes Table I."""

from contextlib import ExitStack, nullcontext
from functools import cache, partial

from cluster.driver import run_plan
from cluster.errors import NonRetryableError, RunAbortedError
from cluster.execution.executor import Executor
from cluster.execution.preflight import require_gpus, run_preflight_checks
from cluster.execution.ray_session import open_ray_session
from cluster.messages import describe_run
from cluster.output.layout import TABLES, get_table_path
from cluster.output.ownership import FencedOutput
from cluster.output.tables import publish_rows, read_rows
from cluster.plan import Plan, make_plan
from jobs.clean.motion_cache import MotionCache
from jobs.command.batch import build_retry_policy, locate_output
from jobs.command.main import EXIT_FAILURE, EXIT_SUCCESS
from jobs.command.options import flatten_options
from jobs.sweep import cleaning, results, runs
from jobs.sweep.options import SweepOptions
from jobs.sweep.split import TrainTestSplit, check_no_overlap, choose_split
from jobs.sweep.tables import CLEANING, REPLACEMENTS, RUN_SEQUENCES, SWEPT_VIDEOS, TABLE_1

_TABLE_TEXT = f"{TABLE_1.name}.txt"


def run_sweep(options: SweepOptions) -> int:
    """Run the sweep, or describe it if `options.run.dry_run`. Print a summary and return the exit status."""
    run, root = options.run, locate_output(options.run)
    split = choose_split(run.input, options.test, root)
    # Plan both stages now, so that a rejected training plan is reported before hours of cleaning.
    training_plan = make_plan(
        runs.build_job(options, split, root),
        runs.list_trials(options),
        root,
        overwrite=run.overwrite,
        redo=run.redo,
    )
    cleaning_plan = make_plan(
        cleaning.build_job(MotionCache.from_outputs(root / CLEANING, options.motion_from)),
        cleaning.list_items(split, options.grid.cells),
        root / CLEANING,
        overwrite=run.overwrite,
    )
    if run.dry_run:
        print(results.describe_dry_run(options, split, cleaning_plan, training_plan))
        return EXIT_SUCCESS

    cpu_count = run.cpus_per_task or (options.training.loaders + 1 if options.training.loaders else None)
    gpu_fraction = training_plan.job.task_gpu_fraction
    fenced_output: FencedOutput

    def start_training(claimed_output: FencedOutput) -> None:
        nonlocal fenced_output
        fenced_output = claimed_output
        runs.bind_output(training_plan.job, fenced_output)
        fenced_output.move_to_backup((_TABLE_TEXT, get_table_path(TABLE_1.name)))

    with ExitStack() as cleanup:

        @cache
        def start_session() -> nullcontext[Executor]:
            items = [*cleaning_plan.pending, *training_plan.pending]
            session = open_ray_session(run.ray_address, run.cpus)
            session = run_preflight_checks(
                session, items, root, cpus_per_task=cpu_count, task_gpus=gpu_fraction
            )
            return nullcontext(cleanup.enter_context(session))

        if cleaning_plan.pending and training_plan.pending and gpu_fraction:
            require_gpus(start_session().enter_result, gpu_fraction, training_plan.job.check_gpu)
        run_stage = partial(run_plan, options=flatten_options(options), policy=build_retry_policy(run))
        if (summary := run_stage(cleaning_plan, start_session)).failures:
            print(describe_run(cleaning_plan, summary))
            raise NonRetryableError(
                "nothing was trained, since every run needs every video; fix or remove the failed videos"
            )
        _check_no_duplicate_frames(cleaning_plan)
        summary = run_stage(
            training_plan, start_session, sample=run.sample, cpus_per_task=cpu_count, on_start=start_training
        )
    try:
        text = _publish_table(options, split, fenced_output)
        if not summary.failures and run.sample is None:
            fenced_output.delete_backups()
    except OSError as error:
        raise RunAbortedError(f"cannot write {_TABLE_TEXT} to the output {root}: {error}") from None
    print(f"{describe_run(training_plan, summary)}\n\n{text}")
    print(f"The table is in {_TABLE_TEXT} and, with intervals for the AUC, in {TABLES}/{TABLE_1.name}.")
    return EXIT_FAILURE if summary.failures else EXIT_SUCCESS


def _check_no_duplicate_frames(plan: Plan) -> None:
    """Reject a video that is in both splits under different names, which only its frame hash reveals."""
    keys = {item.key for item in plan.items}
    videos_by_hash: dict[str, dict[str, str]] = {"training": {}, "test": {}}
    for row in read_rows(plan.output.root, SWEPT_VIDEOS):
        if row["frame_sha256"] and f"{row['role']}/{row['video']}" in keys:
            videos_by_hash[row["role"]][row["frame_sha256"]] = row["video"]
    check_no_overlap(videos_by_hash["training"], videos_by_hash["test"])


def _publish_table(options: SweepOptions, split: TrainTestSplit, output: FencedOutput) -> str:
    """Write Table I to `output` as a table and as text, and return the text."""
    keys = {video.key for video in split.training}
    replacements = [row for row in read_rows(output.root / CLEANING, REPLACEMENTS) if row["video"] in keys]
    table = results.build_table(
        options.grid.cells, options.seeds, replacements, read_rows(output.root, RUN_SEQUENCES)
    )
    text = results.format_table(table)
    publish_rows(output, TABLE_1, table)
    output.write_bytes(f"{text}\n".encode(), _TABLE_TEXT)
    return text
