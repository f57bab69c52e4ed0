"""Auditing and repair of the labels of tracking data sets."""

from typing import TYPE_CHECKING, Any

from trackclean.config import CleanConfig

if TYPE_CHECKING:
    from trackclean.cleaner import clean_track

__all__ = ["CleanConfig", "clean_track"]


def __getattr__(name: str) -> Any:
    # Imported lazily, so that option parsing does not load numba and OpenCV.
    if name != "clean_track":
        raise AttributeError(f"module 'trackclean' has no attribute {name!r}")
    from trackclean.cleaner import clean_track

    return clean_track
