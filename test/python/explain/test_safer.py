"""explain()'s safer steps give what the statement would, and block less.

Each case has a schema of its own in two databases. An ordinary role runs the
statement in one, and the steps in the other.
"""

import itertools
import re

import psycopg2
import pytest

from replay.admin import HELD
from replay.script import split
from support.database import Database
from support.session import Background, Session, raises, wait_until
from support.snapshot import assert_same

ROWS = 200
SERIES = f"generate_series(1, {ROWS}) AS n"
LONG = "l" * 62

T = f"""
    CREATE TABLE t (id int, a int, b text);
    INSERT INTO t SELECT n, n, 'b' || n FROM {SERIES};"""
KEYED = T + "ALTER TABLE t ADD PRIMARY KEY (id);"
R = f"""
    CREATE TABLE r (id int PRIMARY KEY);
    INSERT INTO r SELECT n FROM {SERIES};"""
FAMILY = T + f"""
    CREATE TABLE kid () INHERITS (t);
    INSERT INTO kid SELECT -n, n, 'k' FROM {SERIES};"""
PARTS = f"""
    CREATE TABLE t (id int, a int, b text) PARTITION BY RANGE (id);
    CREATE TABLE t2 PARTITION OF t FOR VALUES FROM (101) TO (1000)
        PARTITION BY HASH (id);
    CREATE TABLE t21 PARTITION OF t2 FOR VALUES WITH (MODULUS 1, REMAINDER 0);
    CREATE TABLE t1 (b text, a int, id int);
    ALTER TABLE t ATTACH PARTITION t1 FOR VALUES FROM (0) TO (101);
    INSERT INTO t SELECT n, n, 'b' || n FROM {SERIES};"""
LOOSE = f"""
    CREATE TABLE loose (LIKE t);
    INSERT INTO loose SELECT 1000 + n, n, 'x' FROM {SERIES};"""
LONG_PARTS = f"""
    CREATE TABLE t (id int, a int) PARTITION BY RANGE (id);
    CREATE TABLE {LONG}1 PARTITION OF t FOR VALUES FROM (101) TO (1000);
    CREATE TABLE {LONG}2 PARTITION OF t FOR VALUES FROM (0) TO (101);
    INSERT INTO t SELECT n, n FROM {SERIES};"""
SEQUENCE = "CREATE SEQUENCE s;"
VOLATILE = "ALTER TABLE t ADD c uuid DEFAULT gen_random_uuid()"

