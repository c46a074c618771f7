-- The cases of ../classes.sql. Those that drop a table need it committed, and
-- are in test/python/gate/test_gate.py.
SELECT current_schema AS here, current_setting('server_version_num')::int >= 170000 AS v17,
       current_setting('server_version_num')::int >= 180000 AS v18 \gset

CREATE TYPE mood AS ENUM ('calm', 'cross');
CREATE TYPE unused AS ENUM ('a');
CREATE TYPE point3 AS (x int, y int, z int);
CREATE DOMAIN preset AS int DEFAULT 1;
CREATE TABLE maker (id int PRIMARY KEY);
CREATE TABLE item (
    id int PRIMARY KEY, qty int NOT NULL DEFAULT 0 CONSTRAINT positive CHECK (qty >= 0),
    name varchar(10), price numeric(10, 4), seen timestamp(3), mood mood, place point3,
    maker int CONSTRAINT made_by REFERENCES maker, code text NOT NULL CONSTRAINT one_code UNIQUE);
INSERT INTO item VALUES (1, 5, 'bolt', 1.5, '2001-02-03', 'calm', (1, 2, 3), NULL, 'b');
CREATE TABLE loose (a int NOT NULL);
SELECT format('CREATE SCHEMA %I', :'here' || '_2') \gexec

SELECT judged('ALTER TABLE item ' || action, expected) FROM (VALUES
    ('ADD a int', 'add_column applied'),
    ('ADD a int DEFAULT NULL', 'add_column applied'),
    ('ADD IF NOT EXISTS qty int', 'nothing'),
    ('ADD a int DEFAULT 1', 'add_column_default applied'),
    ('ADD a serial', 'add_column_default applied'),
    ('ADD a preset', 'add_column_default applied'),
    ('ADD a int GENERATED ALWAYS AS IDENTITY', 'add_column_default applied'),
    ('ADD a int GENERATED ALWAYS AS (qty * 2) STORED', 'add_column_default applied'),
    ('ADD a int UNIQUE', 'add_column applied, tighten_constraint applied'),

    ('ALTER qty TYPE bigint', 'widen_type applied'),
    ('ALTER COLUMN qty SET DATA TYPE int8 USING (qty::bigint)', 'widen_type applied'),
    ('ALTER name TYPE text USING name', 'widen_type applied'),
    ('ALTER id TYPE bigint', 'widen_type applied'),
    ('ALTER qty TYPE int4', 'nothing'),
    ('ALTER qty TYPE int USING (qty::int), ALTER name SET NOT NULL', 'tighten_constraint applied'),

    ('ALTER qty TYPE smallint', 'narrow_type held'),
    ('ALTER name TYPE varchar(3) USING name::varchar(3)', 'narrow_type held'),
    ('ALTER price TYPE numeric(12, 2)', 'narrow_type held'),
    ('ALTER seen TYPE timestamp(0)', 'narrow_type held'),
    ('ALTER id TYPE smallint', 'change_key held, narrow_type held'),

    ('ALTER price TYPE text', 'convert_type held'),
    ('ALTER seen TYPE timestamptz', 'convert_type held'),
    ('ALTER mood TYPE unused USING mood::text::unused', 'convert_type held'),
    ('ALTER name TYPE text USING name::varchar(3)', 'convert_type held'),
    ('ALTER qty TYPE bigint USING qty * 2', 'convert_type held'),
    ('ALTER qty TYPE int USING id', 'convert_type held'),
    ('ALTER id TYPE text', 'change_key held, convert_type held'),

    ('RENAME qty TO amount', 'rename_column held'),
    ('RENAME COLUMN id TO item_id', 'rename_column held'),
    ('RENAME TO thing', 'rename_table held'),
    (format('SET SCHEMA %I', :'here' || '_2'), 'rename_table held'),

    ('DROP name', 'drop_column retired'),
    ('DROP COLUMN IF EXISTS name CASCADE', 'drop_column retired'),
    ('DROP IF EXISTS absent', 'nothing'),
    ('DROP name, DROP price', 'drop_column retired, drop_column retired'),
    ('DROP name, ADD born date', 'add_column applied, drop_column retired'),
    ('DROP qty, ADD amount int', 'replace_column held'),
    ('ADD amount int, DROP qty', 'replace_column held'),
    ('DROP name, ADD name text', 'replace_column held'),

    ('DROP CONSTRAINT item_pkey', 'change_key held'),
    ('DROP CONSTRAINT item_pkey, ADD PRIMARY KEY (code)', 'change_key held'),
    ('DROP id', 'change_key held'),
    ('REPLICA IDENTITY FULL', 'change_key held'),
    ('REPLICA IDENTITY USING INDEX one_code', 'change_key held'),
    ('REPLICA IDENTITY DEFAULT', 'nothing'),

    ('ALTER name SET NOT NULL', 'tighten_constraint applied'),
    ('ADD CHECK (price > 0) NOT VALID', 'tighten_constraint applied'),
    ('ADD UNIQUE (name)', 'tighten_constraint applied'),
    ('ADD FOREIGN KEY (maker) REFERENCES maker', 'tighten_constraint applied'),
    ('ALTER qty DROP NOT NULL', 'relax_constraint applied'),
    ('ALTER qty DROP DEFAULT', 'relax_constraint applied'),
    ('ALTER qty SET DEFAULT 1', 'relax_constraint applied'),
    ('DROP CONSTRAINT positive', 'relax_constraint applied'),
    ('DROP CONSTRAINT one_code', 'relax_constraint applied'),
    ('ALTER CONSTRAINT made_by DEFERRABLE', 'relax_constraint applied'),
    ('ALTER code TYPE text COLLATE "POSIX"', 'relax_constraint applied'),

    -- One held part holds the whole statement.
    ('ADD a int, ALTER qty TYPE smallint, ALTER name TYPE text', 'narrow_type held'),
    ('SET (fillfactor = 50), ALTER qty SET STATISTICS 5, ENABLE ROW LEVEL SECURITY', 'nothing'),
    ('RENAME CONSTRAINT positive TO not_negative', 'nothing')
) AS cases (action, expected);

