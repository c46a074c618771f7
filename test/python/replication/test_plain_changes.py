"""What catch_up() makes of a plain source's columns, types and tables."""

import pytest

from support.pipeline import ITEM
from support.plain import PlainLink

pytestmark = pytest.mark.slow

PAIRS = "CREATE TABLE item (id int PRIMARY KEY, a text, b text)"
PAIR_ROW = "INSERT INTO item VALUES (1, 'a', 'b')"
NEW_ROW = "INSERT INTO item VALUES (2, 'x', 'y')"
PARTITIONED = """
    CREATE TABLE item (id int PRIMARY KEY, a text) PARTITION BY RANGE (id);
    CREATE TABLE low PARTITION OF item FOR VALUES FROM (0) TO (10);
    CREATE TABLE mid PARTITION OF item FOR VALUES FROM (10) TO (20)"""


def renames(*pairs, kind="item RENAME"):
    return "".join(f"ALTER TABLE {kind} {old} TO {new};" for old, new in pairs)


@pytest.mark.parametrize("script, approvals, doubted", [
    (renames("at", "ba", "tb"), 3, "ab"),
    (renames("bc", "ab"), 2, "bc"),
    ("ALTER TABLE item DROP a;" + renames("ba")
     + "ALTER TABLE item ADD c text", 1, "a"),
    ("ALTER TABLE item DROP b; ALTER TABLE item ADD b text", 0, "b"),
    ("ALTER TABLE item DROP b, ADD c text", 0, ""),
    ("ALTER TABLE item ALTER b TYPE text USING upper(b)", 0, "b"),
    ("CLUSTER item USING item_pkey", 0, ""),
    ("ALTER TABLE item ADD c int DEFAULT 5; CLUSTER item USING item_pkey",
     0, "c"),
])
def test_columns_end_equal_or_have_a_seam(pair, script, approvals, doubted):
    link = PlainLink.between(pair, schema=PAIRS, rows=PAIR_ROW)
    link.run(script, NEW_ROW)
    assert len(link.settle(approving=True)) == approvals
    assert "".join(column for _, column in link.doubted()) == doubted
    link.mend()
    link.same()


@pytest.mark.parametrize("script", ["ALTER TABLE item ADD b text",
                                    renames("ab")])
def test_values_that_reach_a_retired_column_get_a_seam(pair, script):
    link = PlainLink.between(pair, schema=PAIRS, rows=PAIR_ROW)
    link.run("ALTER TABLE item DROP b")
    link.settle()
    link.run(script, "UPDATE item SET b = 'new'")
    link.sync().settle(approving=True)
    assert link.doubted() == [("item", "b")]
    link.mend()
    link.same()


def test_a_conversion_that_no_cast_makes_keeps_the_old_values(pair):
    link = PlainLink.between(pair, schema=PAIRS, rows=PAIR_ROW)
    link.run("ALTER TABLE item ALTER a TYPE int USING length(a)",
             renames("an"), "INSERT INTO item VALUES (2, 7)")
    assert link.settle(approving=True) == ["convert_type", "rename_column"]
    assert ("item", "n") in link.doubted()
    assert len(pair.target.kept()) == 1
    link.mend()
    link.agree()


def test_what_the_source_relaxes_goes_and_a_renamed_rule_stays(pair):
    link = PlainLink.between(pair, schema=ITEM + """;
        CREATE UNIQUE INDEX one_name ON item (name);
        ALTER TABLE item ADD CONSTRAINT few CHECK (qty < 99)""")
    link.run("DROP INDEX one_name; ALTER TABLE item ALTER qty DROP NOT NULL;"
             + renames(("qty", "amount")),
             "INSERT INTO item VALUES (3, 'mug', NULL)")
    link.settle(approving=True)
    link.agree()
    assert pair.target.admin.count("pg_constraint", "conname = 'few'") == 1


