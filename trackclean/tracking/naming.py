"""The tracker protocol, and the lookup of trackers by name."""

import inspect
import pkgutil
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Protocol, runtime_checkable

import numpy as np


class TrackerError(Exception):
    """A tracker cannot be constructed or run."""


@runtime_checkable
class Tracker(Protocol):
    """Tracks one target. Images are RGB uint8, (height, width, 3), and boxes are as in `trackclean.boxes`.

    A got10k-toolkit tracker has the same two methods, but takes PIL images, and boxes in the data set's own
    coordinates, which in LaSOT, OTB and UAV123 start at 1.
    """

    def init(self, image: np.ndarray, box: np.ndarray) -> None:
        """Reset all state, and start tracking the target at `box` in `image`."""

    def update(self, image: np.ndarray) -> np.ndarray:
        """Return the target's box in `image`, the next frame."""


# Each tracker class is imported on first use.

SIAMFC = "siamfc"
BUILT_IN = {
    "static": "trackclean.tracking.baselines:Static",
    "csrt": "trackclean.tracking.baselines:Csrt",
    "kcf": "trackclean.tracking.baselines:Kcf",
    SIAMFC: "trackclean.siamfc.tracker:SiamFC",
}


def import_tracker_class(name: str) -> type[Tracker]:
    """Import and return the tracker class `name`: a key of `BUILT_IN`, or `module:Class`."""
    if name not in BUILT_IN and ":" not in name:
        raise TrackerError(f"there is no tracker {name}: expected {', '.join(BUILT_IN)} or module:Class")
    try:
        cls = pkgutil.resolve_name(BUILT_IN.get(name, name))
    except Exception as error:  # Importing runs the user's code.
        raise TrackerError(f"cannot import the tracker {name}: {type(error).__name__}: {error}") from None
    if not (isinstance(cls, type) and issubclass(cls, Tracker)):
        raise TrackerError(f"{name} is not a class with the methods init(image, box) and update(image)")
    return cls


def has_device_parameter(name: str) -> bool:
    """Return whether the constructor of the tracker `name` has a `device` parameter."""
    return "device" in inspect.signature(import_tracker_class(name)).parameters


def build_tracker_factory(
    name: str, weights: Path | None = None, device: str = "cpu"
) -> Callable[[], Tracker]:
    """Validate the arguments of `make_tracker` against the class, and return a deferred constructor call."""
    arguments: dict[str, object] = {"device": device} if has_device_parameter(name) else {}
    if weights is not None:
        arguments["weights"] = weights
    cls = import_tracker_class(name)
    try:
        inspect.signature(cls).bind(**arguments)
    except TypeError as error:
        raise TrackerError(f"cannot construct the tracker {name}: {error}") from None
    return partial(cls, **arguments)


def make_tracker(name: str, weights: Path | None = None, device: str = "cpu") -> Tracker:
    """Construct the tracker `name`: a key of `BUILT_IN`, or `module:Class`.

    `weights` is passed unless it is None, and `device` if the class accepts it. Raise `TrackerError` for an
    invalid name or argument, and `vstab.networks.weights.WeightsError` for invalid SiamFC weights.
    """
    return build_tracker_factory(name, weights, device)()
