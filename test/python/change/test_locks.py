"""A statement takes up front exactly the locks that a stock server takes."""

from contextlib import closing, contextmanager
from pathlib import Path

import psycopg2
import pytest

from support.database import OWNER, Database
from support.locks import PROBE, Observer
from support.session import raises

HERE = Path(__file__).parent

ROLES = f"""
    CREATE ROLE team;
    CREATE ROLE crew;
    CREATE ROLE stranger;
    GRANT team, crew TO {OWNER}"""

# What only a superuser can make, and the things of two other roles.
SETTING = f"""
    CREATE FOREIGN DATA WRAPPER nothing;
    CREATE SERVER nowhere FOREIGN DATA WRAPPER nothing;
    GRANT USAGE ON FOREIGN SERVER nowhere TO {OWNER};
    GRANT CREATE ON SCHEMA public TO team, crew, stranger;
    CREATE SCHEMA theirs AUTHORIZATION stranger;
    GRANT USAGE ON SCHEMA theirs TO PUBLIC;

    SET ROLE stranger;
    CREATE TABLE theirs.shared (id int PRIMARY KEY, secret int UNIQUE);
    GRANT REFERENCES (id), TRIGGER ON theirs.shared TO team;
    CREATE TABLE private (id int PRIMARY KEY, n int);
    CREATE INDEX private_n ON private (n);
    CREATE TABLE private_parts (id int) PARTITION BY RANGE (id);
    CREATE VIEW private_view AS SELECT id FROM private;
    CREATE POLICY own ON private USING (true);
    RESET ROLE"""

LATE = """
    CREATE TABLE crews (id serial, shared int REFERENCES theirs.shared);
    ALTER TABLE crews OWNER TO crew;
    CREATE POLICY for_crew ON scratch TO crew USING (true);
    CREATE POLICY for_both ON untyped TO crew, stranger USING (true);
    CREATE TABLE theirs.dependent (id int REFERENCES elsewhere.memo);
    ALTER TABLE theirs.dependent OWNER TO stranger;
    CREATE TABLE elsewhere.guest ();
    ALTER TABLE elsewhere.guest OWNER TO stranger;
    CREATE TABLE tenant PARTITION OF rented DEFAULT;
    ALTER TABLE tenant OWNER TO stranger"""


SINCE_18 = """
    CREATE TABLE lax (id int, idle int, n int) PARTITION BY RANGE (id);
    CREATE TABLE lax_1 PARTITION OF lax FOR VALUES FROM (0) TO (10);
    CREATE TABLE site (id int PRIMARY KEY) PARTITION BY RANGE (id);
    CREATE TABLE site_1 PARTITION OF site DEFAULT;
    CREATE TABLE kind (id int PRIMARY KEY) PARTITION BY RANGE (id);
    CREATE TABLE kind_1 PARTITION OF kind DEFAULT;
    ALTER TABLE lax
        ADD CONSTRAINT idle FOREIGN KEY (idle) REFERENCES site NOT ENFORCED,
        ADD CONSTRAINT untried FOREIGN KEY (id) REFERENCES kind NOT VALID,
        ADD CONSTRAINT filled NOT NULL n NOT VALID"""

# Each with the error that it ends in, and the relations that it locks first.
FAILING = [
    ("DROP TABLE customer", "2BP01",
     "customer customer_id_seq names short_names digest"),
    ("DROP TABLE zone_1", "2BP01", "zone zone_1"),
    ("DROP TYPE mood", "2BP01", "customer"),
    ("DROP FUNCTION noop", "2BP01", ""),
    ("DROP TABLE missing, memo", "42P01", ""),
    ("DROP VIEW memo", "42809", ""),
    ("ALTER VIEW memo RENAME TO x", "42809", ""),
    ("ALTER TABLE customer DROP id", "2BP01", "customer customer_id_seq"),
    ("ALTER TABLE ONLY parent ADD x int", "42P16", "parent child"),
    ("ALTER TYPE pair ADD ATTRIBUTE c int", "2BP01", "pair"),
    ("CREATE TABLE memo (id int REFERENCES customer)", "42P07", ""),
]

# The server refuses these before it locks the stranger's relation.
CHECKED_FIRST = [
    "ALTER TABLE private ADD x int",
    "ALTER TABLE private RENAME n TO x",
    "ALTER TABLE private SET SCHEMA elsewhere",
    "CREATE INDEX ON private (n)",
    "CREATE POLICY x ON private USING (true)",
    "CREATE OR REPLACE VIEW private_view AS SELECT 1 AS id",
    "DROP TABLE theirs.shared",
    "DROP INDEX theirs.shared_pkey",
    "TRUNCATE private",
    "REINDEX TABLE private",
]

