"""A backfill does not read other things because names have changed."""

import pytest
from psycopg2 import errors

from support.backfill import Conductor
from support.session import Background

SETUP = """
    CREATE TABLE t (id serial PRIMARY KEY, a int, c int, note text);
    INSERT INTO t (a, c) SELECT n, -n FROM generate_series(1, 20) AS n;
    CREATE TABLE gate AS SELECT 11 AS n;
    CREATE SCHEMA s1; CREATE SCHEMA s2;
    CREATE TABLE s1.x AS SELECT id AS k, a, c FROM t;
    CREATE TABLE s2.x AS SELECT id AS k, c AS a FROM t;
    CREATE TABLE s1.y AS TABLE s2.x;
    CREATE FUNCTION f(int) RETURNS int LANGUAGE sql RETURN $1;
    CREATE FUNCTION g(int) RETURNS int LANGUAGE sql RETURN -$1;
    CREATE FUNCTION look_up(int) RETURNS int LANGUAGE plpgsql AS
        'BEGIN RETURN (SELECT a FROM s1.x WHERE k = $1); END';
    CREATE FUNCTION ask(int) RETURNS int LANGUAGE sql AS 'SELECT look_up($1)';
"""
STOPS = " + 0 / (id - (SELECT n FROM gate))"
LOOK_UP = "(SELECT x.a FROM s1.x WHERE k = id)"


def swap(rename, one, other):
    return ";".join(rename.format(*pair) for pair in [
        (one, "spare"), (other, one), ("spare", other)])


COLUMNS = swap("ALTER TABLE t RENAME {} TO {}", "a", "c")
FAR_COLUMNS = swap("ALTER TABLE s1.x RENAME {} TO {}", "a", "c")
CHANGES = {
    "columns": ("a", COLUMNS),
    "dropped and added": (
        "a", "ALTER TABLE t DROP a; ALTER TABLE t ADD a int DEFAULT 0"),
    "whole row": ("(to_jsonb(t) ->> 'a')::int", COLUMNS),
    "another table's columns": (LOOK_UP, FAR_COLUMNS),
    "inner name falls to the outer": (
        "(SELECT a FROM s1.x WHERE k = id)", "ALTER TABLE s1.x RENAME a TO z"),
    "tables": (LOOK_UP, swap("ALTER TABLE s1.{} RENAME TO {}", "x", "y")),
    "schemas": (LOOK_UP, swap("ALTER SCHEMA {} RENAME TO {}", "s1", "s2")),
    "functions": ("f(a)", swap("ALTER FUNCTION {} RENAME TO {}", "f", "g")),
    "in a function's body": ("ask(id)", FAR_COLUMNS),
}


def set_up(db):
    db.allow_all()
    db.run(SETUP)
    db.run("ALTER TABLE t ADD b int")
    return db.seam("id")


def stop_halfway(db, expression, **options):
    with pytest.raises(errors.DivisionByZero):
        db.backfill(expression + STOPS, batch_size=5, **options)
    db.run("UPDATE gate SET n = 0")


def refuses(db, seam, *arguments):
    with pytest.raises(errors.ObjectNotInPrerequisiteState,
                       match="no longer mean") as refusal:
        db.run(f"CALL schemaevo.backfill({seam}{', %s' * len(arguments)})",
               *arguments)
    assert db.count("t", "b = id") == db.count("t", "b IS NOT NULL") == 10
    return refusal.value.diag.message_hint.split(": ", 1)[1]


@pytest.mark.parametrize("change", CHANGES)
def test_it_does_not_resume_over_a_name_with_a_new_meaning(db, change):
    expression, statements = CHANGES[change]
    seam = set_up(db)
    stop_halfway(db, expression)
    db.run(statements)
    refuses(db, seam)
    refuses(db, seam, expression + STOPS)


def test_the_predicate_is_bound_too_and_the_hint_goes_on(db):
    seam = set_up(db)
    stop_halfway(db, "id", predicate="a > 0")
    db.run(COLUMNS)
    db.run(refuses(db, seam).replace("a > 0", "c > 0"))
    assert db.count("t", "b = id") == 20


def test_other_changes_do_not_stop_it(db):
    seam = set_up(db)
    stop_halfway(db, "ask(id) + 0 * a")
    db.run("ALTER TABLE t RENAME c TO d; ALTER TABLE s1.x ADD e int;"
           "ALTER TABLE t ALTER note TYPE varchar")
    db.run(f"CALL schemaevo.backfill({seam})")
    assert db.count("t", "b = id") == 20


def test_a_swap_between_batches_stops_it(db):
    set_up(db)
    migrator = db.session()
    with db.paused(8, "a + 0 * pause_at(id, 8)", batch_size=5) as (_, run):
        migration = Background(lambda: migrator.run(COLUMNS))
        db.wait_for(migrator, "Lock")
    migration.finish()
    with pytest.raises(errors.ObjectNotInPrerequisiteState, match="no longer"):
        run.finish()
    assert db.count("t", "b = id") == db.count("t", "b IS NOT NULL") == 10


@pytest.mark.parametrize("change", [
    "columns", "schemas", "functions", "in a function's body"])
def test_a_swap_is_noticed_across_a_dump(db, change):
    expression, statements = CHANGES[change]
    seam = set_up(db)
    stop_halfway(db, expression)
    db.run(statements)
    db.server.sql("DROP DATABASE IF EXISTS copy WITH (FORCE);"
                  "CREATE DATABASE copy")
    db.server.sql(db.server.run("pg_dump", db.name).stdout, "copy")
    db.others.append(Conductor(db.server, "copy"))
    refuses(db.others[-1], seam)


def test_a_swap_is_noticed_where_no_bindings_were_stored(db):
    seam = set_up(db)
    stop_halfway(db, "a")
    db.run(f"UPDATE schemaevo._backfill SET bindings = NULL; {COLUMNS}")
    refuses(db, seam)


def test_the_suggested_source_does_not_change_on_the_way(db):
    db.allow_all()
    db.run("CREATE TABLE t AS SELECT n AS id, n AS b, -n AS c"
           " FROM generate_series(1, 20) AS n")
    db.run("ALTER TABLE t DROP b")
    db.run("ALTER TABLE t ADD b int CONSTRAINT stops CHECK (b <> 11)")
    seam = db.seam("id")
    with pytest.raises(errors.CheckViolation):
        db.backfill(batch_size=5)
    db.run("ALTER TABLE t DROP CONSTRAINT stops; ALTER TABLE t RENAME b TO d;"
           "ALTER TABLE t RENAME c TO b")
    db.run("ALTER TABLE t DROP b")
    db.run("ALTER TABLE t RENAME d TO b")
    refuses(db, seam)
