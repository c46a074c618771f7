"""Dropped columns and tables, under each side's policy."""

import pytest

from support.pipeline import ITEM
from support.session import raises

pytestmark = pytest.mark.slow

KEYLESS = ("CREATE TABLE item (id int, name text, qty int);"
           "ALTER TABLE item REPLICA IDENTITY FULL")
PURGE = "SELECT schemaevo.purge(id, 'test') FROM schemaevo.kept"


def set_policy(database, change_class, action):
    database.sql(f"SELECT schemaevo.set_policy('{change_class}', '{action}')")


def keyless_link(pair):
    for database in (pair.source, pair.target):
        database.migrate(KEYLESS)
    return pair.link(schema="")


def kept(database):
    return database.sql("SELECT kind, column_name, (SELECT count(*) FROM"
                        " schemaevo.kept_rows(id)) FROM schemaevo.kept")


@pytest.mark.parametrize("action", ["retire", "archive", "allow"])
def test_name_is_used_again_after_any_kind_of_drop(pair, action):
    link = pair.link()
    set_policy(pair.source, "drop_column", action)
    pair.source.sql("ALTER TABLE item DROP qty", "app")
    pair.source.sql("ALTER TABLE item ADD qty text;"
                    "UPDATE item SET qty = 'new'", "app")
    link.sync()
    assert list(pair.target.columns()) == ["id", "name", "qty"]
    assert pair.target.sql("SELECT qty FROM item") == [("new",), ("new",)]
    assert kept(pair.target) == [("column", "qty", 2)]


@pytest.mark.parametrize("here", ["retire", "archive"])
@pytest.mark.parametrize("there", ["retire", "archive"])
@pytest.mark.parametrize("has_key", [True, False])
def test_rollback_and_restore(pair, has_key, there, here):
    link = pair.link() if has_key else keyless_link(pair)
    set_policy(pair.source, "drop_column", there)
    set_policy(pair.target, "drop_column", here)
    pair.target.sql("CREATE VIEW total AS SELECT sum(qty) FROM item"
                    if here == "retire" else "CREATE VIEW total AS SELECT 15")
    for statement in ("ALTER TABLE item DROP qty",
                      "ALTER TABLE item ADD qty int NOT NULL DEFAULT 0",
                      "UPDATE item SET qty = 5 WHERE id = 2"):
        pair.source.sql(statement, "app")
    link.agree()
    pair.source.sql("SELECT schemaevo.restore(id) FROM schemaevo.kept")
    link.agree()
    assert list(pair.target.columns()) == ["id", "name", "qty"]
    assert pair.target.sql("TABLE total") == [(15,)]
    assert ("column", "qty", 2) in kept(pair.target)


def test_rename_to_a_dropped_name_under_a_view(pair):
    link = pair.link(schema=ITEM + "; ALTER TABLE item ADD n int")
    pair.target.sql("CREATE VIEW total AS SELECT sum(qty) FROM item")
    pair.source.sql("UPDATE item SET n = 1; ALTER TABLE item DROP qty", "app")
    pair.source.migrate("ALTER TABLE item RENAME n TO qty")
    link.approve("rename_column")
    link.agree()
    assert list(pair.target.columns()) == ["id", "name", "qty"]
    assert pair.target.sql("TABLE total") == [(2,)]
    assert kept(pair.target) == [("column", "qty", 2)]


@pytest.mark.parametrize("action", ["allow", "archive"])
def test_real_drop_waits_until_the_source_stops_sending(pair, action):
    link = pair.link()
    set_policy(pair.target, "drop_column", action)
    pair.source.sql("ALTER TABLE item DROP qty;"
                    "INSERT INTO item VALUES (3, 'tea')", "app")
    link.agree()
    pair.source.sql(PURGE)
    link.agree()
    assert bool(kept(pair.target)) == (action == "archive")


def test_rejected_drop_keeps_the_column_live(pair):
    link = pair.link()
    set_policy(pair.target, "drop_column", "confirm")
    pair.source.sql("ALTER TABLE item DROP qty;"
                    "INSERT INTO item VALUES (3, 'tea')", "app")
    link.reject("drop_column")
    link.agree()
    pair.source.sql(PURGE)
    link.sync()
    pair.target.sql("UPDATE item SET qty = 1")


def test_target_cannot_purge_what_the_source_still_sends(pair):
    link = pair.link()
    pair.source.sql("ALTER TABLE item DROP qty", "app")
    link.sync()
    with raises("55006", "source still sends it"):
        pair.target.sql(PURGE)
    pair.source.sql(PURGE)
    link.sync()
    pair.target.sql(PURGE)
    link.agree()


@pytest.mark.parametrize("action", ["retire", "archive"])
def test_restored_column_comes_back(pair, action):
    link = pair.link()
    set_policy(pair.source, "drop_column", action)
    pair.source.sql("ALTER TABLE item DROP qty", "app")
    pair.source.sql("SELECT schemaevo.restore(id) FROM schemaevo.kept")
    pair.source.sql("INSERT INTO item VALUES (3, 'tea', 30)")
    link.sync()
    assert pair.target.sql(
        "SELECT qty FROM item ORDER BY id") == [(10,), (20,), (30,)]
    pair.target.sql("UPDATE item SET qty = 0")