def test_types_follow(pair):
    link = PlainLink.between(pair, schema="""
        CREATE TYPE mood AS ENUM ('ok');
        CREATE TYPE point2 AS (x int, y int, z int);
        CREATE DOMAIN small AS int CHECK (VALUE < 9);
        CREATE TABLE item (id int PRIMARY KEY, m mood, p point2, s small)
        """, rows="INSERT INTO item VALUES (1, 'ok', '(1,2,3)', 1)")
    link.run("""
        ALTER TYPE mood RENAME TO feeling;
        ALTER TYPE point2 DROP ATTRIBUTE y, ADD ATTRIBUTE w text,
            ADD ATTRIBUTE v text;
        ALTER DOMAIN small DROP CONSTRAINT small_check""",
             "INSERT INTO item VALUES (2, 'ok', '(1,3,w,v)', 99)")
    link.settle(approving=True)
    link.same()
    assert pair.target.columns()["m"] == "feeling"


def test_generated_columns(pair):
    link = PlainLink.between(pair)
    link.run("ALTER TABLE item ADD twice int GENERATED ALWAYS AS (qty * 2)"
             " STORED", "INSERT INTO item VALUES (3, 'tea', 30)")
    link.settle()
    link.agree()
    link.run("ALTER TABLE item ALTER twice DROP EXPRESSION",
             "INSERT INTO item VALUES (4, 'cup', 40, 1)")
    link.settle()
    link.agree()


def test_what_only_leaves_the_publication_is_not_dropped(pair):
    link = PlainLink.between(pair, "FOR TABLE item (id, name, qty)")

    def publish(how):
        pair.source.sql(f"ALTER PUBLICATION {link.name} {how}")

    publish("SET TABLE item (id, name)")
    link.run("INSERT INTO item VALUES (3, 'tea', 30)")
    link.settle()
    assert (pair.target.kept(), link.doubted()) == ([], [])
    publish("SET TABLE item (id, name, qty)")
    link.settle()
    assert link.doubted() == [("item", "qty")]
    link.mend()

    publish("DROP TABLE item")
    link.settle()
    assert (pair.target.kept(), len(pair.target.rows())) == ([], 3)
    for missed in (4, 5):  # the second time, no call sees it gone
        link.run(f"INSERT INTO item VALUES ({missed}, 'cup', 40)")
        publish("ADD TABLE item")
        link.settle()
        assert link.doubted() == [("item", None)]
        link.mend()
        link.agree()
        publish("DROP TABLE item")


def test_a_new_table_is_made_and_copied_under_its_filter(pair):
    link = PlainLink.between(pair)
    link.run("CREATE SCHEMA till; CREATE TYPE till.way AS ENUM ('cash');"
             "CREATE TABLE till.sale (id int PRIMARY KEY, w till.way, x int);"
             "INSERT INTO till.sale VALUES (1, 'cash'), (-1, 'cash')")
    pair.source.sql(f"ALTER PUBLICATION {link.name} ADD TABLE till.sale"
                    " WHERE (id > 0)")
    link.run("INSERT INTO till.sale VALUES (2, 'cash')",
             "ALTER TABLE till.sale DROP x",
             "INSERT INTO till.sale VALUES (3)")
    link.settle()
    assert pair.target.sql("SELECT id FROM till.sale ORDER BY 1") == [
        (1,), (2,), (3,)]


@pytest.mark.parametrize("script, doubted", [
    (["ALTER TABLE item RENAME TO t; ALTER TABLE t RENAME TO item"], []),
    (["DROP TABLE item", PAIRS, PAIR_ROW], []),
    (["CREATE TABLE fresh (LIKE item INCLUDING ALL)",
      "INSERT INTO fresh VALUES (1, 'new', 'new')",
      "ALTER TABLE item RENAME TO item_old; ALTER TABLE fresh RENAME TO item"],
     [("item_old", None)]),
])
def test_a_name_gets_the_rows_of_the_table_that_has_it(pair, script, doubted):
    link = PlainLink.between(pair, "FOR ALL TABLES", PAIRS, PAIR_ROW)
    pair.target.sql("CREATE VIEW seen AS SELECT * FROM item", "app")
    link.run(*script, NEW_ROW)
    link.settle(approving=True)
    assert link.doubted() == doubted
    link.agree()
    assert pair.target.rows("seen") == pair.source.rows()


