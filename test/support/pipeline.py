"""Databases on separate servers, joined by logical replication."""

import itertools
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from typing import Any

from harness import Installation, Server

from .database import Database
from .session import WATCHDOG_SECONDS, Session, wait_until

# A subscription that waits tries again at the retry interval.
SETTINGS = {"wal_level": "logical", "wal_retrieve_retry_interval": "100ms",
            "max_worker_processes": 16, "max_logical_replication_workers": 10}

ITEM = ("CREATE TABLE item (id int PRIMARY KEY, name varchar(20) NOT NULL,"
        " qty int NOT NULL)")
ROWS = "INSERT INTO item VALUES (1, 'mug', 10), (2, 'pot', 20)"

_numbers = itertools.count(1)


class Node(Database):
    """One end of a pipeline. The ordinary role "app" makes its tables."""

    def drop(self) -> None:
        """Unless a slot that a test left behind is in the way."""
        with closing(Session(self.server)) as session:
            if not session.count("pg_replication_slots",
                                 f"database = '{self.name}' AND active"):
                session.run(f"DROP DATABASE {self.name} WITH (FORCE)")

    def sql(self, query: str, user: str = "postgres") -> list[Any]:
        return self.usual(user).run(query)

    def value(self, query: str) -> Any:
        """The first value of the first row, or None if there is no row."""
        rows = self.sql(query)
        return rows[0][0] if rows else None

    def migrate(self, script: str) -> None:
        """Run one transaction as the owner, with nothing held."""
        self.sql("SELECT schemaevo.open_window('app', '1 hour', 'test')")
        self.sql(script, "app")
        self.sql("SELECT schemaevo.close_window('app')")

    def until(self, condition: Callable[[], Any],
              seconds: int = WATCHDOG_SECONDS) -> Any:
        """wait_until(), whose failure shows the server's last errors."""
        try:
            return wait_until(condition, seconds)
        except TimeoutError:
            log = self.server.log.read_text(errors="replace")
            errors = [line for line in log.splitlines() if " ERROR: " in line]
            raise AssertionError(
                "\n".join(["timed out", *errors[-2:]])) from None

    def columns(self, table: str = "item") -> dict[str, str]:
        return self.admin.column_types(table)

    def rows(self, table: str = "item") -> list[Any]:
        """Whatever the order of the columns."""
        return [row for row, in self.sql(
            f"SELECT to_jsonb(t) FROM {table} AS t ORDER BY 1")]

    def open_seams(self) -> list[Any]:
        return self.sql("SELECT column_name, cause FROM schemaevo.seams"
                        " WHERE status = 'open' ORDER BY id")

    def fill_from_source(self, column: str, options: str = "") -> None:
        seam = self.value(
            "SELECT max(id) FROM schemaevo.seams WHERE status = 'open'"
            f" AND coalesce(column_name, '') = '{column}'")
        self.sql(f"CALL schemaevo.backfill_from_source({seam}{options})")


class Link:
    """A publication on the source, and the target's subscription to it."""

    def __init__(self, source: Node, target: Node, name: str = "") -> None:
        self.source, self.target = source, target
        self.name = name or f"link{next(_numbers)}"

    def publish(self, what: str) -> "Link":
        self.source.sql(f"CREATE PUBLICATION {self.name} {what};"
                        f"SELECT schemaevo.publish('{self.name}')")
        return self

    def subscribe(self, options: str = "", also: str = "") -> "Link":
        conninfo = self.source.server.conninfo(self.source.name)
        self.target.sql(f"CREATE SUBSCRIPTION {self.name} CONNECTION"
                        f" '{conninfo}' PUBLICATION {self.name}{also}"
                        f" {options}")
        return self

    def follow(self) -> "Link":
        self.target.sql(f"SELECT schemaevo.follow('{self.name}')")
        return self

    def alter(self, how: str) -> None:
        self.target.sql(f"ALTER SUBSCRIPTION {self.name} {how}")

    def stop(self) -> None:
        self.alter("DISABLE")
        self.target.until(lambda: not self.target.value(
            "SELECT pid FROM pg_stat_subscription"
            f" WHERE subname = '{self.name}'"))

    def sync(self, seconds: int = WATCHDOG_SECONDS) -> "Link":
        """Wait until the target has all that the source has committed."""
        self.target.until(lambda: self.target.value(
            "SELECT count(*) = 0 FROM pg_subscription_rel"
            " JOIN pg_subscription AS s ON s.oid = srsubid"
            f" WHERE subname = '{self.name}' AND srsubstate <> 'r'"), seconds)
        # In a chain the source's own worker commits without flushing its WAL.
        self.source.sql("SELECT pg_logical_emit_message(true, 'flush', '')")
        lsn = self.source.value("SELECT pg_current_wal_lsn()")
        self.target.until(lambda: self.source.value(
            f"SELECT replay_lsn >= '{lsn}' FROM pg_stat_replication"
            f" WHERE application_name = '{self.name}'"), seconds)
        return self

    def status(self) -> str:
        return str(self.target.value(
            "SELECT value FROM schemaevo.status()"
            f" WHERE item = 'subscription {self.name}'"))

    def waits(self, words: str) -> None:
        self.target.until(lambda: words in self.status())

    def held(self, change_class: str) -> int:
        """The first proposal that the subscription has come to wait for."""
        proposal = self.target.until(lambda: self.target.value(
            "SELECT min(id) FROM schemaevo.pending"))
        self.waits(f"approve({proposal})")
        assert change_class == self.target.value(
            "SELECT change_class FROM schemaevo.pending"
            f" WHERE id = {proposal}")
        return int(proposal)

    def approve(self, change_class: str) -> None:
        self.target.sql(
            f"SELECT schemaevo.approve({self.held(change_class)}, 'test')")

    def reject(self, change_class: str) -> None:
        self.target.sql(
            f"SELECT schemaevo.reject({self.held(change_class)}, 'test')")

    def agree(self, table: str = "item") -> None:
        self.sync()
        sent, received = self.source.rows(table), self.target.rows(table)
        assert sent and sent == received, f"{sent} != {received}"


@contextmanager
def started(installation: Installation,
            **settings: object) -> Iterator[Server]:
    server = Server(installation, **{**SETTINGS, **settings})
    server.initdb()  # a target tells its sources apart by their identifiers
    with server:
        server.sql("CREATE ROLE app LOGIN")
        yield server


class Pair:
    """A test's own source and target, on servers that tests share."""

    def __init__(self, source: Server, target: Server) -> None:
        self.databases: list[Node] = []
        self.source = self.database(source)
        self.target = self.database(target)

    def database(self, server: Server, extension: bool = True) -> Node:
        self.databases.append(Node.create(server, extension))
        return self.databases[-1]

    def both(self, script: str) -> None:
        self.source.sql(script, "app")
        self.target.sql(script, "app")

    def link(self, what: str = "FOR TABLE item", schema: str = ITEM,
             rows: str = ROWS) -> Link:
        if schema:
            self.both(schema)
        if rows:
            self.source.sql(rows, "app")
        link = Link(self.source, self.target).publish(what)
        return link.subscribe().follow().sync()

    def __enter__(self) -> "Pair":
        return self

    def __exit__(self, *_: object) -> None:
        for database in reversed(self.databases):
            database.disconnect()
            for name, in database.sql(
                    "SELECT subname FROM pg_subscription JOIN pg_database AS d"
                    " ON d.oid = subdbid AND datname = current_database()"):
                database.sql(f"DROP SUBSCRIPTION {name}")
            database.disconnect()
        # Files that have not reached the disk are far quicker to remove.
        for database in self.databases:
            database.drop()
