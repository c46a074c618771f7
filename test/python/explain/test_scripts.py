"""explain() foretells scripts that random ones seldom or never hit upon.

Before each statement runs, all that remain are explained. So every statement
is judged on each mix of the real catalog and the sketch.
"""

import random

import pytest

from replay.script import split
from support.database import Database
from support.verdicts import check_against_log, explain, last_change

SCRIPTS = {
    "chosen names": """
        CREATE TABLE t (id serial PRIMARY KEY, a int CHECK (a > 0), b int,
                        r int4range, UNIQUE (a) INCLUDE (b),
                        EXCLUDE USING gist (r WITH &&), CHECK (a < b));
        ALTER TABLE t RENAME TO old;
        CREATE TABLE t (LIKE old INCLUDING ALL, c int UNIQUE, CHECK (a > 1));
        ALTER TABLE t DROP CONSTRAINT IF EXISTS t_pkey;
        ALTER TABLE t DROP CONSTRAINT IF EXISTS t_pkey1;
        ALTER TABLE t DROP CONSTRAINT IF EXISTS t_a_b_key1;
        ALTER TABLE t DROP CONSTRAINT IF EXISTS t_r_excl1;
        ALTER TABLE t DROP CONSTRAINT IF EXISTS t_a_check1;
        ALTER TABLE t DROP CONSTRAINT IF EXISTS t_check;
        ALTER TABLE t_id_seq RENAME TO ids;
        DROP SEQUENCE ids CASCADE;
        ALTER TABLE old ALTER id DROP DEFAULT;
        ALTER TABLE t ALTER id DROP DEFAULT""",
    "constraints that the server merges": """
        CREATE TABLE t (id int PRIMARY KEY UNIQUE, a int UNIQUE, UNIQUE (a));
        ALTER TABLE t DROP CONSTRAINT IF EXISTS t_id_key;
        ALTER TABLE t DROP CONSTRAINT IF EXISTS t_a_key1;
        ALTER TABLE t DROP CONSTRAINT IF EXISTS t_a_key""",
    "a key that references its own table": """
        CREATE TABLE t (parent int REFERENCES t, id int, PRIMARY KEY (id));
        ALTER TABLE t DROP CONSTRAINT t_pkey CASCADE;
        ALTER TABLE t DROP CONSTRAINT IF EXISTS t_parent_fkey""",
    "a key to a partitioned table": """
        CREATE TABLE p (id int PRIMARY KEY) PARTITION BY LIST (id);
        CREATE TABLE p1 PARTITION OF p DEFAULT;
        CREATE TABLE t (id int REFERENCES p);
        ALTER TABLE p DETACH PARTITION p1;
        ALTER TABLE p1 DROP CONSTRAINT p1_pkey;
        DROP TABLE p1;
        ALTER TABLE t DROP CONSTRAINT t_id_fkey""",
    "a dump's partitions": """
        CREATE TABLE p (id int NOT NULL, a int) PARTITION BY LIST (id);
        CREATE TABLE p1 (id int NOT NULL, a int);
        ALTER TABLE ONLY p ATTACH PARTITION p1 DEFAULT;
        ALTER TABLE ONLY p ADD CONSTRAINT p_pkey PRIMARY KEY (id);
        ALTER TABLE ONLY p1 ADD CONSTRAINT p1_pkey PRIMARY KEY (id);
        ALTER INDEX p_pkey ATTACH PARTITION p1_pkey;
        ALTER TABLE p DROP CONSTRAINT p_pkey;
        ALTER TABLE p1 DROP CONSTRAINT IF EXISTS p1_pkey;
        DROP TABLE p1""",
    "a partition key whose type goes": """
        CREATE TYPE mood AS ENUM ('up');
        CREATE TABLE p (id int, m mood) PARTITION BY LIST (m);
        CREATE TABLE p1 PARTITION OF p DEFAULT;
        DROP TYPE mood CASCADE""",
    "two parents": """
        CREATE TABLE top (a int, b int);
        CREATE TABLE l () INHERITS (top);
        CREATE TABLE r (b int) INHERITS (top);
        CREATE TABLE low () INHERITS (l, r);
        ALTER TABLE top ADD c serial, ADD CHECK (a > 0);
        ALTER TABLE top DROP b;
        ALTER TABLE r DROP b;
        ALTER TABLE low ADD b text;
        ALTER TABLE low ALTER c SET NOT NULL, ALTER c DROP DEFAULT;
        ALTER TABLE ONLY top DROP CONSTRAINT top_a_check;
        ALTER TABLE l DROP CONSTRAINT top_a_check;
        ALTER TABLE low NO INHERIT r;
        ALTER TABLE low DROP CONSTRAINT IF EXISTS top_a_check;
        DROP TABLE top CASCADE""",
    "types within types": """
        CREATE TYPE mood AS ENUM ('up');
        CREATE TYPE span AS RANGE (subtype = mood);
        CREATE TYPE pair AS (m mood, n int);
        CREATE TABLE typed OF pair;
        CREATE TABLE inner_one (m mood, n int);
        CREATE TABLE t (s span, p pair[], i inner_one, keep int);
        ALTER TYPE mood RENAME VALUE 'up' TO 'high';
        ALTER TABLE inner_one RENAME TO renamed;
        ALTER TABLE t ADD j renamed;
        ALTER TABLE renamed DROP n;
        ALTER TYPE pair RENAME ATTRIBUTE n TO k CASCADE;
        ALTER TABLE typed NOT OF;
        ALTER TYPE pair DROP ATTRIBUTE k;
        DROP TABLE renamed CASCADE""",
    "a multirange": """
        CREATE TYPE mood AS ENUM ('up');
        CREATE TYPE moodrange AS RANGE (subtype = mood);
        CREATE TABLE t (a int, s moodmultirange);
        ALTER TYPE mood RENAME VALUE 'up' TO 'high'""",
    "generated columns": """
        CREATE TABLE t (g int GENERATED ALWAYS AS (a + b) STORED, a int, b int,
                        h int GENERATED ALWAYS AS (a) STORED);
        CREATE TABLE u (LIKE t INCLUDING GENERATED);
        CREATE TABLE v (LIKE t);
        ALTER TABLE t ALTER g DROP EXPRESSION, DROP b;
        ALTER TABLE t DROP a CASCADE;
        ALTER TABLE u RENAME a TO c;
        ALTER TABLE u DROP c CASCADE;
        ALTER TABLE v DROP a CASCADE""",
    "an identity index": """
        CREATE SCHEMA s;
        CREATE TABLE t (a int NOT NULL, b int NOT NULL);
        CREATE UNIQUE INDEX ON t (a);
        ALTER TABLE t REPLICA IDENTITY USING INDEX t_a_idx;
        ALTER INDEX t_a_idx RENAME TO i;
        ALTER TABLE t SET SCHEMA s;
        ALTER TABLE s.t REPLICA IDENTITY USING INDEX i;
        ALTER TABLE s.t ADD CONSTRAINT k UNIQUE USING INDEX i;
        ALTER TABLE s.t DROP CONSTRAINT k;
        ALTER TABLE s.t REPLICA IDENTITY NOTHING""",
    "collations": """
        CREATE COLLATION one FROM "C";
        CREATE COLLATION two FROM "C";
        CREATE TABLE t (a text COLLATE one, b text);
        ALTER TABLE t ALTER a TYPE text COLLATE one;
        ALTER TABLE t ALTER a TYPE text COLLATE two;
        ALTER TABLE t ALTER b TYPE text COLLATE "default";
        DROP COLLATION one""",
    "a view's name": """
        CREATE TABLE t (a int);
        CREATE VIEW v AS SELECT a FROM t;
        CREATE VIEW w AS SELECT a FROM v;
        DROP TABLE t CASCADE;
        CREATE TABLE IF NOT EXISTS v (a int);
        CREATE TABLE u (a int);
        ALTER TABLE u RENAME TO w;
        ALTER TABLE v ADD b int""",
    "defaults that are NULL": """
        CREATE TABLE t (a text DEFAULT NULL, b varchar(9) DEFAULT NULL,
                        c text DEFAULT NULL::text, d bigint DEFAULT NULL::int);
        ALTER TABLE t ALTER a DROP DEFAULT, ALTER b DROP DEFAULT,
                      ALTER c DROP DEFAULT, ALTER d DROP DEFAULT""",
    "a copy that hides its source": """
        CREATE TABLE t (a int PRIMARY KEY);
        CREATE SCHEMA app;
        CREATE TABLE t (LIKE t INCLUDING ALL);
        ALTER TABLE t DROP a""",
    "domains whose defaults are NULL": """
        CREATE DOMAIN bare AS text DEFAULT NULL;
        CREATE DOMAIN short AS varchar(9) DEFAULT NULL;
        CREATE DOMAIN nested AS bare DEFAULT NULL;
        CREATE TABLE t ();
        ALTER TABLE t ADD a bare, ADD b short, ADD c nested;
        ALTER DOMAIN bare SET DEFAULT NULL::name;
        ALTER TABLE t ADD d bare""",
    "sequences that change hands": """
        CREATE TABLE t (id serial, n int);
        CREATE SEQUENCE s OWNED BY t.n;
        CREATE TABLE u (a int DEFAULT nextval('t_id_seq'),
                        b int DEFAULT nextval('public.s'::regclass));
        ALTER SEQUENCE t_id_seq OWNED BY NONE;
        DROP TABLE t CASCADE;
        ALTER TABLE u ALTER a DROP DEFAULT, ALTER b DROP DEFAULT""",
    "subcommands out of order": """
        CREATE TABLE t (a int NOT NULL DEFAULT 1, b int);
        ALTER TABLE t ADD UNIQUE (c), ALTER c SET DEFAULT 1, ADD c int;
        ALTER TABLE t ALTER a SET DEFAULT 2, ALTER a DROP DEFAULT;
        ALTER TABLE t ALTER a DROP DEFAULT, ALTER c DROP DEFAULT;
        ALTER TABLE t ADD b text, DROP b;
        ALTER TABLE t ALTER b TYPE varchar(3), DROP CONSTRAINT t_c_key""",
}


