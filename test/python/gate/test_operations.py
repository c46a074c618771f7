"""Routine operations go on working in a guarded database."""

import psycopg2
import pytest

from harness import Server
from support.database import Database


@pytest.fixture(scope="module")
def cluster(installation):
    with Server(installation, max_prepared_transactions=2) as server:
        yield server


@pytest.fixture
def db(cluster):
    with Database.create(cluster) as database:
        database.owner.run("""
            CREATE TABLE item (id int PRIMARY KEY, qty int, note text);
            INSERT INTO item VALUES (1, 5, 'one'), (2, 6, 'two');""")
        yield database


def test_pgbench_initialises_twice(db):
    for options in (["-i"], ["-i", "--foreign-keys"], ["-t", "20"]):
        db.server.run("pgbench", "-U", "app", *options, db.name)
    assert db.kept() == [
        ("table", f"public.pgbench_{name}", None)
        for name in ("accounts", "branches", "history", "tellers")]
    assert len(db.kept_rows("public.pgbench_tellers")) == 10
    assert db.owner.value("SELECT count(*) FROM pgbench_history") == 20
    assert db.pending() == []


@pytest.fixture
def partman(db):
    """Rows 0 to 49 in partitions of ten, the oldest past their retention."""
    if not db.server.installation.has_extension("pg_partman"):
        pytest.skip("pg_partman is not installed for this server")
    db.admin.run("""
        CREATE SCHEMA partman;
        CREATE EXTENSION pg_partman SCHEMA partman;
        CREATE TABLE event (id int NOT NULL, note text)
            PARTITION BY RANGE (id);""")
    is_version_4 = db.admin.value("""
        SELECT extversion LIKE '4.%' FROM pg_extension
        WHERE extname = 'pg_partman'""")
    db.admin.run("""
        SELECT partman.create_parent('public.event', 'id', p_type => %s,
                                     p_interval => '10')""",
                 "native" if is_version_4 else "range")
    db.admin.run("""
        INSERT INTO event SELECT generate_series(0, 49), 'note';
        UPDATE partman.part_config
        SET retention = '25', retention_keep_table = false;""")
    return db


def test_partman_retention_with_the_manual_rules(partman):
    partman.admin.run("""
        SELECT schemaevo.set_policy('drop_partition', 'allow', 'public.event');
        SELECT schemaevo.set_policy('drop_table', 'allow', 'public.event_p*');
        """)
    partman.admin.run("CALL partman.run_maintenance_proc()")
    assert partman.admin.run("""
        SELECT min(id), to_regclass('event_p0'), to_regclass('event_p80')::text
        FROM event""") == [(20, None, "event_p80")]
    assert partman.kept() == []
    assert partman.pending() == []


def test_partman_retention_without_a_rule_loses_nothing(partman):
    try:
        partman.admin.run("SELECT partman.run_maintenance()")
    except psycopg2.Error as error:
        assert "schemaevo.approve(" in str(error)
    # If it detaches a partition first, that is archived like any table.
    assert partman.admin.values("""
        SELECT id FROM event UNION ALL
        SELECT (r ->> 'id')::int
        FROM schemaevo.kept, schemaevo.kept_rows(id) AS r
        ORDER BY 1""") == list(range(50))


def test_concurrent_index_commands(db):
    db.owner.run("ALTER TABLE item DROP note")
    valid = "SELECT indisvalid FROM pg_index WHERE indrelid = 'item'::regclass"
    for command, indexes in (
            ("CREATE UNIQUE INDEX CONCURRENTLY item_qty ON item (qty)", 2),
            ("REINDEX INDEX CONCURRENTLY item_qty", 2),
            ("REINDEX TABLE CONCURRENTLY item", 2),
            ("DROP INDEX CONCURRENTLY item_qty", 1)):
        # A new session has nothing cached, and may have more to write.
        db.session("app").run(command)
        assert db.owner.values(valid) == [True] * indexes


def test_detach_partition_concurrently(db):
    db.owner.run("""
        CREATE TABLE event (id int PRIMARY KEY, note text)
            PARTITION BY RANGE (id);
        CREATE TABLE old PARTITION OF event FOR VALUES FROM (0) TO (10);
        INSERT INTO event VALUES (1, 'one');""")
    db.owner.run("ALTER TABLE event DROP note")
    db.owner.run("ALTER TABLE event DETACH PARTITION old CONCURRENTLY")
    assert db.owner.run("SELECT id FROM event") == []
    assert db.owner.run("SELECT id, note FROM old") == [(1, "one")]
    db.owner.fails("SE003", "UPDATE old SET note = 'new'")


def test_refresh_materialized_view_concurrently(db):
    db.owner.run("""
        CREATE MATERIALIZED VIEW total AS SELECT id, qty FROM item;
        CREATE UNIQUE INDEX ON total (id);
        UPDATE item SET qty = qty * 10;""")
    db.owner.run("REFRESH MATERIALIZED VIEW CONCURRENTLY total")
    assert db.owner.values("SELECT qty FROM total ORDER BY id") == [50, 60]
    assert db.admin.log() == []


