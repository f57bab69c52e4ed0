"""Point mapping agrees with the rendered pixels, and warps round-trip through their file."""

from dataclasses import replace
from fractions import Fraction

import cv2
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from tests.markers import measure_marker_errors, render_marker_frames
from tests.media import decode_frames, write_video
from vstab import (
    StabilizerConfig,
    VideoError,
    Warp,
    WarpFile,
    WarpFileError,
    WarpWriter,
    stabilize_arrays,
    stabilize_file,
    stabilize_images,
)


def check_markers(outputs, warps, coordinates):
    mapped = np.array(
        [warp.points_to_steady(points) for warp, points in zip(warps, coordinates, strict=True)]
    )
    assert max(measure_marker_errors(*pair).max() for pair in zip(outputs, mapped, strict=True)) < 0.5
    assert abs(mapped - coordinates).max() > 3
    for warp, output_points, source_points in zip(warps, mapped, coordinates, strict=True):
        assert warp.points_to_source(output_points) == pytest.approx(source_points, abs=1e-4)


@pytest.mark.parametrize("case", ["fill", "crop", "bars", "cut", "large"])
def test_mapped_points_match_markers(case):
    images, coordinates = (
        render_marker_frames(8, (900, 500), shake_px=9) if case == "large" else render_marker_frames()
    )
    if case == "bars":
        images = [np.pad(image, ((12, 30), (20, 8), (0, 0))) for image in images]
        coordinates = coordinates + np.array([20, 12])
    if case == "cut":
        later, later_coordinates = render_marker_frames(seed=5)
        images, coordinates = images + later, np.concatenate([coordinates, later_coordinates])
    warps, config = [], StabilizerConfig(margins="crop" if case in ("crop", "bars") else "fill")
    check_markers(list(stabilize_arrays(images, config, on_warp=warps.append)), warps, coordinates)
    if case == "bars":
        assert warps[0].picture_box.tolist() == [20, 12, 256, 160]


