"""The decisions file that a report's review page saves, and its copy stored in an output."""

import json
import math
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, StrictInt, TypeAdapter, ValidationError, model_validator
from pydantic.dataclasses import dataclass

from cluster.errors import StartupError
from cluster.output.layout import STATE, OutputDirectory
from cluster.storage import Location, escape_surrogates, translate_storage_errors

FORMAT_VERSION = 1
_STORED_PATH = f"{STATE}/decisions.json"
_MAX_COORDINATE_PX = 1e6

type Box = Annotated[
    list[Annotated[float, Field(strict=True, allow_inf_nan=False)]], Field(min_length=4, max_length=4)
]


@dataclass(frozen=True, kw_only=True)
class Decision:
    """A reviewer's decision on one row. Boxes are left, top, width and height, as in the label file."""

    sequence: Annotated[str, AfterValidator(escape_surrogates)]
    frame: StrictInt
    action: Literal["accept", "reject", "redraw"]
    original: Box | None
    """The row's box when it was reviewed."""
    box: Box | None = None
    """The box to write, regardless of the cleaner's options. None for `reject`."""

    @model_validator(mode="after")
    def _validate_box(self) -> Self:
        if self.action == "reject":
            object.__setattr__(self, "box", None)
        elif not self.box or min(self.box[2:]) <= 0 or max(map(abs, self.box)) > _MAX_COORDINATE_PX:
            raise ValueError(
                f"box must have an area and be within {_MAX_COORDINATE_PX:.0f} px, not {self.box}"
            )
        return self


def parse_finite_box(values: Iterable[float | None]) -> Box | None:
    """Return `values` as a box, or None unless four are finite: JSON cannot represent NaN or infinity."""
    box = [float(value) for value in values if value is not None and math.isfinite(value)]
    return box if len(box) == 4 else None


def serialize_decisions(decisions: Sequence[Decision]) -> dict[str, Any]:
    """Return the JSON content of a decisions file with `decisions`."""
    return {"format_version": FORMAT_VERSION, "decisions": list(map(asdict, decisions))}


def read_decisions(file: Location) -> list[Decision]:
    """Return the decisions in `file`, sorted by sequence and frame. Raise `StartupError` if it is invalid."""
    with translate_storage_errors(f"read the decisions {file}"):
        content = file.read_bytes()
    try:
        document = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise StartupError(f"{file}: not valid JSON: {error}") from None
    if not isinstance(document, dict) or not isinstance(document.get("decisions"), list):
        raise StartupError(f"{file}: not a decisions file; expected a JSON object with a `decisions` list")
    if (version := document.get("format_version")) != FORMAT_VERSION:
        raise StartupError(f"{file}: format_version must be {FORMAT_VERSION}, not {version!r}")
    try:
        decisions = TypeAdapter(list[Decision]).validate_python(document["decisions"])
    except ValidationError as error:
        detail = error.errors()[0]
        index, *fields = detail["loc"]
        cause = detail["msg"].removeprefix("Value error, ")
        if fields:
            value_suffix = "" if detail["type"] == "missing" else f", not {detail['input']!r}"
            cause = f"{fields[0]}: {cause}{value_suffix}"
        raise StartupError(f"{file}: decision {int(index) + 1}: {cause}") from None
    by_row: dict[tuple[str, int], Decision] = {}
    for number, decision in enumerate(decisions, 1):
        if by_row.setdefault((decision.sequence, decision.frame), decision) != decision:
            row = f"{decision.sequence} frame {decision.frame}"
            raise StartupError(f"{file}: decision {number}: {row} has another, conflicting decision")
    return [by_row[row] for row in sorted(by_row)]


def read_stored_decisions(output: Location) -> list[Decision]:
    """Return the decisions that an earlier run stored in `output`, if any."""
    with translate_storage_errors(f"read the output {output}"):
        return read_decisions(output / _STORED_PATH) if (output / _STORED_PATH).exists() else []


def store_decisions(output: Location, decisions: Sequence[Decision]) -> None:
    OutputDirectory(output).write_json(serialize_decisions(decisions), _STORED_PATH)
