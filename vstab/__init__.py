"""Full-frame video stabilization, as a streaming library."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from vstab.config import StabilizerConfig
from vstab.devices import DeviceError
from vstab.video.config import EncoderConfig
from vstab.video.errors import VideoError

if TYPE_CHECKING:
    from vstab.arrays import stabilize_arrays as stabilize_arrays
    from vstab.files import stabilize_file as stabilize_file
    from vstab.frame import Frame as Frame
    from vstab.images import stabilize_images as stabilize_images
    from vstab.stabilizer import stabilize_frames as stabilize_frames
    from vstab.warp import Warp as Warp
    from vstab.warp_files import WarpFile as WarpFile
    from vstab.warp_files import WarpFileError as WarpFileError
    from vstab.warp_files import WarpWriter as WarpWriter

# Imported on first use, so that parsing options does not import numba and OpenCV.
_MODULES = {
    "Frame": "frame",
    "Warp": "warp",
    "WarpFile": "warp_files",
    "WarpFileError": "warp_files",
    "WarpWriter": "warp_files",
    "stabilize_arrays": "arrays",
    "stabilize_file": "files",
    "stabilize_frames": "stabilizer",
    "stabilize_images": "images",
}
__all__ = ["DeviceError", "EncoderConfig", "StabilizerConfig", "VideoError", *_MODULES]


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'vstab' has no attribute {name!r}")
    return getattr(import_module(f"vstab.{_MODULES[name]}"), name)
