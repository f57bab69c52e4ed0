"""Kill a worker, a node and the driver during each run, and compare the output with a fault-free run's.

python -m benchmarks.cluster.chaos --rounds 20
"""

import hashlib
import json
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import av
import pyarrow.parquet as pq
import tyro

from benchmarks.cluster.inputs import write_clips, write_sequences
from benchmarks.cluster.loopback import LoopbackCluster, start_loopback_cluster
from benchmarks.tables import Cell, print_table
from cluster.output.layout import RECORDS, STAGING, SUPERSEDED, TABLES

Verb = Literal["stabilize", "clean"]

_ITEM_COUNT = 24
_FAULT_WINDOW_COMMITS = 16
"""Faults are scheduled below this commit count, so that tasks remain for the last one to interrupt."""
_FAULTS = ("worker", "node", "driver")
_NONDETERMINISTIC_COLUMNS = ("stabilize_s", "motion_reused")
_DRIVER_TIMEOUT_S = 300


@dataclass(frozen=True, kw_only=True)
class Options:
    rounds: int = 20
    jobs: tuple[Verb, ...] = ("stabilize", "clean")
    seed: int = 0
    """Random seed of the first round. It sets the order of the faults and the commit count of each."""


class JobRun:
    """One output directory, and the successive drivers that write to it."""

    def __init__(self, verb: Verb, source: Path, output: Path, address: str) -> None:
        self.output = output
        self.log, self.scratch = output.with_suffix(".log"), output.with_suffix(".scratch")
        self._command = [sys.executable, "-m", "jobs.cli", verb, f"--input={source}", f"--output={output}"]
        self._command += [f"--ray-address={address}", "--cpus-per-task=1", f"--scratch={self.scratch}"]
        self._command += ["--networks"] if verb == "stabilize" else []
        self.commits: dict[Path, dict[Path, int]] = {}
        """For each `ok` commit record, the first observed mtime in ns of the record and of its files."""
        self.start_driver()

    def start_driver(self) -> None:
        with self.log.open("a") as log:
            self.driver = subprocess.Popen(self._command, stdout=log, stderr=log)
        self._deadline_s = time.monotonic() + _DRIVER_TIMEOUT_S

    def poll_driver(self) -> bool:
        """Record new commits, enforce the timeout, and return whether the driver is still running."""
        time.sleep(0.02)
        for path in set((self.output / RECORDS).glob("*")) - self.commits.keys():
            with suppress(FileNotFoundError):
                if (record := json.loads(path.read_text()))["status"] == "ok":
                    files = [path, *(self.output / name for name in record["files"])]
                    self.commits[path] = {file: file.lstat().st_mtime_ns for file in files}
        if time.monotonic() > self._deadline_s:
            self.driver.kill()
        return self.driver.poll() is None

    def collect_output(self) -> dict[str, Any]:
        """Wait for the driver, and return every table's rows and every file's content by name."""
        while self.poll_driver():
            pass
        status, log = self.driver.returncode, self.log.read_text()
        if status != 1 or "1 failed" not in log:  # Exactly one input is invalid.
            raise SystemExit(f"driver exit status is {status}; expected 1, with 1 failed item:\n{log}")
        content: dict[str, Any] = {}
        for directory in (self.output / TABLES).iterdir():
            table = pq.read_table(directory)
            columns = [name for name in table.column_names if name not in _NONDETERMINISTIC_COLUMNS]
            content[directory.name] = repr(table.select(columns).to_pylist())  # As text, NaN equals NaN.
        for product in ("videos", "dataset"):
            for path in (self.output / product).rglob("*"):
                content[str(path.relative_to(self.output))] = _read_content(path)
        return content

    def count_recomputed_commits(self) -> int:
        return sum(
            any(not os.path.lexists(file) or file.lstat().st_mtime_ns != ns for file, ns in files.items())
            for files in self.commits.values()
        )

    def list_leaked_files(self) -> list[Path]:
        directories = (self.scratch, self.output / STAGING, self.output / SUPERSEDED)
        return [path for directory in directories for path in directory.glob("*")]


