"""Reading the text files that users write for a job, and converting a TOML config file to arguments."""

import json
import tomllib
from contextlib import suppress
from dataclasses import is_dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import Any, get_origin, get_type_hints

from cluster.errors import StartupError, redact_argument


def decode_text(content: bytes, name: object) -> str:
    """Decode UTF-8 `content`, or raise `StartupError` with the file's `name`."""
    with suppress(UnicodeDecodeError):
        if b"\0" not in content:  # UTF-16 without a byte-order mark can be valid UTF-8.
            return content.decode("utf-8-sig")
    raise StartupError(f"{name}: not UTF-8 text; save it as UTF-8")


def parse_toml(content: bytes, name: object) -> dict[str, Any]:
    """Parse TOML `content`, or raise `StartupError` with the file's `name`."""
    try:
        return tomllib.loads(decode_text(content, name))
    except tomllib.TOMLDecodeError as error:
        raise StartupError(f"{name}: not valid TOML: {error}") from None


def read_arguments(path: str, options_type: type) -> list[str]:
    """Return the command-line arguments for the TOML file at `path`, validated against `options_type`.

    Keys are option names, with `-` or `_`. Raises `StartupError` for an unknown key or a mistyped value.
    """
    try:
        values = parse_toml(Path(path).expanduser().read_bytes(), path)
    except OSError as error:
        raise StartupError(f"{path}: {error.strerror}") from None

    hints = _collect_option_types(options_type)
    del hints["config"]
    arguments: dict[str, list[str]] = {}
    for key, value in values.items():
        name = key.replace("-", "_")
        if isinstance(value, dict):
            raise StartupError(f"{path}: options must be top-level keys, not under [{key}]")
        if name not in hints:
            suggestions = (f"; did you mean {match}?" for match in get_close_matches(name, hints, n=1))
            raise StartupError(f"{path}: there is no option {key}{''.join(suggestions)}")
        if name in arguments:
            raise StartupError(f"{path}: {name} is given twice")
        _validate_value(value, hints[name], f"{path}: {key}")
        flag = name.replace("_", "-")
        if isinstance(value, bool):
            arguments[name] = [f"--{flag}" if value else f"--no-{flag}"]
        elif isinstance(value, list):
            arguments[name] = [f"--{flag}", *map(str, value)]
        else:
            arguments[name] = [f"--{flag}={value}"]
    return [argument for group in arguments.values() for argument in group]


def _collect_option_types(options_type: type) -> dict[str, Any]:
    hints: dict[str, Any] = {}
    for name, hint in get_type_hints(options_type).items():
        is_group = isinstance(hint, type) and is_dataclass(hint)
        hints |= _collect_option_types(hint) if is_group else {name: hint}
    return hints


def _validate_value(value: Any, hint: Any, location: str) -> None:
    from pydantic import TypeAdapter, ValidationError  # Not needed for `--help`.

    values = [value] if get_origin(hint) is tuple and not isinstance(value, list) else value
    try:
        # Strict JSON mode accepts an array for a tuple and a string for a path, but converts no scalar.
        TypeAdapter(hint).validate_json(json.dumps(values, default=lambda date: {}), strict=True)
    except ValidationError as error:
        expected = " or ".join(entry["msg"].removeprefix("Input should be ") for entry in error.errors()[:2])
        raise StartupError(f"{location} must be {expected}, not {redact_argument(repr(value))}") from None
