"""No insert stores a value in the wrong column because another is retired.

Each statement is tried as the first of a connection, before the library is
loaded, and again once it is.
"""

import io

import pytest

from support.database import OWNER, Database
from support.session import raises

TABLES = """
    CREATE TABLE t (a int, b int, c int, d int);
    CREATE TABLE strict (a int, b int, c int, d int NOT NULL);
    CREATE TABLE parted (a int, b int, c int, d int) PARTITION BY RANGE (a);
    CREATE TABLE early PARTITION OF parted FOR VALUES FROM (0) TO (10);
    CREATE TABLE attached (LIKE parted);
    CREATE TABLE other (a int, c int, d int, e int);
    CREATE TABLE alike (a int, b int, c int, d int);
    INSERT INTO t VALUES (1, 2, 3, 4);
    INSERT INTO parted VALUES (1, 2, 3, 4);
    ALTER TABLE attached DROP b;
    ALTER TABLE t DROP b;
    ALTER TABLE strict DROP b;
    ALTER TABLE parted DROP b;
    CREATE TABLE later PARTITION OF parted FOR VALUES FROM (10) TO (20);
    ALTER TABLE parted ATTACH PARTITION attached FOR VALUES FROM (20) TO (30);
    CREATE TABLE child () INHERITS (t);
    CREATE TABLE copy (LIKE t INCLUDING ALL);
    CREATE TABLE longer (LIKE t, e int);
    CREATE TABLE thinner (LIKE t);
    ALTER TABLE thinner DROP c;
    CREATE VIEW v AS SELECT * FROM t;
    CREATE VIEW other_view AS SELECT * FROM other;

    CREATE TABLE ruled (a int, b int, c int, d int);
    ALTER TABLE ruled DROP b;
    CREATE RULE divert AS ON INSERT TO ruled
        DO INSTEAD INSERT INTO copy (a, c, d) VALUES (NEW.a, NEW.c, NEW.d);

    CREATE TABLE logged (a int, b int, c int, d int);
    INSERT INTO logged VALUES (1, 2, 3, 4);
    ALTER TABLE logged DROP b;
    CREATE FUNCTION log() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN
        IF TG_OP = 'INSERT' THEN INSERT INTO other VALUES (NEW.*);
        ELSE INSERT INTO other SELECT OLD.*; END IF;
        RETURN NULL; END$$;
    CREATE TRIGGER log BEFORE INSERT OR DELETE ON logged
        FOR EACH ROW EXECUTE FUNCTION log();

    CREATE FUNCTION rows_of_t() RETURNS SETOF t LANGUAGE plpgsql
        AS 'BEGIN RETURN QUERY SELECT * FROM t; END';
    CREATE FUNCTION in_plpgsql(n int) RETURNS void LANGUAGE plpgsql
        AS 'BEGIN INSERT INTO t VALUES (n, NULL, 3); END';
    CREATE FUNCTION listed(n int) RETURNS int LANGUAGE sql SET search_path = ''
        AS 'INSERT INTO public.t (a, b, c) VALUES (n, NULL, 3) RETURNING a';
    SET check_function_bodies = off;
    CREATE FUNCTION in_sql(n anyelement) RETURNS void LANGUAGE sql AS $$
        INSERT INTO t (a) VALUES (n); INSERT INTO t VALUES (n, NULL, 3)$$;
    RESET check_function_bodies"""

MERGE = "MERGE INTO {} USING t AS s ON false WHEN NOT MATCHED THEN INSERT {}"

LOOP = ("DO 'DECLARE n int := 7; r record;"
        " BEGIN FOR r IN {} RETURNING * LOOP END LOOP; END'")

SHIFTING = [
    LOOP.format("INSERT INTO t VALUES (n, NULL, 3)"),
    "INSERT INTO t VALUES (1, NULL, 3)",
    "INSERT INTO t VALUES (1, 2, 3)",
    "INSERT INTO t VALUES (1, DEFAULT, 3)",
    "INSERT INTO t VALUES (1, DEFAULT), (2, DEFAULT)",
    "INSERT INTO t SELECT 1, NULL, 3 WHERE false",
    "INSERT INTO t VALUES (1, NULL, 3) RETURNING a",
    "INSERT INTO strict VALUES (1, NULL, 3)",
    "INSERT INTO parted VALUES (1, NULL, 3)",
    "INSERT INTO early VALUES (1, NULL, 3)",
    "INSERT INTO later VALUES (11, NULL, 3)",
    "INSERT INTO attached VALUES (21, 3, 4); INSERT INTO t VALUES (1, NULL)",
    "INSERT INTO child VALUES (1, NULL, 3)",
    "INSERT INTO copy VALUES (1, NULL, 3)",
    "INSERT INTO ruled VALUES (1, NULL, 3)",
    "INSERT INTO longer SELECT * FROM thinner",
    "WITH i AS (INSERT INTO t VALUES (1, NULL, 3)) SELECT 1",
    "WITH i AS (INSERT INTO t VALUES (1, NULL, 3))"
    " INSERT INTO t (a, b, c) VALUES (1, NULL, 3)",
    MERGE.format("copy", "VALUES (1, NULL, 3)"),
    "EXPLAIN ANALYZE INSERT INTO t VALUES (1, NULL, 3)",
    "PREPARE p AS INSERT INTO t VALUES ($1, NULL, 3); EXECUTE p (1)",
    "DO 'BEGIN EXECUTE ''INSERT INTO t VALUES ($1, NULL)'' USING 1; END'",
    "SELECT in_plpgsql(1)",
    "SELECT in_sql(1)",
    "CREATE RULE r AS ON UPDATE TO other DO INSERT INTO t VALUES (1, NULL, 3)",
    "CREATE FUNCTION f(n int) RETURNS void"
    " BEGIN ATOMIC INSERT INTO t VALUES (n, NULL, 3); END",
]

