"""Streams of DDL, against stock and against other ways to watch DDL."""

import itertools
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any

from harness import Installation, Server

from . import (CREATE_APP, QUIET_SERVER, connect, interleave, report, require,
               scaled, timed)

# Short rounds, so that a neighbour's noise spoils few of them.
STATEMENTS = 100
ROUNDS = scaled(100)

SET_UP = {
    "stock": "",
    "schemaevo": "CREATE EXTENSION schemaevo",
    "PL/pgSQL logging trigger": """
        CREATE TABLE ddl_log (at timestamptz, who text, tag text, object text,
                              statement text);
        GRANT INSERT ON ddl_log TO app;
        CREATE FUNCTION log_ddl() RETURNS event_trigger LANGUAGE plpgsql AS $$
        BEGIN
            INSERT INTO ddl_log
            SELECT now(), current_user, command_tag, object_identity,
                   current_query()
            FROM pg_event_trigger_ddl_commands();
        END $$;
        CREATE EVENT TRIGGER log_ddl ON ddl_command_end
            EXECUTE FUNCTION log_ddl()""",
    "pgaudit": """
        CREATE EXTENSION pgaudit;
        ALTER ROLE app SET pgaudit.log = 'ddl'""",
    "pgl_ddl_deploy": """
        CREATE EXTENSION pgl_ddl_deploy;
        CREATE PUBLICATION everything;
        INSERT INTO pgl_ddl_deploy.set_configs
            (set_name, include_schema_regex, driver)
        VALUES ('everything', '^public$', 'native');
        SELECT pgl_ddl_deploy.add_role('app'::regrole);
        SELECT pgl_ddl_deploy.deploy('everything')""",
}

numbers = itertools.count()


def add_columns(cursor: Any, temporary: str = "") -> float:
    table = f"t{next(numbers)}"
    cursor.execute(f"CREATE {temporary} TABLE {table} (id int PRIMARY KEY)")
    return timed(cursor, *(f"ALTER TABLE {table} ADD COLUMN c{n} int"
                           for n in range(STATEMENTS)))


def cycle(statements: list[str], cursor: Any) -> float:
    return timed(cursor, *itertools.islice(itertools.cycle(statements),
                                           STATEMENTS))


WORK: dict[str, Callable[[Any], float]] = {
    "ADD COLUMN": add_columns,
    "Not governed: ADD COLUMN on a temporary table":
        partial(add_columns, temporary="TEMPORARY"),
    "Not governed: creating and dropping a temporary table": partial(cycle, [
        "CREATE TEMPORARY TABLE scratch (id int, n int)",
        "DROP TABLE scratch"]),
    "Not governed: indexes, views, functions, comments and grants":
        partial(cycle, [
            "CREATE INDEX plain_n ON plain (n)",
            "CREATE VIEW v AS SELECT id, n FROM plain",
            "CREATE FUNCTION f() RETURNS int RETURN 1",
            "COMMENT ON TABLE plain IS 'a table'",
            "GRANT SELECT ON plain TO PUBLIC",
            "REVOKE SELECT ON plain FROM PUBLIC",
            "COMMENT ON TABLE plain IS NULL",
            "DROP FUNCTION f", "DROP VIEW v", "DROP INDEX plain_n"]),
    "In transactions of ten: defaults, views and indexes": partial(cycle, [
        "BEGIN",
        "ALTER TABLE plain ALTER n SET DEFAULT 1",
        "ALTER TABLE plain ALTER n SET DEFAULT 2",
        "CREATE INDEX plain_n ON plain (n)",
        "CREATE VIEW v AS SELECT id, n FROM plain",
        "CREATE OR REPLACE VIEW v AS SELECT id, n FROM plain WHERE n > 0",
        "DROP VIEW v", "DROP INDEX plain_n",
        "ALTER TABLE plain ALTER n DROP DEFAULT",
        "COMMIT"]),
}


def require_all_logged(servers: dict[str, Server]) -> None:
    added = (ROUNDS + 1) * STATEMENTS
    require(servers["schemaevo"], "SELECT count(*) FROM schemaevo.changes "
            "WHERE change_class = 'add_column'", added)
    require(servers["PL/pgSQL logging trigger"], "SELECT count(*) FROM ddl_log"
            " WHERE statement ~ 'ADD COLUMN' AND object ~ '^public'", added)
    require(servers["pgl_ddl_deploy"], "SELECT count(*) FROM "
            "pgl_ddl_deploy.events WHERE ddl_sql_raw ~ 'ADD COLUMN'", added)
    if servers["pgaudit"].log.read_text().count("TABLE,public.t") < added:
        raise RuntimeError("pgaudit did not log every statement")


def main() -> None:
    with Installation() as installation, ExitStack() as stack:
        servers = {}
        for name, script in SET_UP.items():
            servers[name] = stack.enter_context(Server(
                installation, **QUIET_SERVER,
                shared_preload_libraries=name if name == "pgaudit" else ""))
            servers[name].sql(CREATE_APP + script)
            servers[name].sql("CREATE TABLE plain (id int, n int)", user="app")
        for title, work in WORK.items():
            report(title, interleave(
                {name: partial(work, connect(server, user="app"))
                 for name, server in servers.items()}, ROUNDS), STATEMENTS)
        require_all_logged(servers)


if __name__ == "__main__":
    main()
