"""Running a case: keep the column, write some rows, restore, and check."""

import itertools
from typing import Any

import psycopg2

from ..database import OWNER, Database
from .cases import ADMIN, KEYS, Case, Row, Settings, set_all
from .oracle import Fault, Oracle, among
from .values import SHARED, quote

WINDOW = f"SELECT schemaevo.open_window('{OWNER}', '1 hour', 'trial');"
REFUSED = "55000"

_numbers = itertools.count(1)


class Impossible(Exception):
    """Stock refuses the conversion too, for a key or a constraint."""


def prepare(database: Database) -> None:
    if not database.admin.count("pg_roles", f"rolname = '{ADMIN}'"):
        database.admin.run(f"CREATE ROLE {ADMIN} LOGIN")
    database.admin.run(f"{WINDOW} SELECT schemaevo.grant_admin('{ADMIN}')")
    database.owner.run(SHARED)


def reload(database: Database) -> Database:
    """A new database, loaded from a dump. That checks every constraint."""
    server = database.server
    copy = Database.create(server, guarded=False)
    dump = server.folder / f"{copy.name}.sql"
    server.run("pg_dump", "--no-sync", "--file", dump, database.name)
    server.sql(f"BEGIN;\n\\include {dump}\nCOMMIT", copy.name)
    dump.unlink()
    copy.admin.run(WINDOW)
    return copy