def test_prepared_transaction(db):
    rename = "ALTER TABLE item RENAME qty TO amount"
    db.approve(db.owner.held(rename))
    status = "SELECT status FROM schemaevo.proposals"
    prepare = f"""
        BEGIN; {rename}; ALTER TABLE item DROP note;
        PREPARE TRANSACTION 'migration'"""

    db.owner.run(prepare)
    db.owner.run("ROLLBACK PREPARED 'migration'")
    assert db.admin.value(status) == "approved"
    assert db.kept() == []

    db.owner.run(prepare)
    db.session("app").run("COMMIT PREPARED 'migration'")
    assert db.admin.value(status) == "applied"
    assert db.kept() == [("column", "public.item", "note")]
    assert db.owner.values("SELECT amount FROM item ORDER BY id") == [5, 6]


def test_temporary_tables_of_a_role_without_grants(db):
    db.admin.run("CREATE ROLE visitor LOGIN")
    visitor = db.session("visitor")
    for statement in (
            "CREATE TEMP TABLE item (id int PRIMARY KEY, a text, b numeric)",
            "ALTER TABLE item RENAME a TO c",
            "ALTER TABLE item ALTER b TYPE int",
            "ALTER TABLE item DROP CONSTRAINT item_pkey, DROP c"):
        visitor.run(statement)
    assert visitor.columns("item") == ["id", "b"]
    visitor.run("DROP TABLE item")
    visitor.run("CREATE TEMP TABLE brief (id int) ON COMMIT DROP")
    visitor.run("CREATE TEMP TABLE last AS SELECT 1 AS id")
    visitor.run("DISCARD ALL")
    assert (db.admin.log(), db.kept()) == ([], [])
    assert db.owner.columns("item") == ["id", "qty", "note"]


@pytest.fixture(scope="module")
def gadget(installation):
    """An extension whose update does all that the gate would hold."""
    files = {
        "gadget.control": "default_version = '1'",
        "gadget--1.sql": """
            CREATE TABLE gadget (id int PRIMARY KEY, a text, b text, c bigint);
            CREATE TABLE gadget_old (id int);
            INSERT INTO gadget VALUES (1, 'a', 'b', 3);""",
        "gadget--1--2.sql": """
            ALTER TABLE gadget RENAME a TO z;
            ALTER TABLE gadget DROP b, ALTER c TYPE int;
            ALTER TABLE gadget DROP CONSTRAINT gadget_pkey;
            DROP TABLE gadget_old;""",
    }
    for name, text in files.items():
        (installation.sharedir / "extension" / name).write_text(text)


def test_another_extension_and_its_tables(db, gadget):
    db.admin.run("CREATE EXTENSION gadget")
    db.admin.run("ALTER EXTENSION gadget UPDATE TO '2'")
    assert db.admin.columns("gadget") == ["id", "z", "c"]
    db.admin.run("DROP EXTENSION gadget")
    assert db.admin.value("SELECT to_regclass('gadget')") is None
    assert (db.admin.log(), db.kept()) == ([], [])


def test_dropping_an_extension_keeps_columns_of_its_types(db):
    db.owner.run("CREATE EXTENSION citext VERSION '1.4'")
    db.owner.run("ALTER TABLE item ADD tag citext")
    db.owner.run("UPDATE item SET tag = 'Tag' WHERE id = 1")
    db.owner.run("ALTER EXTENSION citext UPDATE")
    db.owner.fails("2BP01", "DROP EXTENSION citext")
    db.migrate("DROP EXTENSION citext CASCADE")
    assert db.kept_rows("public.item", "tag") == [{"id": 1, "tag": "Tag"}]
    db.owner.run("CREATE EXTENSION citext")


def test_dropping_and_creating_this_extension_in_one_connection(db):
    rename = "ALTER TABLE item RENAME qty TO amount"
    db.admin.run("SELECT schemaevo.set_policy('rename_column', 'deny')")
    for session in (db.admin, db.owner):
        session.fails("SE002", rename)

    db.admin.run("DROP EXTENSION schemaevo")
    db.owner.run("ALTER TABLE item DROP note")
    assert db.owner.columns("item") == ["id", "qty"]

    db.admin.run("CREATE EXTENSION schemaevo")
    db.admin.held(rename)
    db.approve(db.owner.held(rename))
    db.owner.run(rename)
    assert db.admin.log() == [("rename_column", outcome)
                              for outcome in ("held", "held", "applied")]


@pytest.mark.parametrize("statement", [
    "ALTER TABLE item DROP note",
    "DROP TABLE item",
    "ALTER TABLE item ALTER note TYPE varchar(1) USING note::varchar(1)",
])
def test_this_extension_stays_while_anything_is_kept(db, statement):
    db.migrate(statement)
    for drop in ("DROP EXTENSION schemaevo",
                 "DROP EXTENSION schemaevo CASCADE",
                 "DROP SCHEMA schemaevo CASCADE"):
        db.admin.fails("SE002", drop)
    db.admin.fails("2BP01", "DROP SCHEMA schemaevo_vault CASCADE")
    assert db.admin.values("""
        SELECT r ->> 'note' FROM schemaevo.kept, schemaevo.kept_rows(id) AS r
        ORDER BY 1""") == ["one", "two"]

    db.admin.run("SELECT schemaevo.purge(id, 'leaving') FROM schemaevo.kept")
    db.admin.run("DROP EXTENSION schemaevo")
    assert db.admin.value("SELECT to_regnamespace('schemaevo_vault')") is None
