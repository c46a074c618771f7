"""Using a table whose column was dropped: really, or into retirement."""

import io
import re
import time
from functools import partial
from typing import Any

from harness import Installation, Server

from . import (connect, interleave, report, require, scaled, stock_and_guarded,
               timed)

ROWS = scaled(100_000)
SINGLE_ROWS = min(ROWS, 2000)
ROUNDS = 21

FILL = ("INSERT INTO item (id, qty, title) SELECT n, n, 'item ' || n "
        f"FROM generate_series(1, {ROWS}) AS n")
COPY_TEXT = "".join(f"{n}\t{n}\titem {n}\n" for n in range(ROWS))


def copy(cursor: Any) -> float:
    cursor.execute("TRUNCATE item")
    start = time.perf_counter()
    cursor.copy_expert("COPY item (id, qty, title) FROM STDIN",
                       io.StringIO(COPY_TEXT), size=1 << 16)
    return time.perf_counter() - start


def insert(cursor: Any) -> float:
    cursor.execute("TRUNCATE item")
    return timed(cursor, FILL)


def update(cursor: Any) -> float:
    """The same rows each round, which had values when the column went."""
    cursor.execute("BEGIN")
    seconds = timed(cursor, "UPDATE history SET qty = qty + 1")
    cursor.execute("ROLLBACK")
    cursor.execute("VACUUM history")
    return seconds


def insert_singly(cursor: Any) -> float:
    cursor.execute("TRUNCATE item")
    return timed(cursor, *(
        f"INSERT INTO item (id, qty, title) VALUES ({n}, {n}, 'item')"
        for n in range(SINGLE_ROWS)))


def update_singly(cursor: Any) -> float:
    return timed(cursor, *(f"UPDATE history SET qty = 0 WHERE id = {n + 1}"
                           for n in range(SINGLE_ROWS)))


def insert_prepared(cursor: Any) -> float:
    cursor.execute("TRUNCATE item; DEALLOCATE ALL; PREPARE put AS INSERT INTO "
                   "item (id, qty, title) VALUES ($1, $1, 'item')")
    return timed(cursor, *(f"EXECUTE put ({n})" for n in range(SINGLE_ROWS)))


def move(cursor: Any) -> float:
    """On stock there is one column less to copy."""
    cursor.execute("TRUNCATE item")
    return timed(cursor, "INSERT INTO item SELECT * FROM history")


def point_queries(table: str) -> list[str]:
    return [f"SELECT qty, title FROM {table} WHERE id = {n + 1}"
            for n in range(SINGLE_ROWS)]


def read_singly(cursor: Any) -> float:
    return timed(cursor, *point_queries("history"))


def scan(cursor: Any) -> float:
    return timed(cursor, "SELECT sum(qty) FROM history")


def use_other_table(cursor: Any) -> float:
    """From a connection that has the library loaded, if there is one."""
    cursor.execute("SELECT FROM history LIMIT 0; TRUNCATE other")
    return timed(cursor, *(f"INSERT INTO other VALUES ({n + 1}, {n}, 'item')"
                           for n in range(SINGLE_ROWS)),
                 *point_queries("other"))


def pgbench(server: Server) -> float:
    """The seconds that a transaction takes."""
    output = server.run("pgbench", "-n", "-M", "prepared",
                        "-t", scaled(2000)).stdout
    return 1 / float(re.findall(r"tps = ([\d.]+)", output)[0])


def main() -> None:
    with (Installation() as installation,
          stock_and_guarded(installation) as servers):
        for server in servers.values():
            server.run("pgbench", "-i", "-q")
        require(servers["schemaevo"], "SELECT count(*) FROM pg_trigger "
                "WHERE tgrelid::regclass::text ~ '^pgbench'", 0)
        report("pgbench, with nothing retired", interleave(
            {name: partial(pgbench, server)
             for name, server in servers.items()}, ROUNDS))

        for server in servers.values():
            server.sql(f"""
                CREATE TABLE item (id int PRIMARY KEY, qty int, note text,
                                   title text);
                CREATE TABLE other (id int PRIMARY KEY, qty int, title text);
                CREATE TABLE history (LIKE item INCLUDING ALL);
                INSERT INTO history SELECT n, n, 'note ' || n, 'item ' || n
                FROM generate_series(1, {ROWS}) AS n;
                ALTER TABLE item DROP COLUMN note;
                ALTER TABLE history DROP COLUMN note""", user="app")
        for title, work, per in (
            (f"COPY of {ROWS:,} rows", copy, 1),
            (f"INSERT of {ROWS:,} rows", insert, 1),
            (f"UPDATE of {ROWS:,} rows", update, 1),
            ("INSERT of one row", insert_singly, SINGLE_ROWS),
            ("Prepared INSERT of one row", insert_prepared, SINGLE_ROWS),
            ("UPDATE of one row", update_singly, SINGLE_ROWS),
            (f"Copying {ROWS:,} rows with *", move, 1),
            ("SELECT of one row", read_singly, SINGLE_ROWS),
            (f"Scan of {ROWS:,} rows", scan, 1),
        ):
            report(title + ", with a retired column", interleave(
                {name: partial(work, connect(server, user="app"))
                 for name, server in servers.items()}, ROUNDS), per)
        report("INSERT and SELECT of one row, in another table", interleave(
            {name: partial(use_other_table, connect(server, user="app"))
             for name, server in servers.items()}, ROUNDS), SINGLE_ROWS)
        require(servers["schemaevo"], "SELECT count(note) FROM history", ROWS)
        require(servers["schemaevo"], "SELECT count(note) FROM item", ROWS)


if __name__ == "__main__":
    main()
