"""A connection to a test's database, and ways to wait and to expect errors."""

import re
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import psycopg2
from psycopg2.extensions import connection

from harness import Server
from harness.server import SqlError
from replay.admin import HELD, connect, query

# Turns a hang into a failure. It is no measure of speed.
WATCHDOG_SECONDS = 60


def wait_until(condition: Callable[[], Any],
               seconds: float = WATCHDOG_SECONDS) -> Any:
    """Returns the condition's first true value, or raises TimeoutError."""
    deadline = time.monotonic() + seconds
    pause = 0.002
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError("the condition never came true")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.05)
    return result


@dataclass
class Failure:
    text: str = ""  # the whole error, once the block has ended


@contextmanager
def raises(sqlstate: str, match: str = "") -> Iterator[Failure]:
    """The block must raise this SQLSTATE, from a session or from psql.

    "match" is a regular expression that the error's text must contain.
    """
    failure = Failure()
    try:
        yield failure
    except (psycopg2.Error, SqlError) as error:
        failure.text = str(error)
        assert error.pgcode == sqlstate, f"[{error.pgcode}] {error}"
        assert re.search(match, failure.text), f"no {match!r} in: {error}"
    else:
        raise AssertionError(f"ran, but should raise {sqlstate}")


class Background(threading.Thread):
    """Work in another thread; finish() raises what it raised."""

    def __init__(self, work: Callable[[], object]) -> None:
        super().__init__(daemon=True)
        self.work = work
        self.error: BaseException | None = None
        self.start()

    def run(self) -> None:
        try:
            self.work()
        except BaseException as error:
            self.error = error

    def finish(self) -> None:
        self.join(2 * WATCHDOG_SECONDS)
        assert not self.is_alive(), "it never finished"
        if self.error:
            raise self.error


class Session:
    """A connection in autocommit mode."""

    def __init__(self, server: Server, database: str = "postgres",
                 user: str = "postgres") -> None:
        self.connection: connection = connect(server, database, user)
        self.pid: int = self.connection.get_backend_pid()
        self.notices: list[str] = []
        self.connection.notices = self.notices
        self.run(f"SET statement_timeout = '{WATCHDOG_SECONDS}s'")

    def close(self) -> None:
        self.connection.close()

    def run(self, sql: str, *arguments: object) -> list[tuple[Any, ...]]:
        return query(self.connection, sql, *arguments)

    def values(self, sql: str, *arguments: object) -> list[Any]:
        """Of a query that has one column."""
        return [value for value, in self.run(sql, *arguments)]

    def value(self, sql: str, *arguments: object) -> Any:
        """Of a query that has one column and one row."""
        [value] = self.values(sql, *arguments)
        return value

    def count(self, table: str, where: str = "true") -> int:
        return int(self.value(f"SELECT count(*) FROM {table} WHERE {where}"))

    def fails(self, sqlstate: str, sql: str, *arguments: object) -> str:
        """Returns the error's whole text."""
        with raises(sqlstate) as failure:
            self.run(sql, *arguments)
        return failure.text

    def held(self, sql: str) -> int:
        """Returns the proposal that the statement waits for."""
        message = self.fails(HELD, sql)
        proposal = re.search(r"approve\((\d+)\)", message.splitlines()[0])
        assert proposal, message
        return int(proposal[1])

    def column_types(self, table: str) -> dict[str, str]:
        """In the table's order, and with its retired columns."""
        rows = self.run("""
            SELECT attname, format_type(atttypid, atttypmod) FROM pg_attribute
            WHERE attrelid = %s::regclass AND attnum > 0 AND NOT attisdropped
            ORDER BY attnum""", table)
        return {name: type_name for name, type_name in rows}

    def columns(self, table: str) -> list[str]:
        return list(self.column_types(table))

    def log(self) -> list[tuple[Any, ...]]:
        """The class and outcome of each change that it can see, in order."""
        return self.run(
            "SELECT change_class, outcome FROM schemaevo.changes ORDER BY id")

    def wait_for(self, other: "Session", event: str) -> None:
        """Until the other session has this wait event, or type of one."""
        wait_until(lambda: self.value(
            "SELECT %s IN (wait_event, wait_event_type)"
            " FROM pg_stat_activity WHERE pid = %s", event, other.pid))