SELECT judged(script, expected) FROM (VALUES
    ('ALTER TABLE loose ADD PRIMARY KEY (a)', 'tighten_constraint applied'),
    ('ALTER TABLE IF EXISTS absent RENAME a TO b', 'nothing'),

    -- It is the object that counts, not the command.
    ('ALTER VIEW item RENAME COLUMN qty TO amount', 'rename_column held'),
    ('ALTER MATERIALIZED VIEW item RENAME COLUMN qty TO amount', 'rename_column held'),
    ('ALTER FOREIGN TABLE item RENAME COLUMN qty TO amount', 'rename_column held'),
    ('ALTER TYPE item RENAME ATTRIBUTE qty TO amount', 'rename_column held'),
    ('ALTER INDEX item RENAME TO thing', 'rename_table held'),
    ('ALTER TABLE one_code RENAME TO unique_code', 'nothing'),
    ('CREATE VIEW v AS SELECT 1 AS a; ALTER TABLE v RENAME a TO b; ALTER TABLE v RENAME TO w',
     'nothing'),
    (format('ALTER SCHEMA %I RENAME TO renamed', :'here'),
     'rename_table held, rename_table held, rename_table held'),
    (format('ALTER SCHEMA %I RENAME TO renamed', :'here' || '_2'), 'nothing'),

    ('ALTER TYPE mood RENAME VALUE ''calm'' TO ''serene''', 'rename_value held'),
    ('ALTER TYPE unused RENAME VALUE ''a'' TO ''b''', 'nothing'),
    ('CREATE TABLE t (a unused[]); ALTER TYPE unused RENAME VALUE ''a'' TO ''b''',
     'rename_value held'),
    ('ALTER TYPE mood ADD VALUE ''glad''', 'nothing'),
    ('ALTER TYPE point3 DROP ATTRIBUTE z', 'convert_type held'),
    ('ALTER TYPE point3 ADD ATTRIBUTE w int', 'nothing'),
    ('ALTER TABLE maker DROP CONSTRAINT maker_pkey CASCADE', 'change_key held'),
    ('ALTER TABLE item DROP mood; DROP TYPE mood', 'drop_column retired'),

    -- What tools send.
    ('ALTER TABLE item ADD a int DEFAULT 0 NOT NULL; ALTER TABLE item ALTER a DROP DEFAULT',
     'add_column_default applied, relax_constraint applied'),
    ('ALTER TABLE item ADD amount int; ALTER TABLE item DROP qty',
     'add_column applied, drop_column retired'),
    ('ALTER TABLE item DROP name; ALTER TABLE item ADD name varchar(20)', 'replace_column held'),
    ('ALTER TABLE item DROP name; ALTER TABLE item DROP name', 'drop_column retired'),

    -- Never governed.
    ('CREATE TEMP TABLE item (a int, b int); ALTER TABLE item RENAME a TO c;'
     'ALTER TABLE item DROP b, ALTER c TYPE smallint; DROP TABLE item', 'nothing'),
    ('CREATE TABLE fresh (a int); INSERT INTO fresh VALUES (1); DROP TABLE fresh', 'nothing'),
    ('CREATE MATERIALIZED VIEW m AS SELECT 1 AS a; ALTER TABLE m RENAME a TO b;'
     'DROP MATERIALIZED VIEW m', 'nothing'),
    ('CREATE INDEX i ON item (qty); DROP INDEX i; TRUNCATE loose', 'nothing'),
    -- A name is not enough.
    ('CREATE SCHEMA repack; CREATE TABLE repack.t (a int); ALTER TABLE repack.t RENAME a TO b',
     'rename_column held'),
    ('CREATE UNLOGGED TABLE u (a int); ALTER TABLE u RENAME a TO b', 'rename_column held')
) AS cases (script, expected);

