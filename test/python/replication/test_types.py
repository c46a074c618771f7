"""Enums that migration tools swap, and other types that change their names."""

import pytest

pytestmark = pytest.mark.slow

ENUM = ("CREATE TYPE e AS ENUM ('a', 'b');"
        "CREATE TABLE item (id int PRIMARY KEY, s e DEFAULT 'a')")
OWN = "CREATE TABLE own (s e)"
READER = ("CREATE FUNCTION reader() RETURNS text LANGUAGE plpgsql"
          " AS $$ BEGIN RETURN 'a'::e; END $$")

PRISMA = """
    CREATE TYPE e_new AS ENUM ('a', '{0}');
    ALTER TABLE item ALTER s DROP DEFAULT;
    ALTER TABLE item ALTER s TYPE e_new USING s::text::e_new;
    ALTER TYPE e RENAME TO e_old; ALTER TYPE e_new RENAME TO e;
    DROP TYPE e_old; ALTER TABLE item ALTER s SET DEFAULT 'a';"""
TYPEORM = """
    ALTER TYPE e RENAME TO e_old; CREATE TYPE e AS ENUM ('{0}', 'a');
    ALTER TABLE item ALTER s DROP DEFAULT;
    ALTER TABLE item ALTER s TYPE e USING s::text::e;
    ALTER TABLE item ALTER s SET DEFAULT 'a'; DROP TYPE e_old;"""
ANEW = """
    ALTER TABLE item ALTER s DROP DEFAULT, ALTER s TYPE text;
    DROP TYPE e; CREATE TYPE e AS ENUM ('{0}', 'a');
    ALTER TABLE item ALTER s TYPE e USING s::e;"""

SHAPE = ("SELECT pg_typeof(s)::text, enum_range(s)::text,"
         " (SELECT pg_get_expr(adbin, adrelid) FROM pg_attrdef"
         "  WHERE adrelid = 'item'::regclass) FROM item LIMIT 1")
RENAMED = ("SELECT value FROM schemaevo.status()"
           " WHERE item = 'renamed on the source'")


def linked(pair):
    return pair.link(schema=ENUM, rows="INSERT INTO item VALUES (1)")


@pytest.mark.parametrize("swap", [PRISMA, TYPEORM, ANEW],
                         ids=["prisma", "typeorm", "anew"])
def test_swapped_enum(pair, swap):
    link = linked(pair)
    pair.target.sql("SELECT schemaevo.set_policy('convert_type', 'allow')")
    for label in "cd":
        pair.source.migrate("DELETE FROM item WHERE id = 2;"
                            + swap.format(label)
                            + f"INSERT INTO item VALUES (2, '{label}')")
        link.agree()
        assert pair.target.sql(SHAPE) == pair.source.sql(SHAPE)


def test_swap_is_held_once_and_the_new_type_serves_a_new_column(pair):
    link = linked(pair)
    pair.source.migrate(PRISMA.format("c"))
    link.approve("convert_type")
    pair.source.migrate("ALTER TABLE item ADD t e; UPDATE item SET t = 'c'")
    link.agree()


def test_type_that_is_in_use_here_keeps_its_name(pair):
    link = linked(pair)
    pair.target.sql(OWN, "app")
    pair.source.migrate(PRISMA.format("c"))
    link.approve("convert_type")
    pair.source.sql("INSERT INTO item VALUES (2, 'c'), (3, DEFAULT)")
    link.agree()
    assert pair.target.sql(RENAMED) == [
        ("the type of column public.item.s keeps its name;"
         " the source calls it public.e",)]
    pair.target.sql("DROP TABLE own; DROP TYPE e;"
                    "ALTER TYPE e_new RENAME TO e")
    assert pair.target.sql(RENAMED) == []


@pytest.mark.parametrize("obstacle", ["ALTER TYPE e OWNER TO postgres",
                                      "CREATE TABLE f ()", READER])
def test_declined_name_stops_no_rows(pair, obstacle):
    link = linked(pair)
    pair.target.sql(obstacle)
    pair.source.migrate("ALTER TYPE e RENAME TO f;"
                        "INSERT INTO item VALUES (2, 'b')")
    link.agree()
    assert pair.target.columns()["s"] == "e"
    assert "calls it public.f" in pair.target.value(RENAMED)
    pair.source.migrate("ALTER TYPE f RENAME TO e")
    link.sync()
    assert pair.target.sql(RENAMED) == []


