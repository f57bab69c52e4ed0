import numpy as np
import pytest

from trackclean.boxes import build_boxes, compute_iou, get_centres, has_area

BOX = np.array([10.0, 20, 40, 30])


@pytest.mark.parametrize(
    ("other", "expected_iou"),
    [
        (BOX, 1),
        ((30, 20, 40, 30), 1 / 3),
        ((20, 25, 20, 15), 1 / 4),
        ((50, 20, 40, 30), 0),
        ((90, 90, 5, 5), 0),
    ],
)
def test_iou_matches_known_values(other, expected_iou):
    assert (
        compute_iou(BOX, np.array(other)) == compute_iou(np.array(other), BOX) == pytest.approx(expected_iou)
    )


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "box", [(10, 20, 0, 30), (50, 50, -40, -30), (np.nan, 20, 40, 30), (10, 20, np.inf, 30), (0, 0, 0, 0)]
)
def test_invalid_box_has_zero_iou(box):
    box = np.array(box, float)
    assert (has_area(box), compute_iou(box, BOX), compute_iou(box, box)) == (False, 0, 0)


def test_box_past_frame_edge_has_area():
    assert has_area(np.array([-50, -5, 0.5, 0.5]))


def test_first_pixel_centre_is_half():
    assert get_centres(np.array([0, 0, 1, 1])).tolist() == [0.5, 0.5]
    assert build_boxes(np.array([30, 35]), BOX[2:]).tolist() == BOX.tolist()


def test_iou_broadcasts():
    boxes = np.array([BOX, BOX + 100])
    assert compute_iou(boxes[:, None], boxes).tolist() == [[1, 0], [0, 1]]
