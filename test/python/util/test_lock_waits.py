"""Waiting for locks outside the queue. See also test/specs/*wait*.spec."""

import re
import threading
from contextlib import contextmanager

import pytest

from support.session import Background, wait_until

ADD = "ALTER TABLE item ADD extra int"


def reading(db, table="item", user="postgres"):
    """A session whose open transaction has read the table."""
    session = db.session(user)
    session.run(f"BEGIN; SELECT 'a secret' FROM {table} LIMIT 0")
    return session


@contextmanager
def waiting(db, session, sql):
    """The block starts once the statement is waiting outside the queue."""
    work = Background(lambda: session.run(sql))
    db.admin.wait_for(session, "virtualxid")
    yield
    work.finish()


def relation_locks(db, session):
    """On users' relations, held or queued for."""
    return db.admin.values("""
        SELECT relname FROM pg_locks JOIN pg_class ON oid = relation
        WHERE pid = %s AND relnamespace = 'public'::regnamespace""",
                           session.pid)


def test_the_error_names_the_blocker_and_keeps_its_query_private(db):
    reader = reading(db)
    first_line = (
        rf'canceling statement due to lock timeout: process {reader.pid} '
        r'\(role "postgres", idle in transaction, transaction age [\d.]+ s\) '
        r'blocks AccessExclusiveLock on relation "public.item"')
    for session, sees in (db.owner, False), (db.admin, True):
        session.run("SET lock_timeout = 20")
        error = session.fails("55P03", ADD)
        assert re.fullmatch(first_line, error.splitlines()[0])
        assert ("a secret" in error) == sees


def test_a_role_sees_the_query_of_its_own_session(db):
    reading(db, user="app")
    db.owner.run("SET lock_timeout = 20")
    assert "a secret" in db.owner.fails("55P03", ADD)


def test_status_shows_the_text_only_to_those_who_may_see_it(db):
    reader = reading(db)
    migration = db.session("postgres")
    item = "SELECT value FROM schemaevo.status() WHERE item ^@ 'waiting'"
    with waiting(db, migration, ADD):
        wait_until(lambda: db.admin.value(item).endswith(
            f"behind process {reader.pid}: {ADD}"))
        assert db.owner.value(item).startswith(
            f"process {migration.pid} (role postgres) wants "
            "AccessExclusiveLock on public.item")
        assert ADD not in db.owner.value(item)
        reader.run("COMMIT")
    assert db.admin.values(item) == []
    db.owner.run("ALTER TABLE item ADD another int")
    assert db.owner.values("SELECT lock_wait > '0' FROM schemaevo.changes "
                           "ORDER BY id") == [True, False]


@pytest.mark.parametrize("timeout", [50, 350])
def test_a_long_wait_is_in_the_server_log_once(db, timeout):
    reading(db)
    db.admin.run("SET log_lock_waits = on; SET deadlock_timeout = 10;"
                 f"SET lock_timeout = {timeout};"
                 "SET client_min_messages = log")
    db.admin.fails("55P03", ADD)
    assert len([notice for notice in db.admin.notices
                if "still waiting for AccessExclusiveLock" in notice]) == 1


def test_overlapping_transactions_do_not_starve_it(db):
    """Each lasts four slices, and at all times one has three or more left."""
    stop = threading.Event()

    def read(session):
        while not stop.is_set():
            session.run("SELECT pg_sleep(0.2) FROM item")

    readers = []
    for _ in range(6):
        session = db.session("app")
        readers.append(Background(lambda session=session: read(session)))
        db.admin.wait_for(session, "PgSleep")
        db.admin.run("SELECT pg_sleep(0.03)")
    try:
        db.owner.run("SET schemaevo.lock_slice = 50")
        db.owner.run(ADD)
    finally:
        stop.set()
    for reader in readers:
        reader.finish()
    assert "extra" in db.owner.columns("item")


def test_it_does_not_queue_behind_an_old_transaction(db):
    reader = reading(db)
    reader.run("SELECT pg_sleep(1.01)")
    application = db.session("app")
    application.run("SET lock_timeout = 1")
    work = Background(lambda: db.owner.run(ADD))
    wait_until(lambda: application.value("""
        SELECT wait_event = 'virtualxid' FROM item, pg_stat_activity
        WHERE pid = %s""", db.owner.pid))
    reader.run("COMMIT")
    work.finish()
    assert "extra" in db.owner.columns("item")


