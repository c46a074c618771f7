"""What a target leaves out, or may compute otherwise, opens a seam."""

import pytest

from support.pipeline import ITEM, Link, Node
from support.session import raises

pytestmark = pytest.mark.slow

SHOUT = ("CREATE FUNCTION shout(text) RETURNS text IMMUTABLE"
         " LANGUAGE sql RETURN upper($1)")
LOUD = "loud text GENERATED ALWAYS AS (shout(name)) STORED"
LEVELS = ("CREATE TYPE level AS ENUM ('lo');"
          "CREATE TABLE item (id int PRIMARY KEY, a level, n int)")
LEVEL_ROWS = "INSERT INTO item VALUES (1, 'lo', 7)"


def cast(source):
    return (f"CREATE FUNCTION label({source}) RETURNS text IMMUTABLE"
            f" LANGUAGE sql RETURN 'Low'; CREATE CAST ({source} AS text)"
            f" WITH FUNCTION label({source}) AS ASSIGNMENT")


def reasons(target):
    return [reason for reason, in target.sql(
        "SELECT reason FROM schemaevo.seams WHERE status = 'open'"
        " AND cause = 'replication' ORDER BY id")]


def allow_all(target):
    for kind in ("convert_type", "narrow_type", "replace_column"):
        target.sql(f"SELECT schemaevo.set_policy('{kind}', 'allow')")


@pytest.mark.parametrize("script", [
    f"{ITEM}; ALTER TABLE item ADD {LOUD}",
    f"CREATE TABLE item (id int PRIMARY KEY, name text, qty int, {LOUD})"],
    ids=["added", "created"])
def test_generated_column_of_an_empty_table(pair, script):
    pair.both(SHOUT)
    link = pair.link("FOR ALL TABLES", "", "")
    pair.source.migrate(script)
    link.sync()
    assert reasons(pair.target) == ["left out here: generated column loud"]
    pair.source.sql("INSERT INTO item VALUES (1, 'mug', 10)")
    for options in ("", ", recopy => true"):
        with raises("55000", "still lacks generated column loud"):
            pair.target.fill_from_source("", options)
    pair.target.sql("ALTER TABLE item OWNER TO app")
    pair.target.migrate("ALTER TABLE item ADD loud text")
    with raises("55000", "still lacks generated column loud"):
        pair.target.fill_from_source("")
    pair.target.migrate("ALTER TABLE item DROP loud")
    pair.target.migrate(f"ALTER TABLE item ADD {LOUD}")
    pair.target.fill_from_source("")
    assert reasons(pair.target) == []
    link.agree()


def test_left_out_column_neither_hides_missed_rows_nor_is_hidden(pair):
    link = pair.link()
    pair.source.sql(f"ALTER PUBLICATION {link.name} DROP TABLE item;"
                    "INSERT INTO item VALUES (3, 'tea', 30);"
                    f"ALTER PUBLICATION {link.name} ADD TABLE item")
    pair.source.migrate(f"{SHOUT}; ALTER TABLE item ADD {LOUD}")
    link.sync()
    assert "out of the publication" in reasons(pair.target)[0]
    pair.target.fill_from_source("", ", recopy => true")
    link.agree("(SELECT id, name FROM item)")
    assert reasons(pair.target) == ["left out here: generated column loud"]
    pair.target.sql("SELECT schemaevo.waive_seam(id, 'nobody reads it')"
                    " FROM schemaevo.seams WHERE status = 'open'")
    assert reasons(pair.target) == []


@pytest.mark.parametrize("change, column", [
    ("ALTER TABLE item ADD code text COLLATE mine", "code"),
    ("ALTER TABLE item ALTER name TYPE text COLLATE mine", "name"),
    ("DROP TABLE item; CREATE TABLE item (id int PRIMARY KEY,"
     " name text COLLATE mine, qty int)", "name")],
    ids=["added", "retyped", "created"])
def test_collation_that_the_target_lacks(pair, change, column):
    link = pair.link("FOR ALL TABLES")
    allow_all(pair.target)
    collation = 'CREATE COLLATION mine FROM "C"'
    pair.source.migrate(f"{collation}; {change};"
                        "INSERT INTO item VALUES (3, 'tea', 30)")
    link.agree()
    assert reasons(pair.target) == [
        f"left out here: collation public.mine of column {column}"]
    with raises("55000", "still lacks collation"):
        pair.target.fill_from_source("")
    pair.target.sql(f"{collation}; ALTER TABLE item ALTER {column}"
                    " TYPE text COLLATE mine")
    pair.target.fill_from_source("")
    assert reasons(pair.target) == []


