"""Stabilize a series of image files into images of the same names, sizes and formats."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from io import BytesIO
from itertools import groupby
from os import PathLike
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from PIL import Image, JpegImagePlugin

from vstab.arrays import convert_array_to_frame, convert_frame_to_array
from vstab.config import StabilizerConfig
from vstab.devices import CPU
from vstab.estimates import ClipStatistics
from vstab.files import record_warps
from vstab.frame import Frame
from vstab.jpeg import validate_jpeg
from vstab.report import ClipReport
from vstab.stabilizer import stabilize_frames
from vstab.video.config import DEFAULT_FRAME_RATE, DEFAULT_JPEG_QUALITY, check_frame_rate
from vstab.video.demuxing import MAX_FRAME_PIXELS, SIZE_LIMIT_TEXT
from vstab.video.errors import VideoError

ImageEncoder = Callable[[Frame], bytes]

_LOSSLESS_SUFFIXES = {"PNG": ".png", "BMP": ".bmp", "TIFF": ".tif", "WEBP": ".webp", "PPM": ".pnm"}


def stabilize_images(
    sources: Sequence[str | PathLike[str]],
    folder: str | PathLike[str],
    config: StabilizerConfig | None = None,
    *,
    frame_rate: float = DEFAULT_FRAME_RATE,
    jpeg_quality: int = DEFAULT_JPEG_QUALITY,
    threads: int = 1,
    device: str = CPU,
    warps: str | PathLike[str] | None = None,
    masks: bool = False,
) -> ClipReport:
    """Write a stabilized image into `folder` for each path in `sources`, in order, and return the report.

    EXIF orientation is ignored, and a size change is a scene cut. `frame_rate` is in frames per second, and
    `jpeg_quality` from 1 to 100. The other arguments are as for `stabilize_file`.

    Raises:
        VideoError: An image is unreadable. Images that were already written remain.
        ValueError: Two sources have the same filename, or an output would replace a source.
    """
    paths = [Path(source) for source in sources]
    targets = [Path(folder, path.name) for path in paths]
    check_frame_rate(frame_rate)
    if not paths or len(set(targets)) < len(paths):
        raise ValueError(f"sources must be non-empty with unique filenames; {len(paths)} paths were given")
    if not {path.resolve() for path in paths}.isdisjoint(target.resolve() for target in targets):
        raise ValueError(f"folder={folder} contains the sources, which are never overwritten")
    cv2.setNumThreads(threads)
    Path(folder).mkdir(parents=True, exist_ok=True)
    encoders: deque[ImageEncoder] = deque()

    def read_frames() -> Iterator[Frame]:
        for index, path in enumerate(paths):
            frame, encode = _read_image(path, index / frame_rate, jpeg_quality)
            encoders.append(encode)
            yield frame

    estimates, reports, pending_targets = ClipStatistics(), [], iter(targets)
    with record_warps(warps, masks=masks) as write_warp:
        # Margins cannot be filled across a change between YUV and RGB frames.
        for _, frames in groupby(read_frames(), lambda frame: frame.is_rgb):
            results = stabilize_frames(frames, config, device=device, estimates=estimates, on_warp=write_warp)
            for frame, report in results:
                target = next(pending_targets)
                target.unlink(missing_ok=True)  # It may be a hard link to its source.
                target.write_bytes(encoders.popleft()(frame))
                reports.append(report)
    return estimates.build_report(reports, ())


def _read_image(path: Path, time_s: float, jpeg_quality: int) -> tuple[Frame, ImageEncoder]:
    """Return the frame and its encoder. The content determines the format, since many PNGs are named .jpg."""
    try:
        content = path.read_bytes()
        image = Image.open(BytesIO(content), formats=("JPEG", *_LOSSLESS_SUFFIXES))
        if image.width * image.height > MAX_FRAME_PIXELS:
            raise ValueError(f"{image.width}x{image.height} pixels exceed {SIZE_LIMIT_TEXT}")
        if image.format in _LOSSLESS_SUFFIXES:
            return _read_lossless(content, _LOSSLESS_SUFFIXES[image.format], time_s)
        validate_jpeg(content)
        return _read_jpeg(image, time_s, jpeg_quality)
    except Image.UnidentifiedImageError:
        raise VideoError(f"{path}: not an image") from None
    except (OSError, ValueError, Image.DecompressionBombError, cv2.error) as error:
        raise VideoError(f"{path}: {getattr(error, 'strerror', None) or error}") from None


def _read_jpeg(image: Image.Image, time_s: float, quality: int) -> tuple[Frame, ImageEncoder]:
    settings = {key: image.info[key] for key in ("exif", "icc_profile") if image.info.get(key)}
    settings |= {"quality": quality, "subsampling": JpegImagePlugin.get_sampling(image)}
    mode = "L" if image.mode == "L" else "YCbCr"
    if image.info.get("adobe_transform", 1) == 1:  # Stored as YCbCr: avoid rounding through RGB.
        image.draft(mode, None)
    planes = tuple(map(np.asarray, image.convert(mode).split()))
    return Frame(planes=planes, time_s=time_s), partial(_encode_jpeg, mode, settings)


def _encode_jpeg(mode: str, settings: dict[str, Any], frame: Frame) -> bytes:
    image = Image.merge(mode, [Image.fromarray(plane) for plane in frame.planes])
    image.save(content := BytesIO(), "JPEG", **settings)
    return content.getvalue()


def _read_lossless(content: bytes, suffix: str, time_s: float) -> tuple[Frame, ImageEncoder]:
    pixels = cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_UNCHANGED)
    if pixels is None:
        raise ValueError("the image is truncated or damaged")
    has_alpha = pixels.shape[2:] == (4,)
    if has_alpha and pixels[..., 3].min() < 256**pixels.itemsize - 1:
        raise ValueError("the image has transparent pixels, which cannot be preserved")

    def encode_frame(frame: Frame) -> bytes:
        stabilized = (
            cv2.cvtColor(convert_frame_to_array(frame), cv2.COLOR_BGR2BGRA)
            if has_alpha
            else convert_frame_to_array(frame)
        )
        return cv2.imencode(suffix, stabilized)[1].tobytes()

    return convert_array_to_frame(pixels[..., :3] if has_alpha else pixels, time_s), encode_frame
