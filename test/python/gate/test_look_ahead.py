"""A query string's first DDL has all its held statements proposed at once."""

import re

import pytest

from support.database import OWNER

HARMLESS = "CREATE TYPE mood AS ENUM ('calm')"
RENAME = "ALTER TABLE item RENAME qty TO amount"
CONVERT = "ALTER TABLE item ALTER qty TYPE int USING qty * 2"
NARROW = "ALTER TABLE item ALTER note TYPE varchar(9)"


def named(session, sql):
    """The proposals in the first line of the error."""
    line = session.fails("SE001", sql).splitlines()[0]
    if session.connection.get_transaction_status():
        session.run("ROLLBACK")
    return [int(n) for n in re.findall(r"schemaevo\.approve\((\d+)\)", line)]


def in_one_round(db, sql, count, session=None, ending="SELECT"):
    session = session or db.session(OWNER)
    proposals = named(session, sql)
    assert len(proposals) == count and sorted(proposals) == db.pending()
    assert named(session, sql) == proposals
    for proposal in proposals:
        db.approve(proposal)
    session.run(sql)
    session.run(ending)
    assert db.admin.values(
        "SELECT DISTINCT status FROM schemaevo.proposals") == ["applied"]


def test_later_statements_build_on_earlier_ones(db):
    in_one_round(db, f"""
        {HARMLESS}; {RENAME};
        ALTER TABLE item ALTER amount TYPE smallint;
        INSERT INTO item VALUES (2, 6, 'two');
        ALTER TABLE item RENAME TO article;
        ALTER TABLE article RENAME note TO remark;""", 4)
    assert db.owner.column_types("article") == {
        "id": "integer", "amount": "smallint", "remark": "text"}
    assert db.admin.count("schemaevo.changes", "outcome = 'held'") == 8


def test_nothing_is_locked_or_run_first(db):
    db.owner.run("CREATE SEQUENCE ran")
    reader = db.session(OWNER)
    reader.run("BEGIN; SELECT FROM item")
    db.owner.run("SET lock_timeout = '5s'")
    assert len(named(db.owner, f"""
        ALTER TABLE item ADD extra int; SELECT nextval('ran');
        {RENAME}; {NARROW}""")) == 2
    assert not db.owner.value("SELECT is_called FROM ran")


@pytest.mark.parametrize("sql, count, qty", [
    (f"{HARMLESS}; {CONVERT}; {CONVERT}", 1, 20),
    (f"BEGIN; {CONVERT}; COMMIT; BEGIN; {CONVERT}; {NARROW}; COMMIT", 3, 20),
    (f"{HARMLESS}; COMMIT; {CONVERT}", 1, 10),
])
def test_repeats_and_commits(db, sql, count, qty):
    session = db.session(OWNER)
    proposals = named(session, sql)
    assert len(proposals) == count
    assert session.count("pg_type", "typname = 'mood'") == 0
    for proposal in proposals:
        db.approve(proposal)
    session.run(sql)
    assert session.value("SELECT qty FROM item") == qty


def test_approvals_and_windows_count(db):
    db.approve(db.owner.held(RENAME))
    sql = f"{HARMLESS}; {RENAME}; {NARROW}"
    assert len(named(db.owner, sql)) == 1
    db.admin.run("SELECT schemaevo.open_window(%s, '1 hour', 'go')", OWNER)
    db.owner.run(sql)


def test_the_role_and_the_path_are_followed(db):
    db.owner.run(f"CREATE SCHEMA {OWNER} CREATE TABLE item (size int)")
    session = db.session("postgres")
    in_one_round(db, f"""
        {HARMLESS}; {NARROW};
        SET LOCAL ROLE {OWNER}; ALTER TABLE item RENAME size TO bulk;
        SET LOCAL search_path = public; {RENAME};
        COMMIT; ALTER TABLE item RENAME note TO remark""", 4, session)
    assert db.admin.run("""
        SELECT proposed_by, table_name FROM schemaevo.proposals
        ORDER BY id""") == [
        ("postgres", "public.item"), (OWNER, f"{OWNER}.item"),
        (OWNER, "public.item"), ("postgres", "public.item")]
    assert session.value("SELECT current_user") == "postgres"


def test_a_swaps_differences_are_proposed_too(db):
    in_one_round(db, """
        CREATE TABLE item_new (id int NOT NULL, qty smallint, note text);
        ALTER TABLE item RENAME TO item_old;
        ALTER TABLE item_new RENAME TO item""", 2)


def test_a_swap_may_end_in_the_next_string(db):
    db.owner.run("BEGIN; CREATE TABLE item_new (LIKE item INCLUDING ALL);"
                 "ALTER TABLE item RENAME TO item_old")
    db.owner.run("ALTER TABLE item_new RENAME TO item; COMMIT")
    assert db.pending() == []