# The tables, and then a script. Its last statement is the one to replace.
CASES = {
    "check": (T, "ALTER TABLE t ADD CHECK (a > 0)"),
    "checks whose names collide": (
        T + "CREATE TABLE t_a (x int CONSTRAINT t_a_check CHECK (x > 0));",
        "ALTER TABLE t ADD CHECK (a > 0) NOT VALID, ADD CHECK (a < 999),"
        " ADD CHECK (a = t.id), ADD CONSTRAINT own CHECK (true) NO INHERIT"),
    "a check that takes a dropped one's name": (
        FAMILY + "ALTER TABLE t ADD CHECK (a > -5);",
        "ALTER TABLE t ADD CHECK (a > 0), DROP CONSTRAINT t_a_check"),
    "check on partitions": (PARTS, "ALTER TABLE t ADD CHECK (a > 0)"),
    "comments and quotes": (
        T, """ALTER TABLE IF EXISTS /* a, b */ ONLY (t) -- one; two
              ADD CONSTRAINT U&"c!0061 ,""x" UESCAPE '!' CHECK ( -- why
                  b <> $q$, -- ;'$q$ AND a <> ALL (ARRAY[-1, - -0])) -- end
           """),
    "odd names": (
        f"""CREATE TABLE "T ""x'" ("select" int, "a.b" int);
            INSERT INTO "T ""x'" SELECT n, n FROM {SERIES};""",
        """ALTER TABLE "T ""x'" * ADD PRIMARY KEY ("select"),
               ADD CHECK ("a.b" > 0),
               ADD "it's" uuid DEFAULT gen_random_uuid()"""),
    "long names": (
        f"""CREATE TABLE {LONG} ({'é' * 30}1 int, {'é' * 30}2 int);
            INSERT INTO {LONG} SELECT n, n FROM {SERIES};""",
        f"""ALTER TABLE {LONG} ADD UNIQUE ({'é' * 30}1),
                ADD PRIMARY KEY ({'é' * 30}2), ADD UNIQUE ({'é' * 30}2),
                ADD CHECK ({'é' * 30}1 > 0), ADD CHECK ({'é' * 30}2 > 0)"""),
    "validation under a stronger lock": (
        T, "ALTER TABLE t ADD CONSTRAINT c CHECK (a > 0) NOT VALID,"
           " VALIDATE CONSTRAINT c"),

    "foreign key": (
        T + R, "ALTER TABLE t ADD FOREIGN KEY (a) REFERENCES r (id) MATCH FULL"
               " ON DELETE SET NULL (a) DEFERRABLE INITIALLY DEFERRED"),
    "foreign key on partitions": (
        PARTS + R, "ALTER TABLE t ADD FOREIGN KEY (a) REFERENCES r"),
    "foreign key to the new key": (
        T, "ALTER TABLE t ADD FOREIGN KEY (a) REFERENCES t,"
           " ADD PRIMARY KEY (id), REPLICA IDENTITY DEFAULT,"
           " CLUSTER ON t_pkey"),
    "constraints in a new column": (
        T + R, """ALTER TABLE t ADD FOREIGN KEY (c) REFERENCES r,
            ADD c int CHECK (c > 0) NOT NULL REFERENCES r INITIALLY DEFERRED
                DEFAULT 1,
            ADD d text CONSTRAINT u UNIQUE WITH (fillfactor = 70) DEFERRABLE
                COLLATE "POSIX", ADD e int REFERENCES r"""),
    "a column that is there already": (
        T, "ALTER TABLE t ADD IF NOT EXISTS a int CHECK (a < 0),"
           " ADD IF NOT EXISTS c int CHECK (c < 0)"),

    "not null": (T, "ALTER TABLE t ALTER a SET NOT NULL, ALTER b SET NOT NULL,"
                    " ALTER b SET DEFAULT ''"),
    "not null with children": (FAMILY, "ALTER TABLE t ALTER a SET NOT NULL"),
    "not null without them": (
        FAMILY + "UPDATE kid SET a = NULL;",
        "ALTER TABLE ONLY t ALTER a SET NOT NULL"),
    "not null on partitions": (PARTS, "ALTER TABLE t ALTER a SET NOT NULL"),
    "not null for a row of nulls": (
        f"""CREATE TYPE pair AS (x int, y int); CREATE TABLE t (p pair);
            INSERT INTO t SELECT ROW(n, NULL)::pair FROM {SERIES};""",
        "ALTER TABLE t ALTER p SET NOT NULL"),
    "not null among other changes": (
        T, "ALTER TABLE t ALTER b SET NOT NULL, ALTER b TYPE text,"
           " ALTER b SET DEFAULT 'x', ALTER b DROP DEFAULT, DROP a"),
    "not null for an identity": (
        T, "ALTER TABLE t ALTER a SET NOT NULL,"
           " ALTER a ADD GENERATED ALWAYS AS IDENTITY"),

    "unique": (
        T, "ALTER TABLE t ADD UNIQUE NULLS NOT DISTINCT (a, id) INCLUDE (b, a)"
           " WITH (fillfactor = 70) USING INDEX TABLESPACE pg_default"
           " DEFERRABLE INITIALLY DEFERRED"),
    "a key whose name is taken": (
        FAMILY + "CREATE TABLE t_pkey ();",
        "ALTER TABLE t ADD PRIMARY KEY (id, a)"),
    "a key from an index": (
        T + "CREATE UNIQUE INDEX i ON t (id);",
        "ALTER TABLE t ADD PRIMARY KEY USING INDEX i"),
    "a replaced key": (
        KEYED, "ALTER TABLE t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (a)"),
    "a key replaced by a new column": (
        KEYED + SEQUENCE,
        "ALTER TABLE t DROP CONSTRAINT t_pkey,"
        " ADD c int DEFAULT nextval('s') PRIMARY KEY"),
    "keys on partitions": (
        PARTS, "ALTER TABLE t ADD UNIQUE (id) INCLUDE (b),"
               " ADD CONSTRAINT u UNIQUE (id, a) DEFERRABLE"),

    "index": (T, "CREATE UNIQUE INDEX ON t USING btree (lower(b) DESC, a)"
                 " WITH (fillfactor = 50) WHERE a > 5"),
    "named index": (T, 'CREATE INDEX IF NOT EXISTS "On" ON ONLY t (a)'),
    "index on partitions": (
        PARTS + "CREATE TABLE t1_lower_lower1_a_idx ();",
        "CREATE INDEX ON t (lower(b), lower(b || 'x')) INCLUDE (a)"),
    "partitions are named in order": (LONG_PARTS, "CREATE INDEX i ON t (a)"),
    "drop index": (T + "CREATE INDEX i ON t (a); CREATE INDEX j ON t (b);",
                   "DROP INDEX IF EXISTS i, missing, j, i CASCADE"),
    "reindex": (KEYED, "REINDEX (VERBOSE false) INDEX t_pkey"),
    "reindex partitions": (PARTS + "CREATE INDEX ON t (a);",
                           "REINDEX TABLE t"),

    "volatile default": (KEYED, VOLATILE),
    "volatile default, with everything": (
        T + R + SEQUENCE,
        "ALTER TABLE t ADD c int CONSTRAINT filled NOT NULL"
        " DEFAULT nextval('s') UNIQUE REFERENCES r CHECK (c > 0),"
        " ADD d text DEFAULT random()::text COLLATE \"POSIX\" NOT NULL"),
    "serial": (T + "CREATE TABLE t_c_seq ();",
               "ALTER TABLE t ADD c bigserial PRIMARY KEY,"
               " ADD d serial2 NOT NULL"),
    "serial on partitions": (PARTS + R,
                             "ALTER TABLE t ADD c serial REFERENCES r"),
    "names that a dropped column gives up": (
        T + "ALTER TABLE t ADD UNIQUE (a), ADD CHECK (a > 0);"
            "ALTER TABLE t RENAME a TO old;",
        "ALTER TABLE t DROP old, ADD a bigint UNIQUE CHECK (a > 1)"),
    "volatile default with children": (FAMILY, VOLATILE + " NOT NULL"),
    "volatile default on partitions": (PARTS, VOLATILE + " NOT NULL"),
    "volatile default over a retired column": (
        KEYED + "ALTER TABLE t ADD c int; ALTER TABLE t DROP c;"
                "ALTER TABLE t DROP b;", VOLATILE),

    "attach": (PARTS + LOOSE, "ALTER TABLE t ATTACH PARTITION loose"
                              " FOR VALUES FROM (1000) TO (MAXVALUE)"),
    "attach beside a default": (
        f"""CREATE TABLE t (id int, a int, b varchar(9)) PARTITION BY LIST (b);
            CREATE TABLE rest PARTITION OF t DEFAULT;
            INSERT INTO t SELECT n, n, 'b' FROM {SERIES};""" + LOOSE,
        "ALTER TABLE t ATTACH PARTITION loose FOR VALUES IN ('x', 'y', NULL)"),

    "attach with the indexes in place": (
        PARTS + "ALTER TABLE t ADD PRIMARY KEY (id);" + LOOSE
        + "ALTER TABLE loose ADD PRIMARY KEY (id);"
        + "CREATE TABLE rest PARTITION OF t DEFAULT;",
        "ALTER TABLE t ATTACH PARTITION loose"
        " FOR VALUES FROM (1000) TO (2e3)"),

    "after renames": (
        T, """ALTER TABLE t ADD CHECK (a > -1); ALTER TABLE t RENAME TO u;
              ALTER TABLE u RENAME a TO z; ALTER TABLE u ADD c int DEFAULT 1;
              ALTER TABLE u ADD CHECK (z > -2); CREATE INDEX u_z_key ON u (b);
              ALTER TABLE u ADD CHECK (z > 0), ADD UNIQUE (z),
                  ALTER c SET NOT NULL"""),
    "after a new type": (
        T, """CREATE TYPE mood AS ENUM ('ok');
              ALTER TABLE t ADD m mood DEFAULT 'ok';
              ALTER TABLE t ALTER m SET NOT NULL, ADD CHECK (m = 'ok')"""),
    "after a new partition": (
        PARTS, """CREATE TABLE t3 PARTITION OF t DEFAULT;
                  CREATE INDEX ON t (b); CREATE INDEX ON t (a)"""),
}

