import struct

import av
import numpy as np
import pytest

from tests.media import decode_frames, generate_moving_images, write_image, write_images, write_video
from vstab.video.reader import VideoReader


def read_planes(path):
    with VideoReader(path) as reader:
        return [frame.planes for frame in reader]


def assert_frames_close(output, source, *, mean_error):
    for actual, expected in zip(read_planes(output), read_planes(source), strict=True):
        for actual_plane, expected_plane in zip(actual, expected, strict=True):
            assert np.abs(actual_plane.astype(int) - expected_plane).mean() <= mean_error


def compute_rgb_error(frames, images):
    return np.abs(np.array([f.to_ndarray(format="rgb24") for f in frames], int) - list(images)).mean()


def get_colour_tags(frame):
    return frame.color_range, frame.colorspace, frame.color_primaries, frame.color_trc


def read_side_data(path, name):
    return bytes(decode_frames(path)[0].side_data[name])


@pytest.mark.parametrize(
    ("pix_fmt", "tags", "codec"),
    [
        ("yuv420p", "colorprim=bt709:transfer=bt709:colormatrix=bt709", "h264"),
        ("yuvj420p", "colorprim=bt709:transfer=iec61966-2-1:colormatrix=bt470bg", "h264"),
        ("yuv422p", "", "h264"),
        ("yuv444p", "", "h264"),
        ("yuv420p10le", "colorprim=bt2020:transfer=arib-std-b67:colormatrix=bt2020nc", "hevc"),
        ("yuv422p10le", "colorprim=bt2020:transfer=smpte2084:colormatrix=bt2020nc:fullrange=on", "hevc"),
    ],
)
def test_depth_range_tags_and_levels_are_preserved(tmp_path, transcode, pix_fmt, tags, codec):
    source = write_video(tmp_path / "a.mp4", 3, pix_fmt=pix_fmt, options={"x264-params": tags})
    result = transcode(source, crf=4)
    before, after = decode_frames(source)[0], decode_frames(result.path)[0]
    assert (after.format.name, get_colour_tags(after)) == (pix_fmt, get_colour_tags(before))
    assert_frames_close(result.path, source, mean_error=0.8 * (4 if "10" in pix_fmt else 1))
    assert not result.notes
    with av.open(result.path) as output:
        assert output.streams.video[0].codec_context.name == codec


@pytest.mark.parametrize("codec", ["auto", "h264", "av1"])
def test_hdr_mastering_metadata_is_preserved(tmp_path, transcode, codec):
    hdr = (
        "mastering-display=G(13250,34500)B(7500,3000)R(34000,16000)WP(15635,16450)L(10000000,50):cll=900,400"
    )
    source = write_video(tmp_path / "a.mp4", 2, pix_fmt="yuv420p10le", options={"x264-params": hdr})
    output = transcode(source, codec=codec).path
    fractions = np.reshape(
        struct.unpack_from("20i", read_side_data(output, "MASTERING_DISPLAY_METADATA")), (10, 2)
    )
    expected = [0.68, 0.32, 0.265, 0.69, 0.15, 0.06, 0.3127, 0.329, 0.005, 1000]
    assert fractions[:, 0] / fractions[:, 1] == pytest.approx(expected, abs=1e-4)
    assert struct.unpack("2I", read_side_data(output, "CONTENT_LIGHT_LEVEL")) == (900, 400)


@pytest.mark.parametrize("suffix", ["mp4", "mov", "mkv"])
@pytest.mark.parametrize(
    ("degrees", "mirrored"), [(90, False), (180, False), (270, False), (0, True), (90, True)]
)
def test_rotation_and_mirroring_are_preserved(tmp_path, transcode, suffix, degrees, mirrored):
    source = write_video(
        tmp_path / f"a.{suffix}", 2, configure=lambda _, video: video.set_display_rotation(degrees, mirrored)
    )
    assert read_side_data(transcode(source).path, "DISPLAYMATRIX") == read_side_data(source, "DISPLAYMATRIX")
    with VideoReader(source) as reader:
        assert (reader.width_px, reader.height_px) == (96, 64)
        assert mirrored or reader.rotation_deg == degrees


@pytest.mark.parametrize("suffix", ["mp4", "mkv"])
def test_non_square_pixels(tmp_path, transcode, suffix):
    source = write_video(tmp_path / f"a.{suffix}", 2, options={"aspect": "3/2"})
    with VideoReader(transcode(source).path) as reader:
        assert reader.pixel_aspect == next(iter(reader)).pixel_aspect == 1.5


@pytest.mark.parametrize("size", [(97, 64), (96, 65), (97, 65)])
@pytest.mark.parametrize("codec", ["h264", "hevc", "av1", "ffv1"])
def test_odd_sizes(tmp_path, transcode, size, codec):
    source = write_video(tmp_path / "a.mkv", 2, size=size, codec="ffv1")
    result = transcode(source, codec=codec)
    assert compute_rgb_error(decode_frames(result.path), generate_moving_images(2, *size)) < 6
    assert ("odd size" in result.notes) == (codec in ("h264", "hevc"))


