"""Put generated rows into tables whose definitions are somebody else's."""

import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import psycopg2
from psycopg2.extensions import connection

from .admin import query

# A table gets rows until it has this many.
ROWS = 3

TABLES = """
    SELECT c.oid::bigint, format('%I.%I', n.nspname, c.relname)
    FROM pg_class AS c JOIN pg_namespace AS n ON n.oid = c.relnamespace
    WHERE c.relkind = 'r' AND c.relpersistence = 'p'
      AND n.nspname !~ '^(pg_|information_schema$|schemaevo(_vault)?$)'
      AND NOT EXISTS (SELECT FROM pg_depend WHERE classid = c.tableoid
                      AND objid = c.oid AND deptype = 'e')
    ORDER BY c.oid"""

# A retired column is the one that a guard trigger of its tree names.
IS_LIVE = """
    a.attnum > 0 AND NOT a.attisdropped AND NOT EXISTS (
        SELECT FROM pg_trigger AS g
        JOIN pg_proc AS f ON f.oid = g.tgfoid AND f.proname = 'guard'
        JOIN pg_depend AS d ON d.classid = g.tableoid AND d.objid = g.oid
        JOIN pg_attribute AS guarded ON guarded.attrelid = g.tgrelid
                                    AND guarded.attnum = d.refobjsubid
        WHERE guarded.attname = a.attname AND g.tgrelid = ANY (a.attrelid
              || ARRAY(SELECT pg_partition_ancestors(a.attrelid)::oid))
          AND f.pronamespace = to_regnamespace('schemaevo'))"""

_COLUMNS = f"""
    SELECT quote_ident(a.attname), format_type(a.atttypid, a.atttypmod),
           b.typname, b.typcategory, a.attnotnull OR t.typnotnull,
           a.atthasdef OR a.attidentity <> '',
           a.attidentity <> '' OR EXISTS (
               SELECT FROM pg_attrdef AS f JOIN pg_depend AS d
                   ON d.classid = f.tableoid AND d.objid = f.oid
               JOIN pg_sequence ON seqrelid = d.refobjid
               WHERE (f.adrelid, f.adnum) = (a.attrelid, a.attnum)),
           EXISTS (SELECT FROM pg_index WHERE indrelid = a.attrelid
                   AND indisunique AND a.attnum = ANY (indkey)),
           ARRAY(SELECT quote_literal(enumlabel) FROM pg_enum
                 WHERE enumtypid = b.oid ORDER BY enumsortorder),
           (SELECT ARRAY[k.confrelid::regclass::text, quote_ident(r.attname)]
            FROM pg_constraint AS k JOIN pg_attribute AS r
                ON r.attrelid = k.confrelid
               AND r.attnum = k.confkey[array_position(k.conkey, a.attnum)]
            WHERE k.conrelid = a.attrelid AND k.contype = 'f' LIMIT 1)
    FROM pg_attribute AS a
    JOIN pg_type AS t ON t.oid = a.atttypid
    JOIN pg_type AS b ON b.oid = coalesce(nullif(t.typbasetype, 0), t.oid)
    WHERE a.attrelid = %s AND a.attgenerated = '' AND {IS_LIVE}
    ORDER BY a.attnum"""


