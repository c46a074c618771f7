"""compare() names each difference, and its fix lets the rows through."""

import pytest

from support.pipeline import Link
from support.session import raises

pytestmark = pytest.mark.slow

T = "CREATE TABLE item (id int PRIMARY KEY{});"
ONE = "INSERT INTO item VALUES (1, '{}')"
TWINS = "INSERT INTO item VALUES (1, 1), (2, 1)"
NULL = "INSERT INTO item VALUES (1, NULL)"
UPDATE = "INSERT INTO item VALUES (1, 1); UPDATE item SET a = 2"
KEYLESS = "CREATE TABLE item (id int NOT NULL, a int);"
FULL = "ALTER TABLE item REPLICA IDENTITY FULL;"
INT = T.format(", a int")
TREE = """CREATE TABLE item (id int PRIMARY KEY, a int) PARTITION BY LIST (id);
    CREATE TABLE one PARTITION OF item FOR VALUES IN (1);"""
LIST = """CREATE TABLE item (id int, a int) PARTITION BY LIST ({});
    CREATE TABLE one PARTITION OF item FOR VALUES IN (1);"""
DEEP = LIST.format("id").replace("(1);", "(1) PARTITION BY LIST (a);")
TWO = "CREATE TABLE two PARTITION OF {} FOR VALUES IN (2)"
CHILD = "CREATE TABLE child () INHERITS (item)"
CI = ("CREATE COLLATION ci (provider = icu, deterministic = false,"
      " locale = 'und-u-ks-level1');")
CASES = "INSERT INTO item VALUES (1, 'a'), (2, 'A')"

