"""explain() says what a statement locks, scans and rewrites.

Each case is compared with the answer written here, with what the server then
does, and with the long locks that the gate logs. It is explained once as a
script, and once more after all but its last line have run.
"""

import pytest

from replay.blocking import Watch
from replay.script import split
from support.database import OWNER, Database

SCHEMA = """
    CREATE DOMAIN positive AS int CHECK (VALUE > 0);
    CREATE DOMAIN lucky AS float DEFAULT random();
    CREATE DOMAIN plain AS int;
    CREATE TYPE pair AS (a int, b int);
    CREATE TYPE mood AS ENUM ('sad');
    CREATE FUNCTION noop() RETURNS trigger LANGUAGE plpgsql
        AS 'BEGIN RETURN NULL; END';
    CREATE TABLE t (id int PRIMARY KEY, n int, s varchar(9), p pair, m mood,
                    d plain, at timestamp);
    INSERT INTO t VALUES (1, 1, 'a', (1, 1), 'sad', 1, '2020-01-01');
    CREATE TABLE up (id int PRIMARY KEY, code varchar(9) UNIQUE);
    INSERT INTO up VALUES (1, 'a');
    CREATE TABLE down (up int REFERENCES up,
                       code varchar(9) REFERENCES up (code));
    INSERT INTO down VALUES (1, 'a');
    CREATE TABLE pt (k int NOT NULL, s varchar(9)) PARTITION BY RANGE (k);
    CREATE TABLE p1 PARTITION OF pt FOR VALUES FROM (0) TO (10);
    CREATE TABLE p2 PARTITION OF pt FOR VALUES FROM (10) TO (20);
    INSERT INTO pt VALUES (1, 'a'), (11, 'a');
    CREATE TABLE loose (LIKE pt);
    INSERT INTO loose VALUES (25, 'a');
    CREATE TABLE lt (k int NOT NULL, s varchar(9)) PARTITION BY LIST (s);
    CREATE TABLE rest PARTITION OF lt DEFAULT;
    INSERT INTO lt VALUES (1, 'z');
    CREATE TABLE base (n int);
    CREATE TABLE heir () INHERITS (base);
    INSERT INTO heir VALUES (1);
    CREATE TABLE worn (id int, old int);
    INSERT INTO worn VALUES (1, 1);
    ALTER TABLE worn DROP old;
    CREATE TABLE stale (id int, old regclass);
    INSERT INTO stale VALUES (1, 'worn');
    ALTER TABLE stale DROP old;
    CREATE TABLE seen (n int);
    CREATE VIEW v AS TABLE seen;
    CREATE VIEW over_v AS TABLE v;
    CREATE MATERIALIZED VIEW mv AS SELECT 1 AS id;
    CREATE UNIQUE INDEX ON mv (id);"""

MODES = {"ShareUpdateExclusiveLock": "SUE", "ShareLock": "S",
         "ShareRowExclusiveLock": "SRE", "ExclusiveLock": "E",
         "AccessExclusiveLock": "AE"}

ATTACH = "ALTER TABLE pt ATTACH PARTITION loose FOR VALUES FROM (20) TO (30)"
IN_RANGE = "ALTER TABLE loose ADD CONSTRAINT r CHECK (k >= 20 AND k < 30)"
HAS_N = "ALTER TABLE t ADD CONSTRAINT c CHECK (n IS NOT NULL AND n > 0)"
REQUIRE_N = "ALTER TABLE t ALTER n SET NOT NULL"
TO_TEXT = "ALTER TABLE t ALTER s TYPE text"
UP_KEY = "ADD FOREIGN KEY (k) REFERENCES up NOT VALID"
CODE_KEY = "ADD FOREIGN KEY (s) REFERENCES up (code)"

