"""What can happen to a statement while it waits outside the queue."""

import os
import signal
import threading
import time
from contextlib import contextmanager, suppress
from functools import partial

import pytest

from support.session import Background, raises, wait_until

ADD = "ALTER TABLE item ADD extra int"


def holding(db, sql):
    """A session whose open transaction has run this."""
    session = db.session("app")
    session.run(f"BEGIN; {sql}")
    return session


def start(db, session, sql, event="virtualxid"):
    work = Background(lambda: session.run(sql))
    db.admin.wait_for(session, event)
    return work


@contextmanager
def repeating(steps):
    """Runs each function over and over, in a thread of its own."""
    stop = threading.Event()

    def repeat(step):
        while not stop.is_set():
            step()

    threads = [Background(lambda step=step: repeat(step)) for step in steps]
    try:
        yield
    finally:
        stop.set()
    for thread in threads:
        thread.finish()


def test_a_cancel_that_comes_with_the_end_of_a_try_is_not_lost(db):
    reader = holding(db, "TABLE item")
    work = start(db, db.owner, ADD)
    os.kill(db.owner.pid, signal.SIGSTOP)
    try:
        # Not in SQL: the stopped backend may hold one of the server's locks.
        time.sleep(0.25)
        os.kill(db.owner.pid, signal.SIGINT)
    finally:
        os.kill(db.owner.pid, signal.SIGCONT)
    with raises("57014", "user request"):
        work.finish()
    reader.run("COMMIT")


def test_it_passes_a_queued_lock_to_undo_a_deadlock(db):
    """The server grants the lock, by reordering the queue."""
    db.owner.run("CREATE TABLE other (id int)")
    reader = holding(db, "TABLE item")
    migration = db.session("postgres")
    migration.run("SET deadlock_timeout = 50;"
                  "SET schemaevo.blocking_timeout = 0; BEGIN; LOCK other")
    locker = db.session("postgres")
    locker.run("SET deadlock_timeout = '1h'")
    locking = start(db, locker, "BEGIN; LOCK item; COMMIT", "Lock")
    reading = start(db, reader, "TABLE other; COMMIT", "Lock")
    migration.run("CREATE INDEX ON item (qty); COMMIT")
    reading.finish()
    locking.finish()


def test_blocking_timeout_counts_waiters_that_come_and_go(db):
    """The waits that it sees, one in each 200 ms, add up to less than that."""
    db.owner.run("CREATE TABLE other (id int)")
    holding(db, "TABLE item")
    impatient = [db.session("app") for _ in range(3)]
    for session in impatient:
        session.run("SET lock_timeout = 10")
    db.owner.run("SET schemaevo.blocking_timeout = 900;"
                 "SET lock_timeout = '15s'")
    db.owner.run("BEGIN; LOCK other; SAVEPOINT s")
    with repeating([partial(session.fails, "55P03", "TABLE other")
                    for session in impatient]):
        error = db.owner.fails("55P03", ADD)
    assert "blocking_timeout" in error


def test_blocking_timeout_counts_another_migration(db):
    db.owner.run("CREATE TABLE other (id int)")
    holding(db, "TABLE item")
    db.owner.run("SET schemaevo.blocking_timeout = 100")
    db.owner.run("BEGIN; ALTER TABLE other ADD x int")
    second = start(db, db.session("app"), "ALTER TABLE other ADD y int")
    assert "blocking_timeout" in db.owner.fails("55P03", ADD)
    second.finish()


def test_blocking_timeout_does_not_shorten_a_slice(db):
    reader = holding(db, "TABLE item")
    db.owner.run("SET schemaevo.blocking_timeout = 1;"
                 "SET schemaevo.lock_slice = '1min'")
    work = start(db, db.owner, ADD, "Lock")
    db.admin.run("SELECT pg_sleep(0.05)")
    assert db.admin.count("pg_locks", "locktype = 'relation' AND NOT granted")
    reader.run("COMMIT")
    work.finish()


@pytest.mark.parametrize("statement", [
    ADD, "ALTER TABLE item DROP note", "DROP TABLE item"])
def test_it_leaves_alone_a_table_that_has_lost_the_name(db, statement):
    db.admin.run("SELECT schemaevo.set_policy('drop_table', 'archive')")
    former = db.admin.value("SELECT 'item'::regclass::oid")
    swap = db.session("postgres")
    swap.run("BEGIN; TABLE item")
    work = start(db, db.owner, f"BEGIN; {statement}")
    swap.run("""
        SET LOCAL schemaevo.mode = off;
        ALTER TABLE item RENAME TO former;
        CREATE TABLE item (id int PRIMARY KEY, note text);
        ALTER TABLE item OWNER TO app;
        COMMIT; BEGIN; TABLE former""")
    work.finish()
    assert not db.admin.count(
        "pg_locks", f"relation = {former} AND pid = {db.owner.pid}")


def second_slice_is_over_twice(db, slice_ms):
    first = holding(db, "TABLE item")
    second = db.session("app")
    db.owner.run(f"SET schemaevo.lock_slice = {slice_ms}; BEGIN; LOCK other")
    blocked = start(db, db.session("app"), "TABLE other", "Lock")
    work = start(db, db.owner, f"{ADD}; ROLLBACK")
    second.run("BEGIN; TABLE item")
    first.run("COMMIT")
    seen = False
    with suppress(TimeoutError):
        seen = wait_until(lambda: db.admin.count("pg_locks", f"""
            pid = {db.owner.pid} AND locktype = 'relation' AND
            clock_timestamp() - waitstart > '{3 * slice_ms} ms'"""),
                          10 * slice_ms / 1000)
    second.run("COMMIT")
    work.finish()
    blocked.finish()
    return seen


def test_a_slice_grows_at_once_while_others_wait_for_the_transaction(db):
    """The first holder must end within ten slices, so a slow machine needs
    longer ones."""
    db.owner.run("CREATE TABLE other (id int);"
                 "SET schemaevo.blocking_timeout = 0")
    assert any(second_slice_is_over_twice(db, slice_ms)
               for slice_ms in (200, 1000, 4000))


def test_retried_work_does_not_keep_a_lock_that_it_has_released(db):
    """A target's change relies on that, to let a first sync catch up."""
    proposal = db.owner.held("ALTER TABLE item RENAME qty TO amount")
    reader = holding(db, "TABLE item")
    admin = db.session("postgres")
    admin.run("SET lock_timeout = '60s'")
    work = start(db, admin, f"BEGIN; SELECT schemaevo.apply({proposal})")
    reader.run("COMMIT")
    work.finish()
    assert admin.values("SELECT mode FROM pg_locks WHERE relation = "
                        "'item'::regclass") == ["AccessExclusiveLock"]


def test_status_outlives_the_role_of_a_waiting_statement(db):
    db.admin.run("CREATE ROLE leaver LOGIN SUPERUSER")
    reader = holding(db, "TABLE item")
    session = db.session("leaver")
    session.run("SET ROLE app")
    work = start(db, session, ADD)
    db.admin.run("DROP ROLE leaver")
    assert db.owner.value(
        "SELECT value FROM schemaevo.status() WHERE item ^@ 'waiting'"
    ).startswith(f"process {session.pid} wants AccessExclusiveLock")
    db.admin.run("SELECT pg_cancel_backend(%s)", session.pid)
    with raises("57014"):
        work.finish()
    reader.run("COMMIT")
