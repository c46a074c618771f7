"""What a backfill writes, and from where."""

import pytest
from psycopg2 import errors

from support.backfill import make


def batches(db, table="t"):
    """The sizes of the groups of rows that were written together."""
    return [size for size, in db.run(
        f"SELECT count(*) FROM {table} GROUP BY xmin::text")]


def test_a_sequence_key_spares_new_rows_and_written_values(db):
    make(db)
    db.run("INSERT INTO t (a) VALUES (101); UPDATE t SET b = -1 WHERE a = 7")
    db.backfill("a * 2", batch_size=10)
    assert db.run("SELECT a, b FROM t WHERE b IS DISTINCT FROM a * 2"
                  " ORDER BY a") == [(7, -1), (101, None)]
    assert db.seam("status, rows_filled, percent_done") == ("closed", 99, 100)
    assert max(batches(db)) == 10


def test_columns_added_together_have_the_same_bound(db):
    make(db, add="own serial, ADD b int, ADD c int DEFAULT 1")
    assert db.run("SELECT old_rows, covers FROM schemaevo.seams"
                  " WHERE status = 'open' ORDER BY id") == [
        (100, "rows where id <= 100 and b is NULL"),
        (100, "rows where id <= 100 and c is '1'")]


def test_a_descending_sequence_bounds_from_below(db):
    make(db, "id int GENERATED ALWAYS AS IDENTITY (INCREMENT -1) PRIMARY KEY")
    db.run("INSERT INTO t (a) VALUES (101)")
    db.backfill("a", batch_size=30)
    assert db.run("SELECT a FROM t WHERE b IS NULL") == [(101,)]


@pytest.mark.parametrize("layout", ["", """PARTITION BY LIST (x);
    CREATE TABLE t0 PARTITION OF t FOR VALUES IN (0);
    CREATE TABLE t1 PARTITION OF t DEFAULT"""], ids=["plain", "partitioned"])
def test_a_sequence_later_in_the_key_spares_new_rows(db, layout):
    app = db.session("app")
    app.run(f"CREATE TABLE t (x int, id serial, PRIMARY KEY (x, id)) {layout}"
            "; INSERT INTO t SELECT n % 3 FROM generate_series(1, 50) AS n")
    app.run("ALTER TABLE t ADD b int; INSERT INTO t VALUES (0), (2)")
    db.backfill("id", batch_size=7)
    assert db.run("SELECT id FROM t WHERE b IS NULL") == [(51,), (52,)]
    assert db.seam("rule, rows_filled") == ("key", 50)


@pytest.mark.parametrize("rows", ["(1, 7)", "(1, DEFAULT), (2, 7)"])
def test_a_sequence_that_is_behind_its_rows_is_not_trusted(db, rows):
    db.run("CREATE TABLE t (x int, id serial, PRIMARY KEY (x, id));"
           f"INSERT INTO t VALUES {rows}")
    db.run("ALTER TABLE t ADD b int")
    assert db.seam("rule") == "value"


KEYS = {
    "uuid": "id uuid PRIMARY KEY DEFAULT gen_random_uuid()",
    "composite": "x int GENERATED ALWAYS AS (a / 170) STORED,"
                 " y text GENERATED ALWAYS AS ('''\\\"' || a % 7) STORED,"
                 " z int GENERATED ALWAYS AS (-a) STORED,"
                 " PRIMARY KEY (x, y, z)",
    "float and time": "x float8 DEFAULT random(),"
                      " y timestamptz DEFAULT clock_timestamp(),"
                      " PRIMARY KEY (x, y)",
    "off the search path": "id hidden.citext PRIMARY KEY DEFAULT"
                           " chr(65 + 32 * round(random())::int)"
                           " || gen_random_uuid()",
    "none": "id int",
}


