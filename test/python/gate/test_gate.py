"""What the gate does across commits, connections and the wire protocol."""

import json
import re
import select
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import Server
from harness.build import SOURCE
from support.database import Database
from support.session import WATCHDOG_SECONDS, wait_until

RENAME = "ALTER TABLE item RENAME qty TO amount"
DOUBLE = "ALTER TABLE item ALTER qty TYPE int USING qty * 2"


def proposal(db, column, number):
    return db.admin.value(
        f"SELECT {column} FROM schemaevo.proposals WHERE id = %s", number)


def test_approval_serves_one_transaction(db):
    first = db.owner.held(DOUBLE)
    db.approve(first)
    db.owner.run(f"BEGIN; {DOUBLE}; ROLLBACK")
    db.owner.run(f"BEGIN; {DOUBLE}; COMMIT")
    second = db.owner.held(DOUBLE)
    assert second != first

    db.admin.run("SELECT schemaevo.apply(%s, 'again')", second)
    db.owner.held(DOUBLE)
    assert db.owner.value("SELECT qty FROM item") == 20


def test_apply_needs_a_statement_that_stood_alone(db):
    number = db.owner.held(f"SELECT 1; {DOUBLE}")
    db.admin.fails("55000", "SELECT schemaevo.apply(%s, 'r')", number)
    assert db.owner.held(DOUBLE) == number
    assert proposal(db, "can_apply", number)
    db.owner.held(f"UPDATE item SET qty = qty + 1; {DOUBLE}")
    assert not proposal(db, "can_apply", number)


def test_apply_runs_the_statement_whose_error_named_it(db):
    first = db.owner.held(f"{DOUBLE}, DROP note")
    second = db.owner.held(f"{DOUBLE}, ADD extra int")
    assert db.pending() == [first, second]
    assert db.owner.held(f"{DOUBLE}, ADD  extra int4, SET (fillfactor = 50)"
                         ) == second
    db.admin.run("SELECT schemaevo.apply(%s, 'r')", second)
    db.owner.run("UPDATE item SET extra = 1, note = 'still live'")
    assert db.owner.value("SELECT reloptions FROM pg_class"
                          " WHERE relname = 'item'") == ["fillfactor=50"]


def test_apply_gives_up_on_a_lock(db):
    number = db.owner.held(RENAME)
    db.owner.run("BEGIN; LOCK item IN ACCESS SHARE MODE")
    db.admin.run("SET schemaevo.apply_lock_timeout = '20ms'")
    db.admin.fails("55P03", "SELECT schemaevo.apply(%s)", number)
    assert db.pending() == [number]


def test_only_a_committed_change_makes_a_proposal_stale(db):
    number = db.owner.held(RENAME)
    db.owner.run("BEGIN; ALTER TABLE item ALTER qty TYPE bigint")
    assert proposal(db, "status", number) == "pending"
    db.owner.run("COMMIT")
    assert proposal(db, "status", number) == "stale"

    db.migrate(f"ALTER TABLE item ALTER qty TYPE numeric; {RENAME}")
    assert "amount" in db.owner.columns("item")


def test_an_attempt_outlives_the_first_record_of_its_table(db):
    db.owner.held(f"ALTER TABLE item ADD extra int; {RENAME}")
    assert db.owner.values(
        "SELECT outcome FROM schemaevo.history('item')") == ["held"]


def test_approval_lifetime(db):
    db.admin.run("SET schemaevo.approval_lifetime = '90min'")
    number = db.owner.held(RENAME)
    db.approve(number)
    assert proposal(db, "round(extract(epoch FROM expires_at - decided_at))",
                    number) == 90 * 60


def test_table_drops(db):
    db.owner.run("""
        CREATE TABLE event (at int) PARTITION BY LIST (at);
        CREATE TABLE event_1 PARTITION OF event FOR VALUES IN (1);
        CREATE TABLE event_2 PARTITION OF event FOR VALUES IN (2);
        CREATE SCHEMA old; CREATE TABLE old.t ();""")
    db.owner.held("DROP TABLE event_1")
    db.admin.run("""SELECT schemaevo.set_policy('drop_partition', 'allow',
                                                'public.event')""")
    for name in ("TABLE event_1", "TABLE event", "SCHEMA old CASCADE"):
        db.owner.run(f"DROP {name}")
    assert db.owner.log() == db.admin.log() == [
        ("drop_partition", "held"), ("drop_partition", "applied"),
        ("drop_table", "archived"), ("drop_table", "archived")]


def test_adding_a_column_over_a_retired_one_later(db):
    db.owner.run("ALTER TABLE item DROP note")
    db.owner.run("ALTER TABLE item ADD note text")
    assert db.owner.value("SELECT note FROM item") is None