# The source, the target, words of a difference, and rows.
DIFFERENCES = {
    "column": (T.format(', "a;b" int'), T.format(""), "is missing",
               ONE.format(1)),
    "column of a new type": (
        "CREATE SCHEMA s; CREATE TYPE s.e AS ENUM ('''');"
        + T.format(", a s.e[]"), T.format(""), "is missing",
        ONE.format("{''}")),
    "required column": (T.format(""), T.format(", a int NOT NULL"),
                        "NOT NULL without a default",
                        "INSERT INTO item VALUES (1)"),
    "narrow": (T.format(", a text"), T.format(", a varchar(1)"),
               "character varying(1) here, and text", ONE.format("xx")),
    "rounding": (T.format(", a numeric"), T.format(", a numeric(5, 1)"),
                 "numeric(5,1) here", ONE.format(1.25)),
    "other family": (T.format(", a jsonb"), T.format(", a int DEFAULT 1"),
                     "integer here, and jsonb", ONE.format("[]")),
    "domain's base": ("CREATE DOMAIN d AS numeric;" + T.format(", a d"),
                      "CREATE DOMAIN d AS numeric(5, 1);" + T.format(", a d"),
                      "numeric(5,1) here", ONE.format(1.25)),
    "domain's check": (
        "CREATE DOMAIN d AS int;" + T.format(", a d[]"),
        "CREATE DOMAIN d AS int CHECK (VALUE > 0);" + T.format(", a d[]"),
        "domain public.d has CHECK (VALUE > 0)", ONE.format("{0}")),
    "domain's not null": (
        INT, "CREATE DOMAIN d AS int NOT NULL;" + T.format(", a d"),
        "has NOT NULL", NULL),
    "label": tuple(
        f"CREATE TYPE e AS ENUM ({labels}); CREATE TYPE c AS (x e);"
        + T.format(", a c") for labels in ("'a', 'b'", "'b'"))
    + ("lacks the label 'a'", ONE.format("(a)")),
    "attribute": ("CREATE TYPE c AS (x int, y int);" + T.format(", a c"),
                  "CREATE TYPE c AS (x int);" + T.format(", a c"),
                  "attributes (x) here", ONE.format("(1,2)")),
    "attributes' order": (
        "CREATE TYPE c AS (x int, y int);" + T.format(", a c"),
        "CREATE TYPE c AS (y int, x int);" + T.format(", a c"),
        "attributes (y, x) here", ONE.format("(1,2)")),
    "attribute's type": ("CREATE TYPE c AS (x text);" + T.format(", a c"),
                         "CREATE TYPE c AS (x int);" + T.format(", a c"),
                         "a part of it is integer", ONE.format("(x)")),
    "not null": (INT, T.format(", a int NOT NULL"), "NOT NULL only", NULL),
    "identity": (INT, T.format(", a int GENERATED ALWAYS AS IDENTITY"),
                 "identity column only here", NULL),
    "generated here": (INT,
                       T.format(", a int GENERATED ALWAYS AS (id) STORED"),
                       "generated here", ONE.format(5)),
    "generated otherwise": tuple(
        T.format(f", a int GENERATED ALWAYS AS (id + {n}) STORED")
        for n in (1, 2)) + ("as (id + 1)", "INSERT INTO item VALUES (1)"),
    "generated there": (T.format(", a int GENERATED ALWAYS AS (id) STORED"),
                        T.format(""), "generates it as id",
                        "INSERT INTO item VALUES (1)"),
    "check": (INT, T.format(", a int CHECK (a > 1)"),
              "check constraint item_a_check", TWINS),
    "unique": (INT, T.format(", a int UNIQUE"), "item_a_key", TWINS),
    "unique index": (INT, INT + "CREATE UNIQUE INDEX u ON item (a)",
                     "unique index u", TWINS),
    "nulls": (T.format(", a int UNIQUE"),
              T.format(", a int UNIQUE NULLS NOT DISTINCT"),
              "NULLS NOT DISTINCT", NULL + ", (2, NULL)"),
    "deferrable": (T.format(", a int UNIQUE DEFERRABLE"),
                   T.format(", a int UNIQUE"), "item_a_key",
                   "INSERT INTO item VALUES (1, 1), (2, 2);"
                   "UPDATE item SET a = a + 1"),
    "expression": (INT, INT + "CREATE INDEX i ON item ((1 / a))", "index i",
                   ONE.format(0)),
    "referenced": (INT, INT + "CREATE TABLE own (id int REFERENCES item)",
                   "would stop a TRUNCATE", f"TRUNCATE item; {TWINS}"),
    "no key": (INT, KEYLESS, "cannot find their rows", UPDATE),
    "other key": (INT, KEYLESS + "ALTER TABLE item ADD PRIMARY KEY (a)",
                  "key here is stricter", TWINS),
    "deferrable key": (T.format(" DEFERRABLE, a int") + FULL, INT,
                       "key here is stricter",
                       TWINS + "; UPDATE item SET id = id + 1"),
    "deferrable key here": (INT, T.format(" DEFERRABLE, a int"),
                            "cannot find their rows", UPDATE),
    "identity index": (
        KEYLESS + "CREATE UNIQUE INDEX u ON item (id);"
        "ALTER TABLE item REPLICA IDENTITY USING INDEX u", KEYLESS,
        "the source sends (id)", UPDATE),
    "whole rows": (KEYLESS + FULL,
                   "CREATE TABLE item (id int, a int, own int DEFAULT 1)",
                   "miss rows", UPDATE),
    "partition": (
        TREE + "CREATE TABLE two PARTITION OF item FOR VALUES IN (2)",
        TREE, "no partition FOR VALUES IN (2)", TWINS),
    "partitioning": (INT, TREE, "no default partition", TWINS),
    "partition by an expression": (
        LIST.format("(id + 0)") + TWO.format("item"), LIST.format("(id + 0)"),
        "no partition FOR VALUES IN (2)", TWINS),
    "partition's partition": (
        DEEP + TWO.format("one"), DEEP, "in partition public.one, it has no",
        ONE.format(2)),
    "partition's rules": (
        TREE, TREE + "ALTER TABLE one ADD CHECK (false), ALTER a SET NOT NULL",
        "in partition public.one, only this database has the check", NULL),
    "one type for two columns": (
        "CREATE TYPE e AS ENUM ('a');" + T.format(", a e, b e"), T.format(""),
        "missing here: public.e", ONE.format("a")),
    "extension": ("CREATE EXTENSION citext;" + T.format(", a citext"),
                  T.format(""), "of extension citext", ONE.format("a")),
    "multirange": (
        'CREATE TYPE r AS RANGE (subtype = text, collation = "und-x-icu");'
        + T.format(", a r_multirange"), T.format(""), "missing here: public.r",
        ONE.format("{[a,B]}")),
    "child": (T.format(", a text, b int") + CHILD,
              T.format(", a int NOT NULL") + CHILD, "integer here, and text",
              "INSERT INTO child VALUES (1, 'x', 1), (2, NULL, 2)"),
    "index's collation": (
        CI + T.format(", a text UNIQUE"), CI + T.format(", a text")
        + "CREATE UNIQUE INDEX ON item (a COLLATE ci)", "a COLLATE public.ci",
        CASES),
    "domain's collation": tuple(
        f"{CI} CREATE DOMAIN d AS text {how};" + T.format(", a d UNIQUE")
        for how in ("", "COLLATE ci")) + ("its collation here", CASES),
    "referenced index": (
        T.format(" REFERENCES item, a int"),
        T.format(" REFERENCES item (a), a int UNIQUE"), "item_a_key", TWINS),
}


