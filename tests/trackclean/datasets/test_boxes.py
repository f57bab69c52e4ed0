"""Parsing box files in every text format, and rewriting them in the same format."""

import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from tests.labelled import BOXES, ROWS
from trackclean.datasets import LabelError
from trackclean.datasets.text import parser
from trackclean.datasets.text.boxes import BoxFile, Dialect

RECTANGLES = Dialect(origin_px=1)
LASOT = Dialect(origin_px=1, clips_to_image=True)
VOT = Dialect(origin_px=0, allows_polygons=True, allows_vot_regions=True, nan_is_absent=True)


class SingleFileSystem:
    def __init__(self, content):
        self.content = content if isinstance(content, bytes) else content.encode()

    def open_file(self, path):
        return io.BytesIO(self.content)

    def format_path(self, path):
        return path


def parse_boxes(content, dialect=RECTANGLES):
    return BoxFile.from_path(SingleFileSystem(content), "gt.txt", dialect)


TEXT_FORMATS = {
    "tabs": ROWS.replace(",", "\t"),
    "spaces": ROWS.replace(",", "  "),
    "mixed": "10, 20,30 20\n11\t21\t30\t20\n 12 22 30 20 \n13,23\t30,20",
    "crlf": ROWS.replace("\n", "\r\n"),
    "cr": ROWS.replace("\n", "\r"),
    "byte-order mark": f"\ufeff{ROWS}",
    "blank lines": f"\n{ROWS}\n \r\n",
    "header": f"\ufeffx,y,w,h\n{ROWS}",
    "title and comment": f"My labels\n# by hand\nleft,top,width,height\n{ROWS}",
    "decimal commas": ROWS.replace(",", ",0;"),
    "quoted": '"' + ROWS.replace(",", '","').replace("\n", '"\n"')[:-1],
    "trailing commas": ROWS.replace("\n", ",\n"),
    "spreadsheet": f"Kite,,,\n,,,\nx,y,w,h\n{ROWS},,,\n",
    "a column of words": "x,y,w,h,note\n" + ROWS.replace("\n", ",ok\n"),
    "exponents": ROWS.replace(",", "e0,"),
    "named columns": "frame,h,w,x,y\n" + "".join(f"{n},20,30,{10 + n},{20 + n}\n" for n in range(4)),
}


@pytest.mark.parametrize("text", TEXT_FORMATS.values(), ids=TEXT_FORMATS)
def test_text_formats_round_trip(text):
    file = parse_boxes(text)
    assert_array_equal(file.boxes, BOXES)
    assert file.replace_boxes({})[0] == text.encode()
    content, boxes = file.replace_boxes({0: np.array([1.0, 2, 3, 4])})
    assert_array_equal(parse_boxes(content).boxes, [[1, 2, 3, 4], *BOXES[1:]])
    assert_array_equal(parse_boxes(content).boxes, boxes)


