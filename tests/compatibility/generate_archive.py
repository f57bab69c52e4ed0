"""Regenerate release-0.2.0.tar.xz: the outputs of commit 0df93c9 on generated inputs.

Run it with that commit's environment, as a user who can create /data:

    git worktree add ../release 0df93c9
    make -C ../release install PYTHON=python3.11
    ../release/.venv/bin/python tests/compatibility/generate_archive.py

`expected.json` in the archive holds each output's command line, and values that the release computed from
its own files. The script uses the release's API and Python 3.11's syntax, so it must not follow refactorings.
"""

import json
import os
import shutil
import subprocess
import sys
import tarfile
from contextlib import nullcontext
from importlib.metadata import version
from pathlib import Path
from unittest.mock import patch

import cv2
import numpy as np
import pyarrow.parquet as pq
import torch
from cluster.training.team import Worker
from trackclean.siamfc.weights import load_network
from vstab.video.plain import write_pictures

from cluster.execution.executor import SerialExecutor
from jobs import cli
from jobs.training.output import CheckpointStore
from trackclean.synthetic import SequenceConfig, SyntheticSequence
from vstab import WarpFile
from vstab.synthetic import film, shaky_path

RELEASE = "0.2.0"
ARCHIVE = Path(__file__).resolve().with_name(f"release-{RELEASE}.tar.xz")
ROOT = Path("/data")
SOURCE_MTIME_S = 1_700_000_000
"""Fingerprints include the modification time, and every file system keeps whole seconds."""
SIZE_PX = (160, 96)
FRAME_COUNT = 16
POINTS_PX = [[20.0, 15.0], [80.0, 48.0], [141.5, 77.25]]

# Every training run checkpoints once, after the same first step, so xz stores those tensors only once.
TRAIN_TRACKER = "train-tracker --input /data/labelled --batch-size 2 --validation-share 0"
TRAIN_STABILIZER = "train-stabilizer --input /data/new/clips --batch-size 1 --validation-share 0"
COMMANDS = {
    "stabilized": "stabilize --input /data/clips --save-warps --save-masks",
    "stabilized_dataset": "stabilize --input /data/labelled --save-warps --jpeg-quality 50",
    "cleaned": "clean --input /data/labelled",
    "reviewed": "clean --input /data/labelled",
    "tracker": f"{TRAIN_TRACKER} --steps 1 --cpus-per-worker 1",
    "tracker_interrupted": f"{TRAIN_TRACKER} --steps 2 --checkpoint-steps 1",
    "stabilizer": f"{TRAIN_STABILIZER} --steps 1 --cpus-per-worker 1",
    "stabilizer_interrupted": f"{TRAIN_STABILIZER} --steps 2 --checkpoint-steps 1",
    "evaluated": "evaluate-tracker --input /data/labelled --split all --tracker static siamfc"
    " --weights /data/tracker/weights.safetensors",
    "swept": "sweep --input /data/labelled --steps 1 --batch-size 2 --seeds 1 --smoothers moving_average"
    " --thresholds-px 8 --no-default-method",
    "nightly": "nightly --input /data/suite.toml",
}
SUITE = """\
[track.static]
input = "labelled"
split = "all"
tracker = "static"
"""


def write_clip(file, seed):
    file.parent.mkdir(parents=True, exist_ok=True)
    write_pictures(file, film(shaky_path(FRAME_COUNT, shake_px=2, seed=seed), *SIZE_PX, seed=seed), SIZE_PX)


def write_sequence(directory, seed):
    """Write one video in LaSOT's layout. The box of frame 9 is 14 px too far right."""
    config = SequenceConfig(
        frames=FRAME_COUNT, size_px=SIZE_PX, target_px=(30, 24), speed_px=1, shake_px=1, seed=seed
    )
    sequence = SyntheticSequence(config)
    (directory / "img").mkdir(parents=True)
    for index in range(FRAME_COUNT):
        cv2.imwrite(directory / f"img/{index + 1:08d}.jpg", sequence[index], [cv2.IMWRITE_JPEG_QUALITY, 50])
    boxes = sequence.boxes + np.array([1, 1, 0, 0])
    boxes[8, 0] += 14
    np.savetxt(directory / "groundtruth.txt", boxes, fmt="%.0f", delimiter=",")
    for name in ("full_occlusion.txt", "out_of_view.txt"):
        np.savetxt(directory / name, np.zeros((1, FRAME_COUNT)), fmt="%d", delimiter=",")


