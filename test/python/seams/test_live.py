"""A backfill beside other sessions, and through failures and maintenance."""

import re
import shutil
import threading

import psycopg2
import pytest
from psycopg2 import errors

from support.backfill import Conductor
from support.session import Background, wait_until

SERIAL = "id serial PRIMARY KEY"
UUID = "id uuid PRIMARY KEY DEFAULT gen_random_uuid()"
KEYLESS = "id int"

# Counts its own evaluations, and can be stopped at the 55th row.
STEERED = "pause_at(a, 55) + 0 * nextval('calls')"


def make(db, key=SERIAL, rows=100):
    db.run(f"CREATE TABLE t ({key}, a int, note text); CREATE SEQUENCE calls;"
           f"INSERT INTO t (a) SELECT generate_series(1, {rows})")
    db.run("ALTER TABLE t ADD b int")


def interrupt(db, **options):
    """Leave a backfill with five batches of ten done."""
    with db.paused(55, STEERED, batch_size=10, **options) as (runner, run):
        runner.connection.cancel()
        with pytest.raises(errors.QueryCanceled):
            run.finish()


def assert_complete(db, rows=100):
    assert db.count("t", "b = a") == rows
    assert db.seam("status, rows_filled") == ("closed", rows)


def test_progress_shows_while_it_runs(db):
    make(db)
    with db.paused(55, STEERED, batch_size=10) as (runner, run):
        assert db.seam("status, rows_filled, percent_done, expression") == (
            "filling", 50, 50, STEERED)
        assert db.seam("time_left IS NOT NULL")
        assert db.count("t", "b = a") == 50
    run.finish()
    assert_complete(db)
    assert re.search(r"50 rows filled, 50% done, about \d+ s left",
                     "".join(runner.notices))


def test_a_second_run_is_refused_and_the_first_goes_on(db):
    make(db)
    with db.paused(55, STEERED, batch_size=10) as (_, run):
        with pytest.raises(errors.ObjectInUse):
            db.backfill("-1")
    run.finish()
    assert_complete(db)


def test_two_seams_of_one_table_fill_side_by_side(db):
    make(db, rows=3000)
    first = db.seam("id")
    db.run("ALTER TABLE t ADD c int")
    other = db.session()
    run = Background(
        lambda: other.run("CALL schemaevo.backfill(%s, 'a', 100)", first))
    db.backfill("-a", batch_size=170)
    run.finish()
    assert db.count("t", "b = a AND c = -a") == 3000


@pytest.mark.parametrize("key", [SERIAL, KEYLESS])
def test_it_resumes_after_a_cancel_where_it_stopped(db, key):
    make(db, key)
    interrupt(db)
    assert db.seam("status, rows_filled, percent_done, time_left") == (
        "open", 50, 50, None)
    db.run("ALTER SEQUENCE calls RESTART")
    db.backfill(batch_size=10)
    assert_complete(db)
    assert db.value("SELECT last_value FROM calls") == 50


def test_resuming_does_not_go_back_over_a_null_written_since(db):
    make(db)
    interrupt(db)
    db.run("UPDATE t SET b = NULL WHERE a = 5")
    db.backfill(STEERED)
    assert "has rows left that may be old" in db.notices[-2]
    db.backfill(STEERED)
    assert db.run("SELECT a FROM t WHERE b IS NULL") == [(5,)]
    assert db.seam("status") == "open"


def test_a_corrected_expression_takes_over_after_an_error(db):
    make(db)
    with pytest.raises(errors.DivisionByZero):
        db.backfill("a + 0 / (a - 55)", batch_size=10)
    assert db.seam("status, rows_filled") == ("open", 50)
    db.backfill("a")
    assert_complete(db)


def test_it_resumes_after_a_crash(backfill_server, db):
    make(db)
    with db.paused(55, STEERED, batch_size=10) as (_, run):
        backfill_server.stop("immediate")
    backfill_server.start()
    with pytest.raises(psycopg2.OperationalError, match="closed the conn"):
        run.finish()
    after = db.session()
    assert after.seam("status, rows_filled") == ("open", 50)
    after.backfill()
    assert_complete(after)


def test_waiving_stops_a_running_backfill(db):
    make(db)
    with db.paused(55, STEERED, batch_size=10) as (_, run):
        db.run("SELECT schemaevo.waive_seam(%s, 'enough')", db.seam("id"))
    with pytest.raises(errors.ObjectNotInPrerequisiteState):
        run.finish()
    assert db.seam("status, rows_filled") == ("waived", 50)
    assert db.count("t", "b = a") == 50


def test_a_seam_that_is_reopened_is_not_closed_by_the_run_before(db):
    make(db)
    with db.paused(55, STEERED, batch_size=10) as (_, run):
        db.run("SELECT schemaevo._open_seam('t'::regclass, 'b', true, 'x')")
    with pytest.raises(errors.ObjectNotInPrerequisiteState, match="reopened"):
        run.finish()
    assert db.seam("status, rows_filled, expression") == ("open", 0, None)