class Trial:
    """Each has a schema of its own, which its script calls "trial"."""

    def __init__(self, case: Case, database: Database) -> None:
        self.case = case
        self.database = database
        self.schema = f"trial{next(_numbers)}x"
        self.steps: list[str] = []
        self.fates: dict[int, str] = {}  # of the writes that succeeded
        self.constraint = ""  # once it is in place
        self.kept: dict[str, int] = {}  # each column's entry
        self.outcome = ""

    def script(self) -> str:
        """For psql, as a superuser in an empty database."""
        steps = "\n".join(self.steps)
        return "\n".join([
            f"CREATE EXTENSION schemaevo; CREATE ROLE {OWNER};",
            f"GRANT CREATE ON DATABASE :DBNAME TO {OWNER};",
            f"GRANT CREATE ON SCHEMA public TO {OWNER};", WINDOW,
            f"CREATE ROLE {ADMIN}; SELECT schemaevo.grant_admin('{ADMIN}');",
            f"SET ROLE {OWNER};",
            *([SHARED] if "kinds" in steps or "public." in steps else []),
            *(["-- For lc_monetary, see CURRENCIES in values.py."]
              if "lc_monetary" in steps else []),
            steps, "TABLE trial.before; TABLE trial.t;"])

    def run(self, sql: str, user: str = "postgres") -> list[tuple[Any, ...]]:
        return self.database.usual(user).run(
            sql.replace("trial.", f"{self.schema}.")
            .replace("SCHEMA trial", f"SCHEMA {self.schema}"))

    def step(self, sql: str, user: str = OWNER,
             settings: Settings = ()) -> list[tuple[Any, ...]]:
        """Run something that belongs in the script."""
        lines = [f"{sql};"]
        if settings:
            lines = [set_all(settings), *lines, "RESET ALL;"]
        if user != OWNER:
            lines = [f"SET ROLE {user};", *lines, f"SET ROLE {OWNER};"]
        self.steps.append("\n".join(lines))
        if not settings:
            return self.run(sql, user)
        self.run(set_all(settings), user)
        try:
            return self.run(sql, user)
        finally:
            if not self.database.usual(user).connection.closed:
                self.run("RESET ALL", user)

    def step_if_possible(self, sql: str, *sqlstates: str) -> bool:
        try:
            self.step(sql)
        except psycopg2.Error as error:
            if not (error.pgcode or "").startswith(sqlstates):
                raise
            self.steps.pop()
            return False
        return True

    def create_table(self) -> None:
        case = self.case
        v = [] if case.added_later else [f"v {case.old.name}"]
        columns = ["n int", "part int", "id int", f"k {case.k_type}", *v,
                   "note text"]
        key = KEYS[case.key]
        if key and case.layout == "partitions":
            key += ", part"
        primary = [f"PRIMARY KEY ({key})"] if key else []
        create = f"CREATE TABLE trial.t ({', '.join(columns + primary)})"
        # The second table has its columns in another order.
        second = ("CREATE TABLE trial.even ("
                  + ", ".join(columns[::-1] + primary))
        if case.layout == "partitions":
            create += (
                " PARTITION BY LIST (part);\nCREATE TABLE trial.odd PARTITION"
                f" OF trial.t FOR VALUES IN (1);\n{second});\nALTER TABLE"
                " trial.t ATTACH PARTITION trial.even FOR VALUES IN (0)")
        elif case.layout != "plain":
            create += (
                ";\nCREATE TABLE trial.even (own int"
                + "".join(f", {each}" for each in primary
                          if case.layout == "keyed_inheritance")
                + ") INHERITS (trial.t)")
        self.step(f"CREATE SCHEMA trial; {case.old.definition}\n{create}")

    def insert(self, row: Row, value: str | None, key: str = "") -> str:
        case = self.case
        is_child = "inheritance" in case.layout and row.n % 2 == 0
        # Two tables of a family have the same ids.
        number = row.n if case.layout == "plain" else (row.n + 1) // 2
        return (f"INSERT INTO trial.{'even' if is_child else 't'}"
                f" (n, part, id, k{', v' if value else ''}) VALUES ({row.n},"
                f" {row.n % 2}, {key or number}, {row.k}"
                f"{f', {value}' if value else ''})")

    def fill_table(self) -> None:
        case = self.case
        rows = [row for row in case.rows if row.value]
        self.step(";\n".join(
            self.insert(row, None if case.added_later else row.value)
            for row in rows))
        if case.added_later:
            self.step(";\n".join([
                f"ALTER TABLE trial.t ADD v {case.old.name} DEFAULT "
                f"{rows[0].value}",
                "ALTER TABLE trial.t ALTER v DROP DEFAULT",
                *(f"UPDATE trial.t SET v = {row.value} WHERE n = {row.n}"
                  for row in rows[1:])]))
        if case.filler:
            self.step(
                "INSERT INTO trial.t (n, part, id, k, v, note) SELECT i,"
                " i % 2, i, k, v, md5(i::text) FROM (SELECT 1000 +"
                " row_number() OVER () AS i, k, v FROM trial.t,"
                f" generate_series(1, {case.filler // len(rows)})) AS s")

    def constrain(self, is_early: bool) -> None:
        """Add a constraint that the rows meet, if their type allows one."""
        case = self.case
        if not case.constraint or case.constrained_early != is_early:
            return
        also_old = case.lenient and not is_early
        old = " UNION SELECT v FROM trial.before" * (
            also_old and case.new == case.old.name)
        if case.constraint == "check":
            # Of a text that no setting changes.
            if not all(
                    name in ("int2", "int4", "int8", "text", "varchar", "bool",
                             "uuid") or name.startswith(("numeric", "varchar"))
                    for name in (case.old.name, case.new)):
                return
            [(texts,)] = self.run(
                "SELECT array_agg(v)::text FROM (SELECT v::text FROM trial.t"
                + " UNION SELECT v::text FROM trial.before" * also_old
                + ") AS s WHERE v IS NOT NULL")
            sql = ("CREATE FUNCTION trial.is_listed(text) RETURNS bool"
                   f" IMMUTABLE RETURN $1 = ANY ({quote(texts or '{}')});\n"
                   "ALTER TABLE trial.t ADD CHECK (trial.is_listed(v::text))")
        elif case.constraint == "unique":
            sql = ("ALTER TABLE trial.t ADD UNIQUE (v) DEFERRABLE"
                   + " INITIALLY DEFERRED" * case.lenient)
        elif case.constraint == "refers":
            sql = ("CREATE TABLE trial.parent AS SELECT DISTINCT v FROM"
                   f" (SELECT v FROM trial.t{old}) AS s"
                   " WHERE num_nulls(v) = 0;\n"
                   "ALTER TABLE trial.parent ADD PRIMARY KEY (v);\n"
                   "ALTER TABLE trial.t ADD FOREIGN KEY (v)"
                   " REFERENCES trial.parent")
        else:
            sql = ("ALTER TABLE trial.t ADD UNIQUE (v);\nCREATE TABLE"
                   " trial.child AS SELECT n, v FROM trial.t"
                   " WHERE n % 3 = 1;\n"
                   "ALTER TABLE trial.child ADD FOREIGN KEY (v)"
                   " REFERENCES trial.t (v)"
                   + " ON UPDATE CASCADE" * (case.constraint == "cascades"))
        # Duplicates, a type that can't be a key, partitions, or a large value.
        if self.step_if_possible(sql, "23505", "42883", "42704", "42804",
                                 "0A000", "54000"):
            self.constraint = case.constraint

    def find_entry(self, column: str) -> None:
        entries = self.run(f"""
            SELECT id FROM schemaevo.kept
            WHERE table_name ^@ 'trial.' AND column_name = '{column}'""")
        if len(entries) > 1:
            raise Fault("one statement made several entries for a column")
        if entries:
            self.kept[column] = entries[0][0]

    def convert_key(self, is_first: bool) -> None:
        case = self.case
        if case.key_conversion and case.key_first == is_first:
            self.step(
                f"ALTER TABLE trial.t ALTER id TYPE {case.key_conversion}")
            self.find_entry("id")

    def stock_fails(self, statement: str, sqlstate: str) -> bool:
        try:
            self.run("BEGIN; SET LOCAL schemaevo.mode = off;"
                     f"{set_all(self.case.keeping)} {statement}")
        except psycopg2.Error as error:
            return bool(error.pgcode == sqlstate)
        finally:
            self.run("ROLLBACK")
        return False

    def keep(self) -> None:
        case = self.case
        self.create_table()
        self.fill_table()
        self.constrain(is_early=True)
        self.step("CREATE TABLE trial.before AS TABLE trial.t")
        self.convert_key(is_first=True)
        if case.action == "convert":
            statement = (f"ALTER TABLE trial.t ALTER v TYPE {case.new}"
                         + (f" USING {case.using}" if case.using else ""))
        else:
            statement = "ALTER TABLE trial.t DROP v CASCADE"
        if case.action == "archive":
            self.step("SELECT schemaevo.set_policy('drop_column', 'archive',"
                      " 'trial.*')", "postgres")
        try:
            self.step(statement, settings=case.keeping)
        except psycopg2.Error as error:
            if error.pgcode and self.stock_fails(statement, error.pgcode):
                raise Impossible from None
            raise
        self.find_entry("v")
        self.convert_key(is_first=False)
        self.step("CREATE TABLE trial.converted AS TABLE trial.t")

    def write(self) -> None:
        case = self.case
        converts = case.action == "convert"
        for row in case.rows:
            this = f"WHERE n = {row.n}"
            value = row.written if converts else None
            if row.fate == "reuse" and converts:
                value = f"(SELECT v FROM trial.converted {this})"
            key = f"(SELECT id FROM trial.converted {this})"
            delete = f"DELETE FROM trial.t {this}"
            fate = row.fate
            if fate == "update" and not converts:
                fate = "note"
            sql = {"": "", "delete": delete,
                   "note": f"UPDATE trial.t SET note = 'new' {this}",
                   "update": f"UPDATE trial.t SET v = {value} {this}",
                   "insert": self.insert(row, value, f"'{row.n}'"),
                   }.get(fate, f"{delete}; {self.insert(row, value, key)}")
            if sql and self.step_if_possible(sql, "23"):
                self.fates[row.n] = fate
        if self.constraint == "refers" and not converts and not case.lenient:
            self.step("DELETE FROM trial.parent")
        if case.upkeep:
            self.step(f"{case.upkeep} trial.t"
                      + ", trial.even" * ("inheritance" in case.layout))
        self.constrain(is_early=False)

    def call_restore(self, column: str, expression: str) -> None:
        more = expression and f", using_expression => $x${expression}$x$"
        if expression and self.case.restorer == ADMIN:
            self.step(f"GRANT USAGE ON SCHEMA trial, kinds TO {ADMIN};"
                      f" GRANT SELECT ON trial.t TO {ADMIN}")
        self.step(
            f"SELECT schemaevo.restore(id{more}) FROM schemaevo.kept"
            f" WHERE table_name ^@ 'trial.' AND column_name = '{column}'"
            " ORDER BY id LIMIT 1", self.case.restorer, self.case.restoring)

    def restore_key(self, is_first: bool) -> None:
        """Entries are restored in the reverse of the order of their making."""
        if "id" not in self.kept or self.case.key_first != is_first:
            return
        # No cast leads back from this one, for the rows written since.
        negated = self.case.key_conversion.endswith("-id") and self.fates
        try:
            self.call_restore("id", "-id" if negated else "")
        except psycopg2.errors.ObjectNotInPrerequisiteState:
            # If restoring "v" altered values written since, it has kept them
            # under the converted keys, and they would lose their rows.
            if is_first and self.fates and self.run(f"""
                    SELECT FROM schemaevo.kept WHERE table_name ^@ 'trial.'
                    AND id > {self.kept['v']}"""):
                return
            raise
        if self.run(f"""
                SELECT FROM trial.t JOIN trial.before AS b USING (n)
                WHERE NOT {among(self.fates)}
                  AND t.id::numeric IS DISTINCT FROM b.id LIMIT 1"""):
            raise Fault("an unchanged row lacks its old key")

    def has_type(self, name: str) -> bool:
        """Whether the column has it, with its modifier."""
        self.run(f"CREATE TEMP TABLE sample (v {name})")
        [(count,)] = self.run("""
            SELECT count(DISTINCT (atttypid, atttypmod, attcollation))
            FROM pg_attribute WHERE attname = 'v'
            AND attrelid IN ('trial.t'::regclass, 'sample'::regclass)""")
        self.run("DROP TABLE sample")
        return bool(count == 1)

    def try_restore(self, oracle: Oracle, expression: str,
                    is_stranded: bool) -> bool:
        """Whether it restored. It may refuse only for a reason."""
        try:
            self.call_restore("v", expression)
        except psycopg2.Error as error:
            code = error.pgcode or ""
            is_due = self.case.action == "convert" and (
                (is_stranded and code == REFUSED)
                or ((code in (REFUSED, "42804") or code.startswith("23"))
                    and oracle.breaks_constraint(self.constraint)))
            if not is_due:
                raise
            oracle.check_unchanged()
            if not self.run(
                    f"SELECT FROM schemaevo.kept WHERE id = {self.kept['v']}"):
                raise Fault("a refused restore removed its entry") from None
            return False
        return True

    def count_kept(self) -> int:
        [(count,)] = self.run(f"""
            SELECT count(*) FROM schemaevo.kept, schemaevo.kept_rows(id)
            WHERE id = {self.kept['v']}""")
        return int(count)

    def try_erase(self) -> None:
        """Each kept row can be read, and erased by what was read."""
        kept = self.kept["v"]
        try:
            counts = self.run(f"""
                BEGIN; SELECT schemaevo.erase({kept}, r, 'trial')
                FROM (SELECT r FROM schemaevo.kept_rows({kept}) AS r
                      ORDER BY md5(r::text) LIMIT 1) AS one""")
        finally:
            self.run("ROLLBACK")
        if counts == [(0,)]:
            raise Fault("erase does not find a row that kept_rows gave")

    def restore(self) -> None:
        self.restore_key(is_first=False)
        self.restore_column()
        if self.outcome.startswith("restored"):
            self.restore_key(is_first=True)

    def restore_column(self) -> None:
        case = self.case
        oracle = Oracle(case, self.run, self.fates)
        if "v" not in self.kept:
            oracle.check_nothing_to_keep()
            self.outcome = "nothing kept"
            return
        self.try_erase()
        if case.action == "convert" and case.new != case.old.name:
            oracle.find_ways_back()
        self.outcome = "restored"
        if not self.try_restore(oracle, "", bool(oracle.stranded)):
            self.outcome = "refused"
            if not oracle.stranded:
                return
            oracle.allow_fallback()
            if not self.try_restore(oracle, case.fallback, False):
                return
            self.outcome = "restored by an expression"

        has_old_type = self.has_type(case.old.name)
        if not has_old_type and not (oracle.may_keep_type()
                                     and self.has_type(case.new)):
            raise Fault("the column lacks its old type")
        oracle.check_rows(has_old_type)
        if self.constraint == "cascades" and case.action == "convert":
            oracle.require_none("a row now refers to another row", """
                SELECT c.n, t.n FROM trial.child AS c JOIN trial.t USING (v)
                WHERE c.n <> t.n""")
        left = self.count_kept()
        if left < oracle.count_homeless():
            raise Fault("a value that found no row is no longer kept")
        if left and not self.fates:
            raise Fault("values stay kept, though each has its row")

    def make_dumpable(self) -> None:
        """Remove the values that stock can't load either."""
        tables = self.run("""
            SELECT string_agg(oid::regclass::text, ', ') FROM pg_class
            WHERE relkind = 'r' AND oid::regclass::text ^@ 'trial.'""")
        if tables[0][0]:
            self.run(f"TRUNCATE {tables[0][0]} CASCADE")
