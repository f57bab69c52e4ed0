import av
import pytest

from tests.media import read_packets
from vstab.video.filenames import is_video_name
from vstab.video.reader import VideoReader
from vstab.video.truncation import find_container_damage, find_index_damage


def read_video_properties(path):
    with VideoReader(path) as reader:
        shape = reader.width_px, reader.height_px, reader.pixel_aspect, reader.side_data.display_matrix
        colour = reader.colour
        return shape, reader.layout, colour.range == 2, colour.matrix, colour.primaries, colour.transfer


@pytest.mark.parametrize(
    ("name", "added_suffix", "frame_count", "expected_note"),
    [
        ("camera_mjpeg.avi", ".mkv", 78, ""),
        ("flower_vp8.webm", ".mkv", 150, ""),
        ("gopro_timecode.mp4", "", 352, "not kept: track 4"),
        ("hlg10_portrait_editlist.mp4", "", 77, "Dolby Vision"),
        ("pixel_vfr_two_tracks.mp4", "", 58, "not kept: track 1 (video, hevc)"),
        ("portrait_4k60.mp4", "", 18, ""),
        ("quicktime_portrait.mov", "", 120, "not kept: track 2"),
        ("sony_interlaced.mts", ".mkv", 13, "deinterlaced"),
    ],
)
def test_camera_formats(real_data, transcode, name, added_suffix, frame_count, expected_note):
    source = real_data / "formats" / name
    result = transcode(source, codec="h264", crf=40)
    assert result.path.name == name + added_suffix
    assert expected_note in result.notes if expected_note else not result.notes
    assert "damaged" not in result.notes
    assert read_video_properties(result.path) == read_video_properties(source)
    times_s = sorted(time_s for time_s, _ in read_packets(result.path, "video"))
    assert len(times_s) == frame_count
    assert times_s == pytest.approx(result.times_s, abs=5e-4 if added_suffix else 1e-9)
    with av.open(source) as before, av.open(result.path) as after:
        assert before.streams.video[0].metadata.get("timecode") == after.streams.video[0].metadata.get(
            "timecode"
        )
        assert len(before.streams.subtitles) == len(after.streams.subtitles)
        if not added_suffix:
            preserved_tags = {
                key: value for key, value in before.metadata.items() if "." in key or "_time" in key
            }
            # FFmpeg joins the creation times of the movie header and the metadata keys with ";".
            assert all(
                set(after.metadata[key].split(";")) == {value} for key, value in preserved_tags.items()
            )
        if not before.streams.audio:
            return
        first_frame_s = next(before.decode(video=0)).time
    old_times_s, old_packets = zip(*read_packets(source, "audio"), strict=True)
    new_times_s, new_packets = zip(*read_packets(result.path, "audio"), strict=True)
    assert new_packets == old_packets
    expected_s = [time_s - first_frame_s + times_s[0] for time_s in old_times_s]
    assert new_times_s == pytest.approx(expected_s, abs=1.5e-3)


def test_intact_files_have_no_container_damage(real_data):
    paths = [path for path in real_data.glob("*/*") if is_video_name(path.name)]
    assert paths
    for path in paths:
        assert find_container_damage(path) is None
        with av.open(path) as container:
            assert find_index_damage(container, path) is None
