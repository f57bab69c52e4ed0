"""The jobs with inputs, outputs and checkpoints on a real S3 server."""

import io
import json

import av
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.jobs.training.conftest import interrupted_once, without_ray  # noqa: F401
from tests.media import write_images, write_video
from tests.s3_server import ACCESS_KEY
from tests.tracking_data import write_lasot

SECRETS = (ACCESS_KEY, "hunter2")


def read_rows(objects, table):
    return pq.read_table(pa.BufferReader(objects[f"tables/{table}/part-0.parquet"])).to_pylist()


@pytest.fixture
def read_output(s3, capfd):
    """A function that returns an output's objects and the captured text, after checking for credentials."""

    def read_and_check(path):
        objects, captured_text = s3.read_objects(path), "".join(capfd.readouterr())
        texts = [
            repr(pq.read_table(pa.BufferReader(content)).to_pylist() if key.endswith(".parquet") else content)
            for key, content in objects.items()
        ]
        assert not [secret for secret in SECRETS for text in (captured_text, *texts) if secret in text]
        return objects, captured_text

    return read_and_check


@pytest.fixture(scope="module")
def lasot(s3, tmp_path_factory):
    directory = write_lasot(tmp_path_factory.mktemp("lasot"), training=("kite-21",), testing=("kite-23",))
    return directory, s3.upload_directory(directory, "lasot")


def test_stabilize_resumes_and_redacts_failures(stabilize, s3, read_output, tmp_path):
    write_video(tmp_path / "day 1/a+b.mp4")
    write_images(tmp_path / "frames", 4)
    (tmp_path / "bad.mp4").write_text("not a video")
    path_options = ["--input", s3.upload_directory(tmp_path, "clips"), "--output", s3.build_uri("stabilized")]
    assert stabilize(*path_options) == 1
    objects, captured_text = read_output("stabilized")
    assert "s3://bucket/clips/bad.mp4" in captured_text
    assert {row["source"]: row["frames"] for row in read_rows(objects, "clips")} == {
        "bad.mp4": None,
        "day 1/a+b.mp4": 12,
        "frames": 4,
    }
    with av.open(io.BytesIO(objects["videos/day 1/a+b.mp4"])) as video:
        assert len(list(video.decode(video=0))) == 12

    s3.filesystem.delete_file("bucket/clips/bad.mp4")
    assert stabilize(*path_options) == 0
    objects, captured_text = read_output("stabilized")
    assert "2 already done" in captured_text and len(read_rows(objects, "clips")) == 2
    assert json.loads(objects["run.json"])["options"]["input"] == "s3://bucket/clips"


@pytest.mark.parametrize("option", ["--input", "--output", "--weights"])
def test_invalid_credentials_are_rejected_and_redacted(stabilize, s3, read_output, tmp_path, option):
    path_options = ["--input", write_video(tmp_path / "a.mp4"), "--output", tmp_path / "out"]
    assert stabilize(*path_options, option, s3.build_uri("locked", secret_key="wrong-hunter2")) == 2
    assert "s3://bucket/locked" in read_output("locked")[1]


def test_clean_matches_local_run(steadytrack, s3, read_output, lasot, tmp_path):
    assert steadytrack("clean", "--input", lasot[0], "--output", tmp_path) == 0
    assert steadytrack("clean", "--input", lasot[1], "--output", s3.build_uri("cleaned")) == 0
    objects, _ = read_output("cleaned")
    labels = "kite/kite-21/groundtruth.txt"
    assert objects[f"dataset/{labels}"] == (tmp_path / "dataset" / labels).read_bytes()
    assert objects[f"dataset/{labels}"] != (lasot[0] / labels).read_bytes()
    assert read_rows(objects, "boxes") == pq.read_table(tmp_path / "tables/boxes").to_pylist()
    frames = {f"dataset/{path.relative_to(lasot[0])}": path.read_bytes() for path in lasot[0].rglob("*.jpg")}
    assert frames and frames.items() <= objects.items()


@pytest.mark.usefixtures("without_ray", "interrupted_once")
def test_training_resumes_exactly_and_weights_evaluate(steadytrack, s3, read_output, lasot, tmp_path):
    train = ["train-tracker", "--steps=4", "--batch-size=2", "--checkpoint-steps=2", "--validation-share=0"]
    on_s3 = [*train, "--input", lasot[1], "--output", s3.build_uri("trained")]
    assert steadytrack(*on_s3) == 130
    assert steadytrack(*on_s3) == 0
    assert steadytrack(*train, "--input", lasot[0], "--output", tmp_path) == 0
    objects, captured_text = read_output("trained")
    assert "resuming from step 2" in captured_text
    assert objects["weights.safetensors"] == (tmp_path / "weights.safetensors").read_bytes()

    evaluate = ["evaluate-tracker", "--input", lasot[1], "--output"]
    weights = s3.build_uri("trained/weights.safetensors")
    assert steadytrack(*evaluate, s3.build_uri("scored"), "--tracker", "siamfc", "--weights", weights) == 0
    results = s3.build_uri("scored/results/siamfc")
    assert steadytrack(*evaluate, s3.build_uri("rescored"), "--results", results) == 0
    (scored,), (rescored,) = (read_rows(read_output(path)[0], "scores") for path in ("scored", "rescored"))
    assert scored["success_auc"] == rescored["success_auc"] > 0


def test_start_from_error_omits_credentials(steadytrack, s3, read_output, tmp_path):
    s3.put_objects({"start/bad.safetensors": b"not weights"})
    path_options = ["--input", write_video(tmp_path / "a.mp4"), "--output", tmp_path / "out"]
    weights = s3.build_uri("start/bad.safetensors")
    assert steadytrack("train-stabilizer", *path_options, "--start-from", weights) == 2
    assert "cannot start from s3://bucket/start/bad.safetensors" in read_output("start")[1]