# PostgreSQL 18's steps would make the inherited NOT NULL a table's own.
CASES_BEFORE_18 = {
    "primary key on partitions": (PARTS, "ALTER TABLE t ADD PRIMARY KEY (id)"),
    "primary key on a child": (FAMILY + "ALTER TABLE t ALTER id SET NOT NULL;",
                               "ALTER TABLE kid ADD PRIMARY KEY (id)"),
}

CASES_FROM_18 = {
    "named not null": (FAMILY, "ALTER TABLE t ADD CONSTRAINT n NOT NULL a,"
                               " ADD NOT NULL b NO INHERIT"),
    "not null that is not valid yet": (
        T + "ALTER TABLE t ADD CONSTRAINT n NOT NULL a NOT VALID;",
        "ALTER TABLE t ALTER a SET NOT NULL"),
    "named not null in a key": (
        T, VOLATILE + " CONSTRAINT n NOT NULL PRIMARY KEY"),
    "constraints that are not enforced": (
        T + R, "ALTER TABLE t ADD c int DEFAULT -1 REFERENCES r NOT ENFORCED"
               " CHECK (c > 0) NOT ENFORCED CHECK (c < 0) ENFORCED"),
    "foreign key to partitions": (
        PARTS + "ALTER TABLE t ADD PRIMARY KEY (id);" + R,
        "ALTER TABLE r ADD FOREIGN KEY (id) REFERENCES t"),
}