def queue_for_second_table(db, settings):
    """A migration that has locked "line", and is in the queue for "item"."""
    migration = db.session("postgres")
    migration.run(f"SET schemaevo.lock_slice = '1h'; {settings}")
    work = Background(lambda: migration.run(
        "ALTER TABLE line ADD FOREIGN KEY (item_id) REFERENCES item"))
    db.admin.wait_for(migration, "Lock")
    return work


def test_it_gives_way_to_a_transaction_that_locks_in_the_other_order(db):
    """However long the slice, and before the other's deadlock check."""
    db.owner.run("CREATE TABLE line (item_id int)")
    writer = db.session("postgres")
    writer.run("SET deadlock_timeout = '1h'; BEGIN; UPDATE item SET qty = 6")
    work = queue_for_second_table(db, "SET deadlock_timeout = 100")
    writer.run("INSERT INTO line VALUES (1); COMMIT")  # on stock, a deadlock
    work.finish()
    assert db.owner.count("pg_constraint", "contype = 'f'") == 1


def test_it_keeps_its_place_in_the_queue_for_a_second_table(db):
    db.owner.run("CREATE TABLE line (item_id int)")
    early, late = db.session("app"), db.session("app")
    early.run("BEGIN; DELETE FROM item WHERE false")
    work = queue_for_second_table(
        db, "SET deadlock_timeout = 20; SET lock_timeout = '20s'")
    queued = Background(
        lambda: late.run("BEGIN; DELETE FROM item WHERE false"))
    early.run("SELECT pg_sleep(0.5); COMMIT")
    work.finish()
    queued.finish()


def test_an_autovacuum_gives_way(server):
    server.sql("""
        ALTER SYSTEM SET autovacuum = on;
        ALTER SYSTEM SET autovacuum_naptime = 1;
        SELECT pg_reload_conf();
        CREATE TABLE slow WITH (
            fillfactor = 10, autovacuum_vacuum_cost_delay = 100,
            autovacuum_vacuum_cost_limit = 1) AS
        SELECT generate_series(1, 100000) AS id;""")
    wait_until(lambda: server.sql("""
        SELECT 1 FROM pg_locks JOIN pg_stat_activity USING (pid)
        WHERE relation = 'slow'::regclass AND query ^@ 'autovacuum'"""))
    server.sql("SET deadlock_timeout = 200; SET lock_timeout = '60s';"
               "ALTER TABLE slow ADD extra int")
    assert server.sql("SELECT lock_wait >= '200 ms' FROM schemaevo.changes"
                      ) == "t"


def test_a_widening_waits_for_its_views_with_no_lock(db):
    db.owner.run("CREATE VIEW stock AS SELECT qty FROM item")
    holder = db.session("app")
    holder.run("BEGIN; COMMENT ON VIEW stock IS 'locks only the view'")
    with waiting(db, db.owner, "ALTER TABLE item ALTER qty TYPE bigint"):
        assert relation_locks(db, db.owner) == []
        holder.run("COMMIT")
    assert db.owner.column_types("stock") == {"qty": "bigint"}


@pytest.mark.parametrize("statement", [
    "TRUNCATE item", "REINDEX TABLE item", "CLUSTER item USING item_pkey"])
def test_commands_that_fire_no_event_trigger(db, statement):
    reader = reading(db)
    with waiting(db, db.owner, statement):
        assert relation_locks(db, db.owner) == []
        reader.run("COMMIT")


@pytest.mark.parametrize("call", [
    "restore(%s)", "purge(%s, 'old')", "erase(%s, '{\"id\": 1}', 'asked')"])
def test_work_on_kept_data_waits_with_no_lock(db, call):
    db.owner.run("ALTER TABLE item DROP note")
    writer = db.session("app")
    writer.run("BEGIN; DELETE FROM item WHERE false")
    admin = db.session("postgres")
    entry = db.kept_id("public.item", "note")
    with waiting(db, admin, f"SELECT schemaevo.{call % entry}"):
        assert relation_locks(db, admin) == []
        writer.run("COMMIT")
    assert db.admin.run("""
        SELECT change_class, lock_wait > '0' FROM schemaevo.changes
        ORDER BY id OFFSET 1""") == [(call.split("(")[0], True)]