SELECT is(contents('item') -> 0 ->> 'qty', '5', 'and the table is as it was');

CREATE TABLE tagged (tag int NOT NULL);
CREATE UNIQUE INDEX one_tag ON tagged (tag);
CALL migrate('ALTER TABLE tagged REPLICA IDENTITY USING INDEX one_tag');
SELECT judged('DROP INDEX one_tag', 'change_key held');

-- Routes. Each statement has its own text in the log.

CREATE FUNCTION in_plpgsql() RETURNS void LANGUAGE plpgsql
    AS 'BEGIN ALTER TABLE item RENAME qty TO amount; END';
CREATE FUNCTION in_sql() RETURNS void LANGUAGE sql
    AS 'SELECT 1; ALTER TABLE item RENAME qty TO amount; SELECT 2;';
CREATE PROCEDURE in_procedure() LANGUAGE plpgsql AS 'BEGIN PERFORM in_sql(); END';
CREATE FUNCTION in_trigger() RETURNS trigger LANGUAGE plpgsql
    AS 'BEGIN ALTER TABLE item RENAME qty TO amount; RETURN NULL; END';
CREATE TRIGGER renames AFTER INSERT ON loose EXECUTE FUNCTION in_trigger();

SELECT last_id() AS mark \gset
SELECT is(count(DISTINCT held(route)), 1::bigint, 'every route leads to one proposal')
FROM unnest(ARRAY[
    'DO ''BEGIN ALTER TABLE item RENAME qty TO amount; END''',
    'DO $$ BEGIN EXECUTE ''ALTER TABLE item '' || ''RENAME qty TO amount''; END $$',
    'SELECT in_plpgsql()', 'SELECT in_plpgsql()', 'SELECT in_sql()', 'CALL in_procedure()',
    'INSERT INTO loose VALUES (1)',
    'SELECT '';''; ALTER TABLE item RENAME qty TO amount ; SELECT 2']) AS route;
SELECT results_eq(
    format('SELECT statement, count(*) FROM schemaevo.changes WHERE id > %s GROUP BY 1', :mark),
    $$ VALUES ('ALTER TABLE item RENAME qty TO amount', 8::bigint) $$,
    'and each attempt is logged');

