"""Warping labels by known translations."""

import numpy as np
import pytest

from tests import labelled
from trackclean.datasets import LabelError, find_videos
from trackclean.datasets.label_warping import VideoLabels
from trackclean.datasets.reading import list_frames
from vstab import Warp

# No shift, a small one, one across the left edge, and one out of the image.
SHIFTS = (0, 2 + 1j, -20, 80)


def warp_files(root, files, shifts=SHIFTS):
    """Return the text of the texts files, by file name."""
    (video,) = find_videos(labelled.write_files(root, files))
    warps = [
        Warp(
            stored_size_px=(64, 48),
            stored_picture_px=(0, 0, 64, 48),
            mesh_px=np.full((2, 2), -shift, complex),
        )
        for shift in shifts
    ]
    contents = VideoLabels(video, list_frames(video)).warp_labels(warps).contents
    return {path.rpartition("/")[2]: content.decode() for path, content in contents.items()}


@pytest.mark.parametrize("layout", labelled.LAYOUT_BUILDERS)
def test_identity_warp_preserves_bytes(tmp_path, layout):
    files = labelled.LAYOUT_BUILDERS[layout]()
    (text,) = warp_files(tmp_path, files, [0] * 4).values()
    assert text in files.values()


def test_lasot_boxes_are_clipped_and_flagged(tmp_path):
    assert warp_files(tmp_path, labelled.build_lasot()) == {
        "groundtruth.txt": "10,20,30,20\n13,22,30,20\n1,22,21,20\n0,0,0,0\n",
        "out_of_view.txt": "0,0,0,1",
    }


def test_absent_missing_and_invalid_rows_are_unchanged(tmp_path):
    rows = "x,y,w,h\r\n10,20,30,20\r\nnan,nan,nan,nan\r\n1,1,-1,-1\r\n40,23,20,20\r\n"
    texts = warp_files(tmp_path, labelled.build_lasot(rows=rows, occluded="1,0,0,0"), [10] * 4)
    assert texts == {"groundtruth.txt": rows.replace("40,23,20,20", "50,23,15,20")}


def test_got10k_flags_are_updated(tmp_path):
    texts = warp_files(tmp_path, labelled.build_got10k())
    assert texts["groundtruth.txt"].splitlines()[2] == "-8.0000,22.0000,30.0000,20.0000"
    flags = [texts[f"{name}.label"] for name in ("absence", "cover", "cut_by_image")]
    assert flags == ["0\n0\n0\n1\n", "8\n8\n8\n0\n", "0\n0\n1\n1\n"]


def test_polygon_vertices_are_warped_and_exits_become_nan(tmp_path):
    rows = warp_files(tmp_path / "vot", labelled.build_vot())["groundtruth.txt"].splitlines()
    assert rows[1] == "28.00,22.00,43.00,32.00,28.00,42.00,13.00,32.00"
    assert rows[3] == ",".join(["NaN"] * 8)
    assert warp_files(tmp_path / "uav", labelled.build_uav123())["kite1.txt"].endswith(
        "-8,22,30,20\nNaN,NaN,NaN,NaN\n"
    )


def test_mot_warps_ignored_rows_and_reduces_visibility(tmp_path):
    rows = "2,1,11,20,30,20,0,7,0\n3,1,11,20,40,20,1,1,1\n4,1,11,20,30,20,1,1,0.5\n4,2,5,5,9,9,1,-1,-1,-1\n"
    assert warp_files(tmp_path, labelled.build_mot(rows))["gt.txt"].splitlines() == [
        "2,1,13,21,30,20,0,7,0",
        "3,1,-9,20,40,20,1,1,0.75",
        "4,1,91,20,30,20,1,1,0",
        "4,2,85,5,9,9,0,-1,-1,-1",
    ]


def test_offset_rows_use_matching_warps(tmp_path):
    files = {**labelled.build_vot(labelled.ROWS), **labelled.build_image_files("kite", [0])}
    rows = warp_files(tmp_path, files, [9, 1, 2, 3, 4])["groundtruth.txt"].splitlines()
    assert [row.split(",")[0] for row in rows] == ["11", "13", "15", "17"]


def test_masks_are_rejected(tmp_path):
    with pytest.raises(LabelError, match="line 1: a mask, which cannot be warped"):
        warp_files(tmp_path, labelled.build_vot("m1,1,4,4,0,16\n" * 4))


@pytest.mark.parametrize(
    ("text", "rate"), [("", None), ("frameRate=14\n", 14), ("frameRate=fast\n", "error")]
)
def test_frame_rate_is_read_from_settings(tmp_path, text, rate):
    (video,) = find_videos(
        labelled.write_files(tmp_path, {**labelled.build_mot(), "train/street/seqinfo.ini": text})
    )
    labels = VideoLabels(video, list_frames(video))
    if rate == "error":
        with pytest.raises(LabelError, match=r"seqinfo\.ini: framerate is 'fast'"):
            labels.read_frame_rate()
    else:
        assert labels.read_frame_rate() == rate