@pytest.mark.parametrize("suffix", ["mp4", "mkv"])
@pytest.mark.parametrize("pix_fmt", ["yuv420p", "yuv444p16le", "gray"])
def test_ffv1_is_lossless(tmp_path, transcode, pix_fmt, suffix):
    source = write_video(tmp_path / "a.mkv", 2, codec="ffv1", pix_fmt=pix_fmt)
    assert_frames_close(transcode(source, f"a.{suffix}", codec="ffv1").path, source, mean_error=0)


@pytest.mark.parametrize(
    ("pix_fmt", "layout"),
    [
        ("bgr0", "yuv444p"),
        ("gbrp10le", "yuv444p10le"),
        ("rgb48le", "yuv444p16le"),
        ("yuva420p", "yuv420p"),
        ("yuv411p", "yuv422p"),
        ("yuv440p", "yuv444p"),
        ("yuv420p9le", "yuv420p10le"),
    ],
)
def test_other_formats_convert_to_nearest_planar_layout(tmp_path, transcode, pix_fmt, layout):
    source = write_video(tmp_path / "a.mkv", 2, codec="ffv1", pix_fmt=pix_fmt)
    result = transcode(source, crf=4)
    assert f"converted to {layout}" in result.notes
    assert (
        compute_rgb_error(
            decode_frames(result.path), (f.to_ndarray(format="rgb24") for f in decode_frames(source))
        )
        < 4
    )


@pytest.mark.parametrize("codec", ["h264", "hevc", "av1"])
def test_gray_levels_are_preserved(tmp_path, transcode, codec):
    ramp = np.tile(np.linspace(0, 255, 96).astype(np.uint8), (64, 1))
    write_image(tmp_path / "clip/1.png", av.VideoFrame.from_ndarray(ramp, "gray"), pix_fmt="gray")
    assert [plane.tolist() for plane in read_planes(tmp_path / "clip")[0]] == [ramp.tolist()]
    assert (
        compute_rgb_error(
            decode_frames(transcode(tmp_path / "clip", codec=codec, crf=4).path), [ramp[..., None]]
        )
        < 1.5
    )


@pytest.mark.parametrize(
    ("codec", "options"),
    [
        ("libx264", {"x264-params": "tff=1"}),
        ("mjpeg", {"field_order": "tt", "color_range": "pc", "qmax": "2"}),
    ],
    ids=["flagged on frames", "flagged by the container"],
)
def test_deinterlacing_removes_combing(tmp_path, transcode, codec, options):
    def measure_combing(luma):
        return np.abs(np.diff(luma.astype(int), 2, axis=0)).mean()

    fields = list(generate_moving_images(36))[::3]
    for top, bottom in zip(fields[::2], fields[1::2], strict=True):
        top[1::2] = bottom[1::2]
    source = write_video(tmp_path / "a.mkv", fields[::2], codec=codec, options=options)
    result = transcode(source)
    assert "deinterlaced" in result.notes
    for before, after in zip(decode_frames(source), decode_frames(result.path), strict=True):
        assert after.time == before.time
        assert not after.interlaced_frame
        assert measure_combing(after.to_ndarray()[:64]) < measure_combing(before.to_ndarray()[:64]) / 4


def test_planes_are_views_that_outlive_decoder(tmp_path):
    source = write_video(tmp_path / "a.mp4", 40, size=(100, 64))
    for planes, image in zip(read_planes(source), decode_frames(source), strict=True):
        assert planes[0].strides[0] > 100, "a copy would have lost the decoder's padding"
        assert np.array_equal(planes[0], image.to_ndarray()[:64])


@pytest.mark.parametrize("name", ["{}.jpg", "100%d_{}.png", "f{:03d}.bmp", "{}.tif"])
def test_image_directory_input(tmp_path, transcode, name):
    result = transcode(write_images(tmp_path / "clip", name=name), frame_rate=10, crf=8)
    frames = decode_frames(result.path)
    assert result.path.name == "clip.mp4"
    assert [frame.time for frame in frames] == [index / 10 for index in range(12)]
    assert compute_rgb_error(frames, generate_moving_images(12)) < 4


def test_mixed_image_formats_with_same_suffix(tmp_path, transcode):
    images = list(generate_moving_images(4))
    directory = write_images(tmp_path / "clip", images)
    write_image(directory / "0002.png", images[1]).replace(directory / "0002.jpg")
    write_image(directory / "0003.jpg", images[2], pix_fmt="yuvj444p")
    write_image(directory / "preview.jpg", images[0][:16])
    result = transcode(directory, crf=8)
    assert all(
        compute_rgb_error([f], [p]) < 4 for f, p in zip(decode_frames(result.path), images, strict=True)
    )
    assert "left out: 1" in result.notes
