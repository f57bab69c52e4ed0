"""The driver of `steadytrack nightly`: a measuring run, a dry run, or `--accept`."""

from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import partial
from types import SimpleNamespace

from cluster import formatting
from cluster.errors import RunAbortedError, StartupError, redact_credentials
from cluster.job import Row
from cluster.output import validation
from cluster.output.layout import OutputDirectory
from cluster.output.ownership import open_output
from cluster.storage import escape_surrogates, translate_storage_errors
from jobs.command.batch import locate_output
from jobs.command.main import EXIT_FAILURE, EXIT_SUCCESS
from jobs.nightly import history, regression
from jobs.nightly.batch import measure_items
from jobs.nightly.cases import PreparedCase, prepare_case
from jobs.nightly.options import LATEST_RUN, NightlyOptions
from jobs.nightly.page import PAGE, write_page
from jobs.nightly.regression import METRICS, Baseline, read_baseline, write_baseline
from jobs.nightly.suite import Suite, read_suite
from jobs.nightly.tables import HISTORY
from jobs.nightly.timeout import enforce_timeout
from jobs.nightly.webhook import read_webhook

_RUNS_DIRECTORY = "runs"
_PRODUCER = SimpleNamespace(name="nightly", product_path=PAGE, identity={"job": "nightly"})


def run_nightly(options: NightlyOptions) -> int:
    """Run the command that `options` describe, and return its exit status."""
    webhook = read_webhook(options.webhook_file) if options.webhook_file else None
    if options.accept:
        return _accept_run(options, options.accept)
    if options.dry_run:
        return _print_dry_run(options)
    try:
        suite, output = read_suite(options.input), _validate_output(options)
        validate = partial(read_baseline, output)
        with open_output(_PRODUCER, output, validate=validate, exclusive=False) as fenced_output:
            rows = _measure_run(suite, fenced_output, options)
        rows = _record_run(fenced_output, rows)  # In the block, a closed stdout would be a storage error.
    except Exception as error:  # The run is unattended, so every error is posted.
        if webhook:
            webhook.post_problems(None, [_format_error(error)])
        raise
    if (problems := regression.list_problems(rows)) and webhook:
        webhook.post_problems(rows[0]["run"], problems)
    return EXIT_FAILURE if problems else EXIT_SUCCESS


def _measure_run(suite: Suite, output: OutputDirectory, options: NightlyOptions) -> list[Row]:
    """Measure `suite`, and return the new run's `HISTORY` rows."""
    started_at = datetime.now(UTC)
    run_name = f"{started_at:%Y%m%dT%H%M%S}.{started_at.microsecond // 1000:03d}Z"
    run_columns = {
        **dict.fromkeys(HISTORY.schema.names),
        "run": run_name,
        "started_at": started_at,
        "stale_at": started_at + timedelta(hours=suite.stale_after_hours),
        **history.compute_version_columns(),
    }
    return [run_columns | row for row in _measure_cases(suite, output, run_name, options)]


def _measure_cases(suite: Suite, output: OutputDirectory, run: str, options: NightlyOptions) -> list[Row]:
    """Return a row per case and metric. A failure also becomes a row, so that the history has no gap."""
    baseline = read_baseline(output)
    try:
        with enforce_timeout(suite.deadline_minutes):
            cases, errors = _prepare_cases(suite, output)
            items = [item for case in cases.values() for item in case.items]
            results = measure_items(items, output.root / _RUNS_DIRECTORY / run, options) if items else {}
    except Exception as error:
        return [{"verdict": "failed", "error": _format_error(error)}]

    rows: list[Row] = []
    for name in suite.cases:
        if name in errors:
            rows.append({"part": name, "verdict": "failed", "error": errors[name]})
            continue
        case, result = cases[name], results[name]
        case_columns = {
            "part": name,
            "part_digest": case.digest,
            "weights_sha256": case.weights_sha256,
            "checkpoint_step": case.checkpoint_step,
        }
        if isinstance(result, str):
            rows.append(case_columns | {"verdict": "failed", "error": escape_surrogates(result)})
            continue
        # A metric of the baseline that can no longer be measured is a regression, so it needs a row.
        baseline_values = baseline.get_values(name, case.digest) if baseline else {}
        for metric in (metric for metric in METRICS if metric in result or metric in baseline_values):
            row = {**case_columns, "metric": metric, "value": result.get(metric)}
            rows.append(row | regression.compare_with_baseline(row, baseline, suite.tolerances[name]))
    return rows


