"""Fixtures that run `clean` with a stub cleaner, which shifts each track's second box by `SHIFT_PX`."""

import json

import av
import numpy as np
import pyarrow.parquet as pq
import pytest

from cluster import storage
from jobs.clean import motion_cache
from jobs.command import batch
from tests.cluster.fake_store import locate_in_fake_store
from tests.labelled import BOXES, LAYOUT_BUILDERS, ROWS, read_files, write_files
from trackclean import cleaner
from trackclean.track import CleanedTrack, Issue

SHIFT_PX = np.array([3.0, 4.0, 0, 0])
VIDEO_PATH = "kite/kite-21"
LABEL_PATH = f"{VIDEO_PATH}/groundtruth.txt"


class CleanRunner:
    """Runs `clean` from `directory`/in to `directory`/out, and reads the results."""

    def __init__(self, directory, steadytrack):
        self.input, self.output, self._steadytrack = directory / "in", directory / "out", steadytrack
        self.measured_track_counts = []

    def run(self, files=None, *options, input_subpath=""):
        """Add `files` to the input and return the exit status. Assert that the input is not modified."""
        input_files = read_files(write_files(self.input, files or {}))
        source = self.input / input_subpath
        status = self._steadytrack("clean", "--input", source, "--output", self.output, *options)
        assert read_files(self.input) == input_files
        return status

    @property
    def dataset(self):
        return self.output / "dataset"

    def write_layout(self, layout):
        """Write the input data set for a key of `LAYOUT_BUILDERS`, or for "video_file"."""
        if layout != "video_file":
            write_files(self.input, LAYOUT_BUILDERS[layout]())
            return
        write_files(self.input, {"kite.txt": ROWS})
        with av.open(self.input / "kite.mp4", "w") as container:
            stream = container.add_stream("libx264", 30, width=64, height=48)
            for _ in range(4):
                container.mux(stream.encode(av.VideoFrame.from_ndarray(np.zeros((48, 64, 3), np.uint8))))
            container.mux(stream.encode())

    def write_decisions(self, *decisions):
        """Write a file with `decisions`, and return the command line arguments that apply it."""
        path = self.input.with_name("decisions.json")
        path.write_text(json.dumps({"format_version": 1, "decisions": decisions}))
        return "--decisions", path

    def read_rows(self, table):
        return pq.read_table(self.output / "tables" / table).to_pylist()

    def read_label_lines(self):
        return (self.dataset / LABEL_PATH).read_text().splitlines()

    def list_changed_paths(self):
        source, result = read_files(self.input), read_files(self.dataset)
        return sorted(path for path in {*source, *result} if source.get(path) != result.get(path))

    def measure_tracks(self, frames, tracks, config):
        assert frames.read_frame(len(frames) - 1).size_px == (64, 48)
        self.measured_track_counts.append(len(tracks))
        return {"shift_px": SHIFT_PX}


def shift_second_boxes(tracks, measurements, config):
    results = [CleanedTrack.from_track(track) for track in tracks]
    for result in results if measurements else []:
        result.suggested[:] = result.boxes + 0.01
        result.suggested[1] = result.boxes[1] + measurements["shift_px"]
        result.flag_rows(slice(1, 2), Issue.MISPLACED, 0.5)
        if not config.flag_only:
            result.accept_suggestions(slice(1, 3))
    return results


def build_decision(frame, action, box=None, sequence="kite-21"):
    original = BOXES[frame - 1].tolist()
    return {"sequence": sequence, "frame": frame, "action": action, "original": original, "box": box}


@pytest.fixture
def job(tmp_path, steadytrack, monkeypatch):
    runner = CleanRunner(tmp_path, steadytrack)
    monkeypatch.setattr(cleaner, "measure_tracks", runner.measure_tracks)
    monkeypatch.setattr(cleaner, "clean_tracks", shift_second_boxes)
    return runner


@pytest.fixture
def fake_object_store(monkeypatch):
    """Make the job access every path as an object store location."""
    for module in (storage, batch, motion_cache):
        monkeypatch.setattr(module, "parse_location", locate_in_fake_store)
