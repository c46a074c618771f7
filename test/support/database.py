"""A database with an ordinary owner, and a superuser who decides for it."""

import itertools
import re
import time
from typing import Any, Callable

import psycopg2
from psycopg2.extensions import connection

from harness import Server
from replay.admin import HELD, Admin, connect, query
from replay.migration import Migration

OWNER = "app"
# Turns a hang into a failure. It is no measure of speed.
WATCHDOG_SECONDS = 60

ITEM = """
    CREATE TABLE item (id int PRIMARY KEY, qty int, note text);
    INSERT INTO item VALUES (1, 5, 'one');"""

_numbers = itertools.count(1)


class Session:
    """A connection in autocommit mode."""

    def __init__(self, server: Server, database: str, user: str) -> None:
        self.connection: connection = connect(server, database, user)
        self.run(f"SET statement_timeout = '{WATCHDOG_SECONDS}s'")

    def run(self, sql: str, *arguments: object) -> list[tuple[Any, ...]]:
        return query(self.connection, sql, *arguments)

    def values(self, sql: str, *arguments: object) -> list[Any]:
        return [value for value, in self.run(sql, *arguments)]

    def value(self, sql: str, *arguments: object) -> Any:
        [value] = self.values(sql, *arguments)
        return value

    def fails(self, sqlstate: str, sql: str, *arguments: object) -> str:
        """Returns the error's whole text."""
        try:
            self.run(sql, *arguments)
        except psycopg2.Error as error:
            assert error.pgcode == sqlstate, f"[{error.pgcode}] {error}"
            return str(error)
        raise AssertionError(f"ran, but should raise {sqlstate}: {sql}")

    def held(self, sql: str) -> int:
        """Returns the proposal that the statement waits for."""
        message = self.fails(HELD, sql)
        proposal = re.search(r"approve\((\d+)\)", message.splitlines()[0])
        assert proposal, message
        return int(proposal[1])

    def columns(self, table: str) -> list[str]:
        return self.values("""
            SELECT attname FROM pg_attribute
            WHERE attrelid = %s::regclass AND attnum > 0 AND NOT attisdropped
            ORDER BY attnum""", table)


class Database:
    """As a context manager, closes the sessions that it opened."""

    def __init__(self, server: Server, name: str) -> None:
        self.server = server
        self.name = name
        self._sessions: list[Session] = []
        self.admin = self.session("postgres")
        self.owner = self.session(OWNER)

    @classmethod
    def create(cls, server: Server, guarded: bool = True,
               options: str = "") -> "Database":
        name = f"trial_{next(_numbers)}"
        server.sql(f"""
            SELECT 'CREATE ROLE {OWNER} LOGIN'
            WHERE to_regrole('{OWNER}') IS NULL \\gexec
            CREATE DATABASE {name} OWNER {OWNER} {options};""")
        database = cls(server, name)
        if guarded:
            database.admin.run("CREATE EXTENSION schemaevo")
        return database

    def __enter__(self) -> "Database":
        return self

    def __exit__(self, *_: object) -> None:
        for session in self._sessions:
            session.connection.close()

    def session(self, user: str) -> Session:
        self._sessions.append(Session(self.server, self.name, user))
        return self._sessions[-1]

    def migrate(self, script: str) -> None:
        """Run one transaction as the owner, approving what is held."""
        Migration("migration", script).run(
            self.owner.connection, Admin(self.admin.connection, True).remedy)

    def approve(self, proposal: int) -> None:
        self.admin.run("SELECT schemaevo.approve(%s, 'planned')", proposal)

    def pending(self) -> list[int]:
        return self.admin.values("SELECT id FROM schemaevo.pending ORDER BY 1")

    def kept_id(self, table: str, column: str | None = None) -> int:
        kept: int = self.admin.value("""
            SELECT id FROM schemaevo.kept
            WHERE table_name = %s AND column_name IS NOT DISTINCT FROM %s""",
                                     table, column)
        return kept

    def kept_rows(self, table: str, column: str | None = None) -> list[Any]:
        return self.admin.values(
            "SELECT r FROM schemaevo.kept_rows(%s) AS r ORDER BY r -> 'id', r",
            self.kept_id(table, column))


def wait_until(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + WATCHDOG_SECONDS
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.02)
