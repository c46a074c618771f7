"""preview() gives the counts that running the statement does."""

import psycopg2
import pytest

from support.database import Database

CI_COLLATION = """CREATE COLLATION any_case (provider = icu,
    locale = 'und-u-ks-level2', deterministic = false);"""


def table(column, *values, rest=""):
    """The table t, whose column n numbers its rows."""
    rows = ", ".join(f"({n}, {value})" for n, value in enumerate(values))
    return (f"CREATE TABLE t (n int, {column}); INSERT INTO t VALUES {rows};"
            + rest)


PARTITIONED = """
    CREATE TABLE t (n int, p int, c numeric, UNIQUE (p, c))
        PARTITION BY LIST (p);
    CREATE TABLE t1 (c numeric CHECK (c < 9), p int, n int);
    ALTER TABLE t ATTACH PARTITION t1 FOR VALUES IN (1);
    CREATE TABLE t2 PARTITION OF t DEFAULT PARTITION BY HASH (p);
    CREATE TABLE t20 PARTITION OF t2 FOR VALUES WITH (MODULUS 1, REMAINDER 0);
    INSERT INTO t VALUES (0, 1, 1), (1, 1, 1.2), (2, 1, 8.7), (3, 2, 1.2),
                         (4, 2, 8.7), (5, 2, 1e20), (6, 2, NULL);"""

INHERITED = """
    CREATE TABLE t (n int PRIMARY KEY, c numeric);
    CREATE TABLE child (top int, CHECK (c < top)) INHERITS (t);
    INSERT INTO t VALUES (0, 1), (1, 1.5), (2, 1);
    INSERT INTO child VALUES (3, 1, 5), (4, 4.6, 5), (5, NULL, 5);"""

WORDS = ("'ab'", "'abc  '", "'abcd'", "'abce'", "NULL")

