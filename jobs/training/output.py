"""A training run's output directory: validation, completion check, backup and data fingerprints."""

import hashlib
from typing import Any

from cluster import formatting
from cluster.errors import StartupError
from cluster.output import validation
from cluster.output.layout import CHECKPOINTS, RUN_REPORT, SETTINGS, STATE, OutputDirectory, get_table_path
from cluster.output.ownership import FencedOutput
from jobs.command.worker_resources import CheckpointStore
from jobs.training.spec import WEIGHTS, TrainSpec
from jobs.training.tables import CURVES

_FINGERPRINTS = f"{STATE}/data.json"
_MAX_LISTED_DIFFERENCES = 5


def is_resumable(spec: TrainSpec, output: OutputDirectory, *, overwrite: bool) -> bool:
    """Return whether `output` has checkpoints or weights that match the settings and data of `spec`.

    Raises `StartupError` if writing would be unsafe, or would replace another run without `overwrite`.
    """
    sources = [source for item in spec.items for source in item.sources]
    validation.check_sources_outside_output(spec, output, sources)
    validation.check_no_foreign_files(spec, output)
    validation.check_same_job(spec, output)
    if not CheckpointStore(output).list_filenames() and not (output.root / WEIGHTS).exists():
        return False
    try:
        validation.check_same_settings(spec, output)
        _check_same_data(spec, output)
    except StartupError:
        if overwrite:
            return False
        raise
    return True


def is_finished(output: OutputDirectory) -> bool:
    """Return whether run.json records a finished run, whose weights and curves are still in `output`."""
    report = output.read_json(RUN_REPORT) or {}
    return (
        report.get("state") == "finished"
        and all((output.root / path).exists() for path in (WEIGHTS, get_table_path(CURVES.name)))
        and report.get("weights") == describe_weights(output)
    )


def describe_weights(output: OutputDirectory) -> dict[str, Any]:
    content = (output.root / WEIGHTS).read_bytes()
    return {"file": WEIGHTS, "sha256": hashlib.sha256(content).hexdigest(), "bytes": len(content)}


def back_up_earlier_run(output: FencedOutput) -> None:
    """Move the earlier run's files to the backup directory, where they form a complete output.

    Its weights also remain until the new weights replace them. run.json is moved before the new
    settings are written, so that after a kill no weights or checkpoint are attributed to the new run.
    """
    is_complete = is_finished(output)
    for path in (SETTINGS, _FINGERPRINTS, *[WEIGHTS] * is_complete):
        if (output.root / path).exists():
            output.copy_file(output.root / path, f"{output.backup_directory}/{path}")
    checkpoint_paths = [f"{CHECKPOINTS}/{name}" for name in sorted(CheckpointStore(output).list_filenames())]
    output.move_to_backup([RUN_REPORT, get_table_path(CURVES.name), *checkpoint_paths])


def write_fingerprints(spec: TrainSpec, output: OutputDirectory) -> None:
    """Store each item's full fingerprint, which replaces a `directory_fingerprint` of version 0.2.0."""
    if output.read_json(_FINGERPRINTS) != (fingerprints := _get_fingerprints(spec)):
        output.write_json(fingerprints, _FINGERPRINTS)


def _get_fingerprints(spec: TrainSpec) -> dict[str, str]:
    return {item.key: item.fingerprint for item in spec.items}


def _check_same_data(spec: TrainSpec, output: OutputDirectory) -> None:
    stored, current = output.read_json(_FINGERPRINTS) or {}, _get_fingerprints(spec)
    for item in spec.items:
        if item.directory_fingerprint and stored.get(item.key) == item.directory_fingerprint:
            stored[item.key] = item.fingerprint
    differences = [
        f"{key} was {'added' if key not in stored else 'removed' if key not in current else 'modified'}"
        for key in sorted({*stored, *current})
        if stored.get(key) != current.get(key)
    ]
    if differences:
        listing = formatting.join_truncated(differences, _MAX_LISTED_DIFFERENCES, "; ")
        raise StartupError(
            f"{output.root} contains a run on different data: {listing}. "
            "Use the earlier input, another output directory, or --overwrite to replace the run"
        )