SELECT last_id() AS mark \gset
ALTER TABLE loose ADD "é;" int \; ALTER TABLE loose ALTER "é;" TYPE bigint;
SELECT results_eq(
    format('SELECT role_name, table_name, column_name, action, statement
            FROM schemaevo.changes WHERE id > %s ORDER BY id', :mark),
    $$ SELECT current_user::text COLLATE "default", current_schema || '.loose' COLLATE "default",
              'é;', 'allow', unnest(ARRAY['ALTER TABLE loose ADD "é;" int',
                                          'ALTER TABLE loose ALTER "é;" TYPE bigint']) $$,
    'two statements in one string');

-- The gate edits the parse tree, which must not be the one that is cached.
CREATE FUNCTION drop_name() RETURNS void LANGUAGE plpgsql
    AS 'BEGIN ALTER TABLE item DROP name; END';
SELECT judged('SELECT drop_name()', 'drop_column retired') FROM generate_series(1, 7);

-- Partitions, inheritance and typed tables.

CREATE TABLE event (at int, a int, b int) PARTITION BY RANGE (at);
CREATE TABLE event_1 PARTITION OF event FOR VALUES FROM (0) TO (10) PARTITION BY RANGE (at);
CREATE TABLE event_1_1 PARTITION OF event_1 (PRIMARY KEY (b)) DEFAULT;
CREATE TABLE parent (a int);
CREATE TABLE child (own int) INHERITS (parent);
CREATE TYPE shape AS (a int, b int);
CREATE TABLE typed OF shape;
CREATE TABLE "Größe.""x""" ("select" int, "名前" text);

SELECT judged(script, expected) FROM (VALUES
    ('ALTER TABLE event ADD c int', 'add_column applied'),
    ('ALTER TABLE event ALTER a TYPE bigint', 'widen_type applied'),
    ('ALTER TABLE event ALTER a TYPE smallint', 'narrow_type held'),
    ('ALTER TABLE event ALTER b TYPE smallint', 'change_key held, narrow_type held'),
    ('ALTER TABLE event RENAME a TO c', 'rename_column held'),
    ('ALTER TABLE event DROP a', 'drop_column retired'),
    ('ALTER TABLE event DROP b', 'change_key held'),
    ('ALTER TABLE event_1_1 RENAME TO old_events', 'rename_table held'),
    ('ALTER TABLE event DETACH PARTITION event_1', 'nothing'),
    ('ALTER TABLE parent RENAME a TO b', 'rename_column held'),
    ('ALTER TABLE parent DROP a', 'drop_column retired'),
    ('ALTER TABLE child ALTER own TYPE text', 'convert_type held'),
    ('ALTER TYPE shape ADD ATTRIBUTE c int CASCADE', 'add_column applied'),
    ('ALTER TYPE shape ALTER ATTRIBUTE a TYPE bigint CASCADE', 'widen_type applied'),
    ('ALTER TYPE shape ALTER ATTRIBUTE a TYPE smallint CASCADE', 'narrow_type held'),
    ('ALTER TYPE shape RENAME ATTRIBUTE a TO c CASCADE', 'rename_column held'),
    ('ALTER TYPE shape DROP ATTRIBUTE a CASCADE', 'drop_column archived'),
    ('CREATE TEMP TABLE t (a int); CREATE TEMP TABLE c () INHERITS (t);'
     'ALTER TABLE t RENAME a TO b', 'nothing'),
    ('ALTER TABLE "Größe.""x""" DROP "名前"', 'drop_column retired')
) AS cases (script, expected);

SELECT held('ALTER TABLE "Größe.""x""" RENAME "select" TO "it''s"') AS p \gset
SELECT is((SELECT ARRAY[table_name, column_name] FROM schemaevo.proposals WHERE id = :p),
          ARRAY[:'here' || '."Größe.""x"""', 'select'], 'a table''s name is quoted, a column''s not');

-- What the server refuses gets the server's error, and leaves no trace.

CREATE VIEW priced AS SELECT price FROM item;
CREATE FUNCTION stock_verdict(script text) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    result text;
BEGIN
    PERFORM set('mode', 'off');
    result := verdict(script);
    PERFORM set('mode', 'enforce');
    RETURN CASE WHEN result LIKE 'nothing, then %' THEN result ELSE 'no error on stock' END;
END
$$;
SELECT judged(script, stock_verdict(script)) FROM unnest(ARRAY[
    'ALTER TABLE absent RENAME a TO b', 'ALTER TABLE absent.item RENAME a TO b',
    'ALTER TABLE item RENAME absent TO b', 'ALTER TABLE item RENAME qty TO name',
    'ALTER TABLE item RENAME qty TO xmin', 'ALTER TABLE item RENAME ctid TO b',
    'ALTER TABLE item RENAME TO loose', 'ALTER TABLE item RENAME TO mood',
    'ALTER TABLE item REPLICA IDENTITY USING INDEX absent',
    'ALTER TABLE item SET SCHEMA absent', 'ALTER TABLE item DROP absent',
    'ALTER TABLE item ALTER absent TYPE smallint', 'ALTER TABLE item ALTER qty TYPE absent',
    'ALTER TABLE item ALTER qty TYPE date', 'ALTER TABLE item ALTER qty TYPE int USING absent',
    'ALTER TABLE item ALTER qty TYPE int USING absent(qty)',
    'ALTER TABLE item ALTER qty TYPE smallint, DROP absent',
    'ALTER TABLE item ALTER qty TYPE smallint, ADD a absent',
    'ALTER TABLE item ALTER qty TYPE smallint, ADD name int',
    'ALTER TABLE item ALTER qty TYPE smallint, ALTER absent SET NOT NULL',
    'ALTER TABLE item DROP price', 'ALTER TABLE item ALTER price TYPE numeric(5, 1)',
    'ALTER TABLE item DROP CONSTRAINT absent', 'ALTER TABLE maker DROP CONSTRAINT maker_pkey',
    'ALTER TABLE item DROP CONSTRAINT item_pkey, ADD PRIMARY KEY (absent)',
    'ALTER TABLE event DROP at', 'ALTER TABLE event ALTER at TYPE smallint',
    'ALTER TABLE event_1 RENAME a TO c', 'ALTER TABLE ONLY parent RENAME a TO b',
    'ALTER TABLE child DROP a', 'ALTER TABLE typed RENAME a TO c',
    'ALTER TYPE shape DROP ATTRIBUTE a', 'ALTER TYPE mood RENAME VALUE ''absent'' TO ''b''',
    'ALTER TYPE mood RENAME VALUE ''calm'' TO ''cross''', 'DROP TYPE mood',
    format('ALTER SCHEMA %I RENAME TO public', :'here')]) AS script;

SELECT judged('ALTER TABLE item ALTER price TYPE numeric; SELECT price FROM priced',
              'widen_type applied');

SELECT current_user AS me \gset
GRANT USAGE ON SCHEMA :"here" TO gate_other;
SET LOCAL ROLE gate_other;
SELECT judged(script, stock_verdict(script)) FROM unnest(ARRAY[
    'ALTER TABLE item RENAME qty TO amount', 'ALTER TABLE item DROP name',
    'ALTER TABLE item ALTER qty TYPE smallint', 'ALTER TABLE item RENAME TO thing',
    'DROP TABLE loose', 'ALTER TYPE mood RENAME VALUE ''calm'' TO ''serene''',
    format('ALTER SCHEMA %I RENAME TO renamed', :'here')]) AS script;
SET LOCAL ROLE :"me";

\if :v17
CREATE TABLE computed (a int, b int GENERATED ALWAYS AS (a) STORED);
SELECT judged('ALTER TABLE computed ALTER b SET EXPRESSION AS (a + 1)', 'convert_type held');
SELECT judged(script, stock_verdict(script))
FROM format('ALTER TABLE computed ALTER a SET EXPRESSION AS (1)') AS script;
INSERT INTO computed VALUES (1);
CALL migrate('ALTER TABLE computed ALTER b SET EXPRESSION AS (a + 1)');
SELECT is(contents('computed'), '[{"a": 1, "b": 2}]', 'an approved SET EXPRESSION runs');
\endif

\if :v18
CREATE TABLE modern (a int CONSTRAINT has_a NOT NULL, b int, v int GENERATED ALWAYS AS (a) VIRTUAL);
SELECT judged('ALTER TABLE modern ' || action, expected) FROM (VALUES
    ('ADD w int GENERATED ALWAYS AS (a + 1) VIRTUAL', 'add_column_default applied'),
    ('DROP v', 'drop_column applied'),
    ('ALTER v SET EXPRESSION AS (a + 1)', 'convert_type held'),
    ('ALTER v TYPE bigint', 'widen_type applied'),
    ('ALTER v TYPE smallint', 'narrow_type held'),
    ('ADD CONSTRAINT has_b NOT NULL b', 'tighten_constraint applied'),
    ('ADD CONSTRAINT has_b NOT NULL b NOT VALID', 'tighten_constraint applied'),
    ('DROP CONSTRAINT has_a', 'relax_constraint applied'),
    ('ALTER CONSTRAINT has_a NO INHERIT', 'relax_constraint applied')
) AS cases (action, expected);
INSERT INTO modern VALUES (1, 1);
CALL migrate('ALTER TABLE modern ALTER v SET EXPRESSION AS (a + 1)');
SELECT is((SELECT v FROM modern), 2, 'so it does on a virtual column');
\endif

CREATE TABLE constrained (a int, b int);
SELECT alike(verdict('ALTER TABLE constrained ALTER a TYPE smallint, ADD ' || rest), 'nothing, then 42703: %',
             'a constraint on a missing column files no proposal: ' || rest)
FROM unnest(ARRAY['CHECK (nope > 0)', 'UNIQUE (nope)', 'UNIQUE (a) INCLUDE (nope)', 'c int CHECK (c > nope)',
                  'CHECK (b > 0), DROP b']) AS rest;
SELECT judged('ALTER TABLE constrained ADD CHECK (c > a AND constrained IS NOT NULL AND tableoid > 0), ADD c int',
              'add_column applied, tighten_constraint applied');
SELECT judged('ALTER TABLE constrained ADD CHECK (a::numeric("10", 2) > 0)', 'tighten_constraint applied');
SELECT is(array_agg(change_class), '{tighten_constraint}', 'a script may constrain a column that it has yet to make')
FROM schemaevo.explain('CREATE TABLE copied AS SELECT 1 AS k; ALTER TABLE copied ADD UNIQUE (k)');
