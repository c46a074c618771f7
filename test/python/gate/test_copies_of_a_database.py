"""A decision is for the database in which it was made, and its standbys."""

from harness import Server
from support.database import ITEM, OWNER, Database
from support.session import wait_until

RENAME = "ALTER TABLE item RENAME qty TO amount"
NARROW = "ALTER TABLE item ALTER id TYPE smallint"
WINDOW = f"SELECT schemaevo.open_window('{OWNER}', '1 hour', 'a deploy')"


def copy_of(db):
    db.disconnect()
    return Database.create(db.server, guarded=False,
                           options=f"TEMPLATE {db.name}")


def test_a_copy_has_no_use_of_an_approval(db):
    approved = db.owner.held(RENAME)
    db.approve(approved)
    waiting = db.owner.held(NARROW)

    with copy_of(db) as copy:
        assert copy.owner.values("SELECT status FROM schemaevo.proposals"
                                 " ORDER BY id") == ["expired", "pending"]
        assert "expired" in copy.admin.fails(
            "55000", "SELECT schemaevo.apply(%s)", approved)
        copy.admin.run(f"BEGIN; SELECT schemaevo.reject({waiting}); ROLLBACK")
        again = copy.owner.held(RENAME)
        assert again != approved

        # Its own decisions count, and revive none of the original's.
        copy.approve(waiting)
        copy.owner.run(NARROW)
        assert copy.owner.held(RENAME) == again
    db.owner.run(RENAME)


def test_a_copy_has_no_open_window(db):
    db.admin.run(WINDOW)
    with copy_of(db) as copy:
        assert copy.admin.count("schemaevo.windows") == 0
        copy.owner.held(RENAME)
        copy.admin.run("SELECT schemaevo.open_window('postgres', '1h', 'x')")
        copy.owner.held(RENAME)
        copy.admin.run(WINDOW)
        copy.owner.run(RENAME)
        with copy_of(copy) as second:
            second.owner.held(NARROW)
    db.owner.run(RENAME)


def test_a_dump_of_a_copy_revives_neither(db):
    db.approve(db.owner.held(RENAME))
    db.admin.run(WINDOW)
    with (copy_of(db) as copy,
          Database.create(db.server, guarded=False) as restored):
        db.server.sql(db.server.run("pg_dump", copy.name).stdout,
                      restored.name)
        restored.owner.held(RENAME)


def test_a_copy_can_restore_what_needs_a_decision(db):
    db.migrate("ALTER TABLE item ALTER note TYPE varchar(1)"
               " USING left(note, 1)")
    with copy_of(db) as copy:
        copy.admin.run("SELECT schemaevo.restore(id) FROM schemaevo.kept")
        assert copy.owner.value("SELECT note FROM item") == "one"


def test_a_promoted_standby_honours_both(installation):
    standby = Server(installation)
    try:
        with Server(installation) as primary, Database.create(primary) as db:
            db.owner.run(ITEM)
            db.admin.run("SELECT schemaevo.approve(%s)", db.admin.held(RENAME))
            db.admin.run(WINDOW)
            standby.init_as_standby(primary)
            standby.start()
            with Database(standby, db.name) as promoted:
                assert promoted.admin.value("SELECT pg_promote()")
                wait_until(lambda: not promoted.admin.value(
                    "SELECT pg_is_in_recovery()"))
                promoted.admin.run(RENAME)
                promoted.owner.run(NARROW)
    finally:
        standby.remove()
