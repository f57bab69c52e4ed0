import weakref
from itertools import pairwise

import cv2
import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from tests.synthetic_frames import (
    HEIGHT,
    WIDTH,
    add_noise,
    measure_shake,
    measure_shift,
    measure_velocities,
    render_grey_frames,
    run_stabilizer,
    wrap_images,
)
from vstab import Frame, StabilizerConfig, stabilize_arrays, stabilize_frames
from vstab.motion import fit
from vstab.synthetic import generate_shaky_path, make_scene, render_frames, render_view

POSES = generate_shaky_path(70, shake_px=3)


@pytest.fixture(scope="module")
def shaky():
    return render_grey_frames(POSES)


def compute_correction_deltas(reports):
    return np.diff([(report.correction_x_px, report.correction_y_px) for report in reports], axis=0)


def test_shake_is_removed_without_zoom_or_black_margins(shaky):
    outputs, reports = run_stabilizer(shaky)
    assert measure_shake(outputs) < 0.05 * measure_shake(shaky)
    assert min(image.min() for image in outputs) > 20
    assert all(abs(report.correction_scale - 1) < 0.002 for report in reports)


def test_reports_match_true_motion_and_correction():
    poses = generate_shaky_path(40, shake_deg=0)
    images = render_grey_frames(poses)
    outputs, reports = run_stabilizer(images)
    motion = [(report.motion_x_px, report.motion_y_px) for report in reports[1:]]
    assert np.abs(motion + np.diff(poses[:, :2], axis=0)).max() < 0.15
    for before, after, report in zip(images, outputs, reports, strict=True):
        x, y = measure_shift(before, after)
        assert (report.correction_x_px, report.correction_y_px) == pytest.approx((x, y), abs=0.15)
        assert report.filled_share == pytest.approx(abs(x) / WIDTH + abs(y) / HEIGHT, abs=0.006)


def test_filled_margins_match_scene():
    poses, scene = generate_shaky_path(50, shake_px=5, shake_deg=0), make_scene(500, 400)[..., 1].copy()
    outputs, reports = run_stabilizer([render_view(scene, pose, WIDTH, HEIGHT) for pose in poses])
    index = 10 + np.argmax([report.filled_share for report in reports[10:-10]])
    report = reports[index]
    expected = render_view(
        scene, poses[index] - (report.correction_x_px, report.correction_y_px, 0), WIDTH, HEIGHT
    )
    assert report.filled_share > 0.04
    assert report.invented_share < 0.001
    assert np.percentile(cv2.absdiff(expected, outputs[index]), 99.5) < 10


def test_strength_scales_smoothing_and_zero_is_identity(shaky):
    weak, strong = (measure_shake(run_stabilizer(shaky, strength=strength)[0]) for strength in (0.2, 1))
    assert strong < weak / 2
    assert np.array_equal(run_stabilizer(shaky, strength=0)[0], shaky)


@pytest.mark.parametrize(
    ("lookahead_s", "delay_frames", "max_shake_ratio"), [(0, 0, 0.25), (0.2, 6, 0.15), (1, 30, 0.05)]
)
def test_lookahead_bounds_latency(shaky, lookahead_s, delay_frames, max_shake_ratio):
    consumed = []
    frames = (consumed.append(frame) or frame for frame in wrap_images(shaky))
    outputs = []
    for frame, _ in stabilize_frames(frames, StabilizerConfig(lookahead_s=lookahead_s)):
        outputs.append(frame.planes[0])
        assert len(consumed) - len(outputs) <= delay_frames
    assert measure_shake(outputs) < max_shake_ratio * measure_shake(shaky)


def test_live_mode_converges_after_step():
    poses = np.zeros((150, 3))
    poses[10:, 0] = 12
    _, reports = run_stabilizer(
        render_grey_frames(poses + generate_shaky_path(150, shake_px=0.3, shake_deg=0)), lookahead_s=0
    )
    assert abs(reports[10].correction_x_px) > 8
    assert max(abs(report.correction_x_px) for report in reports[-40:]) < 1.5