def test_view_on_the_target_neither_stalls_a_drop_nor_goes(pair):
    link = pair.link("FOR ALL TABLES", ITEM + "; CREATE TABLE other (id int)")
    pair.target.sql("CREATE VIEW total AS SELECT sum(qty) FROM item;"
                    "CREATE VIEW others AS TABLE other")
    pair.source.sql("ALTER TABLE item DROP qty; DROP TABLE other;"
                    "INSERT INTO item VALUES (3, 'tea')", "app")
    link.agree()
    assert pair.target.sql("TABLE total") == [(30,)]
    assert kept(pair.target) == [("column", "qty", 2)]
    assert pair.target.sql("TABLE others") == []
    assert pair.target.value("SELECT count(*) FROM schemaevo.status()"
                             " WHERE value LIKE 'table public.other%'") == 1


@pytest.mark.parametrize("action", ["archive", "allow"])
def test_dropped_table_is_archived(pair, action):
    link = pair.link("FOR TABLE item, other", ITEM + "; CREATE TABLE other"
                     " (id int PRIMARY KEY, item int REFERENCES item)")
    set_policy(pair.source, "drop_table", action)
    pair.source.sql("DROP TABLE item CASCADE;"
                    "INSERT INTO other VALUES (1, 9)", "app")
    pair.source.sql(PURGE)
    link.agree("other")
    assert kept(pair.target) == [("table", None, 2)]


@pytest.mark.parametrize("action", ["retire", "allow"])
def test_whole_rows_still_match_after_a_drop(pair, action):
    link = keyless_link(pair)
    set_policy(pair.source, "drop_column", action)
    pair.source.sql("ALTER TABLE item DROP qty;"
                    "UPDATE item SET name = 'cup' WHERE id = 1", "app")
    link.agree()
    pair.source.sql(PURGE)
    pair.source.sql("DELETE FROM item WHERE id = 2;"
                    "ALTER TABLE item ADD at timestamptz DEFAULT now();"
                    "UPDATE item SET name = 'jug'")
    link.agree()
    assert kept(pair.target) == [("column", "qty", 2)]


def test_table_without_a_key_is_copied_afresh(pair):
    link = keyless_link(pair)
    pair.source.sql("ALTER TABLE item ADD r float8 DEFAULT random()", "app")
    link.sync()
    with raises("55000", "row by row"):
        pair.target.fill_from_source("r")
    pair.target.fill_from_source("r", ", recopy => true")
    pair.source.sql("UPDATE item SET qty = 0")
    link.agree()
    assert "r" not in dict(pair.target.open_seams())


def test_key_column_and_what_cascades(pair):
    link = pair.link(schema=ITEM + "; ALTER TABLE item ADD g int"
                     " GENERATED ALWAYS AS (id + 1) STORED")
    pair.source.migrate("ALTER TABLE item DROP id CASCADE,"
                        " ADD PRIMARY KEY (name)")
    pair.source.sql("INSERT INTO item (name, qty) VALUES ('tea', 1);"
                    "UPDATE item SET qty = 0", "app")
    link.approve("change_key")
    link.agree()


def test_retired_column_whose_type_is_dropped(pair):
    link = pair.link(schema=ITEM + "; CREATE TYPE e AS ENUM ('a');"
                     "ALTER TABLE item ADD c e NOT NULL DEFAULT 'a'")
    pair.source.sql("ALTER TABLE item DROP c; DROP TYPE e;"
                    "INSERT INTO item (id, name, qty) VALUES (3, 'tea', 3);"
                    "UPDATE item SET qty = 0", "app")
    link.sync()
    assert pair.target.sql("SELECT qty, c FROM item ORDER BY id") == [
        (0, "a"), (0, "a"), (0, None)]


def test_rejection_in_the_middle_of_an_attempt_holds(pair):
    link = pair.link()
    set_policy(pair.target, "drop_column", "confirm")
    pair.source.sql("ALTER TABLE item DROP qty", "app")
    link.held("drop_column")
    # Stops the worker once it has seen the proposal pending. Being immutable,
    # it runs in the planner, before the next snapshot is taken.
    pair.target.sql("""
        SELECT pg_advisory_lock(1);
        CREATE OR REPLACE FUNCTION schemaevo._would_be_held(
            role_name name, statement text) RETURNS boolean
        IMMUTABLE RETURN pg_advisory_xact_lock(1) IS NOT NULL""")
    pair.target.until(lambda: pair.target.sql(
        "SELECT FROM pg_locks WHERE locktype = 'advisory' AND NOT granted"))
    link.reject("drop_column")
    pair.target.sql("SELECT pg_advisory_unlock(1)")
    link.sync(10)


@pytest.mark.parametrize("action", ["retire", "archive"])
def test_a_drop_from_the_parent_only_leaves_the_childs_column(pair, action):
    link = pair.link("FOR ALL TABLES", ITEM + "; CREATE TABLE part"
                     " (PRIMARY KEY (id)) INHERITS (item)")
    set_policy(pair.source, "drop_column", action)
    pair.source.migrate("ALTER TABLE ONLY item DROP qty;"
                        "INSERT INTO part VALUES (3, 'lid', 30)")
    pair.source.sql(PURGE + "; UPDATE part SET qty = 31")
    link.agree("part")
    pair.target.sql("UPDATE part SET qty = 32")
    assert [column for _, column, _ in kept(pair.target)] == ["qty"]


def test_a_table_without_a_key_loses_no_policy_with_a_column(pair):
    link = keyless_link(pair)
    set_policy(pair.source, "drop_column", "allow")
    pair.target.sql("CREATE POLICY few ON item USING (qty < 20)")
    pair.source.sql("ALTER TABLE item DROP qty;"
                    "UPDATE item SET name = 'cup'", "app")
    link.waits("policy few on table public.item is in the way")
    pair.target.sql("DROP POLICY few ON item")
    link.agree()