# The tables, the subcommands, and the rows altered and refused.
CASES = {
    "out of range": (
        table("c bigint", 1, 2**31, -2**31, "NULL"), "ALTER c TYPE int", 0, 1),
    "an index expression fails": (
        table("c numeric", 1, 0.2, 1.5, rest="CREATE INDEX ON t ((1 / c))"),
        "ALTER c TYPE int", 1, 1),
    "a new column is required": (
        table("c numeric", 1, 1.5), "ALTER c TYPE int, ADD d int NOT NULL",
        0, 2),
    "rounded": (
        table("c numeric", 1, "5.00", 1.5, "'NaN'"), "ALTER c TYPE int", 1, 1),
    "assignment refuses": (
        table("c text", *WORDS), "ALTER c TYPE varchar(3)", 1, 2),
    "a cast cuts": (
        table("c text", *WORDS),
        "ALTER c TYPE varchar(3) USING c::varchar(3)", 3, 0),
    "equal text": (
        table("c float8", 0.1, 0.5, 1e300), "ALTER c TYPE real", 1, 1),
    "parsed": (
        table("c text", "'1'", "' 2'", "'x'", "''"),
        "ALTER c TYPE int USING c::int", 1, 2),
    "two columns read": (
        table("c int, d int", "6, 1", "6, 2", "6, 0", "6, NULL"),
        "ALTER c TYPE int USING t.c / d", 2, 1),
    "not null": (
        table("c int NOT NULL", 0, 1),
        "ALTER c TYPE int USING nullif(c, 0)", 0, 1),
    "not null dropped": (
        table("c int NOT NULL", 0, 1),
        "ALTER c TYPE int USING nullif(c, 0), ALTER c DROP NOT NULL", 1, 0),
    "not null set": (
        table("c bigint", "NULL", 1),
        "ALTER c TYPE int, ALTER c SET NOT NULL", 0, 1),
    "domain": (
        "CREATE DOMAIN small AS int NOT NULL CHECK (VALUE < 5);"
        + table("c numeric", 1, 1.2, 4.6, "NULL"), "ALTER c TYPE small", 1, 2),
    "check": (
        table("c numeric CHECK (c > 0)", 0.2, 1.2, "NULL"),
        "ALTER c TYPE int", 1, 1),
    "checks that are dropped or not valid": (
        table("d int, c numeric CONSTRAINT k CHECK (c > 0), CHECK (c > d)",
              "0, 0.2", rest="ALTER TABLE t ADD CHECK (c <> 0) NOT VALID"),
        "ALTER c TYPE int, DROP CONSTRAINT k, DROP d", 1, 0),
    "new check": (
        table("c bigint", 1, 2), "ALTER c TYPE int, ADD CHECK (c > 1)", 0, 1),
    "own error code": (
        """CREATE FUNCTION f(v int) RETURNS int LANGUAGE plpgsql AS $$ BEGIN
           IF v = 2 THEN RAISE SQLSTATE 'U0001'; END IF; RETURN v; END $$;
           CREATE FUNCTION g(v int) RETURNS int LANGUAGE sql
           AS 'SELECT 6 / f(v) FROM generate_series(1, 1)';"""
        + table("c int", 0, 1, 2, 3), "ALTER c TYPE int USING g(c)", 2, 2),
    "key column": (
        table("c numeric PRIMARY KEY", 1, 1.2, 1.4, 2.2),
        "ALTER c TYPE int", 1, 2),
    "two unique indexes": (
        table("c numeric UNIQUE, d int, UNIQUE (d, c)", "1, 1", "1.2, 1",
              "NULL, 1", "NULL, 1"), "ALTER c TYPE int", 0, 1),
    "nulls not distinct": (
        table("c int UNIQUE NULLS NOT DISTINCT", "NULL", 0, 1),
        "ALTER c TYPE int USING nullif(c, 0)", 0, 1),
    "partial index on an expression": (
        table("c text", "'abc'", "'ABCd'", "'abce'", rest="""
              CREATE UNIQUE INDEX ON t (lower(c)) WHERE n < 2"""),
        "ALTER c TYPE text USING left(c, 3)", 1, 1),
    "the new collation's equality": (
        CI_COLLATION + table("c text UNIQUE", "'a'", "'A'", "'b'"),
        "ALTER c TYPE varchar(3) COLLATE any_case", 0, 1),
    "unique constraint dropped": (
        table("c numeric UNIQUE", 1, 1.2),
        "DROP CONSTRAINT t_c_key, ALTER c TYPE int", 1, 0),
    "enum": (
        """CREATE TYPE old AS ENUM ('a', 'b');
           CREATE TYPE new AS ENUM ('a');""" + table("c old", "'a'", "'b'"),
        "ALTER c TYPE new USING c::text::new", 0, 1),
    "partitions": (PARTITIONED, "ALTER c TYPE int", 2, 3),
    "partitions, without the unique constraint": (
        PARTITIONED, "ALTER c TYPE int, DROP CONSTRAINT t_p_c_key", 3, 2),
    "inheritance": (INHERITED, "ALTER c TYPE int USING round(c)", 1, 1),
    "key": (
        table("c numeric, PRIMARY KEY (n)", 1, "1.0", 2, "NULL", "NULL"),
        "DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (c)", 0, 3),
    "key from an index": (
        table("c int, PRIMARY KEY (n)", 1, "NULL",
              rest="CREATE UNIQUE INDEX i ON t (c)"),
        "DROP CONSTRAINT t_pkey, ADD PRIMARY KEY USING INDEX i", 0, 1),
    "key that children lack": (
        INHERITED, "DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (c)", 0, 2),
    "key of partitions": (
        PARTITIONED + "ALTER TABLE t ADD PRIMARY KEY (p, n)",
        "DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (p, c)", 0, 1),
    "key on a new serial": (
        table("c int, PRIMARY KEY (n)", 1, 1),
        "DROP CONSTRAINT t_pkey, ADD id serial PRIMARY KEY", 0, 0),
    "key on a new constant": (
        table("c int, PRIMARY KEY (n)", 1, 1, 1),
        "DROP CONSTRAINT t_pkey, ADD id int DEFAULT 1 PRIMARY KEY", 0, 2),
    "new expression": (
        table("d int", 0, 1, 2, 3, rest="""
              ALTER TABLE t ADD c int GENERATED ALWAYS AS (d) STORED"""),
        "ALTER c SET EXPRESSION AS (4 / d)", 2, 1),
}


