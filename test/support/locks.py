"""Compare the locks that a statement takes up front with a stock server's."""

import json
from collections import defaultdict
from dataclasses import dataclass

import psycopg2

from .session import Session

MODES = ["AccessShare", "RowShare", "RowExclusive", "ShareUpdateExclusive",
         "Share", "ShareRowExclusive", "Exclusive", "AccessExclusive"]

# The modes that each one keeps out, as positions in MODES.
_CONFLICTS = {mode: frozenset(others) for mode, others in zip(MODES, [
    [7], [6, 7], [4, 5, 6, 7], [3, 4, 5, 6, 7], [2, 3, 5, 6, 7],
    range(2, 8), range(1, 8), range(8)])}

_HELD = """
    SELECT coalesce(json_agg(json_build_array(relation::bigint, mode)), '[]')
    FROM pg_catalog.pg_locks
    WHERE pid = pg_backend_pid() AND locktype = 'relation'"""

# Event triggers fire in the order of their names, so this one comes last.
PROBE = f"""
    CREATE FUNCTION public.probe() RETURNS event_trigger LANGUAGE plpgsql AS $$
    BEGIN
        IF current_setting('probe.armed', true) = 'on' THEN
            RAISE SQLSTATE 'LOCKS' USING MESSAGE = ({_HELD});
        END IF;
    END $$;
    CREATE EVENT TRIGGER zz_probe ON ddl_command_start
        EXECUTE FUNCTION public.probe()"""

# For each relation's name, the modes of the locks on it.
Locks = dict[str, set[str]]
Differences = dict[str, tuple[set[str] | None, set[str] | None]]


@dataclass(frozen=True)
class Relation:
    name: str
    is_sequence: bool
    table: str | None  # of an index


def _keeps_out(modes: set[str]) -> frozenset[int]:
    return frozenset().union(*(_CONFLICTS[mode] for mode in modes))


def _strongest(modes: set[str]) -> set[str]:
    return {mode for mode in modes
            if not any(_CONFLICTS[mode] < _CONFLICTS[it] for it in modes)}


class Observer:
    """Reads a session's locks on the users' relations that exist so far.

    It leaves out the locks that others cannot come to wait for: those that a
    stronger one implies, those on TOAST tables, and those on an index that
    keep out nobody whom the locks on its table let in.
    """

    def __init__(self, session: Session) -> None:
        self.session = session
        self.relations = {
            row[0]: Relation(*row[1:]) for row in session.run("""
                SELECT c.oid, c.oid::regclass::text, c.relkind = 'S',
                       i.indrelid::regclass::text
                FROM pg_class c LEFT JOIN pg_index i ON i.indexrelid = c.oid
                WHERE c.relnamespace::regnamespace::text !~
                      '^(pg_catalog|pg_toast|information_schema|schemaevo)'
                """)}

    def _locks(self, held: list[tuple[int, str]]) -> Locks:
        modes: Locks = defaultdict(set)
        tables = {}
        for oid, mode in held:
            if relation := self.relations.get(oid):
                modes[relation.name].add(mode.removesuffix("Lock"))
                tables[relation.name] = relation.table
        return {name: _strongest(found) for name, found in modes.items()
                if not _keeps_out(found)
                <= _keeps_out(modes.get(tables[name] or "", set()))}

    def differences(self, ours: Locks, stocks: Locks) -> Differences:
        """Each relation on which two sets of locks differ, with both modes.

        Stock may also have ACCESS SHARE on a sequence, which some releases
        take as they store an expression that names it.
        """
        sequences = {relation.name for relation in self.relations.values()
                     if relation.is_sequence}
        return {name: (ours.get(name), stocks.get(name))
                for name in ours.keys() | stocks.keys()
                if ours.get(name) != stocks.get(name)
                and not (name in sequences and name not in ours
                         and stocks[name] == {"AccessShare"})}

    def after(self, statement: str) -> Locks:
        """What is held once a statement has run. It is rolled back."""
        self.session.run("BEGIN")
        try:
            self.session.run(statement)
            return self._locks(self.session.value(_HELD))
        finally:
            self.session.run("ROLLBACK")

    def up_front(self, statement: str) -> Locks | None:
        """What is held before it starts, in a database that has PROBE.

        None if the statement fires no event trigger.
        """
        self.session.run("BEGIN; SET LOCAL probe.armed = on")
        try:
            self.session.run(statement)
            return None
        except psycopg2.Error as error:
            if error.pgcode != "LOCKS":
                raise
            return self._locks(json.loads(error.diag.message_primary or ""))
        finally:
            self.session.run("ROLLBACK")