def test_it_follows_renames_between_batches(db):
    make(db)
    db.allow_all()
    migrator = db.session()
    with db.paused(55, STEERED, batch_size=10) as (_, run):
        migration = Background(lambda: migrator.run(
            "ALTER TABLE t RENAME b TO c; ALTER TABLE t RENAME id TO k;"
            "ALTER TABLE t RENAME TO u"))
        db.wait_for(migrator, "Lock")
    migration.finish()
    run.finish()
    assert db.count("u", "c = a") == 100


@pytest.mark.parametrize("key", [SERIAL, UUID, KEYLESS])
@pytest.mark.parametrize("may_differ", [False, True])
def test_a_write_that_it_waits_for_is_kept(db, key, may_differ):
    make(db, key)
    if may_differ:
        db.run("UPDATE t SET b = 0")
        db.run("SELECT schemaevo._open_seam('t'::regclass, 'b', true, 'x')")
    with db.paused(55, STEERED) as (_, run):
        written = db.run(
            "UPDATE t SET b = -1 WHERE a IN (SELECT a FROM t"
            " FOR UPDATE SKIP LOCKED) RETURNING a")
    run.finish()
    assert (55,) in written
    assert db.count("t", "b = -1") == len(written)
    assert db.count("t", "b = a") == 100 - len(written)


@pytest.mark.parametrize("key", [SERIAL, KEYLESS])
def test_a_write_is_kept_where_the_owner_stores_the_values(db, key):
    make(db, key)
    db.run("ALTER TABLE t OWNER TO app, ADD CHECK (concat(b) <> '0')")
    with db.paused(55, STEERED) as (_, run):
        db.run("UPDATE t SET b = -1 WHERE a IN (55, 56);"
               "UPDATE t SET a = 1000 WHERE a = 57")
    run.finish()
    if key == KEYLESS:
        assert db.run("SELECT a FROM t WHERE b IS NULL") == [(1000,)]
        db.backfill("a", predicate="a = 1000")
    assert db.count("t", "b = -1") == 2
    assert db.count("t", "b = a") == 98


def test_it_holds_no_rows_while_a_long_transaction_blocks_it(db):
    make(db)
    blocker, runner = db.session(), db.session()
    blocker.run("BEGIN; UPDATE t SET note = 'mine' WHERE a = 90")
    run = Background(lambda: runner.backfill("a", batch_size=100))
    wait_until(lambda: db.seam("rows_filled") > 0)
    db.wait_for(runner, "Lock")
    # These would deadlock with a batch that kept its rows.
    blocker.run("UPDATE t SET note = 'mine' WHERE a < 90; COMMIT")
    run.finish()
    assert_complete(db)
    assert db.count("t", "note = 'mine'") == 90


def test_the_callers_lock_timeout_ends_the_waiting(db):
    make(db)
    db.session().run("BEGIN; SELECT FROM t WHERE a = 1 FOR UPDATE")
    db.run("SET lock_timeout = '150ms'")
    with pytest.raises(errors.LockNotAvailable):
        db.backfill("a")


def test_a_throttled_backfill_rests_without_locks_or_a_snapshot(db):
    make(db)
    runner = db.session()
    run = Background(lambda: runner.backfill("a", batch_size=10, pause="1h"))
    db.wait_for(runner, "Extension")
    db.run("BEGIN; LOCK t NOWAIT; COMMIT")
    assert db.value("SELECT backend_xmin IS NULL FROM pg_stat_activity"
                    " WHERE pid = %s", runner.pid)
    runner.connection.cancel()
    with pytest.raises(errors.QueryCanceled):
        run.finish()


@pytest.mark.parametrize("key", [SERIAL, UUID, KEYLESS])
def test_it_finishes_under_steady_inserts_and_updates(db, key):
    make(db, key, 2000)
    writer, stop = db.session(), threading.Event()

    def write():
        while not stop.is_set():
            writer.run("INSERT INTO t (a) VALUES (-1), (-1);"
                       "UPDATE t SET note = md5(random()::text)"
                       " WHERE a = (SELECT 1 + (random() * 1999)::int)")

    writing = Background(write)
    try:
        wait_until(lambda: db.count("t", "a = -1"))
        db.backfill("a", batch_size=100,
                    predicate=None if key == SERIAL else "a > 0")
        assert writing.is_alive()
    finally:
        stop.set()
    writing.finish()
    if key == KEYLESS and db.count("t", "a > 0 AND b IS NULL"):
        db.backfill("a", predicate="a > 0")
    assert db.count("t", "a > 0 AND b = a") == 2000


MOVES = {
    "page": ("CREATE TABLE t (id int, a int)", "id = 0"),
    "key": ("CREATE TABLE t (id int PRIMARY KEY, a int)", "id = -id"),
    "partition": (
        "CREATE TABLE t (id int PRIMARY KEY, a int) PARTITION BY RANGE (id);"
        "CREATE TABLE t1 PARTITION OF t FOR VALUES FROM (MINVALUE) TO (20);"
        "CREATE TABLE t2 PARTITION OF t DEFAULT", "id = -id"),
}


