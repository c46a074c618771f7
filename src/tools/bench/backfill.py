"""A backfill against one plain UPDATE: time, memory and a writer's wait."""

import random
import statistics
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from harness import Installation, Server

from . import (QUIET_SERVER, connect, duration, peak_of, print_table,
               private_kilobytes, ratio, scaled, timed)

ROWS = 5_000_000
ROUNDS = 3
EXPRESSION = "qty * price"


@dataclass
class Shape:
    name: str
    key: str
    value: str


SHAPES = [
    Shape("serial key", "id bigserial PRIMARY KEY", "nextval('sale_id_seq')"),
    Shape("uuid key", "id uuid PRIMARY KEY", "md5(n::text)::uuid"),
    Shape("no key", "id bigint", "n"),
]


def load(cursor: Any, shape: Shape, rows: int) -> None:
    """The table, in a database that each run then copies."""
    cursor.execute(f"""
        CREATE EXTENSION schemaevo;
        CREATE TABLE sale ({shape.key}, qty integer, price integer, note text);
        INSERT INTO sale SELECT {shape.value}, n % 9, n % 997, 'order ' || n
        FROM generate_series(1, {rows}) AS n""")
    cursor.execute("VACUUM (FREEZE, ANALYZE) sale")
    cursor.execute("ALTER TABLE sale ADD total integer")


def update(cursor: Any) -> float:
    return timed(cursor, f"UPDATE sale SET total = {EXPRESSION}")


def backfill(cursor: Any) -> float:
    cursor.execute("SELECT id FROM schemaevo.seams")
    seam = cursor.fetchone()[0]
    return timed(cursor, f"CALL schemaevo.backfill({seam}, '{EXPRESSION}')")


def run_on_copy(server: Server, fill: Callable[[Any], float], rows: int,
                with_writer: bool = False) -> tuple[float, float]:
    """The seconds, and the peak kilobytes or the writer's longest wait."""
    server.sql("CREATE DATABASE run TEMPLATE loaded STRATEGY file_copy")
    cursor, writer = connect(server, "run"), connect(server, "run")

    def write() -> float:
        return timed(writer, "UPDATE sale SET note = 'seen'"
                     f" WHERE id = {random.randint(1, rows)}")

    def memory() -> float:
        return private_kilobytes(cursor.connection.get_backend_pid())

    result = peak_of(write if with_writer else memory,
                     0.002 if with_writer else 0.05, partial(fill, cursor))

    cursor.execute("SELECT count(*) FROM sale"
                   f" WHERE total IS DISTINCT FROM {EXPRESSION}")
    if cursor.fetchone()[0] != 0:
        raise RuntimeError("some rows were not filled")
    cursor.connection.close()
    writer.connection.close()
    server.sql("DROP DATABASE run")
    return result


def measure(server: Server, shape: Shape, rows: int) -> list[object]:
    server.sql("CREATE DATABASE loaded")
    cursor = connect(server, "loaded")
    load(cursor, shape, rows)
    cursor.connection.close()

    timings: dict[str, list[float]] = {"update": [], "backfill": []}
    peak = 0.0
    for number in range(ROUNDS):
        for fill in (update, backfill)[::-1 if number % 2 else 1]:
            seconds, kilobytes = run_on_copy(server, fill, rows)
            timings[fill.__name__].append(seconds)
            if fill is backfill:
                peak = max(peak, kilobytes)

    waits = ["", ""]
    if shape is SHAPES[0]:
        waits = [duration(run_on_copy(server, fill, rows, True)[1])
                 for fill in (update, backfill)]
    server.sql("DROP DATABASE loaded")

    ours = statistics.median(timings["backfill"])
    return [shape.name, f"{rows:,}",
            duration(statistics.median(timings["update"])), duration(ours),
            ratio(timings, "backfill", "update"),
            f"{ours / rows * 1e6:.2f} us", f"{peak / 1024:.1f} MB", *waits]


def main() -> None:
    with Installation() as installation, \
            Server(installation, **QUIET_SERVER) as server:
        print_table(
            "Backfill against one UPDATE",
            ["Table", "Rows", "UPDATE", "Backfill", "Ratio (quartiles)",
             "Per row", "Peak private memory", "Longest wait behind UPDATE",
             "Longest wait behind backfill"],
            (measure(server, shape, scaled(rows))
             for shape in SHAPES for rows in (ROWS // 10, ROWS)))


if __name__ == "__main__":
    main()
