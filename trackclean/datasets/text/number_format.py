"""Formats new values like the existing numbers of their file."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import mode
from typing import Self

import numpy as np

from trackclean.datasets.text.parser import NumberFile, split_fields, strip_comment

_SAMPLE_ROW_COUNT = 200
_MAX_VARIABLE_DECIMALS = 4
_NUMBER_PARTS = re.compile(r"[\"']?[+-]?[0-9]*([.,]?)([0-9]*)(?:([eE])[+-]?[0-9]+)?[\"']?")


@dataclass(frozen=True, kw_only=True)
class NumberFormat:
    """The field separator and the number notation of a file."""

    separator: str
    decimal_mark: str
    decimals: int
    notation: str
    """A `format` type: f, e or E."""
    min_decimals: int
    """Trailing zeros are stripped down to this many decimals."""

    @classmethod
    def from_rows(cls, file: NumberFile, rows: np.ndarray, columns: Sequence[int]) -> Self:
        """Infer the format of `columns` from `rows`. Other columns, such as MOT's visibility, may differ."""
        sample_rows = rows[:: max(1, len(rows) // _SAMPLE_ROW_COUNT)]
        sample = [split_fields(file.get_row_text(row)) for row in sample_rows]
        texts = [fields.texts[column] for fields in sample for column in columns]
        numbers = [match for text in texts if (match := _NUMBER_PARTS.fullmatch(text))]
        decimals = [len(number[2]) for number in numbers] or [0]
        return cls(
            separator=mode([fields.separators[0] for fields in sample] or [","]),
            decimal_mark=mode([number[1] for number in numbers if number[1]] or ["."]),
            decimals=max(min(decimals), min(max(decimals), _MAX_VARIABLE_DECIMALS)),
            notation=mode([number[3] or "f" for number in numbers] or ["f"]),
            min_decimals=min(decimals),
        )

    def round_values(self, values: np.ndarray) -> np.ndarray:
        """Return `values` as they would be read back. Adding 0 converts -0 to 0."""
        return np.array([float(f"{value:.{self.decimals}{self.notation}}") for value in values]) + 0.0

    def replace_fields(self, line: str, columns: Sequence[int], values: np.ndarray) -> str:
        """Return `line` with `values` in `columns`, which are appended if missing. Other text is kept."""
        content = strip_comment(line)
        texts, separators = split_fields(content)
        missing_count = max(0, max(columns) + 1 - len(texts))
        texts, separators = texts + [""] * missing_count, [*separators, *[self.separator] * missing_count, ""]
        for column, value in zip(columns, values, strict=True):
            quote = '"' if texts[column].startswith('"') else ""
            texts[column] = f"{quote}{self._format_value(value)}{quote}"
        return line.replace(content, "".join(map(str.__add__, texts, separators)), 1)

    def _format_value(self, value: float) -> str:
        if np.isnan(value):
            return "NaN"
        text = f"{value:.{self.decimals}{self.notation}}"
        if self.notation == "f" and self.decimals:
            integer, _, fraction = text.partition(".")
            text = f"{integer}.{fraction.rstrip('0').ljust(self.min_decimals, '0')}".rstrip(".")
        return text.replace(".", self.decimal_mark)


INTEGER_FORMAT = NumberFormat(separator=",", decimal_mark=".", decimals=0, notation="f", min_decimals=0)
