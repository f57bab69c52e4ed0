"""H.264 encoding with PyAV alone: the baseline of speed benchmarks, and a writer for generated frames."""

from collections.abc import Iterable
from fractions import Fraction
from pathlib import Path

import av
import numpy as np

from vstab.video.config import EncoderConfig


def transcode_video(source: Path, destination: Path, encoder: EncoderConfig) -> None:
    """Re-encode `source` to `destination` with x264 on one thread, at the preset and CRF of `encoder`."""
    with av.open(source) as demuxer, av.open(destination, "w") as muxer:
        input_stream = demuxer.streams.video[0]
        options = {"preset": encoder.encoder_preset, "crf": str(encoder.get_crf("h264"))}
        stream = muxer.add_stream("libx264", 30, options)
        stream.cctx.width, stream.cctx.height = input_stream.cctx.width, input_stream.cctx.height
        stream.cctx.pix_fmt = input_stream.cctx.pix_fmt or "yuv420p"
        input_stream.cctx.thread_count = stream.cctx.thread_count = 1
        for index, frame in enumerate(demuxer.decode(input_stream)):
            frame.pict_type = av.video.frame.PictureType.NONE  # Otherwise x264 copies the source's keyframes.
            frame.pts, frame.time_base = index, Fraction(1, 30)  # Source timestamps may be out of order.
            muxer.mux(stream.encode(frame))
        muxer.mux(stream.encode())


def write_rgb_video(path: Path, frames: Iterable[np.ndarray], size_px: tuple[int, int]) -> None:
    """Encode RGB `frames` of `size_px` (width, height) to `path` as a 30 fps MP4, deterministically."""
    options = {"preset": "veryfast", "crf": "18", "x264-params": "cpu-independent=1"}
    with path.open("wb") as file, av.open(file, "w", format="mp4") as container:
        video = container.add_stream("libx264", 30, options)
        video.cctx.width, video.cctx.height = size_px
        video.cctx.pix_fmt, video.cctx.thread_count = "yuv420p", 1
        for frame in frames:
            container.mux(video.encode(av.VideoFrame.from_ndarray(frame, format="rgb24")))
        container.mux(video.encode())
