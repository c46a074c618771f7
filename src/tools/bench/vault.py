"""Keeping values in the vault and restoring them: time, size and memory."""

import statistics
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

from harness import Installation, Server

from . import (connect, duration, interleave, peak_of, print_table,
               private_kilobytes, ratio, scaled, stock_and_guarded, timed)

ROWS = 1_000_000
ROUNDS = 5

PRICE = "(id * 7919::bigint % 1000000) / 100.0"
TOKEN = "md5(id::text)"

NARROW = "ALTER TABLE sale ALTER price TYPE integer"
DROP = "ALTER TABLE sale DROP token"
ADD = "ALTER TABLE sale ADD token text"
TOUCH = "UPDATE sale SET price = price + 1 WHERE id % 10 = 0"
# Cheap to compute, so that the time is the update's own.
FILL = "UPDATE sale SET token = lpad(id::text, 32, '0')"
# So that the copy is timed. bench.archive has the one that is put off.
ON_THE_SPOT = "SET schemaevo.small_table = '1TB'"
RESTORE = "SELECT schemaevo.restore(id) FROM schemaevo.kept"

ROWS_KEPT = "(SELECT count(*) FROM schemaevo.kept, schemaevo.kept_rows(id))"
ALTERED = f"{PRICE} <> round({PRICE})"
VAULT_BYTES = """
    SELECT sum(pg_total_relation_size(oid))::bigint FROM pg_class
    WHERE relkind = 'r' AND relnamespace::regnamespace::text ^@ 'schemaevo'"""


@dataclass
class Run:
    before: tuple[str, ...]  # not timed
    statements: tuple[str, ...]
    proof: str = "true"  # holds if the work was really done


@dataclass
class Work:
    name: str
    against: str
    stock: Run
    ours: Run


def all_rows(condition: str) -> str:
    return f"(SELECT bool_and(({condition}) IS TRUE) FROM sale)"


NARROWING = Work(
    "narrowing the price", "the same statement", Run((), (NARROW,)),
    Run((), (NARROW,),
        f"{ROWS_KEPT} >= (SELECT count(*) FROM sale WHERE {ALTERED})"))
ARCHIVING = Work(
    "archiving the token", "a rewrite",
    Run((), ("ALTER TABLE sale ALTER token TYPE text USING token || ''",)),
    Run((), (DROP,), f"{ROWS_KEPT} = (SELECT count(*) FROM sale)"))
RESTORING = Work(
    "restoring the token", "an UPDATE", Run((DROP, ADD), (FILL,)),
    Run((DROP,), (RESTORE,), all_rows(f"token = {TOKEN}")))
RESTORING_TOUCHED = Work(
    "the same, with a tenth of the rows updated", "an UPDATE",
    Run((DROP, TOUCH, ADD), (FILL,)),
    Run((DROP, TOUCH), (RESTORE,), all_rows(f"token = {TOKEN}")))
RESTORING_NARROWED = Work(
    "restoring the price", "the ALTER back and an UPDATE",
    Run((NARROW,), ("ALTER TABLE sale ALTER price TYPE numeric(10, 2)",
                    "UPDATE sale SET price = price + 0.01")),
    Run((NARROW,), (RESTORE,), all_rows(f"price = {PRICE}")))

WORKS = (NARROWING, ARCHIVING, RESTORING, RESTORING_TOUCHED,
         RESTORING_NARROWED)


def load(servers: dict[str, Server], rows: int) -> None:
    """The table, in a database that each run then copies."""
    for name, server in servers.items():
        server.sql("DROP DATABASE IF EXISTS loaded;"
                   "CREATE DATABASE loaded OWNER app")
        if name == "schemaevo":
            server.sql("""
                CREATE EXTENSION schemaevo;
                SELECT schemaevo.set_policy('drop_column', 'archive');
                SELECT schemaevo.open_window('app', '12 hours', 'benchmark')
                """, "loaded")
        server.sql(f"""
            CREATE TABLE sale (id integer, price numeric(10, 2), token text);
            INSERT INTO sale
            SELECT id, {PRICE}, {TOKEN} FROM generate_series(1, {rows}) AS id;
            ALTER TABLE sale ADD PRIMARY KEY (id);
            VACUUM (FREEZE, ANALYZE) sale""", "loaded", "app")


