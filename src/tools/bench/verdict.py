"""Whether a verdict slows down as the catalog, policy and log grow."""

import itertools
from functools import partial
from typing import Any

from harness import Installation, Server

from . import (CREATE_APP, QUIET_SERVER, connect, interleave, report, require,
               scaled, timed)

TABLES = scaled(50_000)
RULES = scaled(10_000)
LOG_ROWS = scaled(1_000_000)
STATEMENTS = 50

numbers = itertools.count()


def fill(server: Server) -> None:
    """Every table has a history, and one rule in ten is a pattern."""
    server.sql(f"""
        SELECT format('CREATE TABLE filler%s (id int); '
                      'ALTER TABLE filler%1$s ADD n int', n)
        FROM generate_series(1, {TABLES}) AS n \\gexec
        SELECT schemaevo.set_policy('add_column', 'confirm',
            'public.filler' || n || CASE WHEN n % 10 = 0 THEN '_*' ELSE '' END)
        FROM generate_series(1, {RULES}) AS n;
        INSERT INTO schemaevo._change (table_id, role_name, table_name,
            column_name, change_class, action, outcome, statement, detail)
        SELECT table_id, role_name, table_name, column_name, change_class,
               action, outcome, statement, detail
        FROM schemaevo._change, generate_series(2, {LOG_ROWS // TABLES})
        WHERE change_class = 'add_column';
        VACUUM ANALYZE""")
    require(server, "SELECT count(*) FROM schemaevo.policy "
            "WHERE scope ~ 'filler'", RULES)
    require(server, "SELECT count(*) FROM schemaevo._change WHERE "
            "change_class = 'add_column'", LOG_ROWS // TABLES * TABLES)


def on_new_table(cursor: Any, template: str) -> float:
    table = f"t{next(numbers)}"
    columns = ", ".join(f"c{n} int" for n in range(STATEMENTS))
    cursor.execute(f"CREATE TABLE {table} (id int PRIMARY KEY, {columns})")
    return timed(cursor, *(template.format(table=table, n=n)
                           for n in range(STATEMENTS)))


def first_in_session(server: Server) -> float:
    """This one also loads the library and whatever it caches."""
    cursor = connect(server, user="app")
    table = f"t{next(numbers)}"
    server.sql(f"CREATE TABLE {table} (id int)", user="app")
    seconds = timed(cursor, f"ALTER TABLE {table} ADD n int")
    cursor.connection.close()
    return seconds


def main() -> None:
    with (Installation() as installation,
          Server(installation, **QUIET_SERVER) as empty,
          Server(installation, **QUIET_SERVER) as full):
        servers = {"empty": empty, f"{TABLES:,} tables, {RULES:,} rules, "
                   f"{LOG_ROWS:,} log rows": full}
        for server in servers.values():
            server.sql(CREATE_APP + "CREATE EXTENSION schemaevo")
        fill(full)
        for title, template in (
            ("The verdict alone, by explain()", "SELECT schemaevo.explain("
             "'ALTER TABLE {table} RENAME c{n} TO d{n}')"),
            ("The verdict within ADD COLUMN",
             "ALTER TABLE {table} ADD d{n} int"),
            ("The verdict within DROP COLUMN",
             "ALTER TABLE {table} DROP c{n}"),
        ):
            report(title, interleave(
                {name: partial(on_new_table, connect(server, user="app"),
                               template)
                 for name, server in servers.items()}, rounds=21), STATEMENTS)
        report("A session's first verdict", interleave(
            {name: partial(first_in_session, server)
             for name, server in servers.items()}, rounds=21))


if __name__ == "__main__":
    main()
