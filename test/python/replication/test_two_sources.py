"""Two sources feed one table, and each runs the same migration."""

import pytest

from harness import Server
from support.pipeline import ITEM, SETTINGS, Link, Node, Pair

pytestmark = pytest.mark.slow

CENTS = "ALTER TABLE item ALTER qty TYPE int USING qty * 100;"
RENAME = "ALTER TABLE item RENAME qty TO amount;"
TOUCH = "UPDATE item SET qty = qty + 1;"


@pytest.fixture
def shards(pair):
    """Two links. The first source has odd ids, and the second even ones."""
    first = pair.link("FOR TABLES IN SCHEMA public",
                      rows="INSERT INTO item VALUES (1, 'mug', 10)")
    source = pair.database(pair.source.server)
    source.sql(ITEM + "; INSERT INTO item VALUES (2, 'pot', 20)", "app")
    second = Link(source, pair.target).publish("FOR TABLES IN SCHEMA public")
    return first, second.subscribe().follow().sync()


def insert(link, number, table="item"):
    link.source.sql(f"INSERT INTO {table} VALUES ({number}, 'new', {number})")


def approve_round(target):
    target.until(target.pending)
    target.sql("SELECT schemaevo.approve(id, 'test') FROM schemaevo.pending")


def assert_united(shards, table="item"):
    sent = [row for link in shards for row in link.sync().source.rows(table)]
    target = shards[0].target
    assert sorted(sent, key=lambda row: row["id"]) == sorted(
        target.rows(table), key=lambda row: row["id"])
    assert target.pending() == []


def replication_seams(node):
    return [column for column, cause in node.open_seams()
            if cause == "replication"]


@pytest.mark.parametrize("script, table", [
    (CENTS, "item"),
    (CENTS + CENTS, "item"),
    ("ALTER TABLE item ALTER qty TYPE text USING qty || '!'", "item"),
    (RENAME, "item"),
    (CENTS + "ALTER TABLE item ADD x int; ALTER TABLE item RENAME x TO y;"
     + RENAME + "ALTER TABLE item RENAME TO product", "product"),
    ("ALTER TABLE item ADD x int; ALTER TABLE item RENAME x TO y", "item")])
def test_first_waits_for_the_second(pair, shards, script, table):
    first, second = shards
    first.source.migrate(script)
    insert(first, 3, table)
    first.waits(f'waiting for subscription "{second.name}"')
    insert(second, 4)
    second.sync()
    second.source.migrate(script)
    insert(second, 6, table)
    approve_round(pair.target)
    assert_united(shards, table)
    assert replication_seams(pair.target) == []


def test_same_conversion_in_two_transactions(pair, shards):
    pair.target.sql("SELECT schemaevo.set_policy('convert_type', 'allow')")
    for number, link in enumerate(shards, 3):
        link.source.migrate(CENTS)
        insert(link, number)
        link.source.migrate(CENTS)
    assert_united(shards)
    assert replication_seams(pair.target) == []


def test_shards_that_are_copies_of_one_cluster(installation, servers):
    with (Server(installation, **SETTINGS) as one,
          Server(installation, **SETTINGS) as two,
          Pair(one, servers[1]) as pair):
        pair.target.sql(ITEM)
        pair.target.sql("SELECT schemaevo.set_policy('convert_type', 'allow')")
        shards = []
        for number, server in enumerate((one, two)):
            server.sql("CREATE DATABASE shard")
            source = Node(server, "shard")
            source.sql(f"CREATE EXTENSION schemaevo; {ITEM}")
            shards.append(Link(source, pair.target).publish("FOR TABLE item"))
            insert(shards[-1].subscribe().follow().sync(), number + 1)
        for link in shards:
            link.source.sql("SET schemaevo.mode = observe;" + CENTS)
        assert_united(shards)
        assert replication_seams(pair.target) == []


def test_the_one_that_writes_first_goes_first(pair, shards):
    shards[0].source.migrate(TOUCH + CENTS + RENAME)
    shards[0].waits("another source")
    shards[1].source.migrate(CENTS + RENAME)
    approve_round(pair.target)
    assert_united(shards)
    assert replication_seams(pair.target) == []


