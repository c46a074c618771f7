"""No value is lost while a copy is unfinished. The server has no worker."""

import pytest

from harness import Server
from support.database import Database
from support.deferred import (BIG, ROWS, archive_by_default, assert_kept,
                              copy_one_batch, drop_note, is_complete,
                              leftovers, values_of)
from support.session import Background, wait_until


@pytest.fixture(scope="module")
def cluster(installation):
    with Server(installation, max_worker_processes=0,
                **{"schemaevo.small_table": "64kB"}) as server:
        yield server


@pytest.fixture
def values(db):
    """Those of big.note, which has been dropped and partly copied."""
    dropped = drop_note(db)
    copy_one_batch(db)
    return dropped


def test_a_small_table_is_copied_on_the_spot(db):
    archive_by_default(db)
    db.owner.run("ALTER TABLE item DROP note")
    assert is_complete(db) and leftovers(db) == []
    assert db.kept_rows("public.item", "note") == [{"id": 1, "note": "one"}]


def test_the_column_is_gone_and_the_copy_is_shown(db):
    values = drop_note(db)
    assert db.owner.columns("big") == ["id", "qty"]
    assert db.owner.run(
        "SELECT complete, progress FROM schemaevo.kept") == [(False, 0)]
    status = "SELECT value FROM schemaevo.status() WHERE item ^@ 'unfinished'"
    assert "note of public.big: 0% copied; warning: no worker" in (
        db.owner.value(status))
    db.owner.fails("42501", "CALL schemaevo.maintain()")
    db.admin.fails("25001", "SELECT 1; CALL schemaevo.maintain()")
    assert_kept(db, values)
    assert db.owner.values(status) == []


def test_a_rollback_leaves_nothing(db):
    db.owner.run(BIG)
    archive_by_default(db)
    values = values_of(db.owner)
    db.owner.run("BEGIN; ALTER TABLE big DROP note; DELETE FROM big; ROLLBACK")
    assert values_of(db.owner) == values
    assert db.kept() == [] and leftovers(db) == []


@pytest.mark.parametrize("script", [
    "UPDATE big SET qty = 0",
    "UPDATE big SET qty = 1; UPDATE big SET qty = 2; DELETE FROM big",
    "UPDATE big SET id = -id WHERE id % 3 = 0",
    "SET session_replication_role = replica; UPDATE big SET qty = 0",
    "BEGIN; DELETE FROM big; ROLLBACK",
    "BEGIN; SAVEPOINT s; UPDATE big SET qty = 0; ROLLBACK TO s;"
    " DELETE FROM big WHERE id % 2 = 0; COMMIT",
    "INSERT INTO big SELECT id, 0 FROM big"
    " ON CONFLICT (id) DO UPDATE SET qty = 0",
    "MERGE INTO big USING (SELECT id FROM big) AS s ON s.id = big.id"
    " WHEN MATCHED AND s.id % 2 = 0 THEN DELETE"
    " WHEN MATCHED THEN UPDATE SET qty = 0",
    "DELETE FROM big WHERE id > 8000; VACUUM big",
    "DELETE FROM big WHERE id % 2 = 0; VACUUM big;"
    " INSERT INTO big SELECT -id, 0 FROM big; UPDATE big SET qty = 1",
    "VACUUM (FREEZE, ANALYZE) big",
    # The new versions have the value too.
    "CREATE FUNCTION old() RETURNS trigger LANGUAGE plpgsql"
    " AS 'BEGIN RETURN OLD; END';"
    " CREATE TRIGGER old BEFORE UPDATE ON big FOR EACH ROW"
    " EXECUTE FUNCTION old();"
    " UPDATE big SET qty = 0; UPDATE big SET qty = 0 WHERE id % 2 = 0",
    "ALTER TABLE big ADD note text DEFAULT 'new'; UPDATE big SET note = 'x'",
    "ALTER TABLE big RENAME CONSTRAINT big_pkey TO other",
    "CREATE TABLE copy (LIKE big INCLUDING ALL);"
    " INSERT INTO copy TABLE big; VACUUM FULL copy",
    "CREATE INDEX CONCURRENTLY ON big (qty); REINDEX TABLE CONCURRENTLY big;"
    " REINDEX INDEX big_pkey",
])
def test_the_copy_goes_on_after(db, values, script):
    db.server.sql(script, db.name)
    assert not is_complete(db)
    assert_kept(db, values)


