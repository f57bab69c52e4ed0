"""Distinguishing label sidecars from sensor logs."""

import pytest

from cluster.storage import parse_location
from jobs.inputs.filesystem import CachedFileSystem
from jobs.stabilize.input_detection import is_dataset
from tests.media import write_video

FRAME_COUNT = 12


def is_detected_as_dataset(directory):
    output = parse_location(str(directory / "out"))
    return is_dataset("auto", CachedFileSystem(parse_location(str(directory / "in")), output), output)


def format_rows(build_row, row_count=FRAME_COUNT):
    return "".join(",".join(map(str, build_row(index))) + "\n" for index in range(row_count))


@pytest.mark.parametrize("clip", ["a.mp4", "a.mkv"])
@pytest.mark.parametrize(
    ("text", "has_boxes"),
    [
        ("t,x,y,z\n" + "0,1.5,-2.5,3\n1,0.5,4,2\n2,-3,2,-1.5\n3,1,-2,-4\n" * 3, False),
        (format_rows(lambda i: (20 + i % 3, 21, 22, 23), 80), False),
        (format_rows(lambda i: (1.7e9 + i, 47.3, 8.5, 410), 2), False),
        (format_rows(lambda i: (i / 30, 47.3, 8.5, 410)), False),
        ("ms,a,b,c,d,e\n" + format_rows(lambda i: (5000 + round(i * 1000 / 30), 1, 9, 12, 3, 30)), False),
        (format_rows(lambda i: (i, 2, 3, 14, 5, 16, 7, 18)), False),
        ("10,20,30,20\n" * 3 + "0,0,0,0\n-1,-1,-1,-1\nNaN,NaN,NaN,NaN\n" * 3, True),
        ("10,20,30,20\n", True),
        (format_rows(lambda i: (10 + i % 3, 20, 30, 20), 8), True),
        (format_rows(lambda i: (10 + i, 20, 30, 20)), True),
        (format_rows(lambda i: (10 + 2 * i, 20, 30, 20)), True),
        (format_rows(lambda i: (10 + 2 * i, 20, 50, 20, 50, 40, 10, 40)), True),
        ("frame,x,y,w,h\n" + format_rows(lambda i: (i + 1, 10, 20, 30, 20)), True),
    ],
)
def test_sensor_logs_are_distinguished_from_boxes(tmp_path, clip, text, has_boxes):
    write_video(tmp_path / "in" / clip, FRAME_COUNT).with_suffix(".csv").write_text(text)
    assert is_detected_as_dataset(tmp_path) == has_boxes


@pytest.mark.parametrize("extra_columns", [(), (1, 1, 1), (1, -1, -1, -1)])
@pytest.mark.parametrize("track_count", [1, 3])
def test_mot_sidecar_is_detected_as_labels(tmp_path, extra_columns, track_count):
    def build_row(index):
        frame, track_id = divmod(index, track_count)
        return (frame + 1, track_id + 1, 10 + 20 * track_id, 20, 30, 20, *extra_columns)

    label_path = write_video(tmp_path / "in/a.mp4", FRAME_COUNT).with_suffix(".txt")
    label_path.write_text(format_rows(build_row, FRAME_COUNT * track_count))
    assert is_detected_as_dataset(tmp_path)


def test_ignored_numeric_table_reports_cause(tmp_path, capsys):
    label_path = write_video(tmp_path / "in/a.mp4", FRAME_COUNT).with_suffix(".txt")
    label_path.write_text(format_rows(lambda index: (index + 1, 10, 20, 30, 20)))
    assert not is_detected_as_dataset(tmp_path)
    assert "a.txt, line 1: has 5 values" in capsys.readouterr().err