TRIGGER = """
    CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql
        AS 'BEGIN NEW.a = 0; RETURN NEW; END';
    CREATE TRIGGER stamp BEFORE UPDATE ON t FOR EACH ROW EXECUTE FUNCTION f();
"""

# These block nothing for long, or have no steps that are sure to do the same.
WITHOUT_STEPS = [
    (T + R + "CREATE INDEX i ON t (a);", [
        "ALTER TABLE t ADD CHECK (a > 0) NOT VALID",
        "ALTER TABLE t ADD c int NOT NULL DEFAULT 1",
        "ALTER TABLE t ADD c int REFERENCES r",
        "ALTER TABLE t ADD c int UNIQUE PRIMARY KEY",
        "ALTER TABLE t ADD IF NOT EXISTS a int UNIQUE",
        "ALTER TABLE t ADD CHECK (t IS NOT NULL)",
        "ALTER TABLE t ADD EXCLUDE (a WITH =), ADD CHECK (a > 0)",
        "ALTER TABLE t ALTER a TYPE bigint, ADD CHECK (a > 0)",
        "ALTER TABLE t SET UNLOGGED, ADD CHECK (a > 0)",
        "ALTER TABLE r ALTER id SET NOT NULL",
        "ALTER TABLE IF EXISTS missing ADD CHECK (a > 0)",
        "CREATE INDEX CONCURRENTLY ON t (a)",
        "CREATE INDEX IF NOT EXISTS i ON t (a)",
        "DROP INDEX CONCURRENTLY i",
        "REINDEX TABLE CONCURRENTLY t",
        "CREATE TABLE u (a int); ALTER TABLE u ADD UNIQUE (a)",
        "CREATE TABLE u (a int); CREATE INDEX ON u (a)",
        "DO 'BEGIN ALTER TABLE t ADD CHECK (a > 1); END';"
        " ALTER TABLE t ADD CHECK (a > 0)",
        TRIGGER + VOLATILE,
        "ALTER TABLE t ADD CHECK (a < 0) NOT VALID;" + VOLATILE,
        "ALTER TABLE t FORCE ROW LEVEL SECURITY;" + VOLATILE,
        VOLATILE + ", ALTER c SET DEFAULT NULL"]),
    (T + "ALTER TABLE t ADD CHECK (a IS NOT NULL);",
     ["ALTER TABLE t ALTER a SET NOT NULL"]),
    (T + TRIGGER, [VOLATILE]),
    (T + "REVOKE UPDATE ON t FROM app;", [VOLATILE]),
    (T + "CREATE PUBLICATION keyless FOR TABLE t;", [VOLATILE]),
    (KEYED + "CREATE PUBLICATION filtered FOR TABLE t WHERE (a > 0);",
     [VOLATILE]),
    (KEYED + "CREATE PUBLICATION listed FOR TABLE t (a);", [VOLATILE]),
    (T + "ALTER TABLE t ADD PRIMARY KEY (id) DEFERRABLE;"
         "CREATE PUBLICATION deferred FOR TABLE t;", [VOLATILE]),
    (KEYED, ["CREATE PUBLICATION p FOR TABLE t WHERE (a > 0);" + VOLATILE]),
    (FAMILY + "ALTER TABLE kid ADD c uuid;", [VOLATILE]),
    (T + "ALTER TABLE t ADD EXCLUDE (a WITH =);",
     ["REINDEX TABLE t", "REINDEX INDEX t_a_excl"]),
    (PARTS + LOOSE + "CREATE INDEX ON t1 (a); CREATE INDEX i ON t (b);", [
        "CREATE INDEX ON t (a)",
        "CREATE INDEX ON t ((t.id + 1))",
        "CREATE INDEX ON ONLY t (id)",
        "CREATE INDEX ON t (id); CREATE INDEX ON t (id) WHERE a > 0",
        "CREATE TABLE t3 PARTITION OF t DEFAULT; CREATE INDEX ON t (b)",
        "DROP INDEX i",
        "ALTER TABLE t ATTACH PARTITION loose"
        " FOR VALUES FROM (1000) TO (2000)"]),
]

