"""Reading a manifest of clips: one path per line, or a table with a column of paths."""

import csv
import io
from itertools import chain

from cluster.errors import StartupError
from cluster.storage import Location
from jobs.command.config_file import decode_text
from vstab.video.filenames import get_suffix, is_video_name

_TABLE_SUFFIXES = (".csv", ".tsv")
MANIFEST_SUFFIXES = (".txt", ".lst", ".list", ".m3u", *_TABLE_SUFFIXES)
_UNAMBIGUOUS_HEADERS: tuple[str, ...] = ("path", "filepath", "videopath", "uri", "url")
_PATH_HEADERS = (*_UNAMBIGUOUS_HEADERS, "source", "file", "filename", "video", "clip")
"""In order of preference, in lower case and without spaces or punctuation."""
_DELIMITERS = ",\t;|"


def read_manifest(manifest: Location) -> list[str]:
    """Return the paths and URIs in `manifest` as written, in order, skipping blank lines and comments."""
    text = decode_text(manifest.read_bytes(), manifest).removesuffix("\x1a")  # The DOS end-of-file marker.
    is_table = get_suffix(manifest.name) in _TABLE_SUFFIXES
    comment_prefixes = ("# ", "sep=") if is_table else "#"  # A table's first header is often "#".
    lines = [line for line in io.StringIO(text, newline=None) if not line.startswith(comment_prefixes)]
    cells = _parse_path_column(lines, manifest) if is_table else lines
    return [entry for cell in cells if (entry := _strip_quotes(cell.strip()))]


def _parse_path_column(lines: list[str], manifest: Location) -> list[str]:
    """Return the path column, using the first delimiter that yields a header, or else a column of videos."""
    try:
        tables = [list(csv.reader(lines, delimiter=each, skipinitialspace=True)) for each in _DELIMITERS]
    except csv.Error as error:
        raise StartupError(f"{manifest}: not a table: {error}") from None
    tables = [[row for row in rows if any(row)] for rows in tables]
    headerless = tables[:-1]  # Titles often contain `|`, so it is a delimiter only if it yields a header.
    for cells in chain(map(_find_column_by_header, tables), map(_find_video_column, headerless)):
        if cells is not None:
            return cells
    if not any(cell for rows in headerless for row in rows for cell in row[1:]):
        return [row[0] for row in max(headerless, key=lambda rows: sum(map(len, rows)))]
    raise StartupError(f"{manifest}: cannot identify the column of clip paths; give it the header `path`")


def _find_column_by_header(rows: list[list[str]]) -> list[str] | None:
    """Return the cells below a path header, ignoring title rows. After a video name, `video` is no header."""
    candidates = _PATH_HEADERS
    for row_index, row in enumerate(rows):
        if any(map(is_video_name, row)):
            if row_index:
                return None
            candidates = _UNAMBIGUOUS_HEADERS  # This first row may be a title.
            continue
        names = ["".join(filter(str.isalnum, cell.lower())) for cell in row]
        if header := next((name for name in candidates if name in names), None):
            column = names.index(header)
            return ["".join(cells[column : column + 1]) for cells in rows[row_index + 1 :] if cells != row]
    return None


def _find_video_column(rows: list[list[str]]) -> list[str] | None:
    """Return the only column that starts with a video name. Ragged rows may be names with a delimiter."""
    if len({len(row) for row in rows}) != 1 or len(rows[0]) == 1:
        return None
    columns = [list(cells) for cells in zip(*rows, strict=True) if is_video_name(cells[0])]
    return columns[0] if len(columns) == 1 else None


def _strip_quotes(cell: str) -> str:
    """Remove the quotes that a file manager's "Copy as path" adds."""
    return cell[1:-1] if len(cell) > 1 and cell[0] == cell[-1] and cell[0] in "\"'" else cell
