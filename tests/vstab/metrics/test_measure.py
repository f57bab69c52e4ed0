import subprocess
import sys
import weakref
from dataclasses import asdict

import av
import cv2
import numpy as np
import pytest

from vstab.frame import Frame
from vstab.metrics import Measurements, measure_files, measure_frames
from vstab.synthetic import generate_shaky_path, make_scene, render_view

WIDTH, HEIGHT, FRAME_COUNT = 320, 180, 12
TO_REFERENCE = 640 / WIDTH
SHAKY = generate_shaky_path(FRAME_COUNT, shake_deg=0)
STATIC = np.zeros_like(SHAKY)
BLANK = np.full((HEIGHT, WIDTH), 16, np.uint8)


def render_images(poses, *, seed=0, width=WIDTH, height=HEIGHT):
    scene = cv2.cvtColor(make_scene(width + 128, height + 128, seed=seed), cv2.COLOR_RGB2GRAY)
    return [render_view(scene, pose, width, height) for pose in poses]


def warp_image(image, linear):
    centre = (np.array(image.shape[::-1]) - 1) / 2
    matrix = np.column_stack([linear, centre - linear @ centre])
    return cv2.warpAffine(image, matrix, image.shape[::-1], flags=cv2.INTER_LANCZOS4)


def make_frames(images):
    for index, image in enumerate(images):
        yield Frame(planes=(image,), time_s=index / 30, bit_depth=8 if image.dtype == np.uint8 else 10)


def measure_images(source, output):
    return measure_frames(make_frames(source), make_frames(output))


def compute_shake_px(poses):
    return np.hypot(*np.diff(poses[:, :2], 2, axis=0).T).mean() * TO_REFERENCE


@pytest.fixture(scope="module")
def shaky():
    return render_images(SHAKY)


def test_shake_equals_camera_acceleration(shaky):
    result = measure_images(shaky, render_images(SHAKY / 4))
    assert result.shake_before_px == pytest.approx(compute_shake_px(SHAKY), rel=0.02)
    assert result.shake_after_px == pytest.approx(compute_shake_px(SHAKY / 4), rel=0.05)
    assert result.cropping_ratio == pytest.approx(1, abs=0.002)
    assert result.distortion == pytest.approx(1, abs=0.003)
    assert result.measured_share == 1


def test_constant_pan_has_no_shake(shaky):
    pan = generate_shaky_path(FRAME_COUNT, shake_px=0, shake_deg=0, pan_px=5.3)
    assert (
        measure_images(shaky, render_images(pan)).shake_after_px < 0.2
    )  # The pan is 10.6 reference px a frame.


def test_large_frames_use_reference_size():
    large = render_images(SHAKY[:5] * 2, width=1280, height=720)
    assert measure_images(large, large).shake_before_px == pytest.approx(
        compute_shake_px(SHAKY[:5]) / 2, rel=0.02
    )


@pytest.mark.parametrize("zoom", [1.1, 1.5])
def test_zoom_affects_only_cropping_ratio(shaky, zoom):
    result = measure_images(shaky, [warp_image(image, np.eye(2) * zoom) for image in shaky])
    assert result.cropping_ratio == pytest.approx(1 / zoom, abs=0.003)
    assert result.shake_after_px == pytest.approx(result.shake_before_px, rel=0.02)
    assert result.distortion > 0.99
    assert result.detail_kept == pytest.approx(1, abs=0.01)


def test_distortion_uses_worst_frame(shaky):
    output = [*shaky[:5], warp_image(shaky[5], np.diag([1.05, 1])), *shaky[6:]]
    assert measure_images(shaky, output).distortion == pytest.approx(1 / 1.05, abs=0.004)


def test_wobble_detects_shear_and_ignores_rotation():
    rotating = render_images(generate_shaky_path(FRAME_COUNT, shake_deg=0.5))
    shear = 0.005
    sheared = [
        warp_image(image, np.array([[1, shear * (-1) ** index], [shear * (-1) ** index, 1]]))
        for index, image in enumerate(render_images(STATIC))
    ]
    result = measure_images(rotating, sheared)
    median_radius_px = 190  # Of points spread evenly over 640x360, clear of its edges.
    assert result.wobble_before_px < 0.2
    assert result.wobble_after_px == pytest.approx(4 * shear * median_radius_px, rel=0.25)


def test_shake_ignores_small_subject():
    images = render_images(STATIC)
    subject = render_images(STATIC[:1], seed=1)[0][:80, :80]
    for index, image in enumerate(images):
        left = 100 + 4 * (index % 2)
        image[50:130, left : left + 80] = subject
    assert measure_images(images, images).shake_before_px < 0.05