@pytest.mark.parametrize("row", ["nan,nan,nan,nan", "NaN\tNAN\tNan\t-nan", "NaN", ",,,", "1,2,nan,4"])
def test_nan_row_is_missing_and_replaceable(row):
    file = parse_boxes(f"1,2,3,4\n{row}\n1,2,3,4")
    assert np.isnan(file.boxes[1]).all()
    assert_array_equal(parse_boxes(file.replace_boxes({1: BOXES[0]})[0]).boxes[1], BOXES[0])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "gt.txt: holds no boxes"),
        ("x,y,w,h\n", "gt.txt: holds no boxes"),
        ("1,2,3,4\n\n1,2,3\n", "gt.txt, line 3: has 3 values, not 4"),
        ("1,2,3,4,5,6,7,8\n", "line 1: has 8 values"),
        ("1,2,3,4\n1,2,{x},4\n", "line 2: '{x}' is not a number"),
        ("1,2,x,4\n1,2,3,4\n", "line 1: 'x' is not a number"),
        ("null,null,null,null\n1,2,3,4\n", "line 1: 'null' is not a number"),
        ("1,2,3,4\nx,y,w,h\n", "line 2: 'x' is not a number"),
        ("1,2,3,4\n#N/A,2,3,4\n", "line 2: '#N/A' is not a number"),
        ("1,2,inf,4\n", "line 1: 'inf' is not a number"),
        ("1,2,1e300,4\n", "line 1: a magnitude exceeds 1e+09"),
        ("1,5\t2,5\t3,5\t4,5\n", "line 1: its commas look like decimal marks"),
        ("1.000,5;2;3;4\n", "line 1: both points and commas"),
        ("x1,y1,x2,y2\n1,2,3,4\n", "boxes must be left, top, width, height"),
        ("frame,x,y,width\n1,2,3,4\n", "boxes must be left, top, width, height"),
        ("1.210;2;3;4\n999;2;3;4\n", "line 1: 1.210 may have a thousands separator"),
        ("999;2;3;4\n1,210;2;3;4\n", "line 2: 1,210 may have a thousands separator"),
        ("frame,x,y,w,h\n1,1,2,3,4\n3,1,2,3,4\n", "line 3: every frame needs a row"),
        ("0.5,0.5,0.1,0.2\n", "boxes are normalized"),
        ("m1,2,3,4,0,12\n", "line 1: a mask"),
        (ROWS.encode("utf-16"), "line 1: not UTF-8 text"),
    ],
)
def test_invalid_file_reports_line_and_cause(content, message):
    with pytest.raises(LabelError) as error:
        parse_boxes(content)
    assert message in str(error.value)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('"1,210","1,052",40,32\n', 'line 1: "1,210" has a comma inside'),
        ('"10,5","20,5","30,5","40,5"\n', 'line 1: "10,5" has a comma inside'),
        ("frame,id,x1,y1,x2,y2\n1,1,10,20,40,60\n", "boxes must be left, top, width, height"),
        ("frame,cx,cy,w,h,score\n1,100,80,30,40,0.9\n", "boxes must be left, top, width, height"),
        ("x0,y0,x1,y1\n100,80,130,120\n", "boxes must be left, top, width, height"),
        ("frame,x,y,width,\n1,2,3,4,\n", "boxes must be left, top, width, height"),
        ("class,xmin,ymin,xmax,ymax,score\n1,10,20,40,60,1\n", "boxes must be left, top, width, height"),
    ],
)
def test_ambiguous_rows_are_not_parsed_as_polygons(content, message):
    with pytest.raises(LabelError, match=message):
        parse_boxes(content, VOT)


@pytest.mark.parametrize(
    ("content", "box"),
    [
        ("x1,y1,x2,y2,x3,y3\n1,2,5,2,5,9\n", [1, 2, 4, 7]),
        ("Boxes for each frame\n1,2,4,7\n", [1, 2, 4, 7]),
        ("Left top corner and size for each frame\n1,2,4,7\n", [1, 2, 4, 7]),
        ("x;y;w;h;conf\n1;2;4;7;1.000\n", [1, 2, 4, 7]),
        ("1.250;2.500;30.000;4.000\n", [1.25, 2.5, 30, 4]),
    ],
)
def test_valid_headers_and_decimals_are_accepted(content, box):
    assert_array_equal(parse_boxes(content, VOT).boxes, [box])


def test_oversized_file_is_rejected(monkeypatch):
    monkeypatch.setattr(parser, "MAX_FILE_BYTES", 10)
    with pytest.raises(LabelError, match="larger than the limit"):
        parse_boxes(ROWS)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("9,9,9,9", "1,3,30,40"),
        ("9\t9\t9\t9\r\n", "1\t3\t30\t40\r\n"),
        ("\ufeff 9, 9, 9, 9 # 9\n", "\ufeff 1, 3, 30, 40 # 9\n"),
        ("9.0000,9.0000,9.0000,9.0000\n", "1.2340,2.6000,30.0000,40.0000\n"),
        ("9.25,9.5,9,9\n", "1.23,2.6,30,40\n"),
        ("9,5;9,5;9,5;9,5\n", "1,2;2,6;30,0;40,0\n"),
        ("9.00e+00 9.00e+00 9.00e+00 9.00e+00\n", "1.23e+00 2.60e+00 3.00e+01 4.00e+01\n"),
    ],
)
def test_replaced_row_keeps_number_format(before, after):
    assert parse_boxes(before).replace_boxes({0: np.array([1.234, 2.6, 30, 40])})[0] == after.encode()