@pytest.mark.parametrize("sides", ["source", "target", "source target"])
def test_user_s_cast_in_a_conversion(pair, sides):
    link = pair.link(schema=LEVELS.replace("n int", "n int, b level, m int"),
                     rows="INSERT INTO item VALUES (1, 'lo', 7, 'lo', 8)")
    allow_all(pair.target)
    for side in sides.split():
        getattr(pair, side).sql(f"{cast('level')}; {cast('int')}")
    pair.source.migrate("""
        ALTER TABLE item ALTER m TYPE numeric USING m / 2;
        ALTER TABLE item ALTER a TYPE text;
        ALTER TABLE item ALTER n TYPE text;
        ALTER TABLE item ALTER b TYPE text USING b::text || '!'""")
    link.sync()
    assert [name for name, _ in pair.target.open_seams()] == ["a", "n", "b"]
    for column in "anb":
        pair.target.fill_from_source(column)
    link.agree()


def test_source_s_cast_where_the_target_has_none_at_all(pair):
    link = pair.link(schema=LEVELS, rows=LEVEL_ROWS)
    allow_all(pair.target)
    pair.source.sql("""
        CREATE FUNCTION rate(int) RETURNS level RETURN 'lo'::level;
        CREATE CAST (int AS level) WITH FUNCTION rate AS ASSIGNMENT""")
    pair.source.migrate("ALTER TABLE item ALTER n TYPE level")
    link.sync()
    pair.target.fill_from_source("n")
    link.agree()


def test_user_s_cast_in_a_mapping_and_in_a_generated_column(pair):
    link = pair.link(schema=LEVELS, rows=LEVEL_ROWS)
    pair.source.sql(f"{cast('level')}; {cast('int')}")
    with raises("SE001"):
        pair.source.sql("ALTER TABLE item DROP n, ADD n text", "app")
    pair.source.sql("""SELECT schemaevo.apply(id, mapping => '{"n": "n"}')
                       FROM schemaevo.pending""")
    link.approve("replace_column")
    link.sync()
    pair.target.fill_from_source("n")
    link.agree()
    pair.source.migrate(
        "ALTER TABLE item ADD g text GENERATED ALWAYS AS (id::text) STORED")
    link.sync()
    assert reasons(pair.target) == ["left out here: generated column g"]


def test_generated_column_that_depends_on_the_locale(pair, servers):
    name = pair.target.name + "_c"
    locale = pair.source.value("SELECT datctype FROM pg_database"
                               " WHERE datname = current_database()")
    pair.target.sql(f"CREATE DATABASE {name} TEMPLATE template0 LOCALE"
                    f" '{'C.utf8' if locale == 'C' else 'C'}' OWNER app")
    target = Node(servers[1], name)
    pair.databases.append(target)
    target.sql("CREATE EXTENSION schemaevo")
    for side in (pair.source, target):
        side.sql(ITEM, "app")
    link = Link(pair.source, target).publish("FOR TABLE item")
    link.subscribe().follow().sync()
    pair.source.migrate("""ALTER TABLE item
        ADD up text GENERATED ALWAYS AS (upper(name)) STORED,
        ADD size int GENERATED ALWAYS AS (length(name)) STORED""")
    link.sync()
    assert target.open_seams() == [("up", "replication")]
    with raises("55000", "is generated here"):
        target.fill_from_source("up")
    target.migrate("ALTER TABLE item DROP up")
    target.migrate("ALTER TABLE item ADD up text"
                   ' GENERATED ALWAYS AS (upper(name COLLATE "C")) STORED')
    assert reasons(target) == []


@pytest.mark.parametrize("change, column", [
    ("ALTER TYPE level RENAME VALUE 'lo' TO 'low'", "a"),
    ("ALTER TABLE item DROP CONSTRAINT item_pkey, ADD PRIMARY KEY (id, n)",
     None)])
def test_skipped_change(pair, change, column):
    link = pair.link(schema=LEVELS, rows=LEVEL_ROWS)
    pair.source.migrate(change)
    link.waits("approve")
    pair.target.sql(f"SELECT schemaevo.skip_change('{link.name}', 'test')")
    link.sync()
    assert pair.target.open_seams() == [(column, "replication")]


@pytest.mark.parametrize("own", [
    "CREATE SEQUENCE s; ALTER TABLE item ALTER id SET DEFAULT nextval('s')",
    "ALTER TABLE item ALTER id ADD GENERATED ALWAYS AS IDENTITY"])
def test_counter_that_does_not_fit_the_new_type(pair, own):
    link = pair.link()
    pair.target.migrate(own)
    pair.source.migrate("ALTER TABLE item ALTER id TYPE uuid"
                        " USING md5(id::text)::uuid; UPDATE item SET qty = 0")
    link.approve("convert_type")
    link.agree()
    assert reasons(pair.target) == []
