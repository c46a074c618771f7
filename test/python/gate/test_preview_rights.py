"""Whose rights preview() runs with, what it shows, and what it leaves."""

import itertools

import pytest

from harness import Server
from support.database import Database
from support.session import Background, raises, wait_until

SECRET = "s3cret"
ACCOUNT = f"""
    CREATE TABLE account (id int PRIMARY KEY, pin text, other text);
    INSERT INTO account VALUES (1, '{SECRET}', 'x'), (2, '07', 'y');"""
CONVERT = "ALTER TABLE account ALTER pin TYPE int USING pin::int"
THROUGH_F = "ALTER TABLE account ALTER pin TYPE text USING f(pin)"

numbers = itertools.count()


@pytest.fixture(autouse=True)
def account(db):
    db.owner.run(ACCOUNT)


def new_role(db, grant=None):
    """Its name and a session. "grant" is grant_admin or grant_viewer."""
    name = f"previewer_{next(numbers)}"
    db.admin.run(f"CREATE ROLE {name} LOGIN")
    if grant:
        db.admin.run(f"SELECT schemaevo.{grant}(%s)", name)
    return name, db.session(name)


def define_f(db, body):
    db.owner.run(f"""
        CREATE OR REPLACE FUNCTION f(v text) RETURNS text LANGUAGE plpgsql
        AS $$ BEGIN {body}; RETURN v || '!'; END $$""")


def preview(session, proposal):
    [row] = session.run("SELECT rows_altered, rows_refused, examples, note"
                        " FROM schemaevo.preview(%s)", proposal)
    return row


def shows_examples(session, proposal):
    altered, _, examples, note = preview(session, proposal)
    assert altered is not None, note
    assert (examples is None) == ("no examples" in (note or ""))
    return examples is not None


def test_for_others_a_proposal_does_not_exist(db):
    proposal = db.owner.held(CONVERT)
    _, stranger = new_role(db)
    for missing in (proposal, proposal + 100, None):
        with raises("42704", "proposal .* does not exist"):
            preview(stranger, missing)


@pytest.mark.parametrize("grant", ["grant_admin", "grant_viewer"])
def test_examples_need_every_column_and_every_row(db, grant):
    name, session = new_role(db, grant)
    plain = db.owner.held(CONVERT)
    assert preview(session, plain)[:3] == (1, 1, None)
    db.owner.run(f"GRANT SELECT (pin) ON account TO {name}")
    assert not shows_examples(session, plain)
    db.owner.run(f"GRANT SELECT (id) ON account TO {name}")
    assert shows_examples(session, plain)
    assert not shows_examples(session, db.owner.held(
        "ALTER TABLE account ALTER pin TYPE text USING other"))

    db.owner.run("ALTER TABLE account ENABLE ROW LEVEL SECURITY")
    assert not shows_examples(session, plain)
    assert shows_examples(db.owner, plain)
    db.owner.run("ALTER TABLE account FORCE ROW LEVEL SECURITY")
    assert preview(db.owner, plain)[:3] == (1, 1, None)


def test_a_viewer_is_shown_no_literal(db):
    admin, viewer = new_role(db, "grant_admin"), new_role(db, "grant_viewer")
    db.owner.run("GRANT SELECT ON account TO PUBLIC")
    proposal = db.owner.held(
        "ALTER TABLE account ALTER pin TYPE text USING pin || 'pepper'")
    assert shows_examples(admin[1], proposal)
    assert not shows_examples(viewer[1], proposal)

    proposal = db.owner.held(CONVERT + " + ('pepper' || '')::int")
    assert "pepper" in preview(admin[1], proposal)[3]
    assert preview(viewer[1], proposal)[3] == (
        "not counted: trying it failed (error 22P02)")


@pytest.mark.parametrize("statement", [
    THROUGH_F,
    "ALTER TABLE account ALTER pin TYPE checked",
    "ALTER TABLE account ALTER pin TYPE text"
    " USING query_to_xml('TABLE item', true, true, '')",
])
def test_what_a_function_reads_is_for_the_author(db, statement):
    _, admin = new_role(db, "grant_admin")
    define_f(db, "v := note FROM item")
    db.owner.run("""GRANT SELECT ON account TO PUBLIC;
        CREATE DOMAIN checked AS text CHECK (f(VALUE)::int > 0)""")
    proposal = db.owner.held(statement)
    assert not shows_examples(admin, proposal)
    assert "one" in str(preview(db.owner, proposal)[2])


