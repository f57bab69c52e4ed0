"""The metrics measured on pixels. Imports nothing heavy, so that table schemas can use it."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Measurements:
    """Metrics of a stabilized clip against its source. A metric is None if it cannot be measured.

    Distances are in pixels of an image that is 640 px on its long side.
    """

    cropping_ratio: float | None = None
    """Mean fraction of the source's width that the output spans: 1 for no zoom, 0.8 for a zoom of 1.25."""
    distortion: float | None = None
    """Minimum over maximum scale factor from source to output, in the worst frame. 1 preserves shapes."""
    stability: float | None = None
    """Fraction of the energy of the output's camera path in its five lowest frequencies. Higher is smoother.
    """
    stability_before: float | None = None
    """The same for the source."""
    shake_before_px: float | None = None
    """Mean image acceleration in the source, in pixels per frame squared."""
    shake_after_px: float | None = None
    """The same for the output, over the same frames, with its zoom divided out."""
    wobble_before_px: float | None = None
    """The part of the source's acceleration that no similarity transform of the whole frame explains."""
    wobble_after_px: float | None = None
    """The same for the output, over the same frames, with its zoom divided out."""
    detail_kept: float | None = None
    """The output's gradient energy over the source's, on the same part of the scene. 1 is as sharp."""
    measured_share: float | None = None
    """Fraction of the frames with measurable shake in the source where it is measurable in the output too. A
    value well below 1 indicates a corrupt output, for which the other metrics are too optimistic."""
