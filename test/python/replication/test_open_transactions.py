"""Prepared and streamed transactions, which a source may yet roll back."""

import pytest

from support.pipeline import ITEM, ROWS, Link, Pair, started

pytestmark = pytest.mark.slow

RENAME = "ALTER TABLE item RENAME qty TO amount;"
FILL = "INSERT INTO item SELECT n, '', n FROM generate_series({}) AS n;"
TRUST = ("SELECT schemaevo.set_policy(c, 'allow') FROM"
         " unnest('{rename_column, rename_value}'::text[]) AS c")
ENUMS = """CREATE TYPE mood AS ENUM ('a');
    CREATE TABLE item (id int PRIMARY KEY, m mood);
    CREATE TABLE other (id int PRIMARY KEY, m mood)"""


@pytest.fixture(scope="module")
def servers(installation):
    settings = {"max_prepared_transactions": 4, "schemaevo.notify": "off",
                "logical_decoding_work_mem": "64kB"}
    with (started(installation, **settings) as source,
          started(installation, **{**settings, "schemaevo.notify": "on"})
          as target):
        yield source, target
        assert not source.faults() and not target.faults()


@pytest.fixture
def pair(servers):
    with Pair(*servers) as made:
        made.source.sql(TRUST)
        yield made


def subscribed(pair, options, schema=ITEM, rows=ROWS):
    pair.both(schema)
    pair.source.sql(rows)
    link = Link(pair.source, pair.target).publish(
        "FOR TABLES IN SCHEMA public")
    return link.subscribe(f"WITH ({options})").follow().sync()


def two_phase(pair, schema=ITEM, rows=ROWS):
    link = subscribed(pair, "two_phase", schema, rows)
    pair.target.until(lambda: pair.target.value(
        "SELECT subtwophasestate = 'e' FROM pg_subscription"
        f" WHERE subname = '{link.name}'"))
    return link


@pytest.fixture(params=["on", "parallel"])
def streaming(request, pair):
    if (request.param == "parallel"
            and pair.target.server.installation.major < 16):
        pytest.skip("parallel apply came with PostgreSQL 16")
    return f"streaming = {request.param}"


def streamed(link, script):
    """Begin a transaction, and wait until the target has been sent it."""
    link.source.sql("BEGIN;" + script, "app")
    link.sync()


def assert_at_rest(link):
    link.agree()
    link.waits("follows schema changes")
    assert link.target.pending() == []


@pytest.mark.parametrize("first, second", [
    ("ALTER TABLE item ADD x int", "ALTER TABLE other ADD x int"),
    ("ALTER TYPE mood ADD VALUE 'b'", "ALTER TABLE other ADD x int"),
    ("ALTER TABLE item DROP m", "ALTER TABLE other DROP m"),
    ("CREATE TABLE one (m mood)", "CREATE TABLE two (m mood)")])
def test_change_passes_a_prepared_one(pair, first, second):
    link = two_phase(pair, ENUMS, "INSERT INTO item VALUES (1, 'a')")
    pair.source.sql(f"BEGIN; {first}; PREPARE TRANSACTION 'p'", "app")
    pair.source.sql(f"{second}; INSERT INTO other VALUES (1)", "app")
    link.agree("other")
    pair.source.sql("COMMIT PREPARED 'p'")
    assert_at_rest(link)


@pytest.mark.parametrize("ending", ["COMMIT", "ROLLBACK"])
@pytest.mark.parametrize("first, second", [
    # The target has to make the type, and has a view over both tables.
    ("ALTER TABLE item ADD x fresh", "ALTER TABLE other ADD x fresh"),
    ("ALTER TABLE item ALTER id TYPE bigint",
     "ALTER TABLE other ALTER id TYPE bigint"),
    # Only the target has the foreign key, so only there are rows blocked.
    ("ALTER TABLE item ALTER id TYPE bigint", "SELECT")])
