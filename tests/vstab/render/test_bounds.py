"""No kernel of vstab or trackclean indexes outside an array.

The workloads run in a subprocess with NUMBA_BOUNDSCHECK=1, which also checks the loads and stores of
`vstab.simd`, and so covers the arrays that kernels allocate themselves.
"""

import os
import subprocess
import sys
from itertools import product
from pathlib import Path

import cv2
import numpy as np
import pytest
from numba.core.dispatcher import Dispatcher

from tests.synthetic_frames import make_motion_frame
from tests.vstab.render.helpers import create_empty_neighbours
from trackclean.cleaner import clean_track
from trackclean.repair.lag import find_lagged_segments
from vstab import Frame, StabilizerConfig, stabilize_frames
from vstab.geometry import get_mesh_vertices, sample_field
from vstab.render.margin_features import MarginFeatures
from vstab.render.renderer import FillPlan, render_frame
from vstab.simd import broadcast, kernel, load, load_halves, reduce_sum, store
from vstab.synthetic import generate_shaky_path, make_scene, render_frames


@kernel
def access_lanes(array, operation, row, column):
    if operation == 0:
        return reduce_sum(load(array, row, column))
    if operation == 1:
        return reduce_sum(load_halves(array, 0, row, column))
    store(array, row, column, broadcast(1))
    return 0.0


def check_intrinsics_raise():
    array = np.zeros((4, 20), np.float32)
    for operation, last_column in enumerate((4, 12, 4)):
        assert access_lanes(array, operation, 3, last_column) == 0
        for row, column in [(-1, 0), (4, 0), (0, -1), (0, last_column + 1)]:
            with pytest.raises(IndexError):
                access_lanes(array, operation, row, column)


def render_random_meshes():
    rng = np.random.default_rng(0)
    sizes = [(1, 1), (7, 30), (15, 8), (16, 8), (17, 9), (33, 7), (48, 48), (71, 53)]
    for (width, height), bit_depth, scale in product(sizes, (8, 10), (0.02, 0.1, 0.3, 1, 30, 1e6, 1e30)):
        plane = rng.integers(0, 2**bit_depth, (height, width), np.uint8 if bit_depth == 8 else np.uint16)
        source = make_motion_frame(
            Frame(planes=(plane, plane[::2, ::2].copy()), time_s=0, bit_depth=bit_depth)
        )
        vertices = get_mesh_vertices(source.motion.extent)
        for _ in range(6):
            a, b, shift = rng.normal(0, scale, (3, 5, 1, 1, 2)) @ (1, 1j)
            noise = rng.normal(0, scale, (5, *vertices.shape, 2)) @ (1, 1j)
            own_mesh, *meshes = a * vertices + b * vertices.conj() + 30 * shift + 3 * noise
            neighbours = create_empty_neighbours(source)
            for frame_offset, mesh in zip((-1, 1, -24, 24), meshes, strict=True):
                neighbours.set_slot(frame_offset, source, mesh)
            for mesh in (own_mesh, 0 * vertices + 9 - 5j):
                frame = render_frame(source, mesh, FillPlan(neighbours)).frame
                assert max(item.max() for item in frame.planes) < 2**bit_depth
                if bit_depth == 8 and height >= 48:
                    assert np.isfinite(MarginFeatures(plane, mesh, neighbours).channels).all()


def sample_non_finite_points():
    values = [np.nan, np.inf, -np.inf, 1e300, -1e300]
    points = np.array([[complex(x, y) for x in values] for y in values])
    sample_field(np.ones((3, 4), complex), points, 60 + 40j)


def stabilize_extreme_clips():
    rng, scene = np.random.default_rng(0), make_scene(400, 400)[..., 0].copy()
    for width, height in [(2, 2), (49, 48), (211, 131), (400, 9)]:
        rolling = [
            cv2.warpAffine(scene, cv2.getRotationMatrix2D((100, 60), 0.5 * index**2, 1), (width, height))
            for index in range(12)
        ]
        shaking = [
            image[:height, :width, 0].copy()
            for image in render_frames(generate_shaky_path(8, shake_px=9), 400, 144)
        ]
        noisy = list(rng.integers(0, 256, (2, height, width), np.uint8))
        flat = [np.full((height, width), level, np.uint8) for level in (0, 0, 255)]
        planes = rolling + shaking + noisy + flat
        frames = [Frame(planes=(plane,), time_s=index / 30) for index, plane in enumerate(planes)]
        for config in (StabilizerConfig(), StabilizerConfig(tripod=True), StabilizerConfig(method="paper")):
            assert sum(1 for _ in stabilize_frames(frames, config)) == len(frames)


def track_boxes_across_edges():
    images = list(render_frames(generate_shaky_path(30), 160, 96))
    boxes = np.array([(6.0 * index - 20, 3.0 * index - 10, 40, 30) for index in range(len(images))])
    boxes[12] += 25
    clean_track(images, boxes)
    list(find_lagged_segments(boxes, np.vstack([np.full(4, np.nan), np.zeros((len(boxes) - 1, 4))])))


def list_uncalled_kernels():
    return sorted(
        f"{name}.{value.__name__}"
        for name, module in sys.modules.items()
        if name.startswith(("vstab.", "trackclean."))
        for value in vars(module).values()
        if isinstance(value, Dispatcher) and value.__module__ == name
        if value.__name__ not in INDIRECT_KERNELS
        and value.targetoptions.get("nogil")
        and not value.signatures
    )


INDIRECT_KERNELS = {
    "_find_edge_vertices",
    "_split_planes",
    "_extract_features",
    "_normalize_features",
    "_correlate_spectra",
}
"""Only other kernels call these, so they are not compiled when their callers come from the cache."""


def test_kernels_pass_bounds_checks():
    command = [sys.executable, "-m", "tests.vstab.render.test_bounds"]
    environment = os.environ | {"NUMBA_BOUNDSCHECK": "1", "NUMBA_OPT": "0"}
    result = subprocess.run(
        command, cwd=Path(__file__).parents[3], env=environment, capture_output=True, text=True, check=False
    )
    assert (result.returncode, result.stdout) == (0, "uncalled kernels: []\n"), result.stderr


if __name__ == "__main__":
    check_intrinsics_raise()
    render_random_meshes()
    sample_non_finite_points()
    stabilize_extreme_clips()
    track_boxes_across_edges()
    print("uncalled kernels:", list_uncalled_kernels())
