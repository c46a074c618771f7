"""Copies of a published table that has a retired column."""

import pytest

pytestmark = pytest.mark.slow

PERSON = "CREATE TABLE person (id int PRIMARY KEY, fax text, email text)"


@pytest.mark.parametrize("copy", [
    "CREATE TABLE copy (LIKE person INCLUDING ALL)",
    "CREATE TABLE copy AS TABLE person",
    "CREATE TABLE copy (LIKE person, fax int)"])
def test_a_copy_reaches_the_target(pair, copy):
    link = pair.link("FOR ALL TABLES", PERSON,
                     "INSERT INTO person VALUES (1, 'f', 'e')")
    pair.source.migrate("ALTER TABLE person DROP fax")
    pair.source.sql(copy, "app")
    pair.source.sql("INSERT INTO copy (id, email) VALUES (2, 'x')", "app")
    link.sync()
    assert pair.target.sql("SELECT id, email FROM copy WHERE id = 2") == [
        (2, "x")]
    live = """
        SELECT attname FROM pg_attribute
        WHERE attrelid = 'copy'::regclass AND attnum > 0 AND NOT attisdropped
          AND NOT schemaevo._is_retired(attrelid, attnum) ORDER BY attnum"""
    assert pair.target.sql(live) == pair.source.sql(live)
    assert pair.target.sql(
        "SELECT FROM pg_class WHERE relname ^@ 'schemaevo_pattern'") == []


@pytest.mark.parametrize("via_root", [True, False])
def test_rows_leave_a_default_partition_on_both_sides(pair, via_root):
    link = pair.link(
        f"FOR ALL TABLES WITH (publish_via_partition_root = {via_root})",
        PERSON + " PARTITION BY LIST (id);"
        "CREATE TABLE rest PARTITION OF person DEFAULT",
        "INSERT INTO person VALUES (1, 'f', 'e')")
    pair.source.migrate("ALTER TABLE person DROP fax")
    pair.source.migrate("""
        CREATE TABLE one (LIKE person INCLUDING ALL);
        WITH gone AS (DELETE FROM rest RETURNING *) INSERT INTO one TABLE gone;
        ALTER TABLE person ATTACH PARTITION one FOR VALUES IN (1)""")
    link.sync()
    assert pair.target.sql("TABLE one") == [(1, "f", "e")]
    link.agree("person")