@pytest.mark.parametrize("key", KEYS)
def test_each_kind_of_key_is_walked_once_in_batches(db, key):
    db.run("CREATE SCHEMA hidden; CREATE EXTENSION citext SCHEMA hidden;"
           "SET extra_float_digits = -10; SET DateStyle = 'SQL, DMY';"
           "SET TimeZone = 'Asia/Kolkata'")
    make(db, KEYS[key], 500, "b int DEFAULT 0")
    db.backfill("a % 10", batch_size=40)
    assert db.count("t", "b <> a % 10") == 0
    assert db.seam("status, rule, rows_filled") == ("closed", "value", 500)
    assert max(batches(db)) == 40 and len(batches(db)) < 16


def test_a_long_group_of_a_composite_key_is_not_read_by_every_batch(db):
    make(db, "x int DEFAULT 1, y serial, PRIMARY KEY (x, y)", 2000)
    db.backfill("a", batch_size=50)
    db.run("SELECT pg_stat_force_next_flush()")
    assert 2000 <= db.value("SELECT idx_tup_read FROM pg_stat_user_indexes"
                            " WHERE relname = 't'") < 10000


@pytest.mark.parametrize("key", ["", ", PRIMARY KEY (id, a)"])
def test_nested_partitions_that_were_never_analyzed(db, key):
    db.run(f"""
        CREATE TABLE t (id serial, a int {key}) PARTITION BY RANGE (id);
        CREATE TABLE low PARTITION OF t FOR VALUES FROM (0) TO (600)
            PARTITION BY HASH (a);
        CREATE TABLE "Low 0" PARTITION OF low
            FOR VALUES WITH (MODULUS 2, REMAINDER 0);
        CREATE TABLE low1 (a int NOT NULL, id int NOT NULL);
        ALTER TABLE low ATTACH PARTITION low1
            FOR VALUES WITH (MODULUS 2, REMAINDER 1);
        CREATE TABLE empty PARTITION OF t FOR VALUES FROM (-9) TO (0);
        CREATE TABLE high PARTITION OF t DEFAULT;
        INSERT INTO t (a) SELECT generate_series(1, 1000)""")
    db.run("ALTER TABLE t ADD b int DEFAULT -1")
    db.backfill("t.a * 2", batch_size=50)
    assert db.count("t", "b = a * 2") == 1000
    assert db.seam("status, old_rows, rows_filled") == ("closed", 1000, 1000)
    assert max(batches(db)) == 50
    db.run("SELECT pg_stat_force_next_flush()")
    assert db.value("SELECT seq_scan FROM pg_stat_user_tables"
                    " WHERE relname = 'high'") < 8


def test_inheritance_children_are_filled_with_their_parent(db):
    db.run("CREATE TABLE t (id serial PRIMARY KEY, a int);"
           "CREATE TABLE child () INHERITS (t);"
           "INSERT INTO t (a) VALUES (1); INSERT INTO child (a) VALUES (2)")
    db.run("ALTER TABLE t ADD b int")
    db.backfill("a")
    assert db.count("t", "b = a") == 2


@pytest.mark.parametrize("key", ["id serial PRIMARY KEY", "id int"])
def test_it_finishes_when_the_expression_gives_null(db, key):
    make(db, key)
    db.backfill("CASE WHEN a > 90 THEN a END", batch_size=7)
    assert db.seam("status, rows_filled") == ("closed", 10)
    assert "For 90 rows the value was NULL" in db.notices[-1]


@pytest.mark.parametrize("column, written, value", [
    ("json DEFAULT '{}'", "{ }", "to_json(a)"),
    ("numeric DEFAULT 0", "0.00", "a"),
    ("timestamptz DEFAULT now()", "2001-02-03", "to_timestamp(a)"),
    ("float8 DEFAULT 1.0 / 3", "0.3333", "a"),
    ("positive DEFAULT 500", "501", "a"),
    ("pair", "(,)", "ROW(a, a)::pair"),
])
def test_a_stand_in_is_told_from_what_the_application_wrote(
        db, column, written, value):
    db.run("CREATE DOMAIN positive AS int CHECK (VALUE > 0);"
           "CREATE TYPE pair AS (x int, y int);"
           "SET extra_float_digits = -11; SET DateStyle = 'German'")
    make(db, rows=10, add=f"b {column}")
    db.run("RESET ALL; UPDATE t SET b = %s WHERE id = 3", written)
    before = db.value("SELECT b::text FROM t WHERE id = 3")
    db.backfill(value)
    assert db.count("t", f"b::text = ({value})::text") == 9
    assert db.value("SELECT b::text FROM t WHERE id = 3") == before


