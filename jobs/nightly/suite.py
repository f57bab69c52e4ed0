"""The suite file. A table such as [stabilize.NAME] is a case, called a `part` in outputs and messages."""

import json
import posixpath
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from urllib.parse import quote, urlsplit

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator, model_validator

from cluster.errors import StartupError, is_uri, redact_credentials
from cluster.storage import parse_location, translate_storage_errors
from jobs.command.config_file import parse_toml
from jobs.nightly.options import DEFAULT_SUITE
from jobs.nightly.regression import CLEANER_METRICS, METRICS, STABILIZER_METRICS, TRACKER_METRICS
from trackclean.config import CleanConfig
from trackclean.faults import NoiseType
from trackclean.tracking.naming import SIAMFC
from vstab.config import StabilizerConfig

_METRICS_BY_KIND = {"stabilize": STABILIZER_METRICS, "clean": CLEANER_METRICS, "track": TRACKER_METRICS}
_KEYS_OUTSIDE_DIGEST = {"weights", "training_run", "input", "sequences", "tolerances"}
"""The weights are under test, and the data enters a case's digest by content instead of by location."""
_MESSAGES_BY_ERROR_TYPE = {
    "extra_forbidden": "unknown key",
    "unexpected_keyword_argument": "unknown option",
    **dict.fromkeys(("model_type", "dict_type"), "expected a table; a part starts like [stabilize.NAME]"),
}

type _NonEmptyString = Annotated[str, Field(min_length=1)]


class _StrictModel(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, frozen=True, allow_inf_nan=False)


class _ModelWithTolerances(_StrictModel):
    tolerances: dict[str, Annotated[float, Field(ge=0)]] = {}

    @field_validator("tolerances")
    @classmethod
    def _check_metric_names(cls, tolerances: dict[str, float]) -> dict[str, float]:
        if unknown := [name for name in tolerances if name not in METRICS]:
            raise ValueError(f"unknown metric {unknown[0]}; expected one of {', '.join(METRICS)}")
        return tolerances


class SyntheticInput(_StrictModel):
    count: int = Field(1, ge=1, le=1000)
    frames: int = Field(60, ge=10, le=10_000)
    width_px: int = Field(480, ge=160, le=3840, multiple_of=32)

    @property
    def size_px(self) -> tuple[int, int]:
        return self.width_px, self.width_px * 9 // 16


class SuiteCase(_ModelWithTolerances):
    input: _NonEmptyString | None = None
    generated: SyntheticInput | None = None

    @model_validator(mode="after")
    def _check_input_source(self) -> Self:
        if (self.input is None) == (self.generated is None):
            raise ValueError("set exactly one of input and generated")
        return self


class _CaseWithWeights(SuiteCase):
    weights: _NonEmptyString | None = None
    training_run: _NonEmptyString | None = None

    @model_validator(mode="after")
    def _check_weights_source(self) -> Self:
        if self.weights and self.training_run:
            raise ValueError("set weights or training_run, not both")
        return self


class LabelledCase(SuiteCase):
    split: Literal["auto", "test", "benchmark", "val", "train", "all"] = "auto"
    sequences: _NonEmptyString | None = None


class StabilizeCase(_CaseWithWeights):
    options: StabilizerConfig = StabilizerConfig()
    speed_repeats: int = Field(3, ge=0, le=100)

    @model_validator(mode="after")
    def _check_options(self) -> Self:
        if self.options.weights:
            raise ValueError("options.weights is not allowed; set the part's weights key instead")
        return self


class CleanCase(LabelledCase):
    options: CleanConfig = CleanConfig()
    faults: tuple[NoiseType, ...] = Field(("mixed",), min_length=1)
    seeds: int = Field(1, ge=1, le=100)

    @model_validator(mode="after")
    def _check_options(self) -> Self:
        if self.options.labels_only or self.options.flag_only:
            raise ValueError("options.labels_only and options.flag_only must be false: they disable repairs")
        return self


