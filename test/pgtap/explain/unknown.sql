-- explain() says "unknown" where it cannot be sure, and only there.
BEGIN;
\ir ../../support/helpers.sql
SELECT no_plan();
CALL create_roles();
CALL become('gate_owner', 'unknown');

CREATE TABLE item (id int PRIMARY KEY, qty int, label text);
CREATE TABLE other (id int, qty int);
CREATE TABLE heir () INHERITS (other);
CREATE VIEW labels AS SELECT label FROM item;
CREATE TYPE mood AS ENUM ('up');
CREATE DOMAIN amount AS bigint;
CREATE DOMAIN positive AS bigint CONSTRAINT is_positive CHECK (VALUE > 0);
CREATE FUNCTION steady() RETURNS int LANGUAGE sql IMMUTABLE RETURN 1;
CREATE FUNCTION fickle() RETURNS int LANGUAGE sql VOLATILE RETURN 1;
CREATE DOMAIN filled AS int DEFAULT steady();
CREATE FUNCTION widen() RETURNS void LANGUAGE sql AS 'ALTER TABLE item ALTER qty TYPE numeric';
CREATE FUNCTION widen_indirectly() RETURNS void LANGUAGE plpgsql AS 'BEGIN PERFORM widen(); END';
CREATE PROCEDURE run(command text) LANGUAGE plpgsql AS 'BEGIN EXECUTE command; END';
CREATE FUNCTION tidy() RETURNS void LANGUAGE sql AS 'UPDATE item SET qty = 0';

CREATE FUNCTION explained(script text) RETURNS text LANGUAGE sql AS $$
    SELECT coalesce(string_agg(change_class, ' '), 'nothing') FROM schemaevo.explain(script)
$$;