def test_smoothing_is_independent_of_frame_rate():
    def measure_correction_std(frame_rate):
        time_s = np.arange(4 * frame_rate) / frame_rate
        poses = np.outer(np.sin(2 * np.pi * 0.5 * time_s + 0.3), (8, 0, 0))
        reports = run_stabilizer(render_grey_frames(poses), frame_rate)[1][frame_rate:-frame_rate]
        return np.std([report.correction_x_px for report in reports])

    assert measure_correction_std(20) == pytest.approx(measure_correction_std(40), rel=0.1)


def test_frame_buffer_is_bounded(shaky):
    alive, max_count = weakref.WeakSet(), 0
    frames = (alive.add(frame) or frame for frame in wrap_images((shaky + shaky[::-1]) * 3))
    for _ in stabilize_frames(frames):
        max_count = max(max_count, len(alive))
    assert 45 < max_count < 70


def test_frame_buffer_shrinks_for_large_frames():
    alive, max_count, plane = weakref.WeakSet(), 0, np.zeros((1080, 1920), np.uint16)
    planes = (plane, plane[:540, :960], plane[:540, :960])
    frames = (Frame(planes=planes, time_s=index / 30, bit_depth=10) for index in range(60))
    for _ in stabilize_frames(alive.add(frame) or frame for frame in frames):
        max_count = max(max_count, len(alive))
    assert 30 < max_count < 40


