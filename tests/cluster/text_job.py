"""A job without video: each item is a directory of text files, copied in upper case.

A file's text can inject a fault: "bad", "bug", "crash" or "exit", "crash once", "hang", or "wait for PATH".
As a script it takes the options common to all jobs.
"""

import ctypes
import os
import posixpath
import sys
import time
from collections import defaultdict
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from cluster.errors import ItemError
from cluster.job import Item, Job, Result, Table
from cluster.listing import SYMLINK_SIZE, FileMetadata, compute_fingerprint, list_files
from cluster.storage import parse_location
from jobs.command.batch import run_batch
from jobs.command.main import run_command
from jobs.command.options import RunOptions, flatten_options

DIRECTORIES = Table(
    name="folders",
    format_version=1,
    schema=pa.schema(
        {
            "key": pa.string(),
            "error": pa.string(),
            "threads": pa.int32(),
            "home": pa.string(),
            "at_ns": pa.int64(),
        }
    ),
)
WORDS = Table(name="words", format_version=1, schema=pa.schema({"key": pa.string(), "word": pa.string()}))


def convert_to_uppercase(ending, item, context):
    files, words = {}, []
    for path in item.outputs:
        text = (item.sources[0] / Path(path).name).read_bytes().decode()
        inject_fault(text, item)
        files[path] = context.scratch_directory / Path(path).name
        files[path].write_text(text.upper() + ending)
        words += [{"key": item.key, "word": word} for word in text.split()]
    row = {
        "key": item.key,
        "threads": context.thread_count,
        "home": str(Path.home()),
        "at_ns": time.time_ns(),
    }
    return Result(files=files, rows={"folders": [row], "words": words})


def inject_fault(text, item):
    if text == "bad":
        raise ItemError(f"{item.key}: bad text")
    if text == "bug":
        raise KeyError("oops")
    if text in ("crash", "exit"):
        os._exit(1)
    if text == "hang":
        ctypes.PyDLL(None).sleep(600)  # In C, and holding the GIL.
    if text == "crash once" and not (marker := Path(f"{item.sources[0].parent.path}.crashed")).exists():
        marker.touch()
        os._exit(1)
    while text.startswith("wait for ") and not Path(text.removeprefix("wait for ")).exists():
        time.sleep(0.05)


def build_failure_result(item, context, error):
    return Result(rows={"folders": [{"key": item.key, "error": error}]})


def make_job(ending=""):
    return Job(
        name="uppercase",
        noun="folder",
        product_path="texts",
        tables=(DIRECTORIES, WORDS),
        settings={"ending": ending},
        process_item=partial(convert_to_uppercase, ending),
        process_failure=build_failure_result,
    )


def list_source_files(root):
    """Yield the entries of `list_files`, with links resolved."""
    for path, size_bytes, modified_ns in list_files(root):
        if size_bytes != SYMLINK_SIZE:
            yield path, size_bytes, modified_ns
        elif (info := (root / path).get_info()).is_file:
            yield path, info.size, info.mtime_ns
        else:
            yield from ((f"{path}/{name}", *stat) for name, *stat in list_source_files(root / path))


def list_items(root):
    directories = defaultdict(list)
    for path, size_bytes, modified_ns in sorted(list_source_files(root)):
        directory, name = posixpath.split(path)
        directories[directory].append(FileMetadata(name, size_bytes, modified_ns))
    return [
        Item(
            key=directory,
            sources=(root / directory,),
            fingerprint=compute_fingerprint(files),
            size_bytes=sum(file.size_bytes for file in files),
            outputs=tuple(f"{directory}/{file.name}" for file in files),
        )
        for directory, files in directories.items()
    ]


def write_files(root, texts):
    for path, text in texts.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_text(text)
    return root


def read_files(root):
    return {path.relative_to(root).as_posix(): path.read_text() for path in root.rglob("*") if path.is_file()}


def read_rows(output, table):
    return pq.read_table(output / "tables" / table).to_pylist()


@dataclass(frozen=True)
class Options:
    run: RunOptions


def run_text_job(options):
    return run_batch(
        make_job(), list_items(parse_location(options.run.input)), options.run, flatten_options(options)
    )


if __name__ == "__main__":
    sys.exit(run_command(Options, run_text_job))