@pytest.fixture(scope="module")
def shared(cluster):
    with Database.create(cluster) as database:
        yield database
    assert not cluster.faults()


@pytest.fixture
def db(shared):
    """Each test has a schema of one database."""
    schema = f"s{shared.admin.count('pg_namespace')}"
    shared.owner.run(f"CREATE SCHEMA {schema}; SET search_path = {schema}")
    shared.admin.run(f"SET search_path = {schema}")
    return shared


def counts(session, proposal):
    return session.run("SELECT column_name, rows_altered, rows_refused"
                       " FROM schemaevo.preview(%s)", proposal)


def run_on_rows(db, statement, rows):
    """How many values the vault keeps as altered, or None if it fails."""
    db.admin.run("BEGIN; SET LOCAL ROLE app")
    try:
        db.admin.run("DELETE FROM t WHERE n <> ALL (%s)", rows)
        db.admin.run(statement)
        return db.admin.value("""
            RESET ROLE; SELECT coalesce(sum(altered_count), 0)
            FROM schemaevo._kept WHERE kind = 'values'""")
    except psycopg2.Error as error:
        assert error.pgcode[:2] in ("22", "23", "0A", "U0"), error
        return None
    finally:
        db.admin.run("ROLLBACK")


def really(db, statement):
    """A row is refused if the statement fails once that row is let in."""
    numbers = db.owner.values("SELECT n FROM t ORDER BY n")
    accepted, altered = [], 0
    for n in numbers:
        kept = run_on_rows(db, statement, accepted + [n])
        if kept is not None:
            accepted, altered = accepted + [n], kept
    return altered, len(numbers) - len(accepted)


@pytest.mark.parametrize("name", CASES)
def test_counts_are_those_of_the_statement(db, name):
    setup, commands, *expected = CASES[name]
    if "SET EXPRESSION" in commands and (
            db.owner.connection.server_version < 170000):
        pytest.skip("needs PostgreSQL 17")
    if "icu" in setup and not db.owner.count("pg_collation",
                                             "collname = 'und-x-icu'"):
        pytest.skip("needs ICU")
    db.owner.run(setup)
    statement = f"ALTER TABLE t {commands}"
    proposal = db.owner.held(statement)

    [(_, *found)] = counts(db.admin, proposal)
    db.approve(proposal)
    assert found == expected == list(really(db, statement))


@pytest.mark.parametrize("added, altered, refused", [
    ("d int", 1, 1),
    ("d int NOT NULL", 1, 2),
    ("d int NOT NULL DEFAULT 7", 2, 1),
    ("d int DEFAULT 7", 1, 1),
    ("d int UNIQUE CHECK (d < 5)", 0, 3),
    ("d varchar(2)", 0, 2),
])
def test_a_mapping(db, added, altered, refused):
    db.owner.run(table("c numeric CHECK (c <> 2), e numeric",
                       "1, 0", "1.2, 0", "5, 0", "1e20, 0", "NULL, 0"))
    statement = f"ALTER TABLE t DROP c, DROP e, ADD {added}, ADD f numeric"
    proposal = db.owner.held(statement)
    db.admin.run("""SELECT schemaevo.approve(%s, mapping => '{"c": "d"}')""",
                 proposal)
    assert ("c", altered, refused) in counts(db.admin, proposal)
    assert really(db, statement)[1] == refused