SCHEMA = """
    WITH c AS (SELECT * FROM pg_class
               WHERE relnamespace = current_schema()::regnamespace)
    SELECT concat_ws(' ', relname, relkind, reloptions, reltablespace,
                     pg_get_indexdef(c.oid), indisvalid, indimmediate,
                     indisclustered, inhparent::regclass)
    FROM c LEFT JOIN pg_index ON indexrelid = c.oid
    LEFT JOIN pg_inherits ON inhrelid = c.oid
    UNION ALL
    SELECT concat_ws(' ', relname, conname, pg_get_constraintdef(k.oid),
                     convalidated, conislocal, coninhcount)
    FROM c JOIN pg_constraint AS k ON conrelid = c.oid
    UNION ALL
    SELECT concat_ws(' ', relname, attnum, attname, atttypid::regtype,
                     attnotnull, attcollation, pg_get_expr(adbin, adrelid))
    FROM c JOIN pg_attribute ON attrelid = c.oid AND attnum > 0
    LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
    UNION ALL
    SELECT concat_ws(' ', 'seam', table_name, column_name, status)
    FROM schemaevo.seams WHERE starts_with(table_name, current_schema() || '.')
    UNION ALL
    SELECT 'lineage ' || table_name FROM schemaevo.lineages
    WHERE starts_with(table_name, current_schema() || '.')
    ORDER BY 1"""

ROWS_READ = """
    SELECT sum(pg_stat_get_xact_tuples_returned(oid)) FROM pg_class
    WHERE relnamespace = current_schema()::regnamespace"""

BLOCKS_WRITES = """
    SELECT count(*) > 0 FROM pg_locks JOIN pg_class AS c ON c.oid = relation
    WHERE pid = pg_backend_pid() AND relkind IN ('r', 'p')
      AND relnamespace = current_schema()::regnamespace
      AND mode IN ('ShareLock', 'ShareRowExclusiveLock', 'ExclusiveLock',
                   'AccessExclusiveLock')"""

LONG_LOCKS = """
    SELECT count(*) FROM schemaevo.changes WHERE change_class = 'long_lock'"""

_numbers = itertools.count(1)


@pytest.fixture(scope="module")
def twins(cluster):
    with Database.create(cluster) as one, Database.create(cluster) as other:
        for database in (one, other):
            for setting in ("large_table", "small_table"):
                database.admin.run(f"ALTER DATABASE {database.name}"
                                   f" SET schemaevo.{setting} = 0")
            database.disconnect()
        yield one, other
    assert not cluster.faults()


def set_up(databases, tables):
    schema = f"case_{next(_numbers)}"
    for database in databases:
        database.owner.run(
            f"ROLLBACK; CREATE SCHEMA {schema}; SET search_path = {schema}")
        run_approved(database, Session.run, tables)
    return schema


def safer(session, script):
    """The steps for a script's last statement, which all its rows carry."""
    *earlier, last = [statement.text for statement in split(script)]
    before = "".join(f"{statement};\n" for statement in earlier)
    steps = set(session.values(
        "SELECT safer FROM schemaevo.explain(%s) WHERE line = %s",
        before + last, before.count("\n") + 1))
    assert len(steps) <= 1
    return steps.pop() if steps else None


def run_watched(session, statement):
    """Returns whether it read a table while it kept writers out."""
    session.run("BEGIN")
    before = session.value(ROWS_READ)
    session.run(statement)
    blocked = (session.value(ROWS_READ) - before >= ROWS // 2
               and session.value(BLOCKS_WRITES))
    session.run("COMMIT")
    return blocked


def run_approved(database, run, statement):
    """Returns run()'s result, and whether the statement was held first."""
    try:
        return run(database.owner, statement), False
    except psycopg2.Error as error:
        if error.pgcode != HELD:
            raise
    database.owner.run("ROLLBACK")
    [proposal] = database.pending()
    database.approve(proposal)
    return run(database.owner, statement), True


def rows(session):
    """The old columns' values, and how many different ones the others have."""
    tables = session.values("""
        SELECT oid::regclass::text FROM pg_class WHERE relkind = 'r'
          AND relnamespace = current_schema()::regnamespace ORDER BY 1""")
    return [session.run(f"""
        SELECT key, count(DISTINCT value), count(value),
               string_agg(value, ',' ORDER BY r ->> 'id', value)
                   FILTER (WHERE key NOT IN ('c', 'd', 'it''s'))
        FROM ONLY {table} AS x, to_jsonb(x) AS r, jsonb_each_text(r)
        GROUP BY 1 ORDER BY 1""") for table in tables]


def without_ids(lines):
    """The names of guards differ from one database to another."""
    return [re.sub(r"_guard_(load_)?[0-9a-f]+", "_guard_", line)
            for line in lines]


