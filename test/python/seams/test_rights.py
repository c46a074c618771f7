"""With whose rights a backfill's expression and a table's own code run."""

import pytest
from psycopg2 import errors

from support.backfill import make


def owned_by_app(db):
    app = db.session("app")
    make(app, rows=10, add="b text")
    return app


def test_an_owner_backfills_with_its_own_rights_but_cannot_waive(db):
    app = owned_by_app(db)
    db.run("CREATE TABLE secret AS SELECT 'x' AS word")
    with pytest.raises(errors.InsufficientPrivilege, match="table secret"):
        app.backfill("(SELECT word FROM secret)")
    app.fails("42501", "SELECT schemaevo.waive_seam(%s, 'x')", app.seam("id"))
    app.backfill("current_user")
    assert db.count("t", "b = 'app'") == 10
    assert app.seam("status, closed_by") == ("closed", "app")


def test_a_writer_or_a_viewer_cannot_backfill(db):
    owned_by_app(db)
    db.run("""CREATE ROLE writer LOGIN; GRANT ALL ON t TO writer;
              SELECT schemaevo.grant_viewer('writer')""")
    with pytest.raises(errors.InsufficientPrivilege, match="for seam"):
        db.session("writer").backfill("'x'")
    assert db.count("t", "b IS NULL") == 10


@pytest.mark.parametrize("changes_hands", [False, True])
def test_kept_values_fill_only_for_the_owner_that_had_them(db, changes_hands):
    app = db.session("app")
    db.run("SELECT schemaevo.set_policy('drop_column', 'archive')")
    app.run("""CREATE TABLE t (id int PRIMARY KEY, pin int);
               INSERT INTO t VALUES (1, 1234); ALTER TABLE t DROP pin""")
    app.run("ALTER TABLE t ADD pin int")
    if changes_hands:
        db.run("CREATE ROLE heir LOGIN; ALTER TABLE t OWNER TO heir")
        with pytest.raises(errors.InsufficientPrivilege, match="kept values"):
            db.session("heir").backfill()
        assert db.value("SELECT pin FROM t") is None
    (db if changes_hands else app).backfill()
    assert db.value("SELECT pin FROM t") == 1234


def test_an_admin_has_only_its_own_rights(db):
    app = owned_by_app(db)
    dba = db.session("dba")
    with pytest.raises(errors.InsufficientPrivilege, match="table t"):
        dba.backfill("'x'")
    app.run("GRANT SELECT, UPDATE ON t TO dba")
    db.run("CREATE TABLE secret AS SELECT 'x' AS word")
    with pytest.raises(errors.InsufficientPrivilege, match="table secret"):
        dba.backfill("(SELECT word FROM secret)")
    dba.backfill("current_user")
    assert db.count("t", "b = 'dba'") == 10


def test_stored_sql_resumes_as_its_author_with_their_settings(db):
    owned_by_app(db).run("GRANT SELECT, UPDATE ON t TO dba")
    db.run("CREATE SCHEMA own AUTHORIZATION dba")
    dba = db.session("dba")
    dba.run("SET search_path = own; SET TimeZone = 'Asia/Tokyo';"
            "CREATE TABLE divisor AS SELECT 6 AS n")
    with pytest.raises(errors.DivisionByZero):
        dba.backfill("current_user || current_setting('TimeZone')"
                     " || 0 / (a - (SELECT n FROM divisor))", batch_size=2)
    dba.run("UPDATE divisor SET n = 0")
    db.backfill()
    assert db.count("t", "b = 'dbaAsia/Tokyo0'") == 10


def test_a_lesser_admin_cannot_resume_a_superusers_expression(db):
    owned_by_app(db).run("GRANT SELECT, UPDATE ON t TO dba")
    with pytest.raises(errors.DivisionByZero):
        db.backfill("1 / (a - 6)", batch_size=2)
    with pytest.raises(errors.InsufficientPrivilege, match="its author"):
        db.session("dba").backfill()


def test_an_expression_cannot_switch_back_to_the_sessions_role(db):
    owned_by_app(db).run("GRANT SELECT, UPDATE ON t TO dba")
    db.run("SET ROLE dba")
    with pytest.raises(errors.InsufficientPrivilege):
        db.backfill("set_config('role', 'none', true)")


def test_a_suggested_source_is_copied_with_the_owners_rights(db):
    app = db.session("app")
    make(app, add="b text; ALTER TABLE t DROP a")
    app.run("""
        CREATE FUNCTION sign() RETURNS trigger LANGUAGE plpgsql AS
            'BEGIN NEW.b := current_user; RETURN NEW; END';
        CREATE TRIGGER sign BEFORE UPDATE ON t
            FOR EACH ROW EXECUTE FUNCTION sign()""")
    db.backfill()
    assert db.count("t", "b = 'app'") == 100


