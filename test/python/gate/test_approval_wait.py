"""schemaevo.approval_wait: a held statement waits for its decision."""

import subprocess

import pytest

from support.database import OWNER
from support.session import Background, raises, wait_until

RENAME = "ALTER TABLE item RENAME qty TO amount"
CONVERT = "ALTER TABLE item ALTER qty TYPE int USING qty * 2"


def patient(db):
    """A new session, which has not loaded the library."""
    session = db.session(OWNER)
    session.run("SET schemaevo.approval_wait = '50s'")
    return session


def awaited(db, pid=None):
    return db.admin.values("""
        SELECT objid::bigint FROM pg_locks
        WHERE locktype = 'object' AND pid = coalesce(%s, pid)
          AND classid = 'schemaevo._proposal'::regclass
          AND database = (SELECT oid FROM pg_database
                          WHERE datname = current_database())
        ORDER BY 1""", pid)


def start(db, session, sql):
    """Returns the running work, and the proposal that it waits for."""
    work = Background(lambda: session.run(sql))
    wait_until(lambda: awaited(db, session.pid) or not work.is_alive())
    if not work.is_alive():
        work.finish()
    return work, awaited(db, session.pid)[0]


def first_line(text):
    return text.splitlines()[0]


@pytest.mark.parametrize(
    "level", ["READ COMMITTED", "REPEATABLE READ", "SERIALIZABLE"])
def test_it_runs_once_approved(db, level):
    session = patient(db)
    session.run(f"BEGIN ISOLATION LEVEL {level}")
    session.run("SELECT pg_advisory_xact_lock(1), pg_current_xact_id()")
    work, proposal = start(db, session, RENAME)
    assert db.admin.run("SELECT id, waiting_pids FROM schemaevo.pending") == [
        (proposal, [session.pid])]
    db.approve(proposal)
    work.finish()
    assert awaited(db) == []
    session.run("COMMIT")
    assert f"schemaevo.approve({proposal})" in session.notices[0]
    assert db.owner.columns("item") == ["id", "amount", "note"]
    assert db.admin.log() == [("rename_column", "held"),
                              ("rename_column", "applied")]


def test_pending_and_the_metrics_say_who_waits_and_since_when(db):
    def metrics():
        return db.admin.values("""
            SELECT value FROM schemaevo.metrics WHERE name IN (
                'oldest_pending_seconds', 'unused_approvals',
                'waiting_statements') ORDER BY name""")

    db.approve(db.owner.held(CONVERT))
    assert metrics() == [0, 1, 0]
    session = patient(db)
    session.run("SET application_name = 'migrator'")
    work, proposal = start(db, session, RENAME)
    db.admin.run("UPDATE schemaevo._proposal SET proposed_at ="
                 " proposed_at - interval '1 day' WHERE id = %s", proposal)
    oldest, *counts = metrics()
    assert oldest >= 86400 and counts == [1, 1]
    assert db.admin.values("SELECT waiting FROM schemaevo.pending") == [
        f"process {session.pid} (app, migrator)"]
    db.approve(proposal)
    work.finish()


def test_it_holds_up_nobody(db):
    db.owner.run("CREATE VIEW stock AS SELECT id, note FROM item")
    session = patient(db)
    work, proposal = start(db, session, CONVERT)
    assert db.admin.values("""
        SELECT relation::regclass::text FROM pg_locks
        JOIN pg_class AS c ON c.oid = relation
        WHERE pid = %s AND relnamespace = 'public'::regnamespace""",
                           session.pid) == []
    db.admin.run("VACUUM FULL schemaevo._proposal, schemaevo._change")
    wait_until(lambda: db.admin.value(
        "SELECT backend_xmin IS NULL FROM pg_stat_activity WHERE pid = %s",
        session.pid))
    db.owner.run("INSERT INTO item VALUES (2, 7, 'two')")
    db.approve(proposal)
    work.finish()
    assert db.owner.values("SELECT qty FROM item ORDER BY id") == [10, 14]


def test_a_rejection_says_so(db):
    work, proposal = start(db, patient(db), RENAME)
    db.admin.run("SELECT schemaevo.reject(%s, 'not today')", proposal)
    with raises("SE001") as failure:
        work.finish()
    assert first_line(failure.text).endswith(
        f'was rejected by "postgres" (proposal {proposal}): not today')
    assert db.pending() == awaited(db) == []


