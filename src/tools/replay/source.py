"""Run migrations on a published database whose tables have generated rows."""

import re

import psycopg2
from psycopg2.extensions import connection

from .admin import HELD, Admin, query
from .migration import Migration, execute
from .rows import TABLES, Writer
from .script import Statement

NO_IDENTITY = "55000"


class Source:
    def __init__(self, session: connection, admin: Admin) -> None:
        self.session, self.admin = session, admin
        self.writer = Writer(session)
        # The files that could not run until some generated rows had gone.
        self.emptied_for: list[str] = []
        self._shapes: dict[int, str] = {}
        self._is_stepwise = False

    def migrate(self, migration: Migration) -> None:
        self.admin.holds.clear()
        self._is_stepwise = False
        migration.run(self.session,
                      lambda error: self._remedy(migration, error),
                      lambda statements: self._run(migration, statements))

    def write_rows(self) -> bool:
        """Each table whose definition has changed gets an insert and an
        update, as those are the rows that a target may not be able to take.

        Returns whether that took any DDL, which a trigger may run too.
        """
        took_ddl = self._identify_rows()
        shapes = self._read_shapes()
        self.writer.write({table for table, shape in shapes.items()
                           if self._shapes.get(table) != shape})
        self._shapes = shapes
        return took_ddl or self._read_shapes() != shapes

    def _read_shapes(self) -> dict[int, str]:
        """For each table, a value that changes with its definition."""
        return {table: shape for table, shape in query(self.session, f"""
            SELECT t.oid, concat(
                ARRAY(SELECT xmin FROM pg_attribute WHERE attrelid = t.oid
                      ORDER BY attnum),
                ARRAY(SELECT indexrelid FROM pg_index WHERE indrelid = t.oid
                      UNION SELECT oid FROM pg_constraint
                      WHERE conrelid = t.oid ORDER BY 1), name)
            FROM ({TABLES}) AS t (oid, name)""")}

    def _run(self, migration: Migration, statements: list[Statement]) -> None:
        if not self._is_stepwise:
            query(self.session, migration.text)
            return
        for statement in statements:
            query(self.session, "SAVEPOINT step")
            try:
                execute(self.session, statement)
            except psycopg2.Error as error:
                if error.pgcode != NO_IDENTITY:
                    raise
                query(self.session, "ROLLBACK TO step")
                self._identify_rows()
                execute(self.session, statement)
            query(self.session, "RELEASE step")

    def _identify_rows(self) -> bool:
        """A published table without a key takes no update or delete until it
        has REPLICA IDENTITY FULL. Returns whether any table needed that."""
        keyless = query(self.session, f"""
            SELECT name FROM ({TABLES}) AS t (oid, name)
            JOIN pg_class AS c ON c.oid = t.oid AND c.relreplident = 'd'
            WHERE NOT EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid
                              AND indisprimary AND indimmediate)""")
        script = "".join(f"ALTER TABLE {name} REPLICA IDENTITY FULL;"
                         for name, in keyless)
        if script and self.session.get_transaction_status():
            query(self.session, script)
        else:
            Migration("replica identities", script).run(self.session,
                                                        self.admin.remedy)
        return bool(keyless)

    def _remedy(self, migration: Migration, error: psycopg2.Error) -> bool:
        if error.pgcode == HELD:
            return self.admin.remedy(error)
        if error.pgcode == NO_IDENTITY and not self._is_stepwise:
            # The file itself may make the table, or take its key.
            self._is_stepwise = not self._identify_rows()
            return True
        return self._empty_suspects(migration, error)

    def _empty_suspects(self, migration: Migration,
                        error: psycopg2.Error) -> bool:
        """Generated rows need not be what a migration expects. Empty the table
        that the error names, or else those that the file does, or else all."""
        filled = [name for name, count in self.writer.counts().items()
                  if count]

        def named_in(text: str) -> list[str]:
            words = set(re.findall(r"\w+", text.lower()))
            return [name for name in filled
                    if name.partition(".")[2].strip('"').lower() in words]

        suspects = (named_in(error.diag.table_name or "")
                    or named_in(migration.text) or filled)
        if not suspects:
            return False
        self.writer.empty(suspects)
        self.admin.holds.clear()
        if migration.name not in self.emptied_for:
            self.emptied_for.append(migration.name)
        return True
