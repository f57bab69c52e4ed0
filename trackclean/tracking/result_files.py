"""Reads and formats tracker results in the file layouts of the benchmarks' toolkits."""

import posixpath
import re
from collections import defaultdict
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from trackclean.datasets.filesystem import LOCAL_FILE_SYSTEM, FileSystem
from trackclean.datasets.layouts import got10k, otb, vot
from trackclean.datasets.sequence import LabelledSequence
from trackclean.datasets.text.boxes import BoxFile, Dialect
from trackclean.datasets.text.parser import read_numbers
from trackclean.datasets.types import LabelError, Video

_VOT_EXPERIMENT = "unsupervised"
_VOT_START_CODE = "1"


class ResultPaths(NamedTuple):
    """The result files of one sequence."""

    runs: tuple[str, ...]
    """One box file per repetition."""
    seconds: str | None


def get_result_paths(video: Video, name: str) -> tuple[str, str]:
    """Return the box and time file paths of the sequence `name`, relative to a tracker's directory."""
    name = _get_toolkit_name(video, name)
    if video.layout not in (got10k.NAME, vot.NAME):
        return f"{name}.txt", f"times/{name}_time.txt"
    stem = posixpath.join(_VOT_EXPERIMENT * (video.layout == vot.NAME), name, posixpath.basename(name))
    return f"{stem}_001.txt", f"{stem}_time.txt"


def format_results(sequence: LabelledSequence, boxes: np.ndarray, seconds: np.ndarray) -> dict[str, str]:
    """Return the text of the box and time files of `sequence`, keyed by relative path."""
    file_boxes = boxes + _build_dialect(sequence).offset_px
    rows = [",".join(f"{value:.3f}" for value in box) for box in file_boxes]
    if sequence.video.layout == vot.NAME:
        rows[0] = _VOT_START_CODE
    texts = ("\n".join(rows) + "\n", "".join(f"{value:.8f}\n" for value in seconds))
    return dict(zip(get_result_paths(sequence.video, sequence.name), texts, strict=True))


def read_boxes(
    path: str, sequence: LabelledSequence, file_system: FileSystem = LOCAL_FILE_SYSTEM
) -> np.ndarray:
    """Return the boxes at `path` in the coordinates of `sequence.track`, or raise `LabelError`."""
    dialect = _build_dialect(sequence)
    file = BoxFile.from_path(file_system, path, dialect)
    if dialect.allows_vot_regions:
        is_reset = (file.numbers.field_counts == 1) & (file.numbers.values[:, 0] == 2)
        file.numbers.check_rows(is_reset, "the tracker failed and was reset, so the run is not one-pass")
    return file.boxes - dialect.offset_px


def read_seconds(path: str | None, file_system: FileSystem = LOCAL_FILE_SYSTEM) -> np.ndarray:
    """Return all positive frame times at `path`. Empty if it is unreadable, since no score needs them."""
    if path is not None:
        with suppress(LabelError):
            values = read_numbers(file_system, path).values
            return values[values > 0]
    return np.empty(0)


class ResultIndex:
    """Looks up result files in the directory `path`, ignoring case and the separator before a number."""

    def __init__(self, path: str, file_system: FileSystem = LOCAL_FILE_SYSTEM) -> None:
        self._path, self._file_system = path, file_system
        self._listings: dict[str, dict[str, list[str]]] = {}

    def find_results(self, video: Video, name: str) -> ResultPaths:
        """Return the files of the sequence `name`. Raise `LabelError` if they are missing or ambiguous."""
        for candidate in dict.fromkeys([name, _get_toolkit_name(video, name)]):
            if boxes := self._find_path(f"{candidate}.txt"):
                seconds = self._find_path(f"times/{candidate}_time.txt")
                return ResultPaths((boxes,), seconds or self._find_path(f"{candidate}_time.txt"))
            stem = posixpath.basename(candidate)
            for directory in (candidate, f"{_VOT_EXPERIMENT}/{candidate}"):
                if (path := self._find_path(directory)) and (runs := self._list_run_files(path, stem)):
                    return ResultPaths(runs, self._find_path(f"{directory}/{stem}_time.txt"))
        raise self._build_missing_error(name, get_result_paths(video, name)[0])

    def find_mot_results(self, name: str) -> ResultPaths:
        """Return the files of all tracks of the MOT video `name`. Raise `LabelError` if there is none."""
        directory = self._find_path(name)
        if not directory or not (files := self._file_system.list_directory(directory).files):
            raise self._build_missing_error(name, f"{name}/1.txt")
        return ResultPaths(tuple(posixpath.join(directory, file) for file in files), None)

    def _build_missing_error(self, name: str, example: str) -> LabelError:
        directory = self._file_system.format_path(self._path)
        return LabelError(f"{directory} has no result for {name}, such as {example}")

    def _list_run_files(self, directory: str, stem: str) -> tuple[str, ...]:
        pattern = re.compile(rf"{re.escape(stem)}_[0-9]{{3}}\.txt", re.IGNORECASE)
        names = filter(pattern.fullmatch, self._file_system.list_directory(directory).files)
        return tuple(posixpath.join(directory, name) for name in names)

    def _find_path(self, relative_path: str) -> str | None:
        path = self._path
        for component in relative_path.split("/"):
            names = self._list_directory(path).get(_normalize_name(component))
            if not names:
                return None
            if len(names) > 1 and component not in names:
                directory = self._file_system.format_path(path)
                raise LabelError(f"{directory} has both {' and '.join(names)}; remove one")
            path = posixpath.join(path, component if component in names else names[0])
        return path

    def _list_directory(self, directory: str) -> dict[str, list[str]]:
        if directory not in self._listings:
            files, directories = self._file_system.list_directory(directory)
            self._listings[directory] = defaultdict(list)
            for name in files + directories:
                self._listings[directory][_normalize_name(name)].append(name)
        return self._listings[directory]


def _normalize_name(name: str) -> str:
    return re.sub(r"[-_](?=[0-9])", ".", name.lower())


def _get_toolkit_name(video: Video, name: str) -> str:
    """Return the got10k toolkit's sequence name, which omits the number of a sole OTB target (Human4.2)."""
    is_sole_target = video.layout == otb.NAME and len(video.labels) == 1
    return posixpath.join(posixpath.dirname(name), video.name) if is_sole_target else name


def _build_dialect(sequence: LabelledSequence) -> Dialect:
    is_vot = sequence.video.layout == vot.NAME
    return Dialect(origin_px=sequence.origin_px, allows_polygons=is_vot, allows_vot_regions=is_vot)