def test_lineages(db):
    db.migrate("ALTER TABLE item DROP CONSTRAINT item_pkey")
    db.owner.run("ALTER TABLE item ADD PRIMARY KEY (qty)")
    db.migrate("ALTER TABLE item ALTER qty TYPE text")
    db.migrate(f"{RENAME}; ALTER TABLE item RENAME TO thing")
    assert db.owner.run("""
        SELECT table_name, lineage, key_columns, ended_at IS NULL
        FROM schemaevo.lineages ORDER BY lineage""") == [
        ("public.thing", 1, ["id"], False),
        ("public.thing", 2, ["qty"], False),
        ("public.thing", 3, ["amount"], True)]


def test_extension_tables(db):
    join = "ALTER EXTENSION plpgsql ADD TABLE item"
    db.approve(db.admin.held(join))
    db.admin.run(join)
    db.owner.held(RENAME)

    # One that a script made, for which the extension's own will do.
    before = db.admin.log()
    db.admin.run("ALTER TABLE schemaevo._window RENAME reason TO why")
    assert db.admin.log() == before


@pytest.mark.parametrize("behavior", ["RESTRICT", "CASCADE"])
def test_a_table_added_to_an_extension_is_archived_with_it(db, behavior):
    db.admin.run("CREATE EXTENSION citext")
    join = "ALTER EXTENSION citext ADD TABLE item"
    db.approve(db.admin.held(join))
    db.admin.run(join)
    db.admin.fails("2BP01", "DROP TABLE item CASCADE")

    db.admin.run(f"DROP EXTENSION citext {behavior}")
    assert db.admin.value("SELECT to_regclass('item')") is None
    assert db.admin.value("SELECT schemaevo.restore(%s)", db.kept_id(
        "public.item")) == "restored table public.item"
    assert db.owner.run("TABLE item") == [(1, 5, "one")]


@pytest.mark.parametrize("protocol", ["extended", "prepared"])
def test_extended_protocol(db, protocol):
    def bench(script, times=1):
        return db.server.run("pgbench", "-n", "-t", times, "-M", protocol,
                             "-f", "-", "-U", "app", db.name, input=script,
                             check=False)

    assert "waiting for schemaevo.approve" in bench(RENAME).stderr
    assert "waiting for schemaevo.approve" in bench(
        f"\\startpipeline\nUPDATE item SET qty = 6;\n{DOUBLE};\n"
        "\\endpipeline\n").stderr
    assert db.admin.run("SELECT statement, can_apply FROM schemaevo.pending"
                        ) == [(RENAME, True), (DOUBLE, False)]

    assert bench("ALTER TABLE item DROP note;\n"
                 "ALTER TABLE item ADD note text;", 3).returncode == 0
    assert db.admin.value("SELECT count(*) FROM schemaevo.kept") == 3


def test_notifications(db):
    listener = db.session("app")
    listener.run("LISTEN schemaevo")
    db.owner.run("BEGIN; ALTER TABLE item ADD undone int; ROLLBACK")
    number = db.owner.held(RENAME)
    db.approve(number)
    db.owner.run(RENAME)

    held, applied = db.admin.values(
        "SELECT id FROM schemaevo.changes ORDER BY id")
    connection = listener.connection
    while len(connection.notifies) < 4:
        assert select.select([connection], [], [], WATCHDOG_SECONDS)[0]
        connection.poll()
    assert [json.loads(n.payload) for n in connection.notifies] == [
        {"kind": "proposal", "id": number}, {"kind": "change", "id": held},
        {"kind": "proposal", "id": number}, {"kind": "change", "id": applied}]


def test_prepared_transactions(installation):
    with (Server(installation, max_prepared_transactions=1) as server,
          Database.create(server) as db):
        db.owner.run("CREATE TABLE item (qty int)")
        db.approve(db.owner.held(RENAME))
        db.owner.run(f"BEGIN; {RENAME}; PREPARE TRANSACTION 'deploy'")
        db.owner.run("COMMIT PREPARED 'deploy'")
        assert db.owner.log()[-1] == ("rename_column", "applied")


def test_a_setting_made_before_the_library_loads(db):
    session = db.session("app")
    session.run("SET schemaevo.mode = off")
    session.held(RENAME)


def test_two_first_changes_to_a_table(db):
    """Renaming an enum's value takes no lock on the tables that store it."""
    db.owner.run("CREATE TYPE e AS ENUM ('a'); CREATE TABLE t (e e)")
    db.admin.run("SELECT schemaevo.set_policy('rename_value', 'allow')")
    db.owner.run("BEGIN; ALTER TYPE e RENAME VALUE 'a' TO 'b'")
    with ThreadPoolExecutor() as pool:
        rival = pool.submit(db.session("app").run, "ALTER TABLE t ADD c int")
        wait_until(lambda: rival.done() or db.admin.run(
            "SELECT pid FROM pg_locks WHERE NOT granted"))
        db.owner.run("COMMIT")
        rival.result()
    assert len(db.owner.log()) == 2