def test_row_security_cannot_close_a_seam_over_hidden_rows(db):
    owned_by_app(db).run("GRANT SELECT, UPDATE ON t TO dba;"
                         "ALTER TABLE t ENABLE ROW LEVEL SECURITY;"
                         "CREATE POLICY half ON t USING (a <= 5)")
    with pytest.raises(errors.InsufficientPrivilege, match="row-level"):
        db.session("dba").backfill("'x'")
    assert db.seam("status, rows_filled") == ("open", 0)


def test_a_missing_right_on_the_last_partition_fails_before_the_first(db):
    db.run("CREATE TABLE t (a int) PARTITION BY LIST (a);"
           "CREATE TABLE t1 PARTITION OF t FOR VALUES IN (1);"
           "CREATE TABLE t2 PARTITION OF t DEFAULT;"
           "INSERT INTO t VALUES (1), (2); GRANT ALL ON t, t1 TO dba;"
           "ALTER TABLE t ADD b int")
    with pytest.raises(errors.InsufficientPrivilege, match="t2"):
        db.session("dba").backfill("a")
    assert db.count("t", "b IS NULL") == 2


# Each runs only_as_app() for every row that is updated.
OWNERS_CODE = {
    "before": "CREATE TRIGGER x BEFORE UPDATE ON t FOR EACH ROW"
              " EXECUTE FUNCTION fire()",
    "after": "CREATE TRIGGER x AFTER UPDATE ON t FOR EACH ROW"
             " EXECUTE FUNCTION fire()",
    "statement": "CREATE TRIGGER x AFTER UPDATE ON t EXECUTE FUNCTION fire()",
    "deferred": "CREATE CONSTRAINT TRIGGER x AFTER UPDATE ON t"
                " INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION fire()",
    "rule": "CREATE TABLE log (b text); CREATE RULE x AS ON UPDATE TO t"
            " DO ALSO INSERT INTO log VALUES (only_as_app(NEW.b))",
    "check": "ALTER TABLE t ADD CHECK (only_as_app(b) <> '')",
    "built-in": "ALTER TABLE t ADD CHECK (query_to_xml("
                "'SELECT only_as_app(NULL)', true, true, b) IS DOCUMENT)",
    "index": "CREATE INDEX ON t (only_as_app(b))",
    "generated": "ALTER TABLE t ADD c text"
                 " GENERATED ALWAYS AS (only_as_app(b)) STORED",
    "domain": "CREATE DOMAIN d AS text CHECK (only_as_app(VALUE) <> '');"
              "ALTER TABLE t ADD c d DEFAULT 'none'",
}

FUNCTIONS = """
    CREATE FUNCTION only_as_app(value text) RETURNS text
    LANGUAGE plpgsql IMMUTABLE AS $$
    BEGIN
        ASSERT current_user = 'app', 'it ran as ' || current_user;
        RETURN value;
    END $$;
    CREATE FUNCTION fire() RETURNS trigger LANGUAGE plpgsql AS
        'BEGIN PERFORM only_as_app(NULL); RETURN NEW; END';
"""


@pytest.mark.parametrize("author", ["postgres", "dba"])
def test_the_owners_code_and_the_expression_keep_their_own_rights(db, author):
    app, runner = db.session("app"), db.session(author)
    app.run(FUNCTIONS)
    for kind, code in OWNERS_CODE.items():
        app.run("CREATE TABLE t (a int);"
                "INSERT INTO t SELECT generate_series(1, 10);"
                f"ALTER TABLE t ADD b text; {code};"
                "GRANT SELECT, UPDATE ON t TO dba")
        column, seam = db.run("SELECT column_name, id FROM schemaevo.seams"
                              " WHERE status = 'open' ORDER BY id")[-1]
        runner.run("CALL schemaevo.backfill(%s, 'current_user', 4)", seam)
        assert db.count("t", f"{column} = '{author}'") == 10, kind
        db.run("SET schemaevo.mode = off; DROP TABLE t; RESET ALL")


def test_an_admins_search_path_does_not_reach_the_owners_trigger(db):
    owned_by_app(db).run(f"{FUNCTIONS} {OWNERS_CODE['before']};"
                         "GRANT SELECT, UPDATE ON t TO dba")
    db.run("CREATE SCHEMA own AUTHORIZATION dba;"
           "GRANT USAGE ON SCHEMA own TO PUBLIC")
    dba = db.session("dba")
    dba.run("SET search_path = own, public;"
            "CREATE FUNCTION only_as_app(text) RETURNS text LANGUAGE plpgsql"
            " AS 'BEGIN RAISE division_by_zero; END'")
    dba.backfill("'x'")
    assert db.count("t", "b = 'x'") == 10


