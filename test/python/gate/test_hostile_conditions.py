"""Under hostile conditions the gate works, or fails soon with the cause."""

import re

import psycopg2
import pytest

from harness import Server
from support.database import ITEM, Database

RENAME = "ALTER TABLE item RENAME qty TO amount"


def assert_not_filed(message):
    assert not re.search(r"approve\(\d", message), message


def test_no_worker_slot(installation):
    with (Server(installation, max_worker_processes=0) as server,
          Database.create(server) as db):
        db.owner.run(ITEM)
        message = db.owner.fails("SE001", RENAME)
        assert_not_filed(message)
        assert "worker" in message and "propose" in message
        assert RENAME in server.log.read_text()
        assert db.pending() == []

        db.approve(db.owner.value(
            "SELECT proposal_id FROM schemaevo.propose(%s)", RENAME))
        db.owner.run(RENAME)


def test_absent_synchronous_standby(installation):
    with Server(installation, synchronous_standby_names="absent",
                synchronous_commit="local") as server:
        with Database.create(server) as db:
            db.owner.run(ITEM)
            db.admin.run("ALTER SYSTEM SET synchronous_commit = on")
        server.stop()
        server.start()
        with Database(server, db.name) as db:
            assert db.owner.value("SHOW synchronous_commit") == "on"
            # Were it let through, no timeout would end its commit.
            db.owner.run("BEGIN")
            assert [db.owner.held(RENAME)] == db.pending()


def test_locked_log(db):
    locker = db.session("postgres")
    locker.run("BEGIN; LOCK schemaevo._change")

    message = db.owner.fails("SE001", RENAME)
    assert "approve(" in message or "propose" in message
    db.owner.run("CREATE INDEX ON item (qty)")
    db.owner.run("CREATE TEMP TABLE scratch (a int); ALTER TABLE scratch "
                 "ADD b int")
    # What can't be recorded must not happen.
    db.owner.fails("55P03", "SET LOCAL lock_timeout = '50ms'; "
                            "ALTER TABLE item ADD extra int")

    locker.run("ROLLBACK")
    assert [db.owner.held(RENAME)] == db.pending()
    assert db.owner.columns("item") == ["id", "qty", "note"]


def test_log_locked_by_the_held_transaction_itself(db):
    """The deadlock detector can't see the caller wait for its worker."""
    db.admin.fails("SE001", f"LOCK schemaevo._change; {RENAME}")
    assert [db.admin.held(RENAME)] == db.pending()


def test_read_only_transaction(db):
    db.owner.fails("25006", f"SET TRANSACTION READ ONLY; {RENAME}")
    assert db.pending() == []


def test_serializable_by_default(db):
    db.admin.run(f"ALTER DATABASE {db.name} "
                 "SET default_transaction_isolation = serializable")
    with Database(db.server, db.name) as db:
        proposal = db.owner.held(RENAME)
        assert db.owner.held(RENAME) == proposal
        db.approve(proposal)
        db.migrate(f"""
            {RENAME};
            ALTER TABLE item ALTER note TYPE varchar(1) USING note::varchar(1);
            ALTER TABLE item DROP amount;""")
        assert db.kept_rows("public.item", "note") == [
            {"id": 1, "note": "one"}]
        db.admin.run("SELECT schemaevo.restore(%s)",
                     db.kept_id("public.item", "amount"))
        db.owner.run("UPDATE item SET amount = 6")


@pytest.mark.parametrize("level", ["REPEATABLE READ", "SERIALIZABLE"])
@pytest.mark.parametrize("statement", [
    "ALTER TABLE item ALTER note TYPE varchar(1) USING note::varchar(1)",
    "ALTER TABLE item DROP note",
])
def test_rows_newer_than_the_snapshot_are_kept(db, level, statement):
    """DDL acts on rows that its own transaction can't see."""
    db.admin.run("""
        SELECT schemaevo.set_policy('drop_column', 'archive');
        SELECT schemaevo.open_window('app', '1 hour', 'deploy');""")
    db.owner.run(f"BEGIN ISOLATION LEVEL {level}; SELECT 1")
    db.admin.run("INSERT INTO item VALUES (2, 6, 'two')")
    try:
        db.owner.run(f"{statement}; COMMIT")
    except psycopg2.errors.SerializationFailure:
        db.owner.run("ROLLBACK")
        db.owner.run(statement)
    assert db.kept_rows("public.item", "note") == [
        {"id": 1, "note": "one"}, {"id": 2, "note": "two"}]


@pytest.mark.parametrize("statement", [
    "ALTER TABLE item DROP note", "DROP TABLE item"])
@pytest.mark.parametrize("meanwhile", [
    "CREATE INDEX ON item (note)",
    "COMMENT ON COLUMN item.note IS 'newer'",
    "ALTER TABLE item ALTER note SET DEFAULT 'newer'",
])
def test_no_definition_newer_than_the_snapshot_is_lost(db, statement,
                                                       meanwhile):
    db.owner.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
    db.admin.run(meanwhile)
    with pytest.raises(psycopg2.errors.SerializationFailure):
        db.owner.run(statement)
    db.owner.run("ROLLBACK")
    db.owner.run(f"BEGIN ISOLATION LEVEL REPEATABLE READ; {statement}; COMMIT")
    assert db.admin.value("SELECT count(*) FROM schemaevo.kept") == 1


