-- explain() and propose() over whole scripts.

-- Committed, since the drop of a table made in the same transaction is no change.
SET client_min_messages = warning;
CREATE ROLE explain_owner;
CREATE ROLE explain_other;
CREATE ROLE explain_admin;
CREATE SCHEMA ex AUTHORIZATION explain_owner;
GRANT USAGE ON SCHEMA ex TO PUBLIC;
SET search_path = ex, public;

SET ROLE explain_owner;
CREATE TYPE mood AS ENUM ('up', 'down');
CREATE TABLE item (id int PRIMARY KEY, qty int NOT NULL, label varchar(20), feel mood,
                   price numeric(10, 2), made timestamp(3));
INSERT INTO item VALUES (1, 2, 'pen', 'up', 1.25, now());
CREATE TABLE log (at date, line text) PARTITION BY RANGE (at);
CREATE TABLE log_old PARTITION OF log FOR VALUES FROM (MINVALUE) TO ('2020-01-01');

RESET ROLE;

BEGIN;
SELECT no_plan();
SELECT FROM schemaevo.grant_admin('explain_admin');
SELECT format('GRANT CREATE ON DATABASE %I TO explain_owner', current_database()) \gexec
CREATE FUNCTION public.verdicts(script text) RETURNS text LANGUAGE sql AS $$
    SELECT string_agg(concat_ws(' ', table_name, column_name, change_class, action), '; ')
    FROM schemaevo.explain(script) WHERE change_class IS NOT NULL
$$;

