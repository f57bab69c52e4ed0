"""Measure no-op items per second, which is the cost of scheduling and committing.

python -m benchmarks.cluster.throughput
"""

import os
import tempfile
import time
from contextlib import nullcontext, redirect_stderr
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import tyro

from benchmarks.tables import Cell, print_table
from cluster.driver import run_plan
from cluster.execution.executor import Executor
from cluster.execution.ray_session import open_ray_session
from cluster.job import Item, Job, Result, Table
from cluster.plan import make_plan
from cluster.storage import parse_location

_KEYS = Table(name="keys", format_version=1, schema=pa.schema({"key": pa.string()}))


@dataclass(frozen=True, kw_only=True)
class Options:
    items: int = 10000
    cpus: int = 2


def measure_throughput(executor: Executor, item_count: int, *, with_row: bool) -> list[Cell]:
    """Time `item_count` items from planning to the final table, with one commit record per item."""
    job: Job[Item] = Job(
        name="noop",
        noun="item",
        product_path="files",
        tables=(_KEYS,),
        settings={},
        process_item=lambda item, _: Result(rows={_KEYS.name: [{"key": item.key}]} if with_row else {}),
        process_failure=lambda *_: Result(),
    )
    items = [Item(key=str(index), sources=(), fingerprint="", size_bytes=1) for index in range(item_count)]
    with tempfile.TemporaryDirectory() as output, Path(os.devnull).open("w") as log, redirect_stderr(log):
        start_s, start_cpu_s = time.perf_counter(), time.process_time()
        summary = run_plan(make_plan(job, items, parse_location(output)), lambda: nullcontext(executor))
        elapsed_s, cpu_s = time.perf_counter() - start_s, time.process_time() - start_cpu_s
    assert summary.succeeded_count == item_count
    return ["one row" if with_row else "none", round(item_count / elapsed_s), 1e3 * cpu_s / item_count]


def main(options: Options) -> None:
    with open_ray_session("local", options.cpus) as executor:
        measure_throughput(executor, 10 * options.cpus, with_row=True)  # Starts the workers.
        rows = (measure_throughput(executor, options.items, with_row=with_row) for with_row in (False, True))
        header = ["output per item", "items per second", "driver's CPU, ms per item"]
        print_table(f"{options.items:,} items on {options.cpus} CPUs", header, rows, decimals=2)


if __name__ == "__main__":
    main(tyro.cli(Options))