def test_blas_thread_limit_is_scoped(shaky, monkeypatch):
    def get_blas_thread_counts():
        return {library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"}

    inside, solve = set(), fit.dposv
    monkeypatch.setattr(
        fit,
        "dposv",
        lambda *args, **kwargs: inside.update(get_blas_thread_counts()) or solve(*args, **kwargs),
    )
    with threadpool_limits(2):
        outside = get_blas_thread_counts()
        for _ in stabilize_arrays(shaky[:3], StabilizerConfig(lookahead_s=0)):
            assert get_blas_thread_counts() == outside
    assert inside == {1}


def test_tripod_margins_use_reference_frame_with_gain():
    images = render_grey_frames(generate_shaky_path(100, shake_px=1, pan_px=0.4))
    gains = np.r_[np.ones(30), np.linspace(1, 0.4, 60), np.zeros(10)]
    faded = [(image * gain).astype(np.uint8) for image, gain in zip(images, gains, strict=True)]
    outputs, reports = run_stabilizer(faded, tripod=True)
    assert reports[89].filled_share > 0.08
    assert np.percentile(abs(outputs[89] - 0.4 * outputs[0]), 99) < 8


def test_tripod_cancels_slow_drift():
    poses = generate_shaky_path(200, shake_px=2, pan_px=0.15)
    images = add_noise(render_grey_frames(poses))
    outputs, reports = run_stabilizer(images, tripod=True)
    assert max(np.abs(measure_shift(outputs[0], image)).max() for image in outputs[::10]) < 0.3
    assert reports[-1].filled_share > 0.05
    assert np.percentile(cv2.absdiff(outputs[0], outputs[-1]), 99) < 15


def test_tripod_limits_correction_in_pan():
    _, reports = run_stabilizer(render_grey_frames(generate_shaky_path(60, pan_px=6)), tripod=True)
    assert max(abs(report.correction_x_px) for report in reports) < 0.33 * WIDTH


@pytest.mark.parametrize("lookahead_s", [0, 1.5])
@pytest.mark.parametrize(("max_zoom", "max_shake_ratio"), [(1.03, 0.9), (1.2, 0.25)])
def test_crop_fills_nothing_and_respects_max_zoom(shaky, max_zoom, max_shake_ratio, lookahead_s):
    outputs, reports = run_stabilizer(shaky, margins="crop", max_zoom=max_zoom, lookahead_s=lookahead_s)
    assert max(report.filled_share for report in reports) == 0
    assert 1.02 < max(report.correction_scale for report in reports) < max_zoom + 0.005
    assert measure_shake(outputs) < max_shake_ratio * measure_shake(shaky)


@pytest.mark.parametrize("margins", ["fill", "crop"])
def test_impulse_has_local_effect(margins):
    poses = generate_shaky_path(250, shake_px=1, shake_deg=0.1)
    poses[110:113, 1] += (25, 50, 20)
    images = render_grey_frames(poses)
    outputs, reports = run_stabilizer(images, margins=margins)
    assert "cut" not in {report.motion_model for report in reports}
    for report in reports[:40] + reports[-25:]:
        assert report.correction_scale < 1.06
        assert abs(report.correction_y_px) < 4
    assert measure_shake(outputs[:40]) < 0.15 * measure_shake(images[:40])


def test_fast_pan_is_preserved():
    poses = generate_shaky_path(90, shake_px=2)
    poses[:, 0] += np.cumsum(30 * np.pad(np.hanning(30), 30)) - 220
    images = render_grey_frames(poses)
    outputs, reports = run_stabilizer(images)
    assert {report.motion_model for report in reports[1:]} == {"smooth_flow"}
    assert max(abs(report.correction_x_px) for report in reports) < 0.15 * WIDTH
    assert measure_velocities(outputs)[:, 0].sum() == pytest.approx(poses[0, 0] - poses[-1, 0], rel=0.1)
    assert measure_shake(outputs) < 0.4 * measure_shake(images)


def test_duplicate_frames_stay_static():
    images = render_grey_frames(generate_shaky_path(40, pan_px=2))
    repeated = [image for index, image in enumerate(images) for _ in range(1 + (index % 4 == 0))]
    outputs, _ = run_stabilizer(repeated)
    is_duplicate = np.array([a is b for a, b in pairwise(repeated)])
    shifts = measure_velocities(outputs)
    assert np.abs(shifts[is_duplicate]).max() < 0.01
    assert np.abs(np.diff(shifts[~is_duplicate], axis=0)).mean() < 0.08


def render_static_pan_static():
    poses = np.zeros((170, 3))
    poses[:, 0] = 5 * np.clip(np.arange(170) - 25, 0, 25) - 60
    return render_grey_frames(poses)


def test_static_segments_are_unchanged():
    images = render_static_pan_static()
    outputs, _ = run_stabilizer(images)
    assert np.array_equal(outputs[:25] + outputs[51:], images[:25] + images[51:])
    assert np.abs(np.diff(measure_velocities(outputs), axis=0)).max() < 2


@pytest.mark.parametrize("lookahead_s", [0, 0.3, 0.7])
def test_late_static_segment_converges_smoothly(lookahead_s):
    outputs, reports = run_stabilizer(render_static_pan_static(), lookahead_s=lookahead_s)
    assert abs(reports[-1].correction_x_px) < 1
    assert np.abs(np.diff(measure_velocities(outputs[53:]), axis=0)).max() < 1


def test_long_freeze_stays_static(shaky):
    outputs, _ = run_stabilizer(shaky[:25] + [shaky[24]] * 20 + shaky[45:])
    assert all(np.array_equal(image, outputs[24]) for image in outputs[25:45])
    assert measure_shake(outputs) < 0.1 * measure_shake(shaky)


@pytest.mark.parametrize("tripod", [False, True])
def test_crop_does_not_zoom_static_shot(tripod):
    _, reports = run_stabilizer(
        add_noise(render_grey_frames(np.zeros((70, 3))), sigma=1), margins="crop", tripod=tripod
    )
    assert max(report.correction_scale for report in reports) < 1.002


@pytest.mark.parametrize("lookahead_s", [0, 1.5])
def test_crop_at_zero_strength_is_identity(shaky, lookahead_s):
    assert np.array_equal(
        run_stabilizer(shaky, strength=0, margins="crop", lookahead_s=lookahead_s)[0], shaky
    )


def test_static_shot_ignores_moving_subject():
    images, subject = render_grey_frames(np.zeros((60, 3))), make_scene(70, 130, seed=5)[..., 0]
    for index, image in enumerate(images):
        image[50:180, 20 + 3 * index : 90 + 3 * index] = subject
    images = add_noise(images)
    outputs, _ = run_stabilizer(images)
    for before, after in zip(images, outputs, strict=True):
        assert np.abs(measure_shift(before, after, np.s_[5:40])).max() < 0.05


@pytest.mark.parametrize("half_width_px", [60, 105])
def test_background_is_stabilized_behind_large_subject(half_width_px):
    subject, scene = make_scene(500, 400, seed=7)[..., 0].copy(), make_scene(500, 400)[..., 1].copy()
    outline = cv2.ellipse(
        np.zeros_like(subject), (250, 215), (half_width_px, 105), 0, 0, 360, 255, cv2.FILLED
    )
    images = []
    for pose, subject_pose in zip(POSES, generate_shaky_path(len(POSES), shake_deg=0, seed=3), strict=True):
        mask, foreground = (
            render_view(layer, pose + subject_pose, WIDTH, HEIGHT) for layer in (outline, subject)
        )
        images.append(np.where(mask > 127, foreground, render_view(scene, pose, WIDTH, HEIGHT)))
    side = np.s_[15:-15, 10:35]
    assert measure_shake(run_stabilizer(images)[0], side) < 0.1 * measure_shake(images, side)


def test_text_overlay_is_ignored(shaky):
    images = [cv2.putText(image.copy(), "12:00 CAM 1", (10, 180), 0, 1, 255, 2) for image in shaky]
    above_text = np.s_[20:120, 30:-30]
    assert measure_shake(run_stabilizer(images)[0], above_text) < 0.06 * measure_shake(images, above_text)


@pytest.mark.parametrize("padding", [((24, 24), (0, 0)), ((0, 0), (80, 80))])
def test_letterbox_is_preserved(shaky, padding):
    images = [np.pad(image, padding, constant_values=16) for image in shaky]
    outputs, _ = run_stabilizer(images)
    assert all(np.array_equal(image == 16, images[0] == 16) for image in outputs)
    middle = np.s_[60:-60, 110:-110]
    assert measure_shake(outputs, middle) < 0.05 * measure_shake(images, middle)


def test_letterbox_is_detected_after_fade_in(shaky):
    gains = np.clip(np.arange(len(shaky)) / 40, 0.04, 1)
    faded = [(16 + (image - 16) * gain).astype(np.uint8) for image, gain in zip(shaky, gains, strict=True)]
    images = [np.pad(image, ((24, 24), (0, 0)), constant_values=16) for image in faded]
    outputs, _ = run_stabilizer(images)
    assert all(np.array_equal(image == 16, images[-1] == 16) for image in outputs[15:])


def test_rolling_shutter_wobble_is_reduced():
    shears = np.random.default_rng(0).normal(0, 0.012, 50)
    images = [
        cv2.warpAffine(
            image,
            np.array([[1, shear, -shear * HEIGHT / 2], [0, 1, 0]]),
            image.shape[::-1],
            borderMode=cv2.BORDER_REFLECT,
        )
        for image, shear in zip(render_grey_frames(POSES[:50]), shears, strict=True)
    ]

    def measure_wobble(images):
        top, bottom = (
            measure_velocities(images, np.s_[rows, 130:190]) for rows in (np.s_[15:55], np.s_[-55:-15])
        )
        return np.abs(np.diff(top - bottom, axis=0)[:, 0]).mean()

    assert measure_wobble(run_stabilizer(images)[0]) < 0.1 * measure_wobble(images)


def test_shots_are_stabilized_independently(shaky):
    other = render_grey_frames(generate_shaky_path(30, pan_px=3, seed=1), seed=1)
    outputs, reports = run_stabilizer(shaky[:30] + other)
    assert [report.frame for report in reports if report.motion_model == "cut"] == [30]
    assert np.array_equal(outputs, run_stabilizer(shaky[:30])[0] + run_stabilizer(other)[0])


def test_fade_is_stabilized_with_matching_margins(shaky):
    gains = np.linspace(1, 0, len(shaky))
    outputs, reports = run_stabilizer(
        [(image * gain).astype(np.uint8) for image, gain in zip(shaky, gains, strict=True)]
    )
    assert measure_shake(outputs[:50]) < 0.1 * measure_shake(shaky)
    assert (
        np.abs(compute_correction_deltas(reports)).max() < np.abs(np.diff(POSES[:, :2], axis=0)).max() + 0.5
    )
    assert all(image.max() <= 255 * gain + 3 for image, gain in zip(outputs, gains, strict=True))


@pytest.mark.parametrize("level", [8, 200], ids=["covered lens", "blank sky"])
def test_blank_frames_are_flagged_and_interpolated(level):
    images = render_grey_frames(generate_shaky_path(70, shake_px=2, pan_px=4))
    images[30:40] = add_noise([np.full_like(images[0], level)] * 10, sigma=4)
    outputs, reports = run_stabilizer(images)
    assert {report.motion_model for report in reports[30:41]} == {"none"}
    assert np.abs(compute_correction_deltas(reports[29:41])).max() < 1.5
    assert all(np.abs(image.astype(int) - level).max() < 30 for image in outputs[30:40])


@pytest.mark.parametrize("frame_count", [0, 1, 2, 3, 7])
@pytest.mark.parametrize("options", [{}, {"tripod": True}, {"margins": "crop"}, {"lookahead_s": 0}])
def test_short_clips(shaky, frame_count, options):
    outputs, reports = run_stabilizer(shaky[:frame_count], **options)
    assert [report.frame for report in reports] == list(range(frame_count))
    assert all(image.shape == shaky[0].shape and image.min() > 20 for image in outputs)


@pytest.mark.parametrize("size", [(1, 1), (2, 2), (7, 5), (33, 17), (900, 20), (20, 900), (1281, 721)])
def test_arbitrary_frame_size(size):
    images = render_grey_frames(POSES[:5], size)
    outputs, _ = run_stabilizer(images)
    assert all(image.shape == size[::-1] and image.min() > 20 for image in outputs)


def test_size_change_starts_shot(shaky):
    outputs, reports = run_stabilizer(shaky[:5] + [image[:100] for image in shaky[5:10]])
    assert [len(image) for image in outputs] == [HEIGHT] * 5 + [100] * 5
    assert reports[5].motion_model == "cut"


def test_chroma_and_10_bit_planes_match_luma(shaky):
    images_10_bit = [image.astype(np.uint16) * 4 for image in shaky[:20]]
    downsample_plane = lambda plane: cv2.resize(plane, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)  # noqa: E731
    frames = [
        Frame(planes=(luma, downsample_plane(luma)), time_s=n / 30, bit_depth=10)
        for n, luma in enumerate(images_10_bit)
    ]
    for (frame, _), output_8_bit in zip(stabilize_frames(frames), run_stabilizer(shaky[:20])[0], strict=True):
        assert np.abs(frame.planes[0] / 4 - output_8_bit).max() <= 1
        assert cv2.absdiff(downsample_plane(frame.planes[0]), frame.planes[1]).mean() < 8


def test_rotation_accounts_for_pixel_aspect():
    images = render_grey_frames(generate_shaky_path(30, shake_px=0, shake_deg=1.5), (2 * WIDTH, HEIGHT))
    squeezed = [cv2.resize(image, (WIDTH, HEIGHT), interpolation=cv2.INTER_AREA) for image in images]
    frames = [Frame(planes=(image,), time_s=n / 30, pixel_aspect=2) for n, image in enumerate(squeezed)]
    angles = [report.motion_angle_deg for _, report in stabilize_frames(frames)]
    assert angles == pytest.approx(
        [report.motion_angle_deg for report in run_stabilizer(images)[1]], abs=0.02
    )


def test_arrays_preserve_channels_and_allow_buffer_reuse():
    images = [image // np.array([1, 2, 4], np.uint8) for image in render_frames(POSES[:30], WIDTH, HEIGHT)]
    buffer = np.empty_like(images[0])
    outputs = list(stabilize_arrays(np.copyto(buffer, image) or buffer for image in images))
    assert np.mean(outputs, axis=(0, 1, 2)) == pytest.approx(np.mean(images, axis=(0, 1, 2)), rel=0.01)
    reds = [[image[..., 0].copy() for image in clip] for clip in (images, outputs)]
    assert measure_shake(reds[1]) < 0.06 * measure_shake(reds[0])


@pytest.mark.parametrize(
    "image", [np.zeros((9, 9), float), np.zeros((9, 9, 4), np.uint8), np.zeros((0, 9), np.uint8)]
)
def test_invalid_array_raises(image):
    with pytest.raises(ValueError, match="must be"):
        list(stabilize_arrays([image]))


def test_non_contiguous_plane_raises():
    with pytest.raises(ValueError, match="contiguous"):
        Frame(planes=(np.zeros((9, 9, 3), np.uint8)[..., 0],), time_s=0)


@pytest.mark.parametrize(
    "options", [{"strength": -1}, {"lookahead_s": float("nan")}, {"max_zoom": 0.9}, {"margins": "x"}]
)
def test_invalid_option_error_names_option(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        StabilizerConfig(**options)
