"""The text that a dry run and a finished run print."""

from collections.abc import Iterator
from functools import partial

from cluster import formatting
from cluster.driver import select_items_to_run
from cluster.output.cleanup import has_same_source
from cluster.output.layout import RUN_REPORT, SUPERSEDED, TABLES
from cluster.plan import Plan
from cluster.status import Summary

_MAX_PRINTED_FAILURES = 50
_MAX_PRINTED_PATHS = 5


def describe_plan(plan: Plan, sample: int | None) -> str:
    """Return a dry run's text: a line for each item of `plan` or of its `sample`, then the totals."""
    items, noun = select_items_to_run(plan, sample), plan.job.noun
    runnable = [item for item in items if not item.problem and not item.auxiliary]
    problems = [item.problem for item in items if item.problem]
    lines = [f"would do: {item.key} ({formatting.format_size(item.size_bytes)})" for item in runnable]
    lines += [f"would fail: {problem}" for problem in problems]
    lines += [f"would move to {SUPERSEDED}/: {path}" for path in plan.cleanup.superseded_paths]
    for item in items:
        if paths := {
            path
            for record in plan.retained.get(item.key, ())
            for path in record.product_paths
            if path in plan.edited_paths or not has_same_source(record, item)
        }:
            names = formatting.join_truncated(sorted(paths), _MAX_PRINTED_PATHS, ", ")
            lines.append(f"would move to {SUPERSEDED}/: {names} (unless the new file is identical)")
    if plan.restored_count:
        lines.append(
            f"would restore from {SUPERSEDED}/: {formatting.format_count(plan.restored_count, noun)}"
        )
    lines += _describe_older_results(plan.older_count, noun)
    lines.append(
        f"{formatting.format_count(plan.listed_count, noun)}: {len(runnable):,} to do "
        f"({formatting.format_size(sum(item.size_bytes for item in runnable))}), "
        f"{plan.already_done_count:,} already done, {len(problems):,} would fail. Nothing was written."
    )
    return "\n".join(lines)


def describe_run(plan: Plan, summary: Summary) -> str:
    """Return the text that reports `summary`, the result of executing `plan`."""
    return "\n".join(_generate_run_lines(plan, summary))


def _generate_run_lines(plan: Plan, summary: Summary) -> Iterator[str]:
    job, root = plan.job, plan.output.root
    format_items = partial(formatting.format_count, noun=job.noun)
    remaining = f", {summary.remaining_count:,} left for the full run" if summary.remaining_count else ""
    yield (
        f"{format_items(summary.listed_count)}: {summary.succeeded_count:,} done now, "
        f"{summary.already_done_count:,} already done, {len(summary.failures):,} failed{remaining} "
        f"({formatting.format_duration(summary.elapsed_s)})"
    )
    yield from (f"  failed: {error}" for _, error in sorted(summary.failures.items())[:_MAX_PRINTED_FAILURES])
    if (omitted_count := len(summary.failures) - _MAX_PRINTED_FAILURES) > 0:
        yield f"  and {omitted_count:,} more, in the {job.tables[0].name} table"
    if summary.unlisted_count:
        yield f"The output also holds {format_items(summary.unlisted_count)} from other inputs."
    if paths := [path.split("/", 1)[1] for path in summary.superseded_paths]:
        files = formatting.format_count(len(paths), "outdated or edited file")
        names = formatting.join_truncated(paths, _MAX_PRINTED_PATHS, ", ")
        yield f"Moved {files} to {root / SUPERSEDED}: {names}"
    if count := summary.restored_count:
        yield f"Restored the results of {format_items(count)} from {SUPERSEDED}/: the sources exist again."
    if count := summary.outdated_count:
        yield (
            f"The earlier results of {format_items(count)} are kept until a run replaces them. "
            "They do not reflect this run's options or sources."
        )
    if count := summary.linked_count:
        yield (
            f"The frames of {format_items(count)} are still links, through which "
            "the source can be changed. Free enough space for copies, and run again."
        )
    yield from _describe_older_results(summary.older_count, job.noun)
    if projection := summary.projection:
        yield (
            f"Projected for the whole input, from {format_items(projection.measured_items)}: "
            f"{formatting.format_duration(projection.cpu_s)} of CPU time, "
            f"{formatting.format_size(projection.output_bytes)} of storage."
        )
        if projection.remaining_s and summary.cpu_count:
            cpus = formatting.format_count(summary.cpu_count, "CPU")
            yield f"The rest would take about {formatting.format_duration(projection.remaining_s)} on {cpus}."
    yield f"Results are in {root}: {'/, '.join(job.product_directories)}/, {TABLES}/ and {RUN_REPORT}"


def _describe_older_results(older_count: int, noun: str) -> Iterator[str]:
    if older_count:
        yield (
            f"{formatting.format_count(older_count, noun)} made by an older version of the algorithm "
            f"{'is' if older_count == 1 else 'are'} kept. To redo them, run again with --overwrite."
        )
