"""New readers of a retired column: dumps, commits and other sessions."""

from collections.abc import Iterator

import pytest

from harness import Server
from support.database import Database
from support.session import Background, wait_until

GRANT = "GRANT SELECT ON item TO clerk"
DUMP_SETTINGS = """
    SET LOCAL check_function_bodies = off; SET LOCAL row_security = off;
    SELECT set_config('search_path', '', true);"""

# Everyone here could read the columns when they were retired.
SHARED = """
    CREATE SCHEMA shop;
    CREATE TABLE shop.event (id int PRIMARY KEY, ip text)
        PARTITION BY LIST (id);
    CREATE TABLE shop.event_1 PARTITION OF shop.event DEFAULT;
    CREATE VIEW whole AS SELECT to_jsonb(i) FROM item AS i;
    INSERT INTO shop.event VALUES (1, 'secret');
    GRANT USAGE ON SCHEMA shop TO clerk;
    GRANT SELECT ON whole, shop.event, shop.event_1 TO clerk;
    GRANT SELECT (note) ON item TO clerk;
    CREATE PUBLICATION feed FOR TABLE item, shop.event;
    ALTER TABLE item DROP note;
    ALTER TABLE shop.event DROP ip;"""


@pytest.fixture(scope="module", autouse=True)
def clerk(cluster: Server) -> None:
    cluster.sql("CREATE ROLE clerk LOGIN")


@pytest.fixture
def shared(db: Database) -> Database:
    db.admin.run("SELECT schemaevo.set_policy('drop_column', 'retire')")
    db.owner.run(SHARED)
    return db


@pytest.fixture
def copy(cluster: Server) -> Iterator[Database]:
    with Database.create(cluster, guarded=False) as database:
        yield database


def assert_still_shared(copy: Database) -> None:
    clerk = copy.usual("clerk")
    assert clerk.value("SELECT note FROM item") == "one"
    assert clerk.value("SELECT ip FROM shop.event_1") == "secret"
    assert copy.admin.count("pg_publication_rel") == 2
    assert copy.admin.count("schemaevo.changes",
                            "change_class = 'share_retired'") == 0
    copy.owner.held("GRANT SELECT ON item TO PUBLIC")


def test_a_plain_dump_is_not_held(shared: Database, copy: Database) -> None:
    server = shared.server
    server.sql(server.run("pg_dump", shared.name).stdout, copy.name)
    assert_still_shared(copy)


@pytest.mark.parametrize(
    "option", ["-1", "-j4", "--use-set-session-authorization"])
def test_nor_is_pg_restore(shared: Database, copy: Database,
                           option: str) -> None:
    server = shared.server
    archive = server.folder / f"{shared.name}.dump"
    server.run("pg_dump", "-Fc", "-f", archive, shared.name)
    server.run("pg_restore", "--exit-on-error", option, "-d", copy.name,
               archive)
    assert_still_shared(copy)


def test_nor_a_schema_that_its_owner_loads(shared: Database) -> None:
    server = shared.server
    script = server.run("pg_dump", "--schema-only", "--schema=shop",
                        shared.name).stdout
    with Database.create(server) as other:
        server.sql(script, other.name, "app")
        assert other.usual("clerk").values("SELECT ip FROM shop.event") == []
        assert other.admin.count("schemaevo.proposals") == 0


def test_a_dumps_settings_are_no_way_round(db: Database) -> None:
    db.owner.run("ALTER TABLE item DROP note")
    db.owner.held(DUMP_SETTINGS + "GRANT SELECT ON public.item TO clerk")


@pytest.mark.parametrize("revoke, grant", [
    ("ALL ON ALL TABLES IN SCHEMA shop FROM clerk",
     "SELECT ON ALL TABLES IN SCHEMA shop TO clerk"),
    ("ALL ON whole, item FROM clerk", "SELECT ON whole, item TO clerk"),
    ("ALL ON item FROM clerk", "SELECT (note) ON item TO clerk"),
    ("ALL ON SCHEMA shop FROM clerk", "USAGE ON SCHEMA shop TO clerk")])
