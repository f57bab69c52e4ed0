import shutil

import pytest

from jobs.inputs import datasets
from tests import labelled
from tests.cluster.fake_store import locate_in_fake_store
from tests.media import write_video
from tests.tracking_data import write_lasot
from trackclean.frames import count_frames
from trackclean.siamfc.network import load_network


@pytest.fixture
def run_training(steadytrack, without_ray, tmp_path):
    def run_command(output, *inputs, flags=""):
        training_flags = f"--steps=4 --batch-size=2 --checkpoint-steps=2 --validation-share=0 {flags}".split()
        path_flags = ["--input", *(tmp_path / name for name in inputs), "--output", tmp_path / output]
        return steadytrack("train-tracker", *path_flags, *training_flags)

    return run_command


def read_weights(output):
    return (output / "weights.safetensors").read_bytes()


def test_mixed_datasets_exclude_evaluation_splits(run_training, tmp_path, capsys):
    labelled.write_files(
        tmp_path / "lasot", labelled.build_lasot("kite-21") | labelled.build_lasot("airplane-1")
    )
    for split in ("train", "val", "test"):
        labelled.write_files(tmp_path / "got10k", labelled.build_got10k(split))
    assert run_training("out", "lasot", "got10k", "got10k/train", flags="--dry-run") == 0
    assert capsys.readouterr().out.splitlines()[:-1] == [
        "would train on: 1/kite/kite-21",
        "would train on: 2/train/GOT-10k_Train_000001",
    ]
    assert run_training("out", "lasot", "got10k", flags="--validation-share=0.5") == 0
    assert "validation loss" in capsys.readouterr().err
    assert load_network(tmp_path / "out/weights.safetensors").size == "small"
    assert run_training("none", "got10k/val") == 2
    assert "only evaluation videos" in capsys.readouterr().err


def test_resumed_and_remote_runs_match_uninterrupted_run(
    run_training, interrupted_once, tmp_path, monkeypatch, capsys
):
    write_lasot(tmp_path / "in")
    assert run_training("stopped", "in") == 130
    assert run_training("stopped", "in", flags="--max-gap-frames=5") == 2
    assert run_training("stopped", "in", flags="--frame-cache-mb=0") == 0
    assert "resuming from step 2" in capsys.readouterr().err
    assert run_training("uninterrupted", "in") == 0
    monkeypatch.setattr(datasets, "parse_location", locate_in_fake_store)
    assert run_training("remote", "in") == 0
    assert (
        read_weights(tmp_path / "uninterrupted")
        == read_weights(tmp_path / "stopped")
        == read_weights(tmp_path / "remote")
    )


def test_video_file_with_sibling_labels_trains(run_training, tmp_path):
    video = write_video(tmp_path / "in/clip.mp4")
    video.with_suffix(".txt").write_text("10,10,20,20\n" * count_frames(video))
    assert run_training("out", "in") == 0


def test_invalid_labels_and_missing_frames_are_reported_before_training(run_training, tmp_path, capsys):
    files = (
        labelled.build_lasot("kite-21")
        | labelled.build_lasot("kite-22", rows="1,2,x,4\n" * 4)
        | labelled.build_lasot("kite-23")
    )
    shutil.rmtree(labelled.write_files(tmp_path / "in", files) / "kite/kite-23/img")
    assert run_training("out", "in") == 2
    message = capsys.readouterr().err
    assert "2 videos to fix" in message and "kite-22" in message and "kite-23: no frames" in message
    assert not (tmp_path / "out").exists()