def test_a_predicate_limits_the_range_and_the_last_closes_the_seam(db):
    make(db)
    db.backfill("1", predicate="a <= 30 OR a = 100 -- the first")
    assert db.seam("status, rows_filled, expression") == ("open", 31, None)
    db.backfill("2", predicate="a > 30")
    assert db.seam("status, rows_filled") == ("closed", 100)
    assert db.count("t", "b = 1") == 31


def test_a_pause_comes_between_batches(db):
    make(db, rows=4, add="b timestamptz")
    db.backfill("clock_timestamp()", batch_size=1, pause="30 ms")
    assert db.value("SELECT min(y.b - x.b) >= '30 ms'"
                    " FROM t x JOIN t y ON y.id = x.id + 1")


def test_the_expression_reads_a_foreign_table(db):
    make(db)
    db.run(f"""
        CREATE TABLE far AS SELECT n AS id, -n AS b
            FROM generate_series(1, 100) AS n;
        CREATE EXTENSION postgres_fdw;
        CREATE SERVER here FOREIGN DATA WRAPPER postgres_fdw
            OPTIONS (host '{db.server.folder}', dbname 'test');
        CREATE USER MAPPING FOR postgres SERVER here;
        CREATE FOREIGN TABLE snapshot (id int, b int) SERVER here
            OPTIONS (table_name 'far')""")
    db.backfill("(SELECT s.b FROM snapshot s WHERE s.id = t.id)",
                batch_size=30)
    assert db.count("t", "b = -id") == 100


def test_a_deferred_foreign_key_is_checked_with_each_batch(db):
    make(db, add="b int REFERENCES t DEFERRABLE INITIALLY DEFERRED")
    with pytest.raises(errors.ForeignKeyViolation):
        db.backfill("a + 1000")
    db.backfill("101 - a")
    assert db.count("t", "b = 101 - a") == 100


def test_odd_names_stay_data(db):
    db.run('''CREATE SCHEMA "S.1";
        CREATE TABLE "S.1"."it's ""t""" ("k%" serial PRIMARY KEY, "é" text);
        INSERT INTO "S.1"."it's ""t""" ("é") VALUES ('x')''')
    db.run('''ALTER TABLE "S.1"."it's ""t"""
        ADD "select" text DEFAULT E'\\\\''); --', ADD "$1" int DEFAULT 1;
        SELECT schemaevo.waive_seam(max(id), 'x') FROM schemaevo.seams''')
    db.run("CALL schemaevo.backfill(%s, %s)",
           db.value("SELECT min(id) FROM schemaevo.seams"), '"é" || \';)\'')
    assert db.value('''SELECT "select" FROM "S.1"."it's ""t"""''') == "x;)"


def test_it_runs_from_a_do_block_at_any_isolation_level(db):
    make(db, add="b text")
    db.run("SET default_transaction_isolation = serializable")
    db.run("""DO $$ DECLARE seam bigint; BEGIN
        FOR seam IN SELECT id FROM schemaevo.seams LOOP
            CALL schemaevo.backfill(
                seam, 'current_setting(''transaction_isolation'')', 30);
        END LOOP; END $$""")
    assert db.count("t", "b = 'read committed'") == 100


@pytest.mark.parametrize("action", ["retire", "archive"])
@pytest.mark.parametrize("key", ["id serial PRIMARY KEY", "id int"])
@pytest.mark.parametrize("migration, column", [
    (["ALTER TABLE t ADD b text; ALTER TABLE t DROP a"], "b"),
    (["ALTER TABLE t DROP a", "ALTER TABLE t ADD a text"], "a"),
])
def test_without_an_expression_it_reads_the_dropped_column(
        db, action, key, migration, column):
    db.run("SELECT schemaevo.set_policy('drop_column', %s)", action)
    db.run(f"CREATE TABLE t ({key}, twin int, a int);"
           "INSERT INTO t (twin, a) SELECT n / 2, n"
           " FROM generate_series(0, 49) AS n")
    for transaction in migration:
        db.run(transaction)
    db.backfill(batch_size=7)
    assert db.value(f"SELECT count(DISTINCT {column}) FROM t"
                    f" WHERE {column}::int / 2 = twin") == 50
    assert db.seam("status, rows_filled") == ("closed", 50)


