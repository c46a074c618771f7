"""Rows through a followed subscription, against plain logical replication."""

import time
from functools import partial

from harness import Installation
from support.pipeline import Link, Pair, started

from . import QUIET_SERVER, interleave, report, scaled

TABLE = "CREATE TABLE item (id int PRIMARY KEY, name text, qty int)"
FILL = "INSERT INTO item SELECT n, 'item', n FROM generate_series(1, {}) AS n"
ONE_BY_ONE = """DO $$ BEGIN FOR n IN 1 .. {} LOOP
    INSERT INTO item VALUES (n, 'item', n); COMMIT; END LOOP; END $$"""


def replicate(link: Link, rows: int, *statements: str) -> float:
    """From the first row's arrival to the last's, of a prepared backlog."""
    source, target = link.source, link.target
    source.sql("TRUNCATE item, mark")
    link.sync()
    target.sql("BEGIN; LOCK mark")
    source.sql("INSERT INTO mark VALUES (1)")
    for statement in statements:
        source.sql(statement.format(rows))
    source.sql("INSERT INTO mark VALUES (2)")

    start = time.perf_counter()
    target.sql("COMMIT")
    target.until(lambda: target.value("SELECT count(*) = 2 FROM mark"), 600)
    seconds = time.perf_counter() - start

    total = "SELECT count(*), sum(qty) FROM item"
    if target.sql(total) != source.sql(total):
        raise RuntimeError("the target does not have the source's rows")
    return seconds


def connect(pair: Pair, with_extension: bool) -> Link:
    link = Link(pair.database(pair.source.server, with_extension),
                pair.database(pair.target.server, with_extension))
    for database in (link.source, link.target):
        database.sql(TABLE + "; CREATE TABLE mark (n int)", "app")
    if with_extension:
        link.publish("FOR TABLE item, mark").subscribe().follow().sync()
        # The first change loads the library, and its hooks, into the worker.
        link.source.sql("ALTER TABLE mark ADD note text", "app")
    else:
        link.source.sql(f"CREATE PUBLICATION {link.name} FOR TABLE item, mark")
        link.subscribe()
    return link.sync()


def main() -> None:
    with (Installation() as installation,
          started(installation, **QUIET_SERVER) as one,
          started(installation, **QUIET_SERVER) as two,
          started(installation, **QUIET_SERVER) as three,
          started(installation, **QUIET_SERVER) as four,
          Pair(one, two) as plain, Pair(three, four) as followed):
        links = {"plain": connect(plain, False),
                 "schemaevo": connect(followed, True)}
        for title, rows, statements in (
            ("inserted, then updated, in bulk", scaled(200_000),
             [FILL, "UPDATE item SET qty = qty + 1"]),
            ("inserted one to a transaction", scaled(100_000), [ONE_BY_ONE]),
        ):
            report(f"Replicating {rows:,} rows, {title}", interleave({
                name: partial(replicate, link, rows, *statements)
                for name, link in links.items()}, rounds=7))


if __name__ == "__main__":
    main()
