"""The advice of a wait works, on a table with foreign keys on both sides."""

import re
from typing import NamedTuple

import pytest

from support.pipeline import ITEM
from support.session import raises

pytestmark = pytest.mark.slow

AROUND = """
    CREATE TABLE maker (id int PRIMARY KEY);
    INSERT INTO maker VALUES (1), (2);
    ALTER TABLE {0} ADD FOREIGN KEY (id) REFERENCES maker;
    CREATE TABLE sale (id int REFERENCES {0} ON DELETE CASCADE);
    INSERT INTO sale SELECT id FROM {0}"""
RENAME = "ALTER TABLE item RENAME qty TO amount"
ENUM = "CREATE TYPE e AS ENUM ('x'); ALTER TABLE item ADD s e DEFAULT 'x'"
OWN_ENUM = "CREATE TYPE e AS ENUM ('own')"
REJECT = "SELECT schemaevo.reject(id, 'no') FROM schemaevo.pending"
APPROVE = "SELECT schemaevo.approve(id, 'yes') FROM schemaevo.pending"
SKIP = "SELECT schemaevo.skip_change('{}', 'test')"
NEW_ROW = "INSERT INTO item VALUES (3, 'tea', 30)"


class Way(NamedTuple):
    """The target's own SQL, the source's, and each advice with its SQL."""
    own: str
    change: str
    steps: list[tuple[str, str]]
    seam: str = ""


WAYS = {
    "approve": Way("", RENAME, [("Once it is approved", APPROVE)]),
    "reconsider": Way("", RENAME, [
        ("approve(", REJECT),
        ("Ask again with", "SELECT schemaevo.reconsider('{}')"),
        ("approve(", APPROVE)]),
    "by hand": Way("", RENAME, [
        ("approve(", REJECT),
        ("adapt the table by hand", f"{RENAME}; {SKIP}")], "amount"),
    "binary": Way(
        "ALTER SUBSCRIPTION {} SET (binary = true)",
        "ALTER TABLE item ALTER qty TYPE smallint",
        [("approve(", REJECT),
         ("SET (binary = false)",
          "ALTER SUBSCRIPTION {} SET (binary = false)")]),
    "reader": Way(
        "CREATE POLICY few ON item USING (qty < 5)",
        "ALTER TABLE item ALTER qty TYPE bigint",
        [("policy few", "DROP POLICY few ON item")]),
    "rename the type": Way(
        OWN_ENUM, ENUM, [("Rename it", "ALTER TYPE e RENAME TO own")]),
    "add the label": Way(
        OWN_ENUM, ENUM, [("ADD VALUE", "ALTER TYPE e ADD VALUE 'x'")]),
    "extension": Way(
        "", "CREATE EXTENSION citext; ALTER TABLE item ADD c citext",
        [("Create the extension", "CREATE EXTENSION citext")]),
    "name": Way(
        "CREATE VIEW more AS TABLE maker",
        "CREATE TABLE more (id int PRIMARY KEY)",
        [("Rename or drop it here", "ALTER VIEW more RENAME TO own")]),
}


def as_admin(database, script):
    database.sql("SELECT schemaevo.open_window('postgres', '1 hour', 'test')")
    database.sql(script)
    database.sql("SELECT schemaevo.close_window('postgres')")


def assert_surroundings(target, sales=2):
    assert len(target.sql("TABLE sale")) == sales
    assert len(target.sql("TABLE maker")) == 2
    assert target.value("SELECT count(*) FROM pg_constraint"
                        " WHERE contype = 'f' AND conparentid = 0") == 2


def empty_as_advised(link):
    link.waits("To empty it")
    link.target.sql(re.search(r"run: (.*?)\. ", link.status())[1])


@pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
def test_wait(pair, way):
    link = pair.link("FOR ALL TABLES")
    pair.target.migrate(AROUND.format("item"))
    if way.own:
        as_admin(pair.target, way.own.format(link.name))
    as_admin(pair.source, f"{way.change}; {NEW_ROW}")
    for advice, statement in way.steps:
        link.waits(advice)
        as_admin(pair.target, statement.format(link.name))
    link.agree()
    if way.seam:
        pair.target.fill_from_source(way.seam)
    assert "replication" not in dict(pair.target.open_seams()).values()
    assert link.status() == "follows schema changes"
    assert_surroundings(pair.target)


@pytest.mark.parametrize("skips", [False, True])
def test_table_that_joins_and_has_rows_here(pair, skips):
    link = pair.link("FOR ALL TABLES", "", "")
    rows = f"{ITEM}; INSERT INTO item VALUES (1, 'mug', 10), (2, 'pot', 20)"
    pair.target.migrate(f"{rows}; {AROUND.format('item')}")
    pair.source.migrate(f"{rows}; {NEW_ROW}")
    if skips:
        link.waits("already has rows here")
        pair.target.sql(SKIP.format(link.name))
        link.sync()
        with raises("55000", r"PUBLICATION WITH \(copy_data = false\)"):
            pair.target.fill_from_source("", ", recopy => true")
        link.alter("REFRESH PUBLICATION WITH (copy_data = false)")
        pair.target.fill_from_source("", ", recopy => true")
    else:
        empty_as_advised(link)
    link.agree()
    assert_surroundings(pair.target)


def test_partition_that_is_made_again(pair):
    part = "CREATE TABLE log_1 PARTITION OF log DEFAULT"
    link = pair.link(
        "FOR TABLE log WITH (publish_via_partition_root)",
        "CREATE TABLE log (id int PRIMARY KEY) PARTITION BY LIST (id);" + part,
        "INSERT INTO log VALUES (1)")
    pair.target.migrate(AROUND.format("log"))
    pair.source.migrate(
        f"DROP TABLE log_1; {part}; INSERT INTO log VALUES (1)")
    empty_as_advised(link)
    link.agree("log")
    assert_surroundings(pair.target, 1)


def test_column_that_the_source_still_sends(pair):
    link = pair.link()
    pair.target.migrate(AROUND.format("item"))
    pair.source.migrate("ALTER TABLE item DROP qty")
    link.sync()
    purge = "SELECT schemaevo.purge(id, 'test') FROM schemaevo.kept"
    with raises("55006", "Purge the retired column on the source first"):
        pair.target.sql(purge)
    pair.source.sql(purge)
    link.sync()
    pair.target.sql(purge)
    link.agree()
    assert_surroundings(pair.target)


def test_fill_that_is_told_to_come_back(pair):
    link = pair.link()
    pair.target.migrate(AROUND.format("item"))
    pair.source.migrate("ALTER TABLE item ADD r float8 DEFAULT random()")
    link.sync()
    pair.target.sql("ALTER TABLE item ADD CONSTRAINT few CHECK (qty < 30)")
    pair.source.sql(NEW_ROW)
    for options in ("", ", recopy => true"):
        with raises("55000", "is not applying rows"):
            pair.target.fill_from_source("r", options)
    pair.target.migrate(link.status().split("mend it: ")[1].split(". ")[0])
    link.sync()
    pair.target.fill_from_source("r")
    link.agree()
    assert_surroundings(pair.target)