def test_kept_values_are_not_all_read_by_every_batch(db):
    db.run("SELECT schemaevo.set_policy('drop_column', 'archive')")
    make(db, rows=3000, add="b bigint; ALTER TABLE t DROP a")
    db.run("""
        CREATE SEQUENCE values_read;
        ALTER FUNCTION schemaevo._values_of RENAME TO _uncounted;
        CREATE FUNCTION schemaevo._values_of(bigint, bigint, bigint)
        RETURNS TABLE (ordinal bigint, row_key text[], old_value text,
                       new_value text)
        BEGIN ATOMIC
            SELECT * FROM schemaevo._uncounted($1, $2, $3)
            WHERE nextval('values_read') > 0;
        END""")
    db.backfill(batch_size=100)
    assert db.value("SELECT last_value FROM values_read") == 3000


def test_kept_values_without_a_key_take_one_scan_for_all_batches(db):
    db.run("SELECT schemaevo.set_policy('drop_column', 'archive')")
    make(db, "id serial", 1000, "b bigint; ALTER TABLE t DROP a")
    db.run("UPDATE t SET id = -id WHERE id % 100 = 0")
    scans = "SELECT seq_tup_read FROM pg_stat_user_tables WHERE relname = 't'"
    db.run("SELECT pg_stat_force_next_flush()")
    before = db.value(scans)
    db.backfill(batch_size=100)
    db.run("SELECT pg_stat_force_next_flush()")
    # Four more look for rows in doubt, before the ten batches and after.
    assert db.value(scans) - before <= 5 * 1000
    assert db.count("t", "b = id") == db.count("t", "b IS NOT NULL") == 990


def test_it_resumes_from_an_archived_source_that_is_restored(db):
    db.run("SELECT schemaevo.set_policy('drop_column', 'archive')")
    make(db, add="b bigint CHECK (b < 50); ALTER TABLE t DROP a")
    with pytest.raises(errors.CheckViolation):
        db.backfill(batch_size=10)
    db.run("ALTER TABLE t DROP CONSTRAINT t_b_check;"
           "SELECT schemaevo.restore(id) FROM schemaevo.kept")
    db.backfill()
    assert db.count("t", "b = a") == 100


def test_a_suggested_source_is_never_cut_to_fit(db):
    make(db, add="b varchar(2); ALTER TABLE t DROP a")
    with pytest.raises(errors.StringDataRightTruncation):
        db.backfill()


def narrow(db, key):
    db.allow_all()
    db.run(f"CREATE TABLE t ({key}, a int, price numeric(8, 2));"
           "INSERT INTO t (a, price) SELECT n, n + n % 2 * 0.75"
           " FROM generate_series(1, 20) AS n")
    db.run("ALTER TABLE t ALTER price TYPE numeric(8, 0)")
    db.run("UPDATE t SET price = 500 WHERE a = 3")


@pytest.mark.parametrize("key", ["id serial PRIMARY KEY", "id json"])
def test_a_narrowing_is_undone_once_the_column_is_wide_again(db, key):
    narrow(db, key)
    with pytest.raises(errors.ObjectNotInPrerequisiteState, match="still of"):
        db.backfill()
    db.run("ALTER TABLE t ALTER price TYPE numeric(12, 3)")
    db.backfill(batch_size=3)
    assert db.run("SELECT a, price FROM t"
                  " WHERE price <> a + a % 2 * 0.75") == [(3, 500)]
    assert db.seam("status, rows_filled") == ("closed", 9)
    assert "1 kept value was not used" in db.notices[-2]