@pytest.mark.parametrize("body", [
    "RAISE INFO '%', v; RAISE WARNING '%', v",
    "SET client_min_messages = debug1; RAISE NOTICE '%', v",
    "RAISE EXCEPTION '%', v",
    "RAISE EXCEPTION '%', v USING ERRCODE = 'internal_error'",
    "EXECUTE format('TABLE %I', v)",
])
def test_no_message_has_a_value(db, body):
    _, admin = new_role(db, "grant_admin")
    define_f(db, body)
    assert SECRET not in str(preview(admin, db.owner.held(THROUGH_F)))
    assert admin.notices == []
    admin.run("DO $$ BEGIN RAISE NOTICE 'heard'; END $$")
    assert len(admin.notices) == 1


def test_a_folded_constant_is_not_quoted(db):
    _, admin = new_role(db, "grant_admin")
    db.owner.run("""GRANT SELECT ON account TO PUBLIC;
        CREATE FUNCTION hidden() RETURNS text IMMUTABLE LANGUAGE sql
        AS 'SELECT note FROM item';""")
    proposal = db.owner.held(CONVERT + " + hidden()::int")
    assert '"one"' in preview(db.owner, proposal)[3]
    assert "one" not in preview(admin, proposal)[3]


@pytest.mark.parametrize("code", ["57014", "40001"])
def test_no_interruption_has_a_value(db, code):
    define_f(db, f"RAISE '%', v USING ERRCODE = '{code}', DETAIL = v")
    assert SECRET not in db.admin.fails(
        code, "SELECT schemaevo.preview(%s)", db.owner.held(THROUGH_F))


def test_it_blocks_no_writer_and_can_be_cancelled(db):
    define_f(db, "EXECUTE format('SELECT pg_sleep(60), %L', v)")
    proposal = db.owner.held(THROUGH_F)
    session = db.session("postgres")
    errors = []
    running = Background(lambda: errors.append(
        session.fails("57014", "SELECT schemaevo.preview(%s)", proposal)))
    db.admin.wait_for(session, "PgSleep")
    assert db.admin.values("""
        SELECT mode FROM pg_locks WHERE relation = 'account'::regclass
        """) == ["AccessShareLock"]
    db.owner.run("UPDATE account SET pin = '1'")
    db.admin.run("SELECT pg_cancel_backend(%s)", session.pid)
    running.finish()
    assert "user request" in errors[0] and SECRET not in errors[0]
    session.run("SELECT pg_advisory_lock(1); CREATE TABLE writable ()")


def test_it_waits_for_its_lock_no_longer_than_asked(db):
    proposal = db.owner.held(CONVERT)
    db.owner.run("BEGIN; LOCK account")
    db.admin.run("SET lock_timeout = '10ms'")
    with raises("55P03", "lock timeout"):
        preview(db.admin, proposal)


def test_all_code_runs_as_the_author_with_its_settings(db):
    db.owner.run("""
        CREATE SCHEMA own; SET search_path = own, public;
        SET TimeZone = 'Asia/Tokyo';
        CREATE FUNCTION who() RETURNS text LANGUAGE plpgsql AS $$ BEGIN
            RETURN concat_ws(' ', current_user, current_setting('TimeZone'),
                             (SELECT note FROM item));
        END $$;
        CREATE DOMAIN mine AS text CHECK (current_user = 'app');
        CREATE FUNCTION fold(text) RETURNS text IMMUTABLE LANGUAGE plpgsql
            AS $$ BEGIN ASSERT current_user = 'app'; RETURN $1; END $$;
        CREATE UNIQUE INDEX ON account (id, fold(pin), fold(''))""")
    proposal = db.owner.held("ALTER TABLE account ALTER pin TYPE mine"
                             " USING who()")
    db.admin.run("CREATE TEMP TABLE item (note text)")
    altered, refused, examples, _ = preview(db.admin, proposal)
    assert (altered, refused) == (2, 0)
    assert examples[0]["new"] == "app Asia/Tokyo one"


@pytest.mark.parametrize("body, why", [
    ("PERFORM FROM pg_authid", "permission denied"),
    ("RESET ROLE", 'cannot set parameter "role"'),
    ("DELETE FROM item", "side effects"),
    ("PERFORM nextval('counter')", "side effects"),
    ("CREATE TEMP TABLE left_behind ()", "side effects"),
    ("PERFORM pg_advisory_lock(1)", "side effects"),
    ("PERFORM pg_advisory_unlock_all()", "side effects"),
    ("PERFORM pg_notify('news', v)", "side effects"),
    ("PREPARE left_behind AS SELECT", "security-restricted"),
    ("NOTIFY news; SET work_mem = '77MB'; LOCK item", None),
])
def test_it_has_no_side_effects(db, body, why):
    state = """
        SELECT current_user, current_setting('work_mem'), pg_my_temp_schema(),
               current_setting('transaction_read_only'), is_called,
               (SELECT count(*) FROM item),
               ARRAY(SELECT concat(objid, mode) FROM pg_locks
                     WHERE pid = pg_backend_pid() AND (locktype = 'advisory'
                        OR relation IN ('item'::regclass, 'account'::regclass))
                     ORDER BY 1)
        FROM counter"""
    db.owner.run("CREATE SEQUENCE counter")
    define_f(db, body)
    proposal = db.owner.held(THROUGH_F)
    db.admin.run("LISTEN news; SELECT pg_advisory_lock(2)")
    db.admin.run("BEGIN")
    before = db.admin.run(state)
    altered, _, _, note = preview(db.admin, proposal)
    assert db.admin.run(state) == before
    db.admin.run("COMMIT")
    assert db.admin.connection.notifies == []
    assert altered == 2 if why is None else altered is None and why in note