def test_several_columns_each_have_their_own_counts(db):
    db.owner.run(table("a numeric, b text, CHECK (a < length(b))",
                       "1, 'xx'", "1.6, 'xx'", "1e-1, 'long'", "-1e20, 'x'"))
    proposal = db.owner.held("ALTER TABLE t ALTER a TYPE int,"
                             " ALTER b TYPE varchar(2), ADD extra int")
    assert counts(db.admin, proposal) == [("a", 1, 2), ("b", 0, 2)]


def test_a_column_that_an_earlier_statement_drops_is_mapped(db):
    db.owner.run(table("c text", "'long'", "'x'"))
    proposal = db.owner.held(
        "ALTER TABLE t DROP c; ALTER TABLE t ADD c varchar(2)")
    assert counts(db.admin, proposal) == [("c", 0, 1)]


def test_many_rows_and_errors_take_no_transaction_id(db):
    db.owner.run("""
        CREATE TABLE t (c text UNIQUE);
        INSERT INTO t SELECT unnest(ARRAY[n::text, '0' || n, 'x' || n])
        FROM generate_series(1, 7000) AS n""")
    proposal = db.owner.held("ALTER TABLE t ALTER c TYPE int USING c::int")
    db.admin.run("BEGIN READ ONLY; SET LOCAL work_mem = '64kB'")
    assert counts(db.admin, proposal) == [("c", 0, 14000)]
    assert db.admin.value("SELECT pg_current_xact_id_if_assigned()") is None
    db.admin.run("ROLLBACK")


def test_results_that_outgrow_a_batch(db):
    db.owner.run("CREATE TABLE t AS SELECT generate_series(0, 39) AS c")
    proposal = db.owner.held("ALTER TABLE t ALTER c TYPE text"
                             " USING repeat('x', 500000 + 1 / (c % 4))")
    assert counts(db.admin, proposal) == [("c", 30, 10)]


def test_examples(db):
    db.owner.run("""
        CREATE TABLE t (n int PRIMARY KEY, c text UNIQUE CHECK (c <> 'bad'));
        INSERT INTO t VALUES (1, 'one'), (2, 'one more'), (3, 'badly'),
                             (4, repeat('ü', 200)), (5, NULL)""")
    proposal = db.owner.held("ALTER TABLE t ALTER c TYPE text"
                             " USING coalesce(left(c, 3), '')")
    query = "SELECT examples, rows_read, note FROM schemaevo.preview(%s)"
    assert db.owner.run(query, proposal) == [([
        {"key": {"n": "3"}, "old": "badly",
         "error": 'violates check constraint "t_c_check"'},
        {"key": {"n": "2"}, "old": "one more",
         "error": 'duplicate in index "t_c_key": (one)'},
        {"key": {"n": "4"}, "old": "ü" * 100 + "...", "new": "üüü"},
        {"key": {"n": "5"}, "old": None, "new": ""}], 5, None)]


def test_examples_are_few_and_name_their_table(db):
    db.owner.run("""
        CREATE TABLE t (c numeric); CREATE TABLE child () INHERITS (t);
        INSERT INTO child SELECT n + 0.4 FROM generate_series(1, 9) AS n""")
    examples = db.owner.value("SELECT examples FROM schemaevo.preview(%s)",
                              db.owner.held("ALTER TABLE t ALTER c TYPE int"))
    assert len(examples) == 3
    assert examples[0].pop("table").endswith(".child")
    assert examples[0] == {"key": {"ctid": "(0,1)"}, "old": "1.4", "new": "1"}


NARROW = "ALTER TABLE t ALTER c TYPE int"


