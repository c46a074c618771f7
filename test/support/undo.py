"""Running undo scripts, and seeing what they have brought back."""

import re
from typing import Any

from replay.schema import difference

from .database import Database


def last_transaction(db: Database) -> str:
    """The id of the latest one that made a change."""
    transaction: str = db.admin.value("""
        SELECT transaction_id::text FROM schemaevo.changes
        WHERE outcome NOT IN ('held', 'denied') ORDER BY id DESC LIMIT 1""")
    return transaction


def caveats(script: str) -> list[str]:
    """What a script says that it does not reverse."""
    listed = re.search(r"^-- NOT REVERSED:\n(.*?)\n--\n", script, re.S | re.M)
    return listed[1].split("--   * ")[1:] if listed else []


def run_script(db: Database, script: str, user: str = "postgres") -> str:
    """Runs it in psql, and returns its warnings."""
    done = db.server.run("psql", "-X", "-v", "ON_ERROR_STOP=1", "-U", user,
                         db.name, input=script, check=False)
    assert done.returncode == 0, f"{done.stderr}\n{script}"
    return done.stderr


# A dump has columns in order, and leaves out those that are only inherited.
_TABLE = re.compile(
    r"^(CREATE (?:UNLOGGED )?TABLE [^;]*? \()\n.*?^\)"
    r"|^ALTER TABLE ONLY [^;]* SET (NOT NULL|DEFAULT [^;]*);", re.S | re.M)
_OWN_TABLES = """
    SELECT oid FROM pg_class WHERE relkind IN ('r', 'p')
    AND relnamespace::regnamespace::text
        !~ '^(pg_|schemaevo|information_schema)'"""
_DEFINITIONS = f"""
    SELECT concat_ws(' ', attrelid::regclass, attname,
                     format_type(atttypid, atttypmod), attnotnull,
                     attcollation::regcollation, attidentity, attgenerated,
                     attinhcount, pg_get_expr(adbin, adrelid))
    FROM pg_attribute
    LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
    WHERE attrelid IN ({_OWN_TABLES}) AND attnum > 0 AND NOT attisdropped
    UNION ALL
    SELECT concat_ws(' ', conrelid::regclass, conname,
                     pg_get_constraintdef(oid))
    FROM pg_constraint WHERE conrelid IN ({_OWN_TABLES}) ORDER BY 1"""


class State:
    """The schema outside the vault, in any order of columns, and its rows."""

    def __init__(self, db: Database) -> None:
        dump = db.server.run("pg_dump", "--schema-only", "-N", "schemaevo*",
                             db.name).stdout
        self.schema = db.admin.values(_DEFINITIONS) + [
            line for line in _TABLE.sub(r"\1", dump).splitlines()
            if not re.match(r"$|--|\\|SET ", line)]
        self.rows: dict[str, list[Any]] = {
            table: db.admin.values(f"""
                SELECT to_jsonb(t)::text FROM ONLY {table} AS t ORDER BY 1""")
            for table in db.admin.values(
                f"SELECT oid::regclass::text FROM ({_OWN_TABLES}) AS t")}

    def check_same(self, other: "State") -> None:
        diff = difference(self.schema, other.schema)
        assert not diff, diff
        assert other.rows == self.rows, [
            (table, set(rows) ^ set(other.rows[table]))
            for table, rows in self.rows.items() if rows != other.rows[table]]