# It locks first for these, and then raises this error.
LOCKED_FIRST = {
    "ALTER TABLE memo ADD FOREIGN KEY (id) REFERENCES private": "42501",
    "ALTER TABLE memo ADD x int REFERENCES private": "42501",
    "ALTER TABLE memo ADD x int REFERENCES theirs.shared (secret)": "42501",
    "CREATE TABLE x (id int REFERENCES private)": "42501",
    "CREATE TEMP TABLE x (id int REFERENCES private)": "42P16",
    "SET LOCAL search_path = public, pg_temp;"
    " CREATE TEMP TABLE private (id int REFERENCES private)": "42P16",
    "CREATE SCHEMA x CREATE TABLE x (id int REFERENCES private)": "42501",
    "CREATE SCHEMA x AUTHORIZATION crew"
    " CREATE TABLE x (id int REFERENCES theirs.shared)": "42501",
    "CREATE TABLE x (LIKE private)": "42501",
    "CREATE TABLE x () INHERITS (private)": "42501",
    "CREATE TABLE x PARTITION OF private_parts DEFAULT": "42501",
    "ALTER TABLE memo INHERIT private": "42501",
    "ALTER TABLE memo NO INHERIT private": "42P01",
    "ALTER TABLE zone ATTACH PARTITION private DEFAULT": "42501",
    "ALTER TABLE zone DETACH PARTITION private": "42P01",
    "ALTER TABLE zone DETACH PARTITION private CONCURRENTLY": "42P01",
    "ALTER TABLE zone DETACH PARTITION private FINALIZE": "42P01",
    "ALTER INDEX log_n ATTACH PARTITION private_n": "55000",
    "ALTER TABLE memo CLUSTER ON private_n": "42809",
    "ALTER TABLE memo REPLICA IDENTITY USING INDEX private": "42809",
    "CLUSTER memo USING private": "42809",
    "CREATE TRIGGER x AFTER INSERT ON private EXECUTE FUNCTION noop()":
        "42501",
    "CREATE RULE x AS ON INSERT TO private DO NOTHING": "42501",
    "CREATE STATISTICS x ON id, n FROM private": "42501",
    "COMMENT ON COLUMN private.n IS 'x'": "42501",
    "ALTER INDEX private_n DEPENDS ON EXTENSION plpgsql": "42501",
    "DROP POLICY own ON private": "42501",
    "CREATE PUBLICATION x FOR TABLE private": "42501",
    "ALTER PUBLICATION feed DROP TABLE private": "42704",
    "TRUNCATE elsewhere.memo CASCADE": "42501",
}

# These fire no event trigger, on some versions at least.
UNANNOUNCED = [
    "TRUNCATE parent",
    "TRUNCATE ONLY parent",
    "TRUNCATE customer RESTART IDENTITY CASCADE",
    "TRUNCATE zone_1 CASCADE",
    "REINDEX TABLE memo",
    "REINDEX INDEX memo_id",
    "CLUSTER memo USING memo_id",
    "REASSIGN OWNED BY crew TO team",
]


def version_of(database):
    return database.owner.connection.server_version // 10000


def furnish(database):
    database.admin.run(SETTING)
    database.owner.run((HERE / "locks_schema.sql").read_text())
    database.admin.run(LATE)
    if version_of(database) >= 18:
        database.owner.run(SINCE_18)


@pytest.fixture(scope="module")
def twins(cluster):
    with Database.create(cluster) as guarded, \
            Database.create(cluster, guarded=False) as stock:
        guarded.admin.run(ROLES)
        furnish(guarded)
        furnish(stock)

        # Nothing is held then, and the gate takes no locks to keep data.
        guarded.admin.run(PROBE)
        guarded.admin.run(
            f"ALTER DATABASE {guarded.name} SET schemaevo.mode = observe")
        guarded.disconnect()
        stock.disconnect()
        yield guarded, stock
    assert not cluster.faults()


def statements_for(version):
    for line in (HERE / "locks_statements.txt").read_text().splitlines():
        statement, _, since = line.partition("-- since ")
        if line and not line.startswith("--") and int(since or 0) <= version:
            yield statement


@contextmanager
def holding(database, *relations):
    """Another session has ACCESS EXCLUSIVE on these, and on nothing else."""
    with closing(database.session("postgres")) as holder:
        holder.run("BEGIN; SET LOCAL client_min_messages = error")
        for name in relations:
            owner = holder.value("SELECT relowner::regrole FROM pg_class"
                                 " WHERE oid = %s::regclass", name)
            holder.run(f"ALTER TABLE {name} OWNER TO {owner}")
        yield holder
        holder.run("ROLLBACK")


