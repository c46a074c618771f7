"""Each change applies exactly once, however it travels."""

import subprocess

import pytest

from harness import Installation
from harness.versions import Unavailable, pg_config_for
from support.pipeline import ITEM, ROWS, Link, Pair, started

pytestmark = pytest.mark.slow

# Applied twice, or not at all, it leaves the wrong values.
DOUBLE = "ALTER TABLE item ALTER qty TYPE int USING qty * 2"
TRUST = ("SELECT schemaevo.set_policy(c, 'allow') FROM"
         " unnest('{convert_type, rename_column}'::text[]) AS c")


def test_two_publications(pair):
    pair.both(ITEM)
    pair.source.sql(ROWS)
    pair.target.sql(TRUST)
    other = Link(pair.source, pair.target).publish("FOR TABLE item")
    link = Link(pair.source, pair.target).publish("FOR ALL TABLES")
    link.subscribe(also=", " + other.name).follow().sync()
    pair.source.migrate(DOUBLE)
    link.agree()


def test_two_subscriptions_of_which_one_lags(pair):
    ahead = pair.link("FOR TABLE item WHERE (id % 2 = 0)")
    behind = pair.link("FOR TABLE item WHERE (id % 2 = 1)", "", "")
    pair.target.sql(TRUST)
    behind.stop()
    pair.source.sql("INSERT INTO item VALUES (3, 'tea', 30), (4, 'cup', 40)")
    pair.source.migrate(DOUBLE + "; ALTER TABLE item RENAME qty TO amount")
    pair.source.sql("UPDATE item SET name = upper(name) WHERE id < 3")
    ahead.waits(f'waiting for subscription "{behind.name}"')
    behind.alter("ENABLE")
    behind.sync()
    ahead.agree()


def test_pruning_spares_what_a_second_subscription_may_bring(pair):
    ahead = pair.link("FOR TABLE item WHERE (id % 2 = 0)")
    behind = pair.link("FOR TABLE item WHERE (id % 2 = 1)", "", "")
    behind.stop()
    pair.source.migrate("ALTER TABLE item ADD x int")
    ahead.sync()
    prune = "SELECT schemaevo.prune_changes('0'); TABLE schemaevo.received"
    assert len(pair.target.sql(prune)) == 1
    behind.alter("ENABLE")
    pair.source.sql("UPDATE item SET x = 1")
    behind.sync()
    ahead.agree()
    pair.target.sql(f"DROP SUBSCRIPTION {behind.name}")
    assert pair.target.sql(prune) == []
    assert pair.source.sql("TABLE schemaevo._outbox") == []


def test_first_copy_that_has_the_change_already_leaves_a_seam(pair):
    pair.both("CREATE TABLE item (id int PRIMARY KEY, a int, b int)")
    pair.source.sql("INSERT INTO item VALUES (1, 1, 2)")
    pair.source.sql(TRUST)
    pair.target.sql(TRUST)
    link = Link(pair.source, pair.target).publish("FOR TABLE item")
    link.subscribe("WITH (enabled = false)").follow()
    # The copy takes its snapshot only once this transaction has ended.
    pair.source.sql("""
        BEGIN; ALTER TABLE item RENAME a TO t; ALTER TABLE item RENAME b TO a;
        ALTER TABLE item RENAME t TO b""", "app")
    link.alter("ENABLE")
    pair.source.until(lambda: pair.source.value(
        "SELECT count(*) FROM pg_locks WHERE NOT granted"))
    pair.source.sql("COMMIT", "app")
    link.sync()
    for column in "ab":
        pair.target.fill_from_source(column)
    link.agree()


def test_first_sync_replays_nothing(pair):
    pair.both(ITEM)
    pair.target.sql(TRUST)
    link = Link(pair.source, pair.target).publish("FOR TABLE item")
    pair.source.migrate(ROWS + ";" + DOUBLE)
    link.subscribe().follow().agree()
    assert pair.target.sql("TABLE schemaevo.received") == []


def test_change_before_the_first_sync_has_begun(pair):
    pair.both(ITEM)
    pair.source.sql(ROWS)
    link = Link(pair.source, pair.target).publish("FOR TABLE item")
    link.subscribe("WITH (enabled = false)").follow()
    pair.source.migrate("ALTER TABLE item ADD x int DEFAULT 1;"
                        "ALTER TABLE item RENAME qty TO amount")
    link.alter("ENABLE")
    link.approve("rename_column")
    link.agree()


