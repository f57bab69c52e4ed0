import tarfile

import numpy as np
import pytest

from tests import labelled
from tests.labelled import ROWS, write_files
from trackclean.datasets import LabelError, find_videos, published, read_sequences, read_video
from trackclean.tracking.metrics import average
from trackclean.tracking.result_files import ResultIndex, read_boxes
from trackclean.tracking.scoring import LengthError, score_sequence


def score_results(directory, sequence):
    paths = ResultIndex(str(directory)).find_results(sequence.video, sequence.name)
    return score_sequence(sequence, *(read_boxes(path, sequence) for path in paths.runs))


@pytest.mark.parametrize(
    ("dataset", "tracker", "sequence_count", "published_scores"),
    [("lasot", "ATOM", 280, (0.514, 0.505)), ("otb", "DaSiamRPN", 100, (0.658, 0.880))],
)
def test_published_results_reproduce_scores(
    real_data, tmp_path, dataset, tracker, sequence_count, published_scores
):
    with tarfile.open(real_data / f"labels/{dataset}.tar.xz", "r|xz") as archive:
        for member in archive:
            is_selected = (
                not member.name.startswith("lasot/") or member.name.split("/")[-2] in published.LASOT_TEST
            )
            if member.isfile() and is_selected:
                write_files(tmp_path, {member.name: archive.extractfile(member).read()})
    directory = tmp_path / f"{dataset}_results" / tracker
    scores = [score_results(directory, sequence) for sequence in read_sequences(tmp_path / dataset)]
    assert len(scores) == sequence_count
    assert all(video.split in ("test", "benchmark") for video in find_videos(tmp_path / dataset))
    assert (average(scores).success_auc, average(scores).precision) == pytest.approx(
        published_scores, abs=0.001
    )


@pytest.mark.parametrize("name", ["Kite.2.txt", "kite_2.txt", "KITE-2.txt", "Kite.txt", "Kite/Kite_001.txt"])
def test_toolkit_file_names_are_found(tmp_path, name):
    (sequence,) = read_sequences(write_files(tmp_path / "in", {"Kite/groundtruth_rect.2.txt": ROWS}))
    assert (
        score_results(
            write_files(tmp_path / "results", {name: ROWS.replace(",", "\t")}), sequence
        ).average_overlap
        == 1
    )


def test_ambiguous_result_files_are_rejected(tmp_path):
    (sequence,) = read_sequences(write_files(tmp_path / "in", labelled.build_otb()))
    with pytest.raises(LabelError, match=r"both KITE\.txt and kite\.txt"):
        score_results(write_files(tmp_path / "results", {"kite.txt": ROWS, "KITE.txt": ROWS}), sequence)


def test_vot_reset_is_rejected(tmp_path):
    (sequence,) = read_sequences(write_files(tmp_path / "in", labelled.build_vot()))
    with pytest.raises(LabelError, match="line 3: the tracker failed and was reset"):
        score_results(
            write_files(tmp_path / "results", {"kite/kite_001.txt": "1\n1,2,3,4\n2\n0\n"}), sequence
        )


def test_only_lasot_truncates_longer_result(tmp_path):
    lasot, otb = (
        next(read_sequences(write_files(tmp_path / layout, labelled.LAYOUT_BUILDERS[layout]())))
        for layout in ("lasot", "otb")
    )
    longer = np.r_[lasot.track.boxes, [[1, 1, 1, 1]]]
    assert score_sequence(lasot, longer).average_overlap == 1
    with pytest.raises(LengthError, match="5 boxes, but Kite has 4"):
        score_sequence(otb, longer)


def test_tiger1_results_may_start_at_frame_6(tmp_path):
    rows = "".join(f"{frame},9,9,9\n" for frame in range(1, 355))
    (labels,) = read_video(find_videos(write_files(tmp_path, {"Tiger1/groundtruth_rect.txt": rows}))[0])
    assert score_sequence(labels.sequences[0], labels.sequences[0].track.boxes[5:]).average_overlap == 1
