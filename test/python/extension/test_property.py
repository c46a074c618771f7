"""Random DDL loses no value, and ends in the schema that stock ends in.

A twin database without the extension takes the same steps. Whatever a step
destroys or alters there must be readable through kept_rows from then on, and
what the gate logs of a step must be what explain() has said of it. After each
step, inserts that go by position store the same rows in both, or fail here.
SEEDS=FIRST-LAST and STEPS=N in the environment ask for a longer search.
"""

import json
import os
import random
import re
from collections import namedtuple
from decimal import Decimal, InvalidOperation

import psycopg2
import pytest

from replay.admin import Admin
from replay.schema import difference, dump_schema
from support.database import Database
from support.random_ddl import Generator, read_tables
from support.random_inserts import trials
from support.seeds import seeds
from support.verdicts import check_against_log, explain, last_change

STEPS = int(os.environ.get("STEPS", "70"))

# The guard's own, and the parser's for a value that does not fit its column.
SHIFT_ERRORS = ("SE003", "42601", "42804", "22P02", "22007", "22008")

# "forms" are the JSON texts that kept_rows may give for it.
Cell = namedtuple("Cell", "row column text forms")


def read_cells(session, tables):
    """Each value that is not NULL, by where it is in the stock database."""
    cells = {}
    for table in tables:
        selects = [
            f"""SELECT id, {position}, {column.quoted}::text,
                       to_jsonb({column.quoted})::text
                FROM ONLY {table.name} WHERE num_nulls({column.quoted}) = 0"""
            for position, column in enumerate(table.columns)]
        selects.append(f"SELECT id, -1, id::text, id::text "
                       f"FROM ONLY {table.name}")
        for row, position, text, native in session.run(
                " UNION ALL ".join(selects)):
            if position < 0:
                cells[row, 0] = Cell(row, "id", text, (native,))
                continue
            column = table.columns[position]
            string = json.dumps(text, ensure_ascii=False)
            # A domain may have given way to its base type.
            forms = ((native,) if column.is_built_in else
                     (string, native) if column.is_domain else (string,))
            cells[row, column.number] = Cell(row, column.name, text, forms)
    return cells


def is_same_value(old, new):
    """A wider scale only adds zeros."""
    try:
        return old == new or Decimal(old) == Decimal(new)
    except InvalidOperation:
        return False


def attempt(session, sql, remedy=lambda _: False):
    """The error that the transaction ends in, if any."""
    while True:
        try:
            session.run(sql)
            return None
        except psycopg2.Error as error:
            if error.pgcode is None:
                raise
            if not remedy(error):
                return error


Kept = namedtuple("Kept", "id table column live_column old_type rows texts")

# The columns of the kept thing's table, and of its descendants.
COLUMNS = """
    SELECT FROM pg_attribute AS a JOIN pg_type AS t ON t.oid = atttypid
    WHERE attrelid IN (SELECT schemaevo._tree_of(to_regclass(%(table)s)))
      AND attnum > 0 AND NOT schemaevo._is_retired(attrelid, attnum)"""

