"""Which rows a backfill fills by itself, and when it asks for a predicate."""

import pytest
from psycopg2 import errors

from support.backfill import Conductor, make

SERIAL = "id serial PRIMARY KEY"
UUID = "id uuid PRIMARY KEY DEFAULT gen_random_uuid()"
KEYS = [SERIAL, UUID, "id text PRIMARY KEY DEFAULT random()", "id int"]


def asks(db, expression="a"):
    """Returns the hint of the refusal, which has changed no row."""
    before = db.run("SELECT t::text FROM t ORDER BY 1")
    with pytest.raises(errors.ObjectNotInPrerequisiteState,
                       match="needs a predicate") as refusal:
        db.backfill(expression)
    assert db.run("SELECT t::text FROM t ORDER BY 1") == before
    return refusal.value.diag.message_hint


def unfilled(db):
    return [a for a, in db.run(
        "SELECT a FROM t WHERE b IS DISTINCT FROM a ORDER BY a")]


def each_table(db, variants):
    """Gives each variant a database without the table, which is quicker."""
    for variant in variants:
        yield variant
        db.run("SET schemaevo.mode = off; DROP TABLE t; RESET ALL")


@pytest.mark.parametrize("default", ["NULL", "0"])
@pytest.mark.parametrize("upkeep", ["VACUUM FREEZE t", "VACUUM FULL t"])
def test_a_new_row_keeps_the_value_that_old_rows_hold(db, default, upkeep):
    for key in each_table(db, KEYS):
        make(db, key, 10, f"b int DEFAULT {default};"
                          f" INSERT INTO t (a, b) VALUES (11, {default})")
        db.run(f"INSERT INTO t (a, b) VALUES (12, {default})")
        db.run(upkeep)
        db.backfill("a", batch_size=3)
        assert unfilled(db) == [11, 12], key
        assert db.seam("status") == "closed"


def test_an_ordinary_admin_gets_the_same_verdicts(db):
    app = db.session("app")
    make(app, SERIAL, 10, "b int; GRANT SELECT, UPDATE ON t TO dba")
    app.run("INSERT INTO t (a) VALUES (11); UPDATE t SET a = a")
    db.session("dba").backfill("a")
    assert unfilled(db) == [11]
    assert db.seam("status") == "closed"


def test_a_verdict_is_only_for_the_table_of_a_running_backfill(db):
    make(db)
    with pytest.raises(errors.ObjectNotInPrerequisiteState, match="only be"):
        db.run("SELECT schemaevo.backfill_verdict(tableoid, ctid, 1) FROM t")
    db.backfill("schemaevo.backfill_verdict(tableoid, '(99,0)', NULL)")
    assert db.count("t", "b = 1") == 100


def test_an_older_transaction_that_inserts_later_is_not_taken_for_old(db):
    db.run(f"CREATE TABLE t ({UUID}, a int); INSERT INTO t (a) VALUES (1)")
    early = db.session()
    early.run("BEGIN; SELECT pg_current_xact_id()")
    db.run("ALTER TABLE t ADD b int DEFAULT 0")
    early.run("INSERT INTO t (a, b) VALUES (2, 0); COMMIT")
    db.run("VACUUM FULL t")
    asks(db)


def test_a_default_that_an_update_may_have_written_needs_a_predicate(db):
    for key in each_table(db, KEYS):
        make(db, key, 10, "b int DEFAULT 0")
        db.run("UPDATE t SET b = 0 WHERE a = 3")
        asks(db)
        db.backfill("a", predicate="a <> 3")
        assert unfilled(db) == [3]
        assert db.seam("status") == "open"


def test_the_refusal_has_a_call_to_edit(db):
    make(db, SERIAL, 10, "b text DEFAULT ''")
    db.run("UPDATE t SET a = a WHERE a = 3; INSERT INTO t (a) VALUES (11)")
    db.run(asks(db, "'x''' || a").split(": ", 1)[1])
    assert db.count("t", "b = 'x''' || a") == 10
    assert db.seam("status") == "closed"


def test_a_row_in_doubt_that_would_not_change_needs_none(db):
    make(db, UUID, 10, "b int DEFAULT 3")
    db.run("UPDATE t SET b = 3 WHERE a = 3")
    db.backfill("a")
    assert db.seam("status") == "closed"


def test_a_default_written_during_the_backfill_stays(db):
    make(db, UUID, 100, "b int DEFAULT 0")
    last = db.value("SELECT a FROM t ORDER BY id DESC LIMIT 1")
    with db.paused(last, f"pause_at(a, {last})", batch_size=10,
                   predicate="true") as (runner, run):
        written = db.run("UPDATE t SET b = 0 WHERE b = a RETURNING a")
    run.finish()
    assert len(written) == db.count("t", "b = 0") == 90
    assert "has rows left that may be old" in runner.notices[-2]
    assert db.seam("status") == "open"


