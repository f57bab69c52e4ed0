"""The trackers and result directories that a run scores."""

import hashlib
import inspect
import sys
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

from pyarrow.fs import FileType

from cluster.errors import StartupError
from cluster.storage import Location, escape_surrogates, parse_location, translate_storage_errors
from jobs.command.worker_resources import Weights, load_weights
from jobs.evaluate.options import TrackerSourceOptions
from trackclean.tracking import naming


@dataclass(frozen=True, kw_only=True)
class TrackerSpec:
    """A tracker to run."""

    name: str
    kind: str
    """A built-in tracker's name, or `module:Class`."""
    weights: Weights | None = None
    code_sha256: str | None = None
    """The hash of the file that defines a user's class, so that editing it invalidates earlier results."""
    code_directory: str | None = None
    """The driver's working directory, which is not on the `sys.path` of an installed command or a worker."""

    def extend_import_path(self) -> None:
        if self.code_directory and self.code_directory not in sys.path:
            sys.path.append(self.code_directory)

    @property
    def identity(self) -> str:
        digest = self.weights.sha256 if self.weights else self.code_sha256
        return f"{self.kind}, sha256 {digest}" if digest else self.kind


@dataclass(frozen=True, kw_only=True)
class ResultDirectory:
    """A directory of one tracker's result files."""

    name: str
    location: Location


type TrackerSource = TrackerSpec | ResultDirectory


def load_tracker_sources(options: TrackerSourceOptions) -> list[TrackerSource]:
    """Return the trackers, then the results, in `options`. Raise `StartupError` if one is invalid."""
    sources: list[TrackerSource] = []
    for kind in options.tracker:
        sources += _load_siamfc_specs(options.weights) if kind == naming.SIAMFC else [_load_spec(kind)]
    directories = [_locate_result_directory(path_or_uri) for path_or_uri in options.results]
    for name, directory in zip(_find_distinct_names(directories), directories, strict=True):
        sources.append(ResultDirectory(name=name, location=directory))
    names = [escape_surrogates(name) for name in options.names or [source.name for source in sources]]
    if len(names) != len(sources):
        raise StartupError(f"--names needs one name per tracker and result: {len(sources)}, not {len(names)}")
    for name, use_count in Counter(names).items():
        if use_count > 1:
            raise StartupError(f"{use_count} trackers are named {name}; set unique names with --names")
        if not name or name.startswith(".") or "/" in name:
            raise StartupError(f"tracker name {name!r} is empty, starts with '.' or has a '/'; set --names")
    return [replace(source, name=name) for source, name in zip(sources, names, strict=True)]


def _load_spec(kind: str) -> TrackerSpec:
    if kind in naming.BUILT_IN:
        return TrackerSpec(name=kind, kind=kind)
    spec = TrackerSpec(name=kind.rpartition(":")[2], kind=kind, code_directory=str(Path.cwd()))
    spec.extend_import_path()
    try:
        code = Path(inspect.getfile(naming.import_tracker_class(kind))).read_bytes()
        naming.build_tracker_factory(kind)
    except naming.TrackerError as error:
        raise StartupError(str(error)) from None
    return replace(spec, code_sha256=hashlib.sha256(code).hexdigest())


def _load_siamfc_specs(weights_files: tuple[str, ...]) -> list[TrackerSpec]:
    locations, specs = [parse_location(file) for file in weights_files], []
    for location, suffix in zip(locations, _find_distinct_names(locations), strict=True):
        weights = load_weights(location, lambda file: naming.make_tracker(naming.SIAMFC, file))
        name = f"{naming.SIAMFC}-{suffix.removesuffix('.safetensors')}" if locations[1:] else naming.SIAMFC
        specs.append(TrackerSpec(name=name, kind=naming.SIAMFC, weights=weights))
    return specs


def _locate_result_directory(path_or_uri: str) -> Location:
    directory = parse_location(path_or_uri)
    with translate_storage_errors(f"read the results {directory}"):
        if directory.get_info().type != FileType.Directory:
            raise OSError("no such directory")
    return directory


def _find_distinct_names(locations: list[Location]) -> list[str]:
    """Return each path's component at the last level where all differ, or else the final components."""
    levels = zip(*(PurePosixPath(location.path).parts[::-1] for location in locations), strict=False)
    distinct_levels = (list(names) for names in levels if len(set(names)) == len(locations))
    return next(distinct_levels, [location.name for location in locations])
