"""What is dropped while its enum is in the vault, wherever that goes next."""

import pytest

TABLES = """
    CREATE TYPE mood AS ENUM ('calm', 'it''s bad');
    CREATE TABLE other (id int PRIMARY KEY, m mood);
    CREATE TABLE t (id int PRIMARY KEY, m mood, ms mood[])
        PARTITION BY LIST (id);
    CREATE TABLE middle PARTITION OF t FOR VALUES IN (1)
        PARTITION BY LIST (id);
    CREATE TABLE leaf PARTITION OF middle DEFAULT;
    CREATE TABLE empty PARTITION OF t FOR VALUES IN (2) PARTITION BY LIST (id);
    INSERT INTO t VALUES (1, 'it''s bad', '{calm}');
    INSERT INTO other VALUES (1, 'calm')"""

ROWS = [(1, "it's bad", "{calm}")]

TAKE_OUT = """SELECT schemaevo.restore(id) FROM schemaevo.kept
              WHERE table_name = 'public.other'"""

MEANWHILE = {
    "stays": "SELECT",
    "name_taken": "CREATE TYPE mood AS ENUM ('new')",
    "leaves": TAKE_OUT,
    "renamed": f"{TAKE_OUT}; ALTER TYPE mood RENAME TO temper",
    "returns": f"{TAKE_OUT}; DROP TYPE mood CASCADE",
    "replaced": f"""{TAKE_OUT}; DROP TYPE mood CASCADE;
                    CREATE TYPE mood AS ENUM ('new')""",
}

ENUMS = """SELECT oid, oid::regtype::text, typowner::regrole::text FROM pg_type
           WHERE typtype = 'e' AND typnamespace <> 'schemaevo'::regnamespace
           ORDER BY 1"""


def restore(db, table, column=None):
    report = db.admin.value("SELECT schemaevo.restore(%s)",
                            db.kept_id(f"public.{table}", column))
    assert "left off" not in report


def purge(db, where):
    db.admin.run("SELECT schemaevo.purge(id, 'done') FROM schemaevo.kept "
                 f"WHERE {where}")


@pytest.mark.parametrize("meanwhile", MEANWHILE)
@pytest.mark.parametrize("table", ["t", "middle", "empty"])
def test_a_partitioned_table_is_made_with_the_same_enum(db, table, meanwhile):
    for script in (TABLES, "DROP TYPE mood CASCADE", f"DROP TABLE {table}"):
        db.migrate(script)
    db.admin.run(MEANWHILE[meanwhile])
    enums = db.admin.run(ENUMS)
    restore(db, table)
    if meanwhile == "returns" and table != "empty":
        # An enum that is dropped after a table comes back with its rows.
        enums = [(enums[0][0], "mood", "app")]
    assert db.admin.run(ENUMS) == enums
    assert db.admin.count("pg_partition_tree('t')") == 4
    assert db.owner.run("SELECT id, m::text, ms::text FROM t") == ROWS


def test_a_table_without_partitions_outlives_the_enum(db):
    for script in (TABLES, "DROP TYPE mood CASCADE", "DROP TABLE middle",
                   "DROP TABLE t"):
        db.migrate(script)
    purge(db, "table_name <> 'public.t'")
    assert db.admin.run(ENUMS) == []
    restore(db, "t")
    assert db.admin.count("pg_partition_tree('t')") == 2
    assert db.admin.value("SELECT enum_range(m)::text FROM (SELECT) AS one "
                          "LEFT JOIN t ON true") == """{calm,"it's bad"}"""
    purge(db, "true")
    assert db.admin.run(ENUMS) == []


@pytest.mark.parametrize("drop, rule, column", [
    ("DROP TABLE live", "retire", None),
    ("ALTER TABLE live DROP m", "retire", "m"),
    ("ALTER TABLE live DROP m", "archive", "m")])
def test_a_default_that_names_the_enum_comes_back(db, drop, rule, column):
    """A column is left with such an enum if another had taken the name."""
    db.migrate(TABLES + """;
        CREATE TABLE live (id int PRIMARY KEY, m mood);
        INSERT INTO live VALUES (1, 'it''s bad')""")
    db.migrate("DROP TYPE mood CASCADE; CREATE TYPE mood AS ENUM ('new')")
    assert "left off" in db.admin.value("SELECT schemaevo.restore(%s)",
                                        db.kept_id("public.live", "m"))
    db.admin.run("SELECT schemaevo.set_policy('drop_column', %s)", rule)
    db.migrate("ALTER TABLE live ALTER m SET DEFAULT 'calm'; DROP TYPE mood")
    db.migrate(drop)
    db.admin.run(TAKE_OUT)
    restore(db, "live", column)
    db.owner.run("INSERT INTO live (id) VALUES (2)")
    assert db.owner.values("SELECT m::text FROM live ORDER BY id") == [
        "it's bad", "calm"]
    assert db.owner.value("SELECT pg_typeof(m)::text FROM other") == "mood"


def test_of_two_enums_with_one_name_the_later_gets_it(db):
    for script in ("""CREATE TYPE mood AS ENUM ('first');
                      CREATE TABLE t (id int PRIMARY KEY, a mood);
                      INSERT INTO t VALUES (1, 'first')""",
                   "DROP TYPE mood CASCADE",
                   "CREATE TYPE mood AS ENUM ('second')",
                   "ALTER TABLE t ADD b mood DEFAULT 'second'",
                   "DROP TABLE t", "DROP TYPE mood"):
        db.migrate(script)
    restore(db, "t")
    assert db.owner.run("SELECT a::text, b::text, pg_typeof(b)::text FROM t"
                        ) == [("first", "second", "mood")]