@pytest.mark.parametrize("scripts", [
    2 * [TOUCH + CENTS],
    [RENAME, RENAME + "ALTER TABLE item ALTER amount TYPE int USING -amount"]])
def test_rows_that_missed_it_get_a_seam(pair, shards, scripts):
    shards[0].source.migrate(scripts[0])
    shards[0].waits("another source")
    shards[1].source.migrate(scripts[1])
    approve_round(pair.target)
    for link in shards:
        link.sync()
    column, = replication_seams(pair.target)
    pair.target.fill_from_source(column)
    assert_united(shards)
    assert replication_seams(pair.target) == []


def test_both_write_before_a_rename(pair, shards):
    for link in shards:
        link.source.migrate(TOUCH + RENAME)
    for link in shards:
        link.waits("neither can go first")
    pair.target.sql("ALTER TABLE item ADD amount int, ALTER qty DROP NOT NULL")
    for link in shards:
        pair.target.sql(f"SELECT schemaevo.skip_change('{link.name}', 'test')")
    for link in shards:
        link.sync()
    pair.target.fill_from_source("amount")
    assert pair.target.sql("SELECT amount FROM item ORDER BY id") == [
        (11,), (21,)]


def test_identity_that_leaves_the_key_waits_for_nobody(pair, shards):
    pair.target.sql("SELECT schemaevo.set_policy('change_key', 'allow')")
    for identity in ("FULL", "DEFAULT"):
        shards[0].source.migrate(
            f"ALTER TABLE item REPLICA IDENTITY {identity}")
        for link in shards:
            link.source.sql(TOUCH)
            link.sync(20)
        assert_united(shards)


def test_source_that_never_makes_the_change(pair, shards):
    first, second = shards
    first.source.migrate("ALTER TABLE item ADD x int; UPDATE item SET x = 1")
    first.source.migrate(
        "ALTER TABLE item RENAME x TO y; UPDATE item SET y = 2")
    first.waits(f'waiting for subscription "{second.name}"')
    pair.target.migrate("ALTER TABLE item RENAME x TO y")
    pair.target.sql(f"SELECT schemaevo.skip_change('{first.name}', 'test')")
    insert(second, 4)
    for link in shards:
        link.sync()
    assert pair.target.sql("SELECT id, y FROM item ORDER BY id") == [
        (1, 2), (2, None), (4, None)]


def test_source_that_is_out_of_use(pair, shards):
    first, second = shards
    second.stop()
    first.source.migrate(RENAME)
    first.waits(f'waiting for subscription "{second.name}"')
    pair.target.sql(f"SELECT schemaevo.unfollow('{second.name}')")
    first.approve("rename_column")
    first.sync()
    assert "amount" in pair.target.columns()


def test_add_and_drop_wait_for_nobody(pair, shards):
    pair.target.sql("SELECT schemaevo.set_policy('drop_column', 'archive')")
    for number, link in enumerate(shards, 3):
        link.source.sql(
            "SELECT schemaevo.set_policy('drop_column', 'archive')")
        insert(link, number)
        link.source.migrate("ALTER TABLE item ADD x int")
        link.source.migrate(
            "ALTER TABLE item DROP qty; UPDATE item SET x = id")
        link.sync()
    assert_united(shards)
    assert replication_seams(pair.target) == []


def test_table_comes_with_the_first_and_goes_with_the_last(pair, shards):
    for number, link in enumerate(shards, 1):
        link.source.migrate("CREATE TABLE part (LIKE item INCLUDING ALL)")
        insert(link, number, "part")
        link.sync()
    assert_united(shards, "part")
    shards[0].source.migrate("DROP TABLE part")
    shards[0].sync()
    insert(shards[1], 4, "part")
    shards[1].sync()
    assert len(pair.target.rows("part")) == 3
    shards[1].source.migrate("DROP TABLE part")
    shards[1].sync()
    assert pair.target.value("SELECT to_regclass('part')") is None
