"""The options of `steadytrack stabilize`. Imports nothing heavy, to keep `--help` fast."""

from dataclasses import dataclass, field
from typing import Annotated, Literal

from tyro.conf import arg

from jobs.command.options import RunOptions, check_gpu_fraction
from vstab.config import StabilizerConfig
from vstab.video.config import DEFAULT_JPEG_QUALITY, EncoderConfig


@dataclass(frozen=True, kw_only=True)
class StabilizerOptions(StabilizerConfig):
    """Motion estimation, smoothing and margin handling."""

    # A str, because Path would collapse the double slash of a URI.
    weights: Annotated[str | None, arg(metavar="FILE")] = None  # type: ignore[assignment]
    """Path or URI of network weights from `steadytrack train-stabilizer`. Defaults to the shipped weights."""


@dataclass(frozen=True, kw_only=True)
class ClipOptions:
    """Per-clip processing. All results in one output use the same values, except for `salvage`."""

    stabilizer: StabilizerOptions = field(default_factory=StabilizerOptions)
    encoder: EncoderConfig = field(default_factory=EncoderConfig)
    metrics: bool = False
    """Add metrics measured on pixels to the clips table. Decodes each source and result a second time."""
    save_warps: bool = False
    """Save each frame's warp, which maps points and boxes between source and result, in
    `videos/NAME.warps.parquet` or under `dataset/.warps/`."""
    save_masks: bool = False
    """Save the warps, and in the same file a mask of each frame's filled pixels."""
    salvage: bool = False
    """Keep the decodable frames of a damaged clip, at their own timestamps, instead of failing it. Adding it
    on a rerun retries only the failed clips; it never applies to a data set's labelled videos."""

    @property
    def has_warp_output(self) -> bool:
        return self.save_warps or self.save_masks


@dataclass(frozen=True, kw_only=True)
class DatasetOptions:
    """For a tracking data set, whose labels are warped with its frames."""

    change_evaluation_splits: bool = False
    """Also stabilize val and test splits and published benchmarks. Scores on them are then not comparable
    with published ones."""
    jpeg_quality: int = DEFAULT_JPEG_QUALITY
    """Quality of re-encoded JPEG frames, from 1 to 100."""
    unchanged_frames: Literal["auto", "link", "copy"] = "auto"
    """Whether frames that are not stabilized are linked or copied into the new data set. `auto` copies."""

    def __post_init__(self) -> None:
        if not 1 <= self.jpeg_quality <= 100:
            raise ValueError(f"jpeg_quality must be from 1 to 100, not {self.jpeg_quality}")


@dataclass(frozen=True, kw_only=True)
class GpuOptions:
    """GPU use. A run may be resumed with other values."""

    gpus_per_task: Annotated[float | None, arg(metavar="FRACTION")] = None
    """Run the networks, the warp and the fill on GPUs, with this fraction of one per clip, from 0.01 to 1.
    With 0.125, a GPU processes eight clips at once."""
    nvdec: bool = False
    """Decode on the GPU. Requires `--gpus-per-task`."""

    def __post_init__(self) -> None:
        check_gpu_fraction(self.gpus_per_task)


@dataclass(frozen=True, kw_only=True)
class StabilizeOptions:
    """Stabilize a video file, a directory, a quoted glob or a manifest of clips, or a tracking data set.

    Exit status: 0 all done, 1 some clips failed, 2 could not start.
    """

    run: RunOptions
    input_kind: Literal["auto", "clips", "dataset"] = "auto"
    """`auto` treats a directory with a known layout as a tracking data set. `clips` ignores labels."""
    clip: ClipOptions = field(default_factory=ClipOptions)
    dataset: DatasetOptions = field(default_factory=DatasetOptions)
    gpu: GpuOptions = field(default_factory=GpuOptions)

    def __post_init__(self) -> None:
        if (self.gpu.nvdec or self.clip.encoder.nvenc) and not self.gpu.gpus_per_task:
            raise ValueError("--nvdec and --nvenc require --gpus-per-task, which is not set")