def test_apply_leaves_it_to_the_waiter_and_never_waits_itself(db):
    work, proposal = start(db, patient(db), RENAME)
    db.admin.fails("55000", "SELECT schemaevo.apply(%s)", proposal)
    db.approve(proposal)
    work.finish()

    proposal = db.owner.held("ALTER TABLE item RENAME note TO remark")
    db.admin.run("SELECT schemaevo.set_policy('rename_column', 'block')")
    db.admin.run("SET schemaevo.approval_wait = '50s'")
    db.admin.fails("SE001", "SELECT schemaevo.apply(%s)", proposal)


def test_the_wait_ends(db):
    db.owner.run("SET schemaevo.approval_wait = '150ms'")
    message = first_line(db.owner.fails("SE001", RENAME))
    [proposal] = db.pending()
    assert message.endswith(
        f"schemaevo.approve({proposal}); no decision came within"
        " the 150ms of schemaevo.approval_wait")


def test_a_cancel_or_a_timeout_ends_it(db):
    session = patient(db)
    work, proposal = start(db, session, RENAME)
    db.admin.run("SELECT pg_cancel_backend(%s)", session.pid)
    with raises("57014", "user request"):
        work.finish()
    session.run("SET statement_timeout = '300ms'")
    assert "statement timeout" in session.fails("57014", RENAME)
    assert awaited(db) == [] and db.pending() == [proposal]


def test_a_client_that_has_gone_runs_nothing(db):
    environment = {**db.server.env,
                   "PGOPTIONS": "-c schemaevo.approval_wait=50s"}
    with subprocess.Popen(
            ["psql", "-X", "-U", OWNER, "-d", db.name, "-c", RENAME],
            env=environment, stderr=subprocess.DEVNULL) as client:
        [proposal] = wait_until(lambda: awaited(db))
        client.kill()
    wait_until(lambda: not awaited(db), 30)
    db.approve(proposal)
    assert db.owner.columns("item") == ["id", "qty", "note"]


@pytest.mark.parametrize("before, why", [
    ("INSERT INTO other VALUES (2)", 'has changed rows of "other"'),
    ("SELECT FROM other FOR UPDATE", 'has locked rows of "other"'),
    ("LOCK other IN SHARE MODE", 'blocks others on "other"'),
    ("ALTER TABLE item ADD extra int", 'blocks others on "item"'),
    ("GRANT SELECT ON other TO PUBLIC", 'has changed rows of "pg_class"'),
    ("GRANT SELECT (id) ON other TO PUBLIC", 'rows of "pg_attribute"'),
    ("SELECT lo_put(77, 0, 'b')", 'has changed rows of "pg_largeobject"'),
    ("DROP VIEW stock", 'blocks others on "stock"'),
    (f"SELECT schemaevo.propose('{RENAME}')", "has changed rows of"),
])
def test_it_does_not_wait_while_it_blocks_others(db, before, why):
    db.owner.run("CREATE TABLE other (id int); INSERT INTO other VALUES (1);"
                 "CREATE VIEW stock AS SELECT lo_from_bytea(77, 'a');"
                 "TABLE stock")
    session = patient(db)
    session.run("BEGIN")
    session.run(before)
    message = first_line(session.fails("SE001", RENAME))
    assert "schemaevo.approve(" in message and why in message


def test_what_nobody_else_can_see_is_no_obstacle(db):
    session = patient(db)
    session.run("BEGIN")
    for statement in [
            "CREATE TABLE fresh (id serial PRIMARY KEY)",
            "INSERT INTO fresh DEFAULT VALUES",
            "ALTER TABLE fresh ADD n float DEFAULT random()",
            "CREATE TEMP TABLE scratch AS SELECT * FROM item",
            "UPDATE item SET qty = 0 WHERE id = 99",
            "SAVEPOINT s", "DELETE FROM item", "ROLLBACK TO s"]:
        session.run(statement)
    work, proposal = start(db, session, RENAME)
    db.approve(proposal)
    work.finish()


def test_a_stale_proposal_is_replaced(db):
    session = patient(db)
    work, stale = start(db, session, RENAME)
    db.owner.run("ALTER TABLE item ALTER qty TYPE bigint")
    [fresh] = wait_until(lambda: set(awaited(db)) - {stale})
    db.approve(fresh)
    work.finish()
    assert db.owner.column_types("item")["amount"] == "bigint"


def test_its_names_are_resolved_afresh(db):
    db.owner.run("CREATE SCHEMA first")
    session = patient(db)
    session.run("SET search_path = first, public")
    work, proposal = start(db, session, RENAME)
    db.owner.run("CREATE TABLE first.item (qty int)")
    db.approve(proposal)
    [second] = wait_until(lambda: set(awaited(db)) - {proposal})
    db.approve(second)
    work.finish()
    assert db.owner.columns("first.item") == ["amount"]
    assert "qty" in db.owner.columns("public.item")


