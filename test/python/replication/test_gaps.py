"""Histories after which rows could stop, or differ with no seam to say so."""

import pytest

from support.pipeline import ITEM, Link

pytestmark = pytest.mark.slow


def test_table_leaves_the_publication_and_returns(pair):
    link = pair.link()
    pair.source.sql(f"ALTER PUBLICATION {link.name} DROP TABLE item")
    pair.source.sql("ALTER TABLE item ADD x int DEFAULT 1;"
                    "DELETE FROM item WHERE id = 1")
    pair.source.sql(f"ALTER PUBLICATION {link.name} ADD TABLE item")
    pair.source.sql("INSERT INTO item VALUES (3, 'tea', 30, 2)")
    link.sync()
    assert (None, "replication") in pair.target.open_seams()
    pair.target.fill_from_source("", ", recopy => true")
    link.agree()


def test_table_that_joins_a_second_publication_has_no_gap(pair):
    link = pair.link()
    other = Link(pair.source, pair.target).publish("")
    link.alter(f"ADD PUBLICATION {other.name}")
    pair.source.sql(f"ALTER PUBLICATION {other.name} ADD TABLE item")
    link.agree()
    assert pair.target.open_seams() == []


def test_backfill_that_is_not_published_closes_no_seam(pair):
    link = pair.link("FOR TABLE item WITH (publish = 'insert')")
    pair.source.sql("ALTER TABLE item ADD x int", "app")
    seam = pair.source.value("SELECT id FROM schemaevo.seams")
    pair.source.sql(f"CALL schemaevo.backfill({seam}, 'qty')")
    link.sync()
    assert [column for column, _ in pair.target.open_seams()] == ["x"]
    pair.target.fill_from_source("x")
    link.agree()


def test_key_is_dropped_after_a_column(pair):
    link = pair.link()
    pair.source.sql("ALTER TABLE item DROP qty", "app")
    pair.source.sql("SELECT schemaevo.purge(id, 'test') FROM schemaevo.kept")
    pair.target.sql("SELECT schemaevo.set_policy('change_key', 'allow')")
    pair.source.migrate("ALTER TABLE item REPLICA IDENTITY FULL;"
                        "ALTER TABLE item DROP CONSTRAINT item_pkey;"
                        "UPDATE item SET name = 'new'")
    link.agree()
    assert pair.target.value("SELECT count(*) FROM schemaevo.kept,"
                             " schemaevo.kept_rows(id)") == 2


def test_key_is_dropped_beside_a_column_of_the_target_s_own(pair):
    link = pair.link()
    pair.target.sql("ALTER TABLE item ADD own int DEFAULT 1;"
                    "SELECT schemaevo.set_policy('change_key', 'allow')")
    pair.source.migrate("ALTER TABLE item REPLICA IDENTITY FULL;"
                        "ALTER TABLE item DROP CONSTRAINT item_pkey")
    link.sync()
    assert (None, "replication") in pair.target.open_seams()


def test_rejected_narrowing_that_pads(pair):
    link = pair.link()
    pair.source.migrate("ALTER TABLE item ALTER name TYPE char(5)")
    link.reject("narrow_type")
    link.sync()
    assert pair.target.open_seams() == [("name", "replication")]


def test_null_overrides_the_default_of_a_domain(pair):
    link = pair.link(schema=f"{ITEM}; CREATE DOMAIN five AS int DEFAULT 5")
    pair.source.sql("ALTER TABLE item ADD x five DEFAULT NULL", "app")
    link.agree()


def test_settings_of_the_source_s_session_do_not_matter(pair):
    link = pair.link()
    pair.target.sql("SELECT schemaevo.set_policy('convert_type', 'allow')")
    pair.source.migrate(r"""
        SET extra_float_digits = -5; SET IntervalStyle = sql_standard;
        ALTER TABLE item ADD f float8 DEFAULT pi(),
            ADD i interval DEFAULT '-1 day -2 hours', ADD t text;
        ALTER TABLE item ALTER t TYPE timestamptz USING 'now'::timestamptz;
        SET standard_conforming_strings = off;
        ALTER TABLE item ALTER name TYPE text USING name || E'\\';
        RESET ALL""")
    link.agree()


