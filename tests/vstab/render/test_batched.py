"""The torch renderer against the CPU renderer. Differences are in 8-bit levels at every bit depth."""

from collections import Counter
from dataclasses import replace

import cv2
import numpy as np
import pytest
import torch

from tests.synthetic_frames import make_motion_frame
from tests.vstab.render.helpers import create_empty_neighbours
from vstab import DeviceError, Frame, StabilizerConfig, stabilize_arrays, stabilize_frames
from vstab.devices import TORCH_CPU, resolve_torch_device
from vstab.geometry import Similarity, get_extent, get_mesh_vertices
from vstab.render.batched import margins
from vstab.render.batched.frame_cache import DeviceFrameCache
from vstab.render.batched.renderer import TorchRenderer
from vstab.render.renderer import FillPlan, render_frame
from vstab.synthetic import generate_shaky_path, make_scene, render_frames

SCENE = make_scene(203, 121)
EXTENT = get_extent(SCENE)
VERTICES = get_mesh_vertices(EXTENT)
LAYOUTS = {
    "420": {},
    "422 of 10 bits": {"chroma_steps": (1, 2), "bit_depth": 10},
    "rgb of 16 bits": {"chroma_steps": (1, 1), "bit_depth": 16, "is_rgb": True},
}
requires_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")


@pytest.fixture(params=[TORCH_CPU, pytest.param("cuda", marks=requires_cuda)])
def device(request):
    return request.param


def create_frame(rgb, time_s=0.0, chroma_steps=(2, 2), bit_depth=8, is_rgb=False):
    samples = rgb if bit_depth == 8 else rgb.astype(np.uint16) << (bit_depth - 8)
    chroma = samples[:: chroma_steps[0], :: chroma_steps[1]]
    planes = samples[..., 1].copy(), chroma[..., 0].copy(), chroma[..., 2].copy()
    return Frame(planes=planes, time_s=time_s, bit_depth=bit_depth, is_rgb=is_rgb)


def create_mesh(x_px, y_px, angle_rad=0.0, deformation_px=0.0):
    deformation = np.sin(VERTICES.imag / 60) + 1j * np.cos(VERTICES.real / 70)
    return Similarity.from_pose(x_px, y_px, angle_rad)(VERTICES) - VERTICES + deformation_px * deformation


def compute_differences(first, second):
    pairs = zip(first.planes, second.planes, strict=True)
    return [cv2.absdiff(*pair) / 2 ** (first.bit_depth - 8) for pair in pairs]


def render_with_both(source, meshes, plans, device):
    plans = plans or [FillPlan(create_empty_neighbours(source))] * len(meshes)
    batch = TorchRenderer(source.active_area, resolve_torch_device(device))(
        [source] * len(meshes), meshes, plans
    )
    return zip((render_frame(source, *item) for item in zip(meshes, plans, strict=True)), batch, strict=True)


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_samplers_agree(device, layout):
    meshes = [
        create_mesh(x, y, angle, 0.5) - 0.2 * VERTICES for x, y, angle in [(3.3, -2.1, 0.03), (-8, 4, -0.01)]
    ]
    for expected, actual in render_with_both(
        make_motion_frame(create_frame(SCENE, **layout)), meshes, None, device
    ):
        assert actual.filled_share == expected.filled_share == 0
        assert max(plane.max() for plane in compute_differences(expected.frame, actual.frame)) <= 3
        assert max(plane.mean() for plane in compute_differences(expected.frame, actual.frame)) < 0.2


