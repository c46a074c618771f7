"""Compare what explain() says a script blocks with what the server does.

Each statement is watched inside its transaction: its locks in pg_locks, its
scans in the transaction's statistics, and its rewrites in pg_class.
A lock that an earlier statement already took shows only that explain() did not
invent it.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from itertools import groupby

from psycopg2.extensions import connection

from .admin import query
from .script import Statement

# From the weakest that explain() reports, which blocks nobody, upwards.
MODES = ["ShareUpdateExclusiveLock", "ShareLock", "ShareRowExclusiveLock",
         "ExclusiveLock", "AccessExclusiveLock"]

COUNTS = ["statements", "locks", "scans", "rewrites", "wrong locks",
          "wrong scans", "wrong rewrites", "unknown"]

# The commands whose scans are their own, and not those of a query.
_DDL = ("ALTER ", "DROP ", "CREATE INDEX", "REINDEX", "CLUSTER")

_TABLES = """
    WITH held AS (
        SELECT relation, array_agg(mode) AS modes FROM pg_locks
        WHERE pid = pg_backend_pid() AND mode = ANY (%s) GROUP BY relation)
    SELECT c.oid, format('%%I.%%I', n.nspname, c.relname), c.relfilenode,
           pg_stat_get_xact_numscans(c.oid), coalesce(modes, '{}'),
           ARRAY(SELECT inhparent FROM pg_inherits WHERE inhrelid = c.oid),
           c.relkind = 'v',
           (SELECT count(*) FROM pg_attribute
            WHERE attrelid = c.oid AND attisdropped),
           pg_relation_size(c.oid)
               <= pg_size_bytes(current_setting('schemaevo.small_table'))
    FROM pg_class AS c JOIN pg_namespace AS n ON n.oid = c.relnamespace
    LEFT JOIN held ON held.relation = c.oid
    WHERE c.relkind IN ('r', 'p', 'm', 'f', 'v') AND c.relpersistence <> 't'
      AND c.oid >= 16384 AND n.nspname !~ '^schemaevo'"""


@dataclass(frozen=True)
class _Table:
    name: str
    file: int
    scans: int
    modes: frozenset[str]
    parents: list[int]
    is_view: bool
    dropped_columns: int
    is_small: bool


@dataclass
class Effect:
    """What a statement does to a table and to its partitions."""

    modes: set[str] = field(default_factory=set)
    scans: bool = False
    rewrites: bool = False


def _strongest(modes: set[str]) -> int:
    return max((MODES.index(mode) for mode in modes), default=-1)


class Watch:
    """Runs one script's statements, and notes where explain() was wrong.

    explain() supposes that a replacement gets its mapping. Unless it will,
    "keep_mappings" must be false, and such a statement counts as unknown.
    """

    def __init__(self, session: connection, script: str,
                 keep_mappings: bool = True) -> None:
        self.session = session
        self.said: dict[int, dict[str, Effect]] = defaultdict(
            lambda: defaultdict(Effect))
        self.unknown: set[int] = set()
        self.changed: set[int] = set()
        self.counts: Counter[str] = Counter()
        self.mistakes: list[tuple[str, str]] = []  # a table, and what
        for line, table, cls, mode, scans, rewrites in query(session, """
                SELECT line, table_name, change_class,
                       lock_mode, scans, rewrites
                FROM schemaevo.explain(%s)""", script):
            if cls is not None:
                self.changed.add(line)
            if cls == "unknown" or (cls == "replace_column"
                                    and not keep_mappings):
                self.unknown.add(line)
            elif mode is not None:
                effect = self.said[line][table]
                effect.modes.add(mode)
                effect.scans |= scans
                # A table with no partitions yet has nothing to rewrite.
                effect.rewrites |= rewrites and scans

    def run(self, statements: list[Statement]) -> None:
        """Call it in a transaction, and again if that has to start over."""
        self.counts.clear()
        self.mistakes.clear()
        before = self._read_tables()
        older = set(before)
        for line, group in groupby(statements, lambda each: each.line):
            tags = [self._execute(statement) for statement in group]
            after = self._read_tables()
            if line in self.unknown:
                self.counts["unknown"] += 1
            else:
                self.counts["statements"] += 1
                self._compare(line, tags, before, after, older)
            before = after

    def _execute(self, statement: Statement) -> str:
        with self.session.cursor() as cursor:
            cursor.execute(statement.text)
            return cursor.statusmessage or ""

    def _read_tables(self) -> dict[int, _Table]:
        return {oid: _Table(name, file, scans, frozenset(modes), *rest)
                for oid, name, file, scans, modes, *rest
                in query(self.session, _TABLES, MODES)}

    def _row_for(self, line: int, oid: int, tables: dict[int, _Table]) -> int:
        """The nearest table that has a row, from this one up, or 0."""
        if tables[oid].name in self.said[line]:
            return oid
        return max((self._row_for(line, parent, tables)
                    for parent in tables[oid].parents), default=0)

    def _compare(self, line: int, tags: list[str], before: dict[int, _Table],
                 after: dict[int, _Table], older: set[int]) -> None:
        done: dict[int, Effect] = defaultdict(Effect)
        held: dict[int, set[str]] = defaultdict(set)
        copied: set[int] = set()
        for oid, old in before.items():
            row = self._row_for(line, oid, before)
            new = after.get(oid)
            if new is None:
                if row == oid:
                    done[row].modes.add("AccessExclusiveLock")
                    held[row].add("AccessExclusiveLock")
            # A change's row stands for the views that are made again.
            elif row or (oid in older
                         and not (old.is_view and line in self.changed)):
                held[row] |= new.modes
                effect = done[row or oid]
                effect.modes |= new.modes - old.modes
                effect.scans |= new.scans > old.scans
                effect.rewrites |= (new.file != old.file
                                    and "TRUNCATE TABLE" not in tags)
                # explain() does not count a small table's copy on the spot.
                if old.is_small and new.dropped_columns > old.dropped_columns:
                    copied.add(row or oid)

        scanned = {oid for oid, new in after.items()
                   if oid not in before or new.scans > before[oid].scans}
        is_ddl = all(tag.startswith(_DDL) for tag in tags)
        for oid, effect in done.items():
            said = self.said[line].get(before[oid].name, Effect())
            wrong = []
            if (not said.modes <= held[oid] or _strongest(effect.modes)
                    > max(_strongest(said.modes), 0)):
                wrong.append("lock")
            if effect.rewrites != said.rewrites:
                wrong.append("rewrite")
            scans = effect.scans or effect.rewrites
            if scans != said.scans and (said.scans or (
                    is_ddl and oid not in copied
                    and not self._is_looked_up(oid, scanned))):
                wrong.append("scan")

            self.counts.update(locks=bool(said.modes), scans=said.scans,
                               rewrites=said.rewrites)
            self.counts.update(f"wrong {what}s" for what in wrong)
            if wrong:
                self.mistakes.append((
                    before[oid].name, f"{' and '.join(wrong)} on line {line}:"
                    f" explained {said}, but saw {effect}"))

    def _is_looked_up(self, oid: int, scanned: set[int]) -> bool:
        """Whether another table that was scanned refers to this one.

        The planner chooses how to look up the keys of that table's rows, and
        explain() does not count it as a scan.
        """
        return any(table in scanned for (table,) in query(self.session, """
            SELECT conrelid FROM pg_constraint
            WHERE confrelid = %s AND conrelid <> confrelid""", oid))