def test_a_restore_lets_go_of_its_table_to_wait_for_another(db):
    db.owner.run("""
        CREATE TABLE line (id int PRIMARY KEY, item_id int REFERENCES item);
        INSERT INTO line VALUES (1, 1);
        ALTER TABLE line DROP item_id""")
    writer = db.session("app")
    writer.run("BEGIN; DELETE FROM item WHERE false")
    admin = db.session("postgres")
    entry = db.kept_id("public.line", "item_id")
    restore = f"SELECT schemaevo.restore({entry})"

    admin.run("SET lock_timeout = 250")
    assert f"process {writer.pid}" in admin.fails("55P03", restore)
    admin.run("RESET lock_timeout")
    with waiting(db, admin, restore):
        assert relation_locks(db, admin) == []
        writer.run("COMMIT")
    assert db.owner.count("pg_constraint", "contype = 'f'") == 1
    assert db.owner.run("TABLE line") == [(1, 1)]
    assert db.kept() == []


def test_apply_waits_with_no_lock(db):
    proposal = db.owner.held("ALTER TABLE item RENAME qty TO amount")
    reader = reading(db)
    admin = db.session("postgres")
    admin.run("SET lock_timeout = '60s'")
    with waiting(db, admin, f"SELECT schemaevo.apply({proposal})"):
        assert relation_locks(db, admin) == []
        reader.run("COMMIT")
    assert db.admin.values("SELECT lock_wait > '0' FROM schemaevo.changes "
                           "WHERE outcome = 'applied'") == [True]


def test_a_patch_and_its_trial_wait_with_no_lock(db):
    db.owner.run("CREATE VIEW stock AS SELECT * FROM item")
    db.owner.run(ADD)
    admin = db.session("postgres")
    admin.run("SET lock_timeout = '60s'")
    for call in ("propose_patches((SELECT max(id) FROM schemaevo.changes))",
                 "apply_patch(id) FROM schemaevo.patches"):
        reader = reading(db, "stock")
        with waiting(db, admin, f"SELECT schemaevo.{call}"):
            assert db.owner.count("stock") == 1
            reader.run("COMMIT")
    assert "extra" in db.owner.columns("stock")


def test_a_scheduled_purge_skips_and_reports_a_locked_table(db):
    for table in "abc":
        db.owner.run(f"CREATE TABLE {table} (id int, x text);"
                     f"ALTER TABLE {table} DROP x")
    reader = reading(db, "b")
    purge = "SELECT schemaevo.purge_older_than('0 s', 'retention')"
    assert db.admin.value(purge) == 2
    [warning] = db.admin.notices
    assert "did not purge column x of table public.b" in warning
    assert f"process {reader.pid}" in warning
    assert db.kept() == [("column", "public.b", "x")]
    assert db.admin.value("SHOW lock_timeout") == "0"

    reader.run("COMMIT")
    assert db.admin.value(purge) == 1


def test_a_dropped_partition_leaves_the_referenced_table_alone(db):
    db.owner.run("""
        CREATE TABLE line (id int PRIMARY KEY, item_id int REFERENCES item)
            PARTITION BY RANGE (id);
        CREATE TABLE old PARTITION OF line FOR VALUES FROM (0) TO (10)
            PARTITION BY RANGE (id);
        CREATE TABLE older PARTITION OF old DEFAULT;
        INSERT INTO line VALUES (1, 1)""")
    db.admin.run("SELECT schemaevo.set_policy('drop_partition', 'archive')")
    db.owner.run("BEGIN; DROP TABLE old")
    assert "item" not in relation_locks(db, db.owner)
    db.owner.run("COMMIT")

    db.admin.run("SELECT schemaevo.restore(id) FROM schemaevo.kept")
    assert db.owner.run("TABLE line") == [(1, 1)]
    db.owner.fails("23503", "INSERT INTO line VALUES (2, 2)")
    db.owner.fails("23503", "DELETE FROM item")