@pytest.mark.parametrize("script", [
    "TRUNCATE big",
    "ALTER TABLE big ALTER id TYPE bigint",
    "ALTER TABLE big ADD at float DEFAULT random()",
    "ALTER TABLE big DISABLE TRIGGER ALL; DELETE FROM big",
    "ALTER TABLE big ENABLE TRIGGER ALL",
    "DROP TABLE big",
    "CREATE TEMP TABLE loaded (); VACUUM FULL big",
    "CREATE TEMP TABLE loaded (); VACUUM (FULL)",
    "CREATE TEMP TABLE loaded (); CLUSTER big USING big_pkey",
    "CREATE TEMP TABLE loaded (); REINDEX TABLE big",
    "CREATE TEMP TABLE loaded (); REINDEX SCHEMA public",
    "SELECT 'DROP INDEX ' || relname FROM pg_class"
    " WHERE relname ^@ 'schemaevo_copy' \\gexec\n VACUUM FULL big",
    "SELECT format('DROP TRIGGER %I ON big', tgname) FROM pg_trigger"
    " WHERE tgname ^@ 'schemaevo_copy' LIMIT 1 \\gexec\n DELETE FROM big",
])
def test_the_owner_finishes_the_copy_by(db, values, script):
    db.owner.run("UPDATE big SET qty = 0 WHERE id % 5 = 0")
    db.server.sql(script, db.name, "app")
    assert is_complete(db)
    assert_kept(db, values)


@pytest.mark.parametrize("script", [
    "DROP TABLE big", "REINDEX SCHEMA public", "TRUNCATE big",
])
def test_a_role_without_the_right_copies_nothing(db, values, script):
    db.admin.run(f"CREATE ROLE {db.name} LOGIN")
    size = "SELECT pg_total_relation_size('schemaevo._kept_value')"
    before = db.admin.value(size)
    stranger = db.session(db.name)
    stranger.run("CREATE TEMP TABLE loaded ()")
    stranger.fails("42501", script)
    assert db.admin.value(size) == before


def test_a_tables_copies_share_a_fence(db, values):
    quantities = values_of(db.owner, column="qty")
    db.owner.run("ALTER TABLE big DROP qty; DELETE FROM big WHERE id % 2 = 0")
    assert db.owner.count("pg_index", "indrelid = 'big'::regclass") == 2
    db.admin.run("SELECT schemaevo.erase(%s, '{\"id\": 0}', 'finishes it')",
                 db.kept_id("public.big", "note"))
    db.session("app").fails("55000", "VACUUM FULL big")
    db.owner.run("DELETE FROM big")
    assert_kept(db, quantities, column="qty")
    assert_kept(db, values)


def test_a_new_fence_replaces_an_open_one(db, values):
    quantities = values_of(db.owner, column="qty")
    db.admin.run("SELECT schemaevo.purge(id, 'test') FROM schemaevo.kept")
    assert db.admin.count("schemaevo.status()", "item = 'finished copies'")
    db.owner.run("ALTER TABLE big DROP qty; DELETE FROM big")
    db.session("app").fails("55000", "VACUUM FULL big")
    assert_kept(db, quantities, column="qty")


def test_a_tool_that_has_read_the_fence_can_replay_it(db, values):
    definition = db.owner.value("SELECT indexdef FROM pg_indexes"
                                " WHERE indexname ^@ 'schemaevo_copy'")
    assert_kept(db, values)
    db.owner.run(definition)
    assert leftovers(db) == []


def test_a_deferred_constraint_does_not_stop_the_copy(db, values):
    db.owner.run("""
        UPDATE big SET qty = 1;
        ALTER TABLE big ADD FOREIGN KEY (qty) REFERENCES item
            INITIALLY DEFERRED""")
    db.owner.run("INSERT INTO big VALUES (0, 1); REINDEX TABLE big")
    assert_kept(db, values)


def test_a_statement_cannot_finish_the_copy_under_itself(db, values):
    db.admin.fails("55006", """
        UPDATE big SET qty = CASE WHEN id < 9000 THEN 0 ELSE schemaevo.erase(
            (SELECT id FROM schemaevo.kept), '{"id": 0}', 'test') END""")
    assert_kept(db, values)


