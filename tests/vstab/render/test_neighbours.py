from dataclasses import replace

import numpy as np
import pytest

from tests.synthetic_frames import make_motion_frame, wrap_images
from vstab.geometry import Similarity, get_mesh_vertices
from vstab.render.neighbours import EMPTY_SLOT_PX, NEIGHBOUR_SLOTS, align_neighbours

VERTICES = get_mesh_vertices(200 + 120j)


def create_shot(models):
    """Return frames whose known motion is a 3 px rigid shift in x, a 1 px field in y, and a gain of 1.1."""
    motion = {"rigid": Similarity(1, 3), "content_residual": 0 * VERTICES + 1j, "gain": 1.1}
    frames = map(make_motion_frame, wrap_images(np.zeros((len(models), 120, 200), np.uint8)))
    return [
        replace(frame, motion=replace(frame.motion, model=model, **motion))
        for frame, model in zip(frames, models, strict=True)
    ]


@pytest.mark.parametrize(
    ("unknown_index", "radius", "frame_offsets"),
    [
        (None, 20, [-3, -2, -1, 1, 2, 3, 4]),
        (None, 2, [-2, -1, 1, 2]),
        (2, 20, [-1, 1, 2, 3, 4]),
        (4, 20, [-3, -2, -1]),
    ],
)
def test_alignment_stops_at_radius_or_unknown_motion(unknown_index, radius, frame_offsets):
    frames = create_shot(["start", *("none" if index == unknown_index else "rigid" for index in range(1, 8))])
    (neighbours,) = align_neighbours(frames, 3, [0 * VERTICES - 5], radius)
    xs, ys = neighbours.offsets[0, 0].reshape(2, NEIGHBOUR_SLOTS)
    assert (xs != EMPTY_SLOT_PX).sum() == len(frame_offsets)
    for frame_offset in frame_offsets:
        slot = 2 * (abs(frame_offset) - 1) + (frame_offset > 0)
        assert neighbours.frames[slot] is frames[3 + frame_offset]
        assert neighbours.addresses[0, slot, 0] == frames[3 + frame_offset].active_area.planes[0].ctypes.data
        assert (xs[slot], ys[slot], neighbours.gains[slot]) == pytest.approx(
            (3 * frame_offset - 5, frame_offset, 1.1**-frame_offset)
        )