def test_a_catalog_row_that_is_seen_twice_asks_for_a_retry(db):
    db.owner.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
    db.admin.run("VACUUM FULL item")
    with pytest.raises(psycopg2.errors.SerializationFailure):
        db.owner.run("ALTER TABLE item ADD extra int; DROP TABLE item")


def test_deep_savepoints(db):
    db.approve(db.owner.held(RENAME))
    db.owner.run("BEGIN;" + "".join(
        f"SAVEPOINT s{n}; ALTER TABLE item ADD c{n} int;" for n in range(200)))
    db.owner.run(f"{RENAME}; ALTER TABLE item DROP note")
    waiting = db.owner.held("ALTER TABLE item RENAME TO thing")
    db.owner.run("ROLLBACK TO s100; COMMIT")

    assert db.owner.columns("item")[-1] == "c99"
    assert db.admin.run("""
        SELECT change_class, count(*) FROM schemaevo.changes
        WHERE outcome <> 'held' GROUP BY 1""") == [("add_column", 100)]
    assert db.pending() == [waiting]
    db.owner.run("UPDATE item SET note = 'not retired'")
    db.owner.run(RENAME)  # the approval was not spent


@pytest.mark.parametrize("key", ["PRIMARY KEY", ""])
def test_1600_columns(db, key):
    columns = "".join(f", c{n} int" for n in range(2, 1600))
    db.owner.run(f"""
        CREATE TABLE wide (id int {key}{columns}, c1600 numeric);
        INSERT INTO wide (id, c2, c1599, c1600) VALUES (1, 2, 1599, 0.25);""")
    db.migrate("ALTER TABLE wide ALTER c1600 TYPE numeric(5, 1)")
    db.owner.run("ALTER TABLE wide DROP c1599")
    db.admin.run("SELECT schemaevo.set_policy('drop_column', 'archive')")
    db.owner.run("ALTER TABLE wide DROP c2")
    db.owner.fails("54011", "ALTER TABLE wide ADD c1601 int")
    db.owner.fails("SE003", "UPDATE wide SET c1599 = 0")

    for column, value in (("c1600", 0.25), ("c1599", 1599), ("c2", 2)):
        [row] = db.kept_rows("public.wide", column)
        assert (row["id"], row[column]) == (1, value)
    db.owner.run("DROP TABLE wide")
    assert db.kept_rows("public.wide")[0]["c1600"] == 0.3


def exercise_names(db, table, column, other):
    """Twice over, so that names made from these have to differ."""
    for value in ("é1", "é2"):
        db.owner.run(f"""
            CREATE TABLE "{table}" (id serial PRIMARY KEY, "{other}" text);
            INSERT INTO "{table}" VALUES (1, '{value}a');""")
        db.migrate(f'ALTER TABLE "{table}" RENAME "{other}" TO "{column}"')
        for suffix in "bc":
            db.owner.run(f'ALTER TABLE "{table}" DROP "{column}"')
            db.owner.run(f'ALTER TABLE "{table}" ADD "{column}" text')
            db.owner.run(f'UPDATE "{table}" SET "{column}" = %s',
                         value + suffix)
        db.owner.run(f'DROP TABLE "{table}"')

    # Retired columns go to the vault with their table.
    assert db.admin.values("""
        SELECT value FROM schemaevo.kept, schemaevo.kept_rows(id) AS r,
                          jsonb_each_text(r)
        WHERE key <> 'id' ORDER BY id, value""") == [
        "é1a", "é1b", "é1c", "é2a", "é2b", "é2c"]
    db.admin.run("""SELECT schemaevo.restore(max(id)) FROM schemaevo.kept
                    WHERE kind = 'table'""")
    assert db.owner.value(f'SELECT "{column}" FROM "{table}"') == "é2c"


@pytest.mark.parametrize("stem", ["x" * 62, "é" * 31], ids=["ascii", "utf8"])
def test_63_byte_names(db, stem):
    exercise_names(db, stem + "t", stem + "c", stem + "d")


def test_latin1_database(cluster):
    with Database.create(
            cluster, options="ENCODING LATIN1 TEMPLATE template0") as db:
        exercise_names(db, "Größe", "é" * 63, "año")
        db.admin.run("SELECT schemaevo.set_policy('add_column', 'deny', %s)",
                     'public."Grö"*')
        assert "Größe" in db.owner.fails("SE002",
                                         'ALTER TABLE "Größe" ADD ñ int')
        rename = 'ALTER TABLE "Größe" RENAME TO "Maß"'
        assert db.admin.value(
            "SELECT statement FROM schemaevo.proposals WHERE id = %s",
            db.owner.held(rename)) == rename


def test_limit_on_pending_proposals(db):
    db.admin.run(f"ALTER DATABASE {db.name} SET schemaevo.max_pending = 2")
    owner = db.session("app")
    filed = [owner.held(f"{RENAME}_{n}") for n in range(2)]

    message = owner.fails("SE001", RENAME)
    assert_not_filed(message)
    assert "pending" in message
    owner.fails("42501", "SET schemaevo.max_pending = 100")
    with pytest.raises(psycopg2.Error, match="pending"):
        owner.run("SELECT * FROM schemaevo.propose(%s)", RENAME)
    assert db.pending() == filed

    # The limit is on one role's new proposals, and a decision makes room.
    assert owner.held(f"{RENAME}_0") == filed[0]
    db.session("postgres").held(RENAME)
    db.admin.run("SELECT schemaevo.reject(%s)", filed[0])
    assert owner.held(RENAME) not in filed