def test_installing(cluster):
    with Database.create(cluster, guarded=False) as db:
        db.owner.run("CREATE TABLE item (qty int); CREATE SCHEMA schemaevo")
        db.admin.fails("42P06", "CREATE EXTENSION schemaevo")
        db.owner.run("CREATE FUNCTION schemaevo.f() RETURNS int RETURN 1")
        db.admin.run("ALTER SCHEMA schemaevo OWNER TO postgres")
        db.admin.fails("42P06", "CREATE EXTENSION schemaevo")
        db.admin.run("DROP SCHEMA schemaevo CASCADE")

        for kind in ("TABLES", "SEQUENCES", "FUNCTIONS", "TYPES", "SCHEMAS"):
            db.admin.run(
                f"ALTER DEFAULT PRIVILEGES GRANT ALL ON {kind} TO app, PUBLIC")
        assert "propose" in db.admin.fails(
            "SE001", f"CREATE EXTENSION schemaevo; {RENAME}")
        db.admin.run("CREATE EXTENSION schemaevo")

        # On a connection that is older than the extension.
        number = db.owner.held(RENAME)
        for statement in (
            f"SELECT schemaevo.approve({number})",
            f"SELECT schemaevo._approve({number}, NULL, NULL)",
            "UPDATE schemaevo._proposal SET status = 'approved'",
            "UPDATE schemaevo._window SET reason = ''",
            "TABLE schemaevo._change",
            "SELECT setval('schemaevo._id', 1)",
            "CREATE TABLE schemaevo.t ()",
            "CREATE TABLE schemaevo_vault.t ()",
        ):
            db.owner.fails("42501", statement)


def test_the_reference_lists_every_function_and_view(db):
    page = (SOURCE / "docs/reference.md").read_text(encoding="utf-8")
    index = page.partition("## Functions and views")[2]
    assert set(db.admin.values("""
        SELECT proname FROM pg_proc
        WHERE pronamespace = 'schemaevo'::regnamespace AND proname !~ '^_'
        UNION SELECT viewname FROM pg_views
        WHERE schemaname = 'schemaevo' AND viewname !~ '^_'""")) - set(
        re.findall(r"`(\w+)[`(]", index)) == set()


def test_a_name_that_changes_hands_starts_a_new_history(db):
    def added(table):
        return db.admin.run(f"SELECT column_name FROM schemaevo.history("
                            f"'{table}') WHERE change_class = 'add_column'")

    db.owner.run("ALTER TABLE item ADD a int")
    db.owner.run("ALTER TABLE item ADD b int")
    db.admin.run("SELECT schemaevo.set_policy('rename_table', 'allow');"
                 "ALTER TABLE item RENAME TO old_item")
    db.owner.run("BEGIN; CREATE TABLE item (); ALTER TABLE item ADD x int;"
                 "ALTER TABLE item ADD y int; ROLLBACK")
    db.owner.run("CREATE TABLE item (); ALTER TABLE item ADD c int")
    assert added("old_item") == [("a",), ("b",)]
    assert added("item") == [("c",)]


@pytest.mark.parametrize("role", ["owner", "admin"])
@pytest.mark.parametrize("statement", [
    "ALTER TABLE item ADD extra int",
    "ALTER TABLE item DROP note; ALTER TABLE item ADD note int",
    "ALTER TABLE item ALTER note TYPE varchar(1) USING left(note, 1)",
    "ALTER TABLE item DROP CONSTRAINT item_pkey",
    "DROP TABLE item",
    f"SELECT schemaevo.propose('{RENAME}')",
])
def test_lastval_stays_the_migrations_own(db, role, statement):
    session = getattr(db, role)
    db.admin.run("SELECT schemaevo.open_window(%s, '1 hour', 'planned')",
                 session.value("SELECT current_user"))
    session.run("CREATE SEQUENCE own START 7000; SELECT nextval('own')")
    before = db.admin.value("SELECT schemaevo._next_id()")
    session.run(statement)
    assert session.value("SELECT lastval()") == 7000
    assert db.admin.value("SELECT schemaevo._next_id()") > before + 1


def test_connections_never_draw_the_same_id(db):
    def draw(session):
        return session.values(
            "SELECT schemaevo._next_id() FROM generate_series(1, 20000)")

    db.admin.run("ALTER SEQUENCE schemaevo._id RESTART 500")
    with ThreadPoolExecutor() as pool:
        drawn = pool.map(draw, [db.session("postgres") for _ in range(4)])
    assert sorted(sum(drawn, [])) == list(range(500, 80500))


def test_the_servers_log_has_edits_of_the_policy_and_the_admins(db):
    before = db.server.log.stat().st_size
    db.admin.run("SELECT schemaevo.grant_admin('app')")
    db.owner.run("""
        SELECT schemaevo.set_policy('drop_table', 'allow', 'public.item');
        SELECT schemaevo.reset_policy('drop_table', 'public.item');
        SELECT schemaevo.reset_policy('drop_table', 'public.item');
        SELECT schemaevo.revoke_admin('app')""")
    written = db.server.log.read_bytes()[before:].decode()
    assert re.findall("LOG:  schemaevo: (.*)", written) == [
        'role "postgres" granted admin to role "app"',
        'role "app" set drop_table to "allow" for public.item',
        'role "app" removed the rule on drop_table for public.item',
        'role "app" revoked admin from role "app"',
    ]