def test_identity_mesh_preserves_16_bits(device):
    noise = np.random.default_rng(0).integers(0, 2**16, (121, 1900), dtype=np.uint16)
    source = make_motion_frame(Frame(planes=(noise,), time_s=0, bit_depth=16))
    ((_, actual),) = render_with_both(source, [0 * VERTICES], None, device)
    assert np.array_equal(actual.frame.planes[0], noise)


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
@pytest.mark.parametrize("blend_radii", [(0, 0), (3, 1), (3, 3)])
def test_margin_fills_agree(device, layout, blend_radii, monkeypatch):
    """Each neighbour shows a different scene, so that sampling the wrong one fails.

    The meshes are affine, because the CPU renderer linearizes them within each block.
    """
    monkeypatch.setattr(margins, "_MAX_CHUNK_WEIGHTS", 20_000)
    poses = {-1: (6, -2, 0.01), 1: (2, -5, 0), -2: (-3, 1, -0.02), 2: (-1, 4, 0), 3: (-4, -3, 0)}
    meshes = {
        **{frame_offset: create_mesh(*pose) for frame_offset, pose in poses.items()},
        -21: -0.1 * VERTICES,
    }
    source = make_motion_frame(create_frame(SCENE, **layout))
    all_slots, fewer_slots = create_empty_neighbours(source), create_empty_neighbours(source)
    for frame_offset, mesh in meshes.items():
        other = make_motion_frame(create_frame(make_scene(203, 121, seed=30 + frame_offset), **layout))
        for neighbours in [all_slots] if frame_offset == -1 else [all_slots, fewer_slots]:
            neighbours.set_slot(frame_offset, other, mesh, 1 + frame_offset / 50)
    blend_weights = np.add.outer(np.linspace(0, 0.4, 8), np.linspace(0, 0.6, 13)).astype(np.float32)
    plans = [
        FillPlan(all_slots, blend_weights, blend_radii),
        FillPlan(fewer_slots, 1 - blend_weights, blend_radii),
    ]
    source_meshes = [create_mesh(12.3, -9.4, 0.02), create_mesh(-7.7, 10.2)]
    for expected, actual in render_with_both(source, source_meshes, plans, device):
        assert actual.filled_share == pytest.approx(expected.filled_share, abs=5e-4)
        assert actual.filled_share > 0.1
        assert actual.invented_share == expected.invented_share == 0
        for plane in compute_differences(expected.frame, actual.frame):
            assert plane.mean() < 0.15
            # Where a seam fills a gap, the CPU's blend of the two layers depends on the rest of its block.
            assert (plane > 2).mean() < 0.015


@pytest.mark.parametrize(("shift_px", "tolerance"), [((14, 9), 0.35), ((-14, -9), 0.15)])
def test_inpainting_agrees(device, shift_px, tolerance):
    source = make_motion_frame(create_frame(SCENE))
    ((expected, actual),) = render_with_both(source, [create_mesh(*shift_px)], None, device)
    assert actual.invented_share == pytest.approx(expected.invented_share, abs=5e-4)
    assert actual.invented_share > 0.1
    # Edge replication would differ by twice the tolerance.
    assert compute_differences(expected.frame, actual.frame)[0].mean() < tolerance


def create_clip(frame_count=30, letterbox_px=0, **layout):
    images = render_frames(generate_shaky_path(frame_count, shake_px=3), 256, 144)
    padding = (letterbox_px, letterbox_px), (0, 0), (0, 0)
    return [create_frame(np.pad(image, padding), index / 30, **layout) for index, image in enumerate(images)]


@pytest.mark.parametrize(
    ("options", "clip_options"),
    [
        ({"networks": ()}, {"letterbox_px": 16}),
        ({"networks": ("coarse", "fine", "margin")}, {"bit_depth": 10}),
        ({"networks": ("margin",), "tripod": True, "lookahead_s": 0.4}, {}),
        ({"networks": (), "margins": "crop", "lookahead_s": 0}, {"frame_count": 6}),
    ],
)
def test_stabilized_clips_agree(device, options, clip_options):
    frames, config = create_clip(**clip_options), StabilizerConfig(**options)
    pairs = zip(
        stabilize_frames(frames, config), stabilize_frames(frames, config, device=device), strict=True
    )
    for expected, actual in pairs:
        assert actual.frame.time_s == expected.frame.time_s
        assert actual.report.filled_share == pytest.approx(expected.report.filled_share, abs=1e-3)
        assert actual.report.invented_share == pytest.approx(expected.report.invented_share, abs=1e-3)
        assert max(plane.mean() for plane in compute_differences(expected.frame, actual.frame)) < 0.3


def test_frame_cache_is_bounded_and_uploads_once(monkeypatch):
    uploads, slots, upload = Counter(), set(), DeviceFrameCache._upload_frame

    def record_upload(cache, frame):
        uploads[frame.time_s] += 1
        slots.add(cache.slots[frame])
        upload(cache, frame)

    monkeypatch.setattr(DeviceFrameCache, "_upload_frame", record_upload)
    frames = [replace(frame, planes=frame.planes[:1]) for frame in create_clip(70)]
    list(stabilize_frames(frames, StabilizerConfig(networks=()), device=TORCH_CPU))
    assert list(uploads.values()) == [1] * 70
    assert len(slots) <= 48


@pytest.mark.parametrize(("name", "cause"), [("cuda:99", "there is no device cuda:99"), ("gpu", "must be")])
def test_unavailable_device_raises(name, cause):
    with pytest.raises(DeviceError, match=cause):
        next(stabilize_arrays([SCENE], device=name))
