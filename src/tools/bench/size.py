"""Whether keeping data costs more with more rows, or more partitions."""

import statistics
from functools import partial
from typing import Any

from harness import Installation, Server

from . import (connect, duration, interleave, print_table, ratio, report,
               require, scaled, stock_and_guarded, timed)


def undone(cursor: Any, statement: str) -> float:
    """Rolled back, so that one large table serves every round."""
    cursor.execute("BEGIN")
    seconds = timed(cursor, statement)
    cursor.execute("ROLLBACK")
    return seconds


def by_rows(server: Server) -> None:
    cursor = connect(server, user="app")
    sizes = {"small": scaled(10_000), "large": scaled(10_000_000)}
    for table, rows in sizes.items():
        cursor.execute(f"""
            CREATE TABLE {table} AS
            SELECT n AS id, n AS qty FROM generate_series(1, {rows}) AS n;
            ALTER TABLE {table} ADD PRIMARY KEY (id), ALTER qty SET NOT NULL
            """)
    for title, statement, kind in (
        ("Retiring a column", "ALTER TABLE {} DROP COLUMN qty", "column"),
        ("Archiving a table", "DROP TABLE {}", "table"),
    ):
        report(title, interleave(
            {f"{rows:,} rows": partial(undone, cursor, statement.format(table))
             for table, rows in sizes.items()}, rounds=51))
        cursor.execute(statement.format("large"))
        require(server, "SELECT count(*) FROM schemaevo.kept "
                f"WHERE kind = '{kind}'", 1)
        server.sql("SELECT schemaevo.restore(id) FROM schemaevo.kept")


def locks_taken(cursor: Any, statement: str) -> int:
    cursor.execute(f"BEGIN; {statement}; SELECT count(*) FROM pg_locks "
                   "WHERE pid = pg_backend_pid()")
    count: int = cursor.fetchone()[0]
    cursor.execute("ROLLBACK")
    return count


def by_partitions(servers: dict[str, Server]) -> None:
    cursors = {name: connect(server, user="app")
               for name, server in servers.items()}
    rows: list[list[object]] = []
    for count in (scaled(250), scaled(500), scaled(1000)):
        table = f"events{len(rows)}"
        for server in servers.values():
            server.sql(f"""
                CREATE TABLE {table} (id int PRIMARY KEY, qty int NOT NULL)
                    PARTITION BY LIST (id);
                SELECT format('CREATE TABLE {table}_%s PARTITION OF {table} '
                              'FOR VALUES IN (%1$s)', n)
                FROM generate_series(1, {count}) AS n \\gexec""", user="app")
        drop = f"ALTER TABLE {table} DROP COLUMN qty"
        timings = interleave({name: partial(undone, cursor, drop)
                              for name, cursor in cursors.items()}, rounds=5)
        seconds = statistics.median(timings["schemaevo"])
        rows.append([f"{count:,}", duration(seconds),
                     duration(seconds / count),
                     ratio(timings, "schemaevo", "stock"),
                     locks_taken(cursors["schemaevo"], drop),
                     locks_taken(cursors["stock"], drop)])
        cursors["schemaevo"].execute(drop)
        require(servers["schemaevo"], f"SELECT count(qty) FROM {table}", 0)
    print_table("Retiring a partitioned column, with the default lock table",
                ["Partitions", "Median time", "Per partition",
                 "Against a real drop (quartiles)", "Locks", "Stock's locks"],
                rows)


def main() -> None:
    with (Installation() as installation,
          stock_and_guarded(installation) as servers):
        by_rows(servers["schemaevo"])
        by_partitions(servers)


if __name__ == "__main__":
    main()
