"""Tables that join or leave a tree of partitions or of inheritance."""

import pytest

from support.pipeline import ITEM, ROWS
from support.session import raises

pytestmark = pytest.mark.slow

FLAT = "CREATE TABLE item (id int PRIMARY KEY, qty int)"
TREE = (FLAT + " PARTITION BY RANGE (id);"
        "CREATE TABLE low PARTITION OF item FOR VALUES FROM (0) TO (10);"
        "CREATE TABLE mid PARTITION OF item FOR VALUES FROM (10) TO (20)")
FILL = "INSERT INTO item VALUES (1, 1), (11, 11)"
DOUBLE = "ALTER TABLE {} ALTER qty TYPE int USING qty * 2"
CHECK = "ALTER TABLE {} ADD CONSTRAINT c CHECK (id > 0)"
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


@pytest.mark.parametrize("child", [
    "CREATE TABLE part (own int) INHERITS (item)",
    "CREATE TABLE part (LIKE item); ALTER TABLE part INHERIT item"])
def test_new_child_inherits_here_too(pair, child):
    link = pair.link("FOR ALL TABLES")
    pair.source.migrate(f"{child}; INSERT INTO part VALUES (3, 'lid', 1)")
    link.agree()
    pair.source.migrate("ALTER TABLE item DROP qty, ADD x text DEFAULT 'x'")
    link.agree()
    link.agree("part")
    local = ("SELECT attname, attislocal FROM pg_attribute WHERE attnum > 0"
             " AND attrelid = 'part'::regclass ORDER BY 1")
    assert pair.target.sql(local) == pair.source.sql(local)


def test_new_child_of_a_parent_with_a_retired_column(pair):
    link = pair.link("FOR ALL TABLES")
    pair.source.migrate("""
        ALTER TABLE item DROP qty; CREATE TABLE part () INHERITS (item);
        INSERT INTO part VALUES (3, 'lid')""")
    link.agree()


@pytest.mark.parametrize("first, second", [("item", "part"), ("part", "item")])
@pytest.mark.parametrize("is_there", [True, False])
def test_family_joins_a_publication_one_by_one(pair, first, second, is_there):
    pair.source.sql(f"{ITEM}; CREATE TABLE part () INHERITS (item); {ROWS};"
                    "INSERT INTO part VALUES (3, 'lid', 1)", "app")
    if is_there:
        pair.target.sql(f"{ITEM}; CREATE TABLE part (LIKE item)", "app")
    link = pair.link("", "", "")
    for table in (first, second):
        pair.source.sql(
            f"ALTER PUBLICATION {link.name} ADD TABLE ONLY {table}")
    link.sync().agree()
    pair.source.migrate("ALTER TABLE item DROP qty;"
                        "INSERT INTO part VALUES (4, 'tea')")
    link.agree()


def parent_lacks_part(pair):
    return pair.target.sql(
        "SELECT table_name FROM schemaevo.seams WHERE status = 'open'"
        " AND reason ~ 'lacks the rows of public.part'") == [("public.item",)]


@pytest.mark.parametrize("extra", [CHECK, "ALTER TABLE {} ADD own int"])
def test_child_that_does_not_fit_stands_alone(pair, extra):
    link = pair.link("FOR ALL TABLES")
    pair.target.sql(extra.format("item"))
    pair.source.migrate("""
        CREATE TABLE part (LIKE item INCLUDING ALL);
        ALTER TABLE part INHERIT item; INSERT INTO part VALUES (3, 'lid', 1);
        ALTER TABLE item ALTER qty TYPE bigint; UPDATE item SET qty = 1e10""")
    link.agree("part")
    assert parent_lacks_part(pair)
    with raises("55000", "no copy gives"):
        pair.target.fill_from_source("", ", recopy => true")
    pair.target.sql(extra.format("part") + "; ALTER TABLE part INHERIT item")
    link.agree("(SELECT id, qty FROM item)")


def test_new_child_of_a_parent_that_stayed_wide(pair):
    link = pair.link("FOR ALL TABLES")
    pair.source.migrate("ALTER TABLE item ALTER qty TYPE smallint")
    link.reject("narrow_type")
    pair.source.migrate("CREATE TABLE part (qty smallint) INHERITS (item);"
                        "INSERT INTO part VALUES (3, 'lid', 1)")
    link.agree("part")
    assert parent_lacks_part(pair)


def test_partition_that_does_not_fit_stands_alone(pair):
    link = pair.link(ALL.format(False), f"{TREE}; {CHECK.format('item')}",
                     FILL)
    pair.source.migrate("""
        CREATE TABLE part (LIKE item INCLUDING ALL);
        ALTER TABLE item ATTACH PARTITION part DEFAULT;
        ALTER TABLE item ADD x int; INSERT INTO item VALUES (21, 21, 1)""")
    link.agree("part")
    assert parent_lacks_part(pair)


def test_first_partition_joins_its_parent(pair):
    link = pair.link(ALL.format(False), FLAT + " PARTITION BY RANGE (id)", "")
    pair.source.migrate("""
        ALTER TABLE item ALTER qty TYPE bigint;
        CREATE TABLE low PARTITION OF item DEFAULT;""" + FILL)
    link.agree()
    assert pair.target.columns() == pair.source.columns()


@pytest.mark.parametrize("is_there", [True, False])
def test_keyless_child_of_a_parent_with_a_column_of_its_own(pair, is_there):
    link = pair.link()
    part = "CREATE TABLE part () INHERITS (item);"
    pair.target.sql("ALTER TABLE item ADD loaded timestamptz DEFAULT now();"
                    + part * is_there, "app")
    pair.source.migrate(f"{part} ALTER TABLE part REPLICA IDENTITY FULL")
    pair.source.sql(f"ALTER PUBLICATION {link.name} ADD TABLE part")
    link.sync()
    pair.source.sql("INSERT INTO part VALUES (3, 'lid', 1);"
                    "UPDATE part SET qty = 2")
    if is_there:
        assert pair.target.value(
            "SELECT reason ~ 'miss rows that have a value in loaded'"
            " FROM schemaevo.seams WHERE table_name = 'public.part'")
    else:
        link.agree("part")
        assert parent_lacks_part(pair)


def test_a_partition_that_has_no_room_here_leaves_a_seam(pair):
    pair.both("CREATE TABLE log (id int PRIMARY KEY) PARTITION BY RANGE (id)")
    pair.target.sql("CREATE TABLE mine PARTITION OF log"
                    " FOR VALUES FROM (0) TO (100)", "app")
    pair.both("CREATE TABLE old PARTITION OF log FOR VALUES FROM (-9) TO (0)")
    link = pair.link("FOR TABLE log", schema="", rows="")
    pair.source.sql("CREATE TABLE new PARTITION OF log FOR VALUES FROM (0)"
                    " TO (10); INSERT INTO log VALUES (1)", "app")
    link.agree("new")
    assert pair.target.open_seams() == [(None, "replication")]


@pytest.mark.parametrize("through_root", [False, True])
def test_a_seeded_table_that_becomes_a_partition(pair, through_root):
    link = pair.link(
        f"FOR TABLE log WITH (publish_via_partition_root = {through_root})",
        "CREATE TABLE log (id int PRIMARY KEY) PARTITION BY LIST (id);"
        "CREATE TABLE log_1 (id int PRIMARY KEY)", rows="")
    pair.source.sql("ALTER TABLE log ATTACH PARTITION log_1 FOR VALUES IN (1);"
                    "INSERT INTO log VALUES (1)", "app")
    link.sync().agree("log")