def test_a_new_row_within_the_bound_is_left_alone(db):
    make(db, SERIAL, 10)
    db.run("DELETE FROM t WHERE id = 4; INSERT INTO t VALUES (4, 4, NULL)")
    db.backfill("a")
    assert unfilled(db) == [4]


def test_a_key_that_does_not_tell_old_rows_is_not_believed(db):
    for fault in each_table(db, [
            "INSERT INTO t VALUES (0, 0, NULL)",
            "ALTER SEQUENCE t_id_seq RESTART",
            "SELECT setval('t_id_seq', 2)",
            "ALTER SEQUENCE t_id_seq CYCLE",
            "ALTER SEQUENCE t_id_seq CACHE 10",
            "ALTER SEQUENCE t_id_seq INCREMENT -1",
            "UPDATE t SET id = 1000 WHERE id = 3"]):
        make(db, SERIAL, 10)
        db.run(f"UPDATE t SET a = a WHERE id = 3; {fault}")
        assert "predicate => 'id <= 10'" in asks(db), fault


def test_an_old_row_beyond_the_sequence_is_filled(db):
    db.run("CREATE TABLE t (a int, id serial, PRIMARY KEY (a, id));"
           "INSERT INTO t VALUES (1, DEFAULT), (3, DEFAULT), (2, 1000)")
    db.run("ALTER TABLE t ADD b int")
    db.backfill("a")
    assert unfilled(db) == []


def test_a_key_that_moves_behind_the_walk_keeps_the_seam_open(db):
    make(db)
    with db.paused(55, "pause_at(a, 55)", batch_size=10) as (_, run):
        db.run("UPDATE t SET id = -id WHERE a = 90")
    run.finish()
    assert unfilled(db) == [90]
    assert db.seam("status") == "open"


def test_a_filled_row_on_a_target_is_not_filled_again(db):
    make(db, UUID, 10, "b int DEFAULT 1")
    db.run("SELECT schemaevo._open_seam('t'::regclass, 'b', true, 'x')")
    db.run("INSERT INTO t (a) VALUES (11)")
    db.backfill("b * a", predicate="a <= 4")
    db.backfill("b * a")
    assert unfilled(db) == [11]
    assert db.seam("status") == "closed"


def test_a_row_that_changes_partition_is_not_taken_for_new(db):
    db.run("CREATE TABLE t (a int) PARTITION BY LIST (a);"
           "CREATE TABLE t1 PARTITION OF t FOR VALUES IN (1);"
           "CREATE TABLE t2 PARTITION OF t DEFAULT; INSERT INTO t VALUES (1)")
    db.run("ALTER TABLE t ADD b int")
    db.run("UPDATE t SET a = 2")
    asks(db)


def test_an_attached_table_keeps_the_values_that_it_came_with(db):
    db.run("CREATE TABLE t (a int) PARTITION BY LIST (a);"
           "CREATE TABLE t0 PARTITION OF t FOR VALUES IN (0);"
           "CREATE TABLE t1 AS SELECT 1 AS a, 0 AS b")
    db.run("ALTER TABLE t ADD b int DEFAULT 0")
    db.run("ALTER TABLE t ATTACH PARTITION t1 DEFAULT")
    asks(db)


@pytest.mark.parametrize("order", [("b", "c"), ("c", "b")])
def test_filling_one_column_leaves_the_next_in_no_doubt(db, order):
    make(db, UUID, 30, "b int DEFAULT 0")
    db.run("ALTER TABLE t ADD c int DEFAULT 0")
    db.run("UPDATE t SET b = a, c = a WHERE a = 1")
    db.run("INSERT INTO t (a) VALUES (31)")
    for column in order:
        db.run("CALL schemaevo.backfill(%s, 'a', 7)", db.value(
            "SELECT id FROM schemaevo.seams WHERE column_name = %s", column))
    assert db.count("t", "b = a AND c = a") == 30


def test_nor_does_it_hide_what_the_application_wrote_there(db):
    make(db, UUID, 10, "c int DEFAULT 0, ADD b int DEFAULT 0")
    db.run("UPDATE t SET b = 0 WHERE a = 3")
    db.run("CALL schemaevo.backfill(%s, 'a', predicate => 'true')",
           db.value("SELECT min(id) FROM schemaevo.seams"))
    asks(db)