# What the last statement does, and the script.
CASES = [
    ("t AE", "ALTER TABLE t ADD x int"),
    ("t AE", "ALTER TABLE t ADD x date NOT NULL DEFAULT now()"),
    ("t AE rewrite", "ALTER TABLE t ADD x float DEFAULT random()"),
    ("t AE", "ALTER TABLE t ADD x float, ALTER x SET DEFAULT random()"),
    ("t AE rewrite", "ALTER TABLE t ADD x serial"),
    ("t AE rewrite", "ALTER TABLE t ADD x positive"),
    ("t AE rewrite", "ALTER TABLE t ADD x lucky"),
    ("t AE", "ALTER TABLE t ADD x lucky DEFAULT 7"),
    ("t AE rewrite", "ALTER TABLE t ADD x int GENERATED ALWAYS AS IDENTITY"),
    ("t AE rewrite", "ALTER TABLE t ADD x int GENERATED ALWAYS AS (n) STORED"),
    ("t AE scan", "ALTER TABLE t ADD x int CHECK (x > 0)"),
    ("t AE scan", "ALTER TABLE t ADD x int UNIQUE"),
    ("t AE", "ALTER TABLE t ADD IF NOT EXISTS n serial"),
    ("t AE scan", "DELETE FROM t", "ALTER TABLE t ADD x int NOT NULL"),
    ("t AE, up SRE", "ALTER TABLE t ADD x int REFERENCES up"),
    ("t AE scan, up SRE", "ALTER TABLE t ADD x int DEFAULT 1 REFERENCES up"),

    ("t AE scan", HAS_N),
    ("t AE", f"{HAS_N} NOT VALID"),
    ("t SUE scan", f"{HAS_N} NOT VALID",
     "ALTER TABLE t VALIDATE CONSTRAINT c"),
    ("t SUE", HAS_N, "ALTER TABLE t VALIDATE CONSTRAINT c"),
    ("t AE scan", REQUIRE_N),
    ("t AE", "ALTER TABLE t ALTER id SET NOT NULL"),
    ("t AE", HAS_N, REQUIRE_N),
    ("t AE scan", f"{HAS_N} NOT VALID", REQUIRE_N),
    ("t AE", f"{HAS_N} NOT VALID", "ALTER TABLE t VALIDATE CONSTRAINT c",
     "ALTER TABLE t RENAME n TO x", "ALTER TABLE t ALTER x SET NOT NULL"),
    ("t AE", HAS_N, "ALTER TABLE t ALTER n TYPE bigint", REQUIRE_N),
    ("t AE scan", HAS_N, f"{REQUIRE_N}, DROP CONSTRAINT c"),
    ("t AE scan", "ALTER TABLE t ADD CHECK (n > 0)", REQUIRE_N),
    ("t AE scan", "ALTER TABLE t ADD CHECK (p IS NOT NULL)",
     "ALTER TABLE t ALTER p SET NOT NULL"),
    ("t AE scan", "CREATE TYPE r AS (a int)",
     "ALTER TABLE t ADD x r DEFAULT '(1)' CHECK (x IS NOT NULL)",
     "ALTER TABLE t ALTER x SET NOT NULL"),
    ("t AE", "ALTER TABLE t ADD CHECK (p IS DISTINCT FROM NULL)",
     "ALTER TABLE t ALTER p SET NOT NULL"),
    ("t AE", "CREATE TYPE e AS ENUM ('a')",
     "ALTER TABLE t ADD x e DEFAULT 'a'",
     "ALTER TABLE t ADD CHECK (x = 'a' AND x IS NOT NULL)",
     "ALTER TABLE t ALTER x SET NOT NULL"),
    ("base AE", "ALTER TABLE base ADD CHECK (n IS NOT NULL)",
     "ALTER TABLE base ALTER n SET NOT NULL"),
    ("base AE scan", "ALTER TABLE base ADD CHECK (n IS NOT NULL) NO INHERIT",
     "ALTER TABLE base ALTER n SET NOT NULL"),
    ("loose SRE, up SRE", f"ALTER TABLE loose {UP_KEY}"),
    ("loose SRE scan, up SRE", f"ALTER TABLE loose {CODE_KEY}"),
    ("down AE, up AE", "ALTER TABLE down DROP CONSTRAINT down_up_fkey"),
    ("pt SRE, up AE", f"ALTER TABLE p1 {CODE_KEY}",
     f"ALTER TABLE p2 {CODE_KEY}", f"ALTER TABLE pt {CODE_KEY}"),

    ("t S scan", "CREATE INDEX ON t (n)"),
    ("t S", "CREATE INDEX IF NOT EXISTS t_pkey ON t (n)"),
    ("", "CREATE TABLE x (n int)", "CREATE INDEX ON x (n)"),
    ("pt S scan", "CREATE INDEX ON p1 (s)", "CREATE INDEX ON pt (s)"),
    ("pt S", "CREATE INDEX ON p1 (s)", "CREATE INDEX ON p2 (s)",
     "CREATE INDEX ON pt (s)"),
    ("pt S", *(f"CREATE INDEX ON {table} (lower(s)) WHERE k > 0 AND s <> ''"
               for table in ("p1", "p2", "pt"))),
    ("pt S scan", "CREATE INDEX ON p1 (lower(s))",
     "CREATE INDEX ON p2 (upper(s))", "CREATE INDEX ON pt (lower(s))"),
    ("pt S scan", "CREATE INDEX ON p1 (s) WHERE k > 0",
     "CREATE INDEX ON p2 (s) WHERE k > 1",
     "CREATE INDEX ON pt (s) WHERE k > 0"),
    ("pt S scan", 'CREATE COLLATION newer FROM "C"', "CREATE INDEX ON p1 (s)",
     "CREATE INDEX ON p2 (s)", "CREATE INDEX ON pt (s COLLATE newer)"),
    ("pt S", "CREATE INDEX ON ONLY pt (s)"),
    ("pt AE scan", "ALTER TABLE pt ADD PRIMARY KEY (k)"),
    ("pt AE", "ALTER TABLE ONLY pt ADD PRIMARY KEY (k)"),
    ("t AE scan", "ALTER TABLE t ADD EXCLUDE (n WITH =)"),
    ("t AE", "CREATE UNIQUE INDEX i ON t (n)",
     "ALTER TABLE t ADD UNIQUE USING INDEX i"),
    ("loose AE scan", "CREATE UNIQUE INDEX i ON loose (s)",
     "ALTER TABLE loose ADD PRIMARY KEY USING INDEX i"),
    ("loose AE", "CREATE UNIQUE INDEX i ON loose (k)",
     "ALTER TABLE loose ADD PRIMARY KEY USING INDEX i"),
    ("t AE", "CREATE INDEX i ON t (n)", "DROP INDEX i"),
    ("t S scan", "REINDEX INDEX t_pkey"),
    ("loose S", "REINDEX TABLE loose"),

    ("t AE", TO_TEXT),
    ("t AE scan", f"{TO_TEXT} USING s::varchar::text"),
    ("t AE", "ALTER TABLE t ALTER s TYPE varchar(20) USING s::varchar(20)"),
    ("t AE rewrite",
     "ALTER TABLE t ALTER s TYPE varchar(20) USING s::varchar"),
    ("t AE rewrite", "ALTER TABLE t ALTER n TYPE bigint"),
    ("t AE rewrite", "ALTER TABLE t ALTER n TYPE positive"),
    ("t AE", "ALTER TABLE t ADD x positive",
     "ALTER TABLE t ALTER x TYPE positive"),
    ("t AE", "CREATE INDEX ON t (s)", TO_TEXT),
    ("t AE scan", "CREATE INDEX ON t (lower(s))", TO_TEXT),
    ("t AE scan", "CREATE INDEX ON t (s) WHERE n > 0", TO_TEXT),
    ("t AE scan", "CREATE INDEX ON t (s)", f'{TO_TEXT} COLLATE "POSIX"'),
    ("t AE scan", "ALTER TABLE t ADD CHECK (s <> '')", TO_TEXT),
    ("t AE", "ALTER TABLE t ADD CHECK (s <> '') NOT VALID", TO_TEXT),
    ("t AE scan", "CREATE INDEX ON t (n)", "ALTER TABLE t ALTER n TYPE oid"),
    ("pt AE scan", "CREATE INDEX ON pt (s)",
     "ALTER TABLE pt ALTER s TYPE text"),
    ("down AE, up AE", "ALTER TABLE up ALTER code TYPE text"),
    ("down AE scan, up AE rewrite", "ALTER TABLE up ALTER id TYPE bigint"),
    ("down AE rewrite, up AE", "ALTER TABLE down ALTER up TYPE bigint"),

    ("loose AE scan, pt SUE", ATTACH),
    ("loose AE, pt SUE", IN_RANGE, ATTACH),
    ("loose AE scan, pt SUE", f"{IN_RANGE} NOT VALID", ATTACH),
    ("loose AE scan, pt SUE",
     "ALTER TABLE loose ADD CHECK (k BETWEEN 20 AND 30)", ATTACH),
    ("loose AE scan, pt SUE", IN_RANGE, "CREATE INDEX ON pt (s)", ATTACH),
    ("loose AE, pt SUE", IN_RANGE, "CREATE INDEX ON pt (s)",
     "CREATE INDEX ON loose (s)", ATTACH),
    ("loose AE scan, pt SUE, up SRE", IN_RANGE, f"ALTER TABLE pt {CODE_KEY}",
     ATTACH),
    ("loose AE", IN_RANGE, "CREATE TABLE x (LIKE pt) PARTITION BY RANGE (k)",
     "ALTER TABLE x ATTACH PARTITION loose FOR VALUES FROM (0) TO (MAXVALUE)"),
    ("loose AE", "ALTER TABLE loose ADD CHECK (k = 25 AND s IS NOT NULL)",
     "CREATE TABLE x (LIKE pt) PARTITION BY RANGE (k, s)",
     "ALTER TABLE x ATTACH PARTITION loose"
     " FOR VALUES FROM (20, 'a') TO (25, MAXVALUE)"),
    ("loose AE, pt SUE", IN_RANGE,
     "ALTER TABLE pt ATTACH PARTITION loose DEFAULT"),
    ("loose AE, lt SUE, rest AE scan",
     "ALTER TABLE loose ADD CHECK (s IS NOT NULL AND s = 'a')",
     "ALTER TABLE lt ATTACH PARTITION loose FOR VALUES IN ('a', 'b')"),
    ("loose AE, lt SUE, rest AE",
     "ALTER TABLE loose ADD CHECK (s IS NULL OR s IN ('a', 'b'))",
     "ALTER TABLE rest ADD CHECK (s IS NOT NULL AND s NOT IN ('a', 'b'))",
     "ALTER TABLE lt ATTACH PARTITION loose FOR VALUES IN ('a', 'b', NULL)"),
    ("t AE", "ALTER TABLE t ADD CHECK (m IS NOT NULL AND m = 'sad')",
     "CREATE TABLE x (LIKE t) PARTITION BY LIST (m)",
     "ALTER TABLE x ATTACH PARTITION t FOR VALUES IN ('sad')"),
    ("lt AE, rest AE scan",
     "CREATE TABLE x PARTITION OF lt FOR VALUES IN ('a')"),
    ("lt AE", "ALTER TABLE rest ADD CHECK (s <> 'a')",
     "CREATE TABLE x PARTITION OF lt FOR VALUES IN ('a')"),
    ("pt AE", "ALTER TABLE pt DETACH PARTITION p1"),
    ("p1 AE, pt AE", "DROP TABLE p1"),
    ("p1 AE, pt AE", f"ALTER TABLE pt {CODE_KEY}", "DROP TABLE p1"),
    ("pt AE, up SRE", f"ALTER TABLE pt {CODE_KEY}",
     "ALTER TABLE pt DETACH PARTITION p1"),
    ("pt AE, up SRE", f"ALTER TABLE pt {CODE_KEY}",
     "CREATE TABLE x PARTITION OF pt DEFAULT"),
    ("down AE scan, pt AE", "ALTER TABLE pt ADD UNIQUE (k)",
     "ALTER TABLE down ADD FOREIGN KEY (up) REFERENCES pt (k)",
     "ALTER TABLE pt DETACH PARTITION p2"),

    ("t AE", "ALTER TABLE t DROP n"),
    ("base AE", "INSERT INTO base VALUES (1)", "ALTER TABLE ONLY base DROP n"),
    ("t AE scan", "DROP TYPE pair CASCADE"),
    ("t AE scan", "ALTER TYPE pair DROP ATTRIBUTE b"),
    ("worn AE", "CREATE TABLE x (old text) INHERITS (worn)"),
    ("worn AE", "ALTER TABLE worn ADD old int"),
    ("worn AE", "ALTER TABLE worn RENAME id TO old"),
    ("stale AE scan", "ALTER TABLE stale ADD old int"),
    ("stale AE scan", "CREATE TABLE x (old text) INHERITS (stale)"),
    ("worn AE", "CREATE TYPE r AS (id int)", "ALTER TABLE worn OF r"),
    ("down AE, up AE", "DROP TABLE down"),
    ("down AE, up AE", "DROP TABLE up CASCADE"),

    ("up SRE", "CREATE TABLE x (up int REFERENCES up)"),
    ("t SRE", "CREATE TRIGGER g AFTER INSERT ON t EXECUTE FUNCTION noop()"),
    ("", "DROP TRIGGER IF EXISTS g ON t"),
    ("t AE", "CREATE TRIGGER g AFTER INSERT ON t EXECUTE FUNCTION noop()",
     "DROP TRIGGER IF EXISTS g ON t"),
    ("t AE", "CREATE POLICY o ON t USING (true)"),
    ("t AE", "ALTER TABLE t RENAME CONSTRAINT t_pkey TO x"),
    ("", "ALTER INDEX t_pkey RENAME TO x"),
    ("t SUE", "ALTER TABLE t SET (fillfactor = 50)"),
    ("t AE rewrite", "ALTER TABLE t ADD x int, SET UNLOGGED"),
    ("t AE", "ALTER TABLE t SET LOGGED"),
    ("t AE rewrite", "ALTER TABLE t SET UNLOGGED", "ALTER TABLE t SET LOGGED"),
    ("t AE rewrite", "ALTER TABLE t SET TABLESPACE other"),
    ("t AE", "ALTER TABLE t SET TABLESPACE pg_default"),
    ("t AE", "ALTER TABLE t SET ACCESS METHOD heap"),
    ("t S scan", "ALTER DOMAIN plain SET NOT NULL"),
    ("", "ALTER DOMAIN plain ADD CHECK (VALUE > 0) NOT VALID"),
    ("t AE rewrite", "CLUSTER t USING t_pkey"),
    ("mv AE rewrite", "REFRESH MATERIALIZED VIEW mv"),
    ("down AE, up AE", "TRUNCATE up CASCADE"),
    ("t S", "LOCK t IN SHARE MODE"),
    ("seen AE scan",
     "ALTER TABLE t ADD CONSTRAINT seen_n_check CHECK (true)",
     "CREATE TABLE x (CONSTRAINT seen_n_check CHECK (true))", "DROP TABLE x",
     "ALTER TABLE seen ADD CHECK (n IS NOT NULL)",
     "ALTER TABLE seen DROP CONSTRAINT IF EXISTS seen_n_check1",
     "ALTER TABLE seen ALTER n SET NOT NULL"),

    ("v AE", "CREATE OR REPLACE VIEW v AS SELECT n, 1 AS one FROM seen"),
    ("", "CREATE OR REPLACE VIEW x AS TABLE seen"),
    ("", "CREATE SCHEMA newer", "SET LOCAL search_path = newer, public",
     "CREATE OR REPLACE VIEW v AS TABLE seen"),
    ("v AE", "ALTER VIEW v SET (security_barrier)"),
    ("v AE", "ALTER VIEW v RENAME TO x"),
    ("over_v AE", "DROP VIEW over_v"),
    ("over_v AE, v AE", "DROP VIEW v CASCADE"),
    ("seen AE", "DROP TABLE seen CASCADE"),
    ("seen AE rewrite", "ALTER TABLE seen ALTER n TYPE bigint"),
]

