"""What the tests of backfill share: sessions, and a backfill to steer."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import psycopg2

from harness import Server
from replay.admin import connect, query
from support.database import wait_until


class Session:
    """A connection on which each statement commits."""

    def __init__(self, database: "Database", user: str) -> None:
        self.connection = connect(database.server, database.name, user)
        self.pid = self.connection.get_backend_pid()
        self.notices: list[str] = []
        self.connection.notices = self.notices

    def rows(self, sql: str, *arguments: object) -> list[tuple[Any, ...]]:
        return query(self.connection, sql, *arguments)

    def value(self, sql: str, *arguments: object) -> Any:
        rows = self.rows(sql, *arguments)
        return rows[0][0] if rows else None

    def seam(self, columns: str) -> Any:
        """Of the latest seam."""
        row = self.rows(f"SELECT {columns} FROM schemaevo.seams"
                        " ORDER BY id DESC LIMIT 1")[0]
        return row if len(row) > 1 else row[0]

    def backfill(self, expression: str | None = None,
                 **options: object) -> None:
        """Of the latest seam."""
        named = "".join(f", {name} => %s" for name in options)
        self.rows(f"CALL schemaevo.backfill(%s, %s{named})", self.seam("id"),
                  expression, *options.values())

    def count(self, table: str, where: str = "true") -> int:
        return int(self.value(f"SELECT count(*) FROM {table} WHERE {where}"))


class Background(threading.Thread):
    """Work in another thread; finish() raises what it raised."""

    def __init__(self, work: Callable[[], object]) -> None:
        super().__init__(daemon=True)
        self.work = work
        self.error: Exception | None = None
        self.start()

    def run(self) -> None:
        try:
            self.work()
        except psycopg2.Error as error:
            self.error = error

    def finish(self) -> None:
        self.join(120)
        assert not self.is_alive(), "it never finished"
        if self.error:
            raise self.error


class Database(Session):
    """A superuser's session, which can open others in its database."""

    def __init__(self, server: Server, name: str) -> None:
        self.server = server
        self.name = name
        self.others: list[Session] = []
        super().__init__(self, "postgres")

    def session(self, user: str = "postgres") -> Session:
        self.others.append(Session(self, user))
        return self.others[-1]

    def close(self) -> None:
        for session in [self, *self.others]:
            session.connection.close()

    def allow_all(self) -> None:
        """Let the superuser's held changes through, their data still kept."""
        self.rows("SELECT schemaevo.open_window('postgres', '1h', 'test')")

    def wait_for(self, session: Session, event: str) -> None:
        wait_until(lambda: self.value(
            "SELECT %s IN (wait_event, wait_event_type)"
            " FROM pg_stat_activity WHERE pid = %s", event, session.pid))

    @contextmanager
    def paused(self, row: int, expression: str | None,
               **options: object) -> Iterator[tuple[Session, Background]]:
        """A backfill that is at pause_at(..., row) until the block ends."""
        holder, runner = self.session(), self.session()
        holder.rows("SELECT pg_advisory_lock(%s)", row)
        run = Background(lambda: runner.backfill(expression, **options))
        self.wait_for(runner, "PgSleep")
        try:
            yield runner, run
        finally:
            holder.connection.close()


def make(session: Session, key: str = "id serial PRIMARY KEY", rows: int = 100,
         add: str = "b int") -> None:
    """The table "t", with rows from before its last column."""
    session.rows(f"CREATE TABLE t ({key}, a int);"
                 f"INSERT INTO t (a) SELECT generate_series(1, {rows})")
    session.rows(f"ALTER TABLE t ADD {add}")
