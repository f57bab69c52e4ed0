"""The per-clip task. The driver imports this module too, so video code is imported lazily."""

import functools
import time
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from typing import Any

import pyarrow as pa

from cluster.errors import StartupError
from cluster.job import Item, Job, Result, TaskContext
from cluster.storage import Location, escape_surrogates
from jobs.command.batch import get_software_versions
from jobs.command.options import flatten_options
from jobs.command.worker_resources import Weights, read_weights, use_assigned_device
from jobs.inputs.clips import Clip
from jobs.inputs.download import download_clip, translate_video_errors
from jobs.inputs.filesystem import VIDEOS
from jobs.stabilize.options import ClipOptions, GpuOptions
from jobs.stabilize.tables import CLIPS, FRAMES
from vstab.config import ALGORITHM_VERSION, StabilizerConfig
from vstab.devices import DeviceError
from vstab.report import ClipReport, FrameReport
from vstab.video.filenames import get_suffix

WARPS_SUFFIX = ".warps.parquet"
_MEMORY_AT_1080P_BYTES = 10**9
_DISTRIBUTIONS = ("av", "numba", "numpy", "opencv-contrib-python-headless", "scipy", "torch")


@dataclass(frozen=True)
class Stabilizer:
    """The options and weights that are sent to each worker."""

    options: ClipOptions
    gpu: GpuOptions
    weights: Weights | None

    @classmethod
    def from_options(cls, options: ClipOptions, gpu: GpuOptions) -> Stabilizer:
        """Read the weights that `options` select. Raise `StartupError` if they are invalid."""
        return cls(options, gpu, read_weights(options.stabilizer.weights, options.stabilizer.networks))

    def build_config(self) -> StabilizerConfig:
        """Return the `vstab` config, with the path of this process's copy of the weights."""
        weights_path = self.weights and self.weights.ensure_local_file()
        return StabilizerConfig(**{**flatten_options(self.options.stabilizer), "weights": weights_path})

    def stabilize_file(
        self, source: Path, output: Path, warps_path: Path | None, thread_count: int, *, salvage: bool = False
    ) -> ClipReport:
        """Stabilize `source` into `output` on the assigned device. Save the warps if `warps_path` is set."""
        from vstab.files import stabilize_file

        with use_assigned_device() as device:
            return stabilize_file(
                source,
                output,
                self.build_config(),
                self.options.encoder,
                threads=thread_count,
                device=device,
                nvdec=self.gpu.nvdec,
                warps=warps_path,
                masks=self.options.save_masks,
                salvage=salvage,
            )


def build_job(stabilizer: Stabilizer) -> Job[Clip]:
    """Return the batch job that applies `stabilizer` to each clip."""
    options, gpu, weights = stabilizer.options, stabilizer.gpu, stabilizer.weights
    settings = {
        **flatten_options(options),
        "networks": sorted(set(options.stabilizer.networks)),
        "weights_sha256": weights.sha256 if weights else None,
        "algorithm_version": ALGORITHM_VERSION,
    }
    # `salvage` changes only the result of clips that fail without it.
    del settings["weights"], settings["salvage"]
    return Job(
        name="stabilize",
        noun="clip",
        product_path=VIDEOS,
        tables=(CLIPS, FRAMES),
        settings=settings,
        process_item=functools.partial(_stabilize_clip, stabilizer),
        process_failure=_build_failure_result,
        versions=get_software_versions(*_DISTRIBUTIONS),
        task_memory_bytes=_MEMORY_AT_1080P_BYTES,
        warm_up=functools.partial(_warm_up_worker, stabilizer),
        task_gpu_fraction=gpu.gpus_per_task or 0,
        check_gpu=functools.partial(_check_gpu, options, gpu),
    )


def add_warp_outputs(clip: Clip) -> Clip:
    """Return a copy of `clip` with a warp file for each of its output names."""
    return replace(clip, outputs=(*clip.outputs, *(name + WARPS_SUFFIX for name in clip.outputs)))


