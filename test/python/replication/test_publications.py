"""Each form of publication, and setting up and undoing."""

import pytest

from support.pipeline import ITEM, ROWS, Link, started
from support.session import raises

pytestmark = pytest.mark.slow

EVENT = ("CREATE TABLE event (id int PRIMARY KEY, n int)"
         " PARTITION BY RANGE (id);"
         "CREATE TABLE low PARTITION OF event FOR VALUES FROM (0) TO (10);"
         "CREATE TABLE mid PARTITION OF event FOR VALUES FROM (10) TO (20)")
EVENTS = "INSERT INTO event VALUES (1, 1), (11, 11)"
VIA_ROOT = "FOR TABLE event WITH (publish_via_partition_root)"


@pytest.mark.parametrize("what", ["ALL TABLES", "TABLES IN SCHEMA public"])
def test_new_tables(pair, what):
    link = pair.link("FOR " + what)
    pair.source.sql("""
        CREATE TABLE made (id serial PRIMARY KEY, at date DEFAULT now(),
                           g int GENERATED ALWAYS AS (id + 1) STORED);
        INSERT INTO made DEFAULT VALUES; UPDATE made SET at = '2020-01-01';
        CREATE TABLE copied AS SELECT id, name FROM item;
        SELECT qty INTO selected FROM item;
        CREATE TEMP TABLE scratch (); CREATE UNLOGGED TABLE fast (id int);
        INSERT INTO fast VALUES (1);
        CREATE SCHEMA other CREATE TABLE t (id int);
        INSERT INTO other.t VALUES (1);""" + EVENT + ";" + EVENTS, "app")
    for table in ("made", "copied", "selected", "event"):
        link.agree(table)
    assert pair.target.value("SELECT to_regclass('fast')") is None
    assert bool(pair.target.value(
        "SELECT to_regclass('other.t')")) == (what == "ALL TABLES")
    pair.source.sql("ALTER TABLE fast SET LOGGED; ALTER TABLE event ADD x int"
                    " DEFAULT 3; ALTER TABLE made ADD y int", "app")
    link.sync()
    for table in ("fast", "event", "made"):
        link.agree(table)
    link.alter("REFRESH PUBLICATION")
    link.agree("made")


def record_of(database):
    tables = database.sql(
        "SELECT oid::regclass::text FROM pg_class WHERE relkind = 'r' AND"
        " relnamespace = 'schemaevo'::regnamespace")
    return {name: database.rows(name) for name, in tables}


@pytest.mark.parametrize("followed", [True, False])
def test_source_s_record_never_becomes_the_target_s(pair, followed):
    pair.both(ITEM)
    pair.target.sql("SELECT schemaevo.set_policy('widen_type', 'deny');"
                    "ALTER TABLE item ADD own int")
    pair.source.sql("SELECT schemaevo.set_policy('rename_column', 'allow');"
                    "CREATE TABLE old AS SELECT 1 AS id; ALTER TABLE old ADD x"
                    " int")
    pair.source.sql("DROP TABLE old")
    link = Link(pair.source, pair.target).publish("FOR ALL TABLES")
    before = record_of(pair.target)
    link.subscribe()
    if followed:
        noted = record_of(link.follow().target)
        for table in ("schemaevo._subscription", "schemaevo._copy"):
            before[table] = noted[table]
    link.sync().alter("REFRESH PUBLICATION")
    archived = pair.source.value(
        "SELECT oid::regclass::text FROM pg_class WHERE relkind = 'r' AND"
        " relnamespace = 'schemaevo_vault'::regnamespace")
    if followed:
        pair.source.sql(f"TRUNCATE {archived}")
    pair.source.sql("SELECT schemaevo.open_window('app', '1 hour', 'test');"
                    "SELECT schemaevo.propose('ALTER TABLE item ALTER qty TYPE"
                    " text'); DELETE FROM schemaevo._table;"
                    "TRUNCATE schemaevo._change, schemaevo._rule;" + ROWS)
    link.sync()
    assert record_of(pair.target) == before
    assert len(pair.target.rows()) == 2
    assert pair.target.sql("SELECT FROM pg_class WHERE relnamespace ="
                           " 'schemaevo_vault'::regnamespace") == []


def test_dropped_table_is_restored_or_made_anew(pair):
    link = pair.link("FOR ALL TABLES")
    pair.source.sql("DROP TABLE item", "app")
    pair.source.sql("SELECT schemaevo.restore(id) FROM schemaevo.kept")
    link.sync().sync()
    pair.source.sql("UPDATE item SET qty = 0")
    link.agree()
    pair.source.sql("DROP TABLE item; CREATE TABLE item (a text);"
                    "INSERT INTO item VALUES ('anew')", "app")
    link.agree()
    assert pair.target.value("SELECT count(*) FROM schemaevo.kept") == 2