@pytest.mark.parametrize("layout", [
    "CREATE TABLE t (v numeric(4, 1) PRIMARY KEY, w numeric(4, 1));"
    "INSERT INTO t VALUES (1.5, 1.5), (3.5, 3.5)",
    "CREATE TABLE t (v numeric(4, 1), w numeric(4, 1));"
    "INSERT INTO t VALUES (1.5, 1.5), (1.5, 1.5), (1.6, 1.6), (2, 2)",
    "CREATE TABLE t (id int PRIMARY KEY, v numeric(4, 1), w numeric(4, 1));"
    "CREATE TABLE child () INHERITS (t); INSERT INTO t VALUES (1, 1.5, 1.5);"
    "INSERT INTO child VALUES (1, 1.6, 1.6)",
], ids=["narrowed key", "duplicates", "inheritance"])
def test_kept_values_find_their_own_rows(db, layout):
    db.allow_all()
    db.run(layout)
    db.run("ALTER TABLE t ALTER v TYPE int")
    db.run("ALTER TABLE t ALTER v TYPE numeric, ALTER w TYPE numeric(6, 2)")
    db.run("CALL schemaevo.backfill(%s, batch_size => 2)", db.value(
        "SELECT id FROM schemaevo.seams WHERE column_name = 'v'"))
    assert db.count("t", "v <> w") == 0


def test_a_narrowing_is_derived_again_from_old_value(db):
    narrow(db, "id serial PRIMARY KEY")
    db.backfill("floor(old_value)")
    assert db.run("SELECT a, price FROM t WHERE price <> a") == [(3, 500)]


def test_a_purged_narrowing_needs_an_expression_and_a_predicate(db):
    narrow(db, "id int")
    db.run("SELECT schemaevo.purge(id, 'test') FROM schemaevo.kept")
    with pytest.raises(errors.ObjectNotInPrerequisiteState, match="purged"):
        db.backfill()
    with pytest.raises(errors.ObjectNotInPrerequisiteState, match="predicate"):
        db.backfill("price - 1")
    db.backfill("price - 1", predicate="a % 2 = 1 AND a <> 3", batch_size=3)
    assert db.run("SELECT a, price FROM t WHERE price <> a") == [(3, 500)]
    # Nine rows of ten: nothing shows that the last is the application's.
    assert db.seam("status") == "open"
    db.backfill("price - 1", predicate="a % 2 = 1")
    assert db.run("SELECT a, price FROM t WHERE price <> a") == [(3, 499)]
    assert db.seam("status") == "closed"


def test_the_stand_in_is_found_after_a_conversion(db):
    make(db, add="b int DEFAULT 2")
    db.allow_all()
    db.run("UPDATE t SET b = 3 WHERE id = 1;"
           "ALTER TABLE t ALTER b TYPE text USING 'v' || b")
    db.backfill("'filled'")
    assert db.run("SELECT id, b FROM t WHERE b <> 'filled'") == [(1, "v3")]


@pytest.mark.parametrize("key", ["id int PRIMARY KEY", "id int"])
def test_kept_values_do_not_follow_a_converted_key_to_other_rows(db, key):
    db.allow_all()
    db.run(f"CREATE TABLE t ({key}, price numeric);"
           "INSERT INTO t VALUES (1, 5.1), (2, 5.2), (3, 5.3)")
    db.run("ALTER TABLE t ALTER price TYPE int")
    fill = "CALL schemaevo.backfill(%s)", db.seam("id")
    db.run("ALTER TABLE t ALTER id TYPE bigint USING id + 10")
    db.run("ALTER TABLE t ALTER price TYPE numeric")
    with pytest.raises(errors.ObjectNotInPrerequisiteState,
                       match='column "id", which has been converted'):
        db.run(*fill)
    assert db.count("t", "price = 5") == 3
    db.run("SELECT schemaevo.restore(id) FROM schemaevo.kept"
           " WHERE column_name = 'id'")
    db.run(*fill)
    assert db.count("t", "price = 5 + id / 10.0") == 3