SET ROLE explain_owner;
SELECT is(verdicts(script), expected, title) FROM (VALUES
    ('a column that it renames',
     'ALTER TABLE item RENAME qty TO amount; ALTER TABLE item ALTER amount TYPE bigint;
      ALTER TABLE item ALTER amount TYPE int',
     'ex.item qty rename_column confirm; ex.item amount widen_type allow; ex.item amount narrow_type block'),
    ('a table that it creates, with the key''s chosen name',
     'CREATE TABLE t (a serial PRIMARY KEY, b varchar(5)); ALTER TABLE t ALTER b TYPE text;
      ALTER TABLE t DROP CONSTRAINT t_pkey; ALTER TABLE t ADD PRIMARY KEY (b); DROP TABLE t',
     'ex.t b widen_type allow; ex.t change_key block; ex.t tighten_constraint allow'),
    ('a table that it creates and commits',
     'BEGIN; CREATE TABLE t (a int); COMMIT; DROP TABLE t', 'ex.t drop_table archive'),
    ('a temporary table that hides a real one',
     'CREATE TEMP TABLE item (a int); ALTER TABLE item RENAME a TO b; DROP TABLE item;
      ALTER TABLE item DROP label', 'ex.item label drop_column retire'),
    ('a table that it renames and replaces',
     'ALTER TABLE item RENAME TO item_old; CREATE TABLE item (LIKE item_old INCLUDING ALL);
      ALTER TABLE item DROP id; DROP TABLE item_old',
     'ex.item replace_table allow; ex.item id drop_column retire; ex.item change_key block; ex.item drop_table archive'),
    ('a drop, and the name added again',
     'ALTER TABLE item DROP label; ALTER TABLE item ADD label varchar(40)',
     'ex.item label drop_column retire; ex.item label replace_column confirm'),
    ('the same in two transactions',
     'ALTER TABLE item DROP label; COMMIT; ALTER TABLE item ADD label varchar(40)',
     'ex.item label drop_column retire; ex.item label add_column allow'),
    ('a schema and a search path',
     'CREATE SCHEMA ex2; ALTER TABLE item SET SCHEMA ex2; SET search_path = ex2;
      ALTER TABLE item ADD x int DEFAULT 1; ALTER SCHEMA ex2 RENAME TO ex3; ALTER TABLE ex3.item DROP x',
     'ex.item rename_table confirm; ex2.item x add_column_default allow; ex2.item rename_table confirm; ex3.item x drop_column retire'),
    ('a search path that lasts for one transaction',
     $$CREATE SCHEMA ex2; CREATE TABLE ex2.item (a int); SET LOCAL search_path = ex2; ALTER TABLE item ADD x int;
       COMMIT; ALTER TABLE item ADD y int; SELECT set_config('search_path', 'ex2', true); COMMIT;
       ALTER TABLE item ADD z int$$,
     'ex2.item x add_column allow; ex.item y add_column allow; ex.item z add_column allow'),
    ('a search path that lasts until it is reset',
     $$CREATE SCHEMA ex2; CREATE TABLE ex2.item (a int); CREATE TABLE public.item (a int);
       SELECT set_config('search_path', 'ex2', false); SET LOCAL search_path = ex; COMMIT;
       ALTER TABLE item ADD x int; RESET ALL; ALTER TABLE item ADD y int$$,
     'ex2.item x add_column allow; public.item y add_column allow'),
    ('a domain that it creates',
     'CREATE DOMAIN loose AS bigint; CREATE DOMAIN strict AS bigint CHECK (VALUE > 0);
      ALTER TABLE item ALTER qty TYPE loose; ALTER TABLE item ALTER qty TYPE strict',
     'ex.item qty widen_type allow; ex.item qty narrow_type block'),
    ('a cascade spares a column that it has converted, and takes one that it has added',
     'ALTER TABLE item ALTER feel TYPE text, ADD other mood[]; DROP TYPE mood CASCADE',
     'ex.item feel convert_type block; ex.item other add_column allow; ex.item other drop_column retire'),
    ('an enum that it creates',
     $$CREATE TYPE size AS ENUM ('s'); ALTER TABLE item ADD size size;
       ALTER TYPE size RENAME VALUE 's' TO 'small'$$,
     'ex.item size add_column allow; ex.item size rename_value confirm'),
    ('a partition that it detaches',
     'ALTER TABLE log DETACH PARTITION log_old; DROP TABLE log_old', 'ex.log_old drop_table archive'),
    ('a partition that it leaves attached', 'SELECT 1; DROP TABLE log_old',
     'ex.log_old drop_partition confirm'),
    ('a DO block', 'DO $$ BEGIN END $$; ALTER TABLE item ADD x int',
     'unknown unknown; ex.item x add_column allow'),
    ('a function that could run DDL', 'SELECT public.ok(true), now()', 'unknown unknown'),
    ('plain writes', 'UPDATE item SET made = now(); CREATE INDEX ON item (qty)', NULL),
    ('a table that only a DO block could have made', 'DO $$ BEGIN END $$; ALTER TABLE t DROP a',
     'unknown unknown; unknown unknown')
) AS cases (title, script, expected);
SELECT is(current_setting('search_path'), 'ex, public', 'the script''s SET has not outlived it');
SELECT is((SELECT count(*) FROM schemaevo.changes WHERE table_name LIKE 'ex%.%'), 0::bigint,
          'nothing was logged');

-- "rewrites" against what the server then does.
CREATE DOMAIN anything AS text;
CREATE DOMAIN nonempty AS text CHECK (VALUE <> '');
CREATE DOMAIN short AS varchar(20);
ALTER TABLE item ADD code short;
RESET ROLE;
CREATE FUNCTION public.really_rewrites(statement text) RETURNS boolean
LANGUAGE plpgsql SET schemaevo.mode = off AS $$
DECLARE
    before oid := pg_relation_filenode('ex.item');
    rewritten boolean;
BEGIN
    EXECUTE statement;
    rewritten := pg_relation_filenode('ex.item') <> before;
    RAISE SQLSTATE 'UNDO0';
EXCEPTION WHEN SQLSTATE 'UNDO0' THEN
    RETURN rewritten;
END
$$;
SELECT is(rewrites, really_rewrites('ALTER TABLE item ' || change), 'rewrites: ' || change)
FROM unnest(ARRAY[
    'ALTER qty TYPE bigint', 'ALTER label TYPE varchar(40)', 'ALTER label TYPE text',
    'ALTER label TYPE varchar(10)', 'ALTER label TYPE varchar(40) USING label::varchar(40)',
    'ALTER label TYPE text USING upper(label)', 'ALTER label TYPE anything',
    'ALTER label TYPE nonempty', 'ALTER code TYPE text', 'ALTER code TYPE varchar(40)',
    'ALTER price TYPE numeric(12, 2)', 'ALTER price TYPE numeric(12, 3)', 'ALTER price TYPE numeric',
    'ALTER made TYPE timestamp', 'ALTER made TYPE timestamp(0)', 'ALTER feel TYPE text',
    'ADD x int', 'ADD x int DEFAULT 1', 'ADD x timestamptz DEFAULT now()',
    'ADD x float8 DEFAULT random()', 'ADD x serial', 'ADD x int GENERATED ALWAYS AS IDENTITY',
    'ADD x int GENERATED ALWAYS AS (qty * 2) STORED', 'ADD x nonempty', 'ADD x anything',
    'DROP label', 'RENAME label TO name']) AS change,
    schemaevo.explain('ALTER TABLE item ' || change);

-- Nobody's code runs, and nothing is locked.
CREATE FUNCTION tripwire(int) RETURNS boolean LANGUAGE plpgsql IMMUTABLE
    AS $$ BEGIN RAISE 'it ran'; END $$;
CREATE DOMAIN wired AS int CHECK (tripwire(1));
SELECT is(verdicts($$ALTER TABLE item ALTER qty TYPE wired, ADD x wired[] DEFAULT '{1}',
                     ALTER label TYPE text USING ('{1}'::wired[])::text || tripwire(2)$$),
          'ex.item qty narrow_type block; ex.item x add_column_default allow; ex.item label convert_type block',
          'no function is called, in a domain or in USING');

SELECT FROM schemaevo.set_policy('drop_column', 'deny', 'ex.item');
SELECT is(verdicts('ALTER TABLE item RENAME TO thing; ALTER TABLE thing DROP label'),
          'ex.item rename_table confirm; ex.thing label drop_column deny',
          'a table''s rule follows the script''s rename');
SELECT FROM schemaevo.reset_policy('drop_column', 'ex.item');

-- Reading the script.
SELECT results_eq(
    format('SELECT line, column_name FROM schemaevo.explain(%L)', script),
    $$VALUES (3, 'a'), (6, 'b')$$, title)
FROM (SELECT E'-- one\n\nALTER TABLE item ADD a int; /* two\n/* three */ */\n\nALTER TABLE item\nADD b text DEFAULT ''\n\\i'';\n') AS s (clean),
LATERAL (VALUES ('lines are counted', clean),
                ('with CRLF', replace(clean, E'\n', E'\r\n')),
                ('with a byte order mark', U&'\FEFF' || clean),
                ('with CR', replace(clean, E'\n', E'\r')),
                ('with a byte order mark where two files were joined', replace(clean, '/* two', U&'\FEFF/* two')),
                ('with psql''s harmless lines', E'\\set ON_ERROR_STOP on' || substr(clean, 7) || '\echo done'),
                ('with quotes in them', $$\echo 'it\'s \i' "\i" \echo it's$$ || substr(clean, 7)),
                ('with SQL after one', replace(clean, 'ALTER TABLE item ADD a', '\x\\ALTER TABLE item ADD a')),
                ('with the rows of a COPY', clean || E'COPY item FROM stdin;\nit''s\t\\N \\.\n\\.\r\nSELECT 1')
) AS variants (title, script);
SELECT throws_ok($$SELECT schemaevo.explain(E'SELECT ''é'';\r\n\r\nALTER TABLE item ADD;')$$, '42601',
                 'syntax error at or near ";", on line 3 of the script');
SELECT throws_ok($$SELECT schemaevo.explain(E'SELECT 1;\n\\i more.sql')$$, '42601',
                 'line 2 of the script is a psql backslash command: \i');
SELECT throws_ok($$SELECT schemaevo.explain(E'\\echo one\nSELECT ''two')$$, '42601',
                 $$unterminated quoted string at or near "'two", on line 2 of the script$$);
SELECT throws_ok($$SELECT schemaevo.explain(E'\\echo one\nSELECT E''\\u1''')$$, '22025',
                 'invalid Unicode escape, on line 2 of the script');
SELECT results_eq($$SELECT line FROM schemaevo.explain(repeat(E'\\echo\nSELECT 1;\n', 2000) || 'DROP TABLE log')$$,
                  ARRAY[4001], 'a script can have any number of psql''s lines');
SELECT throws_ok($$SELECT schemaevo.explain(repeat(' ', 16 * 1024 * 1024 + 1))$$, '54000',
                 'script is larger than the limit of 16 MB');
SELECT throws_ok($$SELECT schemaevo.explain(NULL)$$, '22023');
SELECT is_empty($$SELECT schemaevo.explain('-- nothing')$$, 'an empty script has no rows');
SELECT throws_ok($$SELECT schemaevo.explain('ALTER TABLE nowhere ADD a int')$$, '42P01');

-- Rights.
SET ROLE explain_other;
SELECT throws_ok($$SELECT schemaevo.explain('SELECT 1; ALTER TABLE item DROP qty')$$, '42501');
SELECT throws_ok($$SELECT schemaevo.propose('ALTER TABLE item RENAME qty TO n', 'explain_owner')$$, '42501');
SET ROLE explain_admin;
SELECT is(verdicts('ALTER TABLE item RENAME TO thing; DROP TYPE mood CASCADE; DROP TABLE log'),
          'ex.item rename_table confirm; ex.thing feel drop_column retire; ex.log drop_table archive',
          'an admin can ask about anyone''s objects');
SELECT proposal_id AS borrowed
FROM schemaevo.propose('ALTER TABLE item RENAME made TO born', 'explain_owner') \gset
SELECT throws_ok(format('SELECT schemaevo.apply(%s)', :borrowed), '55000', NULL,
                 'an admin''s text does not run with another role''s rights');
SELECT FROM schemaevo.reject(:borrowed);

-- One propose and one round of approvals.
SET ROLE explain_owner;
SELECT $script$
    ALTER TABLE item RENAME qty TO amount;
    ALTER TABLE item ALTER amount TYPE smallint;
    CREATE TYPE mood_new AS ENUM ('up');
    ALTER TABLE item ALTER feel TYPE mood_new USING (feel::text::"mood_new");
    ALTER TYPE mood RENAME TO mood_old;
    ALTER TYPE mood_new RENAME TO mood;
    DROP TYPE mood_old;
    ALTER TABLE item RENAME feel TO temper;
    CREATE FUNCTION cents(numeric) RETURNS int LANGUAGE sql IMMUTABLE RETURN $1 * 100;
    ALTER TABLE item ALTER price TYPE int USING cents(price);
    ALTER TABLE item DROP label;
    ALTER TABLE item ADD label text NOT NULL;
    CREATE UNIQUE INDEX item_by_amount ON item (amount, id);
    ALTER TABLE item DROP CONSTRAINT item_pkey, ADD PRIMARY KEY USING INDEX item_by_amount;
    ALTER TABLE item RENAME TO goods;
    CREATE TABLE fresh (a int, b int);
    ALTER TABLE fresh RENAME a TO c;
$script$ AS deploy \gset
CREATE TEMP TABLE filed AS SELECT * FROM schemaevo.propose(:'deploy');
SELECT is(count(DISTINCT proposal_id), 9::bigint, 'a proposal for each statement that would be held') FROM filed;
SELECT is_empty($$SELECT * FROM filed WHERE (proposal_id IS NULL) = (action IN ('confirm', 'block'))$$,
                'on the rows that need it, and only those');
SELECT results_eq(format('SELECT proposal_id FROM schemaevo.propose(%L)', :'deploy'),
                  'SELECT proposal_id FROM filed', 'proposing again finds the same ones');
RESET ROLE;
SELECT FROM (SELECT DISTINCT proposal_id FROM filed WHERE proposal_id IS NOT NULL) AS f,
            schemaevo.approve(proposal_id, 'reviewed');
SET ROLE explain_owner;
SELECT results_eq(format('SELECT proposal_id FROM schemaevo.propose(%L)', :'deploy'),
                  'SELECT proposal_id FROM filed', 'and so it does once they are approved');
SELECT lives_ok(:'deploy', 'the deploy goes through on its first run');
SELECT results_eq('SELECT amount, temper::text, price, label FROM goods',
                  $$VALUES (2::smallint, 'up', 125, 'pen')$$, 'with its values');

SELECT * FROM finish();
ROLLBACK;

SET schemaevo.mode = off;
DROP SCHEMA ex CASCADE;
DROP ROLE explain_owner, explain_other, explain_admin;