def test_unchanged_or_empty_rounded_box_is_not_written():
    text = "+10,020,30,20\n11,21,30,20\n"
    content, boxes = parse_boxes(text).replace_boxes({0: BOXES[0] + 0.4, 1: np.array([5, 5, 0.3, 9])})
    assert (content, boxes.tolist()) == (text.encode(), BOXES[:2].tolist())


def test_only_lasot_clips_boxes_to_image():
    new_boxes = {0: np.array([-4.0, -0.2, 30, 20]), 1: np.array([-40.0, 5, 30, 20])}
    assert parse_boxes(ROWS, LASOT).replace_boxes(new_boxes)[0].split()[:2] == [b"1,1,25,19", b"11,21,30,20"]
    assert parse_boxes(ROWS).replace_boxes(new_boxes)[0].split()[:2] == [b"-4,0,30,20", b"-40,5,30,20"]


def test_vot_rows_keep_region_type():
    file = parse_boxes("5,0,10,5,5,10,0,5\n1,2,3,4\nm2,3,4,5,0,20\n0\n7,7\n0,0,0,0,0,0,0,0\n", VOT)
    assert_array_equal(file.boxes[:3], [[0, 0, 10, 10], [1, 2, 3, 4], [2, 3, 4, 5]])
    assert np.isnan(file.boxes[3:5]).all()
    content, _ = file.replace_boxes(dict.fromkeys([0, 1, 2, 5], np.array([10.0, 10, 20, 20])))
    assert content.decode().split() == [
        "20,10,30,20,20,30,10,20",
        "10,10,20,20",
        "m2,3,4,5,0,20",
        "0",
        "7,7",
        "10,10,30,10,30,30,10,30",
    ]


BOX_STRATEGY = st.tuples(*[st.integers(-500, 5000)] * 2, *[st.integers(200, 5000)] * 2).map(
    lambda box: np.array(box) / 100
)


@given(
    st.lists(st.tuples(BOX_STRATEGY, st.none() | BOX_STRATEGY), min_size=1, max_size=8),
    st.sampled_from([",", ", ", "\t", " ", ";"]),
    st.sampled_from(["\n", "\r\n"]),
    st.sampled_from(["", "\ufeff", "x y w h\n"]),
    st.integers(0, 4),
)
def test_replace_boxes_changes_only_reported_lines(rows, separator, line_ending, prefix, decimals):
    text = prefix + "".join(
        separator.join(f"{value:.{decimals}f}" for value in old) + line_ending for old, _ in rows
    )
    file = parse_boxes(text)
    new_boxes = {row: box for row, (_, box) in enumerate(rows) if box is not None}
    content, written = file.replace_boxes(new_boxes)
    assert_array_equal(parse_boxes(content).boxes, written)
    assert_allclose(
        written, [new_boxes.get(row, old) for row, (old, _) in enumerate(rows)], atol=0.51 * 10.0**-decimals
    )
    pairs = zip(text.encode().splitlines(True), content.splitlines(True), strict=True)
    changed_line_numbers = [number for number, (before, after) in enumerate(pairs, 1) if before != after]
    assert changed_line_numbers == file.numbers.line_numbers[(written != file.boxes).any(1)].tolist()


@given(
    st.lists(st.text("0123456789" * 3 + ',,,,,,;. \t-+enam#"', max_size=16), max_size=4),
    st.sampled_from([RECTANGLES, VOT]),
)
def test_uniform_and_general_parsers_agree(rows, dialect):
    """A trailing comment forces the general parser."""

    def parse_or_get_error(text):
        try:
            return parse_boxes(text, dialect).boxes.tobytes()
        except LabelError as error:
            return str(error)

    text = "".join(f"{row}\n" for row in rows)
    assert parse_or_get_error(text) == parse_or_get_error(f"{text}# end\n")