def test_prepared_change_that_locks_more_here(pair, first, second, ending):
    link = two_phase(pair, ENUMS, "INSERT INTO item VALUES (1, 'a')")
    pair.source.sql("CREATE TYPE fresh AS ENUM ('new')", "app")
    pair.target.sql("CREATE VIEW every AS TABLE item UNION TABLE other"
                    if "ALTER" in second else
                    "ALTER TABLE other ADD FOREIGN KEY (id) REFERENCES item",
                    "app")
    pair.source.sql(f"BEGIN; {first}; PREPARE TRANSACTION 'p'", "app")
    pair.source.sql(f"{second}; INSERT INTO other VALUES (1)", "app")
    pair.target.until(lambda: pair.target.sql("TABLE pg_prepared_xacts"))
    pair.source.sql(f"{ending} PREPARED 'p'")
    link.agree("other")
    assert_at_rest(link)
    assert pair.target.columns() == pair.source.columns()
    assert pair.target.sql("TABLE pg_prepared_xacts") == []


def test_unblocking_does_not_wait_for_a_standby(pair):
    link = two_phase(pair, ENUMS, "INSERT INTO item VALUES (1, 'a')")
    pair.target.sql("ALTER TABLE other ADD FOREIGN KEY (id) REFERENCES item;"
                    f"ALTER DATABASE {pair.target.name}"
                    " SET synchronous_commit = on")
    pair.target.sql("ALTER SYSTEM SET synchronous_standby_names = absent")
    try:
        pair.target.sql("SELECT pg_reload_conf()")
        pair.source.sql("BEGIN; ALTER TABLE item ALTER id TYPE bigint;"
                        "PREPARE TRANSACTION 'p'", "app")
        pair.source.sql("INSERT INTO other VALUES (1)", "app")
        pair.source.sql("COMMIT PREPARED 'p'")
        link.agree("other")
    finally:
        pair.target.sql("ALTER SYSTEM RESET synchronous_standby_names")
        pair.target.sql("SELECT pg_reload_conf()")


def test_prepared_change_that_is_not_in_the_way_keeps_its_place(pair):
    pair.target.sql(TRUST + f"; ALTER DATABASE {pair.target.name}"
                    " SET schemaevo.apply_lock_timeout = '1s'")
    link = two_phase(pair, ENUMS + "; CREATE TABLE third (id int)",
                     "INSERT INTO item VALUES (1, 'a')")
    pair.target.sql("BEGIN; TABLE third", "app")
    pair.source.sql("BEGIN; ALTER TYPE mood RENAME VALUE 'a' TO 'b';"
                    "PREPARE TRANSACTION 'p'", "app")
    pair.source.sql("ALTER TABLE third ADD x int;"
                    "INSERT INTO other VALUES (1, 'a')", "app")
    pair.source.sql("COMMIT PREPARED 'p'")
    pair.target.until(lambda: pair.target.value(
        "SELECT apply_error_count > 1 FROM pg_stat_subscription_stats"
        f" WHERE subname = '{link.name}'"))
    assert pair.target.value("SELECT m::text FROM item") == "a"
    pair.target.sql("COMMIT", "app")
    link.agree("other")
    assert_at_rest(link)


def test_held_change_that_is_rolled_back_once_prepared(pair):
    link = two_phase(pair)
    pair.source.sql(f"BEGIN; {RENAME} PREPARE TRANSACTION 'p'", "app")
    proposal = link.held("rename_column")
    assert pair.target.sql("TABLE pg_prepared_xacts") == []
    pair.source.sql("ROLLBACK PREPARED 'p'")
    assert_at_rest(link)
    assert pair.target.sql("SELECT id, status FROM schemaevo.proposals") == [
        (proposal, "stale")]


def test_approval_does_not_outlive_a_rollback(pair):
    link = two_phase(pair)
    pair.source.sql(f"BEGIN; {RENAME} PREPARE TRANSACTION 'p'", "app")
    link.approve("rename_column")
    link.sync()
    pair.source.sql("ROLLBACK PREPARED 'p'")
    assert_at_rest(link)
    pair.source.sql(RENAME, "app")
    link.approve("rename_column")
    link.agree()


