"""Stabilization of one video file or image directory."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from os import PathLike

import cv2

from vstab.config import StabilizerConfig
from vstab.devices import CPU, parse_gpu_index, resolve_torch_device
from vstab.estimates import ClipStatistics
from vstab.report import ClipReport
from vstab.stabilizer import stabilize_frames
from vstab.video.config import EncoderConfig
from vstab.video.hardware import NvdecError, check_nvdec, check_nvenc
from vstab.video.reader import VideoReader
from vstab.video.writer import VideoWriter
from vstab.warp import Warp

_BATCH_LUMA_BYTES, _MAX_BATCH_SIZE = 7_000_000, 16


def stabilize_file(
    source: str | PathLike[str],
    destination: str | PathLike[str],
    config: StabilizerConfig | None = None,
    encoder: EncoderConfig | None = None,
    *,
    threads: int = 1,
    device: str = CPU,
    nvdec: bool = False,
    warps: str | PathLike[str] | None = None,
    masks: bool = False,
    salvage: bool = False,
) -> ClipReport:
    """Write a stabilized copy of a clip, with its other streams, and return its report.

    Args:
        source: A video file, or a directory of numbered images.
        destination: An .mp4, .m4v, .mov or .mkv path, which is replaced atomically.
        config: Stabilizer options.
        encoder: Encoder options.
        threads: Thread count of the decoder, OpenCV and the encoder.
        device: As for `stabilize_frames`. NVDEC and NVENC use this GPU, or GPU 0 if it is the CPU.
        nvdec: Decode on the GPU. A clip on which NVDEC fails is decoded on the CPU.
        warps: A .parquet path for each frame's warp.
        masks: Also store each frame's mask of filled pixels in `warps`.
        salvage: Keep the decodable frames of a damaged source, at their timestamps, and add a note. Frame
            indices then shift, so never use it on a video that has per-frame labels.

    Raises:
        VideoError: `source` cannot be read completely. The message names it and the cause.
        DeviceError: `device`, NVDEC or NVENC is unavailable.
    """
    cv2.setNumThreads(threads)
    encoder, gpu = encoder or EncoderConfig(), parse_gpu_index(device) or 0
    check_hardware(device, encoder, nvdec=nvdec)

    def process_clip(nvdec_gpu: int | None, *notes: str) -> ClipReport:
        estimates, reports = ClipStatistics(), []
        with (
            record_warps(warps, masks=masks) as write_warp,
            VideoReader(
                source, threads=threads, frame_rate=encoder.frame_rate, nvdec_gpu=nvdec_gpu, salvage=salvage
            ) as reader,
            VideoWriter(destination, reader, encoder, threads=threads, nvenc_gpu=gpu) as writer,
        ):
            matrix = reader.side_data.display_matrix
            on_warp = (lambda warp: write_warp(warp.apply_display_matrix(matrix))) if write_warp else None
            luma_bytes = reader.width_px * reader.height_px * reader.layout.dtype.itemsize
            batch_size = min(_BATCH_LUMA_BYTES // luma_bytes, _MAX_BATCH_SIZE) or 1
            frames = _prefetch_batches(reader, batch_size)
            results = stabilize_frames(frames, config, device=device, estimates=estimates, on_warp=on_warp)
            for frame, report in _prefetch_batches(results, batch_size):
                writer.write(frame)
                reports.append(report)
        return estimates.build_report(reports, (*notes, *reader.notes, *writer.notes))

    try:
        return process_clip(gpu if nvdec else None)
    except NvdecError as error:
        note = f"decoded on the CPU, because {error}"
    return process_clip(None, note)


def _prefetch_batches[Item](items: Iterable[Item], batch_size: int) -> Iterator[Item]:
    """Yield `items`, computing `batch_size` at a time so that each pipeline stage stays in the CPU cache."""
    iterator = iter(items)
    while batch := list(islice(iterator, batch_size)):
        yield from batch


@contextmanager
def record_warps(path: str | PathLike[str] | None, *, masks: bool) -> Iterator[Callable[[Warp], None] | None]:
    """Yield an `on_warp` callback that writes to the warp file `path`, or None if `path` is None."""
    if path is None:
        if masks:
            raise ValueError("masks=True requires warps to be a .parquet path, not None")
        yield None
        return
    from vstab.warp_files import WarpWriter  # Imported lazily, to save pyarrow's memory.

    with WarpWriter(path, masks=masks) as writer:
        yield writer.write


def check_hardware(device: str, encoder: EncoderConfig, *, nvdec: bool) -> None:
    """Raise `DeviceError` unless `device` and the requested hardware codecs work, on one test frame each."""
    resolve_torch_device(device)
    gpu = parse_gpu_index(device) or 0
    if nvdec:
        check_nvdec(gpu)
    if encoder.nvenc:
        check_nvenc(encoder.codec, gpu)