@dataclass(frozen=True)
class Column:
    name: str
    type: str
    base_type: str
    category: str
    is_required: bool
    has_default: bool
    is_serial: bool
    is_unique: bool
    labels: list[str]
    references: list[str] | None

    def value(self, number: int, turn: int) -> str | None:
        """SQL for a value, or None for a type that is not known here.

        It differs with the number. The turn picks among few choices.
        """
        if self.references:
            table, column = self.references
            return (f"(SELECT {column} FROM {table} ORDER BY 1 LIMIT 1 OFFSET"
                    f" {turn} % greatest((SELECT count(*) FROM {table}), 1))")
        if self.labels:
            return self.labels[turn % len(self.labels)]
        literal = self._literal(number)
        return literal and f"'{literal}'::{self.type}"

    def _literal(self, number: int) -> str | None:
        by_name = {
            "uuid": str(uuid.UUID(int=number, version=4)),
            "json": f'{{"n": {number}}}', "jsonb": f'{{"n": {number}}}',
            "bytea": f"b{number}", "ltree": f"0.{number}",
            "tsvector": f"w{number}", "time": f"10:{number % 60}",
            "timetz": f"10:{number % 60}+00"}
        by_category = {
            "N": str(number if self.is_unique else number % 7 + 1),
            # Migrations cast text to numbers and to JSON, and this is both.
            "S": str(1000 + number),
            "B": str(number % 2 == 0), "A": "{}", "T": f"{number} minutes",
            "D": f"2020-01-{number % 28 + 1} 10:{number % 60}:00+00",
            "I": f"10.0.{number // 256 % 256}.{number % 256}"}
        return by_name.get(self.base_type, by_category.get(self.category))


class Writer:
    """Writes what the tables' constraints and triggers will accept."""

    def __init__(self, session: connection) -> None:
        self.session = session
        self.written = 0
        self._number = 100
        # The columns with which a table last took no row, by its OID.
        self._refused: dict[int, list[Column]] = {}

    def write(self, changed: set[int]) -> None:
        """Top up every table, and write to those with these OIDs anyway."""
        for table, name in query(self.session, TABLES):
            count = self._count(name)
            if count >= ROWS and table not in changed:
                continue
            columns = [Column(*row)
                       for row in query(self.session, _COLUMNS, table)]
            if self._refused.get(table) == columns and not changed:
                continue
            if count:
                self._update(name, columns)
            for turn in range(count, max(ROWS, count + 1)):
                if not self._try_each(self._inserts(name, columns, turn)):
                    self._refused[table] = columns
                    break

    def empty(self, names: list[str]) -> None:
        """Delete these tables' rows, and all rows that refer to them."""
        query(self.session, f"TRUNCATE {', '.join(names)} CASCADE")

    def counts(self) -> dict[str, int]:
        return {name: self._count(name)
                for _, name in query(self.session, TABLES)}

    def _count(self, name: str) -> int:
        return int(query(self.session, f"SELECT count(*) FROM {name}")[0][0])

    def _inserts(self, name: str, columns: list[Column],
                 turn: int) -> Iterator[str]:
        """From the fullest row to the barest, since checks often allow only
        one of several foreign keys, or only a default."""
        open_ = [c for c in columns if not c.is_serial]
        required = [c for c in open_ if c.is_required and not c.has_default]
        optional = [c for c in open_ if c not in required]
        plain = [c for c in optional if not c.references]
        choices: list[list[Column]] = [
            optional, [c for c in optional if not c.has_default],
            *(plain + [c] for c in optional if c.references),
            *([c] for c in optional if c.references), plain, []]
        for shift, extra in enumerate(choices):
            self._number += 1
            values = {c.name: value for c in required + extra
                      if (value := c.value(self._number, turn + shift))}
            yield (f"INSERT INTO {name} ({', '.join(values)})"
                   f" VALUES ({', '.join(values.values())})" if values
                   else f"INSERT INTO {name} DEFAULT VALUES")

    def _update(self, name: str, columns: list[Column]) -> None:
        """Change one row, so that the target has to find it."""
        self._number += 1
        self._try_each(
            f"UPDATE {name} SET {c.name} = {value}"
            f" WHERE ctid = (SELECT min(ctid) FROM {name})"
            for c in reversed(columns)
            if not (c.is_unique or c.is_serial or c.references)
            and (value := c.value(self._number, self._number)))

    def _try_each(self, statements: Iterator[str]) -> bool:
        """Run statements until one writes a row."""
        for statement in statements:
            try:
                rows: list[Any] = query(self.session,
                                        f"{statement} RETURNING 1")
            except psycopg2.Error:
                if self.session.closed:
                    raise
                continue  # a trigger may refuse a row with any error
            if rows:
                self.written += 1
                return True
        return False
