"""Selection of the output container, and of the action for each stream other than the main video."""

import io
import os
from contextlib import closing, suppress
from pathlib import Path
from typing import Literal

import av
from av.stream import Stream

from vstab.video.demuxing import is_cover_art, open_demuxer
from vstab.video.filenames import list_output_names

StreamAction = Literal["copy", "re-encode", "attach", "drop"]

# FFmpeg also muxes PCM, Vorbis and others into MP4, but few players support that.
_STANDARD_MP4_CODECS = frozenset({"aac", "ac3", "alac", "eac3", "flac", "mov_text", "mp2", "mp3", "opus"})


def output_name(source: str | os.PathLike[str]) -> str:
    """Return the output filename for `source`, which is opened only if its suffix allows MP4 or MKV."""
    path = Path(os.path.abspath(source))  # noqa: PTH100 - resolves "." and "..", but not symlinks
    names = list_output_names(path.name, is_directory=path.is_dir())
    if len(names) == 1:
        return names[0]
    with closing(open_demuxer(path)) as container:
        needs_matroska = any(
            get_codec_name(stream) not in _STANDARD_MP4_CODECS and _is_copyable(stream, "matroska")
            for stream in container.streams
            if stream.type in ("audio", "subtitle", "attachment")
        )
    return names[needs_matroska]


def select_action(stream: Stream, muxer: str) -> StreamAction:
    """Return how to store `stream`, which is not the main video, in the container format `muxer`."""
    if is_cover_art(stream):
        if muxer == "matroska":
            return "attach"
        return "copy" if muxer == "mp4" and get_codec_name(stream) in ("mjpeg", "png", "bmp") else "drop"
    if stream.type == "video":  # It would not be stabilized, and data loaders might select it.
        return "drop"
    # The muxer accepts other data streams too, but omits the sample description needed to read them.
    is_telemetry = get_codec_name(stream) == "bin_data" and "mov" in stream.container.format.name
    if stream.type == "data" and not is_telemetry:
        return "drop"
    if _is_copyable(stream, muxer):
        return "copy"
    return "re-encode" if getattr(stream.cctx, "sample_rate", 0) else "drop"


def get_codec_name(stream: Stream) -> str:
    if stream.cctx is not None:
        return stream.cctx.codec.canonical_name
    return (getattr(stream, "name", None) if stream.type == "data" else None) or "unknown format"


def _is_copyable(stream: Stream, muxer: str) -> bool:
    """Return whether `muxer` can write a header for `stream`. Its codec list alone is too permissive."""
    if stream.type == "attachment":
        return muxer == "matroska"
    output = av.open(io.BytesIO(), "w", format=muxer)
    try:
        output.add_stream_from_template(stream, opaque=True)
        output.start_encoding()
    except (ValueError, av.FFmpegError):
        return False
    finally:
        with suppress(av.FFmpegError):
            output.close()
    return True
