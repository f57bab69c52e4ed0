"""Parsers for the text files of a data set: lines, name lists, settings and rows of numbers."""

import io
import math
import re
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from trackclean.datasets.filesystem import FileSystem
from trackclean.datasets.types import LabelError

MAX_FILE_BYTES = 256 << 20
# A spreadsheet's #N/A or #REF! is an invalid value, which must not be parsed as a comment.
_COMMENT = re.compile(r"(^|\s)#(?!N/A|[A-Z/0]+[!?]).*", re.DOTALL)


def read_lines(file_system: FileSystem, path: str) -> list[str]:
    """Return the lines with their endings and any byte-order mark, so that joining them restores the file."""
    name = file_system.format_path(path)
    try:
        with file_system.open_file(path) as stream:
            if (size_bytes := stream.seek(0, io.SEEK_END)) > MAX_FILE_BYTES:
                raise LabelError(f"{name}: {size_bytes} bytes is larger than the limit of {MAX_FILE_BYTES}")
            stream.seek(0)
            content = stream.read(size_bytes)
        return io.StringIO(content.decode(), newline="").readlines()
    except FileNotFoundError:
        raise LabelError(f"{name}: no such file") from None
    except OSError as error:
        raise LabelError(f"{name}: {error.strerror or error}") from None
    except UnicodeDecodeError as error:
        line_number = content.count(b"\n", 0, error.start) + 1
        raise LabelError.from_line(name, line_number, "not UTF-8 text; save it as UTF-8") from None


def strip_comment(line: str) -> str:
    """Return `line` without its comment, byte-order mark and surrounding whitespace."""
    return _COMMENT.sub("", line.removeprefix("\ufeff")).strip()


def read_names(file_system: FileSystem, path: str) -> frozenset[str]:
    """Return the lower-case names in the list at `path`, such as testing_set.txt, which has one per line."""
    lines = (strip_comment(line).strip("\"',;/ \t").lower() for line in read_lines(file_system, path))
    return frozenset(line.rpartition("/")[2] for line in lines if line)


def read_settings(file_system: FileSystem, path: str) -> dict[str, str]:
    """Return the values of the `key: value` and `key=value` lines at `path`, by lower-case key."""
    lines = map(strip_comment, read_lines(file_system, path))
    pairs = (re.split(r"\s*[:=]\s*", line, maxsplit=1) for line in lines)
    return {pair[0].lower(): pair[1].strip('"') for pair in pairs if len(pair) == 2}


# Rows of numbers with any common separator. The source lines are kept for rewriting.

MAX_VALUE_COUNT = 100_000_000
"""Per file, with every row padded to the longest."""
MAX_MAGNITUDE = 1e9

FRAME_PATTERN = "frame(id|no|number|index|idx)?"
_BOX_PATTERNS = ("x|left|xmin|x0|x1|xtl", "y|top|ymin|y0|y1|ytl", "w|width", "h|height")
_CORNER_OR_CENTRE_PATTERN = "x2|xmax|xbr|right|cx|xc|xcent(er|re)|cent(er|re)x"

_NUMBER = re.compile(r"[+-]?(?:(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:e[+-]?[0-9]+)?|nan)", re.IGNORECASE)
_SEPARATOR = re.compile(r"(\s*,\s*|\s+)")
# With semicolons between fields, a comma is a decimal mark.
_SEMICOLON = re.compile(r"(\s*;\s*)")
_COMMA_DECIMAL = re.compile(r"[+-]?[0-9]+(,[0-9]+)?")
_QUOTED_COMMA = re.compile(r'"[+-]?[0-9]+,[0-9]+(\.[0-9]+)?"')
_DECIMAL, _THOUSANDS = re.compile(r"[0-9]*[.,][0-9]+"), re.compile(r"[1-9][.,][0-9]{3}")
_DELIMITERS = ',; \t"'
_MASK = re.compile(r"m(-?[0-9]+,-?[0-9]+,[0-9]+,[0-9]+)[0-9,]*")


class Fields(NamedTuple):
    """The fields of a line. Interleaving them with `separators` restores its text."""

    texts: list[str]
    separators: list[str]