MISPAIRED = [
    LOOP.format("INSERT INTO other (a, c, d, e) SELECT * FROM t WHERE a < n"),
    "INSERT INTO other (a, c) SELECT p, q FROM t AS s (p, q)",
    MERGE.format("other", "(a, c, d, e) VALUES (s.*)"),
    "INSERT INTO other SELECT * FROM t",
    "INSERT INTO other TABLE early",
    "INSERT INTO other TABLE later",
    "INSERT INTO other TABLE parted",
    "INSERT INTO other_view SELECT t.* FROM t WHERE b > 0",
    "INSERT INTO other (a, c, d, e) SELECT (t).* FROM t",
    "INSERT INTO other SELECT * FROM (SELECT DISTINCT * FROM t) AS s",
    "INSERT INTO other SELECT * FROM t GROUP BY a, b, c, d",
    "INSERT INTO other SELECT p, q FROM t AS s (p, q)",
    "INSERT INTO other SELECT j.* FROM (t JOIN (SELECT 1 AS a) AS s USING (a))"
    " AS j",
    "INSERT INTO other SELECT a, b, c, d FROM t UNION ALL SELECT * FROM t",
    "INSERT INTO other SELECT * FROM rows_of_t()",
    "INSERT INTO other SELECT (rows_of_t()).*",
    "WITH gone AS (DELETE FROM t RETURNING *) INSERT INTO other TABLE gone",
    MERGE.format("other", "VALUES (s.*)"),
    "INSERT INTO t SELECT * FROM other",
    "INSERT INTO t SELECT * FROM v",
    "INSERT INTO logged (a) VALUES (1)",
    "DELETE FROM logged",
    "CREATE RULE r AS ON DELETE TO t DO INSERT INTO other VALUES (OLD.*)",
    "CREATE PROCEDURE p() BEGIN ATOMIC INSERT INTO other TABLE t; END",
]

# With the table that gets a row, and that row's a, c and d.
SOUND = [
    (LOOP.format("INSERT INTO copy (a, c) VALUES (n, n + n)"), "copy",
     (7, 14, None)),
    (LOOP.format("INSERT INTO copy VALUES (n)"), "copy", (7, None, None)),
    (LOOP.format("INSERT INTO copy SELECT n WHERE n + n > 0"), "copy",
     (7, None, None)),
    (LOOP.format("INSERT INTO copy SELECT n FROM (SELECT) AS x"
                 " JOIN (SELECT) AS y ON n + n > 0 HAVING n + n > 0"
                 " LIMIT n + n OFFSET n - n"), "copy", (7, None, None)),
    ("INSERT INTO copy VALUES (7)", "copy", (7, None, None)),
    ("INSERT INTO copy DEFAULT VALUES", "copy", (None, None, None)),
    ("INSERT INTO copy VALUES (7, NULL, 3, 4)", "copy", (7, 3, 4)),
    ("INSERT INTO copy VALUES (7, DEFAULT, 3, 4)", "copy", (7, 3, 4)),
    ("INSERT INTO copy (a, b, c) VALUES (7, NULL, 3)", "copy", (7, 3, None)),
    ("SELECT 1; INSERT INTO copy (a, b) VALUES (7, NULL); SELECT 2", "copy",
     (7, None, None)),
    ("INSERT INTO copy SELECT * FROM unnest('{7}'::int[], '{}'::int[],"
     " '{3}'::int[], '{4}'::int[])", "copy", (7, 3, 4)),
    (MERGE.format("copy", "(a, b, c) VALUES (7, NULL, 3)"), "copy",
     (7, 3, None)),
    ("INSERT INTO v VALUES (7, 3)", "t WHERE a = 7", (7, 3, None)),
    ("INSERT INTO other (a) SELECT listed(7)", "t WHERE a = 7", (7, 3, None)),
    ("INSERT INTO alike SELECT * FROM t", "alike", (1, 3, 4)),
    ("INSERT INTO longer SELECT * FROM t", "longer", (1, 3, 4)),
    ("INSERT INTO copy SELECT DISTINCT ON (a) * FROM t", "copy", (1, 3, 4)),
    ("INSERT INTO copy SELECT DISTINCT a, b, c, d FROM t", "copy", (1, 3, 4)),
    ("INSERT INTO other SELECT a, b FROM (TABLE t) AS s", "other",
     (1, 2, None)),
    ("INSERT INTO other SELECT * FROM (SELECT a, b FROM t) AS s", "other",
     (1, 2, None)),
    ("INSERT INTO other SELECT * FROM v", "other", (1, 3, 4)),
]