@pytest.mark.parametrize("name", SCRIPTS)
def test_script(cluster, name):
    statements = [statement.text for statement in split(SCRIPTS[name])]
    with Database.create(cluster) as db:
        db.admin.run("""
            SELECT schemaevo.set_policy(change_class, 'allow')
            FROM schemaevo.change_classes()
            WHERE default_action IN ('confirm', 'block')""")
        forecasts = []
        for position, sql in enumerate(statements):
            forecasts.append(explain(db.owner, statements[position:]))
            since = last_change(db.admin)
            db.owner.run(sql)
            for forecast in forecasts:
                [explained] = forecast.pop(0)
                assert explained.unknown is None, sql
                check_against_log(db.admin, [explained], since)
        assert db.admin.count("schemaevo.changes") > 0


# These make sense in few states of the database, or in none.
NONSENSE = """
    ALTER TABLE t ATTACH PARTITION p DEFAULT;
    ALTER TABLE p ATTACH PARTITION t DEFAULT;
    ALTER TABLE t INHERIT u; ALTER TABLE u INHERIT t;
    ALTER TABLE t NO INHERIT t; ALTER INDEX t ATTACH PARTITION u;
    CREATE TABLE u PARTITION OF v DEFAULT; CREATE TABLE u OF t;
    ALTER TABLE t ADD PRIMARY KEY USING INDEX t; CREATE INDEX i ON v (a);
    ALTER TYPE pair ADD ATTRIBUTE z pair; ALTER TABLE t ADD x t;
    ALTER TYPE t RENAME TO u; DROP TYPE t CASCADE;
    CREATE DOMAIN mood AS mood[]; ALTER DOMAIN mood SET NOT NULL;
    CREATE MATERIALIZED VIEW v AS TABLE t; CREATE TEMP TABLE t (LIKE v);
    SELECT * INTO u FROM t UNION SELECT 1; DROP OWNED BY app; COMMIT"""


def test_a_script_that_cannot_run_still_gets_its_rows(cluster):
    pool = [statement.text.removesuffix(";")
            for script in (*SCRIPTS.values(), NONSENSE, NONSENSE)
            for statement in split(script)]
    shuffler = random.Random(1)
    with Database.create(cluster) as db:
        db.owner.run("CREATE TABLE p (id int PRIMARY KEY) "
                     "PARTITION BY LIST (id)")
        for _ in range(300):
            script = ["SELECT 1", *shuffler.choices(pool, k=40),
                      "ALTER TABLE nowhere DROP a"]
            assert explain(db.owner, script)[-1][0].unknown