@pytest.mark.parametrize("script, why", [
    ("ALTER TABLE t RENAME c TO d", "only a conversion"),
    ("ALTER TABLE t DROP CONSTRAINT t_pkey", "only a conversion"),
    ("CREATE TABLE u (c bigint); ALTER TABLE u ALTER c TYPE int",
     "table does not exist yet"),
    ("ALTER TABLE t ADD d bigint; ALTER TABLE t ALTER d TYPE int",
     'column "d" does not exist yet'),
    ("ALTER TABLE t ADD d numeric; ALTER TABLE t DROP c",
     'column "d" is made by an earlier statement'),
    ("CREATE DOMAIN d AS int; ALTER TABLE t ALTER c TYPE d",
     'type "d" does not exist'),
    ("ALTER TABLE t ADD d int;" + NARROW + " USING d",
     'column "d" does not exist'),
    ("""ALTER TYPE mood RENAME TO mood_old; CREATE TYPE mood AS ENUM ('ok');
        ALTER TABLE t ALTER m TYPE mood USING m::text::mood""", "mood_old"),
    ("ALTER TABLE t ALTER c TYPE text USING c::text", "operator does not"),
])
def test_what_cannot_be_counted_is_null(db, script, why):
    db.owner.run("CREATE TYPE mood AS ENUM ('ok', 'sad');" + table(
        "c numeric CHECK (c > 0), m mood, PRIMARY KEY (n)", "1.5, 'sad'"))
    [(*found, note)] = db.admin.run("""
        SELECT rows_altered, rows_refused, examples, rows_read, note
        FROM schemaevo.preview(%s)""", db.owner.held(script))
    assert found == [None] * 4
    assert note.startswith("not counted: ") and why in note


def outcome(db, proposal):
    [row] = db.admin.run("SELECT rows_altered, rows_refused, note"
                         " FROM schemaevo.preview(%s)", proposal)
    return row


def test_a_stale_proposal_is_not_counted(db):
    db.owner.run(table("c bigint", 1))
    proposal = db.owner.held(NARROW)
    db.owner.run("ALTER TABLE t ALTER c TYPE numeric")
    assert outcome(db, proposal) == (
        None, None, "not counted: the proposal is stale")


def test_part_of_a_migration_is_counted_on_todays_rows(db):
    db.owner.run(table("c numeric", 1.5) + "CREATE VIEW v AS TABLE t")
    proposal = db.owner.held("DROP VIEW v; UPDATE t SET c = 2;" + NARROW)
    *found, note = outcome(db, proposal)
    assert found == [1, 0] and "today's rows" in note


def test_a_key_without_the_partition_key_is_not_counted(db):
    db.owner.run(PARTITIONED + "ALTER TABLE t ADD PRIMARY KEY (p, n)")
    *found, note = outcome(db, db.owner.held(
        "ALTER TABLE t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (n)"))
    assert found == [None, None] and "partition key" in note


def test_a_foreign_key_is_in_doubt_once_values_change(db):
    db.owner.run(table("c bigint UNIQUE", 1) + """
        CREATE TABLE u (c bigint REFERENCES t (c)); INSERT INTO u VALUES (1)
        """)
    assert outcome(db, db.owner.held(NARROW)) == (0, 0, None)
    for name in "tu":
        assert outcome(db, db.owner.held(
            f"ALTER TABLE {name} ALTER c TYPE int USING c + 1")) == (
            1, None,
            'foreign key "u_c_fkey" is not checked, and may refuse rows')


def test_a_key_that_may_not_fit_an_index_is_in_doubt(db):
    db.owner.run(table("c text, PRIMARY KEY (n)", "repeat('x', 5000)"))
    *found, note = outcome(db, db.owner.held(
        "ALTER TABLE t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (c)"))
    assert found == [0, None] and "size of an index entry" in note


def test_a_virtual_column_is_not_read_as_null(db):
    if db.owner.connection.server_version < 180000:
        pytest.skip("needs PostgreSQL 18")
    db.owner.run(table("c int, v int GENERATED ALWAYS AS (n + 1)", "NULL"))
    assert outcome(db, db.owner.held(NARROW + " USING v")) == (
        None, None, 'not counted: column "v" is virtual')