# What restore() may say is in its way, and a query that finds it to be so.
OBSTACLES = {
    "that name is taken( in .*)?": f"""
        {COLUMNS} AND attname = coalesce(%(column)s, attname)""",
    "the name (?P<name>.*) is taken":
        "SELECT WHERE to_regclass(%(name)s) IS NOT NULL",
    "schema (?P<name>.*) does not exist":
        "SELECT WHERE to_regnamespace(%(name)s) IS NULL",
    r'could not create table .* \(schema "(?P<name>.*)" does not exist\)':
        "SELECT WHERE to_regnamespace(%(name)s) IS NULL",
    "type (?P<name>.*) does not exist":
        "SELECT WHERE to_regtype(%(name)s) IS NULL",
    "the table has been dropped": """
        SELECT FROM schemaevo._kept AS k
        LEFT JOIN schemaevo._table AS t ON t.id = k.table_id
        WHERE k.id = %(id)s
          AND (t.name IS NULL OR t.name ^@ 'schemaevo_vault.')""",
    "the column has been dropped": f"""
        SELECT WHERE NOT EXISTS ({COLUMNS} AND attname = %(live_column)s)""",
    "the column that has its name is generated": f"""
        {COLUMNS} AND attgenerated <> '' AND attname = %(column)s""",
    "the column is generated": f"""
        {COLUMNS} AND attgenerated <> '' AND attname = %(live_column)s""",
    "the values have the attributes (?P<old>.*), and their type now has "
    "(?P<new>.*)": """
        SELECT FROM pg_type JOIN pg_attribute ON attrelid = typrelid
        WHERE typname = 'pair' AND NOT attisdropped GROUP BY pg_type.oid
        HAVING '(' || string_agg(attname, ', ' ORDER BY attnum) || ')'
               = %(new)s AND %(new)s <> %(old)s""",
    "column (?P<name>.*), which finds the rows, has been converted": """
        SELECT FROM schemaevo._kept AS k JOIN schemaevo._kept AS other
                                         USING (table_id)
        WHERE k.id = %(id)s AND other.kind = 'values'
          AND other.live_column = ANY (k.key_columns)
          AND quote_ident(other.live_column) = %(name)s""",
    "the column has been converted again": """
        SELECT FROM schemaevo._kept AS k
        JOIN schemaevo._kept AS later USING (table_id, live_column)
        WHERE k.id = %(id)s AND later.id > k.id""",
    "the converted values find the rows for .*": """
        SELECT FROM schemaevo._kept AS k
        JOIN schemaevo._kept AS other USING (table_id)
        WHERE k.id = %(id)s AND other.id <> k.id
          AND k.live_column = ANY (other.key_columns)""",
    "the new column finds the rows for .*": """
        SELECT FROM schemaevo._kept AS k
        JOIN schemaevo._kept AS other USING (table_id)
        WHERE k.id = %(id)s AND other.id <> k.id
          AND k.column_name = ANY (other.key_columns)""",
    'rows of table .* would violate foreign key constraint "(?P<name>.*)"':
        "SELECT FROM pg_constraint WHERE conname = %(name)s",
    "(key )?column (?P<name>.*), which (finds the rows|tells the rows apart), "
    "has been dropped": """
        SELECT FROM schemaevo._kept, unnest(key_names, key_columns) AS c (n, c)
        WHERE id = %(id)s AND c IS NULL AND quote_ident(n) = %(name)s""",
    "cannot alter type of a column used by a view or rule": f"""
        {COLUMNS} AND attname = %(live_column)s AND EXISTS (
            SELECT FROM pg_depend WHERE classid = 'pg_rewrite'::regclass
                AND refobjid = attrelid AND refobjsubid = attnum)""",
    "cannot alter type of a column used by a generated column": f"""
        {COLUMNS} AND attname = %(live_column)s AND EXISTS (
            SELECT FROM pg_depend JOIN pg_attrdef AS d ON d.oid = objid
            WHERE classid = d.tableoid AND adnum <> attnum
              AND refobjid = attrelid AND refobjsubid = attnum)""",
    "default for column .* cannot be cast automatically to type .*": f"""
        {COLUMNS} AND attname = %(live_column)s AND atthasdef
        AND atttypid <> to_regtype(%(old_type)s)""",
    r'a column of its parent has taken the name of one of its own \(column '
    r'"(?P<name>.*)" of .*': """
        SELECT FROM schemaevo._kept, jsonb_array_elements(relations) AS r,
                    pg_attribute
        WHERE id = %(id)s AND attname = %(name)s AND attrelid = to_regclass(
            format('schemaevo_vault.%%I', r ->> 'vault_name'))""",
}

# Or that a value, kept or in the column now, does not fit the old type.
MISFIT = "(invalid input|malformed|value too long|.* out of range|.* overflow)"


def read_kept(admin, number):
    [entry] = admin.run("""
        SELECT id, v.table_name, v.column_name, k.live_column, k.old_type
        FROM schemaevo.kept AS v JOIN schemaevo._kept AS k USING (id)
        WHERE id = %s""", number)
    return Kept(*entry, admin.run("""
        SELECT (r ->> 'id')::int, key, value::text
        FROM schemaevo.kept_rows(%s) AS r, jsonb_each(r)
        WHERE value <> 'null'""", number), dict(admin.run("""
        SELECT (r ->> 'id')::int,
               (SELECT min(t) FROM schemaevo.kept_text(
                    id, column_name, jsonb_build_object('id', r -> 'id')) AS t)
        FROM schemaevo.kept, schemaevo.kept_rows(id) AS r
        WHERE id = %s AND kind = 'column' AND r ? 'id'""", number)))


def check_misfit(admin, kept):
    values = f"SELECT old_value AS v FROM schemaevo._values_of({kept.id})"
    if kept.live_column:
        column = admin.value("SELECT quote_ident(%s)", kept.live_column)
        values += f" UNION SELECT {column}::text FROM {kept.table}"
    with pytest.raises(psycopg2.DataError):
        admin.run(f"SELECT v::{kept.old_type} FROM ({values}) AS s")
    admin.run("ROLLBACK TO attempt")