@contextmanager
def fresh_copy(server: Server, run: Run) -> Iterator[Any]:
    """A cursor for the run's statements, on a new connection."""
    server.sql("CREATE DATABASE run TEMPLATE loaded STRATEGY file_copy")
    server.sql(";".join(run.before), "run", "app")
    server.sql("CHECKPOINT")
    cursor = connect(server, "run",
                     "postgres" if RESTORE in run.statements else "app")
    with closing(cursor.connection):
        yield cursor
    if server.sql(f"SELECT {run.proof}", "run") != "t":
        raise RuntimeError(f"untrue after {run.statements}: {run.proof}")
    server.sql("DROP DATABASE run")


def seconds(server: Server, run: Run) -> float:
    with fresh_copy(server, run) as cursor:
        return timed(cursor, *run.statements)


def speed(servers: dict[str, Server], work: Work) -> list[object]:
    timings = interleave(
        {"stock": partial(seconds, servers["stock"], work.stock),
         "ours": partial(seconds, servers["schemaevo"], work.ours)}, ROUNDS)
    return [work.name, duration(statistics.median(timings["ours"])),
            work.against, duration(statistics.median(timings["stock"])),
            ratio(timings, "ours", "stock")]


def size(server: Server, work: Work, column: str, where: str) -> list[object]:
    with fresh_copy(server, work.ours) as cursor:
        text = int(server.sql(
            f"SELECT sum(octet_length(id::text || {column})) FROM sale"
            f" WHERE {where}", "run"))
        empty = int(server.sql(VAULT_BYTES, "run"))
        timed(cursor, *work.ours.statements)
        growth = int(server.sql(VAULT_BYTES, "run")) - empty
        said = int(server.sql("SELECT bytes FROM schemaevo.kept", "run"))
    return [work.name, megabytes(text), megabytes(growth),
            f"{growth / text:.2f}x", megabytes(said), f"{said / growth:.2f}x"]


def megabytes(count: float) -> str:
    return f"{count / 2 ** 20:.1f} MB"


def seconds_and_peak(server: Server, run: Run) -> tuple[float, float]:
    with fresh_copy(server, run) as cursor:
        taken, kilobytes = peak_of(
            partial(private_kilobytes, cursor.connection.get_backend_pid()),
            0.01, partial(timed, cursor, *run.statements))
    return taken, kilobytes * 1024


def scale(servers: dict[str, Server], work: Work, rows: int) -> list[object]:
    taken, peak = seconds_and_peak(servers["schemaevo"], work.ours)
    stock, stock_peak = seconds_and_peak(servers["stock"], work.stock)
    return [work.name, f"{rows:,}", duration(taken),
            f"{taken / rows * 1e6:.2f} us", f"{taken / stock:.2f}x",
            megabytes(peak), megabytes(stock_peak)]


def main() -> None:
    with (Installation() as installation,
          stock_and_guarded(installation) as servers):
        rows = scaled(ROWS)
        servers["schemaevo"].sql(f"ALTER ROLE ALL {ON_THE_SPOT}")
        load(servers, rows)
        print_table(
            f"Keeping and restoring {rows:,} values",
            ["Work", "Median time", "Against", "Stock", "Ratio (quartiles)"],
            (speed(servers, work) for work in WORKS))
        print_table(
            "The vault's size",
            ["Work", "Text of keys and values", "Growth on disk",
             "Against the text", "kept.bytes", "Against the growth"],
            [size(servers["schemaevo"], NARROWING, "price", ALTERED),
             size(servers["schemaevo"], ARCHIVING, "token", "true")])

        lines = [scale(servers, work, rows) for work in WORKS]
        load(servers, 10 * rows)
        lines += [scale(servers, work, 10 * rows) for work in WORKS]
        print_table(
            "Ten times the rows",
            ["Work", "Rows", "Time", "Per row", "Against stock",
             "Peak private memory", "Stock's"],
            (line for work in WORKS for line in lines if line[0] == work.name))


if __name__ == "__main__":
    main()