def test_a_rewrite_keeps_what_is_known_and_no_more(db):
    db.allow_all()
    widen = "ALTER TABLE t ALTER a TYPE bigint"
    for write, rewrite, is_known in each_table(db, [
            ("SELECT", widen, True),
            ("UPDATE t SET b = a WHERE a = 3", widen, True),
            ("UPDATE t SET b = 0 WHERE a = 3", widen, False),
            ("INSERT INTO t (a) VALUES (11)", widen, False),
            ("UPDATE t SET b = 10 WHERE a = 3",
             "ALTER TABLE t ALTER b TYPE bigint USING b % 10", False),
            ("SELECT", "ALTER TABLE t SET UNLOGGED", False)]):
        make(db, UUID, 10, "b int DEFAULT 0")
        db.run(write)
        db.run(rewrite)
        if is_known:
            db.run("INSERT INTO t (a) VALUES (11)")
            db.backfill("a")
            assert unfilled(db) == [11]
        else:
            asks(db)


def test_a_rewrite_of_partitions_keeps_what_is_known(db):
    db.run("CREATE TABLE t (id int, a int) PARTITION BY LIST (id);"
           "CREATE TABLE t1 PARTITION OF t FOR VALUES IN (1);"
           "CREATE TABLE t2 PARTITION OF t DEFAULT;"
           "INSERT INTO t VALUES (1, 1), (2, 2)")
    db.run("ALTER TABLE t ADD b int DEFAULT 0")
    db.run("ALTER TABLE t ALTER a TYPE bigint")
    db.backfill("a")
    assert unfilled(db) == []


def test_after_a_dump_a_default_needs_a_predicate(db):
    make(db, SERIAL, 10, "b int DEFAULT 0")
    db.run("INSERT INTO t (a) VALUES (11)")
    db.server.sql("DROP DATABASE IF EXISTS copy WITH (FORCE);"
                  "CREATE DATABASE copy")
    db.server.sql(db.server.run("pg_dump", db.name).stdout, "copy")
    copy = Conductor(db.server, "copy")
    db.others.append(copy)
    asks(copy)
    copy.backfill("a", predicate="true")
    assert unfilled(copy) == [11]
    assert copy.seam("status") == "closed"


def test_a_column_back_from_the_vault_does_not_make_new_rows_old(db):
    db.run("SELECT schemaevo.set_policy('drop_column', 'archive')")
    make(db, UUID, 10)
    db.run("INSERT INTO t (a, b) VALUES (11, NULL)")
    db.run("ALTER TABLE t DROP b")
    db.run("SELECT schemaevo.restore(id) FROM schemaevo.kept")
    db.backfill("a")
    assert unfilled(db) == [11]


def test_a_partial_predicate_leaves_a_converted_seam_open(db):
    make(db, SERIAL, 10, "b int DEFAULT 0")
    db.allow_all()
    db.run("ALTER TABLE t ALTER b TYPE bigint USING b - a")
    asks(db)
    db.backfill("-b", predicate="a <= 4")
    assert db.seam("status") == "open"
    db.backfill("-b", predicate="true")
    assert unfilled(db) == []
    assert db.seam("status") == "closed"


def narrow(db, key=SERIAL):
    db.allow_all()
    db.run(f"CREATE TABLE t ({key}, a int, b numeric(4, 2));"
           "INSERT INTO t (a, b) VALUES (1, 1.25), (2, 2.25), (3, 3)")
    db.run("ALTER TABLE t ALTER b TYPE int")


def test_a_narrowed_value_that_was_written_again_needs_a_predicate(db):
    narrow(db)
    db.run("UPDATE t SET b = 2 WHERE a = 2")
    asks(db, "ceil(old_value)")
    db.backfill("ceil(old_value)", predicate="a <> 2")
    assert db.run("SELECT b FROM t ORDER BY a") == [(2,), (2,), (3,)]


def test_a_narrowed_value_does_not_go_to_a_row_that_reuses_the_key(db):
    narrow(db)
    db.run("ALTER TABLE t ALTER b TYPE numeric")
    db.run("DELETE FROM t WHERE a = 2; INSERT INTO t VALUES (2, 2, 2)")
    db.backfill()
    assert db.run("SELECT b::text FROM t ORDER BY a") == [
        ("1.25",), ("2",), ("3",)]
    assert db.seam("status, old_rows, rows_filled") == ("closed", 2, 1)


def test_a_narrowed_row_that_cannot_be_found_keeps_the_seam_open(db):
    for key in each_table(db, [SERIAL, "id int"]):
        narrow(db, key)
        db.run("UPDATE t SET id = 20 WHERE a = 2")
        db.run("ALTER TABLE t ALTER b TYPE numeric")
        db.backfill()
        assert db.seam("status, rows_filled") == ("open", 1)