def test_types_under_arrays_and_domains_move(pair):
    link = pair.link(
        schema="CREATE SCHEMA one; CREATE TYPE e AS ENUM ('a');"
               "CREATE DOMAIN d AS e; CREATE TYPE c AS (x int);"
               "CREATE TABLE item (id int PRIMARY KEY, s d[], c c)",
        rows="INSERT INTO item VALUES (1)")
    pair.source.migrate("""
        ALTER TYPE e SET SCHEMA one; ALTER DOMAIN d RENAME TO d2;
        ALTER TYPE c RENAME TO c2; ALTER SCHEMA one RENAME TO two;
        ALTER TYPE two.e ADD VALUE 'b'""")
    link.sync()
    assert pair.target.columns() == pair.source.columns()
    assert pair.target.value("SELECT enum_range(NULL::two.e)::text") == "{a,b}"


@pytest.mark.parametrize("use", ["DEFAULT 'c'", "; UPDATE item SET t = 'c'"])
def test_label_that_is_used_as_it_arrives(pair, use):
    link = pair.link(schema="CREATE TYPE e AS ENUM ('a');"
                            f"CREATE TABLE item (id int PRIMARY KEY); {OWN}",
                     rows="INSERT INTO item VALUES (1)")
    pair.source.sql("ALTER TYPE e ADD VALUE 'b' BEFORE 'a';"
                    "ALTER TYPE e ADD VALUE 'c'")
    pair.source.sql(f"ALTER TABLE item ADD t e {use}")
    link.waits("ALTER TYPE ... ADD VALUE")
    pair.target.sql("ALTER TYPE e ADD VALUE 'c'")
    link.agree()
    assert link.status() == "follows schema changes"
    assert pair.target.value("SELECT enum_range(NULL::e)::text") == "{b,a,c}"


def test_enum_that_only_the_target_has_is_left_alone(pair):
    link = pair.link()
    pair.target.sql(f"CREATE TYPE e AS ENUM ('a'); {READER}", "app")
    pair.source.migrate("CREATE TYPE e AS ENUM ('x');"
                        "ALTER TABLE item ADD s e; UPDATE item SET s = 'x'")
    link.waits("type public.e is this database's own")
    assert pair.target.sql(
        "SELECT reader(), enum_range(NULL::e)::text") == [("a", "{a}")]
    pair.target.sql("ALTER TYPE e RENAME TO own")
    link.agree()


def test_enum_that_only_the_target_has_keeps_its_name(pair):
    link = linked(pair)
    pair.target.sql("CREATE TYPE f AS ENUM ('own')", "app")
    pair.source.migrate("ALTER TYPE e RENAME TO f")
    link.sync()
    assert pair.target.value("SELECT enum_range(NULL::f)::text") == "{own}"


def test_swap_gives_a_function_the_new_type(pair):
    link = linked(pair)
    pair.target.sql(READER, "app")
    pair.source.migrate(PRISMA.format("c"))
    link.approve("convert_type")
    link.sync()
    assert pair.target.sql(SHAPE) == pair.source.sql(SHAPE)
    assert pair.target.value("SELECT reader()") == "a"


@pytest.mark.parametrize("type_, value, successor, ends_as", [
    ("ENUM ('a')", "a", "TYPE t AS ENUM ('a', 'b')", "t"),
    ("ENUM ('a')", "a", "TYPE t AS ENUM ('b')", "text"),
    ("ENUM ('1.25')", "1.25", "DOMAIN t AS numeric(2, 1)", "text"),
    ("RANGE (subtype = int4)", "[1,2)", "TYPE other AS ()", "text")])
def test_archived_column_returns_with_the_source_s_type(pair, type_, value,
                                                        successor, ends_as):
    link = pair.link(schema=f"CREATE TYPE t AS {type_};"
                            "CREATE TABLE item (id int PRIMARY KEY, s t)",
                     rows=f"INSERT INTO item VALUES (1, '{value}')")
    pair.source.sql("SELECT schemaevo.set_policy('drop_column', 'archive')")
    pair.source.sql("ALTER TABLE item DROP s", "app")
    link.sync()
    pair.source.sql(f"DROP TYPE t; CREATE {successor}", "app")
    pair.target.sql(f"ALTER TYPE t RENAME TO gone; CREATE {successor}", "app")
    pair.source.sql("SELECT schemaevo.restore(id) FROM schemaevo.kept")
    link.agree("(SELECT id, s FROM item)")
    assert pair.source.columns()["s"] == pair.target.columns()["s"] == ends_as


def test_renamed_label_leaves_a_seam_where_the_column_is_text(pair):
    link = linked(pair)
    pair.target.migrate("ALTER TABLE item ALTER s TYPE text")
    pair.source.migrate("ALTER TYPE e RENAME VALUE 'a' TO 'z'")
    link.sync()
    pair.target.fill_from_source("s")
    link.agree()