@pytest.mark.parametrize("remedy", [
    f"open_window('{OWNER}', '1 hour', 'release')",
    "set_policy('rename_column', 'allow')"])
def test_a_window_or_a_rule_ends_it_too(db, remedy):
    work, _ = start(db, patient(db), RENAME)
    db.admin.run(f"SELECT schemaevo.{remedy}")
    work.finish()
    assert "amount" in db.owner.columns("item")


def test_one_approval_serves_one_of_two_waiters(db):
    sessions = [patient(db), patient(db)]
    (one, proposal), (two, same) = (start(db, s, CONVERT) for s in sessions)
    assert same == proposal
    db.approve(proposal)
    [second] = wait_until(lambda: set(awaited(db)) - {proposal})
    assert db.owner.value("SELECT qty FROM item") == 10
    db.approve(second)
    one.finish()
    two.finish()
    assert db.owner.value("SELECT qty FROM item") == 20


def test_it_waits_inside_a_block_of_code(db):
    work, proposal = start(db, patient(db), f"DO $$ BEGIN {RENAME}; END $$")
    db.approve(proposal)
    work.finish()
    assert "amount" in db.owner.columns("item")


def test_a_denial_and_a_swaps_commit_do_not_wait(db):
    session = patient(db)
    session.run("BEGIN")
    session.run("CREATE TABLE item_new (LIKE item)")
    session.run("ALTER TABLE item RENAME TO item_old")
    assert "does not apply" in first_line(session.fails("SE001", "COMMIT"))
    db.admin.run("SELECT schemaevo.set_policy('rename_column', 'deny')")
    session.fails("SE002", RENAME)


def test_a_query_string_waits_for_all_its_proposals(db):
    session = patient(db)
    work, _ = start(db, session, f"""
        CREATE TYPE mood AS ENUM ('calm');
        ALTER TABLE item ADD extra int;
        {CONVERT}; {RENAME}; ALTER TABLE item RENAME note TO remark""")
    proposals = db.pending()
    assert len(proposals) == 3
    wait_until(lambda: awaited(db) == proposals)
    for index, proposal in enumerate(proposals):
        assert db.owner.columns("item") == ["id", "qty", "note"]
        db.approve(proposal)
        wait_until(lambda: awaited(db) == proposals[index + 1:])
    work.finish()
    assert db.owner.run("SELECT amount, remark FROM item") == [(10, "one")]


AFTER_BLOCK = f"""
    ALTER TABLE item ADD extra int;
    DO $$BEGIN ALTER TABLE item ADD CHECK (id > 0); END$$; {RENAME}"""


def test_it_waits_for_a_statement_that_will_probably_be_held(db):
    work, proposal = start(db, patient(db), AFTER_BLOCK)
    assert db.owner.columns("item") == ["id", "qty", "note"]
    db.approve(proposal)
    work.finish()
    assert "amount" in db.owner.columns("item")


def test_such_a_wait_ends_and_leaves_it_to_the_gate(db):
    db.owner.run("SET schemaevo.approval_wait = 200")
    proposal = db.owner.held(AFTER_BLOCK)
    assert db.pending() == [proposal]


def test_a_withdrawn_approval_fails_the_string(db):
    work, _ = start(db, patient(db),
                    f"{RENAME}; ALTER TABLE item RENAME note TO remark")
    first, second = db.pending()
    db.approve(first)
    wait_until(lambda: awaited(db) == [second])
    db.admin.run("SELECT schemaevo.reject(%s)", first)
    with raises("SE001", '"amount".* was rejected'):
        work.finish()


def test_one_rejection_fails_the_string(db):
    work, _ = start(db, patient(db),
                    f"{RENAME}; ALTER TABLE item RENAME note TO remark")
    db.admin.run("SELECT schemaevo.reject(%s)", db.pending()[1])
    with raises("SE001", '"remark".* was rejected'):
        work.finish()
    assert awaited(db) == []


def test_a_role_sets_it_for_itself_and_other_ddl_is_unaffected(db):
    db.owner.run("SELECT FROM schemaevo.pending")
    db.owner.run(f"ALTER ROLE {OWNER} IN DATABASE {db.name}"
                 " SET schemaevo.approval_wait = '50s'")
    session = db.session(OWNER)
    session.run("CREATE INDEX CONCURRENTLY by_qty ON item (qty)")
    session.run("DROP INDEX CONCURRENTLY by_qty")
    session.fails("42704", "ALTER TABLE item ADD x nothing")
    work, proposal = start(db, session, RENAME)
    db.approve(proposal)
    work.finish()