def test_column_list_and_row_filter(pair):
    pair.source.sql(ITEM + ";" + ROWS, "app")
    pair.target.sql("CREATE TABLE item (id int PRIMARY KEY, qty int)", "app")
    link = pair.link("FOR TABLE item (id, qty) WHERE (id > 1)", "", "")
    pair.source.migrate("ALTER TABLE item ADD secret text DEFAULT 'hidden';"
                        "ALTER TABLE item RENAME name TO title;"
                        "ALTER TABLE item ALTER qty SET DEFAULT 7")
    link.sync()
    assert pair.target.columns() == {"id": "integer", "qty": "integer"}
    assert pair.target.sql(
        "SELECT operation FROM schemaevo.received") == [("set_default",)]
    assert "hidden" not in str(record_of(pair.target))

    pair.source.sql(f"ALTER PUBLICATION {link.name} SET TABLE item"
                    " (id, qty, title) WHERE (id > 1);"
                    "INSERT INTO item VALUES (3, 'tea', 30)")
    link.sync()
    pair.target.fill_from_source("title")
    assert pair.target.sql("TABLE item ORDER BY id") == [
        (2, 20, "pot"), (3, 30, "tea")]


@pytest.mark.parametrize("what, layout", [
    (VIA_ROOT, EVENT), ("FOR TABLE event", EVENT),
    (VIA_ROOT, "CREATE TABLE event (id int PRIMARY KEY, n int)")])
def test_partitions(pair, what, layout):
    pair.source.sql(EVENT, "app")
    pair.target.sql(layout, "app")
    link = pair.link(what, "", EVENTS)
    pair.source.migrate("""
        ALTER TABLE event ADD at timestamptz DEFAULT now();
        CREATE TABLE high PARTITION OF event FOR VALUES FROM (20) TO (30);
        INSERT INTO event VALUES (21, 21);
        ALTER TABLE event RENAME n TO m; UPDATE event SET m = m + 1""")
    link.approve("rename_column")
    link.agree("event")
    pair.source.migrate("ALTER TABLE event DROP at; ALTER TABLE event RENAME"
                        " TO log; INSERT INTO log VALUES (2, 2)")
    link.approve("rename_table")
    link.agree("log")


def test_attached_rows_leave_a_seam(pair):
    link = pair.link(VIA_ROOT, EVENT, EVENTS)
    pair.source.sql("CREATE TABLE high (LIKE event); INSERT INTO high VALUES"
                    " (21, 21); ALTER TABLE event ATTACH PARTITION high"
                    " FOR VALUES FROM (20) TO (30)", "app")
    link.sync()
    pair.target.fill_from_source("", ", recopy => true")
    link.agree("event")


def test_unpublished_table_is_left_alone(pair):
    link = pair.link(schema=ITEM + "; CREATE TABLE own (id int)")
    pair.source.sql("ALTER TABLE own ADD x int; DROP TABLE own", "app")
    link.sync()
    assert pair.target.columns("own") == {"id": "integer"}


def test_running_subscription_and_undoing(pair):
    pair.both(ITEM)
    link = Link(pair.source, pair.target)
    pair.source.sql(f"CREATE PUBLICATION {link.name} FOR TABLE item;" + ROWS)
    link.subscribe().sync()
    assert "its source sends none" in pair.target.value(
        f"SELECT schemaevo.follow('{link.name}')")
    link.sync()
    pair.source.sql(f"SELECT schemaevo.publish('{link.name}')")
    link.follow().follow()
    pair.source.sql("ALTER TABLE item ADD a int")
    link.agree()

    pair.target.sql(f"SELECT schemaevo.unfollow('{link.name}')")
    pair.source.sql("ALTER TABLE item ADD b int")
    link.sync().follow()
    assert 'column "b" of table' in pair.target.admin.notices[-1]
    pair.source.sql(f"SELECT schemaevo.unpublish('{link.name}');"
                    "ALTER TABLE item ADD c int")
    link.sync()
    assert list(pair.target.columns()) == ["id", "name", "qty", "a"]
    assert pair.source.sql(
        "SELECT tablename FROM pg_publication_tables") == [("item",)]


