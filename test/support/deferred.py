"""A table whose dropped column takes several batches to copy."""

from typing import Any

from .database import Database
from .session import Session

ROWS = 12000

# About ten rows to a page. Every seventh note is NULL, and some are toasted.
BIG = f"""
    CREATE TABLE big (id int PRIMARY KEY, note text, qty int)
        WITH (fillfactor = 10, autovacuum_enabled = off);
    ALTER TABLE big ALTER note SET STORAGE EXTERNAL;
    INSERT INTO big
    SELECT n, CASE WHEN n % 1000 = 1 THEN repeat(md5(n::text), 200)
                   WHEN n % 7 > 0 THEN md5(n::text) END, n
    FROM generate_series(1, {ROWS}) AS n;"""

_STOPPER = """
    CREATE FUNCTION stop() RETURNS trigger LANGUAGE plpgsql
        AS $$ BEGIN RAISE division_by_zero; END $$;
    CREATE TRIGGER stop BEFORE UPDATE ON schemaevo._deferred_copy
        FOR EACH ROW WHEN (OLD.next_block > 0) EXECUTE FUNCTION stop();"""


def values_of(session: Session, table: str = "big", column: str = "note",
              key: str = "id") -> list[Any]:
    """What Database.kept_rows() should give once the column is archived."""
    return session.values(f"""
        SELECT to_jsonb(t) AS r
        FROM (SELECT {key}, {column} FROM {table}
              WHERE {column} IS NOT NULL) AS t
        ORDER BY to_jsonb(t) -> 'id', r""")


def archive_by_default(database: Database) -> None:
    database.admin.run("SELECT schemaevo.set_policy('drop_column', 'archive')")


def drop_note(database: Database) -> list[Any]:
    """Makes the table and archives its column. Returns the values."""
    database.owner.run(BIG)
    archive_by_default(database)
    values = values_of(database.owner)
    database.owner.run("ALTER TABLE big DROP note")
    return values


def copy_one_batch(database: Database) -> None:
    """For a server with no worker."""
    database.admin.run(_STOPPER)
    database.admin.fails("22012", "CALL schemaevo.maintain()")
    database.admin.run("DROP FUNCTION stop CASCADE")
    assert 0 < database.admin.value(
        "SELECT min(progress) FROM schemaevo.kept") < 100


def is_complete(database: Database) -> bool:
    return not database.admin.count("schemaevo.kept", "NOT complete")


def leftovers(database: Database) -> list[str]:
    """All that there is of the copying machinery."""
    return database.admin.values("""
        SELECT relname FROM pg_class WHERE relname ^@ 'schemaevo_copy'
        UNION ALL SELECT tgname FROM pg_trigger
                  WHERE tgname ^@ 'schemaevo_copy'
        UNION ALL SELECT 'copy' FROM schemaevo._deferred_copy
        UNION ALL SELECT 'row' FROM schemaevo._deferred_row""")


def assert_kept(database: Database, values: list[Any],
                table: str = "public.big", column: str = "note") -> None:
    """They can be read now, and when the copy is done and cleared away."""
    assert database.kept_rows(table, column) == values
    database.admin.run("CALL schemaevo.maintain()")
    assert is_complete(database)
    assert leftovers(database) == []
    assert database.kept_rows(table, column) == values