class TrackCase(LabelledCase, _CaseWithWeights):
    tracker: _NonEmptyString

    @model_validator(mode="after")
    def _check_tracker_weights(self) -> Self:
        if (self.tracker == SIAMFC) != bool(self.weights or self.training_run):
            relation = "requires" if self.tracker == SIAMFC else "does not accept"
            raise ValueError(f"tracker {self.tracker} {relation} weights or training_run")
        return self


class _SuiteFile(_ModelWithTolerances):
    deadline_minutes: float = Field(120, gt=0, le=10_000)
    stale_after_hours: float = Field(36, gt=0, le=10_000)
    stabilize: dict[str, StabilizeCase] = {}
    clean: dict[str, CleanCase] = {}
    track: dict[str, TrackCase] = {}


@dataclass(frozen=True, kw_only=True)
class Suite:
    """A validated suite file. The dictionaries are keyed by case name, such as stabilize.NAME."""

    source: str = field(repr=False)
    deadline_minutes: float
    stale_after_hours: float
    cases: dict[str, SuiteCase]
    definitions: dict[str, dict[str, Any]]
    """The explicit settings that enter each case's digest. Defaults are code, and so under test."""
    tolerances: dict[str, dict[str, float]]

    def resolve_path(self, path_or_uri: str) -> str:
        """Resolve a relative `path_or_uri` against the directory of `source`, keeping its URI query."""
        if is_uri(path_or_uri) or path_or_uri.startswith(("/", "~/")):
            return path_or_uri
        if not is_uri(self.source):
            return str(parse_location(self.source).parent / path_or_uri)
        uri = urlsplit(self.source, allow_fragments=False)
        path = posixpath.normpath(posixpath.join(posixpath.dirname(uri.path), quote(path_or_uri)))
        return uri._replace(path=path).geturl()


def read_suite(path_or_uri: str) -> Suite:
    """Return the suite at `path_or_uri`, or raise `StartupError`. Its inputs and weights are not opened."""
    source = str(Path(__file__).with_name("default.toml")) if path_or_uri == DEFAULT_SUITE else path_or_uri
    file = parse_location(source)
    with translate_storage_errors(f"read the suite {file}"):
        # Only in JSON mode does strict validation accept a table for a dataclass and a list for a tuple.
        text = json.dumps(parse_toml(file.read_bytes(), file), default=str)
    try:
        model, raw_values = _SuiteFile.model_validate_json(text), json.loads(text)
    except ValidationError as error:
        raise StartupError(redact_credentials(f"{file}: {_format_validation_error(error)}")) from None

    cases, definitions = {}, {}
    for kind, metrics in _METRICS_BY_KIND.items():
        for name, case in getattr(model, kind).items():
            case_name, table = f"{kind}.{name}", raw_values[kind][name]
            if invalid := sorted(case.tolerances.keys() - metrics.keys()):
                problem = f"{invalid[0]} is not a metric of {case_name}"
                raise StartupError(f"{file}: {problem}; expected one of {', '.join(metrics)}")
            cases[case_name] = case
            definitions[case_name] = {key: table[key] for key in table.keys() - _KEYS_OUTSIDE_DIGEST}
    if not cases:
        raise StartupError(f"{file}: expected at least one [stabilize.NAME], [clean.NAME] or [track.NAME]")
    return Suite(
        source=source,
        deadline_minutes=model.deadline_minutes,
        stale_after_hours=model.stale_after_hours,
        cases=cases,
        definitions=definitions,
        tolerances={name: model.tolerances | case.tolerances for name, case in cases.items()},
    )


def _format_validation_error(error: ValidationError) -> str:
    return "; ".join(
        f"{'.'.join(map(str, detail['loc']))}: "
        f"{_MESSAGES_BY_ERROR_TYPE.get(detail['type'], detail['msg'].removeprefix('Value error, '))}"
        for detail in error.errors()
    )
