"""Quality metrics of a stabilized clip, computed only from its pixels and those of its source."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from vstab.metrics.measurements import Measurements

if TYPE_CHECKING:
    from vstab.metrics.measure import measure_files, measure_frames

__all__ = ["Measurements", "measure_files", "measure_frames"]


def __getattr__(name: str) -> Any:
    # Imported on first use, so that importing `Measurements` does not import OpenCV and PyAV.
    if name in __all__:
        return getattr(import_module("vstab.metrics.measure"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
