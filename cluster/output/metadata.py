"""The settings under which an output's results were computed, and which of them a rerun can keep."""

import json
from collections.abc import Mapping
from pathlib import PurePath
from typing import Any, Literal

from cluster.errors import redact_credentials
from cluster.job import Job, Producer
from cluster.output.layout import RUN_REPORT, SETTINGS, SETTINGS_HISTORY, OutputDirectory, compute_digest

type SettingsHistory = dict[str, dict[str, Any]]
"""`Job.identity` values by their digest."""


def normalize_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return `settings` as they read back from JSON."""
    return json.loads(json.dumps(settings))


def read_settings_history(job: Job, output: OutputDirectory) -> SettingsHistory:
    """Return the settings of `job` and of every earlier run into `output`."""
    latest = (output.read_json(SETTINGS) or {}, normalize_settings(job.identity))
    return (output.read_json(SETTINGS_HISTORY) or {}) | {
        compute_digest(each): each for each in latest if each
    }


def write_settings(producer: Producer, output: OutputDirectory) -> None:
    """Store the settings of `producer` in `output`. A batch job adds the earlier ones to the history."""
    if isinstance(producer, Job) and len(history := read_settings_history(producer, output)) > 1:
        output.write_json(history, SETTINGS_HISTORY)
    output.write_json(producer.identity, SETTINGS)


def list_differences(previous: Mapping[str, Any], current: Mapping[str, Any]) -> list[str]:
    """Return the keys whose values differ between `previous` and `current`, including missing keys."""
    return [name for name in {**current, **previous} if previous.get(name) != current.get(name)]


def list_conflicting_options(job: Job, previous: Mapping[str, Any]) -> list[str]:
    """Return the keys whose values in `previous` prevent `job` from keeping a result. Versions never do."""
    return [
        name
        for name in list_differences(previous, normalize_settings(job.identity))
        if not name.endswith("_version") and (name, previous.get(name)) not in job.migratable_settings.items()
    ]


def is_older_algorithm(job: Job, previous: Mapping[str, Any]) -> bool:
    """Return whether `previous` names another version of code that affects results."""
    return any(
        name.endswith("_version") and not name.endswith("_format_version")
        for name in list_differences(previous, normalize_settings(job.identity))
    )


# run.json: the options, state and statistics of the last run.

FORMAT_VERSION = 1

type State = Literal["running", "stopped", "finished"]


def write_report(
    output: OutputDirectory,
    job: Producer,
    state: State,
    options: Mapping[str, Any],
    versions: Mapping[str, str],
    sections: Mapping[str, Any],
) -> None:
    """Write run.json for `job`, with `options` redacted. `sections` are further keys, such as counts."""
    report = {
        "format_version": FORMAT_VERSION,
        "job": job.name,
        "state": state,
        "options": {name: _redact_value(value) for name, value in options.items()},
        "settings": job.identity,
        "versions": dict(versions),
        **sections,
    }
    output.write_json(report, RUN_REPORT)


def _redact_value(value: Any) -> Any:
    if isinstance(value, tuple):
        return [_redact_value(member) for member in value]
    return redact_credentials(str(value)) if isinstance(value, str | PurePath) else value