@pytest.mark.parametrize(
    ("rotation_deg", "mirrored"), [(0, False), (90, False), (180, False), (270, False), (90, True)]
)
def test_point_mapping_with_rotation_letterbox_and_pixel_aspect(tmp_path, rotation_deg, mirrored):
    def configure_stream(container, video):
        video.set_display_rotation(rotation_deg, hflip=mirrored)
        video.codec_context.sample_aspect_ratio = Fraction(4, 3)

    def apply_orientation(image):
        rotated = np.rot90(image, rotation_deg // 90)
        return np.ascontiguousarray(rotated[:, ::-1] if mirrored else rotated)

    images, coordinates = render_marker_frames(10)
    images, coordinates = (
        [np.pad(p, ((24, 8), (0, 0), (0, 0))) for p in images],
        coordinates + np.array([0, 24]),
    )
    width, height = 256, 192
    for _ in range(rotation_deg // 90):
        coordinates, width, height = (
            np.stack([coordinates[..., 1], width - coordinates[..., 0]], -1),
            height,
            width,
        )
    if mirrored:
        coordinates[..., 0] = width - coordinates[..., 0]
    source = write_video(tmp_path / "a.mp4", images, configure=configure_stream)
    stabilize_file(source, tmp_path / "b.mp4", warps=tmp_path / "b.parquet")

    warps = WarpFile(tmp_path / "b.parquet")
    check_markers(
        [apply_orientation(f.to_ndarray(format="rgb24")) for f in decode_frames(tmp_path / "b.mp4")],
        warps,
        coordinates,
    )
    assert warps[0].size_px == (width, height)
    mask = warps[0].filled_mask()
    assert mask.any()
    assert np.array_equal(mask, apply_orientation(replace(warps[0], orientation=(1, 0, 0, 1)).filled_mask()))


def test_masks_match_filled_pixels(tmp_path):
    source = write_video(tmp_path / "a.mp4", render_marker_frames(8)[0])
    report = stabilize_file(source, tmp_path / "b.mp4", warps=tmp_path / "b.parquet", masks=True)
    stored = pq.read_table(tmp_path / "b.parquet")["filled_png"].to_pylist()
    centres = np.stack(np.mgrid[:160, :256][::-1], -1) + 0.5
    for frame, png, warp in zip(report.frames, stored, WarpFile(tmp_path / "b.parquet"), strict=True):
        mask = cv2.imdecode(np.frombuffer(png, np.uint8), cv2.IMREAD_GRAYSCALE) > 0
        assert mask.mean() == pytest.approx(frame.filled_share, abs=0.002) and mask.any()
        sources = warp.points_to_source(centres)
        assert (mask != ((sources < 0) | (sources > (256, 160))).any(-1)).sum() < 5


def make_linear_warp(factor, shift=0):
    corners = np.array([[-50 - 30j, 50 - 30j], [-50 + 30j, 50 + 30j]])
    return Warp(
        stored_size_px=(100, 60), stored_picture_px=(0, 0, 100, 60), mesh_px=(factor - 1) * corners + shift
    )


def test_box_mapping_extrapolates_and_preserves_size_under_rotation():
    boxes = [[40, 20, 20, 20], [150, 30, 10, 5], [1, 1, 0, 0], [np.nan] * 4]
    zoomed = make_linear_warp(0.5).boxes_to_steady(boxes)
    assert zoomed[:2] == pytest.approx(np.array([[30, 10, 40, 40], [250, 30, 20, 10]]))
    assert np.isnan(zoomed[2:]).all()
    assert make_linear_warp(0.5).boxes_to_source(zoomed[1]) == pytest.approx(boxes[1])
    assert make_linear_warp(np.exp(0.2j)).boxes_to_steady(boxes[0]) == pytest.approx(boxes[0], abs=0.05)
    assert make_linear_warp(1, 3).points_to_steady((5, 6)) == pytest.approx([2, 6])
    with pytest.raises(ValueError, match=r"shape \(\.\.\., 4\)"):
        make_linear_warp(1).boxes_to_steady([1, 2])


def test_warp_file_random_access_and_atomic_write(tmp_path):
    with WarpWriter(tmp_path / "a.parquet") as writer:
        for index in range(300):
            writer.write(make_linear_warp(1, index))
    warps = WarpFile(tmp_path / "a.parquet")
    assert [warps[index].mesh_px[0, 0] for index in (-1, 0, 128, 127)] == [299, 0, 128, 127]
    assert len(list(warps)) == 300 and pq.read_metadata(tmp_path / "a.parquet").num_row_groups > 1
    with pytest.raises(VideoError):
        stabilize_file(tmp_path / "none.mp4", tmp_path / "b.mp4", warps=tmp_path / "b.parquet")
    assert [file.name for file in tmp_path.iterdir()] == ["a.parquet"]


@pytest.mark.parametrize("cause", ["version is 2", "format is None", "invalid mesh", "No such file", "magic"])
def test_invalid_warp_file_error_names_cause(tmp_path, cause):
    with WarpWriter(file := tmp_path / "a.parquet") as writer:
        writer.write(make_linear_warp(1, np.nan if cause == "invalid mesh" else 0))
    table = pq.read_table(file)
    if cause == "version is 2":
        pq.write_table(table.replace_schema_metadata({**table.schema.metadata, b"format_version": "2"}), file)
    elif cause == "format is None":
        pq.write_table(pa.table({"a": [1]}), file)
    elif cause == "No such file":
        file.unlink()
    elif cause == "magic":
        file.write_bytes(file.read_bytes()[:-20])
    with pytest.raises(WarpFileError, match=f"a.parquet.*{cause}"):
        WarpFile(file)[0]


def test_stabilize_images_preserves_name_size_format_and_colour(tmp_path):
    rgb = Image.fromarray(render_marker_frames(1)[0][0])
    image_16_bit = Image.fromarray(np.asarray(rgb)[..., 1].astype(np.uint16) * 257)
    cases = [
        ("jpg", rgb, "JPEG"),
        ("jpg", rgb.resize((201, 111)), "JPEG"),
        ("jpg", rgb.convert("L"), "JPEG"),
        ("jpg", rgb, "PNG"),
        ("png", rgb.convert("RGBA"), "PNG"),
        ("png", image_16_bit, "PNG"),
        ("bmp", rgb, "BMP"),
        ("ppm", rgb, "PPM"),
    ]
    sources = [tmp_path / f"{index}.{case[0]}" for index, case in enumerate(cases)]
    for source, (_, image, name) in zip(sources, cases, strict=True):
        image.save(source, name)
    stabilize_images(sources, tmp_path / "out", StabilizerConfig(strength=0))
    for source in sources:
        with Image.open(source) as before, Image.open(tmp_path / "out" / source.name) as after:
            assert (after.format, after.mode, after.size) == (before.format, before.mode, before.size)
            difference = abs(np.asarray(after, float) - np.asarray(before, float)).mean()
            assert difference <= (1.5 if before.format == "JPEG" else 0)

    with pytest.raises(ValueError, match="never overwritten"):
        stabilize_images(sources, tmp_path)
    sources[0].write_bytes(sources[0].read_bytes()[:2000])
    with pytest.raises(VideoError, match=r"0\.jpg: .*truncated"):
        stabilize_images(sources, tmp_path / "out")