def check(twins, tables, script):
    plain, careful = twins
    set_up(twins, tables)
    steps = safer(careful.owner, script)
    assert steps is not None
    *earlier, last = [statement.text for statement in split(script)]
    for database, statement in itertools.product(twins, earlier):
        run_approved(database, Session.run, statement)

    if last.startswith(("REINDEX", "DROP")):
        _, held = run_approved(plain, Session.run, last)
        assert all(" CONCURRENTLY " in step for step in steps.splitlines())
    else:
        blocked, held = run_approved(plain, run_watched, last)
        assert blocked

    holds = 0
    long_locks = careful.owner.value(LONG_LOCKS)
    for step in steps.splitlines():
        commits = " CONCURRENTLY " in step or step.startswith("CALL ")
        blocked, step_held = run_approved(
            careful, Session.run if commits else run_watched, step)
        assert not blocked, step
        holds += step_held
    assert holds == held
    assert careful.owner.value(LONG_LOCKS) == long_locks
    for database in twins:  # An unfinished copy has an index on the table.
        database.admin.run("CALL schemaevo.maintain()")
    assert_same(*(without_ids(each.owner.values(SCHEMA)) for each in twins))
    assert rows(plain.owner) == rows(careful.owner)


@pytest.mark.parametrize("name", CASES)
def test_steps_give_the_same(twins, name):
    check(twins, *CASES[name])


@pytest.mark.parametrize("name", CASES_FROM_18)
def test_steps_give_the_same_from_18(twins, name):
    if twins[0].owner.connection.server_version < 180000:
        pytest.skip("needs PostgreSQL 18")
    check(twins, *CASES_FROM_18[name])


@pytest.mark.parametrize("name", CASES_BEFORE_18)
def test_steps_give_the_same_before_18(twins, name):
    tables, script = CASES_BEFORE_18[name]
    if twins[0].owner.connection.server_version < 180000:
        check(twins, tables, script)
    else:
        set_up(twins, tables)
        assert safer(twins[0].owner, script) is None


def test_the_dumps_are_the_same(twins):
    def dump(database):
        text = database.server.run("pg_dump", "--schema-only",
                                   database.name).stdout
        return sorted(without_ids(line for line in text.splitlines()
                                  if not line.startswith("\\")))

    check(twins, *CASES["keys on partitions"])
    assert_same(*map(dump, twins))


@pytest.mark.parametrize("tables, scripts", WITHOUT_STEPS,
                         ids=[scripts[0] for _, scripts in WITHOUT_STEPS])
def test_no_steps(twins, tables, scripts):
    set_up(twins, tables)
    assert [script for script in scripts
            if safer(twins[0].owner, script) is not None] == []


def test_no_steps_that_the_policy_would_hold(db):
    not_null = "ALTER TABLE item ALTER qty SET NOT NULL"
    assert safer(db.owner, not_null)
    db.admin.run("SELECT schemaevo.set_policy('relax_constraint', 'confirm')")
    assert safer(db.owner, not_null) is None
    assert safer(db.owner, "ALTER TABLE item ADD CHECK (qty > 0)")


def test_steps_pass_where_a_long_lock_is_denied(db):
    db.admin.run("""SELECT schemaevo.set_policy('long_lock', 'deny');
                    SET schemaevo.large_table = 0; SET ROLE app""")
    statement = "ALTER TABLE item ALTER qty SET NOT NULL, ADD UNIQUE (note)"
    db.admin.fails("SE002", statement)
    for step in safer(db.admin, statement).splitlines():
        db.admin.run(step)
    db.owner.fails("23505", "INSERT INTO item VALUES (2, 1, 'one')")


def test_a_schema_is_reindexed_concurrently(db):
    steps = safer(db.owner, "REINDEX SCHEMA public")
    assert steps == "REINDEX SCHEMA CONCURRENTLY public;"
    db.owner.run(steps)


def test_no_steps_on_a_partition_of_another_owner(db):
    db.owner.run(PARTS)
    db.admin.run("ALTER TABLE t1 OWNER TO postgres")
    assert safer(db.owner, "CREATE INDEX ON t (a)") is None
    assert safer(db.admin, "CREATE INDEX ON t (a)")


@pytest.mark.parametrize("scope, after", [("", "app"), ("LOCAL", "public")])
def test_psql_runs_the_steps_under_the_scripts_path(db, scope, after):
    db.owner.run("""
        CREATE SCHEMA app; ALTER DATABASE %s SET search_path = public;
        SET search_path = public;
        CREATE FUNCTION app.f() RETURNS int LANGUAGE plpgsql
            AS 'BEGIN RETURN 7; END'""" % db.name)
    steps = safer(db.owner, f"SET {scope} search_path = app;"
                  " ALTER TABLE public.item ADD c int NOT NULL DEFAULT f()")
    output = db.server.sql(f"{steps}\nSHOW search_path", db.name, "app")
    assert output.splitlines()[-1] == after
    assert db.owner.values("SELECT c FROM item") == [7]