def _record_run(output: OutputDirectory, rows: list[Row]) -> list[Row]:
    """Store and print a run's `rows`. Return them, with the verdict `first` if they set the baseline."""
    try:
        # `--accept` or an overlapping run may have written a baseline during the measurements.
        baseline = read_baseline(output)
        initial_baseline = _build_initial_baseline(output, rows) if baseline is None else None
        if initial_baseline:
            rows = [row | {"verdict": "first"} for row in rows]
            write_baseline(output, initial_baseline)
        history.append_run(output, rows)
        write_page(output, baseline or initial_baseline)
    except OSError as error:
        message = redact_credentials(f"cannot write to the output {output.root}: {error}")
        raise RunAbortedError("; ".join([message, *regression.list_problems(rows)])) from None
    finally:
        print(regression.format_run(rows))
    if initial_baseline:
        print("It is the first complete run in this output, so it is now the baseline.")
    print(f"Trend page: {output.root / PAGE}")
    return rows


def _build_initial_baseline(output: OutputDirectory, rows: list[Row]) -> Baseline | None:
    """Return `rows` as a baseline if they are the first complete run. A lost baseline is never replaced."""
    with suppress(StartupError):
        earlier_runs = (history.read_run(output, name) for name in history.list_run_names(output))
        if all(any(row["error"] for row in run) for run in earlier_runs):
            return Baseline.from_rows(rows)
    return None


def _prepare_cases(suite: Suite, output: OutputDirectory) -> tuple[dict[str, PreparedCase], dict[str, str]]:
    """Return the runnable cases of `suite` and the error messages of the others, both by case name."""
    cases, errors = {}, {}
    for name in suite.cases:
        try:
            cases[name] = prepare_case(suite, name, output.root)
        except StartupError as error:
            errors[name] = _format_error(error)
    return cases, errors


def _format_error(error: Exception) -> str:
    is_expected = isinstance(error, StartupError | RunAbortedError)
    message = str(error) if is_expected else f"{type(error).__name__}: {error}"
    return escape_surrogates(redact_credentials(message))


def _validate_output(options: NightlyOptions) -> OutputDirectory:
    """Return the output of `options`, checked as by `open_output`, but without writing to it."""
    output = OutputDirectory(locate_output(options))
    with translate_storage_errors(f"read the output {output.root}"):
        validation.check_no_foreign_files(_PRODUCER, output)
        validation.check_same_job(_PRODUCER, output)
    return output


def _print_dry_run(options: NightlyOptions) -> int:
    """Print each case's item count or error, and return the exit status."""
    cases, errors = _prepare_cases(read_suite(options.input), _validate_output(options))
    for name, case in cases.items():
        print(f"{name}: {formatting.format_count(len(case.items), 'measurement')}")
        if problem := next((item.problem for item in case.items if item.problem), None):
            errors[name] = problem
    for name, error in errors.items():
        print(f"{name} would fail: {error}")
    print("Nothing was written.")
    return EXIT_FAILURE if errors else EXIT_SUCCESS


def _accept_run(options: NightlyOptions, run_name: str) -> int:
    """Make the run `run_name` the baseline, and return the exit status."""
    output = _validate_output(options)
    with translate_storage_errors(f"use the output {output.root}"):
        names = history.list_run_names(output)
        if not names or run_name not in (LATEST_RUN, *names):
            hint = f"the latest is {names[-1]}" if names else "its history is empty"
            raise StartupError(f"--accept={run_name}: no such run in {output.root}; {hint}")
        rows = history.read_run(output, names[-1] if run_name == LATEST_RUN else run_name)
        baseline = Baseline.from_rows(rows)
        if not options.dry_run:
            write_baseline(output, baseline)
            write_page(output, baseline)
    print(f"Run {baseline.run} {'would be' if options.dry_run else 'is now'} the baseline.")
    return EXIT_SUCCESS