def check_written_since(admin, kept, count, rows_then):
    """After a conversion these steps only insert, each time with new ids."""
    column = admin.value("SELECT quote_ident(%s)", kept.live_column)
    rows = admin.values(
        f"SELECT id FROM {kept.table} WHERE num_nulls({column}) = 0")
    assert count <= len(set(rows) - rows_then)


def check_obstacle(admin, kept, message, rows_then):
    obstacle = message.partition(": ")[2]
    if found := re.match(r"(\d+) rows? written since", obstacle):
        check_written_since(admin, kept, int(found[1]), rows_then)
        return
    if re.match(MISFIT, obstacle):
        check_misfit(admin, kept)
        return
    for pattern, sql in OBSTACLES.items():
        if found := re.fullmatch(pattern, obstacle):
            with admin.connection.cursor() as cursor:
                cursor.execute(sql, kept._asdict() | found.groupdict())
                assert cursor.rowcount > 0, f"untrue: {message}"
            return
    raise AssertionError(f"these steps make no such obstacle: {message}")


def spelling(text):
    """The same for 1.50 as for 1.5."""
    return Decimal(text) if re.fullmatch(r"-?[\d.]+", text or "") else text


def check_restored(admin, kept, report):
    """Each kept value is in its row again, or is said to be still kept."""
    still_kept = set()
    if admin.count("schemaevo.kept", f"id = {kept.id}"):
        assert "of the values" in report
        still_kept = {row for row, _, _ in read_kept(admin, kept.id).rows}
    cells = read_cells(admin, read_tables(admin)).values()
    live = {(cell.row, form) for cell in cells for form in cell.forms}
    # A column that has been added again may have another type.
    if kept.column and not kept.live_column:
        texts = {(cell.row, spelling(cell.text)) for cell in cells
                 if cell.column == kept.column}
        live |= {(row, value) for row, _, value in kept.rows
                 if (row, spelling(kept.texts.get(row))) in texts}
    assert [(row, column, value) for row, column, value in kept.rows
            if row not in still_kept and kept.column in (None, column)
            and (row, value) not in live] == [], report


