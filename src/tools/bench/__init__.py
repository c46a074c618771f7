"""What the benchmarks share: contenders take turns, and results are ratios.

A benchmark is a module here, run as python3 -m bench.NAME, that prints
Markdown. BENCH_SCALE=0.01 shrinks the sizes, to try one out.
"""

import os
import re
import statistics
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import psycopg2

from harness import Installation, Server

# Nothing but the work itself should run while it is timed.
QUIET_SERVER = {"autovacuum": "off", "shared_buffers": "512MB", "jit": "off",
                "max_wal_size": "8GB", "checkpoint_timeout": "1h"}

CREATE_APP = "CREATE ROLE app LOGIN; GRANT CREATE ON SCHEMA public TO app;"

Timings = dict[str, list[float]]


def scaled(size: int) -> int:
    return max(1, round(size * float(os.environ.get("BENCH_SCALE") or 1)))


def connect(server: Server, database: str = "postgres",
            user: str = "postgres") -> Any:
    """A cursor on a new connection, on which each statement commits."""
    connection = psycopg2.connect(server.conninfo(database, user))
    connection.autocommit = True
    return connection.cursor()


def timed(cursor: Any, *statements: str) -> float:
    """The seconds that the statements take, sent one at a time."""
    start = time.perf_counter()
    for statement in statements:
        cursor.execute(statement)
    return time.perf_counter() - start


def private_kilobytes(pid: int) -> int:
    """Leaves out shared buffers, which any reader of the table touches."""
    status = Path(f"/proc/{pid}/status").read_text()
    found = re.search(r"RssAnon:\s+(\d+)", status)
    assert found is not None
    return int(found[1])


def peak_of(probe: Callable[[], float], interval: float,
            work: Callable[[], float]) -> tuple[float, float]:
    """The work's seconds, and the most that the probe gave meanwhile."""
    readings = [probe()]
    done = threading.Event()

    def watch() -> None:
        while not done.wait(interval):
            readings.append(probe())

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        seconds = work()
    finally:
        done.set()
        watcher.join()
    return seconds, max(readings)


def interleave(contenders: Mapping[str, Callable[[], float]],
               rounds: int = 9) -> Timings:
    """Call each contender once a round, after a round to warm up.

    A contender returns its own seconds, so that it can prepare untimed. The
    order rotates, so none always follows the same neighbour.
    """
    names = list(contenders)
    timings: Timings = {name: [] for name in names}
    for name in names:
        contenders[name]()
    for number in range(rounds):
        first = number % len(names)
        for name in names[first:] + names[:first]:
            timings[name].append(contenders[name]())
    return timings


def ratio(timings: Timings, name: str, baseline: str) -> str:
    """The median of each round's ratio, and the quartiles around it."""
    ratios = [ours / theirs
              for ours, theirs in zip(timings[name], timings[baseline])]
    if len(ratios) == 1:
        return f"{ratios[0]:.2f}x"
    low, median, high = statistics.quantiles(ratios, method="inclusive")
    return f"{median:.2f}x ({low:.2f}-{high:.2f})"


def duration(seconds: float) -> str:
    if seconds < 0.001:
        return f"{seconds * 1e6:.0f} us"
    return f"{seconds * 1000:.1f} ms" if seconds < 1 else f"{seconds:.2f} s"


def print_table(title: str, header: Sequence[str],
                rows: Iterable[Sequence[object]]) -> None:
    print(f"### {title}\n")
    for row in [header, ["---"] * len(header), *rows]:
        print("| " + " | ".join(map(str, row)) + " |")
    print(flush=True)


def report(title: str, timings: Timings, per: int = 1) -> None:
    """Compare each contender with the first; a round did `per` operations."""
    baseline = next(iter(timings))
    print_table(
        title, ["", "Median time", f"Against {baseline} (quartiles)"],
        ([name, duration(statistics.median(seconds) / per),
          "" if name == baseline else ratio(timings, name, baseline)]
         for name, seconds in timings.items()))


@contextmanager
def stock_and_guarded(installation: Installation,
                      **settings: object) -> Iterator[dict[str, Server]]:
    """Two servers, in which the ordinary role "app" can make tables."""
    with (Server(installation, **QUIET_SERVER, **settings) as stock,
          Server(installation, **QUIET_SERVER, **settings) as guarded):
        stock.sql(CREATE_APP)
        guarded.sql(CREATE_APP + "CREATE EXTENSION schemaevo")
        yield {"stock": stock, "schemaevo": guarded}


def require(server: Server, query: str, expected: object) -> None:
    """A figure counts only if the work behind it was really done."""
    found = server.sql(query)
    if found != str(expected):
        raise RuntimeError(f"{query} gave {found}, not {expected}")