@pytest.fixture(scope="module")
def tables(cluster):
    with Database.create(cluster) as database:
        database.owner.run(TABLES)
        yield database
    assert not cluster.faults()


@pytest.fixture(params=["first", "loaded"])
def session(request, tables):
    """In a transaction that is never committed."""
    session = tables.session(OWNER)
    if request.param == "loaded":
        session.run("SELECT FROM t")
    session.run("BEGIN")
    yield session
    session.close()


@pytest.mark.parametrize("sql", SHIFTING)
def test_a_shifting_insert_fails(session, sql):
    with raises("SE003", '^an insert .* needs a column list, .* column "b"'):
        session.run(sql)


@pytest.mark.parametrize("sql", MISPAIRED)
def test_a_star_pairs_only_like_names(session, sql):
    with raises("SE003", r'^"\*" would put .*retired column "b"'):
        session.run(sql)


@pytest.mark.parametrize("rows", [
    "SELECT DISTINCT * FROM t",
    "TABLE t EXCEPT TABLE copy",
    "TABLE t INTERSECT ALL TABLE copy",
    "WITH u AS (TABLE t UNION TABLE copy) TABLE u"])
def test_a_retired_column_does_not_choose_the_rows(session, rows):
    with raises("SE003", 'retired column "b" .* decide which rows'):
        session.run(f"INSERT INTO copy {rows}")


@pytest.mark.parametrize("sql, table, row", SOUND)
def test_a_sound_insert_runs(session, sql, table, row):
    session.run(sql)
    assert session.run(f"SELECT a, c, d FROM {table}") == [row]


def test_a_first_upsert_runs(db):
    db.owner.run("""CREATE TABLE sums (a int PRIMARY KEY, b int);
        INSERT INTO sums VALUES (7); ALTER TABLE sums DROP b""")
    db.session(OWNER).run(LOOP.format(
        "INSERT INTO sums VALUES (n) ON CONFLICT (a) DO UPDATE SET a = n + n"))
    assert db.owner.values("SELECT a FROM sums") == [14]


def test_a_first_insert_that_cannot_be_checked_says_so(db):
    db.owner.run("CREATE TABLE sums (a int, b int); ALTER TABLE sums DROP b")
    sql = LOOP.format("INSERT INTO sums VALUES (n + n)")
    session = db.session(OWNER)
    assert "run it again" in session.fails("SE003", sql)
    session.run(sql)
    assert session.values("SELECT a FROM sums") == [14]


def test_a_generic_plan_is_explained(session):
    if session.connection.server_version < 160000:
        pytest.skip("this server has no GENERIC_PLAN")
    assert session.values("EXPLAIN (GENERIC_PLAN) INSERT INTO alike"
                          " SELECT * FROM t WHERE a = $1"
                          )[0].startswith("Insert on alike")


def test_copy_takes_every_column_or_fails(session):
    with session.connection.cursor() as cursor:
        cursor.copy_expert("COPY copy FROM STDIN", io.StringIO("1\t\\N\t3\t4"))
        assert session.run("SELECT a, c, d FROM copy") == [(1, 3, 4)]
        with raises("22P04", "missing data"):
            cursor.copy_expert("COPY copy FROM STDIN",
                               io.StringIO("1\t\\N\t3"))


def test_statements_prepared_before_the_drop(db):
    db.owner.run("""
        CREATE TABLE t (a int, b int, c int, d int);
        CREATE TABLE other (a int, c int, d int, e int)""")
    statements = ("INSERT INTO t VALUES (1, NULL, 3)",
                  "INSERT INTO other SELECT * FROM t")
    sessions = [db.session(OWNER) for _ in statements]
    for session, sql in zip(sessions, statements):
        session.run(f"PREPARE p AS {sql}; EXECUTE p")
    db.owner.run("ALTER TABLE t DROP b")
    for session in sessions * 2:
        session.fails("SE003", "EXECUTE p")


def test_a_statement_prepared_before_the_library_loads(tables):
    session = tables.session(OWNER)
    session.run("PREPARE p AS INSERT INTO t VALUES (1, NULL, 3)")
    session.run("SELECT FROM t")
    session.fails("SE003", "EXECUTE p")


@pytest.mark.parametrize("protocol", ["extended", "prepared"])
@pytest.mark.parametrize("sql, error", [
    ("INSERT INTO copy VALUES (:n, NULL, 3)", "needs a column list"),
    ("INSERT INTO other SELECT * FROM t WHERE a = :n", "name the columns"),
    ("INSERT INTO copy (a, b, c) VALUES (:n, NULL, 3)", None)])
def test_a_first_statement_with_parameters(tables, protocol, sql, error):
    result = tables.server.run(
        "pgbench", "-n", "-t", 2, "-M", protocol, "-D", "n=1", "-U", OWNER,
        "-f", "-", tables.name, input=f"BEGIN;\n{sql};\nROLLBACK;\n",
        check=error is None)
    assert error is None or error in result.stderr
