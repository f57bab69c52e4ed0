"""Three directories of text files and their output, run without Ray."""

import itertools
import json
import shutil
from contextlib import nullcontext, suppress
from dataclasses import replace

from cluster.driver import run_plan
from cluster.execution.executor import SerialExecutor
from cluster.plan import make_plan
from cluster.storage import Location, parse_location
from tests.cluster.text_job import list_items, make_job, read_files, read_rows, write_files

TEXTS = {"a/1.txt": "one", "a/2.txt": "two words", "b/1.txt": "the longest text by far", "c/1.txt": "c"}
EXPECTED_TEXTS = {path: text.upper() for path, text in TEXTS.items()}


class Killed(BaseException):
    pass


class Corpus:
    def __init__(self, directory, locate_output):
        self.input, self.output = write_files(directory / "in", TEXTS), directory / "out"
        self.root = locate_output(str(self.output))

    def make_plan(self, job=None, only=None, **options):
        items = [item for item in list_items(parse_location(str(self.input))) if not only or item.key in only]
        return make_plan(job or make_job(), items, self.root, **options)

    def run_job(self, job=None, sample=None, cpus=1, policy=None, **options):
        return run_plan(
            self.make_plan(job, **options),
            lambda: nullcontext(SerialExecutor(cpus)),
            sample=sample,
            policy=policy,
        )

    def iterate_killed_runs(self, monkeypatch, prepare=lambda: None, **options):
        """Run from the current output, killed callback each storage change in turn. Yield after each kill."""
        snapshot = shutil.copytree(self.output, self.output.with_name("snapshot"))

        def wrap_method(method):
            def call_or_kill(*arguments):
                if next(steps) >= kill_step:
                    raise Killed
                return method(*arguments)

            return call_or_kill

        for kill_step in itertools.count():
            shutil.rmtree(self.output)
            shutil.copytree(snapshot, self.output)
            prepare()
            with monkeypatch.context() as patch, suppress(Killed):
                steps = itertools.count()
                for name in ("write", "copy_to", "move_to", "delete"):
                    patch.setattr(Location, name, wrap_method(getattr(Location, name)))
                self.run_job(**options)
                return
            yield kill_step

    def read_report(self):
        return json.loads((self.output / "run.json").read_text())

    def read_texts(self):
        return read_files(self.output / "texts")

    def read_superseded(self):
        return sorted(read_files(self.output / "superseded").values())

    def read_rows(self):
        rows = read_rows(self.output, "folders")
        assert len(rows) == len({row["key"] for row in rows})
        return {row["key"]: row for row in rows}


def make_recording_job(callback):
    """Return a text job that calls `callback` with each item's key, and the list of processed keys."""
    job, processed_keys = make_job(), []

    def process_item(item, context):
        processed_keys.append(item.key)
        callback(item.key)
        return job.process_item(item, context)

    return replace(job, process_item=process_item), processed_keys
