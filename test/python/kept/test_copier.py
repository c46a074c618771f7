"""The background worker finishes a copy, whatever happens to the server."""

import random
import threading

import pytest

from harness import Server
from support.database import Database
from support.deferred import (BIG, ROWS, archive_by_default, assert_kept,
                              copy_one_batch, drop_note, is_complete,
                              leftovers, values_of)
from support.session import Background, Session, wait_until

WORKERS = ("pg_stat_activity", "backend_type = 'schemaevo copier'")


def wait_for_the_end(db, values):
    wait_until(lambda: is_complete(db) and not leftovers(db)
               and not db.admin.count(*WORKERS))
    assert db.kept_rows("public.big", "note") == values


@pytest.fixture
def stalled(installation):
    """A database on a server of its own, which has no worker for now."""
    with Server(installation, max_worker_processes=0,
                wal_level="logical") as server:
        with Database.create(server) as database:
            yield database
        assert not server.faults()


def test_the_worker_finishes_and_ends(db):
    wait_for_the_end(db, drop_note(db))


def test_under_writers(db):
    db.owner.run(BIG)
    archive_by_default(db)
    values = values_of(db.owner)
    stop, writes = threading.Event(), []

    def write(session, parity):
        draw = random.Random(parity)
        while not stop.is_set():
            first = draw.randrange(ROWS)
            session.run("BEGIN;" + draw.choice([
                "UPDATE big SET qty = qty + 1", "UPDATE big SET id = -id",
                "DELETE FROM big"]) + f" WHERE id BETWEEN {first} AND"
                f" {first + 40} AND mod(id, 2) = {parity};"
                + draw.choice(["COMMIT", "COMMIT", "ROLLBACK"]))
            writes.append(parity)

    db.owner.run("BEGIN; ALTER TABLE big DROP note")
    sessions = [db.session("app") for _ in range(2)]
    writers = [Background(lambda p=parity: write(sessions[p], p))
               for parity in range(2)]
    try:
        for session in sessions:
            db.admin.wait_for(session, "Lock")
        db.owner.run("COMMIT")
        wait_for_the_end(db, values)
    finally:
        stop.set()
        for writer in writers:
            writer.finish()
    assert set(writes) == {0, 1}


def test_the_worker_queues_for_no_lock(db):
    db.owner.run(BIG)
    archive_by_default(db)
    values = values_of(db.owner)
    locker = db.session("app")
    db.owner.run("BEGIN; ALTER TABLE big DROP note")
    locking = Background(lambda: locker.run("BEGIN; LOCK big"))
    db.admin.wait_for(locker, "Lock")
    db.owner.run("COMMIT")
    locking.finish()

    wait_until(lambda: db.admin.count(
        WORKERS[0], WORKERS[1] + " AND wait_event_type = 'Extension'"
        " AND query LIKE 'kept entry % is 0_ copied'"))
    assert db.admin.count("pg_locks", "NOT granted") == 0
    assert db.admin.count("schemaevo.status()", "value ~ 'a worker is on it'")
    locker.run("COMMIT")
    wait_for_the_end(db, values)


def test_a_tool_sees_no_fence_after_its_commit(db):
    db.owner.run(BIG + "CREATE TABLE ar_internal_metadata ()")
    values = values_of(db.owner)
    db.owner.run("BEGIN; ALTER TABLE big DROP note; COMMIT")
    assert leftovers(db) == []
    assert db.kept_rows("public.big", "note") == values


def test_a_tools_commit_can_be_cancelled_without_an_error(db):
    db.owner.run(BIG + "CREATE TABLE ar_internal_metadata ()")
    values = values_of(db.owner)
    tool, reader = db.session("postgres"), db.session("app")
    tool.run("SET log_min_duration_statement = 0")  # it checks for interrupts
    tool.run("BEGIN; ALTER TABLE big DROP note")
    reading = Background(lambda: reader.run("BEGIN; TABLE big LIMIT 1"))
    db.admin.wait_for(reader, "Lock")
    committing = Background(lambda: tool.run("COMMIT"))
    db.admin.wait_for(tool, "Extension")
    tool.connection.cancel()
    committing.finish()
    reading.finish()
    reader.run("COMMIT")
    wait_for_the_end(db, values)


def test_a_statement_leaves_the_copy_to_the_worker(stalled):
    values = drop_note(stalled)
    stalled.disconnect()
    stalled.server.stop()
    stalled.server.configure(max_worker_processes=2)
    stalled.server.start()
    stalled.owner.run("BEGIN; DROP TABLE big; ROLLBACK")
    assert is_complete(stalled)
    assert_kept(stalled, values)