def test_partitions_are_finished_apart(db):
    db.owner.run(SHAPES["partitions"][0])
    db.owner.run("UPDATE t SET c = md5(c)")
    db.owner.run("INSERT INTO t VALUES (-1, 'in a small partition')")
    archive_by_default(db)
    values = values_of(db.owner, "t", "c")
    db.owner.run("ALTER TABLE t DROP c")
    db.owner.run("ALTER TABLE t ADD c text")
    assert db.admin.count("schemaevo._deferred_copy") == 3
    db.owner.run("BEGIN; TRUNCATE mid")
    db.session("app").run("BEGIN; TRUNCATE high; ROLLBACK")
    db.owner.run("ROLLBACK")
    [seam] = db.admin.values("SELECT id FROM schemaevo.seams")
    db.admin.run("CALL schemaevo.backfill(%s, batch_size => 400)", seam)
    assert db.owner.count("t", "c IS NULL") == 0
    assert_kept(db, values, "public.t", "c")


@pytest.mark.slow
def test_a_value_that_is_too_large_stops_no_dump(db):
    db.owner.run("""
        CREATE TABLE t (id int PRIMARY KEY, c bytea);
        INSERT INTO t VALUES (1, repeat('a', 540000000)::bytea), (2, 'b')""")
    archive_by_default(db)
    db.owner.run("ALTER TABLE t DROP c")
    assert "then purge" in db.admin.fails("54000", "CALL schemaevo.maintain()")
    db.server.run("pg_dump", db.name)
    assert "WARNING:  a value of kept entry" in db.server.log.read_text()
    assert db.kept_rows("public.t", "c") == [{"id": 2, "c": "\\x62"}]
    db.admin.run("SELECT schemaevo.purge(id, 'test') FROM schemaevo.kept")
    db.owner.run("TRUNCATE t")


@pytest.mark.parametrize("rule", ["archive", "allow"])
def test_a_schema_is_dropped(db, values, rule):
    db.admin.run("SELECT schemaevo.set_policy('drop_table', %s)", rule)
    db.owner.run("DROP SCHEMA public CASCADE")
    assert_kept(db, values)


def test_a_dropped_table_comes_back_without_the_fence(db, values):
    db.owner.run("DROP TABLE big")
    for column in (None, "note"):
        assert "left off" not in db.admin.value(
            "SELECT schemaevo.restore(%s)", db.kept_id("public.big", column))
    assert leftovers(db) == []
    assert values_of(db.owner) == values


def test_a_move_to_another_tablespace(db, values):
    db.admin.run("SET allow_in_place_tablespaces = on")
    db.admin.run("CREATE TABLESPACE elsewhere LOCATION ''")
    db.admin.run("ALTER TABLE big SET TABLESPACE elsewhere")
    assert_kept(db, values)


@pytest.mark.parametrize("emptied", [False, True])
@pytest.mark.parametrize("statement", [
    "VACUUM FULL big", "CLUSTER big USING big_pkey",
    "REINDEX INDEX {fence}", "REINDEX INDEX CONCURRENTLY {fence}",
    "DROP INDEX CONCURRENTLY {fence}",
])
def test_a_new_connection_is_told_what_to_call(db, values, statement, emptied):
    if emptied:
        db.owner.run("DELETE FROM big")
    [fence] = db.admin.values(
        "SELECT relname FROM pg_class WHERE relname ^@ 'schemaevo_copy'")
    error = db.session("app").fails("55000", statement.format(fence=fence))
    assert "schemaevo.maintain()" in error.splitlines()[0]
    assert_kept(db, values)
    db.session("app").run("VACUUM FULL big")


def test_pg_repack_is_told_what_to_call(db, values):
    if not db.server.installation.has_extension("pg_repack"):
        pytest.skip("pg_repack is not installed for this server")
    db.admin.run("CREATE EXTENSION pg_repack")
    repack = ("pg_repack", "--no-kill-backend", "-t", "big", db.name)
    old_file = db.owner.value("SELECT pg_relation_filenode('big')")
    assert "schemaevo.maintain()" in db.server.run(*repack, check=False).stderr
    assert db.owner.value("SELECT pg_relation_filenode('big')") == old_file
    assert_kept(db, values)
    db.server.run(*repack)
    assert db.owner.value("SELECT pg_relation_filenode('big')") != old_file