-- The last statement would be a widening, were it alone.
SELECT is(explained(first || '; ALTER TABLE item ALTER qty TYPE bigint'), expected, first)
FROM (VALUES
    ('DO $$ BEGIN ALTER TABLE item ALTER qty TYPE numeric; END $$', 'unknown unknown'),
    ($_$DO $$ BEGIN EXECUTE 'ALTER TABLE it' || 'em ALTER qty TYPE numeric'; END $$$_$, 'unknown unknown'),
    ('DO $$ BEGIN PERFORM widen(); END $$', 'unknown unknown'),
    ('DO $$ BEGIN SET search_path = public; END $$', 'unknown unknown'),
    ('DO $$ BEGIN DROP TYPE mood CASCADE; END $$', 'unknown unknown'),
    ('DO $$ BEGIN DROP INDEX item_pkey; END $$', 'unknown unknown'),
    ($_$DO $$ it's not code $$$_$, 'unknown unknown'),
    ('DO LANGUAGE plperl $$ 1; $$', 'unknown unknown'),
    ('SELECT widen()', 'unknown unknown'),
    ('UPDATE other SET qty = (SELECT 1 FROM widen_indirectly())', 'unknown unknown'),
    ('COPY (SELECT widen()) TO stdout', 'unknown unknown'),
    ('DECLARE c CURSOR FOR SELECT widen()', 'unknown unknown'),
    ('EXPLAIN ANALYZE SELECT widen()', 'unknown unknown'),
    ('CREATE TABLE t AS SELECT 1 AS a FROM widen()', 'unknown unknown'),
    ($$CREATE OR REPLACE FUNCTION tidy() RETURNS void LANGUAGE sql AS 'SELECT widen()'; SELECT tidy()$$,
     'unknown unknown'),
    ($$CALL run('SELECT 1')$$, 'unknown unknown'),
    ('EXECUTE prepared', 'unknown unknown'),
    ($$SELECT schemaevo.set_policy('widen_type', 'deny')$$, 'unknown unknown'),
    ('SAVEPOINT s; ALTER TABLE item ALTER qty TYPE numeric; ROLLBACK TO s', 'widen_type unknown unknown'),
    ('CREATE SCHEMA s CREATE TABLE t (a int)', 'unknown unknown'),
    ('CREATE CAST (mood AS int) WITH INOUT', 'unknown unknown'),
    ('ALTER TYPE mood SET (storage = plain)', 'unknown unknown'),
    ('ALTER EXTENSION plpgsql DROP TABLE other', 'unknown unknown'),
    ('DISCARD ALL', 'unknown unknown'),
    ('SET schemaevo.mode = off', 'unknown'),
    ($$SELECT set_config('search_path', current_user, true)$$, 'unknown'),
    ('SET ROLE gate_owner; CREATE SCHEMA AUTHORIZATION CURRENT_USER', 'unknown unknown'),
    ('CREATE ROLE late; SET ROLE late', 'unknown'),
    ($$SET search_path = "$user", unknown_gate_owner; RESET ROLE; CREATE SCHEMA $$ || quote_ident(session_user),
     'unknown'),
    -- These cannot reach the table.
    ('SET ROLE gate_owner; CREATE SCHEMA s; RESET ROLE', 'widen_type'),
    ('DO $$ BEGIN UPDATE item SET qty = 1; END $$', 'unknown widen_type'),
    ('DO $$ BEGIN ALTER TABLE other ADD FOREIGN KEY (id) REFERENCES other ON DELETE CASCADE; END $$',
     'unknown widen_type'),
    ('SELECT tidy()', 'unknown widen_type'),
    ('EXPLAIN SELECT widen()', 'widen_type'),
    ($$CREATE FUNCTION one() RETURNS int LANGUAGE sql IMMUTABLE RETURN 1; SELECT one()$$, 'widen_type'),
    ($$GRANT SELECT ON item TO PUBLIC; COMMENT ON TABLE item IS ''; ANALYZE item; LOCK item$$, 'widen_type'),
    ($$ALTER TABLE item SET (fillfactor = 50), ENABLE ROW LEVEL SECURITY; SET lock_timeout = 1$$, 'widen_type')
) AS cases (first, expected);

SELECT is(explained(script), expected, title) FROM (VALUES
    ('a domain that gains a check',
     'ALTER DOMAIN amount ADD CHECK (VALUE > 0); ALTER TABLE item ALTER qty TYPE amount', 'narrow_type'),
    ('a domain that becomes NOT NULL, under another',
     'CREATE DOMAIN sum AS amount; ALTER DOMAIN amount SET NOT NULL; ALTER TABLE item ALTER qty TYPE sum',
     'narrow_type'),
    ('a domain that gains a default',
     'ALTER DOMAIN amount SET DEFAULT 1; ALTER TABLE item ADD x amount', 'add_column_default'),
    ('a domain that loses a constraint',
     'ALTER DOMAIN positive DROP CONSTRAINT is_positive; ALTER TABLE item ALTER qty TYPE positive', 'unknown'),
    ('a domain that a block alters',
     'DO $$ BEGIN ALTER DOMAIN amount SET NOT NULL; END $$; ALTER TABLE item ALTER qty TYPE amount',
     'unknown unknown'),
    ('the child of a table that a block alters',
     'DO $$ BEGIN ALTER TABLE other ADD x int; END $$; ALTER TABLE heir ADD IF NOT EXISTS x int',
     'unknown unknown'),
    ('a copy of such a table, under a new name',
     'DO $$ BEGIN ALTER TABLE other ALTER qty TYPE numeric; END $$; CREATE TABLE t (LIKE other);
      ALTER TABLE t RENAME TO u; ALTER TABLE u ALTER qty TYPE bigint; ALTER TABLE item ADD x int',
     'unknown unknown unknown add_column'),
    ('a cascade, after a block that may have made dependents',
     'DO $$ BEGIN CREATE TABLE t (); END $$; DROP DOMAIN amount CASCADE', 'unknown unknown'),
    ('statements that are never changes, after anything',
     'EXECUTE prepared; DROP VIEW labels; DROP TYPE mood; ALTER TABLE item SET WITHOUT CLUSTER', 'unknown'),
    ('a cascade through a function to a new generated column',
     'CREATE FUNCTION twice(int) RETURNS int LANGUAGE sql IMMUTABLE RETURN $1 * 2;
      ALTER TABLE item ADD x int GENERATED ALWAYS AS (twice(qty)) STORED; DROP FUNCTION twice CASCADE',
     'add_column_default unknown'),
    ('a cascade to a new generated column',
     'ALTER TABLE item ADD x int GENERATED ALWAYS AS (qty * 2) STORED; ALTER TABLE item DROP qty CASCADE',
     'add_column_default drop_column drop_column'),
    ('a cascade through a new domain',
     'CREATE DOMAIN moods AS mood[]; ALTER TABLE item ADD x moods; DROP TYPE mood CASCADE',
     'add_column drop_column'),
    ('a cascade that may reach a column made by a query',
     $$CREATE TABLE t AS SELECT 'up'::mood AS m; ALTER TABLE t ADD PRIMARY KEY (m); DROP TYPE mood CASCADE$$,
     'tighten_constraint unknown'),
    ('a view that is replaced, and so is out of the way',
     $$CREATE OR REPLACE VIEW labels AS SELECT '' AS label; ALTER TABLE item DROP label$$, 'drop_column'),
    ('a type that an extension makes',
     'CREATE EXTENSION citext; ALTER TABLE item ADD x citext; ALTER TABLE item ALTER label TYPE citext',
     'unknown unknown'),
    ('a domain over a type that an extension makes, which spoils no later verdict',
     'CREATE EXTENSION citext; CREATE DOMAIN word AS citext; ALTER TABLE item ADD x word;
      ALTER TABLE item ADD y int', 'unknown add_column'),
    ('a default whose function an extension makes',
     $$CREATE EXTENSION pg_trgm; ALTER TABLE item ADD x real DEFAULT similarity('a', 'b')$$, 'unknown'),
    ('a default whose function stops being volatile',
     'ALTER FUNCTION fickle STABLE; ALTER TABLE item ADD x int DEFAULT fickle()', 'unknown'),
    ('a default whose function is renamed',
     'ALTER FUNCTION steady RENAME TO firm; ALTER TABLE item ADD x int DEFAULT firm()', 'unknown'),
    ('a default that is volatile whatever that function is',
     'ALTER FUNCTION fickle STABLE; ALTER TABLE item ADD x int DEFAULT fickle() + random()',
     'add_column_default'),
    ('a domain whose default becomes volatile',
     'CREATE OR REPLACE FUNCTION steady() RETURNS int LANGUAGE sql RETURN 2; ALTER TABLE item ADD x filled',
     'unknown'),
    ('a domain whose default stays as volatile as it was',
     'CREATE OR REPLACE FUNCTION steady() RETURNS int LANGUAGE sql STABLE RETURN 2;
      ALTER TABLE item ADD x filled', 'add_column_default'),
    ('a column of a temporary type, which the gate refuses',
     'CREATE DOMAIN pg_temp.brief AS bigint; CREATE DOMAIN briefs AS brief[];
      ALTER TABLE item ALTER qty TYPE brief; ALTER TABLE item ADD x briefs; CREATE TABLE t (x brief)',
     'unknown unknown unknown'),
    ('a temporary table, which may have one',
     'CREATE DOMAIN pg_temp.brief AS bigint; CREATE TEMP TABLE t (x brief); ALTER TABLE t ADD y brief',
     'nothing'),
    ('a copy whose source has other names for its columns',
     'CREATE TABLE t AS SELECT label FROM item AS i (label, b, c); ALTER TABLE t ALTER label TYPE bigint',
     'unknown'),
    ('a function that hides a table by SELECT INTO',
     $$CREATE FUNCTION hide() RETURNS void LANGUAGE sql AS 'SELECT 1.0 AS qty INTO TEMP item';
       SELECT hide(); ALTER TABLE item ALTER qty TYPE bigint$$, 'unknown unknown'),
    ('a cascade through a new view to a column of its type',
     'CREATE VIEW v AS SELECT qty FROM item; ALTER TABLE other ADD x v; ALTER TABLE item DROP qty CASCADE',
     'add_column unknown'),
    ('a cycle of parents',
     'ALTER TABLE other INHERIT heir; ALTER TABLE heir ADD x int', 'unknown unknown'),
    ('a type that nothing makes', 'SELECT 1; ALTER TABLE item ADD x nothing', 'unknown'),
    ('a name whose values a mapping may have taken',
     'ALTER TABLE item DROP qty, ADD total int; ALTER TABLE item ADD qty int', 'replace_column unknown'),
    ('a temporary table that goes at the commit',
     'CREATE TEMP TABLE item (a int) ON COMMIT DROP; COMMIT; ALTER TABLE item ADD a int', 'add_column')
) AS cases (title, script, expected);

SELECT $$DO 'BEGIN ALTER TABLE item ADD x int; END';
         ALTER TABLE item RENAME qty TO total$$ AS script \gset
SELECT results_eq(
    format('SELECT column_name, action, rewrites, proposal_id IS NOT NULL, note
            FROM schemaevo.propose(%L) WHERE line = 2', :'script'),
    $$VALUES ('qty', 'unknown', NULL::boolean, true,
              'it depends on what line 1 does; probably confirm: rename of column "qty" to "total" '
              'on table "unknown_gate_owner.item"')$$,
    'an uncertain change names its cause, and gets the proposal that it will probably need');
SELECT FROM admin('approve(%s, ''planned'')', proposed(:'script')::text);
SELECT lives_ok(:'script', 'which lets it through');

SELECT is(explained($$SET check_function_bodies = false; SET row_security = off;
                      SELECT pg_catalog.set_config('search_path', '', false);
                      ALTER TABLE unknown_gate_owner.other ADD PRIMARY KEY (id), REPLICA IDENTITY FULL$$),
          'nothing', 'a dump''s constraints are no changes, as under the gate');

SELECT is(note, 'explain does not model this CREATE CAST', 'a statement that is not modelled says so')
FROM schemaevo.explain('CREATE CAST (mood AS int) WITH INOUT');

SELECT is(action, 'deny', 'a table that a script puts in the vault is judged as one')
FROM schemaevo.explain('CREATE TABLE schemaevo_vault.t (a int); ALTER TABLE schemaevo_vault.t DROP a');

ALTER TABLE other DROP qty;
SELECT is(explained(format(command, guard)), 'unknown', command)
FROM (SELECT min(tgname::text) FROM pg_trigger WHERE tgrelid = 'other'::regclass) AS first (guard),
     unnest(ARRAY['DROP TRIGGER %I ON other', 'ALTER TABLE other DISABLE TRIGGER %I',
                  'CREATE OR REPLACE TRIGGER %I BEFORE UPDATE ON other
                   FOR EACH ROW EXECUTE FUNCTION suppress_redundant_updates_trigger()']) AS command;
SELECT is(explained('DROP TRIGGER IF EXISTS mine ON other'), 'nothing', 'a trigger that is no guard');

RESET ROLE;
CREATE EXTENSION citext;
ALTER EXTENSION citext DROP CAST (citext AS text);
CREATE TABLE words (a citext, b citext);
SELECT results_eq(
    $$SELECT rewrites FROM schemaevo.explain('ALTER TABLE words ALTER a TYPE text; DROP CAST (citext AS text);
                                              ALTER TABLE words ALTER b TYPE text')$$,
    ARRAY[false, true], 'a conversion rewrites once its binary cast is dropped');
SELECT is(explained('CREATE EXTENSION pg_trgm; ALTER EXTENSION pg_trgm ADD TABLE words'), 'unknown unknown',
          'a table joins an extension that the script makes');

SELECT * FROM finish();
ROLLBACK;