def test_a_revoke_counts_from_its_commit(shared: Database, revoke: str,
                                         grant: str) -> None:
    def foretold(script: str) -> list[str]:
        return shared.owner.values(
            "SELECT DISTINCT action FROM schemaevo.explain(%s)", script)

    assert foretold(f"REVOKE {revoke}; GRANT {grant}") == []
    assert foretold(f"REVOKE {revoke}; COMMIT; GRANT {grant}") == ["confirm"]
    shared.owner.run(f"REVOKE {revoke}; GRANT {grant}")
    clerk = shared.usual("clerk")
    assert clerk.value("SELECT note FROM item") == "one"
    assert clerk.value("SELECT ip FROM shop.event") == "secret"

    shared.owner.run(f"REVOKE {revoke}")
    shared.owner.held(f"GRANT {grant}")


def test_a_grant_may_be_narrowed(db: Database) -> None:
    db.owner.run("GRANT SELECT ON item TO PUBLIC")
    db.owner.run("REVOKE ALL ON item FROM PUBLIC; ALTER TABLE item DROP note;"
                 + GRANT)
    assert db.usual("clerk").value("SELECT note FROM item") == "one"


def test_apply_archives_the_column_for_good(db: Database) -> None:
    db.owner.run("ALTER TABLE item DROP note")
    other = db.owner.held("GRANT SELECT ON item TO PUBLIC")
    db.admin.run("SELECT schemaevo.apply(%s)", db.owner.held(GRANT))

    assert db.usual("clerk").run("TABLE item") == [(1, 5)]
    assert db.kept_rows("public.item", "note") == [{"id": 1, "note": "one"}]
    assert db.admin.value("SELECT status FROM schemaevo.proposals"
                          " WHERE id = %s", other) == "stale"
    assert db.admin.count("schemaevo.pending") == 0
    db.owner.run("GRANT SELECT ON item TO PUBLIC")


@pytest.mark.parametrize("statement", [
    GRANT, "ALTER TABLE item OWNER TO clerk",
    f"CREATE PUBLICATION feed FOR TABLE item; {GRANT}"])
def test_a_large_table_is_copied_afterwards(db: Database,
                                            statement: str) -> None:
    db.owner.run("ALTER TABLE item DROP note")
    db.approve(db.admin.held(statement))
    assert db.admin.value(f"""
        SET LOCAL schemaevo.small_table = 0; {statement};
        SELECT complete FROM schemaevo.kept""") is False

    assert db.usual("clerk").run("TABLE item") == [(1, 5)]
    wait_until(lambda: db.admin.value("SELECT complete FROM schemaevo.kept"))
    assert db.kept_rows("public.item", "note") == [{"id": 1, "note": "one"}]


def test_a_deploy_needs_one_round_of_approvals(db: Database) -> None:
    script = f"ALTER TABLE item DROP note; {GRANT}"
    db.approve(db.owner.value(
        "SELECT max(proposal_id) FROM schemaevo.propose(%s)", script))
    db.owner.run(script)
    assert db.usual("clerk").run("TABLE item") == [(1, 5)]


def test_only_an_approved_grant_waits_for_readers(db: Database) -> None:
    db.owner.run("ALTER TABLE item DROP note")
    reader = db.session("app")
    reader.run("BEGIN; TABLE item")
    db.owner.run("GRANT INSERT ON item TO clerk")
    db.approve(db.owner.held(GRANT))

    db.owner.fails("55P03", f"SET LOCAL lock_timeout = '200ms'; {GRANT}")
    granting = Background(lambda: db.owner.run(GRANT))
    assert reader.value("SELECT note FROM item") == "one"
    reader.run("COMMIT")
    granting.finish()
    assert db.usual("clerk").run("TABLE item") == [(1, 5)]


def test_the_look_at_an_empty_copy_leaves_no_lock(db: Database) -> None:
    db.owner.run("ALTER TABLE item DROP note")
    db.owner.run("CREATE TABLE twin (LIKE item); CREATE TABLE plain (id int)")
    db.owner.notices.clear()
    db.owner.run("BEGIN; GRANT SELECT ON twin, plain TO clerk")
    assert db.owner.notices == []
    # From PostgreSQL 18, GRANT keeps a lock of its own.
    locks = "SELECT mode FROM pg_locks WHERE relation = %s::regclass"
    assert db.owner.values(locks, "twin") == db.owner.values(locks, "plain")
