"""pg_partman's retention, with partitions that are kept for a while."""

import pytest

RUN = "SELECT partman.run_maintenance()"


@pytest.fixture
def partman(db):
    """The owner's rows 0 to 49 in partitions of ten, two past retention."""
    if not db.server.installation.has_extension("pg_partman"):
        pytest.skip("pg_partman is not installed for this server")
    db.admin.run("""
        CREATE SCHEMA partman;
        CREATE EXTENSION pg_partman SCHEMA partman;
        GRANT ALL ON SCHEMA partman TO app;
        GRANT ALL ON ALL TABLES IN SCHEMA partman TO app;""")
    db.owner.run("""
        CREATE TABLE event (id int NOT NULL) PARTITION BY RANGE (id);
        SELECT partman.create_parent(
            'public.event', 'id', p_interval => '10',
            p_type => CASE WHEN extversion ^@ '4.' THEN 'native'
                           ELSE 'range' END)
        FROM pg_extension WHERE extname = 'pg_partman';
        INSERT INTO event SELECT generate_series(0, 49);
        UPDATE partman.part_config
        SET retention = '25', retention_keep_table = false;""")
    return db


def warnings(session):
    return session.values(
        "SELECT value FROM schemaevo.status() WHERE item = 'held partition'")


def mend(db):
    """The job is stopped, and status() has the calls that let it go on."""
    assert "schemaevo.approve(" in db.owner.fails("P0001", RUN)
    assert db.owner.value("SELECT to_regclass('event_p80')") is None
    [advice] = warnings(db.owner)
    assert "public.event " in advice and "no new partitions" in advice
    db.admin.run(advice[advice.index("SELECT"):])

    db.owner.run(RUN)
    assert db.owner.run("""
        SELECT min(id), to_regclass('event_p80')::text
        FROM event""") == [(20, "event_p80")]
    assert warnings(db.admin) == [] and db.pending() == []


def test_partitions_are_kept_for_a_while(partman):
    db = partman
    mend(db)
    db.admin.run("CALL schemaevo.maintain()")
    assert len(db.kept_rows("public.event_p0")) == 10
    db.admin.run("""
        UPDATE schemaevo._kept SET kept_at = kept_at - interval '31 days'
        WHERE table_name = 'public.event_p0'""")
    db.admin.run("CALL schemaevo.maintain()")
    assert db.kept() == [("table", "public.event_p10", None)]

    db.admin.run("SELECT schemaevo.restore(id) FROM schemaevo.kept")
    assert db.owner.value("SELECT min(id) FROM event") == 10


def test_a_held_move_to_another_schema_shows_too(partman):
    partman.owner.run("""
        CREATE SCHEMA old;
        UPDATE partman.part_config SET retention_schema = 'old'""")
    mend(partman)
    assert partman.owner.count("old.event_p0") == 10


def test_only_those_concerned_see_the_warning(partman):
    partman.admin.run("CREATE ROLE stranger LOGIN")
    partman.owner.fails("P0001", RUN)
    assert len(warnings(partman.admin)) == 1
    assert warnings(partman.session("stranger")) == []