def test_the_owner_does_not_write_for_an_admin_who_may_not(db):
    db.run("SELECT schemaevo.set_policy('drop_column', 'archive')")
    app = db.session("app")
    make(app, add="b text CHECK (concat(b) <> 'x'); ALTER TABLE t DROP a")
    app.run("GRANT SELECT, UPDATE (id) ON t TO dba")
    with pytest.raises(errors.InsufficientPrivilege, match="table t"):
        db.session("dba").backfill()
    app.run("GRANT UPDATE (b) ON t TO dba")
    db.session("dba").backfill()
    assert db.count("t", "b = id::text") == 100


@pytest.mark.parametrize("action", ["retire", "archive"])
def test_a_partition_that_a_superuser_made_is_filled_by_the_owner(db, action):
    db.run("SELECT schemaevo.set_policy('drop_column', %s)", action)
    app = db.session("app")
    app.run("CREATE TABLE t (id int PRIMARY KEY, a int)"
            " PARTITION BY LIST (id);"
            "CREATE TABLE t1 PARTITION OF t FOR VALUES IN (1);"
            f"{FUNCTIONS} {OWNERS_CODE['before']}")
    db.run("CREATE TABLE t2 PARTITION OF t DEFAULT;"
           "GRANT TRIGGER ON t2 TO app;"
           "INSERT INTO t VALUES (1, 1), (2, 2), (3, 3)")
    db.run("ALTER TABLE t ADD b bigint; ALTER TABLE t DROP a")
    db.backfill()
    assert db.count("t", "b = id") == 3


@pytest.mark.parametrize("expression", [None, "id"])
def test_a_superuser_fills_all_rows_under_forced_row_security(db, expression):
    app = db.session("app")
    make(app, add="b bigint CHECK (concat(b) <> '0'); ALTER TABLE t DROP a")
    app.run("ALTER TABLE t ENABLE ROW LEVEL SECURITY,"
            " FORCE ROW LEVEL SECURITY; CREATE POLICY p ON t USING (id < 5)")
    db.backfill(expression)
    assert db.count("t", "b = id") == 100


@pytest.mark.parametrize("skip", [
    "CREATE FUNCTION skip() RETURNS trigger LANGUAGE plpgsql AS"
    " 'BEGIN RETURN NULL; END'; CREATE TRIGGER x BEFORE UPDATE ON t"
    " FOR EACH ROW WHEN (OLD.a = 55) EXECUTE FUNCTION skip()",
    "CREATE RULE x AS ON UPDATE TO t WHERE OLD.a = 55 DO INSTEAD NOTHING",
    "CREATE FUNCTION undo() RETURNS trigger LANGUAGE plpgsql AS"
    " 'BEGIN NEW.b := OLD.b; RETURN NEW; END'; CREATE TRIGGER x BEFORE UPDATE"
    " ON t FOR EACH ROW WHEN (OLD.a = 55) EXECUTE FUNCTION undo()",
], ids=["trigger", "rule", "trigger that undoes"])
@pytest.mark.parametrize("column", ["b int", "b int DEFAULT 0"])
def test_a_seam_does_not_close_over_a_row_that_was_skipped(db, skip, column):
    make(db, add=column)
    db.run(skip)
    with pytest.raises(errors.TriggeredActionException):
        db.backfill("a", batch_size=10)
    assert db.seam("status, rows_filled") == ("open", 50)
    db.backfill("a", predicate="a <> 55")
    assert db.seam("status, rows_filled") == ("open", 99)


def test_skipping_an_update_that_changes_nothing_is_no_fault(db):
    make(db)
    db.run("UPDATE t SET a = a; CREATE TRIGGER x BEFORE UPDATE ON t FOR EACH"
           " ROW EXECUTE FUNCTION suppress_redundant_updates_trigger()")
    db.backfill("nullif(a % 2, 0)")
    assert db.seam("status, rows_filled") == ("closed", 50)


def test_what_a_trigger_stores_is_what_is_counted(db):
    make(db)
    db.run("CREATE FUNCTION odd() RETURNS trigger LANGUAGE plpgsql AS"
           " 'BEGIN NEW.b := nullif(NEW.a % 2, 0); RETURN NEW; END';"
           "CREATE TRIGGER x BEFORE UPDATE ON t"
           " FOR EACH ROW EXECUTE FUNCTION odd()")
    db.backfill("NULL::int")
    assert db.seam("rows_filled") == db.count("t", "b = 1") == 50


def test_the_owner_stores_kept_values_of_a_table_without_a_key(db):
    db.run("SELECT schemaevo.set_policy('drop_column', 'archive')")
    app = db.session("app")
    make(app, "id serial", add="b text DEFAULT '?'; ALTER TABLE t DROP a")
    app.run(FUNCTIONS + OWNERS_CODE["before"])
    db.backfill(predicate="id > 10", batch_size=30)
    assert db.count("t", "b = id::text") == 90