UNCHECKED_N = "ALTER TABLE t ADD CONSTRAINT c NOT NULL n NOT VALID"
IDLE_KEY = f"ALTER TABLE loose ADD CONSTRAINT c {CODE_KEY[4:]} NOT ENFORCED"

CASES_18 = [
    ("t AE", UNCHECKED_N),
    ("t SUE scan", UNCHECKED_N, "ALTER TABLE t VALIDATE CONSTRAINT c"),
    ("t AE scan", UNCHECKED_N, REQUIRE_N),
    ("t AE", HAS_N, "ALTER TABLE t ADD NOT NULL n"),
    ("t AE", f"{HAS_N} NOT ENFORCED"),
    ("loose AE scan, up SRE", IDLE_KEY,
     "ALTER TABLE loose ALTER CONSTRAINT c ENFORCED"),
    ("down AE, up AE",
     "ALTER TABLE down ALTER CONSTRAINT down_up_fkey NOT ENFORCED"),
    ("t AE", "ALTER TABLE t ADD x int GENERATED ALWAYS AS (n)"),
    ("t AE scan", "ALTER TABLE t ADD x int NOT NULL GENERATED ALWAYS AS (n)"),
    ("t AE rewrite", "ALTER TABLE t ADD x int GENERATED ALWAYS AS (n) STORED",
     "ALTER TABLE t ALTER x SET EXPRESSION AS (id)"),
    ("loose AE", "ALTER TABLE loose ALTER s SET NOT NULL",
     "ALTER TABLE loose ALTER s TYPE text"),
]


