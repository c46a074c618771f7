"""A database with an ordinary owner, and a superuser who decides for it."""

import itertools
from contextlib import closing
from typing import Any, TypeVar

from harness import Server
from replay.admin import Admin
from replay.migration import Migration

from .session import Session

OWNER = "app"

ITEM = """
    CREATE TABLE item (id int PRIMARY KEY, qty int, note text);
    INSERT INTO item VALUES (1, 5, 'one');"""

_GUARDED = "template_guarded"
_numbers = itertools.count(1)

AnyDatabase = TypeVar("AnyDatabase", bound="Database")


def guarded_template(server: Server) -> str:
    """The name of a database that has the extension and nothing else.

    To copy it is several times quicker than CREATE EXTENSION.
    """
    with closing(Session(server, "template1")) as session:
        if not session.count("pg_database", f"datname = '{_GUARDED}'"):
            session.run(f"CREATE DATABASE {_GUARDED} TEMPLATE template0")
            # The last connection leaves a cache of the catalogs' definitions.
            server.sql("CREATE EXTENSION schemaevo; VACUUM FREEZE;\n"
                       "\\connect", _GUARDED)
    return _GUARDED


class Database:
    """As a context manager, closes the sessions that it opened."""

    def __init__(self, server: Server, name: str) -> None:
        self.server = server
        self.name = name
        self._sessions: list[Session] = []
        self._usual: dict[str, Session] = {}

    @classmethod
    def create(cls: type[AnyDatabase], server: Server, guarded: bool = True,
               options: str = "") -> AnyDatabase:
        """A new one. The options are those of CREATE DATABASE."""
        database = cls(server, f"trial_{next(_numbers)}")
        copied = guarded and not options
        if copied:
            options = f"TEMPLATE {guarded_template(server)}"
        with closing(Session(server)) as session:
            if not session.count("pg_roles", f"rolname = '{OWNER}'"):
                session.run(f"CREATE ROLE {OWNER} LOGIN")
            session.run(f"CREATE DATABASE {database.name} OWNER {OWNER}"
                        f" STRATEGY file_copy {options}")
        if guarded and not copied:
            database.admin.run("CREATE EXTENSION schemaevo")
        return database

    def __enter__(self: AnyDatabase) -> AnyDatabase:
        # Tests count on these being open before they change the server.
        self.usual("postgres")
        self.usual(OWNER)
        return self

    def __exit__(self, *_: object) -> None:
        self.disconnect()

    def disconnect(self) -> None:
        """Close every session. The usual ones open again when next used."""
        self._usual.clear()
        while self._sessions:
            self._sessions.pop().close()

    def session(self, user: str) -> Session:
        """A new session."""
        return self.adopt(Session(self.server, self.name, user))

    def adopt(self, session: Session) -> Session:
        """Have a session closed with the others."""
        self._sessions.append(session)
        return session

    def usual(self, user: str) -> Session:
        """The same session for this user each time."""
        if user not in self._usual:
            self._usual[user] = self.session(user)
        return self._usual[user]

    @property
    def admin(self) -> Session:
        return self.usual("postgres")

    @property
    def owner(self) -> Session:
        return self.usual(OWNER)

    def migrate(self, script: str) -> None:
        """Run one transaction as the owner, approving what is held."""
        Migration("migration", script).run(
            self.owner.connection, Admin(self.admin.connection, True).remedy)

    def approve(self, proposal: int) -> None:
        self.admin.run("SELECT schemaevo.approve(%s, 'planned')", proposal)

    def pending(self) -> list[int]:
        return self.admin.values("SELECT id FROM schemaevo.pending ORDER BY 1")

    def kept(self) -> list[tuple[Any, ...]]:
        """The kind, table and column of each kept entry."""
        return self.admin.run("""
            SELECT kind, table_name, column_name FROM schemaevo.kept
            ORDER BY 2, 3""")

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