def test_rejected_narrowing_under_a_binary_subscription(pair):
    link = pair.link()
    link.alter("SET (binary = true)")
    pair.source.migrate("ALTER TABLE item ALTER qty TYPE smallint;"
                        "INSERT INTO item VALUES (3, 'tea', 30)")
    link.reject("narrow_type")
    link.waits("SET (binary = false)")
    link.alter("SET (binary = false)")
    link.agree()


def test_follow_names_a_type_that_differs(pair):
    pair.both(ITEM)
    link = Link(pair.source, pair.target).publish("FOR TABLE item")
    link.subscribe().sync()
    pair.source.sql("ALTER TABLE item ALTER qty TYPE bigint")
    link.sync().follow()
    assert any('"qty"' in notice and "bigint" in notice
               for notice in pair.target.admin.notices)


def test_table_that_lasts_one_transaction(pair):
    link = pair.link("FOR ALL TABLES")
    for column in ("id", "name"):
        pair.source.sql(f"CREATE TABLE scratch AS SELECT {column} FROM item;"
                        "DROP TABLE scratch", "app")
    pair.source.sql("""
        BEGIN; CREATE TABLE made AS SELECT 1 AS id;
        SAVEPOINT s; DROP TABLE made; ROLLBACK TO s;
        CREATE TABLE other (); DROP TABLE other; COMMIT""", "app")
    link.agree("made")
    assert pair.target.value("SELECT to_regclass('scratch')") is None
    assert pair.target.sql("TABLE schemaevo.kept") == []


def test_conversion_under_another_locale(pair):
    link = pair.link()
    pair.target.sql("SELECT schemaevo.set_policy('convert_type', 'allow')")
    # Stands in for a database made with it, as the host may have no other.
    pair.source.sql("CREATE OR REPLACE FUNCTION schemaevo._database_locale()"
                    " RETURNS text RETURN 'tr_TR'")
    pair.source.migrate("ALTER TABLE item ALTER qty TYPE int USING qty + 1,"
                        " ALTER name TYPE text USING upper(name)")
    link.sync()
    assert pair.target.open_seams() == [("name", "replication")]


@pytest.mark.parametrize("text, conversion, differs", [
    ("now", "timestamptz USING name::timestamptz", True),
    ("{Today}", "date[] USING name::text[]::date[]", True),
    ("[now,)", "tsrange USING name::tsrange", True),
    ("", "time USING coalesce(nullif(name, ''), 'now')::time", True),
    ("10:00", "timetz USING name::time::timetz", True),
    ("public.item", "oid USING name::regclass::oid", True),
    ("", "oid USING 'item'::regclass::oid", True),
    ("mugs", "tsvector USING to_tsvector('english', name)", False),
    ("mugs", "text[] USING ts_lexize('english_stem', name)", False),
    ("unknown", "date USING nullif(name, 'unknown')::date", False),
    ("now", "text USING name || '!'", False)])
def test_conversion_that_reads_the_clock(pair, text, conversion, differs):
    link = pair.link(
        schema="CREATE TABLE item (id int PRIMARY KEY, name text, note text)",
        rows=f"INSERT INTO item VALUES (1, '{text}', 'buy now')")
    pair.source.migrate(f"ALTER TABLE item ALTER name TYPE {conversion}")
    link.approve("convert_type")
    link.sync()
    assert pair.target.open_seams() == [("name", "replication")] * differs
    if differs:
        pair.target.fill_from_source("name")
    link.agree()


@pytest.mark.parametrize("text, differs", [("now", True),
                                           ("02/03/2020 12:00", False)])
def test_mapping_is_a_conversion_too(pair, text, differs):
    link = pair.link(rows=f"INSERT INTO item VALUES (1, '{text}', 1)")
    script = "ALTER TABLE item DROP name, ADD name timestamptz"
    pair.source.sql(f"SELECT schemaevo.propose('{script}', 'app');"
                    "SELECT schemaevo.approve(id) FROM schemaevo.pending")
    pair.source.sql("SET LOCAL TimeZone = 'Asia/Tokyo';"
                    f"SET LOCAL DateStyle = 'ISO, DMY'; {script}", "app")
    link.approve("replace_column")
    link.sync()
    assert pair.target.open_seams() == [("name", "replication")] * differs
    if differs:
        pair.target.fill_from_source("name")
    link.agree("(SELECT id, name FROM item)")
