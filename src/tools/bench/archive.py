"""Archiving a column: the time under the lock, and what a writer sees."""

import random
import statistics
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from harness import Installation, Server

from . import (connect, duration, interleave, print_table, scaled,
               stock_and_guarded, timed)
from .vault import DROP, ROWS, Run, fresh_copy, load

ROUNDS = 5
LEAD_IN = 0.3

# The writer's rows are all there, whether they were copied or saved.
ARCHIVED = Run((), (DROP,), """
    (SELECT count(*) FROM schemaevo.kept, schemaevo.kept_rows(id))
    = (SELECT count(*) FROM sale)""")
DROPPED = Run((), (DROP,))

UNFINISHED = "SELECT count(*) FROM schemaevo.kept WHERE NOT complete"


@dataclass
class Watch:
    """What the rounds of one setup saw, in seconds."""

    worst_waits: list[float] = field(default_factory=list)
    copies: list[float] = field(default_factory=list)


def write(cursor: Any, rows: int, stop: threading.Event) -> float:
    """Update random rows until told to stop. Returns the worst wait."""
    worst = 0.0
    while not stop.is_set():
        worst = max(worst, timed(cursor, "UPDATE sale SET price = price + 1"
                                 f" WHERE id = {random.randint(1, rows)}"))
        time.sleep(0.001)
    return worst


def outlast_copy(cursor: Any) -> float:
    start = time.perf_counter()
    while True:
        cursor.execute(UNFINISHED)
        if cursor.fetchone() == (0,):
            return time.perf_counter() - start
        time.sleep(0.02)


def drop(server: Server, run: Run, rows: int, watch: Watch) -> float:
    """The seconds of a connection's first statement, with its commit."""
    stop = threading.Event()
    with fresh_copy(server, run) as cursor, ThreadPoolExecutor() as pool:
        writer = connect(server, "run", "app")
        with closing(writer.connection):
            writing = pool.submit(write, writer, rows, stop)
            try:
                time.sleep(LEAD_IN)
                seconds = timed(cursor, DROP)
                if run is ARCHIVED:
                    watch.copies.append(outlast_copy(cursor))
                time.sleep(LEAD_IN)
            finally:
                stop.set()
            watch.worst_waits.append(writing.result())
    return seconds


def measure(servers: dict[str, Server], rows: int) -> Iterator[list[object]]:
    load(servers, rows)
    runs = {"stock": DROPPED, "schemaevo": ARCHIVED}
    watches = {name: Watch() for name in runs}
    timings = interleave(
        {name: partial(drop, servers[name], run, rows, watches[name])
         for name, run in runs.items()}, ROUNDS)
    for name, watch in watches.items():
        yield [f"{rows:,}", name, duration(statistics.median(timings[name])),
               duration(max(timings[name])), duration(max(watch.worst_waits)),
               duration(statistics.median(watch.copies)) if watch.copies
               else ""]


def main() -> None:
    with (Installation() as installation,
          stock_and_guarded(installation) as servers):
        rows = scaled(ROWS)
        print_table(
            "Dropping a column, beside a writer",
            ["Rows", "Setup", "The drop: median", "At worst",
             "The writer's worst wait", "The copy afterwards"],
            [*measure(servers, rows), *measure(servers, 10 * rows)])


if __name__ == "__main__":
    main()
