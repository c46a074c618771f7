"""Sessions that run a backfill, and a way to stop one at a chosen row."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from harness import Server

from .session import Background, Session


class Filler(Session):
    """A session that works on the latest seam."""

    def seam(self, columns: str) -> Any:
        row = self.run(f"SELECT {columns} FROM schemaevo.seams"
                       " ORDER BY id DESC LIMIT 1")[0]
        return row if len(row) > 1 else row[0]

    def backfill(self, expression: str | None = None,
                 **options: object) -> None:
        named = "".join(f", {name} => %s" for name in options)
        self.run(f"CALL schemaevo.backfill(%s, %s{named})", self.seam("id"),
                 expression, *options.values())


class Conductor(Filler):
    """A superuser's session, which opens and steers others in its database."""

    def __init__(self, server: Server, name: str) -> None:
        super().__init__(server, name)
        self.server = server
        self.name = name
        self.others: list[Session] = []

    def session(self, user: str = "postgres") -> Filler:
        opened = Filler(self.server, self.name, user)
        self.others.append(opened)
        return opened

    def close(self) -> None:
        for session in self.others:
            session.close()
        super().close()

    def allow_all(self) -> None:
        """Let the superuser's held changes through, their data still kept."""
        self.run("SELECT schemaevo.open_window('postgres', '1h', 'test')")

    @contextmanager
    def paused(self, row: int, expression: str | None,
               **options: object) -> Iterator[tuple[Filler, Background]]:
        """A backfill that is at pause_at(..., row) until the block ends."""
        holder, runner = self.session(), self.session()
        holder.run("SELECT pg_advisory_lock(%s)", row)
        run = Background(lambda: runner.backfill(expression, **options))
        self.wait_for(runner, "PgSleep")
        try:
            yield runner, run
        finally:
            holder.close()


def make(session: Session, key: str = "id serial PRIMARY KEY", rows: int = 100,
         add: str = "b int") -> None:
    """The table "t", with rows from before its last column."""
    session.run(f"CREATE TABLE t ({key}, a int);"
                f"INSERT INTO t (a) SELECT generate_series(1, {rows})")
    session.run(f"ALTER TABLE t ADD {add}")