@dataclass(frozen=True, eq=False)
class NumberFile:
    """A parsed numeric text file. Blank lines, comments and the header are not rows."""

    name: str
    lines: list[str]
    header: list[str]
    """Lower-case column names. Empty if the file has no header."""
    line_numbers: np.ndarray
    """(rows,), from 1."""
    values: np.ndarray
    """(rows, columns). NaN for an empty field, and past the end of a short row."""
    field_counts: np.ndarray
    """(rows,)."""
    is_mask: np.ndarray
    """(rows,): a VOT mask, of which `values` has only the four coordinates of its patch."""

    def __len__(self) -> int:
        return len(self.values)

    def get_row_text(self, row: int) -> str:
        return strip_comment(self.lines[self.line_numbers[row] - 1])

    def check_rows(self, is_invalid: np.ndarray, cause: str) -> None:
        """Raise `LabelError` for the first row where `is_invalid` is set. `cause` may use {field_count}."""
        if is_invalid.any():
            row = int(is_invalid.argmax())
            cause, text = cause.format(field_count=self.field_counts[row]), self.get_row_text(row)
            raise LabelError.from_line(self.name, self.line_numbers[row], f"{cause}: {_quote_text(text)}")

    def has_unsupported_box_header(self) -> bool:
        """Return whether the header names columns that would be misread as a box or as a polygon."""

        def has_column(pattern: str) -> bool:
            return find_column(self.header, pattern) is not None

        has_corners = has_column(_CORNER_OR_CENTRE_PATTERN) or (has_column("x0") and has_column("x1"))
        has_corners = has_corners and not has_column("x3")
        # A header with another field count than the rows may be a title that contains such a word.
        if self.values.shape[1] not in (len(self.header), sum(map(bool, self.header))):
            return has_corners and has_column(_BOX_PATTERNS[0])
        return has_corners or (has_column(_BOX_PATTERNS[0]) and has_column(FRAME_PATTERN))


def read_numbers(file_system: FileSystem, path: str) -> NumberFile:
    """Parse the numeric file at `path`. Raise `LabelError` if it is unreadable or has an invalid field."""
    name, lines = file_system.format_path(path), read_lines(file_system, path)
    file = _parse_uniform_rows(name, lines) or _parse_general_rows(name, lines)
    file.check_rows((np.abs(file.values) > MAX_MAGNITUDE).any(1), f"a magnitude exceeds {MAX_MAGNITUDE:g}")
    return file


def split_fields(content: str) -> Fields:
    parts = (_SEMICOLON if ";" in content else _SEPARATOR).split(content)
    return Fields(parts[::2], parts[1::2])


def find_box_columns(header: list[str]) -> list[int] | None:
    """Return the indices of left, top, width and height in `header`, or None unless it names all four."""
    columns = [column for pattern in _BOX_PATTERNS if (column := find_column(header, pattern)) is not None]
    return columns if len(columns) == len(_BOX_PATTERNS) else None


def find_column(header: list[str], pattern: str) -> int | None:
    names = (re.sub(r"[^a-z0-9]", "", name) for name in header)
    pattern = f"(bb|bbox|box)?({pattern})(px)?"
    return next((index for index, name in enumerate(names) if re.fullmatch(pattern, name)), None)


def _parse_uniform_rows(name: str, lines: list[str]) -> NumberFile | None:
    """Parse equal-length rows with commas or spaces, ten times faster than `_parse_general_rows`."""
    row_count = len(lines)
    while row_count and lines[row_count - 1].isspace():
        row_count -= 1
    if not row_count:
        return None
    delimiter = "," if "," in lines[0] else None
    try:
        values = np.loadtxt(lines[:row_count], delimiter=delimiter, comments=None, ndmin=2)
    except ValueError:
        return None
    if len(values) != row_count or np.isinf(values).any():
        return None
    line_numbers, field_counts = np.arange(row_count) + 1, np.full(row_count, values.shape[1])
    return NumberFile(name, lines, [], line_numbers, values, field_counts, is_mask=np.zeros(row_count, bool))