def _read_content(path: Path) -> object:
    if path.is_symlink():
        return path.readlink()
    if path.suffix != ".mp4":
        return path.is_file() and path.read_bytes()
    with av.open(path) as video:
        return [(f.pts, hashlib.sha256(f.to_ndarray().tobytes()).digest()) for f in video.decode(video=0)]


def inject_faults(run: JobRun, cluster: LoopbackCluster, seed: int) -> list[str]:
    """Inject each fault into `run` while a worker is busy, and return those injected before it ended."""
    rng, injected = random.Random(seed), list[str]()
    commit_counts = sorted(rng.sample(range(_FAULT_WINDOW_COMMITS), 3))
    for fault, commit_count in zip(rng.sample(_FAULTS, 3), commit_counts, strict=True):
        delay_s, quantile = rng.uniform(0, 0.1), rng.random()
        while run.poll_driver() and len(run.commits) < commit_count:
            pass
        time.sleep(delay_s)
        while not (busy_workers := cluster.find_busy_workers()):
            if not run.poll_driver():
                return injected
        pid = sorted(busy_workers)[int(quantile * len(busy_workers))]
        injected.append(fault)
        if fault == "worker":
            os.kill(pid, signal.SIGKILL)
        elif fault == "node":
            cluster.kill_node(busy_workers[pid])
        else:
            run.driver.kill()
            run.driver.wait()
            run.start_driver()
            while busy_workers.keys() & cluster.find_busy_workers().keys() and run.poll_driver():
                pass  # The next fault must target the new driver's workers.
    return injected


def run_rounds(verb: Verb, options: Options, cluster: LoopbackCluster, directory: Path) -> list[Cell]:
    """Run all rounds of the job `verb` in `directory`, and return its table row."""
    if verb == "stabilize":
        source = write_clips(directory / "clips", _ITEM_COUNT, frame_count=30, invalid_period=_ITEM_COUNT)
    else:
        source = write_sequences(directory / "labelled", _ITEM_COUNT, frame_count=20)
    cluster.scale_up(2)
    expected = JobRun(verb, source, directory / f"{verb}-reference", cluster.address).collect_output()
    totals: Counter[str] = Counter()
    for seed in range(options.seed, options.seed + options.rounds):
        cluster.scale_up(2)
        run = JobRun(verb, source, directory / f"{verb}-{seed}", cluster.address)
        try:
            totals.update(injected := inject_faults(run, cluster, seed))
            actual = run.collect_output()
        finally:
            run.driver.kill()
        different = sorted(name for name in {*actual, *expected} if actual.get(name) != expected.get(name))
        recomputed_count, leaked = run.count_recomputed_commits(), run.list_leaked_files()
        totals.update(different=bool(different), recomputed=recomputed_count, leaked=len(leaked))
        print(f"{verb}, seed {seed}: killed {', '.join(injected)}", file=sys.stderr)
        if different or recomputed_count or leaked:
            print(f"{different=} {recomputed_count=} {leaked=}\n{run.log.read_text()}", file=sys.stderr)
    return [verb, options.rounds, *(totals[name] for name in (*_FAULTS, "different", "recomputed", "leaked"))]


def main(options: Options) -> int:
    with tempfile.TemporaryDirectory() as directory, start_loopback_cluster() as cluster:
        rows = [run_rounds(verb, options, cluster, Path(directory)) for verb in options.jobs]
    killed = [f"{fault}s killed" for fault in _FAULTS]
    header = ["job", "rounds", *killed, "rounds that differ", "commits recomputed", "files leaked"]
    print_table(f"Chaos, {_ITEM_COUNT} items per round", header, rows, decimals=0)
    return int(any(any(row[-3:]) for row in rows))


if __name__ == "__main__":
    sys.exit(main(tyro.cli(Options)))
