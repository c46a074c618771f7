"""Tables that join or leave a tree of partitions or of inheritance."""

import pytest

from pipeline import ITEM, ROWS

FLAT = "CREATE TABLE item (id int PRIMARY KEY, qty int)"
TREE = (FLAT + " PARTITION BY RANGE (id);"
        "CREATE TABLE low PARTITION OF item FOR VALUES FROM (0) TO (10);"
        "CREATE TABLE mid PARTITION OF item FOR VALUES FROM (10) TO (20)")
FILL = "INSERT INTO item VALUES (1, 1), (11, 11)"
DOUBLE = "ALTER TABLE {} ALTER qty TYPE int USING qty * 2"
ALL = "FOR ALL TABLES WITH (publish_via_partition_root = {})"


@pytest.mark.parametrize("via_root", [True, False])
def test_attach_and_detach(pair, via_root):
    link = pair.link(ALL.format(via_root), TREE, FILL)
    pair.target.sql("SELECT schemaevo.set_policy('convert_type', 'allow')")
    pair.source.sql("CREATE TABLE high (LIKE item INCLUDING ALL)", "app")
    pair.source.migrate("""
        ALTER TABLE item ATTACH PARTITION high FOR VALUES FROM (20) TO (30);
        INSERT INTO item VALUES (21, 21)""")
    link.agree()
    pair.source.sql("ALTER TABLE item DETACH PARTITION low CONCURRENTLY")
    pair.source.migrate(DOUBLE.format("low") + ";"
                        "INSERT INTO low VALUES (2, 2)")
    link.agree()
    link.agree("low")
    assert pair.target.open_seams() == []


def test_detached_partition_is_new_to_a_target_without_partitions(pair):
    pair.source.sql(TREE, "app")
    pair.target.sql(FLAT, "app")
    link = pair.link(ALL.format(True), "", FILL)
    pair.source.sql("ALTER TABLE item DETACH PARTITION low;"
                    "INSERT INTO low VALUES (2, 2)", "app")
    link.sync().agree("low")


def test_child_that_stops_inheriting_is_left_alone(pair):
    link = pair.link("FOR TABLE item",
                     f"{ITEM}; CREATE TABLE part () INHERITS (item)",
                     f"{ROWS}; INSERT INTO part VALUES (3, 'lid', 1)")
    pair.source.migrate("ALTER TABLE part NO INHERIT item;"
                        + DOUBLE.format("item"))
    link.approve("convert_type")
    link.agree()
    link.agree("part")


def test_conversion_that_reaches_further_here_leaves_a_seam(pair):
    pair.source.sql(FLAT.replace("item", "low") + ";"
                    + FLAT.replace("item", "mid"), "app")
    pair.target.sql(TREE, "app")
    link = pair.link("FOR TABLE low, mid", "",
                     "INSERT INTO mid VALUES (11, 11)")
    pair.source.migrate(DOUBLE.format("low"))
    link.approve("convert_type")
    link.sync()
    assert pair.target.open_seams() == [("qty", "replication")]