def test_detail_is_squared_gradient_ratio(shaky):
    faded = [cv2.convertScaleAbs(image, alpha=0.9, beta=13) for image in shaky]
    blurred = [cv2.GaussianBlur(image, (0, 0), 1) for image in shaky]
    assert measure_images(shaky, faded).detail_kept == pytest.approx(0.81, abs=0.01)
    assert measure_images(shaky, blurred).detail_kept < 0.75


def test_metrics_are_invariant_to_bit_depth(shaky):
    images_10_bit = [image.astype(np.uint16) << 2 for image in shaky]
    assert asdict(measure_images(images_10_bit, shaky)) == pytest.approx(
        asdict(measure_images(shaky, shaky)), abs=0.01
    )


def test_deinterlacing_preserves_detail():
    poses = generate_shaky_path(2 * FRAME_COUNT, shake_px=1, shake_deg=0, pan_px=1)
    fields = render_images(poses)
    combed = fields[::2]
    for frame, later in zip(combed, fields[1::2], strict=True):
        frame[1::2] = later[1::2]
    deinterlaced = [
        cv2.resize(frame[::2], (WIDTH, HEIGHT), interpolation=cv2.INTER_CUBIC) for frame in combed
    ]
    result = measure_images(combed, deinterlaced)
    assert 0.9 < result.detail_kept < 1.2
    assert result.distortion > 0.99
    assert result.measured_share == 1


@pytest.mark.parametrize("between", [[], [BLANK, BLANK]], ids=["cut", "blank"])
def test_metrics_skip_discontinuities(shaky, between):
    source = [*shaky, *between, *render_images(SHAKY, seed=1)]
    result = measure_images(source, [*render_images(STATIC), *between, *render_images(STATIC, seed=1)])
    assert result.shake_before_px == pytest.approx(compute_shake_px(SHAKY), rel=0.02)
    assert result.shake_after_px < 0.01
    assert result.distortion > 0.995


def test_measured_fraction_reports_blank_output(shaky):
    assert measure_images(shaky, [*shaky[:7], *[BLANK] * 5]).measured_share == 0.5


def test_stability_separates_low_and_high_frequencies():
    def make_oscillation(cycle_count):
        return np.outer(np.sin(np.arange(33) * 2 * np.pi * cycle_count / 32), (4, 2, 0.5))

    result = measure_images(render_images(make_oscillation(9)), render_images(make_oscillation(2)))
    assert result.stability_before < 0.02
    assert result.stability > 0.98


@pytest.mark.parametrize("frame_count", [1, 2])
def test_short_clip_has_no_shake(shaky, frame_count):
    result = measure_images(shaky[:frame_count], shaky[:frame_count])
    measured = {name: value for name, value in asdict(result).items() if value is not None}
    assert measured == pytest.approx({"cropping_ratio": 1, "distortion": 1, "detail_kept": 1}, abs=0.005)


@pytest.mark.parametrize("images", [[], [BLANK] * 4, [BLANK[:2, :2]] * 4], ids=["empty", "blank", "tiny"])
def test_textureless_clip_has_no_metrics(images):
    assert measure_images(images, images) == Measurements()


def test_mismatched_clips_raise(shaky):
    with pytest.raises(ValueError, match="stabilized clip ends after 2 frames"):
        measure_images(shaky[:3], shaky[:2])
    with pytest.raises(ValueError, match="320x180 in the source and 180x320"):
        measure_images(shaky[:1], [shaky[0].T.copy()])


def test_frames_are_released(shaky):
    references = []

    def generate_images():
        for image in shaky:
            assert sum(reference() is not None for reference in references) <= 3
            copy = image.copy()
            references.append(weakref.ref(copy))
            yield copy

    assert measure_images(generate_images(), shaky).measured_share == 1


def test_measurements_import_avoids_numpy():
    code = "import sys; from vstab.metrics import Measurements; sys.exit('numpy' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def write_clip(path, poses, pixel_format):
    scene = make_scene(384, 244)
    with av.open(path, "w") as container:
        stream = container.add_stream("ffv1", 30, width=320, height=180, pix_fmt=pixel_format)
        for pose in poses:
            image = render_view(scene, pose, 320, 180)
            container.mux(stream.encode(av.VideoFrame.from_ndarray(image, format="rgb24")))
        container.mux(stream.encode())
    return path


def test_measure_files_with_different_bit_depths(tmp_path):
    poses = generate_shaky_path(9, shake_deg=0)
    output_poses = poses / 3
    source = write_clip(tmp_path / "source.mkv", poses, "yuv420p10le")
    result = measure_files(source, write_clip(tmp_path / "output.mkv", output_poses, "yuv420p"))
    for shake_px, path in ((result.shake_before_px, poses), (result.shake_after_px, output_poses)):
        assert shake_px == pytest.approx(2 * np.hypot(*np.diff(path[:, :2], 2, axis=0).T).mean(), rel=0.03)
    assert result.detail_kept == pytest.approx(1, abs=0.1)