class Twins:
    def __init__(self, stock, guarded):
        self.stock = stock
        self.guarded = guarded
        self.tables = []
        self.cells = {}
        self.lost = []
        self.rows_when_kept = {}
        self.inserts_compared = 0

    def take(self, step):
        refusal = attempt(self.stock.owner, step.by_hand or step.sql)
        if refusal and "used by a view" in str(refusal):
            return  # the extension may rebuild the view instead
        if refusal and self.parent_has_retired(refusal):
            return  # then a new partition may bring that column
        print(f"{step.sql};", "-- mapped" if step.by_hand else "",
              f"-- fails: {refusal.pgcode}" if refusal else "")

        last_kept = self.guarded.admin.value(
            "SELECT coalesce(max(id), 0) FROM schemaevo.kept")
        admin = Admin(self.guarded.admin.connection, bool(step.by_hand))
        since = last_change(self.guarded.admin)
        explained = None if refusal else explain(self.guarded.owner,
                                                 [step.sql])[0]
        error = attempt(self.guarded.owner, step.sql, admin.remedy)
        assert (error and error.pgcode) == (refusal and refusal.pgcode), (
            f"guarded: {error}\nstock: {refusal}")
        if explained:
            assert [each for each in explained if each.unknown] == []
            check_against_log(self.guarded.admin, explained, since)
        # A later step may want the same change with another mapping.
        self.guarded.admin.run("""
            SELECT schemaevo.reject(id) FROM schemaevo.proposals
            WHERE status = 'approved'""")

        before = self.cells
        self.tables = read_tables(self.stock.owner)
        self.cells = read_cells(self.stock.owner, self.tables)
        if not step.by_hand:
            self.lost += [
                cell for place, cell in before.items()
                if place not in self.cells
                or not is_same_value(cell.text, self.cells[place].text)]
        for number in self.guarded.admin.values(
                "SELECT id FROM schemaevo.kept WHERE id > %s", last_kept):
            self.rows_when_kept[number] = {
                cell.row for cell in self.cells.values()}
        self.check_live()
        self.check_kept()
        if " ALTER " in step.sql and " TYPE " in step.sql:
            self.check_only_altered_kept(before, last_kept)

    def try_insert(self, trial):
        stock, guarded = self.stock.owner, self.guarded.owner
        stock.run("BEGIN")
        guarded.run("BEGIN")
        if not attempt(stock, trial.sql):
            if error := attempt(guarded, trial.sql):
                # A shifted value may not even have the column's type.
                assert trial.may_fail and error.pgcode in SHIFT_ERRORS, (
                    f"{trial.sql}: {error}")
                assert self.guarded.admin.count(
                    "schemaevo.kept", "retired_as IS NOT NULL"), trial.sql
            else:
                rows = stock.value("""
                    SELECT format('SELECT ROW(%%s)::text FROM %%s ORDER BY 1',
                                  string_agg(quote_ident(attname), ', '), %s)
                    FROM pg_attribute WHERE attrelid = %s::regclass
                      AND attnum > 0 AND NOT attisdropped
                    """, trial.target, trial.target)
                assert guarded.run(rows) == stock.run(rows), trial.sql
                self.inserts_compared += 1
        stock.run("ROLLBACK")
        guarded.run("ROLLBACK")

    def parent_has_retired(self, refusal):
        found = re.search(r'column "(.*)" not found in parent "(.*)"',
                          str(refusal))
        return found and self.guarded.admin.value("""
            SELECT EXISTS (
                SELECT FROM pg_attribute JOIN pg_class AS c ON c.oid = attrelid
                WHERE attname = %s AND relname = %s AND relkind = 'p')
            """, *found.groups())

    def check_live(self):
        assert ([table.name for table in read_tables(self.guarded.owner)]
                == [table.name for table in self.tables])
        assert read_cells(self.guarded.owner, self.tables) == self.cells

    def check_kept(self):
        kept = set(self.guarded.admin.run("""
            SELECT (r ->> 'id')::int, key, value::text
            FROM schemaevo.kept, schemaevo.kept_rows(id) AS r,
                 jsonb_each(r)"""))
        assert [cell for cell in self.lost
                if not any((cell.row, cell.column, form) in kept
                           for form in cell.forms)] == []

    def check_restores(self):
        """Each restore brings back its values, or names a real obstacle."""
        admin = self.guarded.admin
        admin.run("BEGIN")
        restored = 0
        for number in admin.values(
                "SELECT id FROM schemaevo.kept ORDER BY id DESC"):
            kept = read_kept(admin, number)
            admin.run("SAVEPOINT attempt")
            try:
                report = admin.value("SELECT schemaevo.restore(%s)", number)
            except psycopg2.errors.ObjectNotInPrerequisiteState as error:
                admin.run("ROLLBACK TO attempt")
                check_obstacle(admin, kept, error.diag.message_primary,
                               self.rows_when_kept.get(number))
            else:
                check_restored(admin, kept, report)
                restored += 1
        admin.run("ROLLBACK")
        assert restored, "nothing could be restored"

    def check_only_altered_kept(self, before, last_kept):
        altered = {cell.row for place, cell in before.items()
                   if place not in self.cells
                   or self.cells[place].text != cell.text}
        assert altered >= set(self.guarded.admin.values("""
            SELECT (r ->> 'id')::int
            FROM schemaevo.kept, schemaevo.kept_rows(id) AS r
            WHERE id > %s""", last_kept))


@pytest.mark.parametrize("seed", seeds(2))
def test_random_ddl(cluster, seed):
    """On a failure, the captured output is the script that led to it."""
    with (Database.create(cluster, guarded=False) as stock,
          Database.create(cluster) as guarded):
        if seed % 2 == 0:
            rule = "SELECT schemaevo.set_policy('drop_column', 'archive');"
            print(rule)
            guarded.admin.run(rule)
        # Every scan that blocks writes is then logged as a long lock too.
        guarded.admin.run(f"ALTER DATABASE {guarded.name}"
                          " SET schemaevo.large_table = 0")
        guarded.disconnect()
        twins = Twins(stock, guarded)
        generator = Generator(seed, stock.owner)
        chance = random.Random(seed)
        for _ in range(STEPS):
            known = {table.oid for table in twins.tables}
            twins.take(generator.step(twins.tables))
            for table in twins.tables:
                if table.oid not in known and not table.bound:
                    twins.take(generator.rows_for(table))
            for trial in trials(chance, twins.tables):
                twins.try_insert(trial)
        assert twins.inserts_compared, "no insert ran on both"
        assert twins.lost, "these steps put no value at risk"
        twins.check_restores()

        Admin(guarded.admin.connection, False).purge_all()
        twins.check_live()
        diff = difference(dump_schema(cluster, stock.name),
                          dump_schema(cluster, guarded.name))
        assert not diff, diff