def test_change_during_the_first_copy(pair):
    pair.both(ITEM)
    pair.source.sql(ROWS)
    pair.target.sql(TRUST + """;
        CREATE FUNCTION pause() RETURNS trigger LANGUAGE plpgsql AS
            'BEGIN PERFORM pg_advisory_xact_lock_shared(1); RETURN NEW; END';
        CREATE TRIGGER pause BEFORE INSERT ON item
            FOR EACH ROW EXECUTE FUNCTION pause();
        ALTER TABLE item ENABLE REPLICA TRIGGER pause;
        SELECT pg_advisory_lock(1)""")
    link = Link(pair.source, pair.target).publish("FOR TABLE item")
    link.subscribe().follow()
    blocked = "SELECT count(*) FROM pg_locks WHERE NOT granted"
    pair.target.until(lambda: pair.target.value(blocked) == 1)
    pair.source.sql("INSERT INTO item VALUES (3, 'tea', 30)")
    # The copy's own transaction on the source is in the way of DDL.
    with subprocess.Popen(
            ["psql", "-Xq", pair.source.name, "-c", "SET schemaevo.mode ="
             " observe; ALTER TABLE item RENAME qty TO amount;"
             "INSERT INTO item VALUES (4, 'cup', 40)"],
            env=pair.source.server.env) as migration:
        pair.source.until(lambda: migration.poll() is not None
                          or pair.source.value(blocked))
        pair.target.sql("SELECT pg_advisory_unlock(1)")
    assert migration.returncode == 0
    link.agree()


def test_streamed_transaction(pair):
    link = pair.link()
    pair.source.sql(f"ALTER DATABASE {pair.source.name}"
                    " SET logical_decoding_work_mem = '64kB'")
    parallel = pair.target.server.installation.major >= 16
    link.alter(f"SET (streaming = {'parallel' if parallel else 'on'})")
    link.sync()
    fill = "INSERT INTO item SELECT n, '', n FROM generate_series({}) AS n;"
    pair.source.migrate(
        fill.format("10, 3000") + "ALTER TABLE item ADD x int DEFAULT 1;"
        + fill.format("3001, 6000") + DOUBLE)
    link.approve("convert_type")
    link.agree()


def test_prepared_transaction(installation):
    with (started(installation, max_prepared_transactions=2) as one,
          started(installation, max_prepared_transactions=2) as two,
          Pair(one, two) as pair):
        pair.both(ITEM)
        link = Link(pair.source, pair.target).publish("FOR ALL TABLES")
        link.subscribe("WITH (two_phase)").follow().sync()
        pair.target.until(lambda: pair.target.value(
            "SELECT subtwophasestate = 'e' FROM pg_subscription"))
        pair.source.sql(TRUST)
        pair.source.sql(f"BEGIN; {ROWS}; {DOUBLE}; CREATE TABLE made AS"
                        " SELECT 1 AS id; PREPARE TRANSACTION 'p'")
        pair.source.sql("COMMIT PREPARED 'p'")
        link.approve("convert_type")
        link.agree()
        link.agree("made")


def test_chain_of_three(pair, installation):
    with started(installation) as server, Pair(server, server) as far:
        first = pair.link("FOR ALL TABLES")
        far.target.sql(ITEM, "app")
        second = Link(pair.target, far.target).publish("FOR ALL TABLES")
        second.subscribe().follow().sync()

        pair.source.migrate(DOUBLE + """;
            ALTER TABLE item ADD at timestamptz DEFAULT now(), DROP name,
                ADD r float8 DEFAULT random();
            CREATE TABLE made AS SELECT 1 AS id""")
        pair.source.sql("ALTER TABLE item ADD name int;"
                        "INSERT INTO item (id, qty, name) VALUES (3, 3, 3)")
        first.approve("convert_type")
        second.approve("convert_type")
        first.sync()
        second.agree()
        assert ("r", "replication") in far.target.open_seams()

        pair.target.fill_from_source("r")
        second.sync()
        assert ("r", "replication") not in far.target.open_seams()
        for table in ("item", "made"):
            assert far.target.rows(table) == pair.source.rows(table)


def test_newest_release_on_either_side(servers):
    try:
        newest = pg_config_for(18)
    except Unavailable as reason:
        pytest.skip(str(reason))
    with Installation(newest) as installation, started(installation) as other:
        for ends in ((servers[0], other), (other, servers[1])):
            with Pair(*ends) as pair:
                link = pair.link("FOR ALL TABLES")
                pair.source.migrate(
                    DOUBLE + "; ALTER TABLE item DROP name, ADD x int DEFAULT"
                    " 4; CREATE TABLE made AS SELECT 1 AS id")
                link.approve("convert_type")
                link.agree()
                link.agree("made")