@pytest.mark.slow
def test_removing_the_fence_locks_nothing_on_a_standby(stalled):
    values = drop_note(stalled)
    standby = Server(stalled.server.installation, hot_standby_feedback="on",
                     max_standby_streaming_delay=-1)
    try:
        standby.init_as_standby(stalled.server)
        standby.start()
        with Database(standby, stalled.name) as db:
            db.owner.run("BEGIN; SELECT FROM big WHERE id = 1")
            call = Background(lambda: assert_kept(stalled, values))

            # It stays for a while, for transactions such as this one.
            wait_until(lambda: db.admin.count("pg_trigger", "tgenabled = 'D'"))
            db.admin.run("SELECT pg_sleep(1)")
            assert db.admin.count("pg_index", "NOT indislive") == 1
            call.finish()
            wait_until(lambda: not leftovers(db))
            assert db.owner.count("big") == ROWS
    finally:
        standby.remove()


def test_the_worker_gives_way_to_drop_database(cluster):
    with Database.create(cluster) as db:
        db.owner.run(BIG)
        archive_by_default(db)
        db.owner.run("BEGIN; ALTER TABLE big DROP note")
        reader = db.session("app")
        reading = Background(lambda: reader.run("BEGIN; TABLE big LIMIT 1"))
        db.admin.wait_for(reader, "Lock")
        db.owner.run("COMMIT")
        reading.finish()
        wait_until(lambda: is_complete(db))

        dropper = Session(cluster)
        dropping = Background(lambda: dropper.run(f"DROP DATABASE {db.name}"))
        wait_until(lambda: not db.admin.count(*WORKERS))
        assert leftovers(db) != []
    dropping.finish()
    dropper.close()


def test_the_next_ddl_after_a_crash_resumes(stalled):
    values = drop_note(stalled)
    copy_one_batch(stalled)
    stalled.owner.run("UPDATE big SET qty = 0 WHERE id % 2 = 0")
    stalled.session("app").run("BEGIN; DELETE FROM big")
    stalled.server.stop("immediate")
    stalled.disconnect()
    stalled.server.configure(max_worker_processes=2)
    stalled.server.start()

    stalled.owner.run("DELETE FROM big WHERE id % 3 = 0")
    assert not is_complete(stalled)
    stalled.owner.run("CREATE TABLE unrelated ()")
    wait_for_the_end(stalled, values)


def test_a_standby_has_the_values_and_takes_over(stalled):
    values = drop_note(stalled)
    copy_one_batch(stalled)
    stalled.owner.run("DELETE FROM big WHERE id % 2 = 0")
    standby = Server(stalled.server.installation)
    try:
        standby.init_as_standby(stalled.server)
        standby.configure(max_worker_processes=2)
        standby.start()
        with Database(standby, stalled.name) as db:
            assert db.kept_rows("public.big", "note") == values
            dump = standby.run("pg_dump", db.name).stdout
            db.admin.run("SELECT pg_promote()")
            db.owner.run("DELETE FROM big; CREATE TABLE unrelated ()")
            wait_for_the_end(db, values)
        with Database.create(standby, guarded=False) as loaded:
            standby.sql(dump, loaded.name)
            assert loaded.kept_rows("public.big", "note") == values
    finally:
        standby.remove()


def test_a_subscriptions_writes(installation):
    """An apply worker carries a dropped value over to a row's new version."""
    # The launcher and the apply worker take both slots.
    with (Server(installation, wal_level="logical") as source,
          Server(installation, max_worker_processes=2) as target,
          Database.create(source, guarded=False) as published,
          Database.create(target) as db):
        published.admin.run(BIG + "ALTER TABLE big DROP note;"
                            "CREATE PUBLICATION p FOR TABLE big")
        db.owner.run(BIG)
        values = values_of(db.owner)
        db.admin.run("CREATE SUBSCRIPTION s CONNECTION %s PUBLICATION p"
                     " WITH (copy_data = false)",
                     source.conninfo(published.name))
        wait_until(lambda: db.admin.count("pg_stat_subscription", "pid > 0"))
        archive_by_default(db)
        db.owner.run("ALTER TABLE big DROP note")

        published.admin.run("""
            UPDATE big SET qty = 0 WHERE id % 4 = 0;
            UPDATE big SET id = -id WHERE id % 8 = 0;
            DELETE FROM big WHERE id % 12 = 0""")
        wait_until(lambda: db.owner.count("big") == ROWS - ROWS // 12)
        assert not is_complete(db)
        assert db.kept_rows("public.big", "note") == values
        published.admin.run("TRUNCATE big")
        wait_until(lambda: is_complete(db))
        assert_kept(db, values)
