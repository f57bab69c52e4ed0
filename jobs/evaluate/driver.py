"""The driver of `evaluate-tracker`: it runs the items, then publishes and prints the aggregate scores."""

from cluster.errors import RunAbortedError, redact_credentials
from cluster.output.ownership import FencedOutput
from cluster.storage import parse_location
from jobs.command.batch import locate_output, run_batch
from jobs.command.main import EXIT_SUCCESS
from jobs.command.options import flatten_options
from jobs.evaluate import aggregation
from jobs.evaluate.listing import list_evaluations
from jobs.evaluate.options import EvaluateOptions
from jobs.evaluate.task import make_job
from jobs.evaluate.trackers import load_tracker_sources
from jobs.inputs.label_files import format_split_counts


def run_evaluation(options: EvaluateOptions) -> int:
    """Evaluate the trackers and result directories in `options`, and return the exit status."""
    output = locate_output(options.run)
    trackers = load_tracker_sources(options.trackers)
    job = make_job(trackers, options.gpus_per_task)
    items = list_evaluations(parse_location(options.run.input), output, trackers, options.selection)
    label_files = (item.label_file for item in items if item.tracker == trackers[0].name)
    print(f"Sequences: {format_split_counts(label_files)}")
    fenced_output: FencedOutput

    def back_up_scores(claimed_output: FencedOutput) -> None:
        nonlocal fenced_output
        fenced_output = claimed_output
        aggregation.back_up_derived_files(fenced_output)

    status = run_batch(job, items, options.run, flatten_options(options), on_start=back_up_scores)
    if options.run.dry_run:
        return status
    try:
        results = aggregation.read_dataset_scores(output, items)
        differences = aggregation.compute_difference_rows(results)
        aggregation.publish_derived_files(fenced_output, results, differences)
        if status == EXIT_SUCCESS and not any(result.missing_count for result in results):
            fenced_output.delete_backups()
    except OSError as error:
        raise RunAbortedError(redact_credentials(f"cannot write the scores to {output}: {error}")) from None
    print(aggregation.format_scores(results, differences))
    return status
