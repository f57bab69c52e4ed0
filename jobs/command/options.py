"""The options that every job takes. Imports nothing heavy, to keep `--help` fast."""

from dataclasses import dataclass, fields, is_dataclass
from typing import Annotated, Any

from tyro.conf import arg

from cluster.errors import redact_argument


@dataclass(frozen=True, kw_only=True)
class JobOptions:
    """The input, the output and the Ray cluster."""

    input: str | tuple[str, ...]
    output: Annotated[str, arg(metavar="DIRECTORY")]
    """The output directory: a path or a URI. A rerun processes only missing, changed or failed items."""
    config: Annotated[str | None, arg(metavar="FILE.toml")] = None
    """A TOML file of options, as `name = value` lines. The command line overrides it."""
    dry_run: bool = False
    """Print the plan, without writing anything or starting Ray."""
    overwrite: bool = False
    """Replace results made with other options or by another version, instead of exiting with an error."""
    ray_address: Annotated[str | None, arg(metavar="ADDRESS")] = None
    """The Ray cluster to join. Without this or $RAY_ADDRESS, an embedded Ray instance is started."""
    cpus: Annotated[int | None, arg(metavar="N")] = None
    """The number of CPUs for the embedded Ray instance. By default, all."""

    def __post_init__(self) -> None:
        for name in ("input", "output"):
            if not (value := getattr(self, name)) or not all(value):
                raise ValueError(f"{name} must not be empty")
        self._check_minimum(1, "cpus")

    def _check_minimum(self, minimum: int, *names: str) -> None:
        for name in names:
            if (value := getattr(self, name)) is not None and not value >= minimum:
                raise ValueError(f"{name} must be at least {minimum}, not {value}")


@dataclass(frozen=True, kw_only=True)
class RunOptions(JobOptions):
    """The input, the output and the resources. None of these options changes a result."""

    input: Annotated[str, arg(metavar="PATH")]
    """The input: a path, or a URI such as s3://bucket/clips."""
    sample: Annotated[int | None, arg(metavar="N")] = None
    """Process only N items, and estimate the time and storage for all. The full run reuses them."""
    cpus_per_task: Annotated[int | None, arg(metavar="N")] = None
    """CPUs and threads per item; by default, proportional to its size. A higher value runs fewer items
    concurrently, and so uses less memory."""
    redo: Annotated[tuple[str, ...], arg(metavar="NAME [NAME ...]")] = ()
    """Reprocess these items even if complete: names as in the progress lines, directories or globs."""
    scratch: Annotated[str | None, arg(metavar="DIRECTORY")] = None
    """The local directory for each worker's temporary files. By default, its $TMPDIR."""
    deadline_scale: Annotated[float, arg(metavar="X")] = 1.0
    """Multiplies each item's timeout of 10 minutes plus 2 minutes per MB. 0 disables the timeout."""
    store_wait_s: Annotated[float, arg(metavar="SECONDS")] = 300.0
    """How long to wait for unavailable input or output storage before aborting the run."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_minimum(1, "sample", "cpus_per_task")
        self._check_minimum(0, "deadline_scale", "store_wait_s")
        if self.scratch and "://" in self.scratch:
            raise ValueError(f"scratch must be a local directory, not {redact_argument(self.scratch)}")


def check_gpu_fraction(gpus_per_task: float | None) -> None:
    """Raise `ValueError` unless `gpus_per_task` is None or from 0.01 to 1."""
    if gpus_per_task is not None and not 0.01 <= gpus_per_task <= 1:
        raise ValueError(f"gpus_per_task must be from 0.01 to 1, not {gpus_per_task}")


def flatten_options(options: Any) -> dict[str, Any]:
    """Return the leaf values of the nested dataclass `options`, by field name."""
    values = {}
    for field in fields(options):
        value = getattr(options, field.name)
        values.update(flatten_options(value) if is_dataclass(value) else {field.name: value})
    return values