@pytest.mark.parametrize("move", MOVES)
def test_rows_that_move_behind_the_walk_keep_the_seam_open(db, move):
    create, change = MOVES[move]
    db.run(f"{create}; CREATE SEQUENCE calls;"
           "INSERT INTO t SELECT n, n FROM generate_series(1, 1000) AS n")
    db.run("ALTER TABLE t ADD b int")
    interrupt(db, predicate="true")
    db.run(f"UPDATE t SET {change} WHERE a > 100")
    db.backfill(batch_size=2000)
    assert db.seam("status, rows_filled") == ("open", 100)
    db.backfill("a", predicate="true")
    assert_complete(db, 1000)


@pytest.mark.parametrize("rows", [100, 25000])
def test_a_partition_that_is_renamed_behind_the_walk_is_filled(db, rows):
    db.allow_all()
    db.run("CREATE TABLE t (a int) PARTITION BY RANGE (a);"
           "CREATE TABLE t1 PARTITION OF t FOR VALUES FROM (0) TO (70);"
           "CREATE TABLE t2 PARTITION OF t DEFAULT; CREATE SEQUENCE calls;"
           f"INSERT INTO t SELECT generate_series(1, {rows})")
    db.run("ALTER TABLE t ADD b int")
    interrupt(db)
    db.run("ALTER TABLE t2 RENAME TO t0")
    db.backfill(batch_size=2000)
    assert_complete(db, rows)


def test_kept_values_find_rows_that_moved_after_they_were_paired(db):
    db.run("SELECT schemaevo.set_policy('drop_column', 'archive');"
           "CREATE TABLE t AS SELECT n / 2 AS twin, n AS a"
           " FROM generate_series(1, 100) AS n")
    db.run("ALTER TABLE t ADD b bigint CHECK (pause_at(b, 25) > 0);"
           "ALTER TABLE t DROP a")
    with db.paused(25, None, batch_size=10) as (_, run):
        db.run("UPDATE t SET twin = twin WHERE twin IN (20, 33, 34)")
    run.finish()
    assert db.value("SELECT count(DISTINCT b) FROM t"
                    " WHERE b / 2 = twin") == 100


def test_a_failed_backfill_leaves_no_temporary_file(db):
    db.run("SELECT schemaevo.set_policy('drop_column', 'archive')")
    make(db, KEYLESS, 2000)
    db.run("ALTER TABLE t ADD c bigint CHECK (c < 900); ALTER TABLE t DROP a")
    with pytest.raises(errors.CheckViolation):
        db.backfill(batch_size=500)
    assert db.count("pg_ls_tmpdir()") == 0


def vacuum_full(db):
    db.run("VACUUM FULL t")
    return db


def repack(db):
    if not (db.server.installation.has_extension("pg_repack")
            and shutil.which("pg_repack", path=db.server.env["PATH"])):
        pytest.skip("pg_repack is not installed for this server")
    before = db.value("SELECT pg_relation_filenode('t')")
    db.run("CREATE EXTENSION pg_repack")
    db.server.run("pg_repack", "-d", db.name, "-t", "t", "-o", "a DESC")
    assert db.value("SELECT pg_relation_filenode('t')") != before
    return db


def dump_and_restore(db):
    dump = db.server.run("pg_dump", db.name).stdout
    db.server.sql("DROP DATABASE IF EXISTS copy WITH (FORCE);"
                  "CREATE DATABASE copy")
    db.server.sql(dump, "copy")
    db.others.append(Conductor(db.server, "copy"))
    return db.others[-1]


@pytest.mark.parametrize("key, rewrite", [
    (SERIAL, vacuum_full), (SERIAL, repack), (SERIAL, dump_and_restore),
    (KEYLESS, vacuum_full), (KEYLESS, dump_and_restore)])
def test_a_seam_and_its_backfill_survive_a_rewrite(db, key, rewrite):
    make(db, key)
    interrupt(db)
    db.run("INSERT INTO t (a) VALUES (101)")
    before = db.run("SELECT * FROM schemaevo.seams")
    after = rewrite(db)
    assert after.run("SELECT * FROM schemaevo.seams") == before
    if (key, rewrite) == (KEYLESS, dump_and_restore):
        with pytest.raises(errors.ObjectNotInPrerequisiteState,
                           match="needs a predicate"):
            after.backfill()
        after.run("DELETE FROM t WHERE a = 101")
        after.backfill(STEERED, predicate="a <= 100")
    else:
        after.backfill(batch_size=10)
    assert_complete(after)


def test_the_suggested_source_survives_a_dump(db):
    make(db)
    db.run("ALTER TABLE t DROP note")
    db.run("ALTER TABLE t ADD c bigint; ALTER TABLE t DROP a")
    after = dump_and_restore(db)
    after.backfill()
    assert after.count("t", "c = id") == 100