def test_renamed_publication_and_subscription(pair):
    link = pair.link()
    link.alter("DISABLE")
    pair.source.sql(f"ALTER PUBLICATION {link.name} RENAME TO renamed")
    link.alter("RENAME TO renamed")
    assert pair.source.value(
        "SELECT publication FROM schemaevo.publications") == "renamed"
    link.name = "renamed"
    assert link.status().startswith("disabled")
    pair.source.sql("DROP PUBLICATION renamed")
    assert pair.source.sql("TABLE schemaevo.publications") == []


def test_set_up_names_what_is_missing(pair, installation):
    def refused(database, call, sqlstate, words):
        with raises(sqlstate, words):
            database.sql("SELECT schemaevo." + call)

    refused(pair.source, "publish('nothing')", "42704",
            '"nothing" does not exist')
    refused(pair.source, "publish(NULL)", "22023", "must not be null")
    refused(pair.target, "follow('nothing')", "42704",
            '"nothing" does not exist')
    pair.source.sql("CREATE PUBLICATION p WITH (publish = 'update')")
    refused(pair.source, "publish('p')", "55000", "must publish inserts")
    with raises("42501", "permission denied"):
        pair.source.sql("SELECT schemaevo.publish('p')", "app")

    link = Link(pair.database(pair.source.server, False), pair.target)
    link.source.sql(f"CREATE PUBLICATION {link.name}")
    link.subscribe("WITH (disable_on_error)")
    refused(pair.target, f"follow('{link.name}')", "55000", "disable_on_error")

    with started(installation, wal_level="replica") as server:
        with raises("55000", "wal_level must be"):
            server.sql("CREATE EXTENSION schemaevo; CREATE PUBLICATION p;"
                       "SELECT schemaevo.publish('p')")


def test_set_up_survives_a_dump(pair):
    link = pair.link()
    Link(pair.source, pair.target).publish("FOR TABLES IN SCHEMA public")
    copies = []
    for database in (pair.source, pair.target):
        dump = database.server.run("pg_dump", database.name).stdout
        copies.append(pair.database(database.server, extension=False))
        database.server.sql(dump, copies[-1].name)
    source, target = copies
    assert len(source.sql("TABLE schemaevo.publications")) == 2

    pair.target.sql(f"DROP SUBSCRIPTION {link.name}")
    source.sql(f"SELECT pg_create_logical_replication_slot('{link.name}',"
               " 'pgoutput')")
    link = Link(source, target, link.name)
    link.alter(f"CONNECTION '{source.server.conninfo(source.name)}'")
    link.alter("ENABLE")
    link.alter("REFRESH PUBLICATION WITH (copy_data = false)")
    source.sql("ALTER TABLE item ADD x int DEFAULT 1")
    link.agree()


def test_moves_between_schemas(pair):
    link = pair.link()
    pair.source.migrate("CREATE SCHEMA a; ALTER TABLE item SET SCHEMA a")
    link.approve("rename_table")
    link.agree("a.item")
    pair.source.migrate("ALTER SCHEMA a RENAME TO b; ALTER TABLE b.item ADD x"
                        " int DEFAULT 1")
    link.approve("rename_table")
    link.agree("b.item")


def test_inheritance_and_dropped_partitions(pair):
    link = pair.link(
        "FOR ALL TABLES",
        f"{ITEM}; CREATE TABLE part (PRIMARY KEY (id)) INHERITS (item);"
        + EVENT, f"{ROWS}; INSERT INTO part VALUES (3, 'lid', 1);" + EVENTS)
    pair.source.migrate("ALTER TABLE item ADD x real DEFAULT 1, DROP qty;"
                        "INSERT INTO part VALUES (4, 'pin'); DROP TABLE low")
    link.approve("drop_partition")
    link.agree()
    link.agree("event")
    pair.source.sql("DROP TABLE event", "app")
    link.sync()
    assert pair.target.sql(
        "SELECT table_name FROM schemaevo.kept WHERE kind = 'table'"
        " ORDER BY id") == [("public.low",), ("public.event",)]


def test_writes_to_the_vault_are_passed_over(pair):
    link = pair.link("FOR ALL TABLES")
    pair.source.sql("DROP TABLE item", "app")
    archived = pair.source.value(
        "SELECT oid::regclass::text FROM pg_class WHERE relkind = 'r' AND"
        " relnamespace = 'schemaevo_vault'::regnamespace")
    pair.source.sql(f"DELETE FROM {archived}")
    link.sync().alter("REFRESH PUBLICATION")
    assert pair.target.value("SELECT count(*) FROM schemaevo.kept,"
                             " schemaevo.kept_rows(id)") == 2
