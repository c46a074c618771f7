"""A target's seam lasts for as long as the rows differ."""

import pytest

from support.pipeline import ITEM

pytestmark = pytest.mark.slow

RANDOM = "ALTER TABLE item ADD u float8 DEFAULT random()"
RESTORE = "SELECT schemaevo.restore(id) FROM schemaevo.kept"
TREE = (f"{ITEM} PARTITION BY RANGE (id);"
        "CREATE TABLE part PARTITION OF item FOR VALUES FROM (0) TO (10);"
        "CREATE TABLE high PARTITION OF item FOR VALUES FROM (10) TO (20)")
FAMILY = f"{ITEM}; CREATE TABLE part (PRIMARY KEY (id)) INHERITS (item)"
PART_ROWS = "INSERT INTO part VALUES (1, 'mug', 10), (2, 'pot', 20)"
DETACH = "ALTER TABLE item DETACH PARTITION part"
VIA_ROOT = "FOR ALL TABLES WITH (publish_via_partition_root)"


def seams_of(database, table):
    return [column for column, in database.sql(
        "SELECT column_name FROM schemaevo.seams WHERE status = 'open'"
        f" AND cause = 'replication' AND table_name = 'public.{table}'")]


def test_seam_returns_with_its_column(pair):
    link = pair.link()
    pair.source.migrate(f"{RANDOM}; ALTER TABLE item DROP u")
    link.sync()
    assert pair.target.open_seams() == []
    pair.source.sql(RESTORE)
    link.sync()
    assert pair.target.open_seams() == [("u", "replication")]
    pair.target.fill_from_source("u")
    link.agree()


@pytest.mark.parametrize("what, schema, side, leave", [
    ("FOR ALL TABLES", TREE, "source", DETACH),
    ("FOR ALL TABLES", TREE, "target", DETACH),
    (VIA_ROOT, TREE, "source", DETACH),
    ("FOR ALL TABLES", FAMILY, "source", "ALTER TABLE part NO INHERIT item")],
    ids=["detach", "on the target", "via root", "no inherit"])
def test_seam_goes_with_a_table_that_leaves(pair, what, schema, side, leave):
    link = pair.link(what, schema, PART_ROWS)
    pair.source.migrate(RANDOM)
    link.sync()
    getattr(pair, side).migrate(leave)
    link.sync()
    assert seams_of(pair.target, "part") == ["u"]
    pair.target.fill_from_source("u")
    link.agree("part")


def test_only_a_table_that_can_be_subscribed_to_gets_seams(pair):
    link = pair.link()
    pair.source.migrate(RANDOM)
    link.sync()
    pair.target.sql("""
        CREATE TEMP TABLE part () INHERITS (item);
        INSERT INTO part TABLE item; ALTER TABLE part NO INHERIT item;
        ALTER TABLE IF EXISTS missing DETACH PARTITION item""")
    assert pair.target.open_seams() == [("u", "replication")]


def test_retired_columns_go_with_a_table_that_leaves(pair):
    link = pair.link("FOR ALL TABLES", TREE, PART_ROWS)
    pair.source.migrate(f"{RANDOM}; ALTER TABLE item DROP u, DROP qty")
    pair.source.migrate(DETACH)
    pair.source.sql(RESTORE + " WHERE table_name = 'public.part'")
    link.sync()
    assert seams_of(pair.target, "part") == ["u"]
    pair.target.fill_from_source("u")
    link.agree("part")


def test_seam_of_an_attached_table_counts_for_its_parent(pair):
    link = pair.link("FOR ALL TABLES", f"{TREE}; {DETACH}", PART_ROWS)
    pair.target.sql("SELECT schemaevo.set_policy('convert_type', 'allow')")
    pair.source.migrate(f"""
        {RANDOM}; {RANDOM.replace("item", "part")};
        ALTER TABLE item ATTACH PARTITION part DEFAULT;
        ALTER TABLE item ALTER qty TYPE float8 USING coalesce(u, 0)""")
    link.sync()
    assert seams_of(pair.target, "item") == ["qty"]
    pair.target.fill_from_source("qty", ", recopy => true")
    link.agree()
    assert seams_of(pair.target, "part") == []


@pytest.mark.parametrize("change, restored, differing", [
    ("ALTER g DROP EXPRESSION", "", ["g", "u"]),
    ("DROP u CASCADE", "g", ["g"]),
    ("DROP u CASCADE", "ug", ["u"])])
def test_column_that_stops_being_generated_needs_a_seam(pair, change, restored,
                                                        differing):
    link = pair.link()
    pair.source.migrate(f"""{RANDOM};
        ALTER TABLE item ADD g float8 GENERATED ALWAYS AS (u * 2) STORED;
        ALTER TABLE item {change}""")
    for column in restored:
        pair.source.sql(f"{RESTORE} WHERE column_name = '{column}'")
    link.sync()
    assert sorted(seams_of(pair.target, "item")) == differing
    for column in differing:
        pair.target.fill_from_source(column)
    link.agree("(SELECT id, g FROM item)")


@pytest.mark.parametrize("change", ["DROP u", "ADD PRIMARY KEY (id)"])
def test_rows_missed_for_want_of_a_key_keep_a_seam(pair, change):
    for side in (pair.source, pair.target):
        side.migrate(ITEM.replace("PRIMARY KEY", "")
                     + "; ALTER TABLE item REPLICA IDENTITY FULL")
    link = pair.link(schema="")
    pair.source.migrate(f"{RANDOM}; DELETE FROM item WHERE id = 1;"
                        f"ALTER TABLE item {change}")
    link.sync()
    assert None in seams_of(pair.target, "item")
    pair.target.fill_from_source("", ", recopy => true")
    link.agree()
