"""A single-target tracker: a correlation filter for position, and optical flow inside the box for size."""

from collections.abc import Iterable

import cv2
import numpy as np

from trackclean.boxes import apply_deltas, build_boxes, get_centres
from trackclean.pyramid import ImagePyramid
from trackclean.repair.correlation import CorrelationFilter, TrackedBox, compute_spectrum
from trackclean.repair.frame_buffer import FrameBuffer
from vstab.motion.flow import build_pyramid, measure_flow
from vstab.motion.robust import compute_cell_quality
from vstab.simd import kernel

LEARNING_RATE = 0.2
MOMENTUM = 0.7
CONFIDENT_SCORE = 0.5
"""A match above this score ends the search."""
_MIN_SEARCH_SPACING = 0.2
"""As a fraction of the box. A search centre this close to an earlier one is skipped."""
_LATER_PRIOR_DISCOUNT = 0.85
_FLOW_CONTEXT, _FLOW_SIDE_PX = 1.2, 64
_FLOW_WEIGHTS = (0.4, 0.4, 1, 1)
"""Weights of the flow, relative to the filter, in x, y, width and height."""
_FLOW_TOLERANCE = 0.05
"""As a fraction of the box."""
_RIDGE_PENALTY = 0.03
_MAX_GROWTH = 0.3


def search_target(
    matcher: CorrelationFilter, pyramid: ImagePyramid, size: np.ndarray, priors: Iterable[np.ndarray]
) -> TrackedBox:
    """Return the best match of `size` near the centres in `priors`, most likely first. Stop if confident."""
    searched: list[np.ndarray] = []
    best = None
    for prior in priors:
        if any(abs((prior - other) / size).max() < _MIN_SEARCH_SPACING for other in searched):
            continue
        searched.append(prior)
        box = build_boxes(prior, size)
        match = matcher.locate_target(compute_spectrum(pyramid, box), box)
        if best is None or _LATER_PRIOR_DISCOUNT * match.score > best.score:
            best = match
        if best.score > CONFIDENT_SCORE:
            break
    assert best is not None
    return best


class CorrelationTracker:
    """Tracks `box` from frame `index` in `direction`, 1 or -1. `history` has every box, starting with it."""

    def __init__(self, buffer: FrameBuffer, index: int, box: np.ndarray, direction: int) -> None:
        self._buffer, self._index, self._direction = buffer, index, direction
        self._filter = CorrelationFilter(compute_spectrum(buffer[index], box))
        self._velocity = np.zeros(2)
        self.history = [TrackedBox(box, 1.0)]

    def track_next_frame(self, hints: Iterable[np.ndarray]) -> None:
        """Track one more frame. `hints` are extra search centres, used if the predicted position fails."""
        previous, box = self._buffer[self._index], self.history[-1].box
        if len(self.history) > 1:  # Deferred until here, since the last box is never needed as a template.
            self._filter.update_template(compute_spectrum(previous, box), LEARNING_RATE)
        index, self._index = self._index, self._index + self._direction
        compensated = get_centres(box) + self._buffer.get_camera_shift(box, index, self._index)
        pyramid = self._buffer[self._index]
        priors = compensated + MOMENTUM * self._velocity, get_centres(box), *hints
        match, score = search_target(self._filter, pyramid, box[2:], priors)

        match = apply_deltas(match, measure_box_flow(previous, box, pyramid, match) * _FLOW_WEIGHTS)
        self._velocity = get_centres(match) - compensated
        self.history.append(TrackedBox(match, score))


def measure_box_flow(
    first: ImagePyramid, first_box: np.ndarray, second: ImagePyramid, second_box: np.ndarray
) -> np.ndarray:
    """Return the deltas that align `second_box` in `second` with the content of `first_box` in `first`."""
    pairs = (first, first_box), (second, second_box)
    crops = (pyramid.crop_box(box, _FLOW_CONTEXT, _FLOW_SIDE_PX) for pyramid, box in pairs)
    before, after = (build_pyramid(cv2.cvtColor(crop, cv2.COLOR_BGR2GRAY)) for crop in crops)
    flow = measure_flow(before, after)
    unit = _FLOW_CONTEXT / _FLOW_SIDE_PX
    return _fit_affine(
        unit * flow.points.ravel(), unit * flow.offsets.ravel(), compute_cell_quality(flow).ravel()
    )


@kernel
def _fit_affine(points: np.ndarray, offsets: np.ndarray, quality: np.ndarray) -> np.ndarray:
    """Fit box deltas to the flow robustly, weighted towards the centre, where background is rarest."""
    is_inside = np.maximum(np.abs(points.real), np.abs(points.imag)) < 0.5
    weights = quality * np.exp(-4 * np.abs(points) ** 2) * is_inside
    basis = np.stack((np.ones(len(points)), points.real, points.imag))
    measured = np.stack((offsets.real, offsets.imag), 1)
    fit = np.zeros((3, 2))
    for tolerance in (2 * _FLOW_TOLERANCE, _FLOW_TOLERANCE, _FLOW_TOLERANCE, _FLOW_TOLERANCE):
        squares = ((measured - basis.T @ fit) ** 2).sum(1)
        weighted = basis * (weights / (1 + squares / tolerance**2) ** 2)
        fit = np.linalg.solve(weighted @ basis.T + _RIDGE_PENALTY * np.eye(3), weighted @ measured).copy()
    growth = np.clip(np.array([fit[1, 0], fit[2, 1]]), -_MAX_GROWTH, _MAX_GROWTH)
    return np.concatenate((fit[0], growth))