def _parse_general_rows(name: str, lines: list[str]) -> NumberFile:
    header: list[str] = []
    rows: list[list[float]] = []
    line_numbers, is_mask, columns = [], [], None
    contents = list(map(strip_comment, lines))
    # Between rows, `,,,` is how pandas writes NaN. Before and after them it is a spreadsheet's blank line.
    last_line = max((number for number, text in enumerate(contents, 1) if text.strip(_DELIMITERS)), default=0)
    for line_number, content in enumerate(contents[:last_line], 1):
        if not (content if rows else content.strip(_DELIMITERS)):
            continue
        mask = _MASK.fullmatch(content)
        texts = [text.strip("\"' ") for text in split_fields(mask[1] if mask else content).texts]
        if not rows and _is_header(texts):
            # A column name may contain spaces, unless spaces are the separator.
            separator = next((character for character in ";,\t" if character in content), r"\s+")
            header = [text.strip("\"' ").lower() for text in re.split(separator, content)]
            columns = find_box_columns(header)
            continue
        if columns and len(texts) == len(header):  # The other columns may contain text.
            texts = [text if i in columns or _NUMBER.fullmatch(text) else "" for i, text in enumerate(texts)]
        try:
            rows.append(_parse_fields(texts, content))
        except ValueError as error:
            raise LabelError.from_line(name, line_number, str(error)) from None
        line_numbers.append(line_number)
        is_mask.append(bool(mask))
    _check_thousands_separators(name, {number: contents[number - 1] for number in line_numbers}, columns)
    field_counts = np.array([len(row) for row in rows], int)
    shape = len(rows), field_counts.max(initial=0)
    if (value_count := math.prod(shape)) > MAX_VALUE_COUNT:
        raise LabelError(f"{name}: has {value_count:,} values, more than the limit of {MAX_VALUE_COUNT:,}")
    values = np.full(shape, np.nan)
    values[np.arange(shape[1]) < field_counts[:, None]] = [value for row in rows for value in row]
    return NumberFile(
        name, lines, header, np.array(line_numbers, int), values, field_counts, np.array(is_mask, bool)
    )


def _check_thousands_separators(name: str, contents: dict[int, str], columns: list[int] | None) -> None:
    """Reject 1.210 among semicolon-separated integers, where it is probably a spreadsheet's 1210."""
    decimals = [
        (line_number, text)
        for line_number, content in contents.items()
        if ";" in content
        for column, field in enumerate(content.split(";"))
        if columns is None or column in columns
        for text in _DECIMAL.findall(field)
    ]
    if decimals and all(_THOUSANDS.fullmatch(text) for _, text in decimals):
        line_number, text = decimals[0]
        cause = f"{text} may have a thousands separator; save the numbers without any"
        raise LabelError.from_line(name, line_number, cause)


def _is_header(texts: list[str]) -> bool:
    """Return whether all fields are words. A corrupt first row, or one of `null`s, must not be skipped."""
    words = [text.lower() for text in texts if text]
    is_repeated = len(words) > 1 and len(set(words)) == 1
    return bool(words) and not is_repeated and not any(_NUMBER.match(word) for word in words)


def _parse_fields(texts: list[str], content: str) -> list[float]:
    if ";" in content:
        if "," in content and "." in content:
            raise ValueError(f"both points and commas are used inside numbers: {_quote_text(content)}")
        texts = [text.replace(",", ".") for text in texts]
    elif quoted := _QUOTED_COMMA.search(content):
        raise ValueError(f"{quoted[0]} has a comma inside; use a decimal point and no thousands separator")
    elif "," in content and len(words := content.split()) == 4 and all(map(_COMMA_DECIMAL.fullmatch, words)):
        raise ValueError(f"its commas look like decimal marks; use decimal points: {_quote_text(content)}")
    if any(texts):
        while not texts[-1]:
            texts.pop()
    for text in texts:
        if text and not _NUMBER.fullmatch(text):
            raise ValueError(f"{_quote_text(text)} is not a number")
    return [float(text) if text else math.nan for text in texts]


def _quote_text(text: str) -> str:
    return repr(text if len(text) <= 60 else f"{text[:60]}...")