@pytest.mark.parametrize("options", [[], ["--inserts", "--rows-per-insert=9"],
                                     ["--username=app"]])
def test_a_dump_has_the_values_and_no_machinery(db, values, options):
    db.owner.run("UPDATE big SET qty = 0 WHERE id % 2 = 0")
    dump = db.server.run("pg_dump", *options, db.name).stdout
    assert not is_complete(db)
    for word in ("schemaevo_copy", "copy_guard", "copy_fence", "_deferred"):
        assert word not in dump
    with Database.create(db.server, guarded=False) as loaded:
        db.server.sql(dump, loaded.name)
        assert is_complete(loaded) and leftovers(loaded) == []
        loaded.admin.run("SELECT schemaevo.restore(id) FROM schemaevo.kept")
        assert values_of(loaded.owner) == values


def test_a_dump_without_the_table_waits_for_its_lock(db, values):
    db.owner.run("BEGIN; LOCK big")
    dump = Background(lambda: db.server.run("pg_dump", "-T", "big", db.name))
    wait_until(lambda: db.admin.count(
        "pg_stat_activity", "query ~ 'dumped_rows' AND"
        " wait_event_type = 'Lock'"))
    db.owner.run("COMMIT")
    dump.finish()


def test_the_off_mode_sees_a_drop_that_it_has_waited_for(db):
    db.owner.run(BIG)
    archive_by_default(db)
    values = values_of(db.owner)
    loader = db.session("postgres")
    loader.run("SET schemaevo.mode = off")
    db.owner.run("BEGIN; ALTER TABLE big DROP note")
    loading = Background(lambda: loader.run(
        "ALTER TABLE big DISABLE TRIGGER ALL; DELETE FROM big"))
    db.admin.wait_for(loader, "Lock")
    db.owner.run("COMMIT")
    loading.finish()
    assert_kept(db, values)


def test_a_strangers_dump_does_not_touch_the_table(db, values):
    db.admin.run("CREATE ROLE stranger LOGIN")
    db.owner.run("BEGIN; LOCK big")
    assert db.session("stranger").count(
        "schemaevo.dumped_rows()", "stored = '_kept_value'") == 0
    db.owner.run("COMMIT")


def test_an_old_snapshot_after_a_rewrite(db, values):
    """A dump can't follow the values to the vault, and other readers do."""
    old = db.session("postgres")
    old.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
    db.admin.run("VACUUM FULL big")
    assert old.count("schemaevo.kept, schemaevo.kept_rows(id)") == len(values)
    old.fails("40001", "SELECT schemaevo.dumped_rows()")


@pytest.mark.parametrize("level", ["READ COMMITTED", "REPEATABLE READ"])
@pytest.mark.parametrize("call", ["restore(id)", "purge(id, 'test')"])
def test_restore_and_purge_leave_no_value(db, call, level):
    values = drop_note(db)
    old = db.session("postgres")
    old.run(f"BEGIN ISOLATION LEVEL {level}; SELECT 1")
    copy_one_batch(db)
    old.run(f"SELECT schemaevo.{call} FROM schemaevo.kept; COMMIT")
    assert db.kept() == []
    assert db.admin.count("schemaevo._kept_value") == 0
    assert db.admin.count("schemaevo._deferred_copy", "layout NOTNULL") == 0
    if call.startswith("restore"):
        assert values_of(db.owner) == values
    db.session("app").run("VACUUM FULL big")


def test_erase(db, values):
    db.owner.run("UPDATE big SET qty = 0")
    assert db.admin.value(
        "SELECT schemaevo.erase(id, %s, 'asked') FROM schemaevo.kept",
        f'{{"id": {ROWS}}}') == 1
    assert db.admin.count("schemaevo._deferred_row") == 0
    assert_kept(db, values[:-1])


def test_a_reused_key_gets_no_old_value(db, values):
    db.owner.run(f"DELETE FROM big WHERE id = {ROWS};"
                 f"INSERT INTO big VALUES ({ROWS}, 0)")
    db.admin.run("SELECT schemaevo.restore(id) FROM schemaevo.kept")
    assert values_of(db.owner) == values[:-1]


