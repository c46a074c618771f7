"""SET UNLOGGED, which the gate blocks, and TRUNCATE, which explain flags."""

import pytest

UNLOG = "ALTER TABLE item SET UNLOGGED"


def persistence(db):
    return db.admin.value(
        "SELECT relpersistence FROM pg_class WHERE oid = 'item'::regclass")


def test_set_unlogged_is_blocked_until_approved_with_a_reason(db):
    assert db.owner.run("""SELECT change_class, action, rewrites
                           FROM schemaevo.explain(%s)""", UNLOG) == [
        ("set_unlogged", "block", True)]
    proposal = db.owner.held(UNLOG)
    db.owner.held("ALTER TABLE item ADD n int, SET UNLOGGED")
    db.admin.fails("22023", "SELECT schemaevo.approve(%s)", proposal)
    assert persistence(db) == "p"
    db.approve(proposal)
    db.owner.run(UNLOG)
    assert persistence(db) == "u"
    db.owner.run(UNLOG)
    db.owner.run("ALTER TABLE item SET LOGGED")
    assert db.owner.log().count(("set_unlogged", "applied")) == 1


@pytest.mark.parametrize("ending, is_held", [
    ("", True), ("; ALTER TABLE item SET LOGGED", False)])
def test_a_swap_that_leaves_the_name_unlogged_is_held(db, ending, is_held):
    swap = """
        CREATE UNLOGGED TABLE next (LIKE item INCLUDING ALL);
        DROP TABLE item; ALTER TABLE next RENAME TO item""" + ending
    assert ("set_unlogged" in db.owner.values(
        "SELECT change_class FROM schemaevo.explain(%s)", swap)) == is_held
    if is_held:
        db.approve(db.owner.held(swap))
    db.owner.run(swap)
    assert persistence(db) == ("u" if is_held else "p")


@pytest.mark.parametrize("script, tables", [
    ("TRUNCATE line", ["public.line"]),
    ("TRUNCATE item CASCADE", ["public.item", "public.line"]),
    ("CREATE TABLE t (); TRUNCATE t", ["public.t"]),
    ("TRUNCATE missing", [None]),
    ("DO 'BEGIN TRUNCATE line; END'", [None]),
    ("DO $$BEGIN EXECUTE format('TRUNCATE %I', 'line'); END$$", [None]),
    ("CREATE PROCEDURE p() LANGUAGE sql AS 'TRUNCATE line'; CALL p()", [None]),
    ("DO $$BEGIN EXECUTE 'REVOKE TRUNCATE ON line FROM app'; END$$", []),
    ("DO $$BEGIN REVOKE TRUNCATE ON line FROM app;"
     " RAISE NOTICE 'truncate'; END$$", []),
    ("DO 'BEGIN EXECUTE ''SELECT''; END'; TRUNCATE line", ["public.line"]),
])
def test_explain_flags_every_truncate(db, script, tables):
    db.owner.run("CREATE TABLE line (item int REFERENCES item)")
    assert db.owner.values("""SELECT table_name FROM schemaevo.explain(%s)
                              WHERE change_class = 'truncate'""",
                           script) == tables


def test_the_manuals_revoke_stops_an_owners_truncate(db):
    db.owner.run("CREATE TABLE line (item int REFERENCES item)")
    db.owner.run("""
        REVOKE TRUNCATE ON ALL TABLES IN SCHEMA public FROM app;
        ALTER DEFAULT PRIVILEGES FOR ROLE app
            REVOKE TRUNCATE ON TABLES FROM app;
        CREATE TABLE later ()""")
    for table in ("item", "later"):
        db.owner.fails("42501", f"TRUNCATE {table} CASCADE")
    db.owner.run("ALTER TABLE item DROP note; DROP TABLE later")
    db.admin.run("SELECT schemaevo.restore(id) FROM schemaevo.kept")
    db.owner.fails("42501", "TRUNCATE later")