def plain_link(pair, there, here, options=""):
    """To a source without the extension, of a role that can only copy."""
    link = Link(pair.database(pair.source.server, False), pair.target)
    link.source.sql(there, "app")
    link.target.sql(here, "app")
    link.source.sql(f"CREATE PUBLICATION {link.name} FOR TABLES IN SCHEMA"
                    " public WITH (publish_via_partition_root)")
    return link.subscribe(f"WITH (copy_data = false{options})")


def compare(link, columns="difference, fix"):
    return link.target.sql(
        f"SELECT {columns} FROM schemaevo.compare('{link.name}')")


def mend(link):
    link.target.sql("SELECT schemaevo.open_window('postgres', '1 h', 'fix')")
    for _, fix in compare(link):
        if fix:
            link.target.sql(fix)
    assert {effect for effect, in compare(link, "effect")} <= {
        "kept on purpose"}


@pytest.mark.parametrize("name", DIFFERENCES)
def test_a_difference_and_its_fix(pair, name):
    there, here, words, rows = DIFFERENCES[name]
    link = plain_link(pair, there, here)
    assert any(words in found for found, fix in compare(link) if fix)
    mend(link)
    link.source.sql(rows, "app")
    link.agree("(SELECT {} FROM item)".format(
        ", ".join(f'"{column}"' for column in link.source.columns())))


def test_a_missing_table_is_made_and_copied(pair):
    link = plain_link(pair, INT, INT + 'CREATE VIEW "B b" AS SELECT 1')
    link.source.sql("""CREATE DOMAIN d AS int;
        CREATE TABLE "B b" (id d PRIMARY KEY); INSERT INTO "B b" VALUES (1)""")
    assert compare(link)[1][0] == 'its name is taken by view public."B b"'
    mend(link)
    link.agree('"B b"')


def test_a_wider_type_stops_a_binary_subscription(pair):
    link = plain_link(pair, INT, T.format(", a bigint"), ", binary")
    assert compare(link, "column_name, effect") == [("a", "stops rows")]
    mend(link)
    link.source.sql(TWINS)
    link.agree()


def test_what_is_kept_on_purpose_has_no_fix(pair):
    link = pair.link(schema=T.format(", a bigint, b int"), rows="")
    pair.target.sql("ALTER TABLE item ADD own int; CREATE INDEX i ON item (a);"
                    "CREATE UNIQUE INDEX u ON item (id, a)", "app")
    pair.source.migrate("ALTER TABLE item ALTER a TYPE int, DROP b")
    link.reject("narrow_type")
    pair.source.sql("SELECT schemaevo.archive(id) FROM schemaevo.kept"
                    " WHERE column_name = 'b'")
    link.sync()
    assert compare(link, "column_name, split_part(difference, ': ', 2)") == [
        ("a", "only this database has the index i"),
        (None, "only this database has the unique index u"),
        ("a", "it is bigint here, and integer on the source"),
        ("b", "it is retired, and its values are kept"),
        ("own", "only this database has it")]
    assert set(compare(link, "effect, fix")) == {("kept on purpose", None)}


def test_equal_schemas_do_not_differ(pair):
    link = pair.link("FOR ALL TABLES", rows="", schema=TREE + """
        CREATE TYPE e AS ENUM ('a');
        CREATE DOMAIN d AS e NOT NULL CHECK (VALUE <> 'a');
        CREATE TYPE c AS (x d[], y date);
        CREATE TABLE other (
            id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY REFERENCES item,
            c c, t timestamptz CHECK (t > '2020-01-01'), r int4range,
            g int GENERATED ALWAYS AS (id * 2) STORED,
            EXCLUDE USING gist (r WITH &&));
        CREATE UNIQUE INDEX ON item (id, (a)) WHERE a > 0;
        ALTER TABLE item ADD CHECK (a < 9)""")
    pair.target.sql("SET TimeZone = 'Asia/Tokyo'")
    assert compare(link) == []


