"""Keeping and restoring on 1,000 partitions fits the default lock table."""

import pytest

from support.database import Database

pytestmark = pytest.mark.slow

PARTITIONS = 1000


def test_many_partitions(server):
    with Database.create(server) as db:
        for session in (db.owner, db.admin):
            session.run("SET statement_timeout = '10min'")
        db.owner.run("""
            CREATE TABLE event (id int PRIMARY KEY, spare int,
                                note text NOT NULL DEFAULT 'n')
                PARTITION BY LIST (id);
            CREATE INDEX ON event (note);""")
        for n in range(PARTITIONS):
            db.owner.run(f"CREATE TABLE event_{n} PARTITION OF event "
                         f"FOR VALUES IN ({n})")
        db.owner.run(
            f"INSERT INTO event SELECT generate_series(0, {PARTITIONS - 1})")

        db.owner.run("ALTER TABLE event DROP note")
        db.owner.run("ALTER TABLE event DROP spare")
        db.owner.fails("SE003", "UPDATE event_999 SET note = 'new'")
        assert len(db.kept_rows("public.event", "note")) == PARTITIONS

        db.admin.run("SELECT schemaevo.purge(%s, 'unwanted')",
                     db.kept_id("public.event", "spare"))
        restore = "SELECT schemaevo.restore(id) FROM schemaevo.kept"
        assert db.admin.value(restore) == (
            "restored column note of table public.event")

        db.owner.run("DROP TABLE event")
        assert db.admin.value(restore) == "restored table public.event"
        assert db.owner.value(
            "SELECT count(note) FROM event") == PARTITIONS
        assert db.owner.value("""
            SELECT count(*) FROM pg_partition_tree('event_note_idx')
            WHERE isleaf""") == PARTITIONS