@pytest.fixture(scope="module")
def shop(cluster):
    with Database.create(cluster) as database:
        database.admin.run("SET allow_in_place_tablespaces = on")
        database.admin.run("CREATE TABLESPACE other LOCATION ''")
        database.admin.run(f"""
            GRANT CREATE ON TABLESPACE other TO {OWNER};
            GRANT SET ON PARAMETER schemaevo.large_table TO {OWNER};
            GRANT SET ON PARAMETER schemaevo.small_table TO {OWNER};
            SELECT schemaevo.open_window('{OWNER}', '1 hour', 'tests')""")
        database.owner.run(SCHEMA)
        database.owner.run("SET schemaevo.large_table = 0")
        database.owner.run("SET schemaevo.small_table = 0")
        yield database
    assert not cluster.faults()


def summary(effects):
    return ", ".join(sorted(
        f"{table.removeprefix('public.')} {MODES[mode]}"
        + (" rewrite" if effect.rewrites else " scan" if effect.scans else "")
        for table, effect in effects.items() for mode in effect.modes))


def check(session, expected, earlier, statements):
    script = "".join(f"{statement};\n" for statement in statements)
    session.run("BEGIN")
    try:
        for statement in earlier:
            session.run(statement)
        last = session.value(
            "SELECT coalesce(max(id), 0) FROM schemaevo.changes")
        foreseen = session.run("""
            SELECT table_name, note FROM schemaevo.explain(%s)
            WHERE change_class = 'long_lock'""", script)
        watch = Watch(session.connection, script)
        said = summary(watch.said[len(statements)])
        watch.run(list(split(script)))
        logged = session.run("""
            SELECT table_name, detail ->> 'summary' FROM schemaevo.changes
            WHERE id > %s AND change_class = 'long_lock' ORDER BY id""", last)
    finally:
        session.run("ROLLBACK")
    assert (watch.mistakes, watch.unknown, said) == ([], set(), expected)
    if len(statements) == 1:
        assert foreseen == logged