def test_a_target_from_a_dump_does_not_differ(pair):
    """The server writes these otherwise once it has read them back."""
    pair.source.sql(TREE + """
        ALTER TABLE one ADD CHECK (a > 0), ALTER a SET NOT NULL;
        CREATE FUNCTION ok(text) RETURNS bool IMMUTABLE RETURN true;
        CREATE DOMAIN d AS varchar(9) CHECK (VALUE IN ('a', 'b'));
        CREATE TABLE other (
            s varchar(9) CHECK (ok(s) AND s IN ('a', 'b')), d d,
            n int CHECK (n BETWEEN 1 AND 9 AND n <> 4),
            g bool GENERATED ALWAYS AS (ok(s) AND s IN ('a', 'c')) STORED);
        CREATE UNIQUE INDEX ON other (n, (s IN ('c', 'd')))
            WHERE s IN ('a', 'b')""", "app")
    dump = pair.source.server.run("pg_dump", "-s", pair.source.name).stdout
    pair.target.server.sql(dump, pair.target.name)
    link = pair.link("FOR TABLE item, other WITH (publish_via_partition_root)",
                     "", "")
    assert compare(link) == []
    pair.source.sql("ALTER TABLE other DROP CONSTRAINT other_s_check", "app")
    link.sync()
    pair.target.sql("ALTER TABLE other ADD CHECK (ok(s) AND s IN ('a', 'c'))")
    assert compare(link, "column_name, effect") == [("s", "may stop rows")]


def test_old_rows_that_break_a_constraint_of_both_sides(pair):
    pair.both(INT)
    pair.source.sql(TWINS)
    pair.both("ALTER TABLE item ADD CHECK (a > 1) NOT VALID")
    link = Link(pair.source, pair.target).publish("FOR TABLE item").subscribe()
    [(difference, _)] = compare(link)
    assert "NOT VALID on the source" in difference
    mend(link)
    link.agree()
    pair.target.sql("ALTER TABLE item ADD CHECK (a > 1) NOT VALID")
    assert compare(link) == []


def test_a_type_that_a_fix_makes_follows_its_source(pair):
    pair.source.sql("CREATE TYPE e AS ENUM ('a');" + T.format(", a e"), "app")
    pair.target.sql(T.format(""), "app")
    link = Link(pair.source, pair.target).publish("FOR TABLE item")
    mend(link.subscribe("WITH (copy_data = false)").follow())
    pair.source.sql("ALTER TYPE e ADD VALUE 'b'", "app")
    pair.source.sql(ONE.format("b"))
    link.agree()


def test_a_fix_that_widens_keeps_the_default(pair):
    link = plain_link(pair, T.format(", a bigint"), T.format(", a serial"))
    mend(link)
    assert link.target.value("INSERT INTO item VALUES (1) RETURNING a") == 1


def test_only_the_subscription_s_admin_compares(pair):
    link = pair.link()
    query = f"SELECT * FROM schemaevo.compare('{link.name}')"
    with raises("42501", "permission denied"):
        pair.target.sql(query, "app")
    pair.target.sql("SELECT schemaevo.grant_admin('app')")
    with raises("42501", "must be owner of subscription"):
        pair.target.sql(query, "app")
    with raises("42704", "does not exist"):
        pair.target.sql("SELECT * FROM schemaevo.compare('none')")


def test_a_plain_source_s_rename_is_listed_as_one(pair):
    both = T.format(", a int CHECK (a > 0)") + "CREATE TABLE t (id int);"
    link = plain_link(pair, both, both).follow()
    link.source.sql("ALTER TABLE item RENAME a TO b;"
                    "ALTER TABLE t RENAME TO u")
    assert compare(link, "column_name, fix") == [
        ("a", "ALTER TABLE public.item RENAME COLUMN a TO b"),
        (None, "ALTER TABLE public.t RENAME TO u")]
    mend(link)
    link.target.sql(f"CALL schemaevo.catch_up('{link.name}')")
    link.source.sql(TWINS)
    link.agree()