RENAMES = """CREATE TABLE fresh (id int); ALTER TABLE item RENAME TO article;
             ALTER TABLE other RENAME TO another"""


def test_renames_that_prove_no_swaps_fail_the_commit_together(db):
    db.owner.run("CREATE TABLE other (id int)")
    db.owner.run(f"BEGIN; {RENAMES}")
    assert named(db.owner, "COMMIT") == db.pending() and len(db.pending()) == 2


def test_such_renames_are_proposed_with_a_sure_refusal(db):
    db.owner.run("CREATE TABLE other (id int)")
    session = db.session(OWNER)
    in_one_round(db, f"BEGIN; {NARROW}; {RENAMES}", 3, session, "COMMIT")


def test_a_later_denial_comes_first(db):
    db.admin.run("SELECT schemaevo.set_policy('narrow_type', 'deny')")
    message = db.owner.fails("SE002", f"{RENAME};\n{NARROW}")
    assert "narrowing" in message and "line 2" in message
    assert db.pending() == []
    assert db.admin.log() == [("narrow_type", "denied")]


@pytest.mark.parametrize("between", [
    "DO $$ BEGIN ALTER TABLE item SET SCHEMA pg_catalog; EXCEPTION WHEN"
    " others THEN CREATE TEMP TABLE item (qty int); END $$",
    "SELECT schemaevo.open_window('postgres', '1 hour', 'go')",
    "SELECT schemaevo.set_policy('rename_column', 'allow')",
    "SET schemaevo.mode = off",
    "CREATE TEMP TABLE item (qty int)",
    "INSERT INTO bell VALUES (1)",
    "DROP EXTENSION schemaevo",
])
def test_a_string_that_would_run_does(db, between):
    db.admin.run("""
        CREATE TABLE bell (n int);
        CREATE FUNCTION ring() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            PERFORM schemaevo.open_window('postgres', '1 hour', 'go');
            RETURN NULL;
        END $$;
        CREATE TRIGGER ring AFTER INSERT ON bell EXECUTE FUNCTION ring()""")
    db.admin.run(f"{HARMLESS}; {between}; {RENAME}")
    assert "amount" in db.admin.columns("item")


def test_a_doubtful_statement_is_proposed_with_a_sure_one(db):
    doubt = """DO $$ BEGIN
        ALTER TABLE item ADD IF NOT EXISTS extra int; END $$"""
    in_one_round(db, f"{HARMLESS}; {doubt}; {RENAME}; {NARROW}", 2)


@pytest.mark.parametrize("broken, sqlstate", [
    ("ALTER TABLE nowhere ADD x int", "42P01"),
    ("ALTER TABLE item ADD x nothing", "42704"),
    ("SET ROLE postgres", "42501"),
])
def test_the_servers_error_comes_first(db, broken, sqlstate):
    db.owner.fails(sqlstate, f"{HARMLESS}; {broken}; {RENAME}")
    assert db.pending() == []


@pytest.mark.parametrize("first", [
    "ALTER FUNCTION f(int) STRICT",
    "DROP FUNCTION f; ALTER FUNCTION g RENAME TO f",
    "CREATE OR REPLACE FUNCTION f(int DEFAULT 0) RETURNS int RETURN 3",
])
def test_a_function_that_cannot_be_followed_costs_no_round(db, first):
    db.owner.run("CREATE FUNCTION f(int) RETURNS int RETURN 1;"
                 "CREATE FUNCTION g(int) RETURNS int RETURN 2")
    in_one_round(
        db, f"{first}; ALTER TABLE item ALTER qty TYPE int USING f(qty)", 1)


def test_the_look_is_not_charged_to_the_first_statement(db):
    """It waits a second for the lock, and the last statement never runs."""
    holder = db.session(OWNER)
    holder.run("BEGIN; LOCK item")
    db.owner.run("SELECT schemaevo.is_admin(); SET statement_timeout = 900")
    db.owner.fails("22012", f"{HARMLESS}; SELECT 1 / 0; {RENAME}")


def test_notices_are_not_doubled(db):
    db.owner.run(f"{HARMLESS}; CREATE TABLE {'t' * 70} ();"
                 "ALTER TABLE item DROP IF EXISTS nothing")
    assert len(db.owner.notices) == 2


def test_too_many_proposals_leave_it_to_the_gate(db):
    db.admin.run(f"ALTER DATABASE {db.name} SET schemaevo.max_pending = 1")
    assert len(named(db.session(OWNER),
                     f"{HARMLESS}; {RENAME}; {NARROW}")) == 1