def test_stored_bytes_do_not_get_past_a_new_constraint(db):
    archive_by_default(db)
    db.owner.run("CREATE DOMAIN size AS float8;"
                 "CREATE TABLE t (id int PRIMARY KEY, c size[]);"
                 + FILL.format("'{NaN}'") + "ALTER TABLE t DROP c;"
                 "ALTER DOMAIN size ADD CHECK (VALUE < 9)")
    assert not is_complete(db)
    assert "violates check" in db.admin.value(
        "SELECT schemaevo.restore(id) FROM schemaevo.kept")


def test_a_writer_that_began_before_the_drop(db):
    db.owner.run(BIG)
    archive_by_default(db)
    values = values_of(db.owner)
    writer = db.session("app")
    writer.run("BEGIN ISOLATION LEVEL SERIALIZABLE; SELECT 1")
    db.owner.run("ALTER TABLE big DROP note")
    writer.run("DELETE FROM big WHERE id % 2 = 0")
    copy_one_batch(db)
    writer.run("DELETE FROM big; COMMIT")
    assert_kept(db, values)


def test_maintain_waits_for_a_lock_outside_the_queue(db, values):
    db.owner.run("BEGIN; LOCK big")
    db.admin.run("SET lock_timeout = '50ms'")
    db.admin.fails("55P03", "CALL schemaevo.maintain()")
    caller = db.session("postgres")
    call = Background(lambda: caller.run("CALL schemaevo.maintain()"))
    db.admin.wait_for(caller, "Extension")
    assert db.admin.count("pg_locks", "NOT granted") == 0
    db.owner.run("COMMIT")
    call.finish()
    assert_kept(db, values)


def test_maintain_does_not_outwait_a_reader(db, values):
    db.owner.run("BEGIN; SELECT FROM big LIMIT 1")
    db.admin.run("CALL schemaevo.maintain()")
    assert is_complete(db) and leftovers(db) != []
    assert "still has the copy's index" in db.admin.notices[-1]
    db.owner.run("UPDATE big SET qty = 0; COMMIT")
    assert_kept(db, values)


def test_the_extension_can_be_dropped_before_the_fence_has_gone(db, values):
    db.admin.run("SELECT schemaevo.purge(id, 'test') FROM schemaevo.kept")
    assert leftovers(db) != []
    db.admin.run("DROP EXTENSION schemaevo")
    db.owner.run("UPDATE big SET qty = 0")
    assert db.owner.count("pg_index", "indrelid = 'big'::regclass") == 1


def test_archive_takes_a_retired_column_out(db):
    db.owner.run(BIG)
    values = values_of(db.owner)
    db.owner.run("ALTER TABLE big DROP note")
    archive = f"SELECT schemaevo.archive({db.kept_id('public.big', 'note')})"
    db.owner.fails("42501", archive)
    assert db.admin.value(archive) == (
        "archived column note of table public.big")
    assert db.owner.columns("big") == ["id", "qty"]
    assert "already" in db.admin.value(archive)
    assert not is_complete(db)
    assert db.admin.log()[-1] == ("archive", "applied")
    db.owner.run("DELETE FROM big")
    assert_kept(db, values)


def test_only_a_column_can_be_archived(db):
    db.owner.run("DROP TABLE item")
    db.admin.fails("42809", "SELECT schemaevo.archive(id) FROM schemaevo.kept")


FILL = "INSERT INTO t SELECT n, {} FROM generate_series(1, 3000) AS n;"
MOOD = "CREATE TYPE mood AS ENUM ('sad', 'so, \"so\"');"