def test_a_function_cannot_leave_read_only_mode(db):
    db.owner.run("CREATE SEQUENCE counter")
    define_f(db, "RESET transaction_read_only; PERFORM nextval('counter')")
    assert not preview(db.admin, db.owner.held(THROUGH_F))[0]
    assert not db.admin.value("SELECT is_called FROM counter")


def test_the_author_must_still_own_the_table(db):
    proposal = db.owner.held(CONVERT)
    db.admin.run("ALTER TABLE account OWNER TO postgres")
    assert preview(db.admin, proposal) == (
        None, None, None,
        'not counted: role "app" does not own table "public.account"')


def propose_for_owner(session, statement):
    return session.value(
        "SELECT max(proposal_id) FROM schemaevo.propose(%s, 'app')", statement)


@pytest.mark.parametrize("statement", [
    THROUGH_F,
    "ALTER TABLE account ALTER pin TYPE text USING '{x}'::checked[]",
    "ALTER TABLE account ALTER pin TYPE checked",
    "ALTER TABLE account ALTER pin TYPE pair USING pin::pair",
    "ALTER TABLE account ALTER pin TYPE char(9), ADD CHECK (f(pin) > '')",
    "ALTER TABLE account DROP CONSTRAINT account_pkey,"
    " ADD k text DEFAULT f('') PRIMARY KEY",
])
def test_an_admins_code_does_not_run_as_another_role(db, statement):
    _, admin = new_role(db, "grant_admin")
    define_f(db, "IF current_user = 'app' THEN RAISE query_canceled; END IF")
    db.owner.run("""CREATE DOMAIN checked AS text CHECK (f(VALUE) > '');
                    CREATE TYPE pair AS (a checked)""")
    proposal = propose_for_owner(admin, statement)
    for session in (admin, db.admin, db.owner):
        altered, _, _, note = preview(session, proposal)
        assert altered is None and "another role" in note


def test_a_plain_change_for_another_role_is_counted_for_its_readers(db):
    _, viewer = new_role(db, "grant_viewer")
    proposal = propose_for_owner(viewer, CONVERT)
    assert preview(db.admin, proposal)[:2] == (1, 1)
    assert preview(viewer, proposal)[:2] == (None, None)


def test_a_script_of_unknown_origin_is_for_those_with_the_roles_rights(db):
    """0.1.0 did not record who had filed one."""
    _, admin = new_role(db, "grant_admin")
    proposal = db.owner.value(
        "SELECT max(proposal_id) FROM schemaevo.propose(%s)",
        f"SELECT 1; {CONVERT} + 0")
    assert preview(admin, proposal)[:2] == (1, 1)
    db.admin.run("UPDATE schemaevo._proposal SET filed_by_author = NULL")
    assert "another role" in preview(admin, proposal)[3]
    assert preview(db.admin, proposal)[:2] == (1, 1)


def test_the_author_is_a_role_and_not_a_name(db):
    name, author = new_role(db)
    db.admin.run(f"ALTER TABLE account OWNER TO {name}")
    proposal = author.held(CONVERT)
    db.admin.run(f"ALTER ROLE {name} RENAME TO {name}_now; CREATE ROLE {name}")
    assert preview(db.admin, proposal)[:2] == (1, 1)
    db.admin.run(f"ALTER TABLE account OWNER TO {name}; DROP ROLE {name}_now")
    assert "stale" in preview(db.admin, proposal)[3]


def test_on_a_standby(db, installation):
    db.owner.run("CREATE UNLOGGED TABLE scratch AS SELECT 1.5 AS c")
    proposal = db.owner.held(CONVERT)
    unlogged = db.owner.held("ALTER TABLE scratch ALTER c TYPE int")
    standby = Server(installation)
    try:
        standby.init_as_standby(db.server)
        standby.start()
        with Database(standby, db.name) as copy:
            wait_until(lambda: unlogged in copy.pending())
            assert preview(copy.owner, proposal) == preview(db.owner, proposal)
            assert "is unlogged" in preview(copy.owner, unlogged)[3]
    finally:
        standby.remove()