def write_inputs():
    for seed, path in enumerate(["clips/first.mp4", "clips/day/second.mp4", "new/clips/third.mp4"]):
        write_clip(ROOT / path, seed)
    (ROOT / "clips/broken.mp4").write_text("not a video")
    for seed, parent in enumerate(["labelled", "labelled", "labelled", "new/labelled"], 21):
        write_sequence(ROOT / parent / f"kite/kite-{seed}", seed)
    (ROOT / "labelled/training_set.txt").write_text("kite-21\nkite-22\nkite-24\n")
    (ROOT / "labelled/testing_set.txt").write_text("kite-23\n")
    (ROOT / "suite.toml").write_text(SUITE)
    boxes = np.loadtxt(ROOT / "labelled/kite/kite-21/groundtruth.txt", delimiter=",").tolist()
    decisions = [
        {"sequence": "kite-21", "frame": frame, "action": action, "original": boxes[frame - 1], "box": box}
        for frame, action, box in [(3, "redraw", [50, 30, 28, 22]), (9, "reject", None)]
    ]
    (ROOT / "decisions.json").write_text(json.dumps({"format_version": 1, "decisions": decisions}))
    for path in ROOT.rglob("*"):
        os.utime(path, (SOURCE_MTIME_S, SOURCE_MTIME_S))


def run_until_first_checkpoint(arguments):
    """Train in this process, which gets a KeyboardInterrupt as soon as a checkpoint is stored."""
    write_checkpoint = CheckpointStore.write

    def write_and_interrupt(*write_arguments):
        write_checkpoint(*write_arguments)
        raise KeyboardInterrupt

    def run_worker(function, team, shared, on_message, embedded):
        return function(Worker(device="cpu", cpus=1, send=on_message)), 0

    torch.set_num_threads(1)
    with (
        patch("jobs.training.driver.ray_session", lambda *_: nullcontext(SerialExecutor())),
        patch("cluster.training.ray_train.check_team"),
        patch("cluster.training.ray_train.run_team", run_worker),
        patch.object(CheckpointStore, "write", write_and_interrupt),
    ):
        return cli.main(arguments)


def run_job(name, arguments):
    if name.endswith("_interrupted"):
        status, expected_status = run_until_first_checkpoint(arguments), 130
    else:
        status = subprocess.run([sys.executable, "-m", "jobs.cli", *arguments], cwd=ROOT).returncode
        expected_status = 1 if name == "stabilized" else 0
    if status != expected_status:
        sys.exit(f"{name} exited with status {status}, expected {expected_status}")


def evaluate_warps(file):
    return [
        {
            "stabilized_px": warp.points_to_steady(POINTS_PX).tolist(),
            "filled_pixel_count": int(warp.filled_mask().sum()),
        }
        for warp in WarpFile(file)
    ]


def compute_tracker_logits():
    """Return the middle row of the response to a seeded crop and its own centre."""
    search = torch.from_numpy(np.random.RandomState(0).randint(0, 256, (1, 95, 95, 3), np.uint8))
    with torch.no_grad():
        logits = load_network(ROOT / "tracker/weights.safetensors")(search[:, 24:71, 24:71], search)[0]
    return logits[len(logits) // 2].tolist()


def anonymize_member(member):
    member.uid = member.gid = 0
    member.uname = member.gname = ""
    return member


def main():
    if version("steadytrack") != RELEASE:
        sys.exit(f"steadytrack {version('steadytrack')} is installed, expected {RELEASE}")
    ROOT.mkdir()  # Raises if it exists, so the cleanup deletes only this script's files.
    try:
        write_inputs()
        commands = {name: [*line.split(), "--output", f"{ROOT}/{name}"] for name, line in COMMANDS.items()}
        for name, arguments in commands.items():
            run_job(name, arguments)
        run_job("reviewed", [*commands["reviewed"], "--decisions", f"{ROOT}/decisions.json"])
        expected = {
            "commands": commands,
            "row_counts": {
                str(table.relative_to(ROOT)): pq.read_table(table).num_rows
                for table in ROOT.rglob("tables/*")
            },
            "points_px": POINTS_PX,
            "warps": {
                str(file.relative_to(ROOT)): evaluate_warps(file) for file in ROOT.rglob("*.warps.parquet")
            },
            "tracker_logits": compute_tracker_logits(),
        }
        (ROOT / "expected.json").write_text(json.dumps(expected))
        with tarfile.open(ARCHIVE, "w:xz", preset=9) as archive:
            for path in sorted(ROOT.iterdir()):
                archive.add(path, path.name, filter=anonymize_member)
    finally:
        shutil.rmtree(ROOT)


if __name__ == "__main__":
    main()