@pytest.mark.parametrize("case", CASES + CASES_18,
                         ids=lambda case: "; ".join(case[1:]))
def test_explain_agrees_with_the_server(shop, case):
    if case in CASES_18 and shop.owner.connection.server_version < 180000:
        pytest.skip("needs PostgreSQL 18")
    expected, *statements = case
    check(shop.owner, expected, [], statements)

    # Once it exists, a table that the script made is like any other.
    if len(statements) > 1 and not any(
            each.startswith("CREATE TABLE") for each in statements[:-1]):
        check(shop.owner, expected, statements[:-1], statements[-1:])


@pytest.mark.parametrize("expected, statement", [
    ("t SUE scan", "CREATE INDEX CONCURRENTLY ON t (n)"),
    ("t SUE scan", "REINDEX TABLE CONCURRENTLY t"),
    ("mv SUE", "DROP INDEX CONCURRENTLY mv_id_idx"),
    ("p1 AE, pt SUE", "ALTER TABLE pt DETACH PARTITION p1 CONCURRENTLY"),
    ("mv E scan", "REFRESH MATERIALIZED VIEW CONCURRENTLY mv"),
    ("t_pkey AE rewrite", "ALTER INDEX t_pkey SET TABLESPACE other"),
    ("", "ALTER INDEX t_pkey SET (fillfactor = 50)"),
    ("pt AE rewrite", "VACUUM FULL pt"),
    ("", "VACUUM (FULL false) t"),
])
def test_statements_that_are_never_long_locks(shop, expected, statement):
    assert summary(Watch(shop.owner.connection, statement).said[1]) == expected
    assert set(shop.owner.run(
        "SELECT change_class, action FROM schemaevo.explain(%s)",
        statement)) <= {(None, "allow")}