# A table with the column c, and what happens once that has been dropped.
SHAPES = {
    "missing values": (
        "CREATE TABLE t (n int, m int);" + FILL.format("n") + """
        ALTER TABLE t ADD id int DEFAULT 7, ADD c text DEFAULT 'old';
        UPDATE t SET c = nullif(n % 2, 0) WHERE n % 3 = 0""",
        "UPDATE t SET m = 0 WHERE n % 5 = 0"),
    "an enum": (
        MOOD + "CREATE TABLE t (id int PRIMARY KEY, c mood);"
        + FILL.format("(enum_range(NULL::mood))[n % 3]"),
        "UPDATE t SET id = -id WHERE id < 9; DROP TYPE mood"),
    "an array of one": (
        MOOD + "CREATE TABLE t (id int PRIMARY KEY, c mood[]);"
        + FILL.format("enum_range(NULL::mood) || NULL::mood"),
        "DROP TYPE mood"),
    "a renamed label": (
        MOOD + "CREATE TABLE t (id int PRIMARY KEY, c mood);"
        + FILL.format("'sad'"),
        "ALTER TYPE mood RENAME VALUE 'sad' TO 'blue'"),
    "a domain": (
        "CREATE DOMAIN cash AS numeric(9, 2);"
        "CREATE TABLE t (id int PRIMARY KEY, c cash);" + FILL.format("n"),
        "DROP DOMAIN cash"),
    "a range": (
        "CREATE TYPE span AS RANGE (subtype = float8);"
        "CREATE TABLE t (id int PRIMARY KEY, c span[]);"
        + FILL.format("ARRAY[span(n, 1e9)]"),
        "DROP TYPE span"),
    "an extension's type": (
        "CREATE EXTENSION hstore;"
        "CREATE TABLE t (id int PRIMARY KEY, c hstore);"
        + FILL.format("hstore('n', n::text)"),
        "DROP EXTENSION hstore"),
    "times": (
        "CREATE TABLE t (id int PRIMARY KEY, c timestamptz);"
        + FILL.format("to_timestamp(n * 1e5)"),
        "SET TimeZone = 'Asia/Kolkata'; SET DateStyle = German; TRUNCATE t"),
    "no key": (
        "CREATE TABLE t (id int, c float8, d text);"
        + FILL.format("CASE WHEN n > 1 THEN n / 3.0 ELSE 'NaN' END, n % 2"),
        "UPDATE t SET d = 'new'; ALTER TABLE t DROP d"),
    "its own key": (
        "CREATE TABLE t (c int PRIMARY KEY, id int);" + FILL.format("n"),
        "DELETE FROM t"),
    "partitions": (
        """CREATE TABLE t (id int PRIMARY KEY, c text) PARTITION BY RANGE (id);
        CREATE TABLE low (c text, id int NOT NULL);
        ALTER TABLE t ATTACH PARTITION low FOR VALUES FROM (0) TO (1000);
        CREATE TABLE mid PARTITION OF t FOR VALUES FROM (1000) TO (2000);
        CREATE TABLE high PARTITION OF t FOR VALUES FROM (2000) TO (4000);
        CREATE TABLE rest PARTITION OF t DEFAULT;""" + FILL.format("n"),
        "UPDATE t SET id = id + 3000 WHERE id % 2 = 0; DROP TABLE mid;"
        " ALTER TABLE t DETACH PARTITION low; DELETE FROM low"),
    "children": (
        "CREATE TABLE t (id int PRIMARY KEY, c text);" + FILL.format("n")
        + "CREATE TABLE child () INHERITS (t); INSERT INTO child TABLE t",
        "DELETE FROM t WHERE id < 99; ALTER TABLE child RENAME TO kid"),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_the_result_is_that_of_a_copy_under_the_lock(cluster, shape):
    before, after = SHAPES[shape]
    results = []
    for small_table in ("1GB", "0"):
        with Database.create(cluster) as db:
            db.admin.run(f"ALTER DATABASE {db.name}"
                         f" SET schemaevo.small_table = '{small_table}'")
            db.disconnect()
            archive_by_default(db)
            db.admin.run("SELECT schemaevo.open_window('app', '1h', 'test')")
            db.owner.run(before)
            db.owner.run("ALTER TABLE t DROP c")
            assert is_complete(db) == (small_table == "1GB")
            db.owner.run(after)
            results.append(db.kept_rows("public.t", "c"))
            assert_kept(db, results[0], "public.t", "c")
    assert len(results[0]) >= 2000


@pytest.mark.parametrize("table", [
    "UNLOGGED TABLE t (id int PRIMARY KEY, c int)",
    "TABLE t (id int PRIMARY KEY, c regclass)",
    "TABLE t (id int, c int, d item[])",
])
def test_what_cannot_wait_is_copied_under_the_lock(db, table):
    db.owner.run(f"CREATE {table};" + FILL.format("n"))
    archive_by_default(db)
    db.owner.run("ALTER TABLE t DROP c")
    assert is_complete(db) and leftovers(db) == []
    assert len(db.kept_rows("public.t", "c")) == 3000