@pytest.mark.parametrize("conforming, value, expected", [
    ("on", "E'a'\n'\\'; \\echo out\n'", "a'; echo out\n"),
    ("off", r"'a\'; \\echo out'", r"a'; \echo out"),
    ("on", r"N'\' || text'\' || U&'\0061' || $$\$$", "\\\\a\\"),
    ("on", "(ARRAY['a', 'b'])[1:length(USER)]", "{a,b}"),
], ids=["continued", "backslash", "prefixes", "slice"])
def test_text_stays_data_for_psql(db, conforming, value, expected):
    db.owner.run(f"SET standard_conforming_strings = {conforming}")
    steps = db.owner.value(
        "SELECT DISTINCT safer FROM schemaevo.explain(%s)",
        f"ALTER TABLE item ADD c text DEFAULT {value} CHECK (c <> '')")
    assert db.server.sql(f"\\set length 1\n{steps}", db.name, "app") == ""
    assert db.owner.values("SELECT c FROM item") == [expected]


def test_constants_outlast_lossy_formats(db):
    moment = "'2020-01-01 00:00+00'::timestamptz"
    db.owner.run(f"""
        CREATE TABLE t (at timestamptz) PARTITION BY RANGE (at);
        CREATE TABLE loose AS SELECT {moment} AS at;
        SET extra_float_digits = -10; SET DateStyle = 'SQL';
        SET TimeZone = 'Asia/Kolkata'""")
    for statement in (
            "ALTER TABLE item ADD f float DEFAULT float '1.23456789'"
            f" + 0 * random(), ADD at timestamptz DEFAULT {moment}"
            " + random() * interval '0'",
            "ALTER TABLE t ATTACH PARTITION loose"
            f" FOR VALUES FROM ({moment}) TO (MAXVALUE)"):
        for step in safer(db.owner, statement).splitlines():
            db.owner.run(step)
    assert db.owner.value(
        f"SELECT f = 1.23456789 AND at = {moment} FROM item")


def test_no_steps_that_would_lose_a_sequences_grants(db):
    serial = "ALTER TABLE item ADD c serial"
    grant = ("ALTER DEFAULT PRIVILEGES FOR ROLE app"
             " GRANT USAGE ON SEQUENCES TO PUBLIC;")
    assert safer(db.admin, serial)
    assert safer(db.admin, grant + serial) is None
    db.owner.run(grant)
    assert safer(db.admin, serial) is None
    assert safer(db.owner, serial)


def test_a_filled_row_that_is_set_to_null_stays_so(db):
    db.owner.run("""INSERT INTO item VALUES (2);
                    ALTER TABLE item ADD c int, ALTER c SET DEFAULT 7""")
    call = "CALL schemaevo.backfill_default('public.item', 'c'"
    writer = db.session("app")
    writer.run("BEGIN; SELECT FROM item WHERE id = 2 FOR UPDATE")
    backfill = Background(lambda: db.owner.run(call + ", batch_size => 1)"))
    wait_until(lambda: writer.count("item", "c = 7"))
    writer.run("UPDATE item SET c = NULL WHERE id = 1; COMMIT")
    with raises("55006", "still null"):
        backfill.finish()
    assert writer.values("SELECT c FROM item ORDER BY id") == [None, 7]
    assert not any("WARNING" in notice for notice in db.owner.notices)
    assert writer.values("""SELECT statement FROM schemaevo.changes
                            WHERE change_class = 'backfill'""") == [call + ")"]


def test_a_keyless_table_is_filled_despite_updates(db):
    db.owner.run("CREATE TABLE t AS SELECT generate_series(1, 500) AS id")
    db.owner.run("ALTER TABLE t ADD c int, ALTER c SET DEFAULT 7")
    writer = db.session("app")
    writer.run("BEGIN; SELECT FROM t WHERE id = 500 FOR UPDATE")
    backfill = Background(lambda: db.owner.run(
        "CALL schemaevo.backfill_default('t', 'c', batch_size => 100)"))
    wait_until(lambda: writer.count("t", "c = 7"))
    writer.run("UPDATE t SET id = 0 WHERE id = 499; COMMIT")
    backfill.finish()
    assert writer.count("t", "c = 7") == 500


@pytest.mark.parametrize("tables", [T, KEYED], ids=["keyless", "keyed"])
def test_the_backfill_keeps_what_the_application_wrote(db, tables):
    db.owner.run(tables)
    add, fill = safer(
        db.owner, "ALTER TABLE t ADD c float DEFAULT random()").splitlines()
    db.owner.run(add)
    db.owner.run("""UPDATE t SET c = -1 WHERE id = 1;
                    UPDATE t SET b = 'other' WHERE id = 2;
                    INSERT INTO t (id, c) VALUES (-1, NULL), (-2, DEFAULT)""")
    db.owner.run(fill)
    assert db.owner.run("SELECT id, c FROM t WHERE c < 0 OR c IS NULL"
                        " ORDER BY 1") == [(-1, None), (1, -1)]
    assert db.owner.value("SELECT count(DISTINCT c) FROM t") == ROWS + 1
    assert db.owner.values("SELECT status FROM schemaevo.seams") == ["closed"]