@pytest.mark.parametrize("action", ["confirm", "deny"])
def test_stream_that_is_rolled_back(pair, streaming, action):
    link = subscribed(pair, streaming)
    pair.target.sql(
        f"SELECT schemaevo.set_policy('rename_column', '{action}')")
    streamed(link, RENAME + FILL.format("10, 3000"))
    assert len(pair.target.rows()) == 2
    pair.source.sql("ROLLBACK; INSERT INTO item VALUES (3, 'tea', 3)", "app")
    assert_at_rest(link)
    assert pair.target.sql("TABLE schemaevo.proposals") == []


@pytest.mark.parametrize("action", ["confirm", "deny"])
def test_stream_with_a_savepoint_that_is_rolled_back(pair, streaming, action):
    link = subscribed(pair, streaming)
    pair.target.sql(
        f"SELECT schemaevo.set_policy('rename_column', '{action}')")
    streamed(link, "ALTER TABLE item ADD x int; SAVEPOINT s;"
             + RENAME + FILL.format("10, 3000"))
    pair.source.sql("ROLLBACK TO s; UPDATE item SET x = qty;"
                    + FILL.format("10, 20") + "COMMIT", "app")
    assert_at_rest(link)
    assert pair.target.sql("TABLE schemaevo.proposals") == []


def test_stream_takes_one_round(pair, streaming):
    link = subscribed(pair, streaming)
    streamed(link, RENAME + FILL.format("10, 3000") + """SAVEPOINT s;
        ALTER TABLE item RENAME id TO undone;""" + FILL.format("3001, 6000"))
    pair.source.sql("ROLLBACK TO s; ALTER TABLE item RENAME name TO title;"
                    "COMMIT", "app")
    assert pair.target.until(lambda: pair.target.sql(
        "SELECT column_name FROM schemaevo.pending")) == [("qty",), ("name",)]
    pair.target.sql("SELECT schemaevo.approve(id) FROM schemaevo.pending")
    assert_at_rest(link)


def test_target_that_is_read_only_by_default(pair, streaming):
    link = subscribed(pair, streaming)
    pair.target.sql(f"ALTER DATABASE {pair.target.name}"
                    " SET default_transaction_read_only = on")
    link.stop()
    link.alter("ENABLE")
    streamed(link, FILL.format("10, 3000") + "SAVEPOINT s;"
             "ALTER TABLE item ADD x int;" + RENAME)
    pair.source.sql("COMMIT", "app")
    link.approve("rename_column")
    assert_at_rest(link)
    pair.target.sql(f"ALTER DATABASE {pair.target.name} RESET ALL")


def test_change_passes_an_open_stream(pair, streaming):
    link = subscribed(pair, streaming,
                      ITEM + "; CREATE TABLE other (id int PRIMARY KEY)")
    pair.source.sql("CREATE TYPE mood AS ENUM ('a')", "app")
    streamed(link, "ALTER TABLE item ADD m mood;" + FILL.format("10, 3000"))
    pair.source.sql("ALTER TABLE other ADD m mood;"
                    "INSERT INTO other VALUES (1, 'a')")
    link.agree("other")
    pair.source.sql("COMMIT", "app")
    assert_at_rest(link)


def test_change_that_an_open_stream_blocks_only_here(pair, streaming):
    pair.target.sql(f"ALTER DATABASE {pair.target.name}"
                    " SET schemaevo.apply_lock_timeout = '300ms'")
    link = subscribed(pair, streaming,
                      ITEM + "; CREATE TABLE other (id int PRIMARY KEY)")
    pair.target.sql("ALTER TABLE item ADD FOREIGN KEY (id) REFERENCES other"
                    " NOT VALID", "app")
    streamed(link, FILL.format("10, 3000"))
    pair.source.sql("ALTER TABLE other ALTER id TYPE bigint;"
                    "INSERT INTO other VALUES (1)")
    link.agree("other")
    pair.source.sql("COMMIT", "app")
    assert_at_rest(link)
    assert pair.target.value(
        "SELECT max(subskiplsn) FROM pg_subscription") == "0/0"
    if "parallel" in streaming:
        assert f'skip-LSN of subscription "{link.name}" cleared' in (
            pair.target.server.log.read_text())