def test_tables_are_renamed_swapped_and_archived(pair):
    link = PlainLink.between(
        pair, "FOR TABLE item, other",
        PAIRS + "; CREATE TABLE other (LIKE item INCLUDING ALL)", PAIR_ROW)
    link.run("ALTER TABLE other RENAME TO spare",
             "INSERT INTO spare VALUES (7)")
    assert link.settle(approving=True) == ["rename_table"]
    assert link.doubted() == []
    link.run("ALTER TABLE item RENAME TO t; ALTER TABLE spare RENAME TO item;"
             "ALTER TABLE t RENAME TO spare", NEW_ROW)
    link.settle(approving=True)
    assert link.doubted() == [("item", None), ("spare", None)]
    link.mend()
    link.agree()
    link.agree("spare")
    link.run("DROP TABLE spare")
    link.settle()
    assert ("table", "public.spare", None) in pair.target.kept()


@pytest.mark.parametrize("via_root", [False, True])
def test_partitions(pair, via_root):
    link = PlainLink.between(
        pair, f"FOR TABLE item WITH (publish_via_partition_root = {via_root})",
        PARTITIONED, "INSERT INTO item VALUES (1, 'a'), (11, 'a')")
    link.run("ALTER TABLE item ADD n int DEFAULT 5;" + renames("ab"),
             "CREATE TABLE high PARTITION OF item"
             " FOR VALUES FROM (20) TO (30)",
             "INSERT INTO item VALUES (12, 'b'), (21, 'b')")
    assert link.settle(approving=True) == ["rename_column"]
    assert link.doubted() == []
    link.agree()
    link.run("CREATE TABLE top (LIKE item); INSERT INTO top VALUES (31)",
             "ALTER TABLE item ATTACH PARTITION top"
             " FOR VALUES FROM (30) TO (40)", "ALTER TABLE item DROP b")
    link.settle()
    assert link.doubted() == [("item", None)] * via_root
    if not via_root:
        link.same()


def test_a_partition_leaves_and_comes_back(pair):
    link = PlainLink.between(pair, "FOR ALL TABLES", PARTITIONED, "")
    link.run("ALTER TABLE item DETACH PARTITION low;"
             "ALTER TABLE low ADD n int",
             "INSERT INTO low VALUES (50, 'a', 1)")
    link.settle(approving=True)
    link.agree("low")
    assert "n" not in pair.target.columns()
    link.run("ALTER TABLE low RENAME n TO m; ALTER TABLE item ADD m int;"
             "ALTER TABLE item ATTACH PARTITION low DEFAULT")
    link.settle(approving=True)
    link.agree()
    assert link.doubted() == []


def test_a_new_partition_does_not_wait_for_its_parent_s_rename(pair):
    link = PlainLink.between(pair, schema=PARTITIONED, rows="")
    link.run("ALTER TABLE item RENAME TO thing;"
             "CREATE TABLE top PARTITION OF thing DEFAULT",
             "INSERT INTO thing VALUES (99)")
    assert link.settle(approving=True) == ["rename_table"]
    link.agree("thing")


def test_a_key_column_is_replaced_under_its_name(pair):
    link = PlainLink.between(pair, schema=PAIRS, rows="")
    link.run("ALTER TABLE item DROP id, ADD id uuid PRIMARY KEY",
             "INSERT INTO item VALUES ('a', 'b', gen_random_uuid())")
    link.settle(approving=True)
    link.run("UPDATE item SET a = 'c'")
    link.agree()


def test_inheritance(pair):
    link = PlainLink.between(
        pair, "FOR ALL TABLES",
        PAIRS + "; CREATE TABLE kid (own int PRIMARY KEY) INHERITS (item)",
        PAIR_ROW)
    link.run(renames("ac") + "ALTER TABLE kid RENAME own TO mine;"
             "CREATE TABLE kid2 () INHERITS (item)",
             "INSERT INTO kid VALUES (2, 'x', 'y', 1);"
             "INSERT INTO kid2 VALUES (3)")
    assert link.settle(approving=True) == ["rename_column"] * 2
    link.agree()
    link.agree("kid")
    link.run("ALTER TABLE ONLY item DROP b; ALTER TABLE item DROP c",
             "UPDATE kid SET b = 'z'")
    link.settle()
    link.run("ALTER TABLE item ADD c int DEFAULT 1")
    link.settle()
    link.same("kid")
    assert pair.target.kept_rows("public.item", "b")
    pair.target.sql("UPDATE kid SET b = 'not retired'", "app")