def test_an_archived_value_does_not_go_to_a_key_reused_before_the_seam(db):
    db.run("SELECT schemaevo.set_policy('drop_column', 'archive')")
    make(db, SERIAL, 3, "b int; UPDATE t SET b = a")
    db.run("ALTER TABLE t DROP b")
    db.run("DELETE FROM t WHERE a = 2; INSERT INTO t VALUES (2, 2)")
    db.run("ALTER TABLE t ADD b int")
    db.backfill()
    assert unfilled(db) == [2]
    assert db.seam("status") == "closed"


@pytest.mark.parametrize("add", [
    "b int DEFAULT 0", "b int DEFAULT 0, ALTER a TYPE bigint"])
def test_an_attempt_to_delete_a_new_row_does_not_make_it_old(db, add):
    for upkeep in each_table(db, ["SELECT FROM t FOR KEY SHARE",
                                  "VACUUM FREEZE t"]):
        make(db, UUID, 10, f"{add}; INSERT INTO t (a, b) VALUES (11, 0)")
        db.run("BEGIN; UPDATE t SET b = 1 WHERE false;"
               "DELETE FROM t WHERE a = 11; ROLLBACK")
        db.run(upkeep)
        if "ALTER" in add:
            asks(db)
        else:
            db.backfill("a")
            assert unfilled(db) == [11]


def test_nor_does_replaying_the_log(db):
    make(db, UUID, 10, "b int DEFAULT 0; INSERT INTO t (a, b) VALUES (11, 0)")
    db.run("CREATE TABLE u AS SELECT 1 AS a")
    db.run("ALTER TABLE u ADD b int DEFAULT 0, ALTER a TYPE bigint;"
           "INSERT INTO u VALUES (2, 0)")
    db.server.stop("immediate")
    db.server.start()
    again = db.session()
    with pytest.raises(errors.ObjectNotInPrerequisiteState,
                       match="needs a predicate"):
        again.backfill("a")
    again.run("CALL schemaevo.backfill(%s, 'a')",
              again.value("SELECT min(id) FROM schemaevo.seams"))
    assert unfilled(again) == [11]


def test_a_rewrite_does_not_count_a_new_row_in_place_of_a_filled_one(db):
    make(db, UUID, 10, "c int DEFAULT 0, ADD b int DEFAULT 0")
    db.run("UPDATE t SET b = a, c = 0 WHERE a = 3")
    db.run("CALL schemaevo.backfill(%s, 'a', predicate => 'true')",
           db.value("SELECT min(id) FROM schemaevo.seams"))
    db.run("INSERT INTO t (a, b) VALUES (11, 0)")
    db.run("ALTER TABLE t ALTER a TYPE bigint")
    asks(db)


def test_filling_a_later_column_does_not_discredit_the_bound(db):
    make(db, SERIAL, 10, "c int; INSERT INTO t (a, c) VALUES (11, 11)")
    db.run("ALTER TABLE t ADD b int")
    db.backfill("a")
    db.run("INSERT INTO t (a) VALUES (12); UPDATE t SET b = a WHERE a = 12")
    db.run("CALL schemaevo.backfill(%s, 'a')",
           db.value("SELECT min(id) FROM schemaevo.seams"))
    assert db.run("SELECT a FROM t WHERE c IS NULL") == [(12,)]


def test_an_old_row_that_the_sequence_has_overtaken_is_not_missed(db):
    for write in each_table(db, ["UPDATE t SET a = a WHERE id = 1000",
                                 "ALTER TABLE t ADD c serial"]):
        db.run("CREATE TABLE t (a int, id serial, PRIMARY KEY (a, id));"
               "INSERT INTO t VALUES (1, DEFAULT), (3, DEFAULT), (2, 1000)")
        db.run("ALTER TABLE t ADD b int")
        seam = db.seam("id")
        db.run(f"SELECT setval('t_id_seq', 1000); {write}")
        with pytest.raises(errors.ObjectNotInPrerequisiteState,
                           match="needs a predicate"):
            db.run("CALL schemaevo.backfill(%s, 'a')", seam)


def test_a_new_row_that_is_an_image_of_a_short_one_is_left_alone(db):
    make(db, "id int", 2)
    db.run("INSERT INTO t SELECT * FROM t")
    db.backfill("a")
    assert unfilled(db) == [1, 2]
    assert db.seam("status") == "closed"


def test_keys_that_a_restarted_sequence_gives_again_are_not_old(db):
    make(db, SERIAL, 3)
    db.run("TRUNCATE t RESTART IDENTITY")
    db.run("INSERT INTO t (a, b) SELECT generate_series(1, 5), NULL")
    asks(db)


def test_a_grant_on_the_sequence_is_not_taken_for_a_restart(db):
    make(db, SERIAL, 3)
    db.run("GRANT USAGE ON t_id_seq TO app; UPDATE t SET a = a")
    db.backfill("a")
    assert unfilled(db) == []