def impatient(database):
    """The owner, who gives up on a lock at once, with the library loaded."""
    session = database.session(OWNER)
    session.run("SET lock_timeout = 1")
    session.run("BEGIN; CREATE TABLE x (); ROLLBACK")
    return session


def errors(session, statements):
    """The SQLSTATE that each statement fails with."""
    found = {}
    for statement in statements:
        with pytest.raises(psycopg2.Error) as failure:
            session.run(statement)
        found[statement] = failure.value.pgcode
    return found


def all_with(sqlstate, statements):
    return dict.fromkeys(statements, sqlstate)


def test_the_locks_taken_up_front_are_those_that_stock_ends_with(twins):
    guarded, stock = (Observer(database.owner) for database in twins)
    found = {statement: guarded.differences(guarded.up_front(statement),
                                            stock.after(statement))
             for statement in statements_for(version_of(twins[0]))}
    assert {statement: it for statement, it in found.items() if it} == {}


def test_a_statement_that_will_fail_locks_no_more_than_it_gets_to(twins):
    guarded = Observer(twins[0].owner)
    stock = impatient(twins[1])
    for statement, error, locked in FAILING:
        expected = set(locked.split())
        assert set(guarded.up_front(statement)) == expected, statement
        stock.fails(error, statement)
        for name in expected - {"pair"}:  # ALTER TABLE can't hold a type
            with holding(twins[1], name):
                stock.fails("55P03", statement)


def test_commands_without_an_event_trigger_lock_up_front_too(twins):
    guarded, stock = (Observer(database.owner) for database in twins)
    waiter = impatient(twins[0])
    for statement in UNANNOUNCED:
        locks = stock.after(statement)
        assert guarded.after(statement) == locks, statement
        for name in locks:
            with holding(twins[0], name) as holder:
                # Unlike the server's own error, this one names the blocker.
                with raises("55P03", f"process {holder.pid}"):
                    waiter.run(statement)


def test_the_last_part_of_an_index_waits_for_the_tables_above_it(twins):
    statement = "ALTER INDEX log_1_n ATTACH PARTITION log_1a_n"
    with holding(twins[0], "log") as holder, holding(twins[1], "log"):
        impatient(twins[1]).fails("55P03", statement)
        with raises("55P03", f"process {holder.pid}"):
            impatient(twins[0]).run(statement)


def test_a_role_without_rights_is_refused_without_waiting(twins):
    guarded, stock = (impatient(database) for database in twins)
    theirs = ["private", "private_n", "private_parts", "private_view",
              "theirs.shared", "theirs.dependent"]
    with holding(twins[0], *theirs), holding(twins[1], *theirs):
        assert errors(stock, CHECKED_FIRST) == all_with("42501", CHECKED_FIRST)
        assert errors(stock, LOCKED_FIRST) == all_with("55P03", LOCKED_FIRST)
        for cases in CHECKED_FIRST, LOCKED_FIRST:
            assert errors(guarded, cases) == all_with("42501", cases)

    # Where nobody is in the way, the error is the server's own.
    assert errors(stock, LOCKED_FIRST) == LOCKED_FIRST
    assert errors(guarded, LOCKED_FIRST) == LOCKED_FIRST


@pytest.mark.parametrize("statement, held", [
    ("ALTER TABLE memo ADD x int REFERENCES theirs.shared", "theirs.shared"),
    ("CREATE TABLE x (id int REFERENCES theirs.shared (id))", "theirs.shared"),
    ("CREATE TRIGGER x AFTER INSERT ON theirs.shared EXECUTE FUNCTION noop()",
     "theirs.shared"),
    ("DROP TABLE elsewhere.guest", "elsewhere.guest"),
    ("ALTER TABLE rented DETACH PARTITION tenant", "tenant"),
    ("DROP TABLE elsewhere.memo CASCADE", "theirs.dependent"),
])
def test_a_role_with_just_enough_rights_waits(twins, statement, held):
    Observer(twins[1].owner).after(statement)
    with holding(twins[0], held) as holder:
        with raises("55P03", f"process {holder.pid}"):
            impatient(twins[0]).run(statement)


def test_the_concurrent_forms_take_nothing_up_front(twins):
    guarded = Observer(twins[0].owner)
    for statement in [
            "CREATE INDEX CONCURRENTLY ON memo (body)",
            "DROP INDEX CONCURRENTLY memo_id",
            "ALTER TABLE zone DETACH PARTITION zone_1 CONCURRENTLY",
            "REFRESH MATERIALIZED VIEW CONCURRENTLY digest"]:
        assert guarded.up_front(statement) == {}, statement