def _stabilize_clip(stabilizer: Stabilizer, clip: Clip, context: TaskContext) -> Result:
    from vstab.video.track_plan import output_name

    options, thread_count = stabilizer.options, context.thread_count
    source = download_clip(clip, context.scratch_directory)
    warps_path = context.scratch_directory / "warps.parquet" if options.has_warp_output else None
    start_s = time.perf_counter()
    with translate_video_errors(source, clip.source, can_salvage=True):
        suffix = get_suffix(output_name(source))
        name = next(name for name in clip.outputs if get_suffix(name) == suffix)
        output = context.scratch_directory / f"stabilized{suffix}"
        report = stabilizer.stabilize_file(source, output, warps_path, thread_count, salvage=options.salvage)
    row = build_source_columns(clip, clip.source) | build_ok_columns(report, output, start_s, thread_count)
    if options.metrics:
        row |= measure_clip(source, output, report, thread_count, salvage=options.salvage)
    row["output"] = f"{VIDEOS}/{name}"
    return Result(
        files={name: output, **({name + WARPS_SUFFIX: warps_path} if warps_path else {})},
        rows={CLIPS.name: [row], FRAMES.name: build_frame_rows(clip, report.frames)},
    )


def _build_failure_result(clip: Clip, context: TaskContext, error: str) -> Result:
    return Result(rows={CLIPS.name: [build_failure_row(clip, clip.source, error)]})


def _check_gpu(options: ClipOptions, gpu: GpuOptions) -> None:
    from vstab.files import check_hardware

    try:
        with use_assigned_device() as device:
            check_hardware(device, options.encoder, nvdec=gpu.nvdec)
    except DeviceError as error:
        raise StartupError(str(error)) from None


def _warm_up_worker(stabilizer: Stabilizer) -> None:
    with use_assigned_device() as device:
        _warm_up_device(stabilizer.build_config(), device)


@functools.cache
def _warm_up_device(config: StabilizerConfig, device: str) -> None:
    """Import the stabilizer, compile its kernels and load the weights, once per process."""
    from vstab.frame import Frame
    from vstab.stabilizer import stabilize_frames
    from vstab.synthetic import generate_shaky_path, render_frames

    images = render_frames(generate_shaky_path(4), 128, 96)
    frames = (Frame(planes=(rgb[..., 1].copy(),), time_s=index / 30) for index, rgb in enumerate(images))
    list(stabilize_frames(frames, config, device=device))


def build_source_columns(item: Item, source: Location) -> dict[str, Any]:
    """Return the `clips` columns that identify `item`, whose frames are at `source`."""
    return {"source": item.key, "source_uri": escape_surrogates(str(source)), "source_bytes": item.size_bytes}


def build_failure_row(item: Item, source: Location, error: str) -> dict[str, Any]:
    return {**build_source_columns(item, source), "status": "failed", "error": error}


def build_ok_columns(report: ClipReport, output: Path, start_s: float, thread_count: int) -> dict[str, Any]:
    """Return the `clips` columns for the video or image directory `output`. `start_s` is a `perf_counter`."""
    paths = output.iterdir() if output.is_dir() else [output]
    return {
        **{field.name: getattr(report, field.name) for field in fields(report)},
        "status": "ok",
        "frames": len(report.frames),
        "output_bytes": sum(path.stat().st_size for path in paths),
        "stabilize_s": time.perf_counter() - start_s,
        "threads": thread_count,
    }


def build_frame_rows(item: Item, frames: list[FrameReport]) -> pa.Table:
    columns = {field.name: [getattr(frame, field.name) for frame in frames] for field in fields(FrameReport)}
    return pa.table({"source": pa.repeat(item.key, len(frames)), **columns})


def measure_clip(
    source: Path, output: Path, report: ClipReport, thread_count: int, *, salvage: bool = False
) -> dict[str, Any]:
    """Return the `--metrics` columns for `source` and `output`, or on failure `report.notes` plus a note."""
    from vstab.metrics import measure_files

    start_s = time.perf_counter()
    try:
        columns = asdict(measure_files(source, output, threads=thread_count, salvage=salvage))
    except Exception as error:  # No measurement error invalidates the stabilized clip.
        columns = {"notes": (*report.notes, f"could not be measured: {error}")}
    return {**columns, "measure_s": time.perf_counter() - start_s}