def test_the_size_is_that_of_the_tree_and_needs_no_lock(shop):
    expected = shop.owner.value("""
        SELECT sum(pg_table_size(relid)) FROM pg_partition_tree('pt')""")
    holder = shop.session(OWNER)
    holder.run("BEGIN; LOCK pt")
    sizes = shop.owner.values("""
        SELECT table_bytes FROM schemaevo.explain('
            CREATE INDEX ON pt (s);
            CREATE TABLE x (n int);
            ALTER TABLE x ADD m int')""")
    holder.run("ROLLBACK")
    assert sizes == [expected, 0] and expected > 0


def test_a_proof_runs_nobodys_function(shop):
    shop.owner.run("""
        BEGIN;
        CREATE FUNCTION loud() RETURNS int IMMUTABLE LANGUAGE plpgsql
            AS $$ BEGIN RAISE NOTICE 'called'; RETURN 20; END $$;
        CREATE DOMAIN noisy AS int CHECK (loud() > 0);
        CREATE FUNCTION near(int, noisy[]) RETURNS boolean RETURN true;
        CREATE OPERATOR ### (LEFTARG = int, RIGHTARG = noisy[],
                             FUNCTION = near);
        ALTER TABLE loose ADD CHECK (k >= loud() AND s IS NOT NULL)""")
    shop.owner.notices.clear()
    scans = shop.owner.values("""
        SELECT scans FROM schemaevo.explain('
            ALTER TABLE t ADD CHECK (n ### ''{1}'');
            ALTER TABLE loose ALTER s SET NOT NULL;
            ALTER TABLE pt ATTACH PARTITION loose
                FOR VALUES FROM (loud()) TO (MAXVALUE)')
        WHERE table_name = 'public.loose'""")
    shop.owner.run("ROLLBACK")
    assert (scans, shop.owner.notices) == ([False, True], [])


