"""A target ends up right when its source runs explain()'s safer steps."""

import pytest

PLAIN = "CREATE TABLE item (id int PRIMARY KEY, name text, qty int)"
PARTITIONED = PLAIN + """ PARTITION BY RANGE (id);
    CREATE TABLE part PARTITION OF item DEFAULT"""
KEYLESS = PARTITIONED.replace(" PRIMARY KEY", "") + """;
    ALTER TABLE item REPLICA IDENTITY FULL;
    ALTER TABLE part REPLICA IDENTITY FULL"""

SHAPE = """
    SELECT attname::text, attnotnull::text FROM pg_attribute
    WHERE attrelid = 'item'::regclass AND attnum > 0
    UNION ALL
    SELECT conrelid::regclass::text, pg_get_constraintdef(oid)
    FROM pg_constraint
    WHERE connamespace = 'public'::regnamespace AND contype IN ('p', 'c')
    ORDER BY 1, 2"""


def run_steps(source, statement):
    steps = source.owner.value(
        "SELECT DISTINCT safer FROM schemaevo.explain(%s)", statement)
    source.server.sql(steps, source.name, "app")


@pytest.mark.parametrize("schema, statement", [
    (PLAIN, "ALTER TABLE item ADD u uuid NOT NULL DEFAULT gen_random_uuid(),"
            " ADD n serial, ALTER name SET NOT NULL"),
    (KEYLESS, "ALTER TABLE item ADD PRIMARY KEY (id)"),
], ids=["columns", "key"])
def test_the_target_follows(pair, schema, statement):
    version = pair.source.owner.connection.server_version
    if schema == KEYLESS and version >= 180000:
        pytest.skip("PostgreSQL 18 has no steps for this")
    for node in (pair.source, pair.target):
        node.migrate(schema)
    link = pair.link(schema="")
    seams = pair.source.open_seams()
    run_steps(pair.source, statement)
    link.agree()
    assert pair.target.sql(SHAPE) == pair.source.sql(SHAPE)
    assert pair.target.open_seams() == pair.source.open_seams() == seams
    assert pair.target.pending() == []


def test_a_replaced_key_is_one_change(pair):
    link = pair.link(schema=PLAIN)
    pair.source.sql("SELECT schemaevo.open_window('app', '1 hour', 'test')")
    run_steps(pair.source, "ALTER TABLE item DROP CONSTRAINT item_pkey,"
                           " ADD PRIMARY KEY (name)")
    link.approve("change_key")
    link.agree()
    assert pair.target.sql(SHAPE) == pair.source.sql(SHAPE)