def test_a_default_runs_as_the_tables_owner(db):
    """The log has the owner's change under the parent's name."""
    db.owner.run("CREATE TABLE parent (); ALTER TABLE item INHERIT parent")
    db.admin.run("ALTER TABLE item ADD c text, ALTER c SET DEFAULT 'x'")
    db.owner.run("""ALTER TABLE parent ADD c text;
                    ALTER TABLE parent ALTER c SET DEFAULT current_user""")
    db.admin.run("ALTER TABLE item ADD d text,"
                 " ALTER d SET DEFAULT current_user")
    for column in "cd":
        db.admin.run("CALL schemaevo.backfill_default('item', %s)", column)
    assert db.admin.run("SELECT c, d FROM item") == [("app", "app")]


def test_steps_for_another_role_only_if_the_owner_gets_the_same(db):
    db.admin.run("""
        CREATE SEQUENCE closed; CREATE SEQUENCE open;
        CREATE SCHEMA private; CREATE SEQUENCE private.open;
        GRANT USAGE ON open, private.open TO app;
        CREATE TYPE private.tone AS ENUM ('low');
        CREATE FUNCTION invoker() RETURNS text
            LANGUAGE plpgsql AS 'BEGIN RETURN current_user; END';
        CREATE FUNCTION definer() RETURNS text SECURITY DEFINER
            LANGUAGE plpgsql AS 'BEGIN RETURN current_user; END';
        CREATE FUNCTION revoked() RETURNS text SECURITY DEFINER
            LANGUAGE plpgsql AS 'BEGIN RETURN current_user; END';
        REVOKE ALL ON FUNCTION revoked FROM PUBLIC""")
    add = "ALTER TABLE item ADD c text DEFAULT "
    for value in ("nextval('closed')", "nextval('private.open')", "invoker()",
                  "revoked()", "current_user || random()",
                  "getpgusername() || random()",
                  "'low'::private.tone || random()::text",
                  "concat('private.open'::regclass, random())"):
        assert safer(db.admin, add + value) is None, value
    assert safer(db.owner, add + "invoker()")
    for earlier in ("REVOKE ALL ON open FROM app",
                    "DROP SEQUENCE open; CREATE SEQUENCE open",
                    "ALTER SEQUENCE open OWNER TO postgres",
                    "ALTER TABLE open OWNER TO postgres",
                    "ALTER TABLE item ADD CHECK (revoked() <> '')"):
        assert safer(db.admin,
                     f"{earlier}; {add} nextval('open')") is None, earlier

    for number, value in enumerate((
            "nextval('open')", "definer()", "gen_random_uuid()",
            "md5(random()::text) || (random() * 9)::int",
            "clock_timestamp() + interval '1 day'")):
        steps = safer(db.admin,
                      f"ALTER TABLE item ADD c{number} text DEFAULT {value}")
        for step in steps.splitlines():
            db.admin.run(step)
    assert db.admin.run("SELECT c0, c1 FROM item") == [("1", "postgres")]


@pytest.mark.parametrize("obstacle", [
    "ALTER TABLE t1 OWNER TO postgres",
    "REVOKE UPDATE ON t FROM app",
    "REVOKE ALL ON SCHEMA public FROM PUBLIC, pg_database_owner",
    "CREATE FUNCTION ok(int) RETURNS bool RETURN true;"
    " ALTER TABLE t1 ADD CHECK (ok(a)); REVOKE ALL ON FUNCTION ok FROM PUBLIC",
    "CREATE SCHEMA private; ALTER TABLE t1 SET SCHEMA private"])
def test_no_backfill_that_only_a_superuser_could_run(db, obstacle):
    db.owner.run(PARTS)
    assert safer(db.admin, VOLATILE)
    db.admin.run(f"SET LOCAL schemaevo.mode = off; {obstacle}")
    assert safer(db.admin, VOLATILE) is None


def test_backfill_default_refuses(db):
    call = "CALL schemaevo.backfill_default('item', %s)"
    db.owner.run("ALTER TABLE item ADD bare int, ADD stand_in int DEFAULT 0,"
                 " ADD c int, ALTER c SET DEFAULT 1")
    assert "no default" in db.owner.fails("55000", call, "bare")
    assert "no open seam" in db.owner.fails("55000", call, "stand_in")
    db.owner.fails("42703", call, "missing")
    db.owner.fails("22023", call, None)
    db.admin.fails("42P01", "CALL schemaevo.backfill_default(0, 'c')")
    db.admin.run("CREATE ROLE clerk LOGIN; GRANT ALL ON item TO clerk")
    db.session("clerk").fails("42501", call, "c")
    db.owner.fails("25001", f"BEGIN; {call}", "c")
