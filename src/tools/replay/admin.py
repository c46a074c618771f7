"""An admin who approves all that is held, and purges all that is kept."""

import re
from collections import Counter
from typing import Any

import psycopg2
from psycopg2.extensions import connection

from harness import Server

from .migration import ReplayError, describe

HELD = "SE001"
# A repeated conversion is held with another count, so only a file that makes
# the same change in several transactions is asked the same thing again.
MAX_REPEATS = 10


def connect(server: Server, database: str = "postgres",
            user: str = "postgres") -> connection:
    session = psycopg2.connect(server.conninfo(database, user),
                               client_encoding="UTF8")
    session.autocommit = True
    return session


def query(session: connection, sql: str,
          *arguments: object) -> list[tuple[Any, ...]]:
    with session.cursor() as cursor:
        cursor.execute(sql, arguments or None)
        return list(cursor) if cursor.description is not None else []


class Admin:
    def __init__(self, session: connection, keep_mappings: bool) -> None:
        self.session = session
        self.keep_mappings = keep_mappings
        self.approvals = 0
        self.holds: Counter[str] = Counter()  # by message; the caller clears

    def approve_pending(self) -> int:
        pending = query(self.session, """
            SELECT id, mapping::text FROM schemaevo.proposals
            WHERE status = 'pending' ORDER BY id""")
        for proposal, mapping in pending:
            if mapping is not None and not self.keep_mappings:
                mapping = "{}"
            query(self.session,
                  "SELECT schemaevo.approve(%s, 'replayed', %s::jsonb)",
                  proposal, mapping)
        self.approvals += len(pending)
        return len(pending)

    def remedy(self, error: psycopg2.Error) -> bool:
        """Approve a held statement, unless that has stopped helping."""
        if error.pgcode != HELD:
            return False
        message = re.sub(r"approve\(\d+\)", "approve(...)",
                         error.diag.message_primary or "")
        self.holds[message] += 1
        return (self.holds[message] <= MAX_REPEATS
                and self.approve_pending() > 0)

    def purge_all(self) -> int:
        """In the listed order, in which no entry is in the way of another.

        One at a time, as a purge may take other kept things with it.
        """
        purged: set[int] = set()
        while oldest := query(self.session, """
                SELECT id, kind, table_name, column_name
                FROM schemaevo.kept LIMIT 1"""):
            kept = oldest[0][0]
            if kept in purged:
                raise ReplayError(f"{oldest[0]} is still kept after its purge")
            try:
                query(self.session, "SELECT schemaevo.purge(%s, 'replayed')",
                      kept)
            except psycopg2.Error as error:
                raise ReplayError(
                    f"purge of {oldest[0]}: {describe(error)}") from None
            purged.add(kept)
        return len(purged)
