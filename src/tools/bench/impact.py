"""impact() over many views, and what those views cost a safe change."""

from functools import partial
from typing import Any

from harness import Installation, Server

from . import QUIET_SERVER, connect, interleave, report, require, scaled, timed

CHANGES = 50

# What one would write without the extension: views only, and not by column.
BY_HAND = """
WITH RECURSIVE reader (relid) AS (
    SELECT 'item'::regclass::oid
    UNION
    SELECT r.ev_class FROM reader
    JOIN pg_depend AS d
      ON (d.refclassid, d.refobjid) = ('pg_class'::regclass, reader.relid)
    JOIN pg_rewrite AS r ON (r.tableoid, r.oid) = (d.classid, d.objid))
SELECT relid::regclass FROM reader"""


def create_views(cursor: Any, count: int) -> None:
    """Chains of five, each of which starts at the table."""
    for first in range(0, count, 100):
        cursor.execute(";".join(
            f"CREATE VIEW v{n} AS SELECT id, qty, sku "
            f"FROM {f'v{n - 1}' if n % 5 else 'item'} WHERE id > {n}"
            for n in range(first, min(first + 100, count))))
    cursor.execute("ANALYZE")


def add_columns(cursor: Any, table: str) -> float:
    cursor.execute("BEGIN")
    seconds = timed(cursor, *(f"ALTER TABLE {table} ADD c{n} int"
                              for n in range(CHANGES)))
    cursor.execute("ROLLBACK")
    return seconds


def main() -> None:
    views = scaled(10_000)
    with (Installation() as installation,
          Server(installation, **QUIET_SERVER) as server):
        cursor = connect(server)
        cursor.execute("""
            CREATE EXTENSION schemaevo;
            CREATE TABLE item (id int PRIMARY KEY, qty int, sku text);
            CREATE TABLE lonely (id int PRIMARY KEY, qty int, sku text)""")
        create_views(cursor, views)
        for call in ("impact('item')", "impact('item', 'qty')"):
            require(server, f"SELECT count(*) FROM schemaevo.{call}", views)

        def in_new_session(query: str) -> float:
            """Nothing is cached there, as for a person at a prompt."""
            fresh = connect(server)
            seconds = timed(fresh, query)
            fresh.connection.close()
            return seconds

        report(f"The dependents of a table under {views:,} views", interleave({
            name: partial(in_new_session, query) for name, query in {
                "a recursive query on pg_depend": BY_HAND,
                "impact of the table":
                    "SELECT * FROM schemaevo.impact('item')",
                "impact of a column":
                    "SELECT * FROM schemaevo.impact('item', 'qty')",
            }.items()}, rounds=5))

        report(f"ADD COLUMN under {views:,} views", interleave({
            "a table without views": partial(add_columns, cursor, "lonely"),
            "the table under the views": partial(add_columns, cursor, "item"),
        }), per=CHANGES)


if __name__ == "__main__":
    main()
