"""Run a history on two servers, and report how the guarded one differs."""

from collections import Counter
from contextlib import closing
from dataclasses import dataclass, field

import psycopg2
from psycopg2.extensions import connection

from harness import Server

from .admin import Admin, connect, query
from .blocking import Watch
from .migration import Migration, ReplayError, describe
from .schema import difference, dump_schema, with_widened_sequences

DATABASE = "replay"
OWNER = "migrator"

# Counts of (table_name, column_name, change_class, action).
Changes = Counter[tuple[str | None, ...]]


@dataclass(frozen=True)
class Rule:
    change_class: str
    action: str
    scope: str = "*"


@dataclass(frozen=True)
class Options:
    superuser: bool = False
    rules: tuple[Rule, ...] = ()
    keep_mappings: bool = True
    explain: bool = False
    propose: bool = False


@dataclass
class Report:
    approvals: int = 0
    purged: int = 0
    held_files: list[str] = field(default_factory=list)
    # Where explain() or propose() did not foresee what the gate then did.
    disagreements: list[str] = field(default_factory=list)
    still_held: list[str] = field(default_factory=list)
    difference: str = ""
    # How many locks, scans and rewrites were compared, and how many differ.
    blocking: Counter[str] = field(default_factory=Counter)


def create_database(server: Server, options: Options) -> None:
    server.sql(f"""
        CREATE ROLE {OWNER} LOGIN {"SUPERUSER" if options.superuser else ""};
        CREATE DATABASE {DATABASE} OWNER {OWNER};""")


def run_stock(server: Server, history: list[Migration],
              options: Options) -> list[str]:
    """Returns the schema that the history ends in."""
    create_database(server, options)
    with closing(connect(server, DATABASE, OWNER)) as session:
        try:
            for migration in history:
                migration.run(session, lambda _: False)
        except ReplayError as error:
            raise ReplayError(f"without the extension, {error}") from None
    return dump_schema(server, DATABASE)


class _GuardedRun:
    def __init__(self, session: connection, admin: Admin,
                 options: Options) -> None:
        self.session = session
        self.admin = admin
        self.options = options
        self.report = Report()

    def migrate(self, migration: Migration) -> None:
        foreseen = self._explain(migration) if self.options.explain else None
        watch = None if foreseen is None else Watch(
            self.session, migration.text, self.options.keep_mappings)
        if self.options.propose:
            self._propose(migration)
        [(last_change,)] = query(
            self.admin.session,
            "SELECT coalesce(max(id), 0) FROM schemaevo.changes")

        self.admin.holds.clear()
        migration.run(self.session, self.admin.remedy,
                      watch.run if watch else None)

        if self.admin.holds:
            self.report.held_files.append(migration.name)
            if self.options.propose:
                self.report.still_held.append("\n    ".join(
                    [migration.name, *self.admin.holds]))
        if foreseen is not None:
            self._compare(migration, foreseen, last_change)
        if watch:
            self.report.blocking += watch.counts
            if watch.mistakes:
                self.report.disagreements.append("\n    ".join(
                    [migration.name, *map(": ".join, watch.mistakes)]))

    def _explain(self, migration: Migration) -> Changes | None:
        try:
            return Counter(query(self.session, """
                SELECT table_name, column_name, change_class, action
                FROM schemaevo.explain(%s)
                WHERE change_class IS NOT NULL""", migration.text))
        except psycopg2.Error as error:
            self._note_refusal("explain", migration, error)
            return None

    def _propose(self, migration: Migration) -> None:
        try:
            query(self.session, "SELECT FROM schemaevo.propose(%s)",
                  migration.text)
        except psycopg2.Error as error:
            self._note_refusal("propose", migration, error)
        self.admin.approve_pending()

    def _note_refusal(self, function: str, migration: Migration,
                      error: psycopg2.Error) -> None:
        note = f"{migration.name}: {function}() failed: {describe(error)}"
        if self.session.closed:
            raise ReplayError(note)
        self.report.disagreements.append(note)

    def _compare(self, migration: Migration, foreseen: Changes,
                 last_change: int) -> None:
        logged: Changes = Counter(query(self.admin.session, """
            SELECT table_name, column_name, change_class, action
            FROM schemaevo.changes
            WHERE id > %s AND outcome NOT IN ('held', 'denied')
              AND NOT (detail ? 'part_of_replacement'
                       AND NOT detail ? 'archive_reason'
                       AND action IN ('allow', 'retire', 'archive'))
            ORDER BY id""", last_change))
        lines = [f"{label}: {' '.join(filter(None, change))}"
                 for label, changes in (("only explained", foreseen - logged),
                                        ("only logged", logged - foreseen))
                 for change in changes.elements()]
        if lines:
            self.report.disagreements.append(
                "\n    ".join([migration.name, *lines]))


def run_guarded(server: Server, history: list[Migration], options: Options,
                stock_schema: list[str]) -> Report:
    create_database(server, options)
    with (closing(connect(server, DATABASE)) as superuser,
          closing(connect(server, DATABASE, OWNER)) as session):
        admin = Admin(superuser, options.keep_mappings)
        run = _GuardedRun(session, admin, options)
        step = "setting up"
        try:
            query(superuser, "CREATE EXTENSION schemaevo")
            for rule in options.rules:
                query(superuser, "SELECT schemaevo.set_policy(%s, %s, %s)",
                      rule.change_class, rule.action, rule.scope)
            for migration in history:
                step = f"deciding on {migration.name}"
                run.migrate(migration)
            step = "purging"
            run.report.purged = admin.purge_all()
        except psycopg2.Error as error:
            raise ReplayError(f"{step}: {describe(error)}") from None
    run.report.approvals = admin.approvals
    schema = dump_schema(server, DATABASE)
    run.report.difference = difference(
        with_widened_sequences(stock_schema, schema), schema)
    return run.report