def test_a_proof_runs_no_cast_that_inlining_brings_in(shop):
    shop.owner.run("""
        BEGIN;
        CREATE TYPE tone AS ENUM ('low');
        CREATE FUNCTION loud(tone) RETURNS text IMMUTABLE STRICT
            LANGUAGE plpgsql
            AS $$ BEGIN RAISE NOTICE 'called'; RETURN ''; END $$;
        CREATE CAST (tone AS text) WITH FUNCTION loud(tone);
        ALTER TABLE loose ADD CHECK (s <> quote_literal('low'::tone))""")
    shop.owner.notices.clear()
    scans = shop.owner.values(
        "SELECT DISTINCT scans FROM schemaevo.explain(%s)",
        "ALTER TABLE loose ALTER s SET NOT NULL")
    shop.owner.run("ROLLBACK")
    assert (scans, shop.owner.notices) == ([True], [])


def test_a_literal_is_not_held_to_a_check_that_the_script_drops(shop):
    shop.owner.run("""
        BEGIN;
        CREATE DOMAIN never AS int CONSTRAINT c CHECK (false);
        CREATE FUNCTION near(int, never[]) RETURNS boolean RETURN true""")
    scans = shop.owner.values("SELECT scans FROM schemaevo.explain(%s)", """
        ALTER DOMAIN never DROP CONSTRAINT c;
        CREATE INDEX ON t (near(n, '{1}'))""")
    shop.owner.run("ROLLBACK")
    assert scans == [True]
